"""Adds the idle jobs of one block to the idle queue, grouped by autocluster, submitter and size."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, islice
from operator import eq
from typing import NamedTuple

from pyschedd.classad.budget import BatchTimeoutError, BudgetExceededError
from pyschedd.matchmaking import job_classifier
from pyschedd.matchmaking.accountant import SUBMITTER_ATTRIBUTES, FairShareConfig
from pyschedd.matchmaking.attribute_references import AttributeReferences
from pyschedd.matchmaking.autoclusters import Autocluster, AutoclusterCache, AutoclusterOverBudgetError
from pyschedd.matchmaking.block_index import BlockIndex
from pyschedd.matchmaking.concurrency_limits import parse_limit_usage
from pyschedd.matchmaking.idle_queue import ConstantColumn, IdleJobList, IdleQueue, JobRows, PerRow
from pyschedd.matchmaking.match_key_cache import MatchKeyCache
from pyschedd.matchmaking.match_keys import compute_match_keys
from pyschedd.matchmaking.slot_set import SlotSet
from pyschedd.queue import deferral
from pyschedd.queue.cpu_budget import CpuBudget, PartialResults
from pyschedd.queue.expression_inputs import find_distinct_expressions
from pyschedd_protocol.ad_frame import Cell
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import make_cell_keys
from pyschedd_storage.table import Table

_MANY_AUTOCLUSTERS_THRESHOLD = 16
ORDER_ATTRIBUTES = (*SUBMITTER_ATTRIBUTES, *job_classifier.PRIORITY_ATTRIBUTES)
_ALWAYS_REFERENCED = (
    "jobuniverse",
    "concurrencylimits",
    *deferral.START_TIMES,
    *ORDER_ATTRIBUTES,
)

# The jobs' requests of each resource, their priorities and their concurrency limits
_Amounts = tuple[list[PerRow[float]], PerRow[int], PerRow[Cell]]


class _AutoclusterSignature(NamedTuple):
    """The significant attributes that determine a job's autocluster."""

    names: list[str]
    has_dynamic_requests: bool


# The signature for each slot set, all attributes that matchmaking references, and whether it may reference
# others
_BlockSignatures = tuple[dict[SlotSet, _AutoclusterSignature], set[str], bool]


class JobsOverBudgetError(Exception):
    def __init__(self, keys: Iterable[int]) -> None:
        self.keys = keys


