"""Records what happens between the start and the end of runs. Each function takes many jobs, by key."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Literal

from pyschedd.eventlog.events import QUEUEING_DELAY, STARTER_HOST, STARTER_MESSAGE, Event
from pyschedd.queue import lifecycle_attributes, run_accounting, states
from pyschedd.queue.per_job_changes import AttributesByKey, build_per_job_changes
from pyschedd.queue.schema import LOGGING_SUPPRESSED
from pyschedd.queue.selection import locate_jobs
from pyschedd.queue.states import Trigger
from pyschedd.queue.transaction import Transaction
from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask

EXECUTING = "#executing"  # the run's start is in the log
_LOGGED_FAILURE_COUNT = "#checkpoint_failures"  # NumCheckpointFailures when the last was logged


def record_executions(txn: Transaction, started: AttributesByKey) -> None:
    for block, mask in locate_jobs(txn.jobs, started):
        # After a restart, the daemon receives reports that its predecessor had already recorded.
        mask = masks.subtract_mask(
            filter_loggable(block, mask), block.get_column(EXECUTING).find_present_rows()
        )
        if 1 in mask:
            block = txn.update_jobs(
                block,
                mask,
                {
                    **lifecycle_attributes.EXECUTE,
                    EXECUTING: True,
                    **build_per_job_changes(started),
                    "ActivationSetupDuration": partial(_compute_setup_seconds, started, int(txn.now)),
                },
            )
            txn.log_event(Event.EXECUTE, block, mask)


def _compute_setup_seconds(started: AttributesByKey, now: int, block: Block, mask: Mask) -> Cell | Column:
    rows = masks.to_rows(mask)
    execution_dates = (started[block.keys[row]].get("JobCurrentStartExecutingDate", now) for row in rows)
    dates = zip(block.get_column("jobcurrentstartdate").get_cells_at(rows), execution_dates, strict=True)
    seconds = [
        max(end - start, 0) if type(start) is int and type(end) is int else None for start, end in dates
    ]
    return columns.scatter_or_collapse_cells(rows, seconds, block.size)


def record_queued_transfers(txn: Transaction, keys: Collection[int], output: bool) -> None:
    _record_transfer_stage(txn, keys, output, "Queued", {})


def record_dequeued_transfers(txn: Transaction, delays: AttributesByKey, output: bool) -> None:
    """Record that transfers have started, each after the QUEUEING_DELAY in `delays`."""
    keys_by_delay: dict[Cell, list[int]] = {}
    for key, attributes in delays.items():
        keys_by_delay.setdefault(attributes[QUEUEING_DELAY], []).append(key)
    for delay, keys in keys_by_delay.items():
        _record_transfer_stage(txn, keys, output, "Started", {QUEUEING_DELAY: delay})


def record_transfers(txn: Transaction, keys: Collection[int], output: bool, finished: bool) -> None:
    _record_transfer_stage(txn, keys, output, "Finished" if finished else "Started", {})


def _record_transfer_stage(
    txn: Transaction,
    keys: Collection[int],
    output: bool,
    stage: Literal["Queued", "Started", "Finished"],
    event_attributes: Mapping[str, Cell],
) -> None:
    direction = "Out" if output else "In"
    changes: dict[str, Cell] = {
        f"Transferring{direction}put": stage != "Finished" or None,
        "TransferQueued": stage == "Queued" or None,
        f"Transfer{direction}{stage}": int(txn.now),
    }
    event_attributes = {"#transfer": f"{direction}put {stage}".lower(), **event_attributes}
    for block, mask in locate_jobs(txn.jobs, keys):
        block = txn.update_jobs(block, mask, changes)
        txn.log_event(Event.FILE_TRANSFER, block, filter_loggable(block, mask), event_attributes)


def record_checkpoints(txn: Transaction, reports: AttributesByKey) -> None:
    """Add to CommittedTime the run time up to each new JobLastCheckpointTime in `reports`."""
    dates = {
        key: {run_accounting.NEW_CHECKPOINT_TIME: date}
        for key, attributes in reports.items()
        if isinstance(date := attributes.get("JobLastCheckpointTime"), int)
    }
    for block, mask in locate_jobs(txn.jobs, dates) if dates else ():
        inputs = block.with_changes(txn.resolve_changes(block, mask, build_per_job_changes(dates)), mask)
        txn.update_jobs(block, mask, run_accounting.CHECKPOINT.compute_changes(inputs, mask))


def record_usage(txn: Transaction, usage: AttributesByKey) -> None:
    record_checkpoints(txn, usage)
    for block, mask in locate_jobs(txn.jobs, usage):
        previous_sizes = block.get_column("residentsetsize")
        block = txn.update_jobs(block, mask, build_per_job_changes(usage))
        changed_rows = [
            row
            for row in masks.to_rows(mask)
            if block.get_cell("residentsetsize", row) != previous_sizes.get_cell(row)
        ]
        txn.log_event(
            Event.IMAGE_SIZE, block, filter_loggable(block, masks.from_rows(changed_rows, block.size))
        )


def record_checkpoint_failures(txn: Transaction, failures: AttributesByKey) -> None:
    """Record the attributes of failed checkpoint uploads, and log each cause as a starter's message."""
    record_usage(txn, failures)
    for key, attributes in failures.items():
        for block, mask in locate_jobs(txn.jobs, [key]):
            row, failure_count = mask.index(1), attributes["NumCheckpointFailures"]
            # After a restart, the daemon receives reports that its predecessor had already recorded.
            if block.get_cell(_LOGGED_FAILURE_COUNT, row) != failure_count:
                block = txn.update_jobs(block, mask, {_LOGGED_FAILURE_COUNT: failure_count})
                event_attributes = {
                    STARTER_MESSAGE: attributes["LastCheckpointFailureReason"],
                    STARTER_HOST: block.get_cell("remotehost", row),
                }
                txn.log_event(Event.REMOTE_ERROR, block, filter_loggable(block, mask), event_attributes)


