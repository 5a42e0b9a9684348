"""The write queue for one user's logs on one file system, and its worker threads.

I/O blocks per file system and quotas apply per user, so queues share nothing. One thread serves a queue;
another starts only when all are stalled. The threads take logs from the ready queues, and append results to
`_results`. All other state belongs to the trio thread.

Past `MAX_BACKLOG`, a failing log's further entries are deferred: they stay in the outbox on disk, and the log
keeps only the range of their numbers. The outbox relay reloads them once the log is writable again.
"""

import errno
import heapq
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

import trio

from pyschedd.common.threads import ThreadCall, run_in_thread
from pyschedd.daemon.core.outbox.delivery_tracker import DeliveryTracker
from pyschedd.eventlog.logfile import LogFile, PendingWrite, flush_files
from pyschedd.eventlog.pending_entry import PendingEntry

logger = logging.getLogger(__name__)

MAX_THREADS = 4
MAX_BACKLOG = 6_000_000  # in PendingWrite.weight, for the logs that are blocked or failing
MAX_RETRY_DURATION = 7 * 24 * 3600.0
_MIN_RETRY_DELAY, _MAX_RETRY_DELAY = 0.5, 60.0
_STALL_THRESHOLD = 0.05
_WORKER_TIME_SLICE = 0.02  # seconds after which a thread returns its results
# The path itself is invalid. Any other error, including a missing directory, may be transient.
_PERMANENT_ERRORS = {errno.ENAMETOOLONG, errno.EINVAL}


class QueuedLog(LogFile):
    __slots__ = ("backlog", "deferred_numbers", "error", "failing_since", "is_blocked", "is_urgent")

    def __init__(self, owner: str, path: str, is_urgent: bool) -> None:
        super().__init__(owner, path)
        self.is_urgent = is_urgent
        self.is_blocked = False
        self.failing_since: float | None = None
        self.error = ""  # of the last write
        self.backlog = 0  # the weight of its pending writes that no request waits for
        self.deferred_numbers = range(0)  # the entries after its pending writes, which are in the outbox only


type WriteResult = tuple[QueuedLog, int, OSError | None]  # with the number of pending writes attempted


def attempt_write(log: QueuedLog) -> WriteResult:
    """Write the first pending writes of `log`. This may block."""
    count = len(log.pending_writes)
    try:
        return log, log.append(), None
    except OSError as error:
        return log, count, OSError(error.errno, error.strerror)  # The traceback would retain much memory.


@dataclass(slots=True, eq=False)
class _Worker:
    task_start_time: float  # when the trio thread first observed the current task
    current_task: tuple[QueuedLog] | None = None  # set by the thread, to a new tuple each time
    observed_task: tuple[QueuedLog] | None = None


