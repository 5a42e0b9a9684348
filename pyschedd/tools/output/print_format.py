"""The files of -print-format: SELECT, a line for each column, and then WHERE, GROUP BY and SUMMARY."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pyschedd.classad.expression import compile_text
from pyschedd.common.errors import PyscheddError
from pyschedd.tools.output.column_ops import merge_frames, take_rows
from pyschedd.tools.output.input_files import read_text
from pyschedd.tools.output.printf import MAX_WIDTH, PrintfFormat, unescape_text
from pyschedd.tools.output.renderers import STYLES, ColumnStyle
from pyschedd.tools.output.table import Column, Table, format_plain
from pyschedd_protocol.ad_frame import Frame

_TOKEN_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|\S+""")
_COLUMN_FLAGS = {"ALWAYS", "FIT", "LEFT", "RIGHT", "NOPREFIX", "NOSUFFIX", "TRUNCATE"}
_COLUMN_SETTINGS = {"AS", "OR", "PRINTAS", "PRINTF", "RENDERAS", "WIDTH"}
_SELECT_FLAGS = {"BARE", "LABEL", "NOHEADER", "NOSUMMARY", "NOTITLE"}
_SEPARATORS = {
    "RECORDPREFIX": "row_prefix",
    "FIELDPREFIX": "prefix",
    "FIELDSUFFIX": "suffix",
    "RECORDSUFFIX": "row_suffix",
}


class PrintFormatError(PyscheddError):
    """A print-format file that cannot be parsed."""


class PrintFormat(Table):
    """A table with its own constraints, sort order, title and summary settings."""

    def __init__(self, styles: Mapping[str, ColumnStyle]) -> None:
        super().__init__([])
        self.where: list[str] = []
        self.has_title = True
        self.has_summary = False
        self._styles = {**STYLES, **styles}
        self._sort_keys: list[tuple[str, bool]] = []
        self._label_separator: str | None = None
        self._section = "SELECT"

    @property
    def projection(self) -> dict[str, Any]:
        fields = super().projection
        return fields | {"values": [*fields["values"], *[key for key, _ in self._sort_keys]]}

    def render(self, frames: Iterable[Frame]) -> Iterator[str]:
        if not self._sort_keys:
            return super().render(frames)
        frame = merge_frames(list(frames))
        rows = list(range(frame.size))
        for key, is_descending in reversed(self._sort_keys):
            # HTCondor compares the values as text.
            rows.sort(key=list(map(format_plain, frame.get_column(key))).__getitem__, reverse=is_descending)
        return super().render([take_rows(frame, rows)])

    def parse_line(self, line: str) -> None:
        word, *rest = line.split(maxsplit=1)
        if word in ("SELECT", "WHERE", "AND", "GROUP", "SUMMARY", "JOIN"):
            self._section, line = word, "".join(rest)
        if word == "SELECT":
            self._parse_select(
                _parse_settings(_TOKEN_PATTERN.findall(line), _SELECT_FLAGS, {"SEPARATOR", *_SEPARATORS})
            )
        elif self._section == "SELECT":
            self.columns.append(self.parse_column(line))
        elif self._section in ("WHERE", "AND"):
            self.where += [_validate_expression(line)] if line else []
        elif self._section == "GROUP":
            self._parse_sort_key(line.removeprefix("BY").strip() if word == "GROUP" else line)
        elif word == "SUMMARY" and line in ("STANDARD", "NONE", ""):
            self.has_summary = line == "STANDARD"
        else:
            raise PrintFormatError("JOIN and summaries other than STANDARD and NONE are not supported")

    def _parse_select(self, settings: dict[str, str]) -> None:
        self.has_title = not settings.keys() & {"BARE", "NOTITLE"}
        self.has_headings = not settings.keys() & {"BARE", "NOHEADER", "LABEL"}
        if "LABEL" in settings:
            self._label_separator = settings.get("SEPARATOR", " = ")
        for keyword in settings.keys() & _SEPARATORS:
            setattr(self, _SEPARATORS[keyword], settings[keyword])

    def _parse_sort_key(self, line: str) -> None:
        if line:
            expression, settings = _split_line(line, {"ASCENDING", "DESCENDING"}, {"AS"})
            # The parentheses make its name in the frame distinct from the columns' names.
            self._sort_keys.append((f"({expression})", "DESCENDING" in settings))

    def parse_column(self, line: str, default_format: str = "%v") -> Column:
        expression, settings = _split_line(line, _COLUMN_FLAGS, _COLUMN_SETTINGS)
        heading = settings.get("AS") or expression
        width = _parse_width(settings.get("WIDTH", "AUTO"))
        truncates = "TRUNCATE" in settings or (width is not None and "FIT" not in settings)
        if self._label_separator is None:
            column = self._build_column(expression, settings, default_format)
            column.heading, column.auto_width, column.truncates = heading, width is None, truncates
            width = -len(heading) if width is None else width
            # A number that PRINTF formats is always right-aligned.
            is_number = PrintfFormat(settings.get("PRINTF", "%v")).specifier not in ("", *"svVrR")
            column.is_left_aligned = (width < 0 or "LEFT" in settings) and not is_number
            column.width = abs(width) or column.width
        else:
            format_text = f"%{width or ''}{f'.{abs(width)}' if width and truncates else ''}v"
            column = self._build_column(expression, settings, format_text, heading + self._label_separator)
            column.auto_width, column.measure = width is None, lambda cells: 0
        column.has_prefix, column.has_suffix = "NOPREFIX" not in settings, "NOSUFFIX" not in settings
        column.missing = build_placeholder(settings.get("OR", " "), column.width)
        return column

    def _build_column(
        self, expression: str, settings: dict[str, str], default_format: str, label: str = ""
    ) -> Column:
        printf_format = PrintfFormat(settings.get("PRINTF", default_format))
        printf_format.prefix = label + printf_format.prefix
        name = settings.get("PRINTAS") or settings.get("RENDERAS")
        if not name:
            return printf_format.build_column(expression)
        if name not in self._styles:
            raise PrintFormatError(f"PRINTAS {name} is not supported; there are {', '.join(self._styles)}")
        if printf_format.specifier not in ("s", "v"):
            raise PrintFormatError(f"PRINTAS {name} gives text, so its PRINTF must have %s")
        column = self._styles[name].build_column("", expression)
        column.render = printf_format.wrap_renderer(column.render)
        return column


