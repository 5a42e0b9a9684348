"""Thread calls that cost less than `trio.to_thread.run_sync`, for those that every transaction makes."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio

# Blocking the event loop for this long delays its tasks less than another request's time slice does.
_MAX_BLOCKING_SECONDS = 0.002


class ThreadCall[T]:
    """Starts `function` in a thread. The caller limits the number of threads."""

    __slots__ = ("_completion_event", "_completion_lock", "_notify_tasks", "_outcome")

    def __init__(self, function: Callable[[], T]) -> None:
        self._outcome: Any = None
        self._completion_event: trio.Event | None = None
        self._notify_tasks: Callable[[], None] | None = None
        self._completion_lock = threading.Lock()
        self._completion_lock.acquire()
        trio.lowlevel.start_thread_soon(function, self._deliver_outcome)

    def is_done(self) -> bool:
        return self._outcome is not None

    def wait_briefly(self) -> bool:
        """Block for at most _MAX_BLOCKING_SECONDS, and return whether the call has finished.

        For a short call, this saves the wakeup of the event loop and its rounds of scheduling.
        """
        return self._outcome is not None or self._completion_lock.acquire(timeout=_MAX_BLOCKING_SECONDS)

    async def wait_for_result(self) -> T:
        """Wait, if the call has not finished, and then return `get_result()`."""
        await self.wait_until_done()
        return self.get_result()

    async def wait_until_done(self) -> None:
        if self._outcome is None:
            if self._completion_event is None:
                self._completion_event = trio.Event()
            self._notify_tasks = partial(
                trio.lowlevel.current_trio_token().run_sync_soon, self._completion_event.set
            )
            if self._outcome is None:  # The thread may have finished before it could see `_notify_tasks`.
                await self._completion_event.wait()

    def get_result(self) -> T:
        """Return the result of the finished call, or raise its exception."""
        if error := getattr(self._outcome, "error", None):
            raise error
        result: T = self._outcome.value
        return result

    def _deliver_outcome(self, outcome: object) -> None:
        self._outcome = outcome
        self._completion_lock.release()
        if self._notify_tasks:
            with suppress(trio.RunFinishedError):
                self._notify_tasks()


async def run_in_thread[T](function: Callable[[], T]) -> T:
    """Run `function` in a thread. The caller limits the number of threads.

    On cancellation, `function` continues and its result is discarded.
    """
    return await ThreadCall(function).wait_for_result()
