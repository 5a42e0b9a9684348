"""The executor for simulated runs."""

from collections.abc import Callable, Iterable
from typing import Protocol

import trio

from pyschedd.classad.ad import Ad
from pyschedd.classad.lazy_ad import to_lowercase_ad
from pyschedd.common.constants import SCHEDULER
from pyschedd.execute.interface import Assignment, Executor, ReportSink
from pyschedd.execute.simulated.simulation import Simulation
from pyschedd.queue.projection import build_overlay_ad
from pyschedd.queue.transaction import RunCommand
from pyschedd.settings.settings import Settings


class SimulationClock(Protocol):
    def monotonic(self) -> float: ...

    async def wait_for_event(self, wakeup_event: trio.Event, deadline: float) -> None: ...


class SimulatedExecutor(Executor):
    """If `is_enabled`, accepts all jobs except the scheduler universe's, so that a real DAGMan can drive
    simulated nodes. No run is shorter than `min_run_seconds`.

    It calls `send_report` synchronously, because a manual clock requires that no report is in transit.
    """

    def __init__(
        self,
        settings: Settings,
        clock: SimulationClock,
        send_report: ReportSink,
        min_run_seconds: float,
        *,
        is_enabled: bool,
    ) -> None:
        self._simulation = Simulation(settings, send_report, min_run_seconds)
        self._clock = clock
        self._is_enabled = is_enabled
        self._wakeup_event = trio.Event()

    async def serve(self, *, task_status: trio.TaskStatus[set[int]] = trio.TASK_STATUS_IGNORED) -> None:
        task_status.started(set(self._simulation.runs))
        while True:
            await self._clock.wait_for_event(self._wakeup_event, self.next_end_time)
            self._wakeup_event = trio.Event()
            self.finish_due_runs()

    @property
    def next_end_time(self) -> float:
        return self._simulation.next_end_time

    def finish_due_runs(self) -> None:
        self._simulation.finish_due_runs(self._clock.monotonic())

    def adopt_runs(self, run_commands: Iterable[RunCommand]) -> None:
        """Replace the runs with those of `run_commands`, so that they survive a crash as real runs do."""
        self._simulation.clear()
        for _, run, job in run_commands:
            if self.accepts_job(job) and type(start_time := job.get("jobcurrentstartdate")) is int:
                self._simulation.adopt_run(Assignment(run, build_overlay_ad(job, {}), {}), start_time)

    def reconfigure(self, settings: Settings) -> None:
        self._simulation.reconfigure(settings)

    def accepts_job(self, job: Ad) -> bool:
        return self._is_enabled and job.get("jobuniverse") != SCHEDULER

    def accepts_run(self, assignment: Assignment) -> bool:
        return self.accepts_job(to_lowercase_ad(assignment.job))

    def has_run(self, run: int) -> bool:
        return run in self._simulation.runs

    def start_run(self, assignment: Assignment) -> None:
        self._simulation.start_run(assignment, self._clock.monotonic())
        self._wakeup_event.set()

    def stop_run(self, run: int, signal: str, grace_seconds: float) -> None:
        if self.has_run(run):
            self._simulation.stop_run(run, self._clock.monotonic())

    def suspend_run(self, run: int) -> None:
        if self.has_run(run):
            self._simulation.suspend_run(run, self._clock.monotonic())

    def resume_run(self, run: int) -> None:
        if self.has_run(run):
            self._simulation.resume_run(run, self._clock.monotonic())
            self._wakeup_event.set()

    def forget_run(self, run: int) -> None:
        """A simulated run has no record after its end."""

    async def peek_file(self, run: int, name: str, offset: int, limit: int) -> tuple[int, bytes]:
        """A simulated job writes nothing until it ends."""
        return 0, b""

    async def prune_spool(self, is_queued: Callable[[int, int], bool]) -> None:
        """A simulated checkpoint has no files."""

    async def shut_down(self) -> None:
        """A simulated run has no process."""
