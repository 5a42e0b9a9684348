"""CPU limits for users' expressions outside requests: in policy and in matchmaking.

A job is held only if one evaluation for it exceeds a limit of `classad.budget`. Time only decides where long
work is interrupted, so that other requests get the writer. The work is resumed in the next time slice.
"""

import math
from collections.abc import Callable, Hashable
from time import monotonic, thread_time
from typing import Any

from pyschedd.classad.budget import MAX_OPERATIONS, PolicyBudget, limit_operations
from pyschedd.settings.settings import Settings

POLICY_TIME_KNOB = "PYSCHEDD_MAX_POLICY_TIME"
_SHORT_SLICES_PER_SLICE = 64


class TimeSliceExpiredError(Exception):
    """The time slice has expired."""


class CpuBudget:
    """Operation limits and time slices for policy and matchmaking expressions."""

    def __init__(self, settings: Settings) -> None:
        seconds = settings.get_real(POLICY_TIME_KNOB)
        if not seconds > 0:
            raise settings.make_error(
                POLICY_TIME_KNOB,
                f"{POLICY_TIME_KNOB} must be more than 0, not {settings.get_text(POLICY_TIME_KNOB)}",
            )
        # Under a manual clock, the order of events must not depend on how fast the work goes.
        is_manual = settings.get_text("PYSCHEDD_CLOCK").strip().lower() == "manual"
        self._slice_seconds = math.inf if is_manual else seconds
        self._short_slice_seconds = math.inf if is_manual else seconds / _SHORT_SLICES_PER_SLICE

    def format_hold_reason(self, expression_name: str) -> str:
        return (
            f"Evaluating {expression_name} once needs more than {MAX_OPERATIONS:,} "
            "operations, or a pattern times out"
        )

    def start_time_slice(self) -> Callable[[], bool]:
        """Start a time slice, and return a function that tests whether it has expired."""
        return _start_cpu_timer(self._slice_seconds)

    def start_short_time_slice(self) -> Callable[[], bool]:
        """Like `start_time_slice`, for a pass that resumes without repeating any work."""
        return _start_cpu_timer(self._short_slice_seconds)

    def run_limited[T](self, function: Callable[[], T]) -> T:
        """Call `function`, whose evaluations share one operation limit. Raises BudgetExceededError."""
        with PolicyBudget():
            return limit_operations(0, lambda _: function(), None)

    def run_batch[T](self, function: Callable[[], T]) -> T:
        """Call `function`, which evaluates for many jobs.

        Raises BudgetExceededError and BatchTimeoutError.
        """
        with PolicyBudget(self.start_time_slice()):
            return function()


def _start_cpu_timer(seconds: float) -> Callable[[], bool]:
    # The CPU clock is slow to read, and cannot run ahead of the monotonic clock.
    earliest, deadline = monotonic() + seconds, thread_time() + seconds
    return lambda: monotonic() > earliest and thread_time() > deadline


class PartialResults:
    """The finished evaluations of tasks that may take several time slices.

    An interrupted task is restarted in the next slice, and `evaluate_cached` returns its earlier results.
    """

    def __init__(self, cpu_budget: CpuBudget) -> None:
        self._cpu_budget = cpu_budget
        self._results: dict[Hashable, dict[Hashable, Any]] = {}
        self._is_expired: Callable[[], bool] | None = None

    def __contains__(self, task: Hashable) -> bool:
        return task in self._results

    def begin_slice(self) -> None:
        """The slice is timed from its first new evaluation, so that each slice makes progress."""
        self._is_expired = None

    def evaluate_cached[T](self, task: Hashable, key: Hashable, function: Callable[[], T]) -> T:
        """Return the result of `function`, cached under `task` and `key`.

        Raises TimeSliceExpiredError if the slice has expired, and BudgetExceededError if `function` exceeds a
        limit.
        """
        results: dict[Hashable, T] = self._results.setdefault(task, {})
        if key not in results:
            if self._is_expired is None:
                self._is_expired = self._cpu_budget.start_time_slice()
            elif self._is_expired():
                raise TimeSliceExpiredError
            results[key] = self._cpu_budget.run_limited(function)
        return results[key]

    def discard(self, task: Hashable) -> None:
        self._results.pop(task, None)

    def clear(self) -> None:
        self._results.clear()
