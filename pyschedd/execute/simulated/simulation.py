"""Simulated runs, which start no process. They send the reports of a real run at the simulated times."""

import heapq
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from pyschedd.classad.cells import override_attributes
from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import RunError
from pyschedd.execute import dataflow, size_attributes
from pyschedd.execute.interface import (
    Assignment,
    CheckpointFailureReport,
    EndReason,
    EndReport,
    Report,
    StartReport,
    TransferReport,
    UsageReport,
)
from pyschedd.execute.job_ad import JobAd, make_memory_limit_error, make_slot_error
from pyschedd.execute.local.starter_options import read_options
from pyschedd.execute.simulated.rules import SimulatedOutcome, SimulationRules
from pyschedd.execute.simulated.url_failures import find_checkpoint_failure, find_transfer_failure
from pyschedd.settings.settings import Settings
from pyschedd.transfer.checkpoint import CheckpointUploadError, is_checkpoint_exit, is_failure_exit
from pyschedd.transfer.names import has_remote_urls, parse_remaps, remap_name
from pyschedd.transfer.plan import TransferPlan
from pyschedd_protocol.ad_frame import Cell

_MIN_CHECKPOINT_INTERVAL = 1.0  # A job that checkpoints forever must let the clock advance.


@dataclass(slots=True)
class _SimulatedRun:
    slot_name: str
    outcome: SimulatedOutcome
    uses_transfer: bool
    outputs: dict[str, str]  # the text of each path
    exceeded_memory_limit: float  # or 0 if it is not exceeded
    start_time: float  # advanced by the time spent suspended
    duration: float
    checkpointing_job: JobAd | None  # if the program's next exit is a checkpoint
    url_failure: RunError | None  # raised when the program exits
    suspended_at: float | None = None

    @property
    def end_time(self) -> float:
        return self.start_time + self.duration if self.suspended_at is None else math.inf


class Simulation:
    """It reads no clock and never blocks. No run is shorter than `min_duration` seconds."""

    def __init__(self, settings: Settings, report: Callable[[Report], None], min_duration: float) -> None:
        self.runs: dict[int, _SimulatedRun] = {}
        self._report = report
        self._min_duration = min_duration
        self._run_ids_by_end_time: dict[float, list[int]] = {}  # may contain stale items
        self._end_heap: list[float] = []  # its keys
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._rules, self._options = SimulationRules(settings), read_options(settings)

    def clear(self) -> None:
        self.runs.clear()
        self._run_ids_by_end_time.clear()
        self._end_heap.clear()

    def start_run(self, assignment: Assignment, now: float) -> None:
        if run := self.adopt_run(assignment, now):
            self._report_transfer(assignment.run, run, output=False)
            self._report(StartReport(assignment.run))
            if run.outcome.memory:
                self._report(UsageReport(assignment.run, {**_build_memory_attributes(run.outcome.memory)}))

    def adopt_run(self, assignment: Assignment, start_time: float) -> _SimulatedRun | None:
        """Resume simulating a run whose start has already been reported."""
        job = JobAd({"job": assignment.job, "slot": assignment.slot, "options": self._options}, start_time)
        times = job.ad.get("joblastcheckpointtime"), job.ad.get("lastcheckpointfailuretime")
        elapsed_seconds = max([0, *(time - start_time for time in times if isinstance(time, int))])
        return self._schedule_exit(assignment.run, job, start_time, elapsed_seconds)

    def _schedule_exit(
        self, run_id: int, job: JobAd, start_time: float, elapsed_seconds: float
    ) -> _SimulatedRun | None:
        """Simulate one execution of the program, from `elapsed_seconds` after the run's `start_time`."""
        try:
            if not elapsed_seconds and dataflow.should_skip_job(job):
                self._report(EndReport(run_id, EndReason.EXITED, {**dataflow.SKIPPED_ATTRIBUTES}))
                return None
            outcome = self._rules.compute_outcome(job)
            uses_transfer, limit = job.uses_file_transfer(), _get_exceeded_memory_limit(job, outcome)
            is_checkpoint = not limit and is_checkpoint_exit(job, _get_exit_code(outcome))
            min_seconds = max(self._min_duration, is_checkpoint * _MIN_CHECKPOINT_INTERVAL)
            seconds = elapsed_seconds + max(0 if limit else outcome.duration, min_seconds)
            outputs = _build_outputs(job, outcome, uses_transfer)
            url_failure = _check_urls(job, outcome.failurl, is_checkpoint) if outcome.failurl else None
        except RunError as error:
            self._report(EndReport(run_id, EndReason.FAILED, error.attributes))
            return None
        checkpointing_job = job if is_checkpoint else None
        self.runs[run_id] = _SimulatedRun(
            job.slot_name,
            outcome,
            uses_transfer,
            outputs,
            limit,
            start_time,
            seconds,
            checkpointing_job,
            url_failure,
        )
        self._add_end_time(run_id, start_time + seconds)
        return self.runs[run_id]

    def _add_end_time(self, run_id: int, time: float) -> None:
        if not (run_ids := self._run_ids_by_end_time.setdefault(time, [])):
            heapq.heappush(self._end_heap, time)
        run_ids.append(run_id)

    def stop_run(self, run_id: int, now: float) -> None:
        self._report(
            EndReport(run_id, EndReason.STOPPED, _build_usage_attributes(self.runs.pop(run_id), now))
        )

    def suspend_run(self, run_id: int, now: float) -> None:
        if (run := self.runs[run_id]).suspended_at is None:
            run.suspended_at = now

    def resume_run(self, run_id: int, now: float) -> None:
        if (run := self.runs[run_id]).suspended_at is not None:
            run.start_time, run.suspended_at = run.start_time + now - run.suspended_at, None
            self._add_end_time(run_id, run.end_time)

    @property
    def next_end_time(self) -> float:
        return self._end_heap[0] if self._end_heap else math.inf

    def finish_due_runs(self, now: float) -> None:
        """End the runs whose end time is at or before `now`."""
        while self._end_heap and self._end_heap[0] <= now:
            time = heapq.heappop(self._end_heap)
            for run_id in sorted(self._run_ids_by_end_time.pop(time)):
                if (run := self.runs.get(run_id)) and run.end_time == time:
                    del self.runs[run_id]
                    if run.checkpointing_job:
                        self._restart_after_checkpoint(run_id, run, run.checkpointing_job)
                    else:
                        self._report(self._finish_run(run_id, run))

    def _restart_after_checkpoint(self, run_id: int, run: _SimulatedRun, job: JobAd) -> None:
        previous_number = job.ad.get("checkpointnumber")
        number = previous_number + 1 if isinstance(previous_number, int) else 0
        self._report_transfer(run_id, run, output=True)
        if run.outcome.failurl and (cause := find_checkpoint_failure(job.ad, run.outcome.failurl)):
            attributes = CheckpointUploadError(number, cause).build_attributes(job, {}, run.end_time)
            self._report(CheckpointFailureReport(run_id, attributes))
        else:
            attributes = {"CheckpointNumber": number, "JobLastCheckpointTime": int(run.end_time)}
            self._report(UsageReport(run_id, attributes))
        payload = {
            "job": override_attributes(job.original_ad, attributes),
            "slot": job.original_slot,
            "options": self._options,
        }
        self._schedule_exit(run_id, JobAd(payload, run.end_time), run.start_time, run.duration)

    def _finish_run(self, run_id: int, run: _SimulatedRun) -> EndReport:
        outcome, usage = run.outcome, _build_usage_attributes(run, run.end_time)
        try:
            if run.exceeded_memory_limit:
                raise make_memory_limit_error(
                    run.slot_name, int(run.exceeded_memory_limit), math.ceil(outcome.memory)
                )
            self._report_transfer(run_id, run, output=True)
            _write_outputs(run)
            if run.url_failure:
                raise run.url_failure
        except RunError as error:
            return EndReport(run_id, EndReason.FAILED, usage | error.attributes)
        usage |= build_exit_attributes(outcome.exitcode, outcome.signal)
        return EndReport(run_id, EndReason.EXITED, usage)

    def _report_transfer(self, run_id: int, run: _SimulatedRun, output: bool) -> None:
        if run.uses_transfer:
            self._report(TransferReport(run_id, output, is_finished=False))
            self._report(TransferReport(run_id, output, is_finished=True))


