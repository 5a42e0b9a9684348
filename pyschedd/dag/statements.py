"""Splits a DAG file into statements, and statements into words."""

import re
from collections.abc import Iterator

from pyschedd.dag.graph import DagError, StatementError

_QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_WORD = re.compile(rf"\s*(?:({_QUOTED})(?!\S)|(\S+))")
_PAIR = re.compile(rf"""\s*([^\s="']+)\s*=\s*(?:({_QUOTED})|([^\s"']\S*))""")
_ESCAPE = re.compile(r"\\(.)")
_INLINE_DESCRIPTION_KEYWORDS = ("JOB", "NODE", "FINAL", "SERVICE", "PROVISIONER", "SUBMIT_DESCRIPTION")


def normalize_keyword(word: str) -> str:
    return word.upper().replace("-", "_")


class Statement:
    """One logical line, consumed from left to right.

    `inline_description` is its submit description, if any.
    """

    __slots__ = ("_position", "_text", "inline_description", "keyword", "location")

    def __init__(self, text: str, location: str) -> None:
        self._text = text
        self._position = 0
        self.location = location
        self.inline_description: str | None = None
        self.keyword = normalize_keyword(self.read_word("a keyword"))

    def __bool__(self) -> bool:
        """Return whether any words remain."""
        return self._position < len(self._text)

    def make_error(self, reason: str) -> DagError:
        return StatementError(self.location, self.keyword, reason)

    def read_word(self, description: str) -> str:
        match = _WORD.match(self._text, self._position)
        if not match:
            raise self.make_error(f"{self._text.split()[0]} needs {description}")
        self._position = match.end()
        return match[2] or _unquote(match[1])

    def read_integer(self, description: str, minimum: int = -(2**31), maximum: int = 2**31 - 1) -> int:
        return self.parse_integer(self.read_word(description), description, minimum, maximum)

    def parse_integer(self, word: str, description: str, minimum: int, maximum: int = 2**31 - 1) -> int:
        if not re.fullmatch(r"[-+]?[0-9]{1,10}", word) or not minimum <= int(word) <= maximum:
            raise self.make_error(f"'{word[:80]}' is not valid as {description}")
        return int(word)

    def accept_keyword(self, *keywords: str) -> str:
        """Consume and return the next word if it is one of `keywords`. Otherwise return ""."""
        match = _WORD.match(self._text, self._position)
        if not match or (keyword := normalize_keyword(match[2] or "")) not in keywords:
            return ""
        self._position = match.end()
        return keyword

    def expect_keyword(self, *keywords: str) -> str:
        if keyword := self.accept_keyword(*keywords):
            return keyword
        raise self.make_error(
            f"expected {' or '.join(keywords)}, not '{self.read_word(' or '.join(keywords))[:80]}'"
        )

    def read_assignment(self) -> tuple[str, str]:
        match = _PAIR.match(self._text, self._position)
        if not match:
            raise self.make_error(
                f"""expected name="value", not '{self.read_remaining('name="value"')[:80]}'"""
            )
        self._position = match.end()
        return match[1], match[3] or _unquote(match[2])

    def read_remaining(self, description: str) -> str:
        start = self._position
        self.read_word(description)
        self._position = len(self._text)
        return self._text[start:].strip()

    def expect_end(self) -> None:
        if self:
            word = self.read_word("")
            hint = " (a comment needs a line of its own)" if word.startswith("#") else ""
            raise self.make_error(f"unexpected '{word[:80]}'{hint}")


def parse_statements(text: str, file: str) -> Iterator[Statement]:
    if "\0" in text:
        raise DagError(f"{file} contains NUL bytes: save it as UTF-8 text")
    lines = enumerate((line.strip() for line in text.split("\n")), 1)
    for line_number, line in lines:
        if _is_blank(line):
            continue
        location = f"{file}:{line_number}"
        if line.endswith("\\") and not (line := _join_continuation_lines(line, lines)):
            continue
        words = line.split(None, 3)
        inline = None
        if (
            len(words) > 2
            and words[2].startswith(("{", "@="))
            and normalize_keyword(words[0]) in _INLINE_DESCRIPTION_KEYWORDS
        ):
            if len(words) > 3 or (words[2][0] == "{" and words[2] != "{"):
                raise StatementError(
                    location, "", "an inline description begins on the line after its { or @=TAG"
                )
            inline, options = _read_inline_description(words[2], lines, location)
            line = " ".join([*words, options]).strip()
        statement = Statement(line, location)
        statement.inline_description = inline
        yield statement


def _is_blank(line: str) -> bool:
    return not line or line.startswith(("#", "//"))


def _join_continuation_lines(line: str, lines: Iterator[tuple[int, str]]) -> str:
    segments = []
    while line.endswith("\\"):
        segments.append(line[:-1])
        line = next((line for _, line in lines if not _is_blank(line)), "")
    return " ".join([*segments, line]).strip()


def _read_inline_description(
    opening: str, lines: Iterator[tuple[int, str]], location: str
) -> tuple[str, str]:
    """Return the description, and the text after its closing delimiter on the same line."""
    closing = "}" if opening == "{" else "@" + opening[2:]
    body: list[str] = []
    for _, line in lines:
        if line.split(None, 1)[:1] == [closing]:
            return "".join(body), line.removeprefix(closing)
        body.append(line + "\n")
    raise StatementError(location, "", f"the inline description has no closing {closing}")


def _unquote(text: str) -> str:
    return _ESCAPE.sub(r"\1", text[1:-1])
