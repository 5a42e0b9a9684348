"""Admission of submitted jobs to the queue. Most work is done as batches arrive, to keep the commit short."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import RefusedError
from pyschedd.queue import job_checks, late_materialization, validation
from pyschedd.queue.access import Caller
from pyschedd.queue.config import QueueConfig
from pyschedd.queue.evaluation import EvaluatorCache
from pyschedd.queue.job_counts import count_jobs
from pyschedd.queue.job_sets import JobSetAssigner
from pyschedd.queue.provenance import recorder
from pyschedd.queue.schema import Status, decode_job_key, encode_job_key
from pyschedd.queue.transaction import Transaction
from pyschedd_protocol.batch import Batch
from pyschedd_storage import columns
from pyschedd_storage.block import MAX_BLOCK_ROWS, Block
from pyschedd_storage.block_merge import merge_blocks, merge_blocks_if_many
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.table import Table

_MAX_JOBS_PER_CLUSTER = 999_999_999  # the range of a job id
_MAX_WARNINGS = 20
_INITIAL_HOLD_COUNTS: dict[str, Cell] = {"NumHolds": 1, "NumHoldsByReason": b"[ SubmittedOnHold = 1 ]"}


@dataclass(eq=False)
class _StagedBlocks:
    """Blocks that await admission. They count against the caller's memory quota while this object exists."""

    blocks: list[Block] = field(default_factory=list)
    size: int = 0

    def add_block(self, block: Block, caller: Caller) -> None:
        caller.charge_staged_block(self, block)
        self.blocks.append(block)
        self.size += block.size


