"""Fault injection for runs, real or simulated."""

import errno
from collections.abc import Iterable

from pyschedd.classad.lazy_ad import to_lowercase_ad
from pyschedd.common.constants import SCHEDULER, HoldCode
from pyschedd.common.errors import RunError
from pyschedd.daemon.core.clock import Clock
from pyschedd.execute.interface import (
    Assignment,
    EndReason,
    EndReport,
    Executor,
    Report,
    ReportSink,
    StartReport,
    UsageReport,
)
from pyschedd.execute.router import ExecutorRouter
from pyschedd.execute.simulated.url_failures import find_transfer_failure
from pyschedd.queue.schema import encode_job_key
from pyschedd.queue.transaction import RunCommand
from pyschedd_protocol.ad_frame import Cell

_EXIT_ATTRIBUTES = ("ExitBySignal", "ExitCode", "ExitSignal")


class RunFaults:
    """The pending faults. It applies them to reports, which it then passes to `send_report`."""

    def __init__(self, send_report: ReportSink) -> None:
        # Pending transfer faults, as (is_output, job key). A key of None matches any job.
        self.transfer_faults: list[tuple[bool, int | None]] = []
        self.failing_url_patterns: list[str] = []
        self._url_failures: dict[int, RunError] = {}  # of output URLs, by run
        self.forced_ends: dict[int, EndReport] = {}
        self._job_key_by_run: dict[int, int] = {}
        self._send_report = send_report

    def adopt_runs(self, run_commands: Iterable[RunCommand]) -> None:
        """Replace the tracked runs with those of `run_commands`."""
        self._job_key_by_run = {run: job.key for _, run, job in run_commands}

    def admit_run(self, assignment: Assignment) -> bool:
        """Track `assignment` and return True, or report its input transfer as failed and return False."""
        job, run = to_lowercase_ad(assignment.job), assignment.run
        self._job_key_by_run[run] = encode_job_key(job.get("clusterid"), job.get("procid"))  # type: ignore[arg-type]
        may_fail = self.transfer_faults and job.get("jobuniverse") != SCHEDULER
        if may_fail and (failure := self._take_transfer_fault(run, is_output=False)):
            self.send_report(EndReport(run, EndReason.FAILED, failure))
            return False
        for pattern in self.failing_url_patterns:
            if error := find_transfer_failure(job, pattern, is_output=False):
                self.send_report(EndReport(run, EndReason.FAILED, error.attributes))
                return False
            if error := find_transfer_failure(job, pattern, is_output=True):
                self._url_failures[run] = error
        return True

    def clear(self) -> None:
        """Cancel the pending transfer faults."""
        self.transfer_faults.clear()
        self.failing_url_patterns.clear()
        self._url_failures.clear()

    def send_report(self, report: Report) -> None:
        self._send_report(self._apply_faults(report) if type(report) is EndReport else report)

    def _apply_faults(self, end: EndReport) -> EndReport:
        if (forced_end := self.forced_ends.pop(end.run, None)) and end.reason is EndReason.STOPPED:
            end = EndReport(end.run, forced_end.reason, end.attributes | forced_end.attributes)
        elif (
            (self.transfer_faults or self._url_failures)
            and end.reason is EndReason.EXITED
            and (failure := self._take_transfer_fault(end.run, is_output=True))
        ):
            usage = {name: cell for name, cell in end.attributes.items() if name not in _EXIT_ATTRIBUTES}
            end = EndReport(end.run, EndReason.FAILED, usage | failure)
        self._job_key_by_run.pop(end.run, None)
        self._url_failures.pop(end.run, None)
        return end

    def _take_transfer_fault(self, run: int, is_output: bool) -> dict[str, Cell] | None:
        if error := self._url_failures.get(run):
            return error.attributes
        for fault in ((is_output, self._job_key_by_run.get(run)), (is_output, None)):
            if fault in self.transfer_faults:
                self.transfer_faults.remove(fault)
                return {
                    "HoldReason": f"Transfer {'output' if is_output else 'input'} files failure at execution "
                    f"point. Details: (errno {errno.EIO}) Input/output error, caused by a test",
                    "HoldReasonCode": HoldCode.TRANSFER_OUTPUT if is_output else HoldCode.TRANSFER_INPUT,
                    "HoldReasonSubCode": errno.EIO,
                }
        return None


class FaultInjectingExecutor(ExecutorRouter):
    """A router whose `executors` send their reports through `faults`."""

    def __init__(self, faults: RunFaults, *executors: Executor) -> None:
        super().__init__(*executors)
        self._faults = faults

    def start_run(self, assignment: Assignment) -> None:
        if self._faults.admit_run(assignment):
            super().start_run(assignment)

    def force_end(self, forced_end: EndReport) -> None:
        """Kill the run, and report `forced_end` as its result."""
        self._faults.forced_ends[forced_end.run] = forced_end
        self.stop_run(forced_end.run, "SIGKILL", 0)


def replace_dates(clock: Clock, send_report: ReportSink, report: Report) -> None:
    """Pass a real run's `report` to `send_report`, with the time of `clock` in place of its dates."""
    if isinstance(report, StartReport | UsageReport | EndReport):
        report.attributes |= {name: int(clock.now()) for name in report.attributes if name.endswith("Date")}
    send_report(report)
