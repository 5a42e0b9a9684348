"""Keeps the idle queue synchronized with the jobs table, by indexing only new blocks."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from itertools import compress

from pyschedd.classad.budget import BatchTimeoutError, BudgetExceededError
from pyschedd.matchmaking import job_classifier
from pyschedd.matchmaking.accountant import SUBMITTER_ATTRIBUTES, FairShareConfig
from pyschedd.matchmaking.autoclusters import AutoclusterCache
from pyschedd.matchmaking.block_enqueuer import (
    ORDER_ATTRIBUTES,
    BlockEnqueuer,
    JobsOverBudgetError,
    may_have_many_autoclusters,
)
from pyschedd.matchmaking.block_index import BlockIndex, get_candidate_mask
from pyschedd.matchmaking.idle_queue import IdleQueue
from pyschedd.matchmaking.slot_set import SlotSet
from pyschedd.queue import deferral
from pyschedd.queue.cpu_budget import CpuBudget, PartialResults, TimeSliceExpiredError
from pyschedd.queue.schema import Status
from pyschedd.queue.selection import locate_jobs
from pyschedd_protocol.ad_frame import Cell
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import make_cell_keys
from pyschedd_storage.masks import Mask
from pyschedd_storage.table import Table

NO_MATCH = "no match found"

# After a cycle has created this many autoclusters, blocks that may have many more are postponed to the next
# cycle.
_MAX_AUTOCLUSTERS_PER_CYCLE = 2_000
_MIN_JOBS_PER_CYCLE = 4096  # that are indexed regardless of the time slice


class IdleJobIndex:
    def __init__(
        self,
        get_slot_set: Callable[[Cell], SlotSet],
        slot_sets: Iterable[SlotSet],
        fair_share: FairShareConfig,
        cpu_budget: CpuBudget,
    ) -> None:
        self.idle_queue = IdleQueue(slot_sets)
        self.rejections: list[tuple[Block, Mask, str]] = []
        self._fair_share = fair_share
        self._cpu_budget = cpu_budget
        self._results = PartialResults(cpu_budget)
        self._autoclusters = AutoclusterCache(cpu_budget, self._results)
        self._enqueuer = BlockEnqueuer(
            self.idle_queue, get_slot_set, fair_share, cpu_budget, self._autoclusters, self._results
        )
        self._block_list: list[Block] = []
        self._blocks: set[Block] = set()
        self._block_indexes: dict[Block, BlockIndex] = {}
        self._postponed: dict[Block, None] = {}
        self._top_priorities: dict[Block, dict[str, int]] = {}  # of the postponed blocks
        self._deferred: dict[Block, float] = {}
        self._last_top_priorities: tuple[Sequence[object], dict[str, int]] = (), {}
        self._released_keys: list[int] = []
        self._is_cycle_over = False

    def get_next_update_time(self) -> float:
        """Return when there will be more jobs to index, even if no block changes."""
        return -math.inf if self._postponed else min(self._deferred.values(), default=math.inf)

    def record_release(self, key: int) -> None:
        self._released_keys.append(key)

    def update_index(self, jobs: Table, claimed_keys: Container[int], now: float) -> bool:
        """Index the changes in `jobs`, and return whether any job may have entered the idle queue."""
        self._autoclusters.begin_cycle()
        self._results.begin_slice()
        self._is_cycle_over = False
        had_postponed = bool(self._postponed)
        new_blocks = self._diff_blocks(jobs) if jobs.blocks != self._block_list else {}
        for block in self._find_stale_blocks(jobs, now):
            if block not in new_blocks:
                self._discard_job_lists(self._pop_index(block))
                new_blocks[block] = get_candidate_mask(block)
        is_slice_over = self._cpu_budget.start_short_time_slice()
        self._index_new_blocks(new_blocks, claimed_keys, now, is_slice_over)
        had_postponed |= bool(self._postponed)
        while (
            self._postponed
            and self._autoclusters.created_count < _MAX_AUTOCLUSTERS_PER_CYCLE
            and not self._is_cycle_over
        ):
            block = next(iter(self._postponed))
            del self._postponed[block]
            self._index_block(block, get_candidate_mask(block), claimed_keys, now)
            self._is_cycle_over |= is_slice_over()
        if not self._postponed:
            self._results.clear()
            self._enqueuer.forget_failed_batches()
        self._update_priority_floors(now)
        return bool(new_blocks) or had_postponed

    def _index_new_blocks(
        self,
        new_blocks: dict[Block, Mask],
        claimed_keys: Container[int],
        now: float,
        is_slice_over: Callable[[], bool],
    ) -> None:
        """Index `new_blocks` until `is_slice_over`, and postpone the rest.

        The first block of each submitter is exempt, so that fair share considers all of them.
        """
        indexed_submitters: set[str] = set()
        is_postponing, job_count = False, 0
        for block, mask in new_blocks.items():
            is_postponing = is_postponing or (job_count >= _MIN_JOBS_PER_CYCLE and is_slice_over())
            job_count += block.size
            if is_postponing:
                priorities = self._top_priorities[block] = self._get_top_priorities(block, now)
                if indexed_submitters.issuperset(priorities):
                    self._postponed[block] = None
                    continue
                indexed_submitters.update(priorities)
            self._index_block(block, mask, claimed_keys, now)

    def _update_priority_floors(self, now: float) -> None:
        """Keep indexed jobs from starting before postponed jobs that have a higher priority."""
        self._top_priorities = {
            block: self._top_priorities.get(block) or self._get_top_priorities(block, now)
            for block in self._postponed
        }
        floors = self.idle_queue.priority_floors = {}
        for priorities in self._top_priorities.values():
            for submitter, priority in priorities.items():
                floors[submitter] = max(priority, floors.get(submitter, priority))

    def _get_top_priorities(self, block: Block, now: float) -> dict[str, int]:
        """Return `_compute_top_priorities`, reusing the last result if `block` has the same literals."""
        cells = list(map(block.common.get, ORDER_ATTRIBUTES))
        if bytes in map(type, cells) or not block.varying.keys().isdisjoint(ORDER_ATTRIBUTES):
            return self._compute_top_priorities(block, now)
        if (cell_keys := make_cell_keys(cells)) != self._last_top_priorities[0]:
            self._last_top_priorities = cell_keys, self._compute_top_priorities(block, now)
        return self._last_top_priorities[1]

    def _compute_top_priorities(self, block: Block, now: float) -> dict[str, int]:
        """Return the highest priority among each submitter's idle jobs in `block`."""
        try:
            priorities = self._cpu_budget.run_batch(partial(job_classifier.compute_priorities, block, now))
        except BatchTimeoutError, BudgetExceededError:
            return {}  # Indexing the block holds the jobs that are over the limit.
        submitters = job_classifier.compute_per_row(
            block, SUBMITTER_ATTRIBUTES, self._fair_share.get_submitter
        )
        pairs = set(compress(zip(submitters, priorities, strict=False), get_candidate_mask(block)))
        return dict(sorted(pairs))

    def _diff_blocks(self, jobs: Table) -> dict[Block, Mask]:
        """Drop the removed blocks, and return the new ones for which no existing BlockIndex can be reused."""
        previous_blocks, self._blocks, self._block_list = self._blocks, set(jobs.blocks), jobs.blocks.copy()
        removed_blocks = previous_blocks - self._blocks
        self._enqueuer.prune_match_keys(removed_blocks, jobs)
        old_indexes = [block_index for block in removed_blocks if (block_index := self._pop_index(block))]
        by_first_key = {
            key: block_index
            for block_index in old_indexes
            if (key := block_index.get_first_key()) is not None
        }
        new_blocks = {}
        for block in sorted(self._blocks - previous_blocks, key=lambda block: block.keys[0]):
            mask = get_candidate_mask(block)
            if (row := mask.find(1)) < 0:
                continue
            block_index = by_first_key.get(block.keys[row])
            if block_index and block_index.try_reuse_for(block, mask):
                self._store_index(block, by_first_key.pop(block.keys[row]))
            else:
                new_blocks[block] = mask
        for block_index in by_first_key.values():
            self._discard_job_lists(block_index)
        return new_blocks

    def _find_stale_blocks(self, jobs: Table, now: float) -> list[Block]:
        """Return the blocks with a deferred job that is due, or with a job that is idle again after its
        claim was released.
        """
        stale = [block for block, due in self._deferred.items() if due <= now]
        if keys := self._released_keys:
            # Most released jobs were in blocks of running jobs, where no search is needed.
            blocks = (block for block, _, _ in jobs.iter_key_range(min(keys), max(keys) + 1))
            stale += [
                block
                for block, mask in locate_jobs(Table(filter(_may_have_idle_jobs, blocks)), keys)
                if 1 in masks.intersect_masks(mask, get_candidate_mask(block))
            ]
            keys.clear()
        return stale

    def _store_index(self, block: Block, block_index: BlockIndex) -> None:
        self._block_indexes[block] = block_index
        if block_index.next_deferral_time < math.inf:
            self._deferred[block] = block_index.next_deferral_time

    def _pop_index(self, block: Block) -> BlockIndex | None:
        self._postponed.pop(block, None)
        self._deferred.pop(block, None)
        return self._block_indexes.pop(block, None)

    def _discard_job_lists(self, block_index: BlockIndex | None) -> None:
        for job_list in block_index.job_lists if block_index else ():
            if job_list.rows:
                self.idle_queue.remove_jobs(job_list)

    def _index_block(self, block: Block, mask: Mask, claimed_keys: Container[int], now: float) -> None:
        if claimed_keys:
            mask = masks.subtract_mask(mask, bytes(map(claimed_keys.__contains__, block.keys)))
        if 1 not in mask:
            return
        if self._is_cycle_over:
            self._postponed[block] = None
            return
        signatures, names, is_opaque = self._enqueuer.get_signatures(block)
        block_index = BlockIndex(block, mask, names, is_opaque)
        block_index.jobs = deferral.widen_window(block_index.jobs)
        block_index.names = names - {"deferralwindow"}
        has_many_autoclusters = any(
            may_have_many_autoclusters(block_index.jobs, each) for each in signatures.values()
        )
        if has_many_autoclusters and self._autoclusters.created_count >= _MAX_AUTOCLUSTERS_PER_CYCLE:
            self._postponed[block] = None
            return
        try:
            unmatchable_rows = self._enqueuer.enqueue_block(block_index, signatures, now)
        except TimeSliceExpiredError:
            self._postpone_block(block, block_index)
        except JobsOverBudgetError as error:
            self.idle_queue.over_budget_keys += error.keys
            self._postpone_block(block, block_index)
        else:
            self._store_index(block, block_index)
            self._record_rejections(block, mask, unmatchable_rows)
            self._is_cycle_over = has_many_autoclusters and self._autoclusters.is_time_slice_over()

    def _postpone_block(self, block: Block, block_index: BlockIndex) -> None:
        self._discard_job_lists(block_index)
        self._postponed[block], self._is_cycle_over = None, True

    def _record_rejections(self, block: Block, mask: Mask, unmatchable_rows: list[Sequence[int]]) -> None:
        """Record `unmatchable_rows`, which index the rows of `mask`.

        Jobs that already have the rejection reason are skipped.
        """
        count = sum(map(len, unmatchable_rows))
        if 0 < count < mask.count(1):
            block_rows = masks.to_rows(mask)
            mask = masks.from_rows((block_rows[row] for rows in unmatchable_rows for row in rows), block.size)
        if count and 1 in (
            mask := masks.subtract_mask(
                mask, block.get_column("lastrejmatchreason").find_matching_rows(_is_no_match)
            )
        ):
            self.rejections.append((block, mask, NO_MATCH))


def _may_have_idle_jobs(block: Block) -> bool:
    return block.common.get("jobstatus", Status.IDLE) == Status.IDLE


def _is_no_match(reason: Cell) -> bool:
    return reason == NO_MATCH
