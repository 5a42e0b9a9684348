"""A qmgmt client's open transaction. It is held by the connection, and applied to the queue atomically."""

import trio

from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.daemon.frontends.cedar.jobs.staged_cluster import (
    CLUSTER_AD_PROC,
    StagedCluster,
    make_job_not_found_error,
)
from pyschedd.daemon.service.job_edits import EditTarget, PendingEdits
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.daemon.service.submission import MAX_CLUSTERS, Submission, compute_job_limit
from pyschedd.queue.access import Caller
from pyschedd.queue.admission import make_job_limit_error
from pyschedd_protocol.ad_frame import Cell
from pyschedd_protocol.batch import Batch

_ENTRY_OVERHEAD_BYTES = 100
_MAX_INLINE_JOBS, _MAX_INLINE_BYTES = 8, 1 << 15


class QmgmtTransaction:
    """Staged clusters and edits.

    `deferred_error` is the first error of an unacknowledged call, reported at the commit.
    """

    def __init__(self, schedd: Schedd, caller: Caller) -> None:
        self.clusters: dict[int, StagedCluster] = {}
        self.edits = PendingEdits(schedd, caller)
        self.deferred_error: PyscheddError | None = None
        self._schedd = schedd
        self._caller = caller
        self._job_count = 0
        self._memory_bytes = 0
        self._job_limit: tuple[int, str] | None = None

    def charge_memory(self, size: int) -> None:
        """Count `size` more bytes against the memory quota of the transaction's user."""
        self._memory_bytes += size + _ENTRY_OVERHEAD_BYTES
        if self._caller.memory_usage:
            self._caller.charge_received_bytes(self, self._memory_bytes)

    def add_cluster(self, number: int) -> None:
        if len(self.clusters) >= MAX_CLUSTERS:
            raise RefusedError("invalid", f"a transaction may hold at most {MAX_CLUSTERS:,} clusters")
        self.clusters[number] = StagedCluster(number)

    def get_cluster(self, number: int) -> StagedCluster:
        if number not in self.clusters:
            raise RefusedError("denied", f"cluster {number} is not being submitted in this transaction")
        return self.clusters[number]

    def add_job(self, number: int) -> int:
        cluster = self.get_cluster(number)
        # Clients report a limit clearly only if it refuses a job, and not the commit.
        max_jobs, knob = self._job_limit = self._job_limit or compute_job_limit(self._schedd, self._caller)
        if self._job_count >= max_jobs:
            raise make_job_limit_error(knob, max_jobs)
        self._job_count += 1
        cluster.size += 1
        return cluster.size - 1

    def edit_job(
        self,
        cluster: int,
        proc: int,
        name: str,
        cell: Cell,
        is_dry_run: bool = False,
        logs_update: bool = False,
    ) -> None:
        """Add an edit of one job, or of every job in `cluster` if `proc` is CLUSTER_AD_PROC."""
        job = str(cluster) if proc == CLUSTER_AD_PROC else f"{cluster}.{proc}"
        if (
            cluster < 1
            or proc < CLUSTER_AD_PROC
            or not self.edits.add_edit(EditTarget((job,), logs_updates=logs_update), name, cell, is_dry_run)
        ):
            raise make_job_not_found_error(cluster, proc, name)

    async def commit(self) -> list[str]:
        """Commit the clusters and the edits, and return the warnings."""
        if self.deferred_error:
            raise self.deferred_error
        if not self.clusters:
            submission = None
        elif self._is_small():  # A thread would cost more than the work.
            submission = self._build_submission()
        else:
            submission = await trio.to_thread.run_sync(self._build_submission)
        if submission and submission.job_count:
            await submission.commit(self.edits)
            return submission.warnings
        await self.edits.commit()
        return []

    def _is_small(self) -> bool:
        return (
            self._job_count <= _MAX_INLINE_JOBS
            and self._memory_bytes <= _MAX_INLINE_BYTES
            and not any(cluster.factory for cluster in self.clusters.values())
        )

    def _build_submission(self) -> Submission:
        """Convert the staged clusters to columns. This is the slow part of the commit."""
        schedd, now = self._schedd, self._schedd.clock.now()
        submission = Submission(schedd, self._caller, range(min(self.clusters), max(self.clusters) + 1))
        for cluster in self.clusters.values():
            for frame in cluster.iter_frames(schedd.settings, now):
                for _ in submission.add_batch(cluster.number, Batch(frame, {}, [])):
                    pass
        return submission
