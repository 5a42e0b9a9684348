"""The store's single writer. Pending requests share a commit, and each is atomic."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import trio

from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.common.threads import ThreadCall
from pyschedd.daemon.core.burst import Burst, RequestSource
from pyschedd.daemon.core.clock import Clock
from pyschedd.daemon.core.commit import Commit, WriteRequest
from pyschedd.daemon.core.outbox.outbox_relay import DeliveryFuture, OutboxRelay
from pyschedd.queue import late_materialization, outbox
from pyschedd.queue.schema import JOBS_TABLE
from pyschedd.queue.transaction import RunAction, Transaction
from pyschedd_storage.store import Snapshot, StorageError, Store
from pyschedd_storage.table import Table

logger = logging.getLogger(__name__)

_LOG_SYNC_INTERVAL_SECONDS = 1
_SLOW_COMMIT_SECONDS = 0.002
_MAX_BURST_SECONDS = 0.1  # by which a burst may delay the dispatcher and watchers
_MAIL_PROGRESS_RECORD = "mail"


class _IterationFlag(trio.abc.Instrument):
    """A flag that is cleared at each iteration of the event loop."""

    is_set = False

    def after_io_wait(self, timeout: float) -> None:
        self.is_set = False


@dataclass(slots=True)
class CommitStats:
    """Commit statistics since the daemon started."""

    commit_count: int = 0
    failure_count: int = 0
    total_seconds: float = 0


class Writer:
    """Runs transactions and commits in a thread, so readers, which use snapshots, never wait for them."""

    def __init__(self, store: Store, outbox_relay: OutboxRelay, clock: Clock) -> None:
        self.address = ""
        self.logs_every_job = False
        self.history_bytes = 0
        self.commit_listeners: list[Callable[[Transaction], None]] = []  # called after each commit, in order
        self.snapshot = store.snapshot
        self.commit_stats = CommitStats()
        self._store = store
        self._outbox_relay = outbox_relay
        self._clock = clock
        self._pending_requests: list[WriteRequest[Any]] = []
        self._request_event = trio.Event()
        self._is_idle = False  # `serve` waits for a request.
        self._has_committed_directly = _IterationFlag()
        self._burst: Burst[Any] | None = None
        self._burst_scope = trio.CancelScope()
        # These come from `_commit_directly` or a burst, for `serve` to finish or raise.
        self._unfinished_commit: Commit | None = None
        self._fatal_error: Exception | None = None
        self._last_batch_size = 0
        self._last_commit_seconds = 0.0
        self._unsynced_entries: set[int] = set()
        self._unsynced_event = trio.Event()

    @property
    def jobs(self) -> Table:
        return self.snapshot.tables[JOBS_TABLE]

    @property
    def outbox_size(self) -> int:
        """The number of outbox entries that are not yet synced to their logs."""
        return len(self._unsynced_entries)

    @property
    def is_in_burst(self) -> bool:
        return self._burst is not None

    async def run_transaction[T](self, operation: Callable[[Transaction], T]) -> T:
        """Run `operation` in a transaction. On return its changes are on disk, and its events in the logs."""
        return await self._submit_request(WriteRequest(operation))

    async def run_dispatcher_transaction(self, operation: Callable[[Transaction], None]) -> None:
        """Run the dispatcher's `operation` in a transaction. Its events may reach the logs later."""
        await self._submit_request(
            WriteRequest(operation, awaits_logs=False, may_change_prefetched_jobs=True)
        )

    async def _submit_request[T](self, request: WriteRequest[T]) -> T:
        self.stop_burst()
        self._pending_requests.append(request)
        if not (request.awaits_logs and self._can_commit_directly() and self._commit_directly()):
            await self._wait_for_commit(request)
        await self._wait_for_logs(request)
        return request.get_result()

    async def run_burst[T](self, source: RequestSource[T]) -> WriteRequest[T] | None:
        """Serve `source` in a thread, if and while no other request needs the writer.

        Return the last request if it is complete but unanswered.
        """
        if not self._is_idle or not self._outbox_relay.is_idle():
            return None
        burst = Burst(
            source, self._commit_batch, self._publish_snapshot, self._outbox_relay.create_early_write
        )
        self._burst, self._is_idle = burst, False
        try:
            with trio.move_on_after(_MAX_BURST_SECONDS) as self._burst_scope:
                await burst.call.wait_until_done()
        finally:
            if self._burst is burst:
                self.stop_burst()
            if not burst.unfinished_commit:
                with trio.CancelScope(shield=True):  # The thread may be using the client's socket.
                    await burst.call.wait_for_result()
        if request := burst.unanswered_request:
            if not burst.unfinished_commit:
                with suppress(PyscheddError):  # It stays in the request.
                    await self._submit_request(request)
            elif request.completion_event is not None:
                await request.completion_event.wait()
                await self._wait_for_logs(request)
        return request

    def stop_burst(self) -> None:
        """Stop the current burst, if any, and notify the listeners of its commits."""
        if not (burst := self._burst):
            return
        self._burst = None
        burst.stop()
        self._burst_scope.cancel()
        try:
            for commit in burst.finished_commits:
                self._notify_listeners(commit)
        except Exception as error:  # It must stop the daemon, and not only the caller's connection.
            self._fatal_error = error
        if unfinished_commit := burst.unfinished_commit:
            unfinished_commit.batch[0].completion_event = trio.Event()
            self._unfinished_commit = unfinished_commit
        self._is_idle = not (unfinished_commit or self._fatal_error)
        if not self._is_idle:
            self._request_event.set()

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        self._recover_outbox()
        trio.lowlevel.add_instrument(self._has_committed_directly)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._sync_logs_periodically)
                task_status.started()
                await self._commit_requests()
        finally:
            trio.lowlevel.remove_instrument(self._has_committed_directly)

    async def drain_outbox(self) -> None:
        """Empty the outbox at shutdown, after the last transaction."""
        self.stop_burst()
        await self._delete_outbox_entries(await self._outbox_relay.drain_deliveries())

    def _recover_outbox(self) -> None:
        mail_progress = self.snapshot.records.get(_MAIL_PROGRESS_RECORD)
        self._outbox_relay.attach_outbox(partial(outbox.read_entries, self._store), mail_progress)
        entries = outbox.read_entries(self._store)
        self._outbox_relay.recover_entries(entries)
        self._unsynced_entries = {entry.number for entry in entries}

    async def _wait_for_commit(self, request: WriteRequest[Any]) -> None:
        self._is_idle, request.completion_event = False, trio.Event()
        self._request_event.set()
        await request.completion_event.wait()

    async def _wait_for_logs(self, request: WriteRequest[Any]) -> None:
        if request.awaits_logs and request.delivery_future and not request.delivery_future.is_done():
            await request.delivery_future.wait()

    async def _commit_requests(self) -> None:
        while True:
            self._is_idle = not self._pending_requests
            try:
                await self._request_event.wait()
            finally:
                self.stop_burst()
                self._is_idle = False
                if commit := self._unfinished_commit:
                    await commit.wait_until_done()
            if self._fatal_error:
                raise self._fatal_error
            if not commit:
                may_block = self._are_commits_fast()
                commit = self._start_commit(may_block)
                if not (may_block and commit.wait_briefly()):
                    await commit.wait_until_done()
            self._unfinished_commit = None
            self._finish_commit(commit)
            if not self._pending_requests:
                self._request_event = trio.Event()

    def _are_commits_fast(self) -> bool:
        """Return whether the event loop may block briefly for a commit."""
        return self._last_commit_seconds < _SLOW_COMMIT_SECONDS

    def _can_commit_directly(self) -> bool:
        """Return whether a request is probably the only one. Concurrent requests should share a commit."""
        is_alone = self._last_batch_size == 1 and not self._has_committed_directly.is_set
        return is_alone and self._is_idle and self._are_commits_fast()

    def _commit_directly(self) -> bool:
        """Commit from the caller's task, which saves two task switches. Return whether it finished."""
        self._has_committed_directly.is_set = True
        commit = self._start_commit(may_block=True)
        if not commit.wait_briefly():
            self._unfinished_commit = commit
            return False
        try:
            self._finish_commit(commit)
        except Exception as error:  # It must stop the daemon, and not only the caller's connection.
            self._fatal_error = error
        return self._fatal_error is None

    def _start_commit(self, may_block: bool) -> Commit:
        """Commit the pending requests. With `may_block`, the caller must next call `wait_briefly`."""
        batch, self._pending_requests = self._pending_requests, []
        self._last_batch_size = len(batch)
        is_urgent = may_block and batch[0].awaits_logs and self._outbox_relay.is_idle()
        commit = Commit(batch, self._outbox_relay.create_early_write() if is_urgent else None)
        commit.call = ThreadCall(partial(self._commit_and_write, commit, self._clock.now()))
        return commit

    def _commit_and_write(self, commit: Commit, now: float) -> None:
        commit.txn = self._commit_batch(commit.batch, now)
        if commit.txn and commit.early_write:
            commit.early_write.write_entries(commit.txn.entries)

    def _finish_commit(self, commit: Commit) -> None:
        if commit.call.is_done():
            commit.call.get_result()  # It raises the thread's exception.
        self._publish_snapshot()
        delivery_future = self._notify_listeners(commit)
        for request in commit.batch:
            request.delivery_future = delivery_future if request.has_events else None
            if request.completion_event is not None:
                request.completion_event.set()

    def _commit_batch(self, batch: list[WriteRequest[Any]], now: float | None = None) -> Transaction | None:
        start_time, now = time.monotonic(), self._clock.now() if now is None else now
        txn = Transaction(self._store.create_pending_snapshot(), now, self.address, self.logs_every_job)
        for request in batch:
            txn = request.context.run(_run_request, request, txn)
        try:
            self._store.commit(
                txn.draft, self.history_bytes, partial(_may_use_disk_reserve, txn, self.snapshot)
            )
        except StorageError as error:
            self.commit_stats.failure_count += 1
            logger.error("%s", error)
            for request in batch:
                request.error = RefusedError("storage", f"{error}. Nothing was changed.")
            return None
        self.commit_stats.commit_count += 1
        self._last_commit_seconds = time.monotonic() - start_time
        self.commit_stats.total_seconds += self._last_commit_seconds
        return txn

    def _publish_snapshot(self) -> None:
        self.snapshot = self._store.snapshot

    def _notify_listeners(self, commit: Commit) -> DeliveryFuture | None:
        """Pass the transaction of `commit` to the listeners, and its events to the outbox relay."""
        if not (txn := commit.txn):
            return None
        for listener in self.commit_listeners:
            listener(txn)
        if not txn.entries:
            return None
        self._unsynced_entries.update(entry.number for entry in txn.entries)
        self._unsynced_event.set()
        if commit.early_write and commit.early_write.log:
            return self._outbox_relay.adopt_early_write(commit.early_write, commit.call)
        is_awaited = any(request.has_events and request.awaits_logs for request in commit.batch)
        return self._outbox_relay.send_entries(txn.entries, is_awaited=is_awaited)

    async def _sync_logs_periodically(self) -> None:
        while True:
            if not self._unsynced_entries:
                self._unsynced_event = trio.Event()
                await self._unsynced_event.wait()
            await trio.sleep(_LOG_SYNC_INTERVAL_SECONDS)
            await self._delete_outbox_entries(await self._outbox_relay.flush_and_collect())

    async def _delete_outbox_entries(self, entry_numbers: list[int]) -> None:
        self._unsynced_entries.difference_update(entry_numbers)
        mail_progress = self._outbox_relay.get_mail_progress()

        def save_progress(txn: Transaction) -> None:
            txn.draft.journal.update(dict.fromkeys(entry_numbers))
            txn.draft.records[_MAIL_PROGRESS_RECORD] = mail_progress

        try:
            if entry_numbers or mail_progress != self.snapshot.records.get(_MAIL_PROGRESS_RECORD):
                await self.run_transaction(save_progress)
        except RefusedError:
            pass  # They stay in the outbox, and the next start finds that their logs have them.


def _may_use_disk_reserve(txn: Transaction, previous_snapshot: Snapshot) -> bool:
    """Return whether `txn` only ends jobs or updates records, which must succeed on a full disk too."""
    stops_runs = any(
        run_command.action in (RunAction.STOP, RunAction.KILL) for run_command in txn.run_commands
    )
    if txn.job_changes and not (stops_runs or any(change.left_queue for change in txn.job_changes)):
        return False
    return _count_rows(txn.draft.tables) <= _count_rows(previous_snapshot.tables)


def _count_rows(tables: Mapping[str, Table]) -> int:
    return sum(table.count_rows() for table in tables.values())


def _run_request(request: WriteRequest[Any], txn: Transaction) -> Transaction:
    attempt = txn.fork_transaction()
    try:
        request.result = request.operation(attempt)
        late_materialization.materialize_jobs(attempt, attempt.job_changes[len(txn.job_changes) :])
    except PyscheddError as error:
        request.error = error
    except Exception as error:  # The attempt is discarded, so the error affects no other request.
        logger.exception("a transaction failed")
        request.error = RefusedError("internal", f"the daemon failed, and changed nothing: {error!r}")
    else:
        request.has_events = len(attempt.entries) > len(txn.entries)
        return attempt
    return txn
