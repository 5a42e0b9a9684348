"""The items of a queue statement. They are split into fields a batch at a time."""

import re
from collections.abc import Sequence
from itertools import zip_longest

# The characters that can end a quotation, or are syntax within one, in some command
QUOTING_CHARACTERS = "\"'\\$`"

WHITESPACE = " \t\r\f\v"
_UNIT_SEPARATOR = "\x1f"


class QueueItems:
    """`rows` are the indexes of the selected items. A statement that has no items has one, with no fields.

    Fields are raw values, which may hold macros, unless the items are `is_literal`.
    """

    is_literal = False

    def __init__(self, names: Sequence[str] = (), rows: range = range(1)) -> None:
        self.names = names
        self.rows = rows

    def get_columns(self, start: int, stop: int) -> dict[str, list[str]]:
        """Return the values, by lower-case name, of the selected items from `start` to `stop`."""
        rows = self.rows[start:stop]
        fields = self._get_fields(slice(rows.start, rows.stop, rows.step))
        return {name.lower(): values for name, values in zip(self.names, fields, strict=True)}

    def _get_fields(self, selection: slice) -> list[list[str]]:
        return []


class ColumnItems(QueueItems):
    """Items that are already split into fields."""

    def __init__(self, columns: dict[str, list[str]], size: int) -> None:
        super().__init__(list(columns), range(size))
        self._columns = columns

    def _get_fields(self, selection: slice) -> list[list[str]]:
        return [values[selection] for values in self._columns.values()]


class LineItems(QueueItems):
    """Items as lines. The last variable takes the rest of its line.

    Fields end at a comma or at whitespace, unless there is a `separator`.
    """

    def __init__(self, names: Sequence[str], lines: list[str], selection: slice, separator: str = "") -> None:
        super().__init__(names, range(len(lines))[selection])
        self._lines = lines
        self._separator = separator

    def _get_fields(self, selection: slice) -> list[list[str]]:
        lines, max_splits = self._lines[selection], len(self.names) - 1
        if max_splits < 1:
            return [lines]
        text = "".join(lines)
        if separator := self._separator or (_UNIT_SEPARATOR if _UNIT_SEPARATOR in text else ""):
            rows = [_split_fields(separator, line, max_splits) for line in lines]
        elif "," not in text and text.replace("\t", " ").isprintable():
            rows = [line.split(None, max_splits) for line in lines]  # The common case avoids importing re.
        elif any(character in text for character in WHITESPACE):
            split = re.compile(f"[ \t][{WHITESPACE}]*,?[{WHITESPACE}]*|,[{WHITESPACE}]*").split
            rows = [split(line, max_splits) for line in lines]
        else:
            rows = [line.split(",", max_splits) for line in lines]
        fields = list(map(list, zip_longest(*rows, fillvalue="")))
        return fields + [[""] * len(lines)] * (max_splits + 1 - len(fields))


def split_item_lines(text: str) -> list[str]:
    """Split `text` into stripped, non-empty lines. A backslash continues a line."""
    lines = [line for raw in text.split("\n") if (line := raw.strip(WHITESPACE))]
    if "\\" in text:
        lines = "\n".join(lines).replace("\\\n", "").split("\n")
    return lines


def _split_fields(separator: str, line: str, max_splits: int) -> list[str]:
    """Split `line` at `separator`, removing the adjacent whitespace."""
    *heads, rest = line.split(separator, max_splits)
    return [*[head.strip(WHITESPACE) for head in heads], rest.lstrip(WHITESPACE)]
