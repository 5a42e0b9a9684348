"""Prefetching, with a real writer and dispatcher. The test acts as the executor, and controls the time."""

import getpass
from contextlib import asynccontextmanager, closing
from itertools import accumulate

import pytest
import trio

from pyschedd.daemon.assembly import _build_dispatcher
from pyschedd.daemon.core.clock import ManualClock
from pyschedd.daemon.core.dispatch import dispatcher, prefetcher
from pyschedd.daemon.core.dispatch.guarded_writer import PrefetchGuardedWriter
from pyschedd.daemon.core.dispatch.inbox import Inbox
from pyschedd.daemon.core.dispatch.schedule import Schedule
from pyschedd.daemon.core.outbox.outbox_relay import OutboxRelay
from pyschedd.execute.interface import DropReport, EndReason, EndReport, Executor, StartReport
from pyschedd.matchmaking.matchmaker import Matchmaker
from pyschedd.queue import actions, admission
from pyschedd.queue.access import Caller
from pyschedd.queue.config import QueueConfig
from pyschedd.queue.schema import TABLES, Status, format_job_id
from pyschedd.queue.selection import Selector
from pyschedd.settings.loader import from_text
from pyschedd_protocol.ad_frame import Frame
from pyschedd_protocol.batch import Batch
from pyschedd_storage.store import StorageError, Store

