"""Records the start and end of runs in their jobs. Each function takes many jobs, by key."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from itertools import count
from operator import attrgetter

from pyschedd.classad.expression import compile_text
from pyschedd.common.constants import SCHEDULER, HoldCode
from pyschedd.eventlog.events import Event
from pyschedd.queue import attempts, cron_jobs, lifecycle_attributes, run_accounting, states
from pyschedd.queue.evaluation import Condition, Row
from pyschedd.queue.per_job_changes import AttributesByKey, build_per_job_change, build_per_job_changes
from pyschedd.queue.policy import Policy
from pyschedd.queue.run_progress import EXECUTING, filter_loggable, record_checkpoints, record_executions
from pyschedd.queue.schema import ACTIVE, LOGGING_SUPPRESSED, RUN, STOP, Selection, Status, get_status_mask
from pyschedd.queue.selection import get_selection_keys, locate_jobs
from pyschedd.queue.states import Trigger
from pyschedd.queue.transaction import Change, RunAction, RunCommand, Transaction
from pyschedd.queue.transforms import eviction
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell
from pyschedd_storage.masks import Mask
from pyschedd_storage.table import Table

_HOLD_ATTRIBUTES = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
_STARTER_ERROR, _SLOT_PREEMPTED, _SHUTDOWN = 1007, 1011, 1013  # VacateReasonCode
_IS_NOOP = compile_text("IsNoopJob")
_MAX_LOST_RUNS = 10
_MAX_SPLIT_ROWS = 256
_REACHED_MAX_LOST_RUNS = compile_text(f"(NumShadowExceptions + 1) % {_MAX_LOST_RUNS} == 0")


def record_starts(txn: Transaction, matched: AttributesByKey, runs: Iterable[int] = ()) -> None:
    """Start the jobs in `matched`, with the run ids in `runs`, or else with new ones."""
    runs = runs or count(txn.allocate_ids("run", len(matched)))
    run_by_key = dict(zip(matched, runs, strict=False))
    first_index = len(txn.run_commands)
    states.apply_trigger(
        txn,
        [split_leading_jobs(txn.jobs, *jobs) for jobs in locate_jobs(txn.jobs, matched)],
        Trigger.START,
        {**build_per_job_changes(matched), RUN: build_per_job_change(run_by_key)},
    )
    # Run ids follow the order of `matched`, which is that of priority.
    txn.run_commands[first_index:] = sorted(txn.run_commands[first_index:], key=attrgetter("run"))


def split_leading_jobs(jobs: Table, block: Block, mask: Mask) -> tuple[Block, Mask]:
    """If `mask` selects the first few waiting rows of `block`, move them to a block of their own.

    Jobs that start together then share their run's attributes, so that each later change sets constants
    instead of rewriting the columns of the idle jobs behind them.
    """
    start, stop = mask.find(1), mask.rfind(1) + 1
    if stop == block.size or stop - start > _MAX_SPLIT_ROWS or 0 in mask[start:stop]:
        return block, mask
    if start:  # as after a merge of small blocks
        if 0 in get_status_mask(block, ACTIVE)[:start]:
            return block, mask
        block = jobs.split_block(block, start)[1]
    block = jobs.split_block(block, stop - start)[0]
    return block, block.make_full_mask()


def find_noop_jobs(txn: Transaction) -> Selection:
    """Return the idle or held jobs that complete without running."""
    blocks = (block for block in txn.jobs.blocks if "isnoopjob" in block.original_names)
    return [(block, mask) for block in blocks if 1 in (mask := block.compute_cached(_get_noop_mask))]


def complete_noop_jobs(txn: Transaction, jobs: Selection) -> None:
    states.apply_trigger(txn, jobs, Trigger.SKIP, lifecycle_attributes.SKIP)


def _get_noop_mask(block: Block) -> Mask:
    """Return the waiting no-op jobs. As in HTCondor, IsNoopJob is not reevaluated as time passes."""
    waiting = masks.subtract_mask(
        get_status_mask(block, (Status.IDLE, Status.HELD)), block.get_column(RUN).find_present_rows()
    )
    entered = (
        cell for cell in block.get_column("enteredcurrentstatus").get_values() if isinstance(cell, int)
    )
    return Condition(_IS_NOOP, max(entered, default=0)).filter_mask(block, waiting)


def hold_jobs(txn: Transaction, reasons: Mapping[int, tuple[str, int, int]]) -> None:
    """Hold jobs, each for its own reason, code and subcode."""
    jobs: dict[int, dict[str, Cell]] = {
        key: dict(zip(_HOLD_ATTRIBUTES, reason, strict=True)) for key, reason in reasons.items()
    }
    held_by_slots = locate_jobs(
        txn.jobs, [key for key in reasons if reasons[key][1] == HoldCode.HELD_BY_SLOT]
    )
    evicted_keys = get_selection_keys(
        (block, masks.intersect_masks(mask, get_status_mask(block, ACTIVE))) for block, mask in held_by_slots
    )
    _hold_by_code(txn, {key: jobs.pop(key) for key in evicted_keys}, Trigger.SLOT_HOLD)
    _hold_by_code(txn, jobs, Trigger.HOLD)


def reschedule_cron_jobs(txn: Transaction, keys: Collection[int]) -> list[int]:
    """Defer the cron jobs among `keys` to their next scheduled time, and return their keys."""
    rescheduled_keys = []
    for block, mask in locate_jobs(txn.jobs, keys):
        if changes := cron_jobs.build_deferral_changes(block, txn.now):
            old_times, new_times = block.get_column("deferraltime"), changes["DeferralTime"]
            rows = [row for row in masks.to_rows(mask) if old_times.get_cell(row) != new_times.get_cell(row)]
            rescheduled_keys += [block.keys[row] for row in rows]
            txn.update_jobs(block, mask, changes)
    return rescheduled_keys


def _apply_eviction_transforms(
    txn: Transaction, failed: AttributesByKey, read_only_names: Container[str]
) -> set[int]:
    """Transform the active jobs that `failed` would hold, and return the keys of those to retry instead."""
    vacated = {
        key: _convert_to_vacate(failed[key])
        for block, mask in locate_jobs(txn.jobs, failed)
        for key in get_selection_keys([(block, eviction.filter_transformable(block, mask))])
    }
    record_checkpoints(txn, vacated)
    changes = build_per_job_changes(vacated)
    jobs = [(txn.update_jobs(block, mask, changes), mask) for block, mask in locate_jobs(txn.jobs, vacated)]
    return eviction.transform_jobs(txn, jobs, read_only_names)


def _convert_to_vacate(attributes: Mapping[str, Cell]) -> dict[str, Cell]:
    """Return `attributes` with HoldReason and its codes renamed to VacateReason and its codes."""
    return {
        name.replace("Hold", "Vacate") if name in _HOLD_ATTRIBUTES else name: cell
        for name, cell in attributes.items()
    }


def retry_or_hold_preempted(
    txn: Transaction, reasons: Mapping[int, tuple[str, int, int]], read_only_names: Container[str]
) -> None:
    """Hold jobs for their slots' WANT_HOLD `reasons`, or only evict those whose transforms request more."""
    failed = {
        key: dict[str, Cell](zip(_HOLD_ATTRIBUTES, reason, strict=True)) for key, reason in reasons.items()
    }
    retried_keys = _apply_eviction_transforms(txn, failed, read_only_names)
    states.apply_trigger(txn, locate_jobs(txn.jobs, retried_keys), Trigger.PREEMPT)
    hold_jobs(txn, {key: reason for key, reason in reasons.items() if key not in retried_keys})