class LogWriteQueue:
    def __init__(
        self,
        owner: str,
        tracker: DeliveryTracker,
        timeout: float,
        nursery: trio.Nursery,
        request_reload: Callable[[LogWriteQueue, str], None],
    ) -> None:
        """`request_reload` gets the path of a log that is ready for its deferred entries."""
        self.timeout = timeout
        self._request_reload = request_reload
        self._owner = owner
        self._tracker = tracker
        # Each log with pending writes is in exactly one of: a queue, a thread, `_results`, `_retry_times`.
        self._logs: dict[str, QueuedLog] = {}
        self._urgent_logs: deque[QueuedLog] = deque()
        self._bulk_logs: deque[QueuedLog] = deque()
        self._results: deque[WriteResult] = deque()
        self._retry_times: dict[str, float] = {}  # the retry time of each path
        self._retry_heap: list[tuple[float, str]] = []  # a heap, in which items may be outdated
        self._backlog = 0
        self._workers: list[_Worker] = []
        self._wakeup = trio.Event()
        self._unflushed: dict[tuple[int, str], list[PendingEntry]] = {}
        self._flushed = trio.Event()
        self._flushed.set()
        self._is_flush_blocked = False
        self._nursery = nursery
        nursery.start_soon(self._run_scheduler)

    def add_write(self, pending_write: PendingWrite, is_urgent: bool) -> None:
        """Queue `pending_write`. Then call `wake_scheduler` or `write_immediately`.

        With `is_urgent`, its log precedes those of a request that writes thousands.
        """
        path = pending_write.destination.path
        log = self._logs.get(path)
        if log and self._must_defer(log, pending_write):
            self._defer_write(log, pending_write)
            return
        is_new = log is None
        if log is None:
            log = self._logs[path] = QueuedLog(self._owner, path, is_urgent)
        log.pending_writes.append(pending_write)
        if log.is_blocked:
            self._release_waiters(log)
        elif is_new or path in self._retry_times:
            self._retry_times.pop(path, None)
            log.is_urgent = is_urgent
            self._enqueue_log(log)

    @property
    def is_empty(self) -> bool:
        return not self._logs

    def adopt_write(
        self, log: QueuedLog, call: ThreadCall[None], get_result: Callable[[], WriteResult | None]
    ) -> None:
        """Take over `log`, which `call` has begun to write. Until that is done, `get_result` returns None."""
        self._logs[log.path], now = log, trio.current_time()
        if result := get_result():
            self._handle_result(*result, now)
        else:
            self._add_worker(_Worker(now, (log,)), call, get_result)
        if self._logs:
            self._wakeup.set()

    def wake_scheduler(self) -> None:
        self._wakeup.set()

    def write_immediately(self) -> None:
        """Start a worker if there is none, and wait briefly for it. Leave what remains to the scheduler."""
        if self._workers or self._bulk_logs or not self._urgent_logs:
            self._wakeup.set()
            return
        worker = _Worker(now := trio.current_time())
        call = ThreadCall(partial(self._write_logs, worker))
        if call.wait_briefly():
            call.get_result()
            self._handle_results(now)
        else:
            self._add_worker(worker, call)
        if self._logs:
            self._wakeup.set()

    def get_deferred_numbers(self, path: str) -> range:
        """Return the range of entry numbers that the log at `path` must still reload from the outbox."""
        return self._logs[path].deferred_numbers if path in self._logs else range(0)

    def resume_log(self, path: str, pending_writes: list[PendingWrite], next_number: int) -> None:
        """Answer `request_reload` with the `pending_writes` of the deferred entries below `next_number`."""
        log = self._logs[path]
        log.pending_writes += pending_writes
        log.deferred_numbers = range(max(log.deferred_numbers.start, next_number), log.deferred_numbers.stop)
        self._schedule_log(log)
        self._wakeup.set()

    def retry_logs(self, names: Collection[str]) -> dict[str, str]:
        """Retry the unwritten logs whose file name is in `names`, and return the last error of each path."""
        errors = {path: log.error for path, log in self._logs.items() if path.rpartition("/")[2] in names}
        for path in errors:
            self._retry_log(path)
        self._wakeup.set()
        return errors

    async def _run_scheduler(self) -> None:
        while True:
            self._wakeup = trio.Event()
            now = trio.current_time()
            self._handle_results(now)
            while self._retry_heap and self._retry_heap[0][0] <= now:
                retry_time, path = heapq.heappop(self._retry_heap)
                if self._retry_times.get(path) == retry_time:
                    self._retry_log(path)
            min_task_duration = self._check_workers(now)
            if (
                (self._urgent_logs or self._bulk_logs)
                and min_task_duration >= _STALL_THRESHOLD
                and len(self._workers) < MAX_THREADS
            ):
                worker = _Worker(now)
                self._add_worker(worker, ThreadCall(partial(self._write_logs, worker)))
                min_task_duration = 0
            next_check_time = now + _STALL_THRESHOLD if min_task_duration <= self.timeout else math.inf
            with trio.move_on_at(
                min(next_check_time, self._retry_heap[0][0] if self._retry_heap else math.inf)
            ):
                await self._wakeup.wait()

    async def flush_logs(self) -> None:
        """Sync the written logs to disk.

        A blocked flush is awaited once, and then continues in the background.
        """
        if self._is_flush_blocked:
            return
        with trio.move_on_after(self.timeout) as timer:
            await self._flushed.wait()
            if self._unflushed and self._flushed.is_set():
                self._flushed = trio.Event()
                self._nursery.start_soon(self._flush_files)
            await self._flushed.wait()
        self._is_flush_blocked = timer.cancelled_caught and not self._flushed.is_set()

    async def _flush_files(self) -> None:
        files, self._unflushed = self._unflushed, {}
        failures = await run_in_thread(partial(flush_files, self._owner, files))
        for file, pending_entries in files.items():
            if file in failures:
                logger.warning("Cannot flush the event log %r: %s", file[1], failures[file].strerror)
                self._unflushed.setdefault(file, []).extend(pending_entries)
            else:
                for pending_entry in pending_entries:
                    self._tracker.complete_delivery(pending_entry)
        self._is_flush_blocked = False
        self._flushed.set()

    def _enqueue_log(self, log: QueuedLog) -> None:
        (self._urgent_logs if log.is_urgent else self._bulk_logs).append(log)

    def _add_worker(
        self,
        worker: _Worker,
        call: ThreadCall[None],
        get_result: Callable[[], WriteResult | None] = lambda: None,
    ) -> None:
        """Track `worker` until `call` ends. `get_result` is for a call that does not append to `_results`."""

        async def wait_for_worker() -> None:
            await call.wait_for_result()
            if result := get_result():
                self._results.append(result)
            self._workers.remove(worker)
            self._wakeup.set()

        self._workers.append(worker)
        self._nursery.start_soon(wait_for_worker)

    def _write_logs(self, worker: _Worker) -> None:
        """Write queued logs for one time slice. This runs in a worker thread."""
        end = time.monotonic() + _WORKER_TIME_SLICE
        while time.monotonic() < end:
            try:
                log = (self._urgent_logs or self._bulk_logs).popleft()
            except IndexError:
                return
            worker.current_task = (log,)
            result = attempt_write(log)
            worker.current_task = None
            self._results.append(result)

    def _check_workers(self, now: float) -> float:
        """Stop waiting for blocked logs.

        Return the shortest time that any worker has spent on its current log.
        """
        for worker in self._workers:
            task = worker.current_task
            if task is None or task is not worker.observed_task:
                worker.observed_task, worker.task_start_time = task, now
            elif now - worker.task_start_time > self.timeout and not task[0].is_blocked:
                logger.warning("The event log %r is blocked; its jobs continue without it", task[0].path)
                task[0].is_blocked = True
                self._release_waiters(task[0])
        min_task_duration = min((now - worker.task_start_time for worker in self._workers), default=math.inf)
        if len(self._workers) == MAX_THREADS and min_task_duration > self.timeout:
            # Logs that were queued since the last check are at the tail.
            for queue in (self._urgent_logs, self._bulk_logs):
                for log in reversed(queue.copy()):
                    if log.is_blocked:
                        break
                    log.is_blocked = True
                    self._release_waiters(log)
        return min_task_duration

    def _handle_results(self, now: float) -> None:
        while self._results:
            self._handle_result(*self._results.popleft(), now)

    def _handle_result(self, log: QueuedLog, count: int, error: OSError | None, now: float) -> None:
        """Handle a thread's attempt to write the first `count` pending writes of `log`."""
        log.is_blocked = False
        if error is None:
            log.failing_since, log.error = None, ""
            self._complete_writes(log, count, log.device)
            return
        log.error = str(error.strerror)
        if log.failing_since is None:
            log.failing_since = now
            if error.errno not in _PERMANENT_ERRORS:
                logger.warning("Cannot write the event log %r, and will retry: %s", log.path, log.error)
        failing_seconds = now - log.failing_since
        if error.errno in _PERMANENT_ERRORS or failing_seconds >= MAX_RETRY_DURATION:
            logger.warning("Dropped the events for the log %r: %s", log.path, log.error)
            self._complete_writes(log, count, None)
        else:
            self._release_waiters(log)
            self._retry_times[log.path] = now + min(
                max(failing_seconds / 2, _MIN_RETRY_DELAY), _MAX_RETRY_DELAY
            )
            heapq.heappush(self._retry_heap, (self._retry_times[log.path], log.path))

    def _retry_log(self, path: str) -> None:
        if self._retry_times.pop(path, None) is not None:
            self._logs[path].is_urgent = False
            self._enqueue_log(self._logs[path])

    def _complete_writes(self, log: QueuedLog, count: int, device: int | None) -> None:
        """Remove the first `count` pending writes of `log`.

        If `device` is not None, they still need a flush.
        """
        for pending_write in log.pending_writes[:count]:
            if pending_write.on_complete:
                pending_write.on_complete()
            else:
                log.backlog -= pending_write.weight
                self._backlog -= pending_write.weight
            if device is None:
                self._tracker.complete_delivery(pending_write.pending_entry)
            else:
                self._unflushed.setdefault((device, log.path), []).append(pending_write.pending_entry)
        del log.pending_writes[:count]
        self._schedule_log(log)

    def _schedule_log(self, log: QueuedLog) -> None:
        if log.pending_writes:
            self._enqueue_log(log)
        elif log.deferred_numbers:
            self._request_reload(self, log.path)
        else:
            del self._logs[log.path]

    def _release_waiters(self, log: QueuedLog) -> None:
        for pending_write in reversed(log.pending_writes):
            if pending_write.on_complete is None:
                break
            pending_write.on_complete()
            pending_write.on_complete = None
            log.backlog += pending_write.weight
            self._backlog += pending_write.weight

    def _must_defer(self, log: QueuedLog, pending_write: PendingWrite) -> bool:
        if log.deferred_numbers:
            return True
        # An entry is reloaded as a unit, so two writes of one entry must not be separated.
        return (
            self._backlog >= MAX_BACKLOG
            and log.backlog > 0
            and log.pending_writes[-1].entry is not pending_write.entry
        )

    def _defer_write(self, log: QueuedLog, pending_write: PendingWrite) -> None:
        number = pending_write.entry.number
        log.deferred_numbers = range(
            log.deferred_numbers.start if log.deferred_numbers else number, number + 1
        )
        if pending_write.on_complete:
            pending_write.on_complete()
        pending_write.pending_entry.is_deferred = True
        self._tracker.complete_delivery(pending_write.pending_entry)
