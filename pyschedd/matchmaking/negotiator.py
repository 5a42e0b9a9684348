"""Which idle job starts next, and where.

Submitters are selected by fair share. The selected one starts its first job (by priority, then
by id) that fits an open slot now. As in HTCondor, nothing is kept free for a job that does not.
Jobs of the local and scheduler universes have no fair share: they start by priority, then by id.
"""

import heapq
import math
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from pyschedd.classad.budget import BudgetExceededError
from pyschedd.matchmaking.accountant import Accountant
from pyschedd.matchmaking.claim_registry import ClaimRegistry
from pyschedd.matchmaking.concurrency_limits import LIMITS_EXPRESSION, LimitRequest, evaluate_limit_usage
from pyschedd.matchmaking.config import MatchmakerConfig
from pyschedd.matchmaking.hardware import CPUS
from pyschedd.matchmaking.idle_queue import IdleJobGroup, IdleJobList, IdleQueue, SubmitterQueue
from pyschedd.matchmaking.slot_set import SlotSet
from pyschedd.matchmaking.slots import Amounts, MatchKey, Slot, SlotView, request_fits
from pyschedd.queue.cpu_budget import PartialResults, TimeSliceExpiredError

_MAX_GROUP_RETRIES_PER_SECOND = 500  # limits the time-driven retries


class Placement(NamedTuple):
    job_list: IdleJobList
    row: int
    slot: Slot
    request: Amounts

    def get_match_key(self) -> MatchKey:
        return self.job_list.group.key, self.request, self.job_list.job_rows.priorities[self.row]


