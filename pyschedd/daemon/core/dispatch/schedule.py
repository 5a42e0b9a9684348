"""The due times of a cycle's periodic and deferred tasks."""

import enum
import math
from collections.abc import Callable

from pyschedd.queue.transaction import Transaction


class Task(enum.IntEnum):
    JOB_POLICY = enum.auto()
    DURATION_LIMITS = enum.auto()
    SLOT_POLICY = enum.auto()
    REJECTIONS = enum.auto()
    USAGE = enum.auto()
    DRAINS = enum.auto()
    MATCHING = enum.auto()


class Schedule:
    """Takes calendar dates and stores monotonic times, so a step of the calendar clock moves no task."""

    def __init__(self) -> None:
        self.clock_offset = 0.0  # calendar minus monotonic time, as of the current cycle
        self.due_times = dict.fromkeys(Task, math.inf)

    @property
    def next_due_time(self) -> float:
        return min(self.due_times.values())

    def schedule_task(self, task: Task, date: float) -> None:
        """Make `task` due no later than the calendar time `date`."""
        self.due_times[task] = min(self.due_times[task], date - self.clock_offset)

    def cancel_task(self, task: Task) -> None:
        self.due_times[task] = math.inf

    def is_due(self, task: Task, txn: Transaction) -> bool:
        return self.due_times[task] <= txn.now - self.clock_offset

    def run_if_due(self, task: Task, txn: Transaction, function: Callable[[Transaction], float]) -> None:
        """If `task` is due, call `function`, which returns the seconds until the next call, or 0 for none."""
        if self.due_times[task] <= (monotonic := txn.now - self.clock_offset):
            self.due_times[task] = compute_due_time(monotonic, function(txn))


def compute_due_time(now: float, seconds: float) -> float:
    return now + seconds if seconds > 0 else math.inf