class BlockEnqueuer:
    def __init__(
        self,
        idle_queue: IdleQueue,
        get_slot_set: Callable[[Cell], SlotSet],
        fair_share: FairShareConfig,
        cpu_budget: CpuBudget,
        autoclusters: AutoclusterCache,
        results: PartialResults,
    ) -> None:
        self._idle_queue = idle_queue
        self._get_slot_set = get_slot_set
        self._fair_share = fair_share
        self._cpu_budget = cpu_budget
        self._autoclusters = autoclusters
        self._results = results
        self._failed_batches: set[tuple[SlotSet, int]] = set()  # by the first key of the block
        self._match_key_caches: defaultdict[tuple[SlotSet, bool], MatchKeyCache] = defaultdict(MatchKeyCache)
        self._last_signatures: _BlockSignatures = {}, set(), False
        self._last_signature_inputs: list[object] | None = None

    def forget_failed_batches(self) -> None:
        self._failed_batches.clear()

    def prune_match_keys(self, removed_blocks: Collection[Block], jobs: Table) -> None:
        for cache in self._match_key_caches.values():
            for block in removed_blocks:
                cache.prune_entries(block, jobs)

    def enqueue_block(
        self, block_index: BlockIndex, signatures: dict[SlotSet, _AutoclusterSignature], now: float
    ) -> list[Sequence[int]]:
        """Add the due jobs of `block_index` to the idle queue, and return the rows that match no slot."""
        is_due = self._find_due_rows(block_index, now)
        slot_sets = job_classifier.compute_per_row(
            block_index.jobs, ["jobuniverse"], lambda job: self._get_slot_set(job.get("jobuniverse"))
        )
        unmatchable_rows: list[Sequence[int]] = []
        for rows in job_classifier.group_rows([is_due, slot_sets], block_index.jobs.size):
            if is_due[rows[0]]:
                slot_set = slot_sets[rows[0]]
                unmatched = self._enqueue_rows(block_index, rows, slot_set, signatures[slot_set], now)
                unmatchable_rows += unmatched if slot_set.resources else ()
        return unmatchable_rows

    def get_signatures(self, block: Block) -> _BlockSignatures:
        """Return `_compute_signatures`, reusing the last result if `block` has the same expressions."""
        _, names, is_opaque = self._last_signatures
        if is_opaque or _get_signature_inputs(block, names) != self._last_signature_inputs:
            self._last_signatures = self._compute_signatures(block)
            self._last_signature_inputs = _get_signature_inputs(block, self._last_signatures[1])
        return self._last_signatures

    def _compute_signatures(self, block: Block) -> _BlockSignatures:
        signatures, names, is_opaque = {}, set[str](), False
        for slot_set in set(map(self._get_slot_set, block.get_column("jobuniverse").get_values())):
            autocluster_references, request_references = job_classifier.find_significant_attributes(
                slot_set, block
            )
            other_references = AttributeReferences(slot_set, block.common, block.varying).add_job_names(
                _ALWAYS_REFERENCED
            )
            signatures[slot_set] = _AutoclusterSignature(
                sorted(autocluster_references.job_names),
                bool(request_references.slot_names) or request_references.is_time_dependent,
            )
            names |= (
                autocluster_references.job_names | request_references.job_names | other_references.job_names
            )
            is_opaque |= autocluster_references.is_opaque or request_references.is_opaque
        if block.has_attribute("deferraltime"):
            names.add("enteredcurrentstatus")
        return signatures, names, is_opaque

    def _find_due_rows(self, block_index: BlockIndex, now: float) -> PerRow[bool]:
        if not any(map(block_index.jobs.has_attribute, deferral.START_TIMES)):
            return ConstantColumn(True)
        times = job_classifier.compute_per_row(block_index.jobs, block_index.names, deferral.get_start_time)
        future_times = (
            time for time in ([times.value] if isinstance(times, ConstantColumn) else times) if time > now
        )
        block_index.next_deferral_time = min(future_times, default=math.inf)
        return job_classifier.map_column(times, lambda time: time <= now)

    def _enqueue_rows(
        self,
        block_index: BlockIndex,
        rows: Sequence[int],
        slot_set: SlotSet,
        signature: _AutoclusterSignature,
        now: float,
    ) -> list[Sequence[int]]:
        """Add `rows` to the idle queue, and return those that match no slot."""
        jobs = block_index.jobs
        autoclusters = self._assign_autoclusters(jobs, slot_set, signature, now)
        if isinstance(autoclusters, ConstantColumn) and not autoclusters.value.eligible_slots:
            return [rows]
        request_columns, priorities, limits = self._evaluate_amounts(jobs, slot_set, signature, now)
        job_rows = JobRows(jobs.keys, priorities, request_columns, block_index.is_waiting)
        submitters = job_classifier.compute_per_row(
            jobs, SUBMITTER_ATTRIBUTES, self._fair_share.get_submitter
        )
        limit_usage = job_classifier.map_column(limits, parse_limit_usage)
        sizes = job_classifier.compute_size_classes(request_columns)
        is_selected: PerRow[int] = (
            ConstantColumn(1) if len(rows) == jobs.size else masks.from_rows(rows, jobs.size)
        )
        unmatchable_rows: list[Sequence[int]] = []
        for group_rows in job_classifier.group_rows(
            [
                is_selected,
                job_classifier.map_column(autoclusters, _get_autocluster_key),
                submitters,
                limit_usage,
                *sizes,
            ],
            jobs.size,
        ):
            row = group_rows[0]
            if not is_selected[row]:
                continue
            autocluster = autoclusters[row]
            fitting_rows, oversized_rows = _partition_by_fit(job_rows, group_rows, autocluster)
            unmatchable_rows.append(oversized_rows)
            if fitting_rows:
                job_list = IdleJobList(job_rows, fitting_rows)
                block_index.job_lists.append(job_list)
                self._idle_queue.add_job_list(
                    job_list,
                    autocluster,
                    submitters[row],
                    limit_usage[row],
                    tuple(size[row] for size in sizes),
                )
                if not self._matches_empty_slot(autocluster, job_list, now):
                    unmatchable_rows.append(fitting_rows)
        return unmatchable_rows

    def _evaluate_amounts(
        self, jobs: Block, slot_set: SlotSet, signature: _AutoclusterSignature, now: float
    ) -> _Amounts:
        """Evaluate for all `jobs` at once or, if that times out or exceeds a limit, for each in turn."""
        task = (slot_set, jobs.keys[0])
        if task not in self._results:
            with suppress(BatchTimeoutError, BudgetExceededError):
                return self._cpu_budget.run_batch(
                    partial(_evaluate_scheduling_columns, jobs, slot_set, signature, now)
                )

        def evaluate_row(job: dict[str, Cell]) -> _Amounts:
            work = partial(
                _evaluate_scheduling_columns,
                Block.from_attributes(jobs.keys[:1], job),
                slot_set,
                signature,
                now,
            )
            try:
                return self._results.evaluate_cached(task, (*job, *make_cell_keys(list(job.values()))), work)
            except BudgetExceededError:
                is_costly = job_classifier.compute_per_row(jobs, names, partial(eq, job))
                raise JobsOverBudgetError(compress(jobs.keys, is_costly)) from None

        names = [*jobs.common, *jobs.varying]
        rows = list(islice(job_classifier.compute_per_row(jobs, names, evaluate_row), jobs.size))
        request_columns: list[PerRow[float]] = [
            [row[0][index][0] for row in rows] for index in range(len(slot_set.requests))
        ]
        return request_columns, [row[1][0] for row in rows], [row[2][0] for row in rows]

    def _assign_autoclusters(
        self, jobs: Block, slot_set: SlotSet, signature: _AutoclusterSignature, now: float
    ) -> PerRow[Autocluster]:
        def get_autocluster(job: dict[str, Cell]) -> Autocluster:
            return self._autoclusters.get_autocluster(slot_set, job, signature.has_dynamic_requests, now)

        try:
            if keys := self._compute_match_keys(jobs, slot_set, signature, now):
                return job_classifier.compute_per_key(jobs, signature.names, keys, get_autocluster)
            return job_classifier.compute_per_row(jobs, signature.names, get_autocluster)
        except AutoclusterOverBudgetError as error:
            is_over_budget = job_classifier.compute_per_row(jobs, signature.names, partial(eq, error.job))
        raise JobsOverBudgetError(compress(jobs.keys, is_over_budget))

    def _compute_match_keys(
        self, jobs: Block, slot_set: SlotSet, signature: _AutoclusterSignature, now: float
    ) -> Sequence[Hashable]:
        """Return the match keys of `jobs`, or () if not needed, or on a timeout or a limit."""
        batch = (slot_set, jobs.keys[0])
        if batch in self._failed_batches or not may_have_many_autoclusters(jobs, signature):
            return ()
        cache = self._match_key_caches[slot_set, signature.has_dynamic_requests]
        if keys := cache.find_keys(jobs, signature.names):
            return keys
        try:
            keys = self._cpu_budget.run_batch(
                partial(compute_match_keys, jobs, slot_set, signature.has_dynamic_requests, now)
            )
        except BatchTimeoutError, BudgetExceededError:
            self._failed_batches.add(batch)
            return ()
        cache.store_keys(jobs, signature.names, keys)
        return keys

    def _matches_empty_slot(self, autocluster: Autocluster, job_list: IdleJobList, now: float) -> bool:
        try:
            return autocluster.would_match_if_empty(now, self._results)
        except BudgetExceededError:
            raise JobsOverBudgetError(job_list.get_job_keys()) from None


