"""A mask selects rows of a block with one byte for each row, 1 or 0.

Operations use big integers for speed.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import compress

Mask = bytes

_INVERSION_TABLE = bytes([1, 0]).ljust(256, b"\0")
_MAX_SLICES = 48
_ROW_INDICES = list(range(1024))  # Slicing it allocates no integers.
_SPARSE_RATIO = 8  # rows per selected row, above which find() is faster than a scan


def make_full_mask(size: int) -> Mask:
    return b"\1" * size


def from_rows(rows: Iterable[int], size: int) -> Mask:
    mask = bytearray(size)
    for row in rows:
        mask[row] = 1
    return bytes(mask)


def from_range(start: int, stop: int, size: int) -> Mask:
    return bytes(start) + make_full_mask(stop - start) + bytes(size - stop)


def to_rows(mask: Mask) -> list[int]:
    """Return the indices of the rows in `mask`."""
    start, stop = mask.find(1), mask.rfind(1) + 1
    if start == stop - 1:
        return [start] if stop else []
    if mask.count(1) * _SPARSE_RATIO >= stop - start:
        span = _ROW_INDICES[start:stop] if stop <= len(_ROW_INDICES) else list(range(start, stop))
        return span if mask.find(0, start, stop) < 0 else list(compress(span, mask[start:stop]))
    rows = [start]
    while (start := mask.find(1, start + 1)) >= 0:
        rows.append(start)
    return rows


@lru_cache(maxsize=4)  # One mask is applied to many consecutive columns.
def to_slices(mask: Mask) -> list[slice] | None:
    """Return the rows in `mask` as slices, or None if there are more than _MAX_SLICES."""
    slices, stop = [], 0
    while (start := mask.find(1, stop)) >= 0:
        stop = mask.find(0, start) % (len(mask) + 1)
        slices.append(slice(start, stop))
        if len(slices) > _MAX_SLICES:
            return None
    return slices


def select_bytes(mask: Mask, codes: bytes) -> bytes:
    """Return the bytes of `codes` in the rows of `mask`. None of them may be 255."""
    if (slices := to_slices(mask)) is not None:
        return b"".join([codes[row_slice] for row_slice in slices])
    return blend_bytes(mask, codes, b"\xff" * len(mask)).replace(b"\xff", b"")


def limit_mask(count: int, mask: Mask) -> Mask:
    """Return a mask of the first `count` rows in `mask`."""
    return mask if mask.count(1) <= count else from_rows(to_rows(mask)[:count], len(mask))


def invert_mask(mask: Mask) -> Mask:
    return mask.translate(_INVERSION_TABLE)


def find_single_row(mask: Mask) -> int | None:
    """Return the index of the only row in `mask`, or None if it has none or several."""
    row = mask.find(1)
    return row if row >= 0 and mask.find(1, row + 1) < 0 else None


def intersect_masks(first: Mask, second: Mask) -> Mask:
    if 1 not in first or 0 not in second:
        return first
    if 1 not in second or 0 not in first:
        return second
    if (row := find_single_row(first)) is not None:
        return first if second[row] else bytes(len(first))
    return (int.from_bytes(first) & int.from_bytes(second)).to_bytes(len(first))


def union_masks(first: Mask, second: Mask) -> Mask:
    if 1 not in first or 1 not in second:
        return first if 1 in first else second
    return (int.from_bytes(first) | int.from_bytes(second)).to_bytes(len(first))


def subtract_mask(mask: Mask, excluded: Mask) -> Mask:
    if 1 not in mask or 1 not in excluded:
        return mask
    if (row := find_single_row(mask)) is not None:
        return bytes(len(mask)) if excluded[row] else mask
    return (int.from_bytes(mask) & ~int.from_bytes(excluded)).to_bytes(len(mask))


def blend_bytes(mask: Mask, selected: bytes, others: bytes) -> bytes:
    """Return the bytes of `selected` in the rows of `mask`, and those of `others` elsewhere."""
    if (slices := to_slices(mask)) is not None:
        blended = bytearray(others)
        for row_slice in slices:
            blended[row_slice] = selected[row_slice]
        return bytes(blended)
    base = int.from_bytes(others)
    return (base ^ (base ^ int.from_bytes(selected)) & int.from_bytes(mask) * 255).to_bytes(len(mask))
