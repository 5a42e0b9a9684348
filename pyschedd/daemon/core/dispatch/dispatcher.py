"""Decides when a cycle runs, and commits it.

`run_step` is the synchronous step. Real time runs one in each transaction. Fast-forwarded time passes
`commit_steps` an operation that runs many.
"""

import logging
import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial

import trio

from pyschedd.common.constants import SCHEDULER
from pyschedd.common.errors import RefusedError
from pyschedd.daemon.core.clock import Clock
from pyschedd.daemon.core.dispatch.cycle import Cycle
from pyschedd.daemon.core.dispatch.inbox import Inbox
from pyschedd.daemon.core.dispatch.prefetcher import Prefetcher, infer_recovery_reports
from pyschedd.daemon.core.dispatch.run_tracker import RunTracker
from pyschedd.daemon.core.dispatch.schedule import Schedule, Task
from pyschedd.daemon.core.writer import Writer
from pyschedd.execute.interface import DropReport, EndReport, Report
from pyschedd.queue import prefetch, run_updates
from pyschedd.queue.policy import Policy
from pyschedd.queue.transaction import RunAction, Transaction
from pyschedd.settings.settings import Settings
from pyschedd_storage.block import Block

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 2
_DEBOUNCE_SECONDS = 0.02
_MAX_DEBOUNCES_IN_BURST = 5  # A cycle interrupts the burst.
# The wait for short runs to end. It grows with the duration of a cycle, as on a busy machine or a slow disk.
_MIN_BATCH_SECONDS, _MAX_BATCH_SECONDS = 0.015, 0.06
_BATCH_TO_CYCLE_RATIO = 3
_KILL_TIMEOUT_SECONDS = 10
_PEACEFUL_POLL_SECONDS = 0.25


