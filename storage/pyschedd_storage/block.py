"""A columnar block of up to about a thousand rows."""

from array import array
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import compress
from sys import intern
from typing import Any

from pyschedd_storage import columns, masks
from pyschedd_storage.columns import Cell, Column, DictionaryColumn
from pyschedd_storage.masks import Mask

MAX_BLOCK_ROWS = 1024
_LITERAL_TYPES = frozenset({int, float, bool, str, bytes})


class Block:
    """Immutable rows. Names are looked up in lower case, and `original_names` has their original case.

    An attribute is in `common` if all rows have the same cell, in `varying` if they differ, and in neither if
    no row has it. Several attributes may share a column.
    """

    __slots__ = ("_cache", "common", "keys", "original_names", "size", "varying")

    def __init__(
        self,
        keys: array[int],
        common: Mapping[str, Cell],
        varying: Mapping[str, Column],
        original_names: Mapping[str, str],
    ) -> None:
        self.keys = keys
        self.size = len(keys)
        self.common = common
        self.varying = varying
        self.original_names = original_names
        self._cache: dict[object, Any] = {}

    @classmethod
    def from_attributes(cls, keys: Iterable[int], attributes: Mapping[str, Cell | Column]) -> Block:
        original_names = map_original_names(tuple(attributes))
        if len(original_names) < len(attributes):  # Some names differ only in case, and the last cell wins.
            return cls(array("Q", keys), {}, {}, {}).with_changes(attributes)
        common: dict[str, Any] = dict(zip(original_names, attributes.values(), strict=True))
        varying: dict[str, Column] = {}
        if not _LITERAL_TYPES.issuperset(map(type, common.values())):
            original_names = dict(original_names)
            for name in [name for name, value in common.items() if type(value) not in _LITERAL_TYPES]:
                if common[name] is None:
                    del original_names[name]
                store_attribute(name, common[name], common, varying)
        return cls(array("Q", keys), common, varying, original_names)

    def has_attribute(self, name: str) -> bool:
        """Return whether any row has the attribute `name`."""
        return name in self.common or name in self.varying

    def get_column(self, name: str) -> Column:
        return self.varying.get(name) or columns.make_constant_column(self.common.get(name), self.size)

    def get_cell(self, name: str, row: int) -> Cell:
        column = self.varying.get(name)
        return column.get_cell(row) if column else self.common.get(name)

    def get_row(self, row: int) -> dict[str, Cell]:
        """Return the attributes of `row`, keyed by lower-case name."""
        cells = dict(self.common)
        for name, column in self.varying.items():
            if (cell := column.get_cell(row)) is not None:
                cells[name] = cell
        return cells

    def make_full_mask(self) -> Mask:
        return masks.make_full_mask(self.size)

    def compute_cached[T](self, compute: Callable[[Block], T]) -> T:
        """Return `compute(self)`, cached because the block is immutable."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        return self._cache[compute]  # type: ignore[no-any-return]

    def with_changes(self, changes: Mapping[str, Cell | Column], mask: Mask | None = None) -> Block:
        """Return a copy in which the rows in `mask` have the cell, or their cell of the column, in
        `changes`.
        """
        common, varying, original_names = dict(self.common), dict(self.varying), self.original_names
        partial_mask = mask if mask is not None and 0 in mask else None
        single_row = masks.find_single_row(partial_mask) if partial_mask else None
        added_names = {}
        for original_name, new_value in changes.items():
            name = _to_lowercase(original_name)
            if name not in common and name not in varying:
                if new_value is None:
                    continue
                added_names[name] = intern(original_name)
            if single_row is not None:
                cell = new_value.get_cell(single_row) if isinstance(new_value, Column) else new_value
                if column := varying.get(name):
                    new_value = columns.replace_cell(column, single_row, cell)
                elif (shared_cell := common.get(name)) == cell and type(shared_cell) is type(cell):
                    continue
                else:
                    new_value = DictionaryColumn((shared_cell, cell), mask)  # type: ignore[arg-type]
            elif partial_mask:
                old_column = self.get_column(name)
                new_value = (
                    columns.merge_columns(partial_mask, new_value, old_column)
                    if isinstance(new_value, Column)
                    else columns.assign_cell(partial_mask, new_value, old_column)
                )
            elif type(new_value) in _LITERAL_TYPES and name not in varying:
                common[name] = new_value  # type: ignore[assignment]
                continue
            store_attribute(name, new_value, common, varying)
        return Block(
            self.keys, common, varying, {**original_names, **added_names} if added_names else original_names
        )

    def select_rows(self, mask: Mask) -> Block:
        """Return a block of the rows in `mask`, which must select at least one."""
        if 0 not in mask:
            return self
        if (row := masks.find_single_row(mask)) is not None:
            return self.select_row(row)
        slices = masks.to_slices(mask)
        keys = b"".join([self.keys[part] for part in slices]) if slices else compress(self.keys, mask)
        selected = {column: column.select_rows(mask) for column in dict.fromkeys(self.varying.values())}
        return self._with_rows(array("Q", keys), {name: selected[old] for name, old in self.varying.items()})

    def select_row(self, row: int) -> Block:
        return Block(self.keys[row : row + 1], self.get_row(row), {}, self.original_names)

    def drop_rows(self, mask: Mask) -> Block | None:
        """Return a block of the rows not in `mask`, or None if there are none."""
        if 0 not in mask:
            return None
        if self.size == 2 or (row := masks.find_single_row(mask)) is None:
            return self.select_rows(masks.invert_mask(mask))
        remaining = {column: column.delete_row(row) for column in dict.fromkeys(self.varying.values())}
        return self._with_rows(
            self.keys[:row] + self.keys[row + 1 :],
            {name: remaining[old] for name, old in self.varying.items()},
        )

    def _with_rows(self, keys: array[int], varying: dict[str, Column]) -> Block:
        """Return a block of the rows `keys`. It shares `common`, unless a column of `varying` is constant."""
        constant_names = [
            name
            for name, column in varying.items()
            if type(column) is DictionaryColumn and len(column.distinct) == 1
        ]
        if not constant_names:
            return Block(keys, self.common, varying, self.original_names)
        common = dict(self.common)
        for name in constant_names:
            store_attribute(name, varying[name], common, varying)
        return Block(keys, common, varying, self.original_names)


@lru_cache(maxsize=4096)
def _to_lowercase(name: str) -> str:
    return intern(name.lower())


@lru_cache(maxsize=32)  # Successive submissions and stored blocks mostly have the same attributes.
def map_original_names(names: tuple[str, ...]) -> Mapping[str, str]:
    return {_to_lowercase(name): intern(name) for name in names}


def store_attribute(
    name: str, value: Cell | Column, common: dict[str, Cell], varying: dict[str, Column]
) -> None:
    """Store the attribute `name` of a block under construction in `common`, `varying` or neither."""
    if type(value) is DictionaryColumn and len(value.distinct) == 1:
        value = value.distinct[0]
    if isinstance(value, Column):
        varying[name] = value
        common.pop(name, None)
        return
    varying.pop(name, None)
    if value is None:
        common.pop(name, None)
    else:
        common[name] = value
