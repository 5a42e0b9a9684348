"""Logs the events of a late-materializing cluster as a whole. Their ProcId is -1."""

from collections.abc import Iterator, Mapping

from pyschedd.eventlog.events import Event, get_distinct_values
from pyschedd.queue.schema import decode_job_key, get_cluster_key_range
from pyschedd.queue.transaction import Transaction
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell
from pyschedd_storage.masks import Mask

_MATERIALIZED_COUNT = "#materialized"  # in the remaining jobs of a factory that was removed


def log_cluster_event(txn: Transaction, event: Event, job: Block, details: Mapping[str, Cell] = {}) -> None:
    """Log `event` for the cluster of the first job in `job`."""
    txn.log_event(event, job, masks.from_rows([0], job.size), {"ProcId": -1, **details})


def split_clusters(block: Block, mask: Mask) -> Iterator[tuple[int, Block]]:
    """Yield each cluster in `mask`, with a block of its first job there."""
    first_rows = {decode_job_key(block.keys[row])[0]: row for row in reversed(masks.to_rows(mask))}
    for cluster, row in sorted(first_rows.items()):
        yield cluster, block.select_rows(masks.from_rows([row], block.size))


def record_removals(txn: Transaction, next_jobs: Mapping[int, Block]) -> None:
    """Record that the factory of each cluster was removed before it materialized its job in `next_jobs`."""
    marked_jobs = {}
    for cluster, job in next_jobs.items():
        changes = {_MATERIALIZED_COUNT: decode_job_key(job.keys[0])[1]}
        for block, start, stop in list(txn.jobs.iter_key_range(*get_cluster_key_range(cluster))):
            txn.update_jobs(block, masks.from_range(start, stop, block.size), changes)
        marked_jobs[cluster] = job.with_changes(changes)
    log_finished_clusters(txn, marked_jobs)


def log_finished_clusters(txn: Transaction, jobs: Mapping[int, Block]) -> None:
    """Log the removal of the clusters that have no jobs left. `jobs` has one former job of each cluster."""
    finished = {
        cluster
        for cluster in jobs
        if not any(
            next(table.iter_key_range(*get_cluster_key_range(cluster)), None)
            for table in (txn.jobs, txn.unmaterialized)
        )
    }
    # A transaction may process the same changes more than once.
    for entry in txn.entries if finished else ():
        if entry.event is Event.CLUSTER_REMOVED:
            finished -= get_distinct_values(entry.jobs, "ClusterId")
    for cluster in sorted(finished):
        count, total = (jobs[cluster].get_cell(name, 0) for name in (_MATERIALIZED_COUNT, "totalsubmitprocs"))
        details = {"#count": total if count is None else count, "#complete": count is None}
        log_cluster_event(txn, Event.CLUSTER_REMOVED, jobs[cluster], details)