def _get_signature_inputs(block: Block, names: set[str]) -> list[object]:
    """Return all that determines the signatures of `block`, if they reference only `names`."""
    return [
        set(block.get_column("jobuniverse").get_values()),
        block.has_attribute("deferraltime"),
        [cell if type(cell) is bytes else cell is None for cell in map(block.common.get, names)],
        {name: find_distinct_expressions(block.varying[name]) for name in names.intersection(block.varying)},
    ]


def _evaluate_scheduling_columns(
    jobs: Block, slot_set: SlotSet, signature: _AutoclusterSignature, now: float
) -> _Amounts:
    request_columns: list[PerRow[float]]
    request_columns = (
        [ConstantColumn(0)] * len(slot_set.requests)
        if signature.has_dynamic_requests
        else job_classifier.evaluate_request_columns(slot_set, jobs, now)
    )
    return (
        request_columns,
        job_classifier.compute_priorities(jobs, now),
        job_classifier.evaluate_column(jobs, "concurrencylimits", now),
    )


def _get_autocluster_key(autocluster: Autocluster) -> object:
    return autocluster.key


def may_have_many_autoclusters(jobs: Block, signature: _AutoclusterSignature) -> bool:
    return any(
        len(jobs.varying[name].get_values()) > _MANY_AUTOCLUSTERS_THRESHOLD
        for name in signature.names
        if name in jobs.varying
    )


def _partition_by_fit(
    job_rows: JobRows, rows: Sequence[int], autocluster: Autocluster
) -> tuple[Sequence[int], Sequence[int]]:
    """Split `rows` into the jobs that fit some empty slot, and the others."""
    if job_rows.has_uniform_requests:
        fits_any_slot = any(
            next(job_rows.iter_fitting_rows(rows, size), None) is not None
            for size in autocluster.get_slot_totals()
        )
        return (rows, ()) if fits_any_slot else ((), rows)
    fitting_rows = {
        row for size in autocluster.get_slot_totals() for row in job_rows.iter_fitting_rows(rows, size)
    }
    return sorted(fitting_rows), [row for row in rows if row not in fitting_rows]
