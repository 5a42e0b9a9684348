"""Delivers entries from the queue's outbox to logs and the mailer, and reports when they may be deleted."""

import math
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path

import trio

from pyschedd.common.threads import ThreadCall, run_in_thread
from pyschedd.daemon.core.outbox.delivery_tracker import DeliveryTracker
from pyschedd.daemon.core.outbox.early_write import EarlyWrite
from pyschedd.daemon.core.outbox.mailer import Mailer, MailProgress, requests_mail
from pyschedd.daemon.core.outbox.write_queue import LogWriteQueue
from pyschedd.eventlog.batch_renderer import SharedTextRenderer
from pyschedd.eventlog.destinations import Destination, route_entry
from pyschedd.eventlog.events import Entry, get_listed_names
from pyschedd.eventlog.format_options import LogFormatOptions
from pyschedd.eventlog.global_log import parse_global_log
from pyschedd.eventlog.logfile import PendingWrite
from pyschedd.eventlog.pending_entry import PendingEntry
from pyschedd.settings.settings import Settings

_MAX_URGENT_LOGS = 8
_ROUTING_SLICE = 500  # entries and logs between two checkpoints
_RELOAD_ENTRY_COUNT = 200

type OutboxReader = Callable[[int, int], list[Entry]]  # takes the first number and the maximum count


class DeliveryFuture:
    """Tracks the delivery of the entries of one `send_entries` call."""

    def __init__(self, open_futures: set[DeliveryFuture]) -> None:
        self._open_futures = open_futures
        open_futures.add(self)
        self._outstanding_count = 1  # one for routing, plus one for each pending write
        self._done = trio.Event()

    def is_done(self) -> bool:
        return self._done.is_set()

    async def wait(self) -> None:
        """Return once the events are in their logs, except for logs that are blocked or failing."""
        await self._done.wait()

    def _complete_one(self) -> None:
        self._outstanding_count -= 1
        if not self._outstanding_count:
            self._open_futures.remove(self)
            self._done.set()


