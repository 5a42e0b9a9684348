"""The index entry of one block."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from operator import is_
from typing import Any

from pyschedd.matchmaking.idle_queue import IdleJobList
from pyschedd.queue.schema import PREFETCHED, RUN, Status, get_status_mask
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Column, DictionaryColumn, make_cell_keys
from pyschedd_storage.masks import Mask

_IDLE = frozenset({Status.IDLE})
# Successive versions of a block usually share the run column.
_get_present_mask = lru_cache(maxsize=2)(Column.find_present_rows)


def get_candidate_mask(block: Block) -> Mask:
    """Return the mask of the idle jobs in `block` that have no run, prefetched or not."""
    idle = get_status_mask(block, _IDLE)
    if block.has_attribute(PREFETCHED):
        idle = masks.subtract_mask(idle, block.get_column(PREFETCHED).find_present_rows())
    return (
        masks.subtract_mask(idle, _get_present_mask(block.get_column(RUN)))
        if block.has_attribute(RUN) and 1 in idle
        else idle
    )


class BlockIndex:
    """The index of one block. `jobs` holds its candidates as they were indexed, with only the significant
    attributes `names`.

    Most changes to a block affect only running jobs, and then the index is reused for the new block.
    """

    __slots__ = (
        "_block",
        "_mask",
        "is_opaque",
        "is_waiting",
        "job_lists",
        "jobs",
        "names",
        "next_deferral_time",
    )

    def __init__(self, block: Block, mask: Mask, names: set[str], is_opaque: bool) -> None:
        common = {name: block.common[name] for name in names.intersection(block.common)}
        varying = {name: block.varying[name] for name in names.intersection(block.varying)}
        self.jobs = Block(block.keys, common, varying, block.original_names).select_rows(mask)
        self._block, self._mask = block, mask
        self.names = names
        self.is_opaque = is_opaque
        self.is_waiting = bytearray(self.jobs.make_full_mask())
        self.job_lists: list[IdleJobList] = []
        self.next_deferral_time = math.inf  # when its first deferred job is due

    def get_first_key(self) -> int | None:
        row = self.is_waiting.find(1)
        return self.jobs.keys[row] if row >= 0 else None

    def try_reuse_for(self, block: Block, mask: Mask) -> bool:
        """Reuse this index for `block` if the jobs in `mask` are the waiting jobs, unchanged.

        Return whether it was reused.
        """
        if mask.count(1) != self.is_waiting.count(1) or not self._is_valid_for(block, mask):
            return False
        self._block, self._mask = block, mask
        return True

    def _is_valid_for(self, block: Block, mask: Mask) -> bool:
        if self.is_opaque and not self.names.issuperset(block.original_names):
            return False
        waiting, indexed_jobs = bytes(self.is_waiting), self.jobs
        varying = self.names.intersection(block.varying).union(indexed_jobs.varying)
        constant = self.names - varying
        new_cells, old_cells = (
            list(map(block.common.get, constant)),
            list(map(indexed_jobs.common.get, constant)),
        )
        if not all(map(is_, new_cells, old_cells)) and make_cell_keys(new_cells) != make_cell_keys(old_cells):
            return False
        if block.keys is self._block.keys and self._are_waiting_rows_selected(mask):
            varying -= {
                name for name, column in self._block.varying.items() if block.varying.get(name) is column
            }
        elif _are_keys_different(_select_items(block.keys, mask), _select_items(indexed_jobs.keys, waiting)):
            return False
        return all(
            _get_comparable_cells(block, name, mask) == _get_comparable_cells(indexed_jobs, name, waiting)
            for name in varying
        )

    def _are_waiting_rows_selected(self, mask: Mask) -> bool:
        """Return whether `mask` includes every row of the previous mask that is still waiting."""
        removed_rows = masks.to_rows(masks.subtract_mask(self._mask, mask)) if mask != self._mask else ()
        return not any(
            self.is_waiting[bisect_left(self.jobs.keys, self._block.keys[row])] for row in removed_rows
        )


def _select_items(items: Sequence[Any], mask: Mask) -> Sequence[Any]:
    start, stop = mask.find(1), mask.rfind(1) + 1
    return items[start:stop] if mask.find(0, start, stop) < 0 else list(compress(items, mask))


def _are_keys_different(one: Sequence[int], other: Sequence[int]) -> bool:
    return one != other if type(one) is type(other) else list(one) != list(other)


def _get_comparable_cells(block: Block, name: str, mask: Mask) -> list[Any]:
    """Return the cells of column `name` in `mask` as comparison keys, or just one if they are all equal."""
    column = block.get_column(name)
    if isinstance(column, DictionaryColumn):
        selected_column = column.select_rows(mask)
        cells = (
            selected_column.get_values()
            if len(selected_column.get_values()) == 1
            else selected_column.get_cells()
        )
    else:
        cells = _select_items(column.get_cells(), mask)
    keys = list(make_cell_keys(cells))
    return keys[:1] if keys[0] == keys[-1] and keys.count(keys[0]) == len(keys) else keys
