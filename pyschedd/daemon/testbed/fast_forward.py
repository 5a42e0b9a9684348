"""Advances a manual clock, with many ticks in one transaction.

A simulated run does not need its command to be committed first. So while only simulated runs are affected,
the dispatcher's steps can follow each other without commits. Each has the same effect as in its own
transaction.
"""

import math
import time
from collections.abc import Awaitable, Callable
from contextvars import Context
from functools import partial

import trio

from pyschedd.common.errors import RefusedError
from pyschedd.daemon.core.clock import ManualClock
from pyschedd.daemon.core.dispatch.dispatcher import Dispatcher
from pyschedd.daemon.core.dispatch.inbox import Inbox
from pyschedd.daemon.core.dispatch.schedule import Schedule
from pyschedd.daemon.core.writer import Writer
from pyschedd.daemon.testbed.run_faults import RunFaults
from pyschedd.execute.interface import Executor
from pyschedd.execute.simulated.executor import SimulatedExecutor
from pyschedd.queue import late_materialization, run_updates
from pyschedd.queue.transaction import Transaction
from pyschedd.settings.settings import Settings
from pyschedd_storage.table import Table

CLOCK_RECORD = "clock"  # the store's record of a manual clock
_MAX_ADVANCE_SECONDS = 10 * 366 * 86400
_MAX_CPU_SECONDS = 1.0  # per transaction, during which clients wait


class FastForwarder:
    def __init__(
        self,
        settings: Settings,
        clock: ManualClock,
        writer: Writer,
        dispatcher: Dispatcher,
        inbox: Inbox,
        schedule: Schedule,
        simulator: SimulatedExecutor,
        real_executor: Executor,
        run_faults: RunFaults,
    ) -> None:
        self._tick_seconds = max(1, settings.get_integer("PYSCHEDD_CLOCK_TICK"))
        self._clock = clock
        self._writer = writer
        self._dispatcher = dispatcher
        self._inbox = inbox
        self._schedule = schedule
        self._simulator = simulator
        self._real_executor = real_executor
        self._run_faults = run_faults
        self._advance_lock = trio.StrictFIFOLock()

    async def advance_clock(self, seconds: float, wait_until_idle: Callable[[], Awaitable[None]]) -> None:
        """Advance the clock by `seconds`, stopping at each tick at which work is due."""
        if not 0 <= seconds <= _MAX_ADVANCE_SECONDS:
            raise RefusedError(
                "invalid", f"the clock moves forward by at most ten years, not by {seconds:g} s"
            )
        async with self._advance_lock:
            await wait_until_idle()
            end = self._clock.time + seconds
            while self._advance_to_next_tick(end, self._writer.jobs):
                await wait_until_idle()
                if self._clock.time < end:
                    with trio.CancelScope(shield=True):  # A failed commit must be rolled back.
                        await self._commit_ticks(end)
                    await wait_until_idle()
                await trio.lowlevel.checkpoint()
            await self._writer.run_transaction(lambda txn: txn.draft.records.update({CLOCK_RECORD: end}))

    def _advance_to_next_tick(self, end: float, jobs: Table) -> bool:
        """Move the clock to the next tick at which work is due. Return False if it was at `end` already."""
        clock, tick_seconds = self._clock, self._tick_seconds
        if clock.time >= end:
            return False
        due_time = min(self._dispatcher.next_due_time, self._simulator.next_end_time, end)
        tick = max(
            math.ceil((due_time if jobs.blocks else end) / tick_seconds), clock.time // tick_seconds + 1
        )
        clock.time = min(tick * tick_seconds, end)
        self._simulator.finish_due_runs()
        return True

    async def _commit_ticks(self, end: float) -> None:
        start_time, due_times = self._clock.time, self._schedule.due_times.copy()
        token = trio.lowlevel.current_trio_token()

        def run_ticks_in_trio_thread(txn: Transaction) -> None:
            """The executors and the inbox belong to trio's thread."""
            # As in real time, cycles are not charged to a client's evaluation budget.
            run_ticks = partial(Context().run, self._run_ticks, end, txn)
            if trio.lowlevel.in_trio_run():
                run_ticks()
            else:
                trio.from_thread.run_sync(run_ticks, trio_token=token)

        if not await self._dispatcher.commit_steps(run_ticks_in_trio_thread):
            self._clock.time, self._schedule.due_times = start_time, due_times
            self._adopt_committed_runs()

    def _run_ticks(self, end: float, txn: Transaction) -> None:
        dispatcher = self._dispatcher
        if txn.job_changes or dispatcher.is_paused or dispatcher.has_work():
            return
        deadline = time.thread_time() + _MAX_CPU_SECONDS
        while time.thread_time() < deadline and (
            dispatcher.has_work() or self._advance_to_next_tick(end, txn.jobs)
        ):
            txn.advance_time(self._clock.time)
            txn.draft.records[CLOCK_RECORD] = txn.now
            change_count = len(txn.job_changes)
            dispatcher.clear_wakeup()
            dispatcher.run_step(txn)
            late_materialization.materialize_jobs(txn, txn.job_changes[change_count:])
            for table in txn.draft.tables.values():
                table.merge_small_blocks()
            dispatcher.acknowledge_step()
            if not all(self._simulator.accepts_job(command.job) for command in txn.run_commands):
                return  # A real run's command must be committed first.
            dispatcher.send_commands(txn)
            txn.run_commands.clear()

    def _adopt_committed_runs(self) -> None:
        """Recover from a failed commit as from a crash: discard the simulated state, and read the queue's."""
        run_commands = list(run_updates.get_run_commands(self._writer.jobs))
        self._inbox.retain_reports(self._real_executor.has_run)
        self._run_faults.adopt_runs(run_commands)
        self._simulator.adopt_runs(run_commands)
        self._dispatcher.adopt_runs(
            {
                run
                for _, run, _ in run_commands
                if self._simulator.has_run(run) or self._real_executor.has_run(run)
            }
        )
