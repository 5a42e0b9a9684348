"""The job state machine. Every change of JobStatus is an entry of `TRANSITIONS`, applied by `apply_trigger`.

A *trigger* is an input from a user, a policy or the executor. The table gives the next status, the events to
log, and the command for the executor. A pair that is not in the table is refused.

Status and processes do not change simultaneously. A running job that is held is Held immediately, while its
run is ordered to stop, and keeps the hidden RUN until all its processes have exited. Until then it cannot
restart or leave the queue, and its events are in DEFERRED_EVENTS: "Job was aborted" in a log guarantees that
the job has terminated. A further trigger logs the deferred events first, which preserves their order.
"""

import enum
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from pyschedd.classad.expression import compile_text
from pyschedd.common.constants import SLOTLESS_UNIVERSES
from pyschedd.eventlog.events import Event
from pyschedd.queue import cron_jobs, lifecycle_attributes, run_accounting
from pyschedd.queue.access import DAEMON_CALLER
from pyschedd.queue.dependent_removal import DependentRemovals
from pyschedd.queue.evaluation import Row
from pyschedd.queue.schema import (
    ACTIVE,
    DEFERRED_EVENTS,
    FINISHED,
    LOGGING_SUPPRESSED,
    RUN,
    STOP,
    Selection,
    Status,
    get_status_mask,
)
from pyschedd.queue.transaction import Change, Changes, RunAction, RunCommand, Transaction
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell
from pyschedd_storage.masks import Mask


class Trigger(enum.Enum):
    __hash__ = object.__hash__  # Enum's own is written in Python.

    HOLD = "hold"
    RELEASE = "release"
    REMOVE = "remove"
    FORCE_REMOVE = "force-remove"
    SUSPEND = "suspend"
    CONTINUE = "continue"
    VACATE = "vacate"
    VACATE_FAST = "vacate-fast"
    HOLD_AGAIN = "hold again"  # a user's hold replaces a policy's or a failure's
    # Only the daemon uses these.
    START = "start"
    SKIP = "skip"  # a no-op job completes without running
    PREEMPT = "preempt"  # by the slot or the daemon; also valid for a suspended job
    SLOT_HOLD = "expel"  # the slot's WANT_HOLD
    # A run has ended, and so there is nothing to stop.
    COMPLETE = "complete"
    REQUEUE = "requeue"
    UNDO_START = "recall"  # the start command was lost in a daemon restart
    FAIL = "fail"
    REMOTE_FAIL = "break"  # a failure on the execute side, not in the schedd
    REMOVE_AT_EXIT = "discard"  # a policy removes the job as it exits


class Outcome(enum.Enum):
    __hash__ = object.__hash__

    DONE = "done"
    ALREADY_DONE = "already-done"
    WRONG_STATUS = "wrong-status"
    DENIED = "denied"
    NOT_FOUND = "not-found"
    LIMIT_EXCEEDED = "limit-exceeded"  # SYSTEM_MAX_RELEASES


class Transition(NamedTuple):
    status: Status
    events: tuple[Event, ...] = ()
    command: RunAction | None = None
    policy_events: tuple[Event, ...] | None = None  # replaces `events` if a policy stops a job on a slot


def _build_transitions() -> dict[tuple[int, Trigger], Transition | Outcome]:
    idle, running, removed, completed, held, transferring, suspended = Status
    active = (running, transferring, suspended)
    on, log, do = Trigger, Event, RunAction
    remote_failure = (log.REMOTE_ERROR, log.EVICTED, log.HELD)
    # fmt: off
    return {
        (idle,      on.START):        Transition(running, (), do.START),
        (idle,      on.SKIP):         Transition(completed, (log.TERMINATED,)),
        (idle,      on.HOLD):         Transition(held, (log.HELD,)),
        (idle,      on.REMOVE):       Transition(removed, (log.ABORTED,)),

        (held,      on.RELEASE):      Transition(idle, (log.RELEASED,)),
        (held,      on.REMOVE):       Transition(removed, (log.ABORTED,)),
        (held,      on.SKIP):         Transition(completed, (log.TERMINATED,)),
        (held,      on.HOLD):         Outcome.ALREADY_DONE,
        (held,      on.HOLD_AGAIN):   Transition(held, (log.HELD,)),

        (running,   on.UNDO_START):   Transition(idle),
        (running,   on.SUSPEND):      Transition(suspended, (log.SUSPENDED,), do.SUSPEND),
        (running,   on.VACATE):       Transition(running, (), do.STOP),
        (running,   on.VACATE_FAST):  Transition(running, (), do.KILL),
        (suspended, on.CONTINUE):     Transition(running, (log.UNSUSPENDED,), do.RESUME),

        **{(status, trigger): transition for status in active for trigger, transition in {
            on.HOLD:            Transition(held, (log.EVICTED, log.HELD), do.STOP, (log.HELD,)),
            on.REMOVE:          Transition(removed, (log.EVICTED, log.ABORTED), do.STOP, (log.ABORTED,)),
            on.SLOT_HOLD:       Transition(held, remote_failure, do.STOP),
            on.PREEMPT:         Transition(status, (), do.STOP),
            on.COMPLETE:        Transition(completed, (log.TERMINATED,)),
            on.REQUEUE:         Transition(idle, (log.EVICTED,)),
            on.FAIL:            Transition(held, (log.HELD,)),
            on.REMOTE_FAIL:     Transition(held, remote_failure),
            on.REMOVE_AT_EXIT:  Transition(removed, (log.ABORTED,)),
        }.items()},

        (completed, on.REMOVE):       Transition(removed, (log.ABORTED,)),
        (completed, on.HOLD):         Outcome.DENIED,

        (removed,   on.FORCE_REMOVE): Transition(removed, (), do.KILL),
        (removed,   on.REMOVE):       Outcome.ALREADY_DONE,
        (removed,   on.HOLD):         Outcome.DENIED,
    }
    # fmt: on