def retry_or_hold_failed(txn: Transaction, ended: AttributesByKey, read_only_names: Container[str]) -> None:
    """Hold the jobs whose runs failed, or requeue those whose transforms request more resources."""
    if retried_keys := _apply_eviction_transforms(txn, ended, read_only_names):
        jobs = _finalize_runs(txn, {key: {} for key in retried_keys})
        states.apply_trigger(txn, jobs, Trigger.REQUEUE, event_attributes={"#retried": True})
    record_failures(txn, {key: attributes for key, attributes in ended.items() if key not in retried_keys})


def record_match_rejections(txn: Transaction, reason: str, keys: Collection[int]) -> None:
    for block, mask in locate_jobs(txn.jobs, keys):
        if 1 in (idle := masks.intersect_masks(mask, get_status_mask(block, (Status.IDLE,)))):
            txn.update_jobs(block, idle, {"LastRejMatchReason": reason, "LastRejMatchTime": int(txn.now)})


def apply_slot_policy(txn: Transaction, requests: Mapping[int, str]) -> None:
    """Apply the actions in `requests`, which SUSPEND, CONTINUE and PREEMPT produced."""
    for request in sorted(set(requests.values())):
        jobs = locate_jobs(txn.jobs, [key for key, job_request in requests.items() if job_request == request])
        preempted = lifecycle_attributes.build_vacate_changes(
            "PREEMPT expression evaluated to True", _SLOT_PREEMPTED
        )
        states.apply_trigger(txn, jobs, Trigger(request), preempted if request == "preempt" else {})


