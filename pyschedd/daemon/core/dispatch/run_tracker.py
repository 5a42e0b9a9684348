"""Tracks the runs that the executor has, and sends it the commands of committed transactions."""

from collections import deque
from collections.abc import Iterable

import trio

from pyschedd.daemon.core.kill_policy import KillPolicy
from pyschedd.execute.interface import Assignment, EndReport, Executor, Report
from pyschedd.matchmaking.interface import JobMatcher
from pyschedd.matchmaking.matchmaker import Match
from pyschedd.queue import run_updates
from pyschedd.queue.lifecycle_attributes import SUSPENDED_BY_MACHINE
from pyschedd.queue.prefetch import Chain, load_chains
from pyschedd.queue.projection import build_overlay_ad
from pyschedd.queue.schema import JOBS_TABLE
from pyschedd.queue.transaction import RunAction, RunCommand
from pyschedd.settings.settings import Settings
from pyschedd_storage.store import Snapshot
from pyschedd_storage.table import Table

_ACTIVITY_BY_ACTION = {
    RunAction.SUSPEND: "Suspended",
    RunAction.RESUME: "Busy",
    RunAction.STOP: "Vacating",
    RunAction.KILL: "Vacating",
}


class RunTracker:
    def __init__(self, settings: Settings, matchmaker: JobMatcher, executor: Executor) -> None:
        self.job_key_by_run: dict[int, int] = {}
        self.uncommitted_matches: dict[int, Match] = {}  # by job key: claimed, and not yet committed
        self._matchmaker = matchmaker
        self._executor = executor
        self._activities: deque[tuple[int, str]] = deque()  # not yet applied to the matchmaker
        self._no_runs_waiters = trio.lowlevel.ParkingLot()
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._kill_policy = KillPolicy(settings)

    def adopt_runs(self, jobs: Table, chains: Iterable[Chain], known_runs: set[int], now: float) -> list[int]:
        """Replace the tracked runs with those in `jobs` and `chains`, and repeat their commands.

        `known_runs` are the runs that the executor has. Return the others in `jobs`, which are lost.
        """
        for key in (*self.job_key_by_run.values(), *self.uncommitted_matches):
            self._matchmaker.release_claim(key, now)
        self.job_key_by_run, self.uncommitted_matches = {}, {}
        for command in run_updates.get_run_commands(jobs):
            action, run, job = command
            self.job_key_by_run[run] = job.key
            self._matchmaker.adopt_job(job.key, job.block.get_row(job.row), now)
            if run in known_runs and (action is not RunAction.SUSPEND or not job.get(SUSPENDED_BY_MACHINE)):
                self.send_command(command, now)
        lost_runs = [run for run in self.job_key_by_run if run not in known_runs]
        for chain in chains:
            self.job_key_by_run.update(zip(chain.runs, chain.keys, strict=True))
        self.kill_runs(known_runs - self.job_key_by_run.keys())
        return lost_runs

    def find_undelivered_starts(self, snapshot: Snapshot, known_runs: set[int]) -> list[int]:
        """Return the keys of the jobs in `snapshot` whose starts never reached the executor."""
        if self._executor.has_lost_state():  # A whole chain may have run before any report was committed.
            known_runs = known_runs.union(load_chains(snapshot.records))
        return run_updates.find_undelivered_starts(snapshot.tables[JOBS_TABLE], known_runs)

    def update_claims(self, now: float) -> None:
        """Release the claims of uncommitted matches, and apply the activities that commands have changed.

        Call this in a transaction.
        """
        while self.uncommitted_matches:
            self._matchmaker.release_claim(self.uncommitted_matches.popitem()[0], now)
        while self._activities:
            self._matchmaker.set_activity(*self._activities.popleft(), now)

    def send_command(self, command: RunCommand, now: float) -> None:
        action, run, job = command
        if action is RunAction.START:
            match = self.uncommitted_matches.pop(job.key)
            self.job_key_by_run[run] = match.key
            ad = build_overlay_ad(job, match.run_overrides)
            self._executor.start_run(Assignment(run, ad, match.slot, match.predecessor))
            return
        self._activities.append((job.key, _ACTIVITY_BY_ACTION[action]))
        if action is RunAction.SUSPEND:
            self._executor.suspend_run(run)
        elif action is RunAction.RESUME:
            self._executor.resume_run(run)
        elif action is RunAction.STOP:
            self._executor.stop_run(run, *self._kill_policy.get_signal_and_timeout(job, now))
        else:
            self.kill_runs([run])

    def kill_runs(self, runs: Iterable[int]) -> None:
        for run in runs:
            self._executor.stop_run(run, "SIGKILL", 0)

    def revoke_prefetched_runs(self) -> None:
        self._executor.revoke_prefetched_runs()

    def forget_dropped_runs(self, runs: Iterable[int]) -> None:
        for run in runs:
            self.job_key_by_run.pop(run, None)

    def forget_ended_runs(self, recorded_reports: Iterable[Report]) -> None:
        for report in recorded_reports:
            if type(report) is EndReport:
                self.job_key_by_run.pop(report.run, None)
                self._executor.forget_run(report.run)
        if not self.job_key_by_run:
            self._no_runs_waiters.unpark_all()

    async def wait_until_no_runs(self) -> None:
        while self.job_key_by_run:
            await self._no_runs_waiters.park()