TRANSITIONS = _build_transitions()

_CHANGES_BY_TRIGGER: dict[Trigger, Changes] = {
    Trigger.HOLD: lifecycle_attributes.HOLD,
    Trigger.HOLD_AGAIN: lifecycle_attributes.HOLD,
    Trigger.SLOT_HOLD: lifecycle_attributes.HOLD,
    Trigger.FAIL: lifecycle_attributes.HOLD,
    Trigger.REMOTE_FAIL: lifecycle_attributes.HOLD,
    Trigger.RELEASE: lifecycle_attributes.RELEASE,
    Trigger.REMOVE: lifecycle_attributes.REMOVE,
    Trigger.SUSPEND: lifecycle_attributes.SUSPEND,
    Trigger.CONTINUE: lifecycle_attributes.CONTINUE,
    Trigger.START: lifecycle_attributes.START,
    Trigger.COMPLETE: lifecycle_attributes.COMPLETE,
    Trigger.REQUEUE: lifecycle_attributes.REQUEUE,
}
_LEAVE_JOB_IN_QUEUE = compile_text("LeaveJobInQueue")


def get_outcome(status: int, trigger: Trigger) -> Outcome:
    transition = TRANSITIONS.get((status, trigger), Outcome.WRONG_STATUS)
    return transition if isinstance(transition, Outcome) else Outcome.DONE


def apply_trigger(
    txn: Transaction,
    selection: Selection,
    trigger: Trigger,
    changes: Mapping[str, Change] = {},
    event_attributes: Mapping[str, Cell] = {},
) -> Counter[Outcome]:
    """Apply `trigger` to each job that has a transition for it.

    `changes` update the jobs, and `event_attributes` their events.
    """
    if trigger is not Trigger.REMOVE:
        return _apply_transitions(txn, selection, trigger, changes, event_attributes)
    dependents = DependentRemovals()
    dependents.add_removed_jobs(selection)
    outcomes = _apply_transitions(txn, selection, trigger, changes, event_attributes)
    while dependents.pending:
        jobs, reason = dependents.pending.pop()
        for block, mask in jobs.select_unmaterialized(txn.unmaterialized, DAEMON_CALLER, txn.now):
            txn.unmaterialized.replace_block(block, block.drop_rows(mask))
        selection = jobs.select_jobs(txn.jobs, txn.now)
        dependents.add_removed_jobs(selection)
        _apply_transitions(txn, selection, trigger, {"RemoveReason": reason}, {})
    return outcomes


def _apply_transitions(
    txn: Transaction,
    selection: Selection,
    trigger: Trigger,
    changes: Changes,
    event_attributes: Mapping[str, Cell],
) -> Counter[Outcome]:
    outcomes: Counter[Outcome] = Counter()
    changes = {**_CHANGES_BY_TRIGGER.get(trigger, {}), **changes}
    for block, mask in selection:
        transitions: list[tuple[int, Transition, Mask]] = []
        for status, rows in _split_by_status(block, mask):
            outcome = get_outcome(status, trigger)
            outcomes[outcome] = outcomes.get(outcome, 0) + rows.count(1)
            if isinstance(transition := TRANSITIONS.get((status, trigger)), Transition):
                transitions += [
                    (status, *variant) for variant in _split_transition(transition, block, rows, changes)
                ]
        changed_mask = bytes(block.size)
        for status, transition, rows in transitions:
            block = _apply_transition(txn, block, rows, status, transition, changes, event_attributes)
            changed_mask = masks.union_masks(changed_mask, rows)
        if trigger is Trigger.FORCE_REMOVE and transitions:
            txn.move_to_history(
                txn.update_jobs(block, changed_mask, dict.fromkeys((RUN, STOP, LOGGING_SUPPRESSED))),
                changed_mask,
            )
        elif any(transition.status in FINISHED for _, transition, _ in transitions):
            archive_finished_jobs(txn, block, changed_mask)
    return outcomes