SETTINGS = from_text("NUM_CPUS = 2\nMEMORY = 4096")
JOB = {"JobUniverse": 5, "Requirements": True, "RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1}
HANDOVER_TIME = 1_000_000
OWNER = Caller(getpass.getuser())


class ScriptedExecutor(Executor):
    """`running` and `prefetched` map runs to assignments."""

    def __init__(self, has_lost_runner=False):
        self.has_lost_runner = has_lost_runner
        self.running, self.prefetched, self.killed_runs, self.reports = {}, {}, [], []
        self.is_responding = True

    def start_run(self, assignment):
        (self.prefetched if assignment.predecessor else self.running)[assignment.run] = assignment

    def stop_run(self, run, signal, grace_seconds):
        self.killed_runs.append(run)

    def has_lost_state(self):
        return self.has_lost_runner

    def revoke_prefetched_runs(self):
        if self.is_responding:
            self.reports += map(DropReport, self.prefetched)
            self.prefetched.clear()
            self.send_reports()

    def end_run(self, job_id):
        """Let `job_id` exit and its successor start. The daemon learns of it at `send_reports`."""
        run = next(run for run, assignment in self.running.items() if get_job_id(assignment) == job_id)
        del self.running[run]
        successor = next((other.run for other in self.prefetched.values() if other.predecessor == run), None)
        if successor:
            self.running[successor] = self.prefetched.pop(successor)
        exit_attributes = {"ExitBySignal": False, "ExitCode": 0}
        end_report = EndReport(run, EndReason.EXITED, exit_attributes, successor, HANDOVER_TIME)
        self.reports += [StartReport(run), end_report]

    def send_reports(self):
        while self.reports:
            self.send_report(self.reports.pop(0))


def get_job_id(assignment):
    return f"{assignment.job['ClusterId']}.{assignment.job['ProcId']}"


class Daemon:
    def __init__(self, store, executor, log_path):
        self.clock, inbox = ManualClock(HANDOVER_TIME + 1), Inbox()
        self.executor, executor.send_report, self._log_path = executor, inbox.add_report, log_path
        self.relay = OutboxRelay(SETTINGS)
        self.writer = PrefetchGuardedWriter(store, self.relay, self.clock)
        self.matchmaker = Matchmaker(SETTINGS, self.clock.now(), None)
        self.dispatcher = _build_dispatcher(
            SETTINGS, self.writer, inbox, self.matchmaker, executor, Schedule(), self.clock
        )
        self.writer.suspend_prefetch = self.dispatcher.suspend_prefetch
        self.dispatcher.apply_settings(SETTINGS, QueueConfig(SETTINGS).policy)
        self.events, self.changes = [], []
        self.writer.commit_listeners.append(self._record_commit)

    def _record_commit(self, txn):
        self.changes += txn.job_changes
        self.events += [
            (entry.event.name, job["ProcId"]) for entry in txn.entries for job in entry.jobs.iter_ads()
        ]

    async def submit_jobs(self, count, caller=OWNER, **attributes):
        cluster = await self.writer.run_transaction(lambda txn: txn.allocate_ids("cluster"))
        submission = admission.PendingSubmission(cluster, caller, QueueConfig(SETTINGS), self.clock.now())
        list(
            submission.add_batch(
                Batch(Frame(count, JOB | {"UserLog": self._log_path} | attributes, {}), {}, [])
            )
        )
        await self.writer.run_transaction(submission.add_to_queue)
        await self.dispatcher.wait_until_idle()

    async def end_runs(self, *job_ids):
        for job_id in job_ids:
            self.executor.end_run(job_id)
        self.executor.send_reports()
        await self.dispatcher.wait_until_idle()

    async def hold_job(self, job_id):
        hold = actions.parse_action("hold")
        await self.writer.run_transaction(
            lambda txn: actions.apply_action(txn, OWNER, hold, Selector([job_id]))
        )

    def get_cells(self, name):
        return {
            format_job_id(key): block.get_cell(name, row)
            for block in self.writer.jobs.blocks
            for row, key in enumerate(block.keys)
        }

    def get_running_ids(self):
        return {job_id for job_id, status in self.get_cells("jobstatus").items() if status == Status.RUNNING}

    def get_prefetched_ids(self):
        return [get_job_id(assignment) for assignment in self.executor.prefetched.values()]


@pytest.fixture
def start_daemon(tmp_path):
    @asynccontextmanager
    async def start_with_executor(executor, known_runs=()):
        with closing(Store(str(tmp_path / "store"), TABLES)) as store:
            daemon = Daemon(store, executor, str(tmp_path / "log"))
            async with trio.open_nursery() as nursery:
                await nursery.start(daemon.relay.serve)
                await nursery.start(daemon.writer.serve)
                executor.send_reports()
                await nursery.start(daemon.dispatcher.serve, set(known_runs))
                await daemon.dispatcher.wait_until_idle()
                yield daemon
                nursery.cancel_scope.cancel()

    return start_with_executor


@pytest.fixture
def start_chains(start_daemon):
    """1.1 and 1.2 are then running. The odd jobs from 1.3 to 1.9 follow 1.1, and the even ones 1.2."""

    @asynccontextmanager
    async def start_with_attributes(**attributes):
        async with start_daemon(ScriptedExecutor()) as daemon:
            await daemon.submit_jobs(11, **attributes)
            assert not daemon.get_prefetched_ids()
            await daemon.end_runs("1.0")
            yield daemon

    return start_with_attributes


async def test_chain_is_recorded_in_order_and_keeps_its_slot(start_chains):
    async with start_chains() as daemon:
        assert daemon.get_prefetched_ids() == [f"1.{proc}" for proc in range(3, 11)]
        assert daemon.get_running_ids() == {"1.1", "1.2"}
        slot_name = daemon.get_cells("remotehost")["1.1"]
        first = next(iter(daemon.executor.prefetched.values()))
        assert (first.job["JobStatus"], first.job["RemoteHost"]) == (Status.RUNNING, slot_name)
        assert (first.slot["Name"], first.slot["JobId"]) == (slot_name, "1.3")
        await daemon.end_runs("1.1", "1.3", "1.2", "1.5", "1.4")
        assert daemon.get_running_ids() == {"1.7", "1.6"}
        assert daemon.get_cells("remotehost")["1.7"] == slot_name
        assert daemon.get_cells("jobcurrentstartdate")["1.7"] == HANDOVER_TIME
        assert {claim.key & 0xFF for claim in daemon.matchmaker.claims.values()} == {6, 7}
    assert max(accumulate({"EXECUTE": 1, "TERMINATED": -1}.get(name, 0) for name, _ in daemon.events)) == 2
    statuses = {}
    for block, mask, _ in daemon.changes:
        statuses |= {key: block.get_cell("jobstatus", row) for row, key in enumerate(block.keys) if mask[row]}
        assert list(statuses.values()).count(Status.RUNNING) <= 2


@pytest.mark.parametrize(
    "attributes", [{"WantIOProxy": True}, {"ConcurrencyLimits": "licence"}, {"Requirements": b"time() > 0"}]
)
async def test_job_that_needs_a_cycle_is_not_prefetched(start_chains, attributes):
    async with start_chains(**attributes) as daemon:
        assert (daemon.get_running_ids(), daemon.get_prefetched_ids()) == ({"1.1", "1.2"}, [])


async def test_hold_of_prefetched_job_revokes_it_first(start_chains):
    async with start_chains() as daemon:
        await daemon.hold_job("1.5")
        await daemon.dispatcher.wait_until_idle()
        assert daemon.get_prefetched_ids() == [f"1.{proc}" for proc in (3, 4, 6, 7, 8, 9, 10)]
        assert daemon.get_cells("numjobmatches")["1.5"] is None


async def test_hold_of_job_whose_start_is_unreported_stops_it(start_chains):
    async with start_chains() as daemon:
        daemon.executor.end_run("1.1")
        await daemon.hold_job("1.3")
        assert daemon.executor.killed_runs == [daemon.get_cells("#run")["1.3"]]


async def test_hold_does_not_wait_for_unresponsive_executor(start_chains, monkeypatch):
    monkeypatch.setattr(prefetcher, "_REPORT_TIMEOUT_SECONDS", -60)
    async with start_chains() as daemon:
        daemon.executor.is_responding = False
        daemon.executor.end_run("1.1")
        await daemon.hold_job("1.3")
        await daemon.end_runs()
        assert daemon.get_cells("jobstatus")["1.3"] == Status.HELD
        assert daemon.executor.killed_runs == [daemon.get_cells("#run")["1.3"]]


@pytest.mark.parametrize("competitor", [{"JobPrio": 1}, {"caller": Caller("bob")}])
async def test_competitor_gets_the_next_slot(start_chains, competitor):
    async with start_chains() as daemon:
        await daemon.submit_jobs(1, **competitor)
        await daemon.end_runs("1.1")
        assert daemon.get_running_ids() == {"1.2", "2.0"}


async def test_jobs_behind_a_long_run_are_matched_again(start_chains):
    async with start_chains() as daemon:
        daemon.clock.time += 1
        await daemon.end_runs()
        await daemon.end_runs("1.2")
        assert (daemon.get_running_ids(), daemon.get_prefetched_ids()) == ({"1.1", "1.3"}, [])


async def test_new_daemon_records_the_chain_of_a_surviving_runner(start_chains, start_daemon):
    async with start_chains() as daemon:
        executor = daemon.executor
    executor.end_run("1.1")
    executor.end_run("1.3")
    executor.prefetched.clear()
    async with start_daemon(
        executor, [*executor.running, *(report.run for report in executor.reports)]
    ) as daemon:
        assert daemon.get_running_ids() == {"1.2", "1.5"}
        assert daemon.events == [("EXECUTE", 1), ("TERMINATED", 1), ("EXECUTE", 3), ("TERMINATED", 3)]
        assert not any(daemon.get_cells("#prefetched").values())
        assert not any(daemon.get_cells("numshadowexceptions").values())
        assert not executor.killed_runs


@pytest.mark.parametrize(("has_lost_runner", "loss_count"), [(True, 1), (False, None)])
async def test_prefetched_runs_count_as_lost_if_the_runner_is(
    start_chains, start_daemon, has_lost_runner, loss_count
):
    async with start_chains():
        pass
    async with start_daemon(ScriptedExecutor(has_lost_runner)) as daemon:
        assert daemon.get_cells("numshadowexceptions") == {f"1.{proc}": loss_count for proc in range(1, 11)}
        assert daemon.get_running_ids() == {"1.1", "1.2"}


async def test_failed_commit_of_handovers_is_repeated(start_chains, monkeypatch):
    monkeypatch.setattr(dispatcher, "_RETRY_SECONDS", 0)
    commit = Store.commit

    def fail_once(*_):
        monkeypatch.setattr(Store, "commit", commit)
        raise StorageError("the disk is full")

    async with start_chains() as daemon:
        monkeypatch.setattr(Store, "commit", fail_once)
        await daemon.end_runs("1.1", "1.3", "1.2")
        assert daemon.writer.commit_stats.failure_count == 1
        assert daemon.get_running_ids() == {"1.5", "1.4"}
        assert {claim.key & 0xFF for claim in daemon.matchmaker.claims.values()} == {4, 5}
        while daemon.executor.running:
            assert len(daemon.executor.running) <= 2
            await daemon.end_runs(*map(get_job_id, daemon.executor.running.values()))
    assert sorted(proc for name, proc in daemon.events if name == "TERMINATED") == list(range(11))


@pytest.mark.parametrize("knob", ["START = false", "MAX_JOBS_RUNNING = 0", "NUM_CPUS = 1"])
async def test_reconfiguration_revokes_the_chains(start_chains, knob):
    settings = from_text(f"NUM_CPUS = 2\nMEMORY = 4096\n{knob}")
    async with start_chains() as daemon:
        await daemon.writer.run_transaction(lambda txn: daemon.matchmaker.reconfigure(settings, txn.now))
        daemon.dispatcher.apply_settings(settings, QueueConfig(settings).policy)
        await daemon.dispatcher.wait_until_idle()
        await daemon.end_runs("1.2")
        assert daemon.get_running_ids() == {"1.1"}


@pytest.mark.parametrize("action", ["hold", "remove"])
async def test_job_cannot_start_after_the_reply_to_an_action(start_chains, action):
    async with start_chains() as daemon:
        await daemon.writer.run_transaction(
            lambda txn: actions.apply_action(txn, OWNER, actions.parse_action(action), Selector(["1.3"]))
        )
        daemon.executor.end_run("1.1")
        assert "1.3" not in map(get_job_id, daemon.executor.running.values())
