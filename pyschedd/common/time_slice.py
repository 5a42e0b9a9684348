"""Cooperative yielding, so that long requests share the event loop."""

import time
from collections.abc import Iterable

import trio

_TIME_SLICE_SECONDS = 0.003
# A small request takes several rounds of the scheduler, and should not wait a time slice for each.
_YIELD_COUNT = 6


class TimeSlicer:
    _time_slice_end = 0.0

    def start_time_slice(self) -> None:
        self._time_slice_end = time.monotonic() + _TIME_SLICE_SECONDS

    async def yield_if_due(self) -> None:
        """Yield to other tasks if the time slice has expired. Call this often in a long request."""
        if time.monotonic() > self._time_slice_end:
            for _ in range(_YIELD_COUNT if self._time_slice_end else 1):
                await trio.lowlevel.checkpoint()
            self.start_time_slice()


async def collect_in_slices[T](items: Iterable[T]) -> list[T]:
    """Return a list of the lazily computed `items`, yielding to other tasks after each time slice."""
    time_slicer, results = TimeSlicer(), []
    for item in items:
        results.append(item)
        await time_slicer.yield_if_due()
    return results
