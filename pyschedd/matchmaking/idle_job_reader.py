"""Reads the ads of the jobs that start in a negotiation cycle."""

from bisect import bisect_left
from collections.abc import Sequence

from pyschedd.matchmaking import substitution
from pyschedd.matchmaking.block_index import get_candidate_mask
from pyschedd_protocol.ad_frame import Cell
from pyschedd_storage.block import Block
from pyschedd_storage.table import Table

_COMPACTION_THRESHOLD = 4  # job starts from one block in one cycle


class SourceBlock:
    """A block, with the data that the jobs that start from it share."""

    __slots__ = ("block", "macro_attributes", "requests", "start_count")

    def __init__(self, block: Block, requests: Sequence[str]) -> None:
        self.start_count = 0
        self.load_block(block, requests)

    def load_block(self, block: Block, requests: Sequence[str]) -> None:
        self.block = block
        self.macro_attributes = substitution.find_macro_attributes(block.common, block.common)
        # The resource indexes and names of the requests that may be expressions
        self.requests = [
            (resource_index, name)
            for resource_index, name in enumerate(requests)
            if name in block.varying or type(block.common.get(name)) is bytes
        ]


class IdleJobReader:
    """Reads the ads of one cycle's idle jobs.

    Without its running jobs, a block has far fewer varying columns.
    """

    def __init__(self, jobs: Table, requests: Sequence[str]) -> None:
        self._jobs = jobs
        self._requests = requests
        self._sources: dict[Block, SourceBlock] = {}
        self._keys = range(0)  # of the last source

    def read_job(self, key: int) -> tuple[SourceBlock, dict[str, Cell]]:
        if key not in self._keys:
            location = self._jobs.find_row(key)
            assert location, "an idle job must be in the jobs table"
            block = location[0]
            if block not in self._sources:
                self._sources[block] = SourceBlock(block, self._requests)
            self._last_source, self._keys = self._sources[block], range(block.keys[0], block.keys[-1] + 1)
        source = self._last_source
        source.start_count += 1
        if source.start_count == _COMPACTION_THRESHOLD:
            source.load_block(_compact_for_idle_jobs(source.block), self._requests)
        return source, source.block.get_row(bisect_left(source.block.keys, key))


def _compact_for_idle_jobs(block: Block) -> Block:
    """Return `block` with the columns that are constant across idle jobs made common.

    Its other rows are invalid.
    """
    idle = get_candidate_mask(block)
    constant_cells = {
        name: column.get_cell(idle.index(1))
        for name, column in block.varying.items()
        if column.is_constant_in(idle)
    }
    return block.with_changes(constant_cells)