def build_exit_attributes(code: int, signal: int) -> dict[str, Cell]:
    return {"ExitBySignal": signal > 0, "ExitCode": None if signal else code, "ExitSignal": signal or None}


@lru_cache(maxsize=64)
def _build_memory_attributes(mib: float) -> dict[str, Cell]:
    kib = int(mib * 1024)
    return size_attributes.build_memory_attributes(kib, kib)


def _build_usage_attributes(run: _SimulatedRun, now: float) -> dict[str, Cell]:
    """A simulated job keeps one core busy."""
    seconds = (now if run.suspended_at is None else run.suspended_at) - run.start_time
    return {
        "RemoteUserCpu": float(int(seconds)),
        "CpusUsage": 1.0,
        **_build_memory_attributes(run.outcome.memory),
    }


def _get_exit_code(outcome: SimulatedOutcome) -> int:
    return -outcome.signal or outcome.exitcode


def _get_exceeded_memory_limit(job: JobAd, outcome: SimulatedOutcome) -> float:
    limit = job.slot.get("memory") if outcome.memory and job.enforces_memory_limit() else None
    return limit if isinstance(limit, int | float) and limit < outcome.memory else 0


def _check_urls(job: JobAd, pattern: str, is_checkpoint: bool) -> RunError | None:
    """Raise the error for an input URL that matches `pattern`, or return the one for the program's exit."""
    if failure := find_transfer_failure(job.ad, pattern, is_output=False):
        raise failure
    return None if is_checkpoint else find_transfer_failure(job.ad, pattern, is_output=True)


def _build_outputs(job: JobAd, outcome: SimulatedOutcome, uses_transfer: bool) -> dict[str, str]:
    output, errors = job.get("Out", ""), job.get("Err", "")
    if output == errors == os.devnull and not outcome.files:
        return {}
    texts = {output: outcome.stdout}
    texts[errors] = texts.get(errors, "") + outcome.stderr
    if files := outcome.files:
        if uses_transfer and is_failure_exit(job, _get_exit_code(outcome)):
            files = [file for file in files if file[0] in job.get_file_names("FailureFiles")]
        remaps = parse_remaps(job.get("TransferOutputRemaps", "")) if uses_transfer else {}
        texts |= {remap_name(name, remaps) or name: text for name, text in files}
    if uses_transfer and has_remote_urls(job.ad):  # Nothing is uploaded.
        plan = TransferPlan(job)
        texts = {name: text for name, text in texts.items() if not plan.is_uploaded(name)}
    return {
        job.resolve_submit_path(name): text for name, text in texts.items() if name and name != os.devnull
    }


def _write_outputs(run: _SimulatedRun) -> None:
    for path, text in run.outputs.items():
        try:
            with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
                file.write(text)
        except OSError as error:
            code = HoldCode.TRANSFER_OUTPUT if run.uses_transfer else HoldCode.OPEN_OUTPUT
            details = f"Failed to write '{path}': {error.strerror} (errno {error.errno})"
            raise make_slot_error(run.slot_name, code, error.errno, details) from None
