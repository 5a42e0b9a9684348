"""The pool's clock. Nothing else in the daemon reads the system time."""

import math
import time

import trio

_MAX_READ_SECONDS = 0.001


def _measure_offset() -> float:
    """Return calendar time minus monotonic time. It retries if the thread was preempted between the reads."""
    while True:
        before, calendar = time.monotonic(), time.time()
        if time.monotonic() - before < _MAX_READ_SECONDS:
            return calendar - before


class Clock:
    """`now` is for dates, and `monotonic` for intervals. They agree until the calendar clock is stepped."""

    def __init__(self) -> None:
        self._initial_offset = _measure_offset()

    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic() + self._initial_offset

    def get_offset(self) -> float:
        """Return `now()` minus `monotonic()`: the sum of the calendar clock's steps."""
        return _measure_offset() - self._initial_offset

    async def wait_for_event(self, wakeup_event: trio.Event, deadline: float) -> None:
        """Return when `wakeup_event` is set or `monotonic()` reaches `deadline`, which may be infinite."""
        with trio.move_on_after(max(0, deadline - self.monotonic())):
            await wakeup_event.wait()


class ManualClock(Clock):
    """A clock that advances only when `time` is set. The caller must then set the waiters' wakeup events."""

    def __init__(self, start: float) -> None:
        self.time = start

    def now(self) -> float:
        return self.time

    def monotonic(self) -> float:
        return self.time

    def get_offset(self) -> float:
        return 0

    async def wait_for_event(self, wakeup_event: trio.Event, deadline: float) -> None:
        await super().wait_for_event(wakeup_event, math.inf if deadline > self.time else deadline)
