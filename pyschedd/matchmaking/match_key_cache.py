"""Caches match keys, so that a hold, release or edit does not evaluate Requirements again."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Sequence

from pyschedd.queue.selection import locate_jobs
from pyschedd_storage import columns
from pyschedd_storage.block import Block
from pyschedd_storage.columns import make_cell_keys
from pyschedd_storage.masks import to_rows
from pyschedd_storage.table import Table

_KEY_COLUMN = "#match_key"


class MatchKeyCache:
    """The match keys for one slot set. Each block has the keys, and the attributes that determined them."""

    def __init__(self) -> None:
        self._table = Table()

    def find_keys(self, jobs: Block, names: Sequence[str]) -> Sequence[Hashable] | None:
        """Return the keys of `jobs`, if one entry has them all with the same cells for `names`."""
        selection = locate_jobs(self._table, jobs.keys)
        if len(selection) != 1:
            return None
        cached_block, mask = selection[0]
        rows = to_rows(mask)
        if len(rows) != jobs.size or cached_block.original_names.keys() != set(names):
            return None
        for name in names:
            cached_cells = cached_block.get_column(name).get_cells_at(rows)
            if list(make_cell_keys(cached_cells)) != list(make_cell_keys(jobs.get_column(name).get_cells())):
                return None
        return cached_block.get_column(_KEY_COLUMN).get_cells_at(rows)

    def store_keys(self, jobs: Block, names: Sequence[str], keys: Sequence[Hashable]) -> None:
        """Store `keys`, which the attributes `names` of `jobs` determine. Overlapping entries are deleted."""
        for cached_block in self._find_overlapping_blocks(jobs):
            self._table.blocks.remove(cached_block)
        index_by_key = {key: index for index, key in enumerate(dict.fromkeys(keys))}
        common = {name: jobs.common[name] for name in names if name in jobs.common}
        varying = {name: jobs.varying[name] for name in names if name in jobs.varying}
        varying[_KEY_COLUMN] = columns.from_cells(list(map(index_by_key.__getitem__, keys)))
        self._table = self._table.start_changes()  # It is never committed, so drop its change tracking.
        self._table.insert_block(Block(jobs.keys, common, varying, {name: name for name in names}))

    def prune_entries(self, removed_block: Block, jobs: Table) -> None:
        """Delete the entries that overlap `removed_block`, if `jobs` has no job in their key range."""
        for cached_block in self._find_overlapping_blocks(removed_block):
            if not any(jobs.iter_key_range(cached_block.keys[0], cached_block.keys[-1] + 1)):
                self._table.blocks.remove(cached_block)

    def _find_overlapping_blocks(self, block: Block) -> list[Block]:
        blocks = self._table.blocks
        start = bisect_left(blocks, block.keys[0], key=lambda other: other.keys[-1])
        return blocks[start : bisect_right(blocks, block.keys[-1], key=lambda other: other.keys[0])]
