"""Reads the history from a row offset on, for consumers that process each job once."""

from bisect import bisect_right
from collections.abc import Generator
from operator import attrgetter

from pyschedd.queue.selection import exclude_stored_attempts
from pyschedd_storage import masks
from pyschedd_storage.archive import Archive
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask
from pyschedd_storage.store import Store


def iter_history_tail(store: Store, archive: Archive, row_offset: int) -> Generator[tuple[int, Block, Mask]]:
    """Yield the offset of each block that has rows from `row_offset` on, the block, and those of its jobs.

    A block is valid only until the next is requested. The mask may be empty.
    """
    start = max(0, bisect_right(archive.entries, row_offset, key=attrgetter("row_offset")) - 1)
    for index in range(start, len(archive.entries)):
        entry = archive.entries[index]
        if (first_row := max(0, row_offset - entry.row_offset)) < entry.size:
            with store.open_archived_block(archive, index) as block:
                if block:
                    new_rows = masks.from_range(first_row, block.size, block.size)
                    yield entry.row_offset, block, exclude_stored_attempts(block, new_rows)
