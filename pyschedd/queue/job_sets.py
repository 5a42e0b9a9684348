"""Job sets: the jobs of one owner that have the same JobSetName, in any letter case.

A set is not stored. Its members have its JobSetId, which is the id of its first cluster, and it exists while
one of them is in the queue.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from pyschedd.common.constants import SCHEDULER
from pyschedd.common.errors import RefusedError
from pyschedd.queue.job_counts import Grouping, StatusCounts, sum_counts
from pyschedd.queue.schema import JOBS_TABLE, UNMATERIALIZED_TABLE, decode_job_key, encode_job_key
from pyschedd.queue.selection import exclude_stored_attempts
from pyschedd.queue.transaction import Transaction
from pyschedd_storage import columns
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell
from pyschedd_storage.store import Snapshot, Store


@dataclass(slots=True)
class JobSet:
    set_id: int
    name: str
    owner: Cell
    user: Cell
    counts: StatusCounts = field(default_factory=lambda: sum_counts([]))
    scheduler_counts: StatusCounts = field(default_factory=lambda: sum_counts([]))  # of that universe


class JobSetAssigner:
    """Adds the jobs that `owner` submits in `txn` to their sets."""

    def __init__(self, txn: Transaction, owner: str) -> None:
        self._txn = txn
        self._owner = owner
        self._new_name_by_id: dict[int, str] = {}

    def assign_ids(self, block: Block) -> Block:
        """Return `block` with a JobSetId for each job that has a JobSetName."""
        if not block.has_attribute("jobsetname"):
            return block
        ids = [
            (self._id_by_name.get(name.lower()) or self._create_set(name, decode_job_key(key)[0]))
            if name and isinstance(name, str)
            else None
            for key, name in zip(block.keys, block.get_column("jobsetname").get_cells(), strict=True)
        ]
        return block.with_changes({"JobSetId": columns.from_cells(ids)})

    def _create_set(self, name: str, cluster: int) -> int:
        """Return the id of the new set `name`. Raise RefusedError if `cluster` has created another."""
        if (other_name := self._new_name_by_id.setdefault(cluster, name)) != name:
            raise RefusedError(
                "invalid",
                f"one cluster cannot create the job sets {other_name!r:.80} and {name!r:.80}; "
                "submit the jobs of each JobSetName separately",
            )
        self._id_by_name[name.lower()] = cluster
        return cluster

    @cached_property
    def _id_by_name(self) -> dict[str, int]:
        id_by_name: dict[str, int] = {}
        for block in (*self._txn.jobs.blocks, *self._txn.unmaterialized.blocks):
            if block.has_attribute("jobsetid"):
                id_by_name |= block.compute_cached(_index_set_ids).get(self._owner, {})
        return id_by_name


class JobSetCensus:
    """The job sets of `snapshot`. Their counts include the history once `count_history` has finished."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._archive = snapshot.archive
        self.job_sets = {
            (job_set.owner, job_set.set_id): JobSet(job_set.set_id, job_set.name, job_set.owner, job_set.user)
            for name in (UNMATERIALIZED_TABLE, JOBS_TABLE)
            for job_set in _iter_job_sets(snapshot.tables[name].blocks[::-1])
        }
        self._add_counts(_iter_job_sets(snapshot.tables[JOBS_TABLE].blocks))

    def count_history(self, store: Store) -> Iterator[None]:
        """Count the members that have left the queue. Yield after each block, so that other tasks can run."""
        if not self.job_sets:
            return
        min_key = encode_job_key(min(set_id for _, set_id in self.job_sets), 0)
        for index, entry in enumerate(self._archive.entries):
            if entry.max_key >= min_key:
                with store.open_archived_block(self._archive, index) as block:
                    self._add_counts(_iter_job_sets([block] if block else []))
                yield

    def _add_counts(self, parts: Iterable[JobSet]) -> None:
        for part in parts:
            if job_set := self.job_sets.get((part.owner, part.set_id)):
                job_set.counts = sum_counts([job_set.counts, part.counts])
                job_set.scheduler_counts = sum_counts([job_set.scheduler_counts, part.scheduler_counts])


def _iter_job_sets(blocks: Iterable[Block]) -> Iterator[JobSet]:
    """Yield the parts of sets that `blocks` hold. One set may have many parts."""
    for block in blocks:
        if block.has_attribute("jobsetid"):
            yield from block.compute_cached(_find_job_sets)


def _index_set_ids(block: Block) -> dict[Cell, dict[str, int]]:
    """Return the ids of the sets in `block`, by owner and lower-case name."""
    index: dict[Cell, dict[str, int]] = {}
    for job_set in _iter_job_sets([block]):
        index.setdefault(job_set.owner, {})[job_set.name.lower()] = job_set.set_id
    return index


def _find_job_sets(block: Block) -> list[JobSet]:
    grouping = Grouping(["JobSetId", "JobSetName", "Owner", "User", "JobUniverse"], 0)
    if 1 in (mask := exclude_stored_attempts(block, block.make_full_mask())):
        grouping.add_block(block, mask)
    parts = []
    for group in grouping.get_groups():
        set_id, name, owner, user, universe = group.values
        if type(set_id) is int and isinstance(name, str):
            parts.append(part := JobSet(set_id, name, owner, user))
            if universe == SCHEDULER:
                part.scheduler_counts = group.counts
            else:
                part.counts = group.counts
    return parts
