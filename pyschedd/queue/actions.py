"""User actions on jobs: hold, release, remove, suspend, continue and vacate."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyschedd.common.constants import SLOTLESS_UNIVERSES, HoldCode
from pyschedd.common.errors import RefusedError
from pyschedd.queue import late_materialization, lifecycle_attributes, states
from pyschedd.queue.access import Caller
from pyschedd.queue.schema import Selection, Status, encode_job_key, get_status_mask
from pyschedd.queue.selection import Selector, get_selection_keys, locate_jobs
from pyschedd.queue.states import Outcome, Trigger
from pyschedd.queue.transaction import Changes, Transaction
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask

# For each action: the command that HTCondor names when no reason is given, and the reason's attribute.
ACTIONS = {
    Trigger.HOLD: ("condor_hold", "HoldReason"),
    Trigger.RELEASE: ("condor_release", "ReleaseReason"),
    Trigger.REMOVE: ("condor_rm", "RemoveReason"),
    Trigger.FORCE_REMOVE: ("condor_rm", "RemoveReason"),
    Trigger.SUSPEND: ("condor_suspend", "SuspendReason"),
    Trigger.CONTINUE: ("condor_continue", "ContinueReason"),
    Trigger.VACATE: ("condor_vacate_job", "VacateReason"),
    Trigger.VACATE_FAST: ("condor_vacate_job", "VacateReason"),
}
_ACTION_BY_NAME = {action.value: action for action in ACTIONS}
_USER_VACATE = 1004
_IRREPLACEABLE_HOLD_CODES = (HoldCode.USER_REQUEST, HoldCode.SPOOLING_INPUT)


class ActionResult(NamedTuple):
    totals: Counter[Outcome]
    jobs: list[tuple[str, Outcome, int | None]]  # for each job that was named: id, outcome, status before
    queue_size: int


def parse_action(name: str) -> Trigger:
    action = _ACTION_BY_NAME.get(name)
    if action is None:
        valid_names = ", ".join(action.value for action in ACTIONS)
        raise RefusedError("invalid", f"there is no action '{name}'; there are: {valid_names}")
    return action


def apply_action(
    txn: Transaction,
    caller: Caller,
    action: Trigger,
    jobs: Selector,
    reason: str = "",
    subcode: int = 0,
    max_releases: int = -1,
) -> ActionResult:
    queue_size = txn.jobs.count_rows()
    selected = dict(jobs.select_jobs(txn.jobs, txn.now))
    allowed = {block: caller.filter_modifiable(block, mask) for block, mask in selected.items()}
    limited_masks = find_release_limited(caller, action, allowed.items(), max_releases)
    job_outcomes = list(_predict_outcomes(txn, action, jobs, selected, allowed, limited_masks))
    regular, rehold_keys, skipped_masks = _partition_jobs(action, allowed, limited_masks)
    changes = build_reason_changes(caller, action, reason, subcode)
    totals = states.apply_trigger(txn, regular, action, changes)
    if rehold_keys:
        totals += states.apply_trigger(txn, locate_jobs(txn.jobs, rehold_keys), Trigger.HOLD_AGAIN, changes)
    if late_materialization.apply_to_unmaterialized(txn, caller, action, jobs) and not totals[Outcome.DONE]:
        totals[Outcome.DONE] = 1  # the cluster itself, which has no materialized job
    if skipped_masks:
        totals[Outcome.WRONG_STATUS] += sum(mask.count(1) for mask in skipped_masks.values())
    if limited_masks:
        totals[Outcome.LIMIT_EXCEEDED] = sum(mask.count(1) for mask in limited_masks.values())
    if action is Trigger.SUSPEND:  # As in HTCondor, a skipped job that is named by its id counts as done.
        skipped_keys = set(get_selection_keys(skipped_masks.items()))
        named_ids = (jobs.ids[text] for text, outcome, _ in job_outcomes if outcome is Outcome.DONE)
        count = len(
            skipped_keys.intersection(encode_job_key(cluster, proc or 0) for cluster, proc in named_ids)
        )
        totals.update({Outcome.DONE: count, Outcome.WRONG_STATUS: -count})
    if allowed != selected:
        totals[Outcome.DENIED] += sum(
            mask.count(1) - allowed[block].count(1) for block, mask in selected.items()
        )
    for _, outcome, _ in job_outcomes:
        if outcome is Outcome.NOT_FOUND:
            totals[outcome] += 1
    return ActionResult(+totals if 0 in totals.values() else totals, job_outcomes, queue_size)


def _partition_jobs(
    action: Trigger, allowed: dict[Block, Mask], limited_masks: dict[Block, Mask]
) -> tuple[Selection, list[int], dict[Block, Mask]]:
    """Return the `allowed` jobs to which `action` applies, the keys to hold again, and the jobs to skip."""
    regular, rehold_keys, skipped_masks = [], [], {}
    for block, mask in allowed.items():
        if action is Trigger.HOLD and 1 in masks.intersect_masks(
            mask, get_status_mask(block, (Status.HELD,))
        ):
            rehold = masks.intersect_masks(mask, _get_rehold_mask(action, block))
            rehold_keys += get_selection_keys([(block, rehold)])
            mask = masks.subtract_mask(mask, rehold)
        elif action in (Trigger.SUSPEND, Trigger.RELEASE):
            skipped_masks[block] = masks.intersect_masks(mask, _get_skipped_mask(action, block))
            mask = masks.subtract_mask(mask, skipped_masks[block])
            mask = masks.subtract_mask(mask, limited_masks.get(block, b""))
        if 1 in mask:
            regular.append((block, mask))
    return regular, rehold_keys, skipped_masks


def find_release_limited(
    caller: Caller, action: Trigger, selection: Iterable[tuple[Block, Mask]], max_releases: int
) -> dict[Block, Mask]:
    """Return the jobs of `selection` that `action` would release more than `max_releases` times.

    There is no limit for a super user, or if `max_releases` is negative.
    """
    if max_releases < 0 or action is not Trigger.RELEASE or caller.is_super:
        return {}
    limited_masks = {}
    for block, mask in selection:
        held = masks.intersect_masks(mask, get_status_mask(block, (Status.HELD,)))
        over_limit = block.get_column("numholds").find_matching_rows(
            lambda count: isinstance(count, int) and count > max_releases
        )
        limited_masks[block] = masks.intersect_masks(
            masks.subtract_mask(held, _get_awaiting_input_mask(action, block)), over_limit
        )
    return limited_masks


def predict_action(
    txn: Transaction, caller: Caller, action: Trigger, jobs: Selector, max_releases: int = -1
) -> ActionResult | None:
    """Return what `apply_action` would, without the cost of the change.

    Return None unless `jobs` names single jobs, each once.
    """
    job_ids = jobs.ids.values()
    if jobs.matches_any_id or len({job for job in job_ids if job[1] is not None}) < len(job_ids):
        return None
    selected = dict(jobs.select_jobs(txn.jobs, txn.now))
    allowed = {block: caller.filter_modifiable(block, mask) for block, mask in selected.items()}
    limited_masks = find_release_limited(caller, action, allowed.items(), max_releases)
    job_outcomes = list(_predict_outcomes(txn, action, jobs, selected, allowed, limited_masks))
    return ActionResult(
        Counter(outcome for _, outcome, _ in job_outcomes), job_outcomes, txn.jobs.count_rows()
    )


def _predict_outcomes(
    txn: Transaction,
    action: Trigger,
    jobs: Selector,
    selected: dict[Block, Mask],
    allowed: dict[Block, Mask],
    limited_masks: dict[Block, Mask],
) -> Iterator[tuple[str, Outcome, int | None]]:
    for job_id, (cluster, proc) in jobs.ids.items():
        if proc is None:
            continue
        block, row = txn.jobs.find_row(encode_job_key(cluster, proc)) or (None, 0)
        if block not in selected or not selected[block][row]:
            yield job_id, Outcome.NOT_FOUND, None
            continue
        status = block.get_cell("jobstatus", row)
        assert isinstance(status, int)
        is_rehold = status == Status.HELD and _get_rehold_mask(action, block)[row]
        trigger = Trigger.HOLD_AGAIN if is_rehold else action
        is_skipped = _get_awaiting_input_mask(action, block)[row]
        outcome = Outcome.WRONG_STATUS if is_skipped else states.get_outcome(status, trigger)
        if block in limited_masks and limited_masks[block][row]:
            outcome = Outcome.LIMIT_EXCEEDED
        yield job_id, outcome if allowed[block][row] else Outcome.DENIED, status


def _get_rehold_mask(action: Trigger, block: Block) -> Mask:
    if action is not Trigger.HOLD:
        return bytes(block.size)
    irreplaceable = block.get_column("holdreasoncode").find_matching_rows(
        _IRREPLACEABLE_HOLD_CODES.__contains__
    )
    return masks.subtract_mask(get_status_mask(block, (Status.HELD,)), irreplaceable)


def _get_skipped_mask(action: Trigger, block: Block) -> Mask:
    """Return the jobs that `action` leaves unchanged, whatever their status."""
    if action is Trigger.SUSPEND:
        return block.get_column("jobuniverse").find_matching_rows(SLOTLESS_UNIVERSES.__contains__)
    return _get_awaiting_input_mask(action, block)


def _get_awaiting_input_mask(action: Trigger, block: Block) -> Mask:
    """Return the jobs that `action` must not release, because their input is still being spooled."""
    if action is not Trigger.RELEASE:
        return bytes(block.size)
    return block.get_column("holdreasoncode").find_matching_rows(lambda code: code == HoldCode.SPOOLING_INPUT)


def build_reason_changes(caller: Caller, action: Trigger, reason: str, subcode: int = 0) -> Changes:
    command, attribute = ACTIONS[action]
    reason = f"{reason or f'via {command}'} (by user {caller.name})"
    if action is Trigger.HOLD:
        return lifecycle_attributes.build_hold_changes(reason, HoldCode.USER_REQUEST, subcode)
    if attribute == "VacateReason":
        return lifecycle_attributes.build_vacate_changes(reason, _USER_VACATE)
    return {attribute: reason}
