"""Late materialization: jobs beyond max_idle or max_materialize wait, fully built, in a separate table."""

import math
from collections.abc import Mapping

from pyschedd.classad.expression import evaluate_attribute
from pyschedd.eventlog.events import Event
from pyschedd.queue import factory_events
from pyschedd.queue.access import Caller
from pyschedd.queue.schema import PAUSED, Status, count_by_status, decode_job_key, get_cluster_key_range
from pyschedd.queue.selection import Selector
from pyschedd.queue.states import Trigger
from pyschedd.queue.transaction import JobChange, Transaction
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell

_MAX_JOBS_ATTRIBUTE = "jobmaterializelimit"
_MAX_IDLE_ATTRIBUTE = "jobmaterializemaxidle"


def uses_late_materialization(block: Block) -> bool:
    return block.has_attribute(_MAX_JOBS_ATTRIBUTE) or block.has_attribute(_MAX_IDLE_ATTRIBUTE)


def apply_to_unmaterialized(txn: Transaction, caller: Caller, action: Trigger, jobs: Selector) -> bool:
    """Apply `action` to unmaterialized jobs, and return whether any changed.

    Hold pauses, and remove ends, a factory.
    """
    if action not in (Trigger.HOLD, Trigger.RELEASE, Trigger.REMOVE):
        return False
    changed = []
    first_jobs: dict[int, Block] = {}  # by cluster
    for block, mask in jobs.select_unmaterialized(txn.unmaterialized, caller, txn.now):
        paused = block.get_column(PAUSED).find_present_rows()
        if action is Trigger.REMOVE:
            txn.unmaterialized.replace_block(block, block.drop_rows(mask))
        elif 1 in (
            masks.subtract_mask(mask, paused)
            if action is Trigger.HOLD
            else masks.intersect_masks(mask, paused)
        ):
            txn.unmaterialized.replace_block(
                block, block.with_changes({PAUSED: action is Trigger.HOLD or None}, mask)
            )
        else:
            continue
        changed.append(block)
        first_jobs = dict(factory_events.split_clusters(block, mask)) | first_jobs
    if action is Trigger.REMOVE:
        factory_events.record_removals(txn, first_jobs)
    else:
        for _, job in sorted(first_jobs.items()):
            event = Event.FACTORY_PAUSED if action is Trigger.HOLD else Event.FACTORY_RESUMED
            reason = f"via condor_{action.value} (by user {caller.name})"
            factory_events.log_cluster_event(txn, event, job, {"#reason": reason})
    for block in changed:
        materialize_block_clusters(txn, block)
    return bool(changed)


def materialize_jobs(txn: Transaction, changes: list[JobChange]) -> None:
    """Materialize jobs in the clusters for which `changes` may have freed capacity."""
    if txn.unmaterialized.blocks:
        for block in dict.fromkeys(change.block for change in changes):
            materialize_block_clusters(txn, block)
    former_jobs: dict[int, Block] = {}  # by cluster
    for block, mask, left_queue in changes:
        if left_queue and uses_late_materialization(block):
            limits = (block.get_column(name) for name in (_MAX_JOBS_ATTRIBUTE, _MAX_IDLE_ATTRIBUTE))
            factory_rows = masks.union_masks(*(column.find_present_rows() for column in limits))
            former_jobs.update(
                factory_events.split_clusters(block, masks.intersect_masks(mask, factory_rows))
            )
    if former_jobs:
        factory_events.log_finished_clusters(txn, former_jobs)


def materialize_block_clusters(txn: Transaction, block: Block) -> None:
    low, high = (
        get_cluster_key_range(decode_job_key(block.keys[0])[0])[0],
        get_cluster_key_range(decode_job_key(block.keys[-1])[0])[1],
    )
    while span := next(txn.unmaterialized.iter_key_range(low, high), None):
        block, start, _ = span
        key_range = get_cluster_key_range(decode_job_key(block.keys[start])[0])
        _materialize_cluster(txn, key_range, _get_current_capacity(txn, key_range, block, start))
        low = key_range[1]


def _get_current_capacity(txn: Transaction, key_range: tuple[int, int], block: Block, row: int) -> float:
    job = block.get_row(row)
    if job.get(PAUSED):
        return 0
    job_count = waiting_count = 0
    for queued_block, start, stop in txn.jobs.iter_key_range(*key_range):
        counts = count_by_status(queued_block, masks.from_range(start, stop, queued_block.size))
        job_count += stop - start
        waiting_count += counts[Status.IDLE] + counts[Status.HELD]
    return compute_capacity(job, job_count, waiting_count, txn.now)


def compute_capacity(job: Mapping[str, Cell], job_count: int, waiting_count: int, now: float) -> float:
    """Return how many more jobs may materialize, with `job_count` queued and `waiting_count` idle or held."""
    max_jobs, max_idle = (
        evaluate_attribute(name, job, now=now) for name in (_MAX_JOBS_ATTRIBUTE, _MAX_IDLE_ATTRIBUTE)
    )
    return min(
        max_jobs - job_count if isinstance(max_jobs, int) else math.inf,
        max_idle - waiting_count if isinstance(max_idle, int) else math.inf,
    )


def _materialize_cluster(txn: Transaction, key_range: tuple[int, int], remaining: float) -> None:
    while remaining > 0 and (span := next(txn.unmaterialized.iter_key_range(*key_range), None)):
        block, start, stop = span
        mask = masks.from_range(start, int(min(stop, start + remaining)), block.size)
        txn.unmaterialized.replace_block(block, block.drop_rows(mask))
        if block.keys[start] == key_range[0]:
            factory_events.log_cluster_event(txn, Event.CLUSTER_SUBMIT, block.select_rows(mask))
        txn.add_jobs(
            block.select_rows(mask).with_changes(
                {"EnteredCurrentStatus": int(txn.now), "JobMaterializeDate": int(txn.now), PAUSED: None}
            )
        )
        remaining -= mask.count(1)