def shift_dates(txn: Transaction, seconds: int) -> None:
    """Keep the running jobs' elapsed times correct after the calendar clock has stepped by `seconds`."""
    changes = lifecycle_attributes.build_date_shift(seconds)
    for block in [block for block in txn.jobs.blocks if block.has_attribute(RUN)]:
        txn.update_jobs(block, block.get_column(RUN).find_present_rows(), changes)


def vacate_all(txn: Transaction) -> None:
    """Vacate every running job, because the pool is shutting down."""
    running = [
        (block, block.get_column(RUN).find_present_rows())
        for block in txn.jobs.blocks
        if block.has_attribute(RUN)
    ]
    states.apply_trigger(
        txn,
        running,
        Trigger.PREEMPT,
        lifecycle_attributes.build_vacate_changes("The pool was stopped", _SHUTDOWN),
    )


def _hold_by_code(txn: Transaction, reasons: AttributesByKey, trigger: Trigger) -> None:
    by_code: defaultdict[Cell, dict[int, Mapping[str, Cell]]] = defaultdict(dict)
    for key, attributes in reasons.items():
        by_code[attributes["HoldReasonCode"]][key] = attributes
    for code, jobs in by_code.items():
        assert isinstance(code, int)
        changes = {**lifecycle_attributes.build_hold_changes("", code), **build_per_job_changes(jobs)}
        states.apply_trigger(
            txn, locate_jobs(txn.jobs, jobs), trigger, changes, {"#failed": trigger is Trigger.REMOTE_FAIL}
        )


def record_exits(txn: Transaction, ended: AttributesByKey, policy: Policy) -> None:
    skipped_keys = [key for key, attributes in ended.items() if "DataflowJobSkipped" in attributes]
    for block, mask in locate_jobs(txn.jobs, skipped_keys) if skipped_keys else ():
        txn.log_event(Event.DATAFLOW_SKIPPED, block, filter_loggable(block, mask))
    with txn.isolate_rows(locate_jobs(txn.jobs, ended)):
        policy.apply_exit_rules(txn, _finalize_runs(txn, ended, lifecycle_attributes.EXIT))
        attempts.store_attempts(txn, ended, attempts.EXITED)


def record_evictions(txn: Transaction, ended: AttributesByKey) -> None:
    """Record that the runs in `ended` were stopped. Jobs that were not held or removed become idle."""
    states.apply_trigger(txn, _finalize_runs(txn, ended), Trigger.REQUEUE)


def record_lost_runs(txn: Transaction, ended: AttributesByKey) -> None:
    """Requeue jobs whose runs were lost. Hold a job after repeated losses, since it may be the cause."""
    reason = "The runner or the machine went away while the job ran"
    changes = {
        **lifecycle_attributes.build_vacate_changes(reason, _STARTER_ERROR),
        **lifecycle_attributes.LOSS,
    }
    jobs = _finalize_runs(txn, ended)
    keys_to_hold = get_selection_keys(
        (block, txn.evaluators.filter_mask(_REACHED_MAX_LOST_RUNS, block, mask)) for block, mask in jobs
    )
    states.apply_trigger(txn, jobs, Trigger.REQUEUE, changes, {"#reason": reason})
    hold_jobs(txn, dict.fromkeys(keys_to_hold, (f"{reason}, {_MAX_LOST_RUNS} times", 0, 0)))


