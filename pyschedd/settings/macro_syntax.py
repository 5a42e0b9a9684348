"""Parses the macro references in a value. `macros` expands them."""

from collections.abc import Iterator

from pyschedd.settings.errors import MacroError

MAX_DEPTH = 100

_WORD_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
_NAME_CHARACTERS = _WORD_CHARACTERS + "./"
# HTCondor treats $(NAME:a-b) as literal text: outside parentheses, a default allows only these.
_DEFAULT_CHARACTERS = _NAME_CHARACTERS + "$ ,\\:"
_FUNCTIONS = frozenset(
    ("ENV", "INT", "REAL", "STRING", "EVAL", "SUBSTR", "CHOICE", "BASENAME", "DIRNAME")
) | {"RANDOM_CHOICE", "RANDOM_INTEGER"}
_CACHE_SIZE = 4096
_MAX_CACHED_LENGTH = 4096
_template_cache: dict[str, Template] = {}


class Macro:
    """One `$(NAME:default)` or `$FUNCTION(arguments)`.

    `source` is its full text, `function` is "" for a plain reference, and `body` is the text between the
    parentheses. `name` and `default` are the parts of `body` before and after its first colon, and `key` is
    the name in lower case. A macro `is_indirect` if its name contains macros.
    """

    __slots__ = ("body", "default", "function", "is_indirect", "key", "name", "source")

    def __init__(self, function: str, body: str) -> None:
        self.function = function
        self.body = body
        self.source = f"${function}({body})"
        self.name, colon, default = body.partition(":")
        self.default = default if colon else None
        self.key = self.name.lower()
        self.is_indirect = function in ("", "ENV") and "$" in self.name


class Template:
    """A value, parsed: its `parts` are literal text and macros. `size` counts the literal text."""

    __slots__ = ("parts", "size")

    def __init__(self, parts: list[str | Macro]) -> None:
        self.parts = parts
        self.size = sum(len(part) for part in parts if isinstance(part, str))


def parse_template(text: str) -> Template:
    """Split `text` into literals and macros.

    `$$(Attr)`, `$HOME`, `$(a b)` and an unclosed `$(` are literals.
    """
    template = _template_cache.get(text)
    if template is None:
        template = Template([part for part in _iter_parts(text) if part])
        if len(text) <= _MAX_CACHED_LENGTH:
            if len(_template_cache) >= _CACHE_SIZE:
                _template_cache.clear()
            _template_cache[text] = template
    return template


def escape_macros(text: str) -> str:
    """Return a raw value that expands to `text` itself."""
    return text.replace("$", "$(DOLLAR)") if "(" in text else text


def is_name(text: str) -> bool:
    return bool(text) and not text.strip(_NAME_CHARACTERS)


def iter_macros(text: str, depth: int = 0) -> Iterator[Macro]:
    """Yield every macro in `text`, including those nested in defaults and arguments."""
    check_depth(depth)
    for part in parse_template(text).parts:
        if isinstance(part, Macro):
            yield part
            if "$" in part.body:
                yield from iter_macros(part.body, depth + 1)


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise MacroError(f"macros are nested more than {MAX_DEPTH} deep")


def match_parentheses(text: str) -> dict[int, int]:
    """Map the index of each matched `(` in `text` to the index of its `)`."""
    closing_indexes = {}
    open_indexes: list[int] = []
    start = 0
    while (close := text.find(")", start)) >= 0:
        while (position := text.find("(", start, close)) >= 0:
            open_indexes.append(position)
            start = position + 1
        if open_indexes:
            closing_indexes[open_indexes.pop()] = close
        start = close + 1
    return closing_indexes


def _iter_parts(text: str) -> Iterator[str | Macro]:
    closing_indexes = match_parentheses(text)
    literal_start = position = 0
    while (dollar := text.find("$", position)) >= 0:
        if text.startswith("$$", dollar):
            position = dollar + 2
            continue
        position = dollar + 1
        while position < len(text) and text[position] in _WORD_CHARACTERS:
            position += 1
        if position in closing_indexes:
            close = closing_indexes[position]
            function = text[dollar + 1 : position]
            if _is_macro(function, text, position, closing_indexes):
                _check_nesting(text[dollar:close])
                yield text[literal_start:dollar]
                yield Macro(function, text[position + 1 : close])
                literal_start = position = close + 1
    yield text[literal_start:]


def _check_nesting(source: str) -> None:
    """Reject a macro that is nested too deeply before parsing it, since each level is parsed again."""
    if source.count("$") > MAX_DEPTH:
        depth = 0
        for segment in source.split("$"):
            depth += segment.count("(") - segment.count(")")
            check_depth(depth)


def _is_macro(function: str, text: str, opening: int, closing_indexes: dict[int, int]) -> bool:
    if function not in ("", "ENV"):
        return function in _FUNCTIONS or (function[0] == "F" and not function[1:].lower().strip("fpduwnxbqa"))
    allowed = _NAME_CHARACTERS
    indirect = False
    position = opening + 1
    while position < closing_indexes[opening]:
        character = text[position]
        if character == ":":
            allowed = _DEFAULT_CHARACTERS
        elif character == "$" and allowed is _NAME_CHARACTERS:
            indirect = True
        elif character == "(" and (indirect or allowed is _DEFAULT_CHARACTERS):
            position = closing_indexes[position]
        elif character not in allowed:
            return False
        position += 1
    return True


class RowVariable:
    """A piece that expands to the row's value of `name` (lower case), or to `default` if that is empty."""

    __slots__ = ("default", "name")

    def __init__(self, name: str, default: str = "") -> None:
        self.name = name
        self.default = default


class PerRowMacro:
    """A piece that must be expanded for each row, such as $INT(Process) or $RANDOM_CHOICE(a,b)."""

    __slots__ = ("source",)

    def __init__(self, source: str) -> None:
        self.source = source


type Piece = str | RowVariable | PerRowMacro  # a part of a partially expanded text
