"""Actions on jobs: hold, release, remove, suspend, continue and vacate."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from pyschedd.daemon.core.commit import WriteRequest
from pyschedd.daemon.service.preview import DryRunTransaction
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue import actions, late_materialization, validation
from pyschedd.queue.access import Caller
from pyschedd.queue.schema import format_job_id
from pyschedd.queue.selection import Selector, get_selection_keys
from pyschedd.queue.states import Outcome, Trigger
from pyschedd.queue.transaction import Transaction


@dataclass(frozen=True, slots=True)
class JobAction:
    caller: Caller
    trigger: Trigger
    jobs: Selector
    reason: str = ""
    subcode: int = 0
    factories: Selector | None = None  # clusters of which only the unmaterialized jobs are affected

    def __post_init__(self) -> None:
        validation.validate_cells("the reason", [self.reason, self.subcode])


class ActionPreview(NamedTuple):
    totals: Counter[Outcome]
    outcome_by_job: dict[str, Outcome]
    queue_size: int


async def commit_action(schedd: Schedd, action: JobAction) -> actions.ActionResult:
    return await schedd.writer.run_transaction(prepare_action(schedd, action).operation)


def prepare_action(schedd: Schedd, action: JobAction) -> WriteRequest[actions.ActionResult]:
    return WriteRequest(lambda txn: _apply_action(schedd, txn, action))


def preview_action(schedd: Schedd, action: JobAction, lists_matches: bool) -> ActionPreview:
    """Return what `action` would do now. Any thread may call this.

    A constraint ignores jobs whose status is wrong, and its matches are listed only with `lists_matches`.
    """
    txn, max_releases = DryRunTransaction(schedd), schedd.queue_config.max_releases
    result = (
        None
        if action.factories
        else actions.predict_action(txn, action.caller, action.trigger, action.jobs, max_releases)
    )
    result = result or _apply_action(schedd, txn.fork_transaction(), action)
    job_results = result.jobs
    if action.jobs.matches_any_id:
        del result.totals[Outcome.WRONG_STATUS]
    if action.jobs.matches_any_id and lists_matches:
        ids = [format_job_id(key) for key in get_selection_keys(action.jobs.scan_blocks(txn.jobs, txn.now))]
        job_results = _apply_action(schedd, txn, replace(action, jobs=Selector(ids))).jobs
        job_results = [job for job in job_results if job[1] is not Outcome.WRONG_STATUS]
    return ActionPreview(result.totals, {job: outcome for job, outcome, _ in job_results}, result.queue_size)


def _apply_action(schedd: Schedd, txn: Transaction, action: JobAction) -> actions.ActionResult:
    caller, trigger, factories = action.caller, action.trigger, action.factories
    result = actions.apply_action(
        txn, caller, trigger, action.jobs, action.reason, action.subcode, schedd.queue_config.max_releases
    )
    if factories and late_materialization.apply_to_unmaterialized(txn, caller, trigger, factories):
        result.totals[Outcome.DONE] += 1
    return result
