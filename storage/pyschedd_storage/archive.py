"""An append-only sequence of on-disk blocks, pruned from the oldest end."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from pyschedd_storage.block import MAX_BLOCK_ROWS, Block
from pyschedd_storage.block_merge import find_mergeable_range, merge_blocks_if_many

_KEY_STRUCT = struct.Struct(">5Q")


class ArchiveEntry(NamedTuple):
    """Metadata of an archived block.

    It is also the block's key on disk, so opening the store reads no block.
    """

    row_offset: int  # number of rows archived before this block
    size: int
    min_key: int
    max_key: int
    disk_bytes: int

    def to_key(self) -> bytes:
        return _KEY_STRUCT.pack(*self)

    @classmethod
    def from_key(cls, key: bytes) -> ArchiveEntry:
        return cls(*_KEY_STRUCT.unpack(key))


class Archive(NamedTuple):
    entries: Sequence[ArchiveEntry] = ()
    # The blocks of the last entries. They may still be merged, so readers must not read them from disk.
    recent_blocks: Sequence[Block] = ()
    disk_bytes: int = 0

    def count_rows(self) -> int:
        return self.count_appended_rows() - self.entries[0].row_offset if self.entries else 0

    def count_appended_rows(self) -> int:
        """Return the number of rows ever archived, including pruned rows."""
        return self.entries[-1].row_offset + self.entries[-1].size if self.entries else 0


def append_blocks(recent_blocks: Sequence[Block], new_blocks: Sequence[Block]) -> tuple[list[Block], int]:
    """Return the blocks that replace `recent_blocks`, and how many at their end may still be merged."""
    finalized: list[Block] = []
    tail = list(recent_blocks)
    row_count = sum(block.size for block in tail)
    for block in new_blocks:
        row_count += block.size
        if row_count <= MAX_BLOCK_ROWS:
            tail.append(block)
            continue
        tail = [*merge_blocks_if_many(tail), block]
        start = find_mergeable_range(tail, len(tail) - 1)[0]
        finalized += tail[:start]
        tail = tail[start:]
        row_count = sum(block.size for block in tail)
    tail = list(merge_blocks_if_many(tail) if new_blocks else tail)
    return finalized + tail, len(tail)


def append_unwritten_blocks(archive: Archive, blocks: Sequence[Block]) -> Archive:
    """Return `archive` plus `blocks`, which readers get from memory until a checkpoint writes them."""
    if not blocks:
        return archive
    entries, row_offset = list(archive.entries), archive.count_appended_rows()
    for block in blocks:
        entries.append(ArchiveEntry(row_offset, block.size, min(block.keys), max(block.keys), 0))
        row_offset += block.size
    return Archive(entries, [*archive.recent_blocks, *blocks], archive.disk_bytes)