def _split_by_status(block: Block, mask: Mask) -> list[tuple[int, Mask]]:
    """Return each status that occurs in `mask` with its rows, in ascending order."""
    column: Any = block.get_column("jobstatus")
    if (row := masks.find_single_row(mask)) is not None:
        return [(column.get_cell(row), mask)]
    return [
        (status, rows)
        for status in sorted(column.get_values())
        if 1 in (rows := masks.intersect_masks(mask, get_status_mask(block, (status,))))
    ]


def _split_transition(
    transition: Transition, block: Block, mask: Mask, changes: Changes
) -> list[tuple[Transition, Mask]]:
    if transition.policy_events is None or lifecycle_attributes.POLICY_SOURCE not in changes:
        return [(transition, mask)]
    slotless = block.get_column("jobuniverse").find_matching_rows(SLOTLESS_UNIVERSES.__contains__)
    on_slots = transition._replace(events=transition.policy_events), masks.subtract_mask(mask, slotless)
    return [
        variant
        for variant in (on_slots, (transition, masks.intersect_masks(mask, slotless)))
        if 1 in variant[1]
    ]


def log_deferred_events(txn: Transaction, block: Block, mask: Mask) -> Block:
    deferred_column = block.get_column(DEFERRED_EVENTS)
    deferred_mask = masks.intersect_masks(mask, deferred_column.find_present_rows())
    if 1 not in deferred_mask:
        return block
    for event_numbers in deferred_column.select_rows(deferred_mask).get_values():
        for number in str(event_numbers).split():
            txn.log_event(
                Event(int(number)),
                block,
                masks.intersect_masks(
                    deferred_mask, deferred_column.find_matching_rows({event_numbers}.__contains__)
                ),
            )
    return txn.update_jobs(block, deferred_mask, {DEFERRED_EVENTS: None})


def archive_finished_jobs(txn: Transaction, block: Block, mask: Mask) -> None:
    """Move the finished jobs in `mask` to the history, unless leave_in_queue retains them."""
    finished = masks.intersect_masks(mask, get_status_mask(block, FINISHED))
    if 1 in finished and block.has_attribute(RUN):
        finished = masks.subtract_mask(finished, block.get_column(RUN).find_present_rows())
    if 1 in finished:
        finished = masks.subtract_mask(
            finished, txn.evaluators.filter_mask(_LEAVE_JOB_IN_QUEUE, block, finished)
        )
    if 1 in finished:
        txn.move_to_history(block, finished)


def enqueue_run_commands(txn: Transaction, command: RunAction, block: Block, mask: Mask) -> None:
    rows = masks.to_rows(mask)
    for row, run in (
        zip(rows, block.get_column(RUN).get_cells_at(rows), strict=True) if block.has_attribute(RUN) else ()
    ):
        if isinstance(run, int):
            txn.run_commands.append(RunCommand(command, run, Row(block, row)))


def _apply_transition(
    txn: Transaction,
    block: Block,
    mask: Mask,
    status: int,
    transition: Transition,
    changes: Changes,
    event_attributes: Mapping[str, Cell],
) -> Block:
    if block.has_attribute(DEFERRED_EVENTS) and 1 in (
        deferred_mask := masks.intersect_masks(mask, block.get_column(DEFERRED_EVENTS).find_present_rows())
    ):
        block = log_deferred_events(
            txn, txn.update_jobs(block, deferred_mask, {LOGGING_SUPPRESSED: True}), deferred_mask
        )
    if transition.status != status:
        status_changes = {"JobStatus": int(transition.status), "LastJobStatus": status}
        changes = {**status_changes, "EnteredCurrentStatus": int(txn.now), **changes}
    if transition.status is Status.IDLE:
        changes = {**changes, **cron_jobs.build_deferral_changes(block, txn.now)}
    elif transition.status is Status.COMPLETED and status in ACTIVE:
        changes = {**changes, **run_accounting.COMPLETION.compute_changes(block, mask)}
    if transition.command in (RunAction.STOP, RunAction.KILL):
        changes = {**changes, STOP: "fast" if transition.command is RunAction.KILL else "soft"}
    block = txn.update_jobs(block, mask, changes)
    if transition.command:
        enqueue_run_commands(txn, transition.command, block, mask)
    elif transition.status is Status.REMOVED and block.has_attribute(RUN):
        # A held job's run may still be in its grace period, which a removal shortens.
        enqueue_run_commands(txn, RunAction.STOP, block, mask)
    terminating = (
        bytes(block.size)
        if transition.status in ACTIVE or not block.has_attribute(RUN)
        else masks.intersect_masks(mask, block.get_column(RUN).find_present_rows())
    )
    if 1 in terminating and transition.events:
        block = txn.update_jobs(
            block, terminating, {DEFERRED_EVENTS: " ".join(str(event.value) for event in transition.events)}
        )
    for event in transition.events:
        txn.log_event(event, block, masks.subtract_mask(mask, terminating), event_attributes)
    return block
