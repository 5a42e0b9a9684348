"""A columnar representation of many ads."""

from collections.abc import Iterator
from typing import Any

# A literal is stored as its value, `bytes` is the text of any other expression, and None is a missing
# attribute.
Cell = int | float | bool | str | bytes | None
Ad = dict[str, Cell]


class Frame:
    """`size` ads: `common` has the attributes that all share, and `columns` has one cell for each ad."""

    __slots__ = ("columns", "common", "size")

    def __init__(self, size: int, common: dict[str, Cell], columns: dict[str, list[Cell]]) -> None:
        self.size = size
        self.common = common
        self.columns = columns

    def get_column(self, name: str) -> list[Cell]:
        """Return one cell for each ad, whether `name` is common or a column. `name` is case-sensitive."""
        if name in self.columns:
            return self.columns[name]
        return [self.common.get(name)] * self.size

    def iter_ads(self) -> Iterator[dict[str, Cell]]:
        """Yield each ad as a dictionary, omitting its missing attributes."""
        common = {name: cell for name, cell in self.common.items() if cell is not None}
        for row in range(self.size):
            row_cells = {name: cells[row] for name, cells in self.columns.items() if cells[row] is not None}
            yield common | row_cells

    def to_message(self) -> dict[str, Any]:
        return {"size": self.size, "common": self.common, "columns": self.columns}

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Frame:
        return cls(message["size"], message["common"], message["columns"])

    def __repr__(self) -> str:
        return f"Frame({self.size}, {self.common!r}, {self.columns!r})"