def read_print_format(path: str, styles: Mapping[str, ColumnStyle]) -> PrintFormat:
    table = PrintFormat(styles)
    pending = ""
    for line_number, line in enumerate([*read_text(path).split("\n"), ""], 1):
        line = line.strip()
        if line.startswith("#"):
            continue
        if line.endswith("\\"):
            pending += line[:-1]
            continue
        line, pending = (pending + line).strip(), ""
        try:
            if line:
                table.parse_line(line)
        except PyscheddError as error:
            raise PrintFormatError(f"{path}, line {line_number}: {error}") from None
    return table


def build_placeholder(characters: str, width: int) -> str:
    """Return the text that OR prints for a missing value.

    A doubled character in `characters` fills `width`.
    """
    character = characters[:1]
    if not character or character not in " ?*.-_#0":
        raise PrintFormatError(f"OR takes one of ? * . - _ # 0, not '{characters}'")
    if characters[1:2] != character or 0 < width < 3:
        return character.strip()
    return f"[{character * (width - 2)}]" if character == "?" and width else character * width


def _validate_expression(expression: str) -> str:
    compile_text(expression)
    return expression


def _parse_width(word: str) -> int | None:
    if word == "AUTO":
        return None
    if not re.fullmatch(r"[-+]?[0-9]{1,9}", word) or abs(int(word)) > MAX_WIDTH:
        raise PrintFormatError(f"WIDTH takes AUTO or a number up to {MAX_WIDTH:,}, not '{word}'")
    return int(word)


def _split_line(line: str, flags: set[str], settings: set[str]) -> tuple[str, dict[str, str]]:
    """Split `line` into the expression, which precedes the first keyword, and the keyword settings."""
    keywords = flags | settings
    end = next((word.start() for word in _TOKEN_PATTERN.finditer(line) if word[0] in keywords), len(line))
    return _validate_expression(line[:end].strip()), _parse_settings(
        _TOKEN_PATTERN.findall(line[end:]), flags, settings
    )


def _parse_settings(words: list[str], flags: set[str], settings: set[str]) -> dict[str, str]:
    values = {}
    remaining = iter(words)
    for word in remaining:
        if word.startswith("#"):
            break
        if word not in flags | settings:
            raise PrintFormatError(
                f"{word} is not supported here; there are {', '.join(sorted(flags | settings))}"
            )
        value = next(remaining, None) if word in settings else ""
        if value is None:
            raise PrintFormatError(f"{word} needs a value")
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        values[word] = unescape_text(value[1:-1] if is_quoted else value)
    return values