class PendingSubmission:
    """An uncommitted submission of one or more clusters, invisible until `add_to_queue`.

    Small clusters are merged as they arrive, so that many cost the commit no more than one.
    """

    def __init__(
        self,
        cluster: int,
        caller: Caller,
        queue_config: QueueConfig,
        now: float,
        relocate_spooled: Callable[[Block, str], Block] = lambda block, owner: block,
    ) -> None:
        """`relocate_spooled` is applied first to each block, to rewrite the paths of jobs that are
        spooled.
        """
        self.cluster = cluster  # the cluster that is receiving jobs
        self.size = 0  # the job count of all clusters
        self.warnings: list[str] = []
        self._caller = caller
        self._queue_config = queue_config
        self._now = now
        self._relocate_spooled = relocate_spooled
        self._evaluators = EvaluatorCache(now)
        self._current_cluster, self._unmerged, self._merged, self._unmaterialized = (
            _StagedBlocks(),
            _StagedBlocks(),
            _StagedBlocks(),
            _StagedBlocks(),
        )
        self._factories: list[tuple[Block, int]] = []  # each factory's first block and job count

    @cached_property
    def _schedd_ad(self) -> dict[str, Cell]:
        return to_lowercase_keys(self._queue_config.get_schedd_ad())

    def begin_cluster(self, cluster: int) -> None:
        """Close the current cluster, if `cluster` is a later one, and start that."""
        if cluster < self.cluster:
            raise RefusedError("invalid", f"cluster {cluster} must be sent before cluster {self.cluster}")
        if cluster > self.cluster:
            self._close_cluster()
            self.cluster = cluster

    def add_batch(self, batch: Batch) -> Iterator[None]:
        """Stage the jobs of `batch`, yielding after each block so that the caller can run other tasks."""
        limit = min(self._queue_config.limits["MAX_JOBS_PER_SUBMISSION"], _MAX_JOBS_PER_CLUSTER)
        if self.size + batch.frame.size > limit:
            raise make_job_limit_error("MAX_JOBS_PER_SUBMISSION", limit)
        for block in self._build_blocks(batch):
            self._current_cluster.add_block(
                block if self._queue_config.uses_cluster_size else self._apply_site_rules(block), self._caller
            )
            self.size += block.size
            yield

    def add_to_queue(self, txn: Transaction) -> None:
        if not self.size:
            raise RefusedError("invalid", f"cluster {self.cluster} has no jobs")
        self._close_cluster()
        self._merge_blocks()
        materialized_counts = (
            min(size, late_materialization.compute_capacity(first_block.get_row(0), 0, 0, txn.now))
            for first_block, size in self._factories
        )
        self._check_job_limits(txn, self._merged.size + int(sum(materialized_counts)))
        job_sets = JobSetAssigner(txn, self._caller.name) if self._queue_config.uses_job_sets else None
        for block in self._merged.blocks:
            txn.add_jobs(job_sets.assign_ids(block) if job_sets else block)
        for block in self._unmaterialized.blocks:
            txn.unmaterialized.insert_block(job_sets.assign_ids(block) if job_sets else block)
        for first_block, _ in self._factories:
            late_materialization.materialize_block_clusters(txn, first_block)
        self._caller.check_memory_quota(txn.jobs, txn.unmaterialized)

    def _close_cluster(self) -> None:
        size, blocks, self._current_cluster = (
            self._current_cluster.size,
            self._current_cluster.blocks,
            _StagedBlocks(),
        )
        blocks = [block.with_changes({"TotalSubmitProcs": size}) for block in blocks]
        if self._queue_config.uses_cluster_size:
            blocks = [self._apply_site_rules(block) for block in blocks]
        if blocks and late_materialization.uses_late_materialization(blocks[0]):
            self._factories.append((blocks[0], size))
            for block in blocks:
                self._unmaterialized.add_block(block, self._caller)
            return
        for block in blocks:
            if self._unmerged.size + block.size > MAX_BLOCK_ROWS or self._has_cluster_id_gap():
                self._merge_blocks()
            self._unmerged.add_block(block, self._caller)

    def _has_cluster_id_gap(self) -> bool:
        """Return whether ids were skipped: another submission may own them, and blocks must not overlap."""
        blocks = self._unmerged.blocks
        return bool(blocks) and decode_job_key(blocks[-1].keys[0])[0] < self.cluster - 1

    def _merge_blocks(self) -> None:
        blocks, self._unmerged = self._unmerged.blocks, _StagedBlocks()
        if len(blocks) > 1 and all(block.size == 1 for block in blocks):  # as DAG nodes are
            blocks = merge_blocks((block, range(1)) for block in blocks)
        for block in merge_blocks_if_many(blocks):
            self._merged.add_block(block, self._caller)

    def _apply_site_rules(self, block: Block) -> Block:
        block = self._queue_config.rounding.round_block(
            self._queue_config.transforms.transform_block(block, self._evaluators)
        )
        job_checks.check_block(block, self._queue_config.flocking)
        warnings = self._queue_config.requirements.check_jobs(
            block, lambda: self._schedd_ad, self._evaluators
        ) + [text for key, text in self._queue_config.attribute_warnings.items() if block.has_attribute(key)]
        if warnings:
            self.warnings[:] = list(dict.fromkeys(self.warnings + warnings))[:_MAX_WARNINGS]
        return block

    def _build_blocks(self, batch: Batch) -> Iterator[Block]:
        frame = batch.frame
        validation.check_attribute_count(len(frame.common) + len(frame.columns))
        common = validation.validate_attributes(frame.common)
        varying = {
            validation.validate_attribute_name(name): validation.validate_cells(name, cells)
            for name, cells in frame.columns.items()
        }
        self._drop_secure_attributes(common)
        self._drop_secure_attributes(varying)
        first_proc = self._current_cluster.size
        if "Owner" in batch.origins:
            self._check_owners(varying.get("Owner") or [common.get("Owner")])
        for start in range(0, frame.size, MAX_BLOCK_ROWS):
            procs = range(first_proc + start, first_proc + min(start + MAX_BLOCK_ROWS, frame.size))
            job_columns = {
                name: columns.from_cells(cells[start : start + MAX_BLOCK_ROWS])
                for name, cells in varying.items()
            }
            keys = range(encode_job_key(self.cluster, procs.start), encode_job_key(self.cluster, procs.stop))
            block = Block.from_attributes(
                keys, {"MyType": "Job", "JobStatus": Status.IDLE.value, **common, **job_columns}
            )
            block = self._relocate_spooled(block, self._caller.name)
            lines = {
                recorder.get_line_column_name(name.lower()): columns.from_cells(
                    [*line_numbers[start : start + MAX_BLOCK_ROWS]]
                )
                for name, line_numbers in batch.lines.items()
                if name in common or name in job_columns
            }
            block = block.with_changes(
                self._build_identity(procs) | self._build_provenance(batch, block) | lines
            )
            yield _count_initial_hold(block)

    def _drop_secure_attributes[T](self, attributes: dict[str, T]) -> None:
        """Delete those of `attributes` that only the schedd sets, or refuse them if so configured."""
        if self._queue_config.secure.isdisjoint(map(str.lower, attributes)):
            return
        for name in [name for name in attributes if name.lower() in self._queue_config.secure]:
            if not self._queue_config.drops_secure_attributes:
                raise validation.make_secure_attribute_error(name)
            del attributes[name]

    def _check_owners(self, owners: Iterable[Cell]) -> None:
        """Raise RefusedError if any of `owners` is not the caller."""
        name = self._caller.name
        if other := next((owner for owner in owners if isinstance(owner, str) and owner != name), None):
            raise RefusedError(
                "denied", f"Setting owner to {other} when active owner is {name} is not permitted"
            )

    def _build_provenance(self, batch: Batch, block: Block) -> dict[str, Cell | Column]:
        site_additions = self._queue_config.site_additions
        if batch.origins or batch.clauses:
            origins, clauses, fallback_kind = (
                batch.origins,
                site_additions.refine_clause_origins(batch.clauses),
                "default",
            )
        else:
            (origins, clauses), fallback_kind = site_additions.infer_origins(block.common), "client"
        return recorder.build_submission_provenance(
            block, origins | site_additions.find_rank_addition(block.common), clauses, fallback_kind
        )

    def _build_identity(self, procs: range) -> dict[str, Cell | Column]:
        """Return the attributes of `procs` that the daemon sets, whatever the client sent."""
        date = int(self._now)
        prefix, suffix = f"{self._queue_config.schedd_name}#{self.cluster}.", f"#{date}"
        return {
            "ClusterId": self.cluster,
            "ProcId": columns.from_cells(list(procs)),
            "GlobalJobId": columns.from_cells([f"{prefix}{proc}{suffix}" for proc in procs]),
            "Owner": self._caller.name,
            "User": f"{self._caller.name}@{self._queue_config.uid_domain}",
            "OsUser": None,
            "QDate": date,
            "EnteredCurrentStatus": date,
            **dict(self._caller.token_attributes),
        }

    def _check_job_limits(self, txn: Transaction, new_job_count: int) -> None:
        max_queue_size = txn.jobs.count_rows() + new_job_count
        for knob in ("MAX_JOBS_SUBMITTED", "MAX_JOBS_PER_OWNER"):
            if max_queue_size <= self._queue_config.limits[knob]:
                continue
            capacity = compute_job_capacity(knob, self._queue_config, txn.jobs, self._caller)
            if capacity < new_job_count:
                raise make_job_limit_error(knob, capacity)


def compute_job_capacity(knob: str, queue_config: QueueConfig, jobs: Table, caller: Caller) -> int:
    """Return how many jobs the limit `knob` lets `caller` add to `jobs` in one submission."""
    limit = queue_config.limits[knob]
    if knob == "MAX_JOBS_PER_SUBMISSION":
        return limit
    return limit - (sum(count_jobs(jobs, caller.name)) if knob == "MAX_JOBS_PER_OWNER" else jobs.count_rows())


def _count_initial_hold(block: Block) -> Block:
    held = block.get_column("holdreasoncode").find_matching_rows(
        lambda code: code == HoldCode.SUBMITTED_ON_HOLD
    )
    return block.with_changes(_INITIAL_HOLD_COUNTS, held) if 1 in held else block


def make_job_limit_error(knob: str, capacity: int) -> RefusedError:
    message = f"Number of submitted jobs would exceed {knob}"
    return RefusedError("too-many-jobs", message, knob=knob, accepted=max(capacity, 0))