class OutboxRelay:
    """Entries are delivered only while `serve` runs. Call the other methods from the same trio loop."""

    def __init__(self, settings: Settings) -> None:
        self._tracker = DeliveryTracker()
        self._read_outbox: OutboxReader
        self._mailer = Mailer(settings, self._tracker, self._load_entries)
        self._reload_requests: set[tuple[LogWriteQueue, str]] = set()
        self._mount_points = _read_mount_points()
        self._write_queues: dict[tuple[str, str], LogWriteQueue] = {}
        self._pending_batches: deque[tuple[list[Entry], DeliveryFuture, bool]] = deque()
        self._open_futures: set[DeliveryFuture] = set()
        self._wakeup = trio.Event()
        self._nursery: trio.Nursery | None = None
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._format_options = LogFormatOptions(
            "ISO_DATE " + settings.get_text("DEFAULT_USERLOG_FORMAT_OPTIONS")
        )
        self._global_log = parse_global_log(settings)
        self._timeout = settings.get_real("PYSCHEDD_LOG_PATIENCE")
        self._mailer.reconfigure(settings)
        for write_queue in self._write_queues.values():
            write_queue.timeout = self._timeout

    def attach_outbox(self, read_outbox: OutboxReader, mail_progress: MailProgress | None) -> None:
        """Call this first. `mail_progress` is the last saved result of `get_mail_progress`."""
        self._read_outbox = read_outbox
        if mail_progress:
            self._mailer.restore_progress(mail_progress)

    def get_mail_progress(self) -> MailProgress | None:
        """Which mail has been sent, to be saved in the store. None if no job has requested any."""
        return self._mailer.get_progress()

    def retry_logs(self, owner: str | None, names: Collection[str]) -> dict[str, str]:
        """Retry the logs of `owner` (None for all users) that have a file name in `names` and pending events.

        Returns the last write error of each such path, which is empty if its write has not failed.
        """
        write_queues = [
            write_queue
            for (queue_owner, _), write_queue in self._write_queues.items()
            if owner in (None, queue_owner)
        ]
        return {
            path: error
            for write_queue in write_queues
            for path, error in write_queue.retry_logs(names).items()
        }

    def send_entries(self, entries: Iterable[Entry], *, is_awaited: bool = False) -> DeliveryFuture:
        """Deliver `entries`. If they are few and a reply `is_awaited`, try to finish before returning."""
        entries = list(entries)
        is_small = sum(entry.jobs.size for entry in entries) <= _MAX_URGENT_LOGS
        if not (is_awaited and is_small and self._nursery) or self._pending_batches:
            return self._enqueue_entries(entries, needs_recovery=False)
        future = DeliveryFuture(self._open_futures)
        write_queues = {queue for entry in entries for queue in self._dispatch_entry(entry, future, False)}
        for write_queue in write_queues:
            write_queue.write_immediately()
        future._complete_one()
        return future

    def is_idle(self) -> bool:
        """Return whether an early write would overtake no pending write."""
        is_empty = not self._pending_batches and all(queue.is_empty for queue in self._write_queues.values())
        return is_empty and self._nursery is not None

    def create_early_write(self) -> EarlyWrite:
        return EarlyWrite(self._build_only_write)

    def adopt_early_write(self, early_write: EarlyWrite, call: ThreadCall[None]) -> DeliveryFuture:
        """Like `send_entries`, for the entry whose `early_write` has started in `call`."""
        assert early_write.log
        future, pending_write = DeliveryFuture(self._open_futures), early_write.log.pending_writes[0]
        pending_write.pending_entry = self._register_entry(pending_write.entry, [pending_write.destination])
        pending_write.on_complete = future._complete_one
        write_queue = self._get_write_queue(pending_write.destination)
        write_queue.adopt_write(early_write.log, call, lambda: early_write.result)
        return future

    def recover_entries(self, entries: Iterable[Entry]) -> DeliveryFuture:
        """Write the missing events of `entries`, and send their unsent mail. Pass the whole outbox, first."""
        return self._enqueue_entries(entries, needs_recovery=True)

    async def flush_and_collect(self) -> list[int]:
        """Flush the logs, and return the numbers of the entries that may now be deleted from the outbox."""
        await self._flush_queues()
        return self._tracker.collect_deletable(trio.current_time())

    async def drain_deliveries(self) -> list[int]:
        """The final `flush_and_collect`, after the last entry.

        It waits for logs and mail, up to the timeout.
        """
        with trio.move_on_after(self._timeout):
            for future in list(self._open_futures):
                await future.wait()
            await self._mailer.wait_until_idle()
        await self._flush_queues()
        return self._tracker.collect_deletable(trio.current_time() if self._pending_batches else math.inf)

    async def serve(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        try:
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._mailer.serve)
                task_status.started()
                while True:
                    self._wakeup = trio.Event()
                    while self._pending_batches:
                        await self._dispatch_batch(*self._pending_batches[0])
                        self._pending_batches.popleft()  # Until now, no later entry may bypass it.
                    if self._reload_requests:
                        await self._reload_deferred_entries()
                    await self._wakeup.wait()
        finally:
            self._nursery = None

    def _enqueue_entries(self, entries: Iterable[Entry], needs_recovery: bool) -> DeliveryFuture:
        future = DeliveryFuture(self._open_futures)
        self._pending_batches.append((list(entries), future, needs_recovery))
        self._wakeup.set()
        return future

    async def _dispatch_batch(
        self, entries: list[Entry], future: DeliveryFuture, needs_recovery: bool
    ) -> None:
        work_count = 0
        for entry in entries:
            write_queues = self._dispatch_entry(entry, future, needs_recovery)
            for write_queue in set(write_queues):
                write_queue.wake_scheduler()
            work_count += 1 + len(write_queues)
            if needs_recovery:
                # No checkpoint: all writes that need recovery must be queued before the log is searched.
                continue
            if work_count >= _ROUTING_SLICE:
                work_count = 0
                await trio.lowlevel.checkpoint()
        future._complete_one()

    def _dispatch_entry(
        self, entry: Entry, future: DeliveryFuture, needs_recovery: bool
    ) -> list[LogWriteQueue]:
        """Queue the writes and mail of `entry`. Return each write's queue, for the caller to start."""
        routes = self._route_entry(entry)
        pending_entry = self._register_entry(entry, routes)
        future._outstanding_count += len(routes)
        on_complete = future._complete_one
        is_urgent = len(routes) <= _MAX_URGENT_LOGS
        is_shared = not is_urgent and not get_listed_names(entry.jobs, "JobAdInformationAttrs")
        shared_renderer = SharedTextRenderer(entry, self._format_options) if is_shared else None
        write_queues = [self._get_write_queue(destination) for destination in routes]
        for write_queue, (destination, rows) in zip(write_queues, routes.items(), strict=True):
            pending_write = PendingWrite(
                entry,
                rows,
                destination,
                self._get_format_options(destination),
                pending_entry,
                on_complete,
                needs_recovery,
                shared_renderer,
            )
            write_queue.add_write(pending_write, is_urgent)
        return write_queues

    def _register_entry(self, entry: Entry, destinations: Collection[Destination]) -> PendingEntry:
        """Track the delivery of `entry` to `destinations`, and queue its mail."""
        has_mail, paths = requests_mail(entry), (destination.path for destination in destinations)
        pending_entry = self._tracker.register_entry(
            entry, len(destinations) + has_mail, paths, trio.current_time()
        )
        if has_mail:
            self._mailer.enqueue_entry(entry, pending_entry)
        return pending_entry

    def _build_only_write(self, entry: Entry) -> PendingWrite | None:
        """Return the unregistered write of `entry`, if it is small and has one log. It is thread-safe."""
        if entry.jobs.size > _MAX_URGENT_LOGS or len(routes := self._route_entry(entry)) != 1:
            return None
        ((destination, rows),) = routes.items()
        format_options = self._get_format_options(destination)
        return PendingWrite(
            entry, rows, destination, format_options, PendingEntry(entry.number, 1), None, False
        )

    def _route_entry(self, entry: Entry) -> dict[Destination, list[int] | None]:
        routes = route_entry(entry, self._format_options.log_format)
        if self._global_log:
            routes[self._global_log.destination] = None
        return routes

    def _get_format_options(self, destination: Destination) -> LogFormatOptions:
        global_log = self._global_log
        return (
            global_log.format_options
            if global_log and destination == global_log.destination
            else self._format_options
        )

    def _request_reload(self, write_queue: LogWriteQueue, path: str) -> None:
        self._reload_requests.add((write_queue, path))
        self._wakeup.set()

    async def _load_entries(self, first_number: int, max_count: int) -> list[Entry]:
        with trio.CancelScope(shield=True):  # The store must not be closed during the read.
            entries = await run_in_thread(partial(self._read_outbox, first_number, max_count))
        return entries  # noqa: RET504 (mypy assumes that the scope may swallow an exception)

    async def _reload_deferred_entries(self) -> None:
        """Read one page of the outbox, for all the logs that are ready for their deferred entries."""
        pending_writes: dict[tuple[LogWriteQueue, str], list[PendingWrite]] = {
            log: [] for log in self._reload_requests
        }
        self._reload_requests.clear()
        ranges = [write_queue.get_deferred_numbers(path) for write_queue, path in pending_writes]
        entries = await self._load_entries(min(numbers.start for numbers in ranges), _RELOAD_ENTRY_COUNT)
        for entry in entries:
            self._add_reloaded_writes(entry, pending_writes)
            await trio.lowlevel.checkpoint()
        next_number = entries[-1].number + 1 if entries else max(numbers.stop for numbers in ranges)
        for (write_queue, path), reloaded in pending_writes.items():
            write_queue.resume_log(path, reloaded, next_number)

    def _add_reloaded_writes(
        self, entry: Entry, pending_writes: dict[tuple[LogWriteQueue, str], list[PendingWrite]]
    ) -> None:
        """Add `entry` to the list of each log in `pending_writes` that has deferred it."""
        routes = self._route_entry(entry)
        deferring = {
            destination: (write_queue, destination.path)
            for destination in routes
            if entry.number
            in (write_queue := self._get_write_queue(destination)).get_deferred_numbers(destination.path)
        }
        ready = [destination for destination, log in deferring.items() if log in pending_writes]
        if not ready:
            return
        paths = (destination.path for destination in routes)
        pending_entry = self._tracker.register_entry(entry, len(ready), paths, trio.current_time())
        pending_entry.is_deferred = len(ready) < len(deferring)
        for destination in ready:
            format_options = self._get_format_options(destination)
            pending_write = PendingWrite(
                entry, routes[destination], destination, format_options, pending_entry, lambda: None, False
            )
            pending_writes[deferring[destination]].append(pending_write)

    def _get_write_queue(self, destination: Destination) -> LogWriteQueue:
        mount_point = destination.path
        while mount_point and mount_point not in self._mount_points:
            mount_point = mount_point.rpartition("/")[0]
        key = destination.owner, mount_point
        if key not in self._write_queues:
            assert self._nursery is not None
            self._write_queues[key] = LogWriteQueue(
                destination.owner, self._tracker, self._timeout, self._nursery, self._request_reload
            )
        return self._write_queues[key]

    async def _flush_queues(self) -> None:
        if self._nursery is not None:
            async with trio.open_nursery() as flushes:
                for write_queue in self._write_queues.values():
                    flushes.start_soon(write_queue.flush_logs)


def _read_mount_points() -> set[str]:
    lines = Path("/proc/self/mounts").read_text("utf-8", "surrogateescape").splitlines()
    return {re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), line.split(" ")[1]) for line in lines}
