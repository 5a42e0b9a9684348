"""Merges the small blocks that result from single-row inserts and scattered removals."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from operator import is_not

from pyschedd_storage import columns
from pyschedd_storage.block import MAX_BLOCK_ROWS, Block, store_attribute
from pyschedd_storage.columns import Cell, Column

BlockRows = tuple[Block, Sequence[int]]  # some rows of a block, in order

# Merging loses constants and rewrites columns, so it is deferred until this many blocks can be merged.
MIN_BLOCKS_TO_MERGE = 16


def find_mergeable_range(blocks: Sequence[Block], index: int) -> tuple[int, int]:
    """Return the start and stop indices of the adjacent blocks that fit in one block with `blocks[index]`."""
    start, stop, capacity = index, index + 1, MAX_BLOCK_ROWS - blocks[index].size
    while start > 0 and blocks[start - 1].size <= capacity:
        start -= 1
        capacity -= blocks[start].size
    while stop < len(blocks) and blocks[stop].size <= capacity:
        capacity -= blocks[stop].size
        stop += 1
    return start, stop


def merge_blocks_if_many(blocks: Sequence[Block]) -> Sequence[Block]:
    if len(blocks) < MIN_BLOCKS_TO_MERGE:
        return blocks
    return merge_blocks((block, range(block.size)) for block in blocks)


def merge_blocks(parts: Iterable[BlockRows]) -> list[Block]:
    """Merge the rows of `parts` into as few blocks as possible, without splitting any part."""
    return [_build_merged_block(group, original_names) for group, original_names in _group_parts(parts)]


def _group_parts(parts: Iterable[BlockRows]) -> Iterator[tuple[list[BlockRows], dict[str, str]]]:
    """Group `parts` by target block.

    A block has one original case for each name, so conflicts start a group.
    """
    group: list[BlockRows] = []
    original_names: dict[str, str] = {}
    size = 0
    for block, rows in parts:
        size += len(rows)
        if group and (size > MAX_BLOCK_ROWS or _has_case_conflict(block, original_names)):
            yield group, original_names
            group, original_names, size = [], {}, len(rows)
        group.append((block, rows))
        original_names.update(block.original_names)
    if group:
        yield group, original_names


def _has_case_conflict(block: Block, original_names: dict[str, str]) -> bool:
    return block.original_names != original_names and any(
        name in original_names for name, _ in block.original_names.items() - original_names.items()
    )


def _build_merged_block(parts: Sequence[BlockRows], original_names: dict[str, str]) -> Block:
    first_block, rows = parts[0]
    if len(parts) == 1 and len(rows) == first_block.size:
        return first_block
    if len(parts) == 1 and len(rows) == 1:
        return first_block.select_row(rows[0])
    common, varying = dict(first_block.common), dict[str, Column]()
    blocks = [block for block, _ in parts]
    # Attributes that are equal in every row, as the dates of a start are, share one column.
    column_by_sources: dict[tuple[object, ...], Column] = {}
    for name in _find_varying_names(blocks):
        sources = [block.varying.get(name) or block.common.get(name) for block in blocks]
        if (column := column_by_sources.get(key := (*sources, *map(type, sources)))) is None:
            cells: list[Cell] = []
            for source, (_, rows) in zip(sources, parts, strict=True):
                cells += source.get_cells_at(rows) if isinstance(source, Column) else [source] * len(rows)
            column = column_by_sources[key] = columns.from_cells(cells)
        store_attribute(name, column, common, varying)
    keys = array("Q", [block.keys[row] for block, rows in parts for row in rows])
    if len(original_names) > len(common) + len(varying):
        original_names = {
            name: original_name
            for name, original_name in original_names.items()
            if name in common or name in varying
        }
    return Block(keys, common, varying, original_names)


def _find_varying_names(blocks: Sequence[Block]) -> dict[str, object]:
    """Return a dictionary whose keys are the attributes that may differ between rows of `blocks`."""
    names: dict[str, object] = {}
    shared = blocks[0].common
    for block in blocks:
        names |= block.varying
        if (common := block.common) is not shared:
            added_count = 0
            for name in compress(common, map(is_not, common.values(), map(shared.get, common))):
                if (cell := common[name]) != (other := shared.get(name)) or type(cell) is not type(other):
                    names[name] = None
                    added_count += other is None
            if len(common) - added_count < len(shared):
                names |= dict.fromkeys(sorted(shared.keys() - common.keys()))
    return names