class Negotiator:
    """`retry_at` is when the groups that were refused are next worth trying.

    `is_interrupted` says that the last call of `iter_placements` ran out of its time slice.
    """

    def __init__(
        self,
        config: MatchmakerConfig,
        idle_queue: IdleQueue,
        claim_registry: ClaimRegistry,
        accountant: Accountant,
    ) -> None:
        self.retry_at = math.inf
        self.is_interrupted = False
        self._results = PartialResults(config.cpu_budget)
        self._config = config
        self._idle_queue = idle_queue
        self._claim_registry = claim_registry
        self._accountant = accountant
        self._retry_planned_at = math.inf
        self._has_changed = True

    def mark_changed(self) -> None:
        self._has_changed = True

    def mark_slots_changed(self, now: float) -> None:
        """Record that the slots have changed, and schedule a retry of the parked groups, which may now
        match.
        """
        self._has_changed = True
        if self._idle_queue.parked_groups:
            self._schedule_retry(now)

    def shift_times(self, seconds: float) -> None:
        """Keep the retry interval after the calendar clock has stepped by `seconds`."""
        self.retry_at += seconds
        self._retry_planned_at += seconds

    def iter_placements(self, now: float) -> Iterator[Placement]:
        """Yield the placements. Each must be added to the claim registry before the next is requested."""
        if now >= self.retry_at:
            self._idle_queue.unpark_all_groups()
            self._has_changed, self.retry_at = True, math.inf
        self._results.begin_slice()
        self.is_interrupted = False
        try:
            for slot_set in self._config.slot_sets if self._has_changed else ():
                has_fair_share = slot_set is self._config.machine_slots
                yield from (self._iter_slot_set_placements if has_fair_share else self._choose_by_priority)(
                    slot_set, now
                )
        except TimeSliceExpiredError:
            self.is_interrupted = True
        else:
            self._has_changed = False
            self._results.clear()

    def _choose_by_priority(self, slot_set: SlotSet, now: float) -> Iterator[Placement]:
        """Yield the jobs that can start, in one order for all submitters."""
        queues = self._idle_queue.queues[slot_set]
        names = list(queues)
        while slot_set.open_slots:
            first_choices = {
                name: placement
                for name in names
                if name in queues and (placement := self._select_for_submitter(slot_set, name, now))
            }
            if not first_choices:
                return
            placement = min(
                first_choices.values(), key=lambda each: each.job_list.job_rows.get_order(each.row)
            )
            names = list(first_choices)
            self._idle_queue.remove_jobs(placement.job_list, [placement.row])
            yield placement
            self._results.clear()
            self.mark_slots_changed(now)

    def _iter_slot_set_placements(self, slot_set: SlotSet, now: float) -> Iterator[Placement]:
        queues = self._idle_queue.queues[slot_set]
        submitter_heap = (
            sorted(self._accountant.compute_sort_key(name, now) for name in queues)
            if slot_set.open_slots
            else []
        )
        while submitter_heap and slot_set.open_slots and not self._claim_registry.is_full(slot_set):
            name = heapq.heappop(submitter_heap)[-1]
            if placement := self._select_for_submitter(slot_set, name, now):
                self._idle_queue.remove_jobs(placement.job_list, [placement.row])
                yield placement
                self._results.clear()
                if not submitter_heap and name in queues and not placement.job_list.group.limit_usage:
                    groups = list(islice(queues[name].iter_groups(self._config.limits.has_capacity), 2))
                    if groups and self._can_place_in_bulk(placement.job_list, groups):
                        yield from self._iter_bulk_placements(placement.job_list, groups, placement.request)
                self.mark_slots_changed(now)
                if name in queues:
                    heapq.heappush(submitter_heap, self._accountant.compute_sort_key(name, now))

    def _select_for_submitter(self, slot_set: SlotSet, submitter: str, now: float) -> Placement | None:
        """Return the next placement of `submitter`, unless a job that is not indexed yet outranks it."""
        queue = self._idle_queue.queues[slot_set][submitter]
        placement = self._select_placement(
            queue, self._claim_registry.get_remaining_cores(slot_set, submitter), now
        )
        floor = self._idle_queue.priority_floors.get(submitter, -math.inf)
        return (
            placement
            if placement and placement.job_list.job_rows.priorities[placement.row] >= floor
            else None
        )

    def _can_place_in_bulk(self, job_list: IdleJobList, queue: list[IdleJobGroup]) -> bool:
        """Return whether `job_list` is first in `queue`, and only free resources determine whether its jobs
        start.
        """
        group, slot_set = job_list.group, job_list.group.autocluster.slot_set
        return (
            queue[0].job_lists[0] is job_list
            and group.autocluster.plan.is_static
            and job_list.job_rows.has_uniform_requests
            and group.submitter not in self._idle_queue.priority_floors
            and self._claim_registry.get_remaining_cores(slot_set, group.submitter) == math.inf
        )

    def _iter_bulk_placements(
        self, job_list: IdleJobList, queue: list[IdleJobGroup], request: Amounts
    ) -> Iterator[Placement]:
        """Yield what repeated calls of `_select_placement` would return, up to the first job of another
        list.
        """
        autocluster, order = job_list.group.autocluster, job_list.job_rows.get_order
        heads = [group.head_order for group in queue[1:2]] + [
            other.head_order for other in job_list.group.job_lists[1:2]
        ]
        next_order = min(heads, default=math.inf)
        capacity = self._config.max_running_jobs - autocluster.slot_set.running_count
        rows, count = (
            job_list.rows[: max(0, min(capacity, bisect_left(job_list.rows, next_order, key=order)))],
            0,
        )
        for row, slot in zip(rows, autocluster.iter_best_slots(request), strict=False):
            yield Placement(job_list, row, slot, request)
            count += 1
        if count:
            self._idle_queue.remove_jobs(job_list, rows[:count])

    def _select_placement(self, queue: SubmitterQueue, cores: float, now: float) -> Placement | None:
        """Return the submitter's first job that can start, with its best slot."""
        order, placement, over_budget = math.inf, None, []
        rejected_groups: dict[IdleJobGroup, bool] = {}  # whether each would match an empty slot
        blocked_groups: dict[IdleJobGroup, LimitRequest] = {}
        limits = self._config.limits
        for group in queue.iter_groups(limits.has_capacity) if cores > 0 else ():
            if group.head_order > order:
                break
            if not group.autocluster.has_candidates(group.min_request):
                continue
            if group.limit_usage and (exceeded_limit := limits.find_exceeded_limit(group.limit_usage)):
                blocked_groups[group] = exceeded_limit
                continue
            try:
                matching_slots = self._find_matching_slots(group, now)
                free_amounts = [
                    slot.free if cores == math.inf else _cap_cores(slot.free, cores)
                    for slot in matching_slots
                ]
                candidate = group.find_first_fitting(free_amounts) if matching_slots else None
                if not candidate and group.autocluster.plan.dynamic_terms:
                    rejected_groups[group] = group.autocluster.would_match_if_empty(now, self._results)
            except BudgetExceededError:
                over_budget.append(group)
                continue
            if candidate and candidate[0] < order:
                order, job_list, row = candidate
                request = job_list.job_rows.get_request(row)
                placement = Placement(
                    job_list,
                    row,
                    next(slot for slot in matching_slots if request_fits(request, slot.free)),
                    request,
                )
        for group, limit in blocked_groups.items():
            self._idle_queue.set_blocking_limit(group, limit)
        for group in over_budget:
            self._idle_queue.over_budget_keys += [
                key for job_list in group.job_lists for key in job_list.get_job_keys()
            ]
            self._idle_queue.park_group(group)
        for group, matches_empty_slot in rejected_groups.items():
            self._schedule_group_retry(group, matches_empty_slot, now)
        return placement

    def _find_matching_slots(self, group: IdleJobGroup, now: float) -> list[Slot]:
        matching_slots = group.autocluster.find_matching_slots(group.min_request, now, self._results)
        job, limits = group.autocluster.job, self._config.limits
        if LIMITS_EXPRESSION not in job:
            return matching_slots
        return [
            slot
            for slot in matching_slots
            if not limits.find_blocking_reason(evaluate_limit_usage(job, SlotView(slot, now), now))
        ]

    def _schedule_group_retry(self, group: IdleJobGroup, matches_empty_slot: bool, now: float) -> None:
        """Schedule a retry of `group`. If even empty slots reject it, park it until then."""
        if not matches_empty_slot:
            self._idle_queue.park_group(group)
        if group.autocluster.plan.is_time_dependent or self.retry_at < math.inf:
            self._schedule_retry(now)

    def _schedule_retry(self, now: float) -> None:
        if self.retry_at == math.inf:
            self._retry_planned_at = now
        delay = max(
            self._config.rematch_interval, len(self._idle_queue.parked_groups) / _MAX_GROUP_RETRIES_PER_SECOND
        )
        self.retry_at = self._retry_planned_at + delay


def _cap_cores(free: Amounts, cores: float) -> Amounts:
    return (min(free[CPUS], cores), *free[CPUS + 1 :])