def record_machine_suspensions(txn: Transaction, requests: AttributesByKey) -> None:
    """Record that machines suspended or resumed jobs, per SUSPENDED_BY_MACHINE.

    A user's suspension is kept.
    """
    command_count = len(txn.run_commands)
    suspended_keys = {
        key for key, request in requests.items() if request[lifecycle_attributes.SUSPENDED_BY_MACHINE]
    }
    states.apply_trigger(
        txn,
        locate_jobs(txn.jobs, suspended_keys),
        Trigger.SUSPEND,
        {lifecycle_attributes.SUSPENDED_BY_MACHINE: True},
    )
    others = locate_jobs(txn.jobs, requests.keys() - suspended_keys)
    resumed = [
        (
            block,
            masks.intersect_masks(
                mask, block.get_column(lifecycle_attributes.SUSPENDED_BY_MACHINE).find_present_rows()
            ),
        )
        for block, mask in others
    ]
    states.apply_trigger(txn, resumed, Trigger.CONTINUE)
    del txn.run_commands[command_count:]  # The machines have already executed these commands.


def record_connection_events(txn: Transaction, details: AttributesByKey, event: Event) -> None:
    """Record that starters disconnected, reconnected or failed to reconnect."""
    for block, mask in locate_jobs(txn.jobs, details):
        block = txn.update_jobs(
            block, mask, {**lifecycle_attributes.CONNECTION_CHANGES[event], **build_per_job_changes(details)}
        )
        txn.log_event(event, block, filter_loggable(block, mask))


def filter_loggable(block: Block, mask: Mask) -> Mask:
    """Return `mask` without the runs whose eviction is already logged, which log no further events."""
    return masks.subtract_mask(mask, block.get_column(LOGGING_SUPPRESSED).find_present_rows())
