"""Idle jobs in start order.

An `IdleJobList` holds similar jobs of one block. An `IdleJobGroup` holds all lists of one submitter,
autocluster and size class. Both store the minimum request of their jobs, so that most are skipped with one
comparison.
"""

import heapq
from array import array
from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import repeat
from operator import attrgetter

from pyschedd.matchmaking.autoclusters import Autocluster
from pyschedd.matchmaking.concurrency_limits import LimitRequest, LimitUsage
from pyschedd.matchmaking.slot_set import SlotSet
from pyschedd.matchmaking.slots import Amounts, request_fits

_get_head_order = attrgetter("head_order")


class ConstantColumn[T]:
    """A column in which every row has `value`."""

    __slots__ = ("value",)

    def __init__(self, value: T) -> None:
        self.value = value

    def __getitem__(self, row: int) -> T:
        return self.value

    def __iter__(self) -> Iterator[T]:
        return repeat(self.value)


type PerRow[T] = ConstantColumn[T] | Sequence[T]


class JobRows:
    """The columns that the job lists of one block share. A job with a lower order starts first."""

    __slots__ = ("is_waiting", "keys", "priorities", "request_columns")

    def __init__(
        self,
        keys: Sequence[int],
        priorities: PerRow[int],
        request_columns: list[PerRow[float]],
        is_waiting: bytearray,
    ) -> None:
        self.keys = keys
        self.priorities = priorities
        self.request_columns = request_columns
        self.is_waiting = is_waiting

    @property
    def has_uniform_requests(self) -> bool:
        return all(isinstance(column, ConstantColumn) for column in self.request_columns)

    def get_order(self, row: int) -> int:
        return self.keys[row] - (self.priorities[row] << 64)

    def get_request(self, row: int) -> Amounts:
        return tuple([column[row] for column in self.request_columns])

    def compute_min_request(self, rows: Sequence[int]) -> Amounts:
        return tuple(
            [
                c.value if isinstance(c, ConstantColumn) else min(map(c.__getitem__, rows))
                for c in self.request_columns
            ]
        )

    def iter_fitting_rows(self, rows: Iterable[int], free: Amounts) -> Iterator[int]:
        for column, amount in zip(self.request_columns, free, strict=True):
            if not isinstance(column, ConstantColumn):
                rows = _filter_at_most(rows, column, amount)
            elif column.value > amount:
                rows = ()
        return iter(rows)


def _filter_at_most(rows: Iterable[int], column: Sequence[float], amount: float) -> Iterator[int]:
    return (row for row in rows if column[row] <= amount)


class IdleJobList:
    """Similar idle jobs of one block, in start order.

    `min_request` is a lower bound: it is not raised when small jobs leave.
    """

    __slots__ = ("group", "head_order", "job_rows", "min_request", "rows")
    group: IdleJobGroup

    def __init__(self, job_rows: JobRows, rows: Sequence[int]) -> None:
        if not isinstance(job_rows.priorities, ConstantColumn):
            rows = sorted(rows, key=job_rows.priorities.__getitem__, reverse=True)
        self.job_rows = job_rows
        self.rows = rows if isinstance(rows, range) else array("H", rows)
        self.head_order = job_rows.get_order(rows[0])
        self.min_request = job_rows.compute_min_request(rows)

    def get_job_keys(self) -> list[int]:
        return [self.job_rows.keys[row] for row in self.rows]

    def find_first_fitting(self, free_amounts: Sequence[Amounts]) -> int | None:
        best = None
        for free in free_amounts:
            if request_fits(self.min_request, free):
                row = next(self.job_rows.iter_fitting_rows(self.rows, free), None)
                if row is None:
                    self.min_request = self.job_rows.compute_min_request(self.rows)
                elif best is None or self.job_rows.get_order(row) < self.job_rows.get_order(best):
                    best = row
        return best

    def remove_rows(self, rows: Sequence[int]) -> None:
        """Remove `rows`, which is any one row or a prefix of the list."""
        if rows[0] == self.rows[0]:
            self.rows = self.rows[len(rows) :]
        else:
            self.rows = self.rows if isinstance(self.rows, array) else array("H", self.rows)
            self.rows.remove(*rows)
        for row in rows:
            self.job_rows.is_waiting[row] = 0
        if self.rows:
            self.head_order = self.job_rows.get_order(self.rows[0])


