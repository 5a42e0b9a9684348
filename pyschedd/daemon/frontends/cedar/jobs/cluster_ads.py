"""Builds cluster ads on demand from their jobs. HTCondor stores them, but pyschedd does not."""

from collections.abc import Iterator

from pyschedd.queue import job_counts, late_materialization
from pyschedd.queue.access import Caller
from pyschedd.queue.projection import add_frame_attribute, get_full_ad
from pyschedd.queue.schema import (
    JOBS_TABLE,
    PAUSED,
    UNMATERIALIZED_TABLE,
    Status,
    decode_job_key,
    get_cluster_key_range,
)
from pyschedd_protocol.ad_frame import Cell, Frame
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask
from pyschedd_storage.store import Snapshot
from pyschedd_storage.table import Table

NEXT_PROC_ATTRIBUTE = "JobMaterializeNextProcId"
_PER_JOB_ATTRIBUTES = frozenset({"procid", "jobstatus", "globaljobid", "lastjobstatus"})
_RUNNING, _PAUSED, _NO_MORE_ITEMS = range(3)


def iter_cluster_ads(snapshot: Snapshot, viewer: Caller) -> Iterator[dict[str, Cell]]:
    blocks = [block for table in snapshot.tables.values() for block in table.blocks]
    numbers = {number for block in blocks for number in block.get_column("clusterid").get_values()}
    for number in sorted(number for number in numbers if isinstance(number, int)):
        if ad := build_cluster_ad(snapshot.tables[JOBS_TABLE], snapshot, number, viewer):
            yield ad


def build_cluster_ad(jobs: Table, snapshot: Snapshot, cluster: int, viewer: Caller) -> dict[str, Cell] | None:
    queued_ranges = list(jobs.iter_key_range(*get_cluster_key_range(cluster)))
    unmaterialized = next(
        snapshot.tables[UNMATERIALIZED_TABLE].iter_key_range(*get_cluster_key_range(cluster)), None
    )
    if not (first := queued_ranges[0] if queued_ranges else unmaterialized):
        return None
    block, row = viewer.redact_block(first[0]), first[1]
    ad = {
        name: cell
        for name, cell in get_full_ad(block, row).items()
        if name.lower() not in _PER_JOB_ATTRIBUTES
    }
    counts = job_counts.sum_counts(
        job_counts.count_selected(block, masks.from_range(start, stop, block.size))
        for block, start, stop in queued_ranges
    )
    ad |= {
        "MyType": "Cluster",
        "ClusterSize": sum(counts),
        "JobsPresent": sum(counts),
        "JobsIdle": counts[Status.IDLE],
        "JobsRunning": counts[Status.RUNNING] + counts[Status.TRANSFERRING_OUTPUT],
        "JobsHeld": counts[Status.HELD],
    }
    if late_materialization.uses_late_materialization(block):
        mode = (
            _NO_MORE_ITEMS
            if not unmaterialized
            else _PAUSED
            if unmaterialized[0].get_cell(PAUSED, unmaterialized[1])
            else _RUNNING
        )
        ad[NEXT_PROC_ATTRIBUTE] = _get_next_proc(snapshot, cluster, ad.get("TotalSubmitProcs"))
        # Clients recognize a factory by this attribute, but there is no digest file.
        ad |= {"JobMaterializeDigestFile": "", "JobFactoryPaused": mode}
    return ad


def add_next_proc_column(frame: Frame, snapshot: Snapshot, block: Block, mask: Mask) -> None:
    """Add the next proc id to be materialized to `frame`. condor_q computes the number of completed jobs
    from it.
    """
    rows = masks.to_rows(mask)
    cells: list[Cell] = [None] * len(rows)
    for index, row in enumerate(rows):
        if block.get_cell("jobmaterializelimit", row) is not None:
            cells[index] = _get_next_proc(
                snapshot, decode_job_key(block.keys[row])[0], block.get_cell("totalsubmitprocs", row)
            )
    add_frame_attribute(frame, NEXT_PROC_ATTRIBUTE, cells)


def _get_next_proc(snapshot: Snapshot, cluster: int, total: Cell) -> Cell:
    unmaterialized = next(
        snapshot.tables[UNMATERIALIZED_TABLE].iter_key_range(*get_cluster_key_range(cluster)), None
    )
    return decode_job_key(unmaterialized[0].keys[unmaterialized[1]])[1] if unmaterialized else total