def record_failures(txn: Transaction, ended: AttributesByKey) -> None:
    """Hold jobs whose runs failed.

    As in HTCondor, a starter reports the failure, and a failed exec counts as a start.
    """
    scheduler_jobs = get_selection_keys(
        (
            block,
            masks.intersect_masks(
                mask, block.get_column("jobuniverse").find_matching_rows(lambda cell: cell == SCHEDULER)
            ),
        )
        for block, mask in locate_jobs(txn.jobs, ended)
    )
    codes = {key: attributes["HoldReasonCode"] for key, attributes in ended.items()}
    without_starter = {*scheduler_jobs, *(key for key in ended if codes[key] == HoldCode.INITIAL_DIRECTORY)}
    record_executions(
        txn,
        {key: {} for key in ended if codes[key] == HoldCode.CREATE_PROCESS and key not in without_starter},
    )
    usage = {
        key: {name: cell for name, cell in attributes.items() if name not in _HOLD_ATTRIBUTES}
        for key, attributes in ended.items()
    }
    active_keys = get_selection_keys(_finalize_runs(txn, usage))
    _hold_by_code(txn, {key: ended[key] for key in active_keys if key in without_starter}, Trigger.FAIL)
    _hold_by_code(
        txn, {key: ended[key] for key in active_keys if key not in without_starter}, Trigger.REMOTE_FAIL
    )


def find_undelivered_starts(jobs: Table, known_runs: Container[Cell]) -> list[int]:
    """Return the keys of the jobs whose runs are not in `known_runs` and were never reported."""
    return [
        block.keys[row]
        for block in jobs.blocks
        if block.has_attribute(RUN)
        for row in masks.to_rows(
            block.get_column(RUN).find_matching_rows(lambda run: run is not None and run not in known_runs)
        )
        if not block.get_cell(EXECUTING, row) and not block.get_cell("transferringinput", row)
    ]


def undo_starts(txn: Transaction, keys: Collection[int]) -> None:
    """Undo the starts of the jobs in `keys`, which never reached the executor."""
    states.apply_trigger(
        txn,
        locate_jobs(txn.jobs, keys),
        Trigger.UNDO_START,
        {**lifecycle_attributes.UNDO_START, RUN: None, STOP: None},
    )


def get_run_commands(jobs: Table) -> Iterator[RunCommand]:
    """Yield, for each run in `jobs`, the command that matches its state in the queue."""
    for block in jobs.blocks:
        for row in (
            masks.to_rows(block.get_column(RUN).find_present_rows()) if block.has_attribute(RUN) else ()
        ):
            job = Row(block, row)
            run, stop = job.get(RUN), job.get(STOP)
            assert isinstance(run, int)
            if stop:
                yield RunCommand(RunAction.KILL if stop == "fast" else RunAction.STOP, run, job)
            else:
                is_suspended = job.get("jobstatus") == Status.SUSPENDED
                yield RunCommand(RunAction.SUSPEND if is_suspended else RunAction.RESUME, run, job)


def _finalize_runs(txn: Transaction, ended: AttributesByKey, changes: Mapping[str, Change] = {}) -> Selection:
    """Update the accounting of the runs in `ended`, and return the jobs whose status is still active."""
    record_checkpoints(txn, ended)
    active_keys: list[int] = []
    reported_changes, now = build_per_job_changes(ended, changes), int(txn.now)
    for block, mask in locate_jobs(txn.jobs, ended):
        block = txn.update_jobs(block, mask, reported_changes)
        block = txn.update_jobs(
            block,
            mask,
            {
                **run_accounting.ACTIVATION.compute_changes(block, mask, now),
                **run_accounting.TOTALS.compute_changes(block, mask, now),
                **lifecycle_attributes.END_OF_RUN,
                **dict.fromkeys((RUN, STOP, LOGGING_SUPPRESSED, EXECUTING)),
            },
        )
        active = masks.intersect_masks(mask, get_status_mask(block, ACTIVE))
        active_keys += get_selection_keys([(block, active)])
        if active != mask:
            states.archive_finished_jobs(txn, states.log_deferred_events(txn, block, mask), mask)
    return locate_jobs(txn.jobs, active_keys)
