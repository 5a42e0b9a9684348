"""One attribute of a block's rows. Columns are immutable; each operation returns the most compact form."""

import weakref
from abc import abstractmethod
from array import array
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from itertools import compress
from operator import is_not_none
from typing import Any

import msgpack

from pyschedd_storage import masks
from pyschedd_storage.masks import Mask

Cell = int | float | bool | str | bytes | None  # None: the row has no such attribute

_BYTE_VALUES = bytes(range(256))
_INT_EQUIVALENT_TYPES = frozenset({bool, float})


def pack_value(value: object) -> bytes:
    try:
        return msgpack.packb(value)  # An error handler would copy each string.
    except UnicodeEncodeError:
        return msgpack.packb(value, unicode_errors="surrogateescape")


def unpack_value(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogateescape", strict_map_key=False)


def make_cell_keys(cells: Sequence[Cell]) -> Sequence[object]:
    """Return type-distinguishing dictionary keys for `cells`, since Python treats 1, 1.0 and True
    as equal.
    """
    if _INT_EQUIVALENT_TYPES.isdisjoint(map(type, cells)):
        return cells
    return [(type(cell), cell) if type(cell) in _INT_EQUIVALENT_TYPES else cell for cell in cells]


def are_all_equal(cells: Sequence[Cell]) -> bool:
    first = cells[0]
    if first != cells[-1] or cells.count(first) < len(cells):
        return False
    return not isinstance(first, (int, float)) or len(set(map(type, cells))) == 1


class Column:  # no ABC, whose isinstance() is slow
    __slots__ = ()

    @abstractmethod
    def get_cells(self) -> Sequence[Cell]:
        """Return one cell for each row."""

    @abstractmethod
    def get_values(self) -> Sequence[Cell]:
        """Return every cell that occurs, possibly with duplicates."""

    @abstractmethod
    def get_cell(self, row: int) -> Cell: ...

    @abstractmethod
    def get_cells_at(self, rows: Sequence[int]) -> Sequence[Cell]:
        """Return the cells of `rows`, which must be in ascending order."""

    @abstractmethod
    def select_rows(self, mask: Mask) -> Column:
        """Return a column of the rows in `mask`, which must select at least one."""

    @abstractmethod
    def delete_row(self, row: int) -> Column:
        """Return a column without `row`, which must not be the only one."""

    @abstractmethod
    def replace_values(self, values: Sequence[Cell]) -> Column:
        """Return a column with each item of `get_values()` replaced by the corresponding item of `values`."""

    @abstractmethod
    def expand_to_rows(self, value_flags: bytes) -> Mask:
        """Expand `value_flags`, one byte for each item of `get_values()`, to one byte for each row."""

    @abstractmethod
    def to_bytes(self) -> bytes: ...

    def is_constant_in(self, mask: Mask) -> bool:
        """Return whether the rows in `mask` are known to be all equal. May return a false negative."""
        return False

    def find_matching_rows(self, predicate: Callable[[Any], bool]) -> Mask:
        return self.expand_to_rows(bytes(map(predicate, self.get_values())))

    def find_present_rows(self) -> Mask:
        return self.expand_to_rows(bytes(map(is_not_none, self.get_values())))


class DictionaryColumn(Column):
    """A dictionary-encoded column: a few distinct values, all in use, and a one-byte code for each row.

    A column with one value is a constant.
    """

    __slots__ = ("codes", "distinct")

    def __init__(self, distinct: Sequence[Cell], codes: bytes) -> None:
        self.distinct = distinct
        self.codes = codes

    def get_cells(self) -> Sequence[Cell]:
        distinct = self.distinct
        return [distinct[code] for code in self.codes] if len(distinct) > 1 else [*distinct] * len(self.codes)

    def get_values(self) -> Sequence[Cell]:
        return self.distinct

    def get_cell(self, row: int) -> Cell:
        return self.distinct[self.codes[row]]

    def get_cells_at(self, rows: Sequence[int]) -> Sequence[Cell]:
        distinct, codes = self.distinct, self.codes
        return [distinct[codes[row]] for row in rows]

    def select_rows(self, mask: Mask) -> Column:
        return _drop_unused_values(self.distinct, masks.select_bytes(mask, self.codes))

    def delete_row(self, row: int) -> Column:
        codes = self.codes[:row] + self.codes[row + 1 :]
        if self.codes[row] in codes:
            return DictionaryColumn(self.distinct, codes)
        return _drop_unused_values(self.distinct, codes)

    def is_constant_in(self, mask: Mask) -> bool:
        codes = masks.select_bytes(mask, self.codes)
        return codes.count(codes[:1]) == len(codes)

    def replace_values(self, values: Sequence[Cell]) -> Column:
        distinct, codes = _dictionary_encode(values)
        return DictionaryColumn(distinct, self.expand_to_rows(bytes(codes)))

    def expand_to_rows(self, value_flags: bytes) -> Mask:
        if len(value_flags) == 1:
            return value_flags * len(self.codes)
        return self.codes.translate(value_flags.ljust(256, b"\0"))

    def to_bytes(self) -> bytes:
        return pack_value({"distinct": self.distinct, "codes": self.codes})


class PlainColumn(Column):
    """A column with a cell for each row.

    Cells stay packed, a tenth of their size as objects, unless cached.
    """

    __slots__ = ("_packed", "_unpacked")

    def __init__(self, packed: bytes) -> None:
        self._packed = packed
        self._unpacked: Sequence[Cell] | None = None

    def get_cells(self) -> Sequence[Cell]:
        return self._unpacked or self._cache_cells(unpack_value(self._packed))

    get_values = get_cells

    def get_cell(self, row: int) -> Cell:
        return self.get_cells()[row]

    def get_cells_at(self, rows: Sequence[int]) -> Sequence[Cell]:
        cells = self.get_cells()
        return cells if len(rows) == len(cells) else [cells[row] for row in rows]

    def select_rows(self, mask: Mask) -> Column:
        slices = masks.to_slices(mask)
        if not slices or len(mask) > len(_ROW_INDICES):
            return from_cells(list(compress(self.get_cells(), mask)))
        cells, rows = self._get_view()
        selected_rows = array("H", b"".join([rows[row_slice] for row_slice in slices]))
        return (
            _make_patched_column(cells, selected_rows)
            if 2 * len(selected_rows) > len(rows)
            else from_cells([cells[row] for row in selected_rows])
        )

    def delete_row(self, row: int) -> Column:
        cells, rows = self._get_view()
        if len(cells) > len(_ROW_INDICES):
            return from_cells([*cells[:row], *cells[row + 1 :]])
        return _make_patched_column(cells, rows[:row] + rows[row + 1 :])

    def replace_values(self, values: Sequence[Cell]) -> Column:
        return from_cells(values)

    def expand_to_rows(self, value_flags: bytes) -> Mask:
        return value_flags

    def to_bytes(self) -> bytes:
        return self._packed

    def _get_view(self) -> tuple[Sequence[Cell], array[int]]:
        """Return a sequence of cells, and each row's index into it."""
        cells = self.get_cells()
        return cells, _ROW_INDICES[: len(cells)]

    def _cache_cells(self, cells: Sequence[Cell]) -> Sequence[Cell]:
        self._unpacked = cells
        _cached_columns.append(self)
        if len(_cached_columns) > _MAX_CACHED_COLUMNS:
            _cached_columns.popleft()._unpacked = None
        return cells


class PatchedColumn(PlainColumn):
    """A plain column in which a few rows were just changed or removed.

    The next patch often replaces it before a commit, so until it is packed it is only a view of cells.
    """

    __slots__ = ("__weakref__", "_view")

    def __init__(self, cells: Sequence[Cell], rows: array[int]) -> None:
        super().__init__(b"")
        self._view: tuple[Sequence[Cell], array[int]] | None = cells, rows
        _unpacked_patches[weakref.ref(self, _unpacked_patches.pop)] = None
        if len(_unpacked_patches) > _MAX_UNPACKED_PATCHES and (
            oldest := _unpacked_patches.popitem(False)[0]()
        ):
            oldest.to_bytes()

    def get_cells(self) -> Sequence[Cell]:
        if not (view := self._view):
            return super().get_cells()
        cells, rows = view
        return (
            cells
            if len(rows) == len(cells)
            else self._unpacked or self._cache_cells([cells[row] for row in rows])
        )

    get_values = get_cells

    def get_cell(self, row: int) -> Cell:
        return view[0][view[1][row]] if (view := self._view) else super().get_cell(row)

    def get_cells_at(self, rows: Sequence[int]) -> Sequence[Cell]:
        if not (view := self._view):
            return super().get_cells_at(rows)
        cells, indices = view
        return [cells[indices[row]] for row in rows]

    def to_bytes(self) -> bytes:
        if self._view:
            self._packed = pack_value(cells := self.get_cells())
            self._cache_cells(cells)
            self._view = None
        return self._packed

    def _get_view(self) -> tuple[Sequence[Cell], array[int]]:
        return self._view or super()._get_view()


_MAX_CODES = 255
_MAX_SEARCHED_CODES = 8  # up to which a search for each code is faster than one pass over the rows
_MAX_CACHED_COLUMNS = 64
_MAX_UNPACKED_PATCHES = 256
_ROW_INDICES = array("H", range(1024))
_cached_columns: deque[PlainColumn] = deque()
_unpacked_patches: OrderedDict[weakref.ref[PatchedColumn], None] = OrderedDict()  # oldest first


def to_column(values: Cell | Column, size: int) -> Column:
    return values if isinstance(values, Column) else make_constant_column(values, size)


def make_constant_column(cell: Cell, size: int) -> DictionaryColumn:
    return DictionaryColumn((cell,), bytes(size))


def from_cells(cells: Sequence[Cell]) -> Column:
    if cells and are_all_equal(cells):
        return make_constant_column(cells[0], len(cells))
    max_distinct = min(_MAX_CODES, max(16, len(cells) // 4))
    # Checking a prefix first decides the most common case, in which all cells differ.
    if (
        len(set(cells[: max_distinct + 1])) <= max_distinct
        and len(set(make_cell_keys(cells))) <= max_distinct
    ):
        distinct, codes = _dictionary_encode(cells)
        return DictionaryColumn(distinct, bytes(codes))
    column = PlainColumn(pack_value(cells))
    column._cache_cells(cells)
    return column


def from_bytes(data: bytes) -> Column:
    is_map = data[0] & 0xF0 == 0x80
    return DictionaryColumn(**unpack_value(data)) if is_map else PlainColumn(data)


def merge_columns(mask: Mask, selected: Column, others: Column) -> Column:
    """Return a column with the cells of `selected` in the rows of `mask`, and those of `others` elsewhere."""
    if 0 not in mask:
        return selected
    if isinstance(selected, DictionaryColumn) and isinstance(others, DictionaryColumn):
        distinct, cell_codes = _dictionary_encode([*others.distinct, *selected.distinct])
        if len(distinct) <= _MAX_CODES:
            codes = masks.blend_bytes(
                mask, selected.expand_to_rows(bytes(cell_codes[len(others.distinct) :])), others.codes
            )
            return others if codes == others.codes else _drop_unused_values(distinct, codes)
    cells, rows = list(others.get_cells()), masks.to_rows(mask)
    for row, cell in zip(rows, selected.get_cells_at(rows), strict=True):
        cells[row] = cell
    return _from_changed_cells(cells, others, len(rows))


def assign_cell(mask: Mask, cell: Cell, others: Column) -> Column:
    """Set the rows of `mask` to `cell`: the fast path of `merge_columns` for a constant, its most common
    use.
    """
    if type(others) is not DictionaryColumn or len(others.distinct) == _MAX_CODES:
        return merge_columns(mask, make_constant_column(cell, len(mask)), others)
    code, distinct = _find_or_add_value(others.distinct, cell)
    codes = masks.blend_bytes(mask, _BYTE_VALUES[code : code + 1] * len(mask), others.codes)
    return others if codes == others.codes else _drop_unused_values(distinct, codes)


def replace_cell(column: Column, row: int, cell: Cell) -> Column:
    """Return `column` with `cell` in `row`. Unlike `assign_cell`, it examines no other row."""
    old_cell = column.get_cell(row)
    if old_cell == cell and type(old_cell) is type(cell):
        return column
    if type(column) is not DictionaryColumn or len(column.distinct) == _MAX_CODES:
        cells = list(column.get_cells())
        cells[row] = cell
        return _from_changed_cells(cells, column, 1)
    code, distinct = _find_or_add_value(column.distinct, cell)
    codes = column.codes[:row] + _BYTE_VALUES[code : code + 1] + column.codes[row + 1 :]
    if column.codes[row] in codes:
        return DictionaryColumn(distinct, codes)
    return _drop_unused_values(distinct, codes)


def scatter_cells(rows: Sequence[int], cells: Sequence[Cell], size: int) -> Column:
    """Return a column with `cells` in `rows`, for `merge_columns`. The other rows' cells are unspecified."""
    distinct, cell_codes = _dictionary_encode(cells)
    if len(distinct) > _MAX_CODES:
        by_row = dict(zip(rows, cells, strict=True))
        return from_cells(list(map(by_row.get, range(size))))
    codes = bytearray(size)
    for row, code in zip(rows, cell_codes, strict=True):
        codes[row] = code
    return DictionaryColumn(distinct, bytes(codes))


def scatter_or_collapse_cells(rows: Sequence[int], cells: Sequence[Cell], size: int) -> Cell | Column:
    """Like `scatter_cells`, but return a single cell if all `cells` are equal."""
    if are_all_equal(cells):
        return cells[0]
    return from_cells(cells) if len(rows) == size else scatter_cells(rows, cells, size)


def _find_or_add_value(distinct: Sequence[Cell], cell: Cell) -> tuple[int, Sequence[Cell]]:
    """Return the index of `cell`, and `distinct` with `cell` appended if it was absent."""
    code = -1
    for _ in range(distinct.count(cell)):
        code = distinct.index(cell, code + 1)
        if type(distinct[code]) is type(cell):
            return code, distinct
    return len(distinct), (*distinct, cell)


def _from_changed_cells(cells: Sequence[Cell], old_column: Column, changed_count: int) -> Column:
    is_patch = isinstance(old_column, PlainColumn) and 4 * changed_count < len(cells) <= len(_ROW_INDICES)
    return _make_patched_column(cells, _ROW_INDICES[: len(cells)]) if is_patch else from_cells(cells)


def _make_patched_column(cells: Sequence[Cell], rows: array[int]) -> Column:
    is_known_to_vary = cells[rows[0]] != cells[rows[-1]] or cells[rows[0]] != cells[rows[len(rows) // 2]]
    return PatchedColumn(cells, rows) if is_known_to_vary else from_cells([cells[row] for row in rows])


def _dictionary_encode(cells: Sequence[Cell]) -> tuple[Sequence[Cell], Sequence[int]]:
    """Return the distinct cells in order of appearance, and each cell's index among them."""
    keys = make_cell_keys(cells)
    distinct = dict(zip(keys, cells, strict=True))
    if len(distinct) == len(cells):
        return cells, range(len(cells))
    indices = dict(zip(distinct, range(len(distinct)), strict=True))
    return tuple(distinct.values()), list(map(indices.__getitem__, keys))


def _drop_unused_values(distinct: Sequence[Cell], codes: bytes) -> DictionaryColumn:
    all_codes = _BYTE_VALUES[: len(distinct)]
    if len(distinct) <= _MAX_SEARCHED_CODES:
        used = bytes(filter(codes.__contains__, all_codes))
    else:
        used = all_codes.translate(None, all_codes.translate(None, codes))
    if len(used) == len(distinct):
        return DictionaryColumn(distinct, codes)
    if len(used) == 1:
        return make_constant_column(distinct[used[0]], len(codes))
    renumbering = bytes.maketrans(used, _BYTE_VALUES[: len(used)])
    return DictionaryColumn([distinct[code] for code in used], codes.translate(renumbering))
