"""The lexer. It avoids `re`, whose import would cost every command 5 ms."""

from collections.abc import Iterator
from typing import Any

from pyschedd.classad.literals import CONTROL_ESCAPES
from pyschedd.classad.values import ERROR, UNDEFINED, ExpressionError, from_bytes, to_bytes

# The kind ("name", "number", "literal", "end", or the operator itself), value and start position.
type Token = tuple[str, Any, int]

_WHITESPACE = frozenset(" \t\n\r\f\v")
_DIGITS = frozenset("0123456789")
_OCTAL_DIGITS = frozenset("01234567")
_NAME_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_") | _DIGITS
_OPERATORS = frozenset((*"+-*/%~^&|!<>=?:;,.()[]{}", "&&", "||", "==", "!=", "<=", ">=", "<<", ">>"))
_LONG_OPERATORS = frozenset(("=?=", "=!=", ">>>"))
_KEYWORDS: dict[str, tuple[str, object]] = {
    "true": ("literal", True),
    "false": ("literal", False),
    "undefined": ("literal", UNDEFINED),
    "error": ("literal", ERROR),
    "is": ("=?=", None),
    "isnt": ("=!=", None),
}


def tokenize(text: str, old_syntax: bool) -> Iterator[Token]:
    """Yield the tokens of `text`, ending with "end".

    The old and new syntaxes differ only in string literals.
    """
    if "\0" in text:
        raise ExpressionError("unexpected NUL", text.index("\0"))
    read_string = _scan_old_string if old_syntax else _scan_new_string
    size = len(text)
    text += "\0\0"  # sentinels, so that lookahead needs no bounds check
    position = _skip_characters(text, 0, _WHITESPACE)
    while position < size:
        start, first_character = position, text[position]
        if first_character in _DIGITS or (first_character == "." and text[position + 1] in _DIGITS):
            position = _find_number_end(text, position)
            yield "number", text[start:position], start
        elif first_character in _NAME_CHARACTERS:
            position = _skip_characters(text, position, _NAME_CHARACTERS)
            word = text[start:position]
            kind, value = _KEYWORDS.get(word.lower()) or ("name", word)
            yield kind, value, start
        elif first_character in "\"'":
            string, position = read_string(text, position)
            yield "literal" if first_character == '"' else "name", string, start
        elif text.startswith(("//", "/*"), position):
            position = _find_comment_end(text, position)
        else:
            operator, position = _scan_operator(text, position)
            yield operator, None, start
        while text[position] in _WHITESPACE:
            position += 1
    yield "end", None, size


def _skip_characters(text: str, position: int, characters: frozenset[str]) -> int:
    while text[position] in characters:
        position += 1
    return position


def _scan_operator(text: str, position: int) -> tuple[str, int]:
    if text[position : position + 3] in _LONG_OPERATORS:
        return text[position : position + 3], position + 3
    if text[position : position + 2] in _OPERATORS:
        return text[position : position + 2], position + 2
    if text[position] not in _OPERATORS:
        raise ExpressionError(f"unexpected {text[position]!r}", position)
    if text[position] == "?" and text[colon := _skip_characters(text, position + 1, _WHITESPACE)] == ":":
        return "?:", colon + 1
    return text[position], position + 1


def _find_comment_end(text: str, start: int) -> int:
    if text[start + 1] == "/":
        end = text.find("\n", start)
        return end if end >= 0 else text.index("\0")
    end = text.find("*/", start + 2)
    if end < 0:
        raise ExpressionError("a comment is never closed", start)
    return end + 2


def _find_number_end(text: str, start: int) -> int:
    position = _skip_characters(text, start, _DIGITS)
    if text[position] == ".":
        position = _find_digits_end(text, position + 1)
    if text[position] in "eE":
        position = _find_digits_end(text, position + 2 if text[position + 1] in "+-" else position + 1)
    return position


def _find_digits_end(text: str, position: int) -> int:
    if text[position] not in _DIGITS:
        raise ExpressionError("expected a digit", position)
    return _skip_characters(text, position, _DIGITS)


def _find_closing_quote(text: str, start: int, position: int) -> int:
    end = text.find(text[start], position)
    if end < 0:
        raise ExpressionError("a string is never closed", start)
    return end


def _scan_old_string(text: str, start: int) -> tuple[str, int]:
    """Scan an old-syntax string. A backslash is literal, except before a quote that does not end the line."""
    quote_character, parts, position = text[start], [], start + 1
    while True:
        end = _find_closing_quote(text, start, position)
        if text[end - 1] == "\\" and text[end + 1] not in "\n\0":
            parts.append(text[position : end - 1] + quote_character)
            position = end + 1
        elif text.startswith(quote_character + "\n", end + 1):  # split by `cells.quote`
            parts.append(text[position:end])
            position = end + 2
        else:
            return "".join(parts) + text[position:end], end + 1


def _scan_new_string(text: str, start: int) -> tuple[str, int]:
    """Scan a new-syntax string, with C's escapes and C's concatenation of adjacent literals."""
    parts, position = [], start + 1
    end = _find_closing_quote(text, start, position)
    while True:
        backslash = text.find("\\", position, end)
        if backslash >= 0:
            parts.append(text[position:backslash])
            character, position = _scan_escape(text, backslash + 1)
            parts.append(character)
        else:
            parts.append(text[position:end])
            position = _skip_characters(text, end + 1, _WHITESPACE) + 1
            if text[position - 1] != text[start]:
                # Octal escapes produce bytes, and several of them may form one character.
                return from_bytes(to_bytes("".join(parts))), end + 1
        if position > end:
            end = _find_closing_quote(text, start, position)


def _scan_escape(text: str, start: int) -> tuple[str, int]:
    first_character = text[start]
    if first_character not in _OCTAL_DIGITS:
        return CONTROL_ESCAPES.get(first_character, first_character), start + 1
    end = min(_skip_characters(text, start, _OCTAL_DIGITS), start + (3 if first_character < "4" else 2))
    code = int(text[start:end], 8)
    if code == 0:
        raise ExpressionError("unexpected NUL", start - 1)
    return from_bytes(bytes([code])), end