class Dispatcher:
    def __init__(
        self,
        writer: Writer,
        inbox: Inbox,
        runs: RunTracker,
        prefetcher: Prefetcher,
        cycle: Cycle,
        schedule: Schedule,
        clock: Clock,
    ) -> None:
        self._writer = writer
        self._inbox = inbox
        self._runs = runs
        self._prefetcher = prefetcher
        self._cycle = cycle
        self._schedule = schedule
        self._clock = clock
        self._commit_lock = trio.StrictFIFOLock()
        self._idle_waiters = trio.lowlevel.ParkingLot()
        self._uncommitted_reports: list[Report] = []  # of the last step
        self._last_seen_blocks: list[Block] = []
        self._has_queue_changed = False  # since the last step
        self._is_paused = False
        self._is_idle = False
        self._latest_runs: set[int] = set()  # the runs that the last step started

    def apply_settings(self, settings: Settings, policy: Policy) -> None:
        self._runs.reconfigure(settings)
        self._cycle.apply_settings(settings, policy)
        self.request_cycle()

    def set_checkpoint_failure_listener(self, listener: Callable[[], None]) -> None:
        """Call `listener` in trio's thread whenever a failed checkpoint upload is reported."""
        token = trio.lowlevel.current_trio_token()
        self._cycle.on_checkpoint_failure = lambda: token.run_sync_soon(listener)

    def request_cycle(self) -> None:
        self._inbox.request_cycle()

    def request_debounced_cycle(self) -> None:
        """Request a cycle as a change of the queue does, so that frequent requests share one."""
        self._has_queue_changed = True
        if self._is_idle:
            self.request_cycle()

    def set_paused(self, is_paused: bool) -> None:
        """Pause or resume cycles. While `is_paused`, reports accumulate and no job starts."""
        self._is_paused = is_paused
        self.request_cycle()

    @property
    def is_paused(self) -> bool:
        return self._is_paused

    @property
    def next_due_time(self) -> float:
        """The monotonic time at which there will be work, though nothing else happens."""
        return math.inf if self._is_paused else self._schedule.next_due_time

    def has_work(self) -> bool:
        return self._has_queue_changed or self._is_due()

    async def wait_until_idle(self) -> None:
        """Return when no work is due at the current time."""
        if self.has_work() or not self._is_idle:
            self.request_cycle()
            await self._idle_waiters.park()

    def suspend_prefetch(self) -> AbstractAsyncContextManager[None]:
        """Return a context in which no job starts unless the queue already shows it as running."""
        return self._prefetcher.suspend_prefetch(
            lambda: prefetch.has_chains(self._writer.snapshot.records), self._commit_lock
        )

    # One step

    def run_step(self, txn: Transaction) -> None:
        """Apply one cycle to `txn`. Call `clear_wakeup` before it, and `acknowledge_step` after."""
        self._uncommitted_reports = self._inbox.take_reports()
        self._cycle.apply_changes(txn, self._uncommitted_reports)
        self._last_seen_blocks = txn.jobs.blocks.copy()

    def acknowledge_step(self) -> None:
        """Let the executor forget the runs whose ends the last step recorded."""
        reports, self._uncommitted_reports = self._uncommitted_reports, []
        self._prefetcher.acknowledge_step()
        self._runs.forget_ended_runs(reports)

    def send_commands(self, txn: Transaction) -> None:
        """Send the run commands of `txn` to the executor. The writer calls this after every commit."""
        for command in txn.run_commands:
            if command.action is RunAction.START:
                self._latest_runs.add(command.run)
            self._runs.send_command(command, txn.now)
        if self._has_queue_changed or txn.jobs.blocks != self._last_seen_blocks:
            self.request_debounced_cycle()

    def clear_wakeup(self) -> None:
        """Clear the requests for a cycle, because a step is about to run."""
        self._inbox.clear_wakeup()
        self._has_queue_changed = False
        self._latest_runs.clear()

    async def commit_steps(self, operation: Callable[[Transaction], None]) -> bool:
        """Commit `operation`, which calls `run_step`, and return whether the commit succeeded."""
        async with self._commit_lock:
            try:
                await self._writer.run_dispatcher_transaction(operation)
            except RefusedError as error:
                logger.error("cannot record job reports, and will retry: %s", error)
                self._inbox.restore_reports(self._uncommitted_reports)
                self._uncommitted_reports = []
                return False
            self.acknowledge_step()
            return True

    def adopt_runs(self, known_runs: set[int]) -> None:
        """Track the runs that the committed queue has. `known_runs` are those that the executor has."""
        chains = list(prefetch.load_chains(self._writer.snapshot.records).values())
        lost_runs = self._runs.adopt_runs(self._writer.jobs, chains, known_runs, self._clock.now())
        for report in infer_recovery_reports(chains, known_runs, lost_runs):
            self._inbox.add_report(report)
        self.request_cycle()

    # Real time

    async def serve(self, known_runs: set[int], *, task_status: trio.TaskStatus[None]) -> None:
        """Recover `known_runs`, which the executor has from an earlier daemon, and then run cycles."""
        if unstarted_keys := self._runs.find_undelivered_starts(self._writer.snapshot, known_runs):
            with suppress(RefusedError):  # They then count as lost.
                await self._writer.run_transaction(partial(run_updates.undo_starts, keys=unstarted_keys))
        self.adopt_runs(known_runs)
        self._writer.commit_listeners.append(self.send_commands)
        await self._run_cycle()
        task_status.started()
        batch_seconds = _MIN_BATCH_SECONDS
        while True:
            batch_deadline = trio.current_time() + batch_seconds
            if not self.has_work():
                self._idle_waiters.unpark_all()
                self._is_idle = True
                await self._clock.wait_for_event(self._inbox.wakeup_event, self.next_due_time)
                self._is_idle = False
            await self._wait_for_more_exits(batch_deadline)
            had_reports, start_time = bool(self._inbox.reports), trio.current_time()
            await self._run_cycle()
            batch_seconds = (trio.current_time() - start_time) * _BATCH_TO_CYCLE_RATIO
            batch_seconds = min(max(batch_seconds, _MIN_BATCH_SECONDS), _MAX_BATCH_SECONDS)
            if not (had_reports or self._latest_runs or self._idle_waiters or self._is_due()):
                await self._wait_for_more_changes()

    async def _wait_for_more_changes(self) -> None:
        """Let changes accumulate after a cycle that did nothing, or each small request would cost a cycle."""
        for _ in range(_MAX_DEBOUNCES_IN_BURST):
            with trio.move_on_after(_DEBOUNCE_SECONDS):
                await self._inbox.wakeup_event.wait()
            if self._is_due() or not self._writer.is_in_burst:
                break

    async def _run_cycle(self) -> None:
        self.clear_wakeup()
        if not self._is_paused and not await self.commit_steps(self.run_step):
            await trio.sleep(_RETRY_SECONDS)
            self.request_cycle()

    async def _wait_for_more_exits(self, deadline: float) -> None:
        """Wait until `deadline` for the last step's runs to end, since a cycle's cost is mostly fixed."""
        with trio.move_on_at(deadline):
            while self._inbox.reports and not (self._idle_waiters or self._prefetcher.is_suspended):
                self._latest_runs -= {
                    report.run for report in self._inbox.reports if type(report) is EndReport
                }
                if not self._latest_runs or DropReport in map(type, self._inbox.reports):
                    break
                self._inbox.clear_wakeup()
                await self._inbox.wakeup_event.wait()

    def _is_due(self) -> bool:
        return self._inbox.wakeup_event.is_set() or self.next_due_time <= self._clock.monotonic()

    # Shutdown

    async def stop_matching(self) -> None:
        """Start no more jobs. On return, the queue shows every job that has started."""
        async with self.suspend_prefetch(), self._commit_lock:  # A cycle may be starting jobs.
            self._cycle.stop_matching()

    async def wait_for_jobs_to_end(self) -> None:
        """Wait for the running jobs, except in the scheduler universe.

        Such a job, as DAGMan does, may wait for jobs that will not start.
        """
        while True:
            commands = run_updates.get_run_commands(self._writer.jobs)
            if all(job.get("jobuniverse") == SCHEDULER for _, _, job in commands):
                return
            await trio.sleep(_PEACEFUL_POLL_SECONDS)

    async def end_all_runs(self, grace_seconds: float) -> None:
        """Stop matching and vacate all running jobs. Kill those that remain after `grace_seconds`."""
        self._cycle.stop_matching()
        self.set_paused(False)
        async with self.suspend_prefetch():
            await self._writer.run_transaction(run_updates.vacate_all)
        with trio.move_on_after(grace_seconds):
            await self._runs.wait_until_no_runs()
        self._runs.kill_runs(self._runs.job_key_by_run)
        with trio.move_on_after(_KILL_TIMEOUT_SECONDS):
            await self._runs.wait_until_no_runs()

    def save_usage(self, txn: Transaction) -> None:
        self._cycle.save_usage(txn)

    async def save_usage_now(self) -> None:
        if self._schedule.due_times[Task.USAGE] < math.inf:
            with suppress(RefusedError):  # The writer has logged why.
                await self._writer.run_transaction(self.save_usage)
