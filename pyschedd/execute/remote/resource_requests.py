"""The idle jobs that need a remote slot, in groups that match the same slots."""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pyschedd.classad.expression import compile_text, evaluate_attribute
from pyschedd.classad.values import is_true
from pyschedd.common.constants import SLOTLESS_UNIVERSES
from pyschedd.matchmaking import job_classifier
from pyschedd.matchmaking.attribute_references import AttributeReferences
from pyschedd.matchmaking.block_index import get_candidate_mask
from pyschedd.matchmaking.slot_set import SlotSet
from pyschedd.queue import deferral
from pyschedd.queue.flocking import FLOCK_ATTRIBUTES
from pyschedd.queue.schema import SUBMITTER_EXPRESSION
from pyschedd_protocol.ad_frame import Ad, Cell
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.table import Table

_SIGNIFICANT_ATTRIBUTES = (
    "requirements",
    "rank",
    "jobuniverse",
    "user",
    "owner",
    "accountinggroup",
    "niceuser",
    *FLOCK_ATTRIBUTES,
)
_LIMIT_ATTRIBUTES = ("concurrencylimits", "concurrencylimitsexpr")


class RemoteAutocluster(NamedTuple):
    submitter: str
    attributes: tuple[tuple[str, Cell], ...]

    @property
    def limits(self) -> Cell:
        return next((cell for name, cell in self.attributes if name in _LIMIT_ATTRIBUTES), None)

    def matches_slot(self, slot: Ad, now: float) -> bool:
        job = dict(self.attributes)
        pairs = ((job, slot), (slot, job))
        return all(is_true(evaluate_attribute("requirements", *pair, now=now)) for pair in pairs)


class JobGroup(NamedTuple):
    """Jobs with the same block, autocluster and priority."""

    sort_key: tuple[float, ...]
    autocluster: RemoteAutocluster
    due_time: float
    block: Block
    keys: Sequence[int]  # in order

    def has_key(self, key: int) -> bool:
        return self.keys[0] <= key <= self.keys[-1] and key in self.keys


class IdleJobGrouper:
    """A deferred job is due `preparation_seconds` before its start time."""

    def __init__(self, preparation_seconds: float) -> None:
        self._preparation_seconds = preparation_seconds
        self._slot_references: set[str] = set()
        self._empty_slot_set = SlotSet([])
        self._groups_by_block: dict[Block, list[JobGroup]] = {}

    def add_significant_attributes(self, names: Iterable[str]) -> None:
        """Also group by `names`: the job attributes that the negotiator's slots reference."""
        if new_names := set(map(str.lower, names)) - self._slot_references:
            self._slot_references |= new_names
            self._groups_by_block = {}

    def get_groups(self, jobs: Table, now: float) -> list[JobGroup]:
        """Return the groups of `jobs` that are due at `now`, in start order."""
        cached_groups = self._groups_by_block
        self._groups_by_block = {
            block: cached_groups[block] if block in cached_groups else self._group_block(block)
            for block in jobs.blocks
        }
        due_groups = (
            group for groups in self._groups_by_block.values() for group in groups if group.due_time <= now
        )
        return sorted(due_groups, key=lambda group: group.sort_key)

    def _group_block(self, block: Block) -> list[JobGroup]:
        mask = masks.subtract_mask(
            get_candidate_mask(block),
            block.get_column("jobuniverse").find_matching_rows(SLOTLESS_UNIVERSES.__contains__),
        )
        if 1 not in mask:
            return []
        jobs = block.select_rows(mask)
        requests = (name for name in jobs.original_names if name.startswith(("request", "require")))
        names = self._expand_references(
            jobs, [*_SIGNIFICANT_ATTRIBUTES, *_LIMIT_ATTRIBUTES, *requests, *self._slot_references]
        )
        timing_names = ["deferraltime", "enteredcurrentstatus"] if jobs.has_attribute("deferraltime") else []
        autoclusters = job_classifier.compute_per_row(jobs, names, _build_autocluster)
        sort_keys = job_classifier.compute_per_row(
            jobs, job_classifier.PRIORITY_ATTRIBUTES, _compute_sort_key
        )
        start_times = job_classifier.compute_per_row(
            jobs, self._expand_references(jobs, timing_names), deferral.get_start_time
        )
        groups = []
        for rows in job_classifier.group_rows([autoclusters, sort_keys, start_times], jobs.size):
            first, keys = rows[0], array("Q", map(jobs.keys.__getitem__, rows))
            due_time = start_times[first] - self._preparation_seconds
            groups.append(JobGroup((*sort_keys[first], keys[0]), autoclusters[first], due_time, block, keys))
        return groups

    def _expand_references(self, jobs: Block, names: list[str]) -> list[str]:
        return sorted(
            AttributeReferences(self._empty_slot_set, jobs.common, jobs.varying)
            .add_job_names(names)
            .job_names
        )


def _build_autocluster(job: Ad) -> RemoteAutocluster:
    return RemoteAutocluster(
        str(compile_text(SUBMITTER_EXPRESSION).evaluate(job, now=0)), tuple(sorted(job.items()))
    )


def _compute_sort_key(job: Ad) -> tuple[float, ...]:
    return tuple(
        -cell if isinstance(cell, int | float) else 0
        for cell in map(job.get, job_classifier.PRIORITY_ATTRIBUTES)
    )
