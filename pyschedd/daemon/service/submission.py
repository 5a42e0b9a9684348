"""Submission: reserving cluster ids, staging jobs, and committing them."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import trio

from pyschedd.daemon.core.cluster_ids import mark_ids_used
from pyschedd.daemon.core.commit import WriteRequest
from pyschedd.daemon.service.job_edits import PendingEdits
from pyschedd.daemon.service.proxy_attributes import ProxyAttributeCache
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.daemon.service.user_records import require_enabled_user
from pyschedd.queue import admission
from pyschedd.queue.access import Caller
from pyschedd.queue.transaction import Transaction
from pyschedd.transfer.job_spool import JobSpool
from pyschedd.transfer.spooled_executables import SpooledExecutables
from pyschedd_protocol.batch import Batch
from pyschedd_storage.block import Block

MAX_CLUSTERS = 100_000  # that one connection may have reserved


async def reserve_clusters(
    schedd: Schedd, caller: Caller, count: int = 1, *, tentative: bool = False
) -> range:
    """Return `count` unused cluster ids. A crash frees `tentative` ids until their submission commits."""
    require_enabled_user(schedd, caller.name, schedd.snapshot.records)
    return await schedd.cluster_ids.allocate_ids(count, tentative=tentative)


def reserve_tentative_clusters(schedd: Schedd, caller: Caller, count: int) -> range:
    """Like `reserve_clusters` with `tentative`, for any thread."""
    require_enabled_user(schedd, caller.name, schedd.snapshot.records)
    return schedd.cluster_ids.allocate_tentative_ids(count)


def compute_job_limit(schedd: Schedd, caller: Caller) -> tuple[int, str]:
    """Return how many jobs `caller` may submit now, and the limiting knob. The commit checks again."""
    return min(
        (admission.compute_job_capacity(knob, schedd.queue_config, schedd.jobs, caller), knob)
        for knob in schedd.queue_config.limits
    )


def _prepare_block(
    proxies: ProxyAttributeCache, spool: JobSpool, executables: SpooledExecutables, block: Block, owner: str
) -> Block:
    if changes := proxies.get_changes(block, owner):
        block = block.with_changes(changes)
    return executables.assign_paths(spool.redirect_paths(block, owner))


class Submission:
    """The jobs of reserved `clusters`. They are invisible until `commit`, which queues all or none."""

    def __init__(self, schedd: Schedd, caller: Caller, clusters: range) -> None:
        self.clusters = clusters
        self._schedd = schedd
        self._spool = JobSpool(schedd.settings)
        self._executables = SpooledExecutables(self._spool, caller.name)
        self._owner = caller.name
        self._proxies = ProxyAttributeCache()
        # A bound method would form a reference cycle, and keep the staged blocks until a full collection.
        prepare_block = partial(_prepare_block, self._proxies, self._spool, self._executables)
        self._pending = admission.PendingSubmission(
            clusters[0], caller, schedd.queue_config, schedd.clock.now(), prepare_block
        )

    @property
    def job_count(self) -> int:
        return self._pending.size

    @property
    def warnings(self) -> list[str]:
        return self._pending.warnings

    @property
    def needs_spool(self) -> bool:
        return bool(self._spool.redirected_jobs or self._executables.source_by_target)

    def add_batch(self, cluster: int, batch: Batch) -> Iterator[None]:
        """Stage `batch` in `cluster`, yielding after each block so that the caller can run other tasks."""
        self._pending.begin_cluster(cluster)
        return chain(self._proxies.load_frame(batch.frame, self._owner), self._pending.add_batch(batch))

    async def commit(self, edits: PendingEdits | None = None) -> None:
        """Queue the staged jobs. `edits` of other jobs apply in the same transaction."""
        with self._schedd.cluster_ids.mark_spooling(self.clusters):
            await self._prepare_spool()
            await self._schedd.writer.run_transaction(partial(self._add_to_queue, edits=edits))

    def prepare_commit(self) -> WriteRequest[None]:
        """Return the change that queues the staged jobs. If `needs_spool`, use `commit` instead."""
        return WriteRequest(self._add_to_queue)

    async def _prepare_spool(self) -> None:
        """Create the jobs' files in the spool."""
        if self.needs_spool:
            # The directory names contain the ids.
            await self._schedd.writer.run_transaction(lambda txn: mark_ids_used(txn, self.clusters))
            await trio.to_thread.run_sync(self._spool.create_redirected_directories)
            allowed_directories = self._schedd.settings.get_list("LIMIT_DIRECTORY_ACCESS")
            await trio.to_thread.run_sync(self._executables.copy_files, allowed_directories)

    def _add_to_queue(self, txn: Transaction, edits: PendingEdits | None = None) -> None:
        require_enabled_user(self._schedd, self._owner, txn.draft.records)
        if edits:
            edits.apply_edits(txn)
        mark_ids_used(txn, self.clusters)
        self._pending.add_to_queue(txn)
