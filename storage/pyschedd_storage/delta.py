"""The payload of a WAL record: the rows, records and journal entries that one commit changed.

Where a block keeps its rows, a *patch* has only the attributes that changed.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from operator import is_not
from sys import intern
from typing import Any

from pyschedd_storage import columns
from pyschedd_storage.block import Block, store_attribute
from pyschedd_storage.block_merge import BlockRows, merge_blocks
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.snapshot import PendingSnapshot, Snapshot
from pyschedd_storage.table import MAX_TRACKED_KEYS, Table


def find_changed_values(old_values: Mapping[str, Any], new_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the new value of each name whose value is another object, or None if it was deleted."""
    names = {**old_values, **new_values}
    is_changed = map(is_not, map(new_values.get, names), map(old_values.get, names))
    return {name: new_values.get(name) for name in compress(names, is_changed)}


def encode_delta(
    previous: Snapshot, pending: PendingSnapshot, changed_records: Mapping[str, Any]
) -> bytes | None:
    """Encode how `pending` differs from `previous`, or return None if too many rows do."""
    if sum(block.size for block in pending.archived) > MAX_TRACKED_KEYS:
        return None
    tables = {}
    for name, table in pending.tables.items():
        if table.changed_keys is None:
            return None
        if table.changed_keys:
            tables[name] = _encode_table_changes(previous.tables[name], table, table.changed_keys)
    archived = [_encode_rows(block, range(block.size)) for block in pending.archived]
    return columns.pack_value([tables, archived, changed_records, pending.journal])


def apply_deltas(payloads: Iterable[bytes], pending: PendingSnapshot) -> None:
    """Apply `payloads`, in order, to `pending`. Each affected block is rebuilt once."""
    rows_by_table: defaultdict[str, dict[int, BlockRows | None]] = defaultdict(dict)
    for payload in payloads:
        tables, archived, records, journal = columns.unpack_value(payload)
        for name, (deleted_keys, encoded_blocks, *patches) in tables.items():
            rows_by_table[name] |= dict.fromkeys(deleted_keys)
            for block in map(_decode_rows, encoded_blocks):
                rows_by_table[name] |= {key: (block, [row]) for row, key in enumerate(block.keys)}
            for keys, cells_by_name in patches:
                _apply_patch(keys, cells_by_name, pending.tables[name], rows_by_table[name])
        pending.archived += map(_decode_rows, archived)
        pending.records |= records
        pending.journal |= journal
    for name, rows_by_key in rows_by_table.items():
        pending.tables[name] = _replace_rows(pending.tables[name], rows_by_key)


def _encode_table_changes(old_table: Table, table: Table, keys: Iterable[int]) -> list[Any]:
    deleted_keys = []
    rows_by_block: defaultdict[Block, list[int]] = defaultdict(list)
    for key in sorted(keys):
        if location := table.find_row(key):
            rows_by_block[location[0]].append(location[1])
        else:
            deleted_keys.append(key)
    encoded_blocks, patches = [], []
    for block, rows in rows_by_block.items():
        old_block, _ = old_table.find_row(block.keys[0]) or (None, 0)
        if old_block and _can_patch(old_block, block):
            patches.append(_encode_patch(old_block, block, rows))
        else:
            encoded_blocks.append(_encode_rows(block, rows))
    return [deleted_keys, encoded_blocks, *patches]


def _can_patch(old_block: Block, block: Block) -> bool:
    """Return whether `block` has the rows of `old_block`, and its names in the same case."""
    old_names, names = old_block.original_names, block.original_names
    return old_block.keys is block.keys and (old_names is names or old_names.items() <= names.items())


def _encode_patch(old_block: Block, block: Block, rows: Sequence[int]) -> list[Any]:
    changes = find_changed_values(old_block.varying, block.varying)
    old_common, common = old_block.common, block.common
    if [*old_common] != [*common] or any(map(is_not, old_common.values(), common.values())):
        changes |= find_changed_values(old_common, common)
    cells_by_name = {
        block.original_names[name]: block.get_column(name).get_cells_at(rows) for name in changes
    }
    return [[block.keys[row] for row in rows], cells_by_name]


def _apply_patch(
    keys: list[int],
    cells_by_name: dict[str, list[Cell]],
    table: Table,
    rows_by_key: dict[int, BlockRows | None],
) -> None:
    """Put the patched rows in `rows_by_key`, which has the rows that differ from those in `table`."""
    for index, key in enumerate(keys):
        if replayed := rows_by_key.get(key):
            block, row = replayed[0], replayed[1][0]
        elif location := table.find_row(key):
            block, row = location
        else:
            raise LookupError(f"the write-ahead log changes the row {key}, which does not exist")
        changes = {name: cells[index] for name, cells in cells_by_name.items()}
        rows_by_key[key] = block.select_row(row).with_changes(changes), [0]


def _encode_rows(block: Block, rows: Sequence[int]) -> list[Any]:
    """Encode whole rows, so that replay does not depend on how blocks were merged."""
    return [
        [block.keys[row] for row in rows],
        list(block.original_names.values()),
        block.common,
        {name: column.get_cells_at(rows) for name, column in block.varying.items()},
    ]


def _decode_rows(encoded: list[Any]) -> Block:
    keys, names, common, cells_by_name = encoded
    varying: dict[str, Column] = {}
    for name, cells in cells_by_name.items():
        store_attribute(name, columns.from_cells(cells), common, varying)
    return Block(array("Q", keys), common, varying, {intern(name.lower()): intern(name) for name in names})


def _replace_rows(table: Table, rows_by_key: Mapping[int, BlockRows | None]) -> Table:
    """Return `table` with each row of `rows_by_key` inserted or replaced, or deleted if it is None."""
    keys, key_index = sorted(rows_by_key), 0
    blocks: list[Block] = []
    for block in table.blocks:
        stop_index = bisect_right(keys, block.keys[-1])
        parts: list[BlockRows | None] = []
        next_row = 0
        for key in keys[key_index:stop_index]:
            row = bisect_left(block.keys, key)
            parts += [(block, range(next_row, row)), rows_by_key[key]]
            next_row = row + (block.keys[row] == key)
        parts.append((block, range(next_row, block.size)))
        blocks += merge_blocks(part for part in parts if part and part[1])
        key_index = stop_index
    return Table(blocks + merge_blocks(filter(None, map(rows_by_key.get, keys[key_index:]))))
