"""Records executors' reports in the queue, in bulk."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from pyschedd.common.constants import SCHEDULER
from pyschedd.eventlog.events import CONNECTION_DETAIL, QUEUEING_DELAY, Event
from pyschedd.execute.interface import (
    CheckpointFailureReport,
    ConnectionReport,
    ConnectionState,
    DropReport,
    EndReason,
    EndReport,
    Report,
    StartReport,
    SuspensionReport,
    TransferQueueReport,
    TransferReport,
    UsageReport,
)
from pyschedd.queue import attempts, run_progress, run_updates
from pyschedd.queue.lifecycle_attributes import SUSPENDED_BY_MACHINE
from pyschedd.queue.per_job_changes import AttributesByKey
from pyschedd.queue.policy import Policy
from pyschedd.queue.selection import get_selection_keys, locate_jobs
from pyschedd.queue.transaction import Transaction
from pyschedd_storage.columns import Cell

# A transfer's report type is (is_output, is_finished), or (is_output, stage) if it has to wait.
_INPUT_STARTED, _INPUT_FINISHED = (False, False), (False, True)
_OUTPUT_STARTED, _OUTPUT_FINISHED = (True, False), (True, True)
_INPUT_QUEUED, _INPUT_DEQUEUED = (False, "queued"), (False, "dequeued")
_OUTPUT_QUEUED, _OUTPUT_DEQUEUED = (True, "queued"), (True, "dequeued")
_TRANSFER_REPORT_TYPES = (TransferReport, TransferQueueReport)
# None: the job's new status says what interrupted the attempt. `record_exits` stores its own attempts.
_OUTCOME_BY_END_REASON: Mapping[object, str | None] = {
    EndReason.STOPPED: None,
    EndReason.LOST: attempts.LOST,
    EndReason.FAILED: None,
}


class ReportRecorder:
    def __init__(
        self, policy: Policy, read_only_names: frozenset[str], on_checkpoint_failure: Callable[[], None]
    ) -> None:
        self._on_checkpoint_failure = on_checkpoint_failure
        record_transfers, record_connection = (
            run_progress.record_transfers,
            run_progress.record_connection_events,
        )
        # in the order of a run's lifecycle
        self._recorders: dict[object, Callable[[Transaction, AttributesByKey], None]] = {
            _INPUT_QUEUED: partial(run_progress.record_queued_transfers, output=False),
            _INPUT_DEQUEUED: partial(run_progress.record_dequeued_transfers, output=False),
            _INPUT_STARTED: partial(record_transfers, output=False, finished=False),
            _INPUT_FINISHED: partial(record_transfers, output=False, finished=True),
            StartReport: _record_executions,
            ConnectionState.DISCONNECTED: partial(record_connection, event=Event.DISCONNECTED),
            ConnectionState.RECONNECTED: partial(record_connection, event=Event.RECONNECTED),
            ConnectionState.RECONNECT_FAILED: partial(record_connection, event=Event.RECONNECT_FAILED),
            SuspensionReport: run_progress.record_machine_suspensions,
            UsageReport: run_progress.record_usage,
            _OUTPUT_QUEUED: partial(run_progress.record_queued_transfers, output=True),
            _OUTPUT_DEQUEUED: partial(run_progress.record_dequeued_transfers, output=True),
            _OUTPUT_STARTED: partial(record_transfers, output=True, finished=False),
            _OUTPUT_FINISHED: partial(record_transfers, output=True, finished=True),
            CheckpointFailureReport: self._record_checkpoint_failures,
            EndReason.EXITED: partial(run_updates.record_exits, policy=policy),
            EndReason.STOPPED: run_updates.record_evictions,
            EndReason.LOST: run_updates.record_lost_runs,
            EndReason.FAILED: partial(run_updates.retry_or_hold_failed, read_only_names=read_only_names),
        }

    def record_reports(self, txn: Transaction, reports: list[Report], key_by_run: Mapping[int, int]) -> None:
        """Record `reports` grouped by type. Those whose run is not in `key_by_run` are ignored."""
        while reports:
            updates_by_type, reports = _group_reports(reports, key_by_run)
            for report_type, record in self._recorders.items():
                if report_type in updates_by_type:
                    record(txn, updates := updates_by_type[report_type])
                    if report_type in _OUTCOME_BY_END_REASON:
                        attempts.store_attempts(txn, updates, _OUTCOME_BY_END_REASON[report_type])

    def _record_checkpoint_failures(self, txn: Transaction, failures: AttributesByKey) -> None:
        run_progress.record_checkpoint_failures(txn, failures)
        self._on_checkpoint_failure()


def _record_executions(txn: Transaction, started: AttributesByKey) -> None:
    """Record `started` in order of job id, but scheduler universe jobs in the order in which they started."""
    if list(started) != sorted(started):
        scheduler_keys = set(
            get_selection_keys(
                (block, block.get_column("jobuniverse").find_matching_rows({SCHEDULER}.__contains__))
                for block, _ in locate_jobs(txn.jobs, started)
            )
        )
        for key in filter(scheduler_keys.__contains__, started):
            run_progress.record_executions(txn, {key: started[key]})
    run_progress.record_executions(txn, started)


def _group_reports(
    reports: list[Report], key_by_run: Mapping[int, int]
) -> tuple[Mapping[object, AttributesByKey], list[Report]]:
    """Return the attributes of `reports` by type and job key, and the reports that this would reorder."""
    updates_by_type: defaultdict[object, dict[int, dict[str, Cell]]] = defaultdict(dict)
    later_reports: list[Report] = []
    later_keys: set[int] = set()
    for report in reports:
        if (key := key_by_run.get(report.run)) is None or type(report) is DropReport:
            continue
        # Each checkpoint is an output transfer, so a run may report several in one batch.
        if key in later_keys or (
            type(report) in _TRANSFER_REPORT_TYPES and key in updates_by_type.get(_OUTPUT_FINISHED, ())
        ):
            later_keys.add(key)
            later_reports.append(report)
        elif type(report) is EndReport:
            updates_by_type[report.reason][key] = report.attributes
        elif isinstance(report, (StartReport, UsageReport)):
            by_key = updates_by_type[type(report)]
            by_key[key] = by_key[key] | report.attributes if key in by_key else report.attributes
        elif isinstance(report, TransferReport):
            updates_by_type[report.is_output, report.is_finished][key] = {}
        elif isinstance(report, TransferQueueReport):
            stage = "queued" if report.queued_seconds is None else "dequeued"
            updates_by_type[report.is_output, stage][key] = {QUEUEING_DELAY: report.queued_seconds}
        elif isinstance(report, SuspensionReport):
            updates_by_type[SuspensionReport][key] = {SUSPENDED_BY_MACHINE: report.is_suspended}
        elif isinstance(report, ConnectionReport):
            updates_by_type[report.state][key] = {CONNECTION_DETAIL: report.detail}
    return updates_by_type, later_reports