class IdleJobGroup:
    __slots__ = (
        "autocluster",
        "blocking_limit",
        "head_order",
        "job_lists",
        "key",
        "limit_usage",
        "min_request",
        "submitter",
    )

    def __init__(
        self,
        key: Hashable,
        autocluster: Autocluster,
        submitter: str,
        limit_usage: LimitUsage,
        min_request: Amounts,
    ) -> None:
        self.key = key
        self.autocluster = autocluster
        self.submitter = submitter
        self.limit_usage = limit_usage
        self.min_request = min_request
        self.job_lists: list[IdleJobList] = []
        self.head_order = 0
        self.blocking_limit: LimitRequest | None = None  # the limit that it last exceeded

    def find_first_fitting(self, free_amounts: Sequence[Amounts]) -> JobCandidate | None:
        """Return the job with the lowest order that fits one of `free_amounts`."""
        best: JobCandidate | None = None
        for job_list in self.job_lists:
            if best and job_list.head_order > best[0]:
                break
            row = job_list.find_first_fitting(free_amounts)
            if row is not None and (best is None or job_list.job_rows.get_order(row) < best[0]):
                best = job_list.job_rows.get_order(row), job_list, row
        if best is None:
            self.min_request = tuple(
                map(min, zip(*(job_list.min_request for job_list in self.job_lists), strict=True))
            )
        return best


JobCandidate = tuple[int, IdleJobList, int]  # a job's order, list and row


class SubmitterQueue(dict[LimitRequest | None, list[IdleJobGroup]]):
    """One submitter's groups, partitioned by `blocking_limit`, so that a full limit is tested once.

    Each partition is sorted by first job.
    """

    def iter_groups(self, has_capacity: Callable[[str, float], bool]) -> Iterable[IdleJobGroup]:
        """Return the groups in order, except those whose `blocking_limit` still has no capacity."""
        partitions = [groups for limit, groups in self.items() if limit is None or has_capacity(*limit)]
        return partitions[0] if len(partitions) == 1 else heapq.merge(*partitions, key=_get_head_order)


class IdleQueue:
    """All idle jobs. `queues` has each submitter's groups, except those in `parked_groups`."""

    def __init__(self, slot_sets: Iterable[SlotSet]) -> None:
        self.queues: dict[SlotSet, dict[str, SubmitterQueue]] = {slot_set: {} for slot_set in slot_sets}
        self.parked_groups: dict[IdleJobGroup, None] = {}
        self.over_budget_keys: list[int] = []  # jobs that exceeded the CPU budget, and are to be held
        self.priority_floors: dict[str, int] = {}  # the top priority of each submitter's unindexed jobs
        self._groups: dict[Hashable, IdleJobGroup] = {}

    def add_job_list(
        self,
        job_list: IdleJobList,
        autocluster: Autocluster,
        submitter: str,
        limit_usage: LimitUsage,
        size_class: Hashable,
    ) -> None:
        key = (autocluster.key, submitter, limit_usage, size_class)
        if group := self._groups.get(key):
            self._dequeue_group(group)
            group.min_request = tuple(map(min, group.min_request, job_list.min_request))
        else:
            group = self._groups[key] = IdleJobGroup(
                key, autocluster, submitter, limit_usage, job_list.min_request
            )
        job_list.group = group
        insort(group.job_lists, job_list, key=_get_head_order)
        self._enqueue_group(group)

    def remove_jobs(self, job_list: IdleJobList, rows: Sequence[int] = ()) -> None:
        """Remove `rows` from `job_list`, as `IdleJobList.remove_rows` does, or by default the entire list."""
        group = job_list.group
        self._dequeue_group(group)
        del group.job_lists[bisect_left(group.job_lists, job_list.head_order, key=_get_head_order)]
        if rows:
            job_list.remove_rows(rows)
            if job_list.rows:
                insort(group.job_lists, job_list, key=_get_head_order)
        if group.job_lists:
            self._enqueue_group(group)
        else:
            del self._groups[group.key]
            self.parked_groups.pop(group, None)

    def park_group(self, group: IdleJobGroup) -> None:
        self._dequeue_group(group)
        self.parked_groups[group] = None

    def set_blocking_limit(self, group: IdleJobGroup, limit: LimitRequest) -> None:
        self._dequeue_group(group)
        group.blocking_limit = limit
        self._enqueue_group(group)

    def unpark_all_groups(self) -> None:
        groups, self.parked_groups = self.parked_groups, {}
        for group in groups:
            self._enqueue_group(group)

    def _enqueue_group(self, group: IdleJobGroup) -> None:
        group.head_order = group.job_lists[0].head_order
        if group not in self.parked_groups:
            queue = self.queues[group.autocluster.slot_set].setdefault(group.submitter, SubmitterQueue())
            insort(queue.setdefault(group.blocking_limit, []), group, key=_get_head_order)

    def _dequeue_group(self, group: IdleJobGroup) -> None:
        if group not in self.parked_groups:
            queues = self.queues[group.autocluster.slot_set]
            queue = queues[group.submitter]
            partition = queue[group.blocking_limit]
            del partition[bisect_left(partition, group.head_order, key=_get_head_order)]
            if not partition:
                del queue[group.blocking_limit]
            if not queue:
                del queues[group.submitter]
