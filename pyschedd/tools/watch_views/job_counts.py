"""Job counts by batch and status, updated from the frames of a `watch` request."""

from collections.abc import Iterable

from pyschedd.common.constants import ACTIVE, HELD, IDLE
from pyschedd_protocol.ad_frame import Cell, Frame

_UNFINISHED = (IDLE, HELD, *ACTIVE)


class BatchCounts:
    """The counts of one row. `submitted` includes the jobs that max_idle has left unmaterialized."""

    __slots__ = ("counts", "first_cluster", "last_cluster", "name", "submitted")

    def __init__(self, name: str, cluster: int = 0) -> None:
        self.name = name
        self.counts = [0] * 8
        self.submitted = 0
        self.first_cluster = self.last_cluster = cluster

    def count_jobs(self, statuses: Iterable[int]) -> int:
        return sum(self.counts[status] for status in statuses)

    @property
    def is_active(self) -> bool:
        return any(self.counts[status] for status in _UNFINISHED)

    @property
    def total(self) -> int:
        return max(sum(self.counts), self.submitted if self.is_active else 0)


def merge_batches(name: str, batches: Iterable[BatchCounts]) -> BatchCounts:
    batches = list(batches)
    overall = BatchCounts(name)
    overall.counts = [*map(sum, zip(overall.counts, *(batch.counts for batch in batches), strict=True))]
    overall.submitted = sum(batch.total for batch in batches)
    return overall


class JobCounter:
    """Counts jobs by batch.

    `label` is the expression that names a job's batch. A cluster stays in the batch of its first job.
    """

    def __init__(self, label: str) -> None:
        self.values = ["ClusterId", "ProcId", "JobStatus", "TotalSubmitProcs", label]
        self.batches: dict[Cell, BatchCounts] = {}
        self.clusters: dict[int, tuple[BatchCounts, bytearray]] = {}  # with each job's status, or 0 if unseen

    def update_counts(self, frame: Frame, *, only_new: bool = False) -> None:
        """Count the jobs in `frame`. `only_new` skips known jobs: the history may be ahead of the watch."""
        for cluster, proc, status, size, label in zip(*map(frame.get_column, self.values), strict=True):
            assert isinstance(cluster, int) and isinstance(proc, int) and isinstance(status, int)
            batch, statuses = self.clusters.get(cluster) or self._add_cluster(cluster, size, label)
            if proc >= len(statuses):
                statuses += bytes(proc + 1 - len(statuses))
            if statuses[proc]:
                if only_new:
                    continue
                batch.counts[statuses[proc]] -= 1
            statuses[proc] = status
            batch.counts[status] += 1

    def _add_cluster(self, cluster: int, size: Cell, label: Cell) -> tuple[BatchCounts, bytearray]:
        batch = self.batches.get(label) or self.batches.setdefault(label, BatchCounts(str(label), cluster))
        batch.first_cluster, batch.last_cluster = (
            min(batch.first_cluster, cluster),
            max(batch.last_cluster, cluster),
        )
        batch.submitted += size if isinstance(size, int) else 0
        return self.clusters.setdefault(cluster, (batch, bytearray()))

    def get_incomplete_clusters(self) -> list[int]:
        """Return the clusters of which some jobs may have left the queue before the watch began."""
        return [
            cluster for cluster, (batch, _) in self.clusters.items() if batch.submitted > sum(batch.counts)
        ]
