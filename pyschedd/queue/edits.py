"""Edits the attributes of queued jobs."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyschedd.classad.cells import cell_to_text
from pyschedd.classad.expression import compile_cell
from pyschedd.common.cron import CRON_ATTRIBUTES
from pyschedd.common.errors import RefusedError
from pyschedd.eventlog.events import UPDATE_NAME, UPDATE_NEW_VALUE, UPDATE_OLD_VALUE, Event
from pyschedd.queue import actions, cron_jobs, late_materialization, states, validation
from pyschedd.queue.access import Caller
from pyschedd.queue.config import QueueConfig
from pyschedd.queue.provenance.origins import Origin
from pyschedd.queue.provenance.recorder import add_provenance
from pyschedd.queue.schema import Selection, Status
from pyschedd.queue.selection import Selector, get_selection_keys, locate_jobs
from pyschedd.queue.states import Trigger
from pyschedd.queue.transaction import Change, Transaction
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask

# Setting JobStatus maps to an action, so that it cannot bypass the transition table.
_ACTION_BY_STATUS: dict[Cell, Trigger] = {
    Status.IDLE: Trigger.RELEASE,
    Status.REMOVED: Trigger.REMOVE,
    Status.HELD: Trigger.HOLD,
}


@dataclass(frozen=True, slots=True)
class EditRequest:
    jobs: Selector
    cells: Mapping[str, Cell]  # None deletes
    evaluate: bool = False  # each job gets the expression's value, and not the expression
    dry_run: bool = False
    logs_updates: bool = False  # an event for each attribute, as after condor_prio


def edit_jobs(txn: Transaction, caller: Caller, queue_config: QueueConfig, request: EditRequest) -> int:
    """Apply `request` to all the selected jobs or to none, and return their count."""
    changes, action = _validate_edit(caller, queue_config, request)
    selection = _filter_editable(caller, request.jobs, request.jobs.select_jobs(txn.jobs, txn.now))
    unmaterialized = request.jobs.select_unmaterialized(txn.unmaterialized, caller, txn.now)
    if action:
        limited_masks = actions.find_release_limited(caller, action, selection, queue_config.max_releases)
        if any(1 in mask for mask in limited_masks.values()):
            raise RefusedError("denied", "a job cannot be released again: it has reached SYSTEM_MAX_RELEASES")
    if not request.dry_run:
        origin = Origin("edit", name=caller.name, time=int(txn.now))
        for block, mask in unmaterialized:
            recorded_changes = add_provenance(block, txn.resolve_changes(block, mask, changes), origin)
            txn.unmaterialized.replace_block(block, block.with_changes(recorded_changes, mask))
        for block, mask in selection:
            recorded_changes = add_provenance(block, txn.resolve_changes(block, mask, changes), origin)
            old_block, block = block, txn.update_jobs(block, mask, recorded_changes)
            for name in changes if request.logs_updates else ():
                _log_update(txn, name, old_block, block, mask)
            if any(name.lower() in CRON_ATTRIBUTES for name in changes):
                cron_jobs.check_schedules(block.select_rows(mask))
                block = txn.update_jobs(block, mask, cron_jobs.build_deferral_changes(block, txn.now))
            states.archive_finished_jobs(txn, block, mask)
        if action:
            reason_changes = actions.build_reason_changes(caller, action, "via condor_qedit")
            states.apply_trigger(
                txn, locate_jobs(txn.jobs, get_selection_keys(selection)), action, reason_changes
            )
            late_materialization.apply_to_unmaterialized(txn, caller, action, request.jobs)
        for block, _ in unmaterialized:
            late_materialization.materialize_block_clusters(txn, block)
        caller.check_memory_quota(txn.jobs, txn.unmaterialized)
    # A cluster counts as one even if it has no materialized job.
    return sum(mask.count(1) for _, mask in selection) or int(bool(unmaterialized))


def _log_update(txn: Transaction, name: str, old_block: Block, block: Block, mask: Mask) -> None:
    old_texts, new_texts = (_format_cells(version.get_column(name.lower())) for version in (old_block, block))
    block = block.with_changes({UPDATE_NAME: name, UPDATE_OLD_VALUE: old_texts, UPDATE_NEW_VALUE: new_texts})
    txn.log_event(Event.ATTRIBUTE_UPDATE, block, mask)


def _format_cells(column: Column) -> Column:
    return column.replace_values(
        [None if cell is None else cell_to_text(cell) for cell in column.get_values()]
    )


def _validate_edit(
    caller: Caller, queue_config: QueueConfig, request: EditRequest
) -> tuple[dict[str, Change], Trigger | None]:
    changes: dict[str, Change] = {}
    action = None
    for name, cell in queue_config.rounding.round_cells(request.cells).items():
        lower, cell = validation.validate_attribute_name(name).lower(), validation.validate_cell(name, cell)
        if lower in queue_config.immutable:
            raise RefusedError(
                "immutable", f"{name} cannot be changed once a job is submitted", attribute=name
            )
        if lower in queue_config.secure:
            raise validation.make_secure_attribute_error(name)
        if lower in queue_config.protected and not caller.is_super:
            raise RefusedError("protected", f"only a queue super user may change {name}", attribute=name)
        if lower != "jobstatus":
            changes[name] = compile_cell(cell) if request.evaluate and isinstance(cell, bytes) else cell
        elif not (action := _ACTION_BY_STATUS.get(cell)):
            raise RefusedError("invalid", "JobStatus can be set only to 1, 3 or 5", attribute=name)
    return changes, action


def _filter_editable(caller: Caller, jobs: Selector, selection: Selection) -> Selection:
    """Return the jobs of `selection` that `caller` may edit. Naming another user's job is an error."""
    allowed = [(block, caller.filter_modifiable(block, mask)) for block, mask in selection]
    if not jobs.matches_any_id and allowed != selection:
        raise RefusedError("denied", f"{caller.name} may not change other users' jobs")
    return [(block, mask) for block, mask in allowed if 1 in mask]
