"""Job counts by status. Each block's counts are cached, so totals cost per block and not per job."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, takewhile
from typing import cast

from pyschedd.classad.expression import compile_text
from pyschedd.common.constants import SCHEDULER
from pyschedd.queue.autocluster_ids import add_autocluster_ids
from pyschedd.queue.evaluation import Evaluator
from pyschedd.queue.schema import Status, count_by_status
from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask
from pyschedd_storage.table import Table

StatusCounts = list[int]  # indexed by status


def sum_counts(counts: Iterable[Sequence[int]]) -> StatusCounts:
    return list(map(sum, zip(*counts, strict=True))) or [0] * (max(Status) + 1)


def build_count_attributes(prefix: str, counts: StatusCounts) -> dict[str, Cell]:
    """Return `counts` as attributes such as `prefix` + "Idle". Transferring output counts as running."""
    attributes: dict[str, Cell] = {prefix + status.name.title(): counts[status] for status in Status}
    del attributes[prefix + Status.TRANSFERRING_OUTPUT.name.title()]
    return attributes | {
        f"{prefix}Running": counts[Status.RUNNING] + counts[Status.TRANSFERRING_OUTPUT],
        f"{prefix}Jobs": sum(counts),
    }


def count_selected(block: Block, mask: Mask) -> StatusCounts:
    return count_by_status(block, mask) if 0 in mask else block.compute_cached(count_by_status)


def count_jobs(table: Table, owner: str | None = None) -> StatusCounts:
    if owner is None:
        return sum_counts(block.compute_cached(count_by_status) for block in table.blocks)
    return sum_counts(
        filter(None, (block.compute_cached(_count_by_owner).get(owner) for block in table.blocks))
    )


class QueryTotals:
    """The totals that end condor_q's output.

    As in HTCondor, they omit scheduler-universe jobs such as DAGMan.
    """

    def __init__(self) -> None:
        self._selected_counts: list[StatusCounts] = []

    def add_block(self, block: Block, mask: Mask) -> None:
        self._selected_counts.append(
            _count_non_scheduler(block, mask) if 0 in mask else block.compute_cached(_count_non_scheduler)
        )

    def get_summary(self, jobs: Table, owner: str) -> dict[str, StatusCounts]:
        """Return the counts of the added jobs, of `owner`'s jobs, and of all `jobs`."""
        owner_counts = (
            block.compute_cached(_count_non_scheduler_by_owner).get(owner) for block in jobs.blocks
        )
        return {
            "query": sum_counts(self._selected_counts),
            "mine": sum_counts(filter(None, owner_counts)),
            "all": sum_counts(block.compute_cached(_count_non_scheduler) for block in jobs.blocks),
        }


def _count_non_scheduler(block: Block, mask: Mask | None = None) -> StatusCounts:
    non_scheduler = block.get_column("jobuniverse").find_matching_rows(lambda universe: universe != SCHEDULER)
    mask = non_scheduler if mask is None else masks.intersect_masks(mask, non_scheduler)
    return count_selected(block, mask) if 1 in mask else sum_counts([])


def _count_non_scheduler_by_owner(block: Block) -> dict[Cell, StatusCounts]:
    return _count_by_owner(block, _count_non_scheduler)


def _count_by_owner(
    block: Block, count: Callable[[Block, Mask], StatusCounts] = count_selected
) -> dict[Cell, StatusCounts]:
    owners = block.get_column("owner")
    return {
        owner: count(block, owners.find_matching_rows({owner}.__contains__))
        for owner in set(owners.get_values())
    }


@dataclass(slots=True)
class Group:
    values: Sequence[Cell]
    counts: StatusCounts
    first_key: int
    last_key: int


class Grouping:
    """Groups jobs by the values of the expressions in `group_by`. Add blocks in key order."""

    def __init__(self, group_by: Sequence[str], now: float) -> None:
        self._evaluators = [Evaluator(compile_text(text), now) for text in group_by]
        self._queried_names = {name for text in group_by for name in compile_text(text).references}
        self._groups: dict[tuple[object, ...], Group] = {}

    def get_groups(self) -> list[Group]:
        return list(self._groups.values())

    def pop_groups_before(self, key: int) -> list[Group]:
        """Remove and return the groups whose first key is less than `key`."""
        earlier = list(takewhile(lambda entry: entry[1].first_key < key, self._groups.items()))
        return [self._groups.pop(group_key) for group_key, _ in earlier]

    def add_block(self, block: Block, mask: Mask) -> None:
        block = add_autocluster_ids(block, mask, self._queried_names)
        values = [evaluator.evaluate_column(block, mask) for evaluator in self._evaluators]
        shared = [value for value in values if not isinstance(value, Column)]
        if len(shared) == len(values):
            first, last = block.keys[mask.index(1)], block.keys[mask.rindex(1)]
            group = self._groups.setdefault(
                tuple(columns.make_cell_keys(shared)), Group(shared, sum_counts([]), first, last)
            )
            group.counts, group.last_key = sum_counts([group.counts, count_selected(block, mask)]), last
            return
        rows, zero_counts = masks.to_rows(mask), sum_counts([])
        cells = [
            value.get_cells_at(rows) if isinstance(value, Column) else [value] * len(rows) for value in values
        ]
        group_keys = zip(*map(columns.make_cell_keys, cells), strict=True)
        statuses = cast("Sequence[int]", block.get_column("jobstatus").get_cells_at(rows))
        jobs = zip(group_keys, zip(*cells, strict=True), compress(block.keys, mask), statuses, strict=True)
        for group_key, job_values, key, status in jobs:
            existing_group = self._groups.get(group_key)
            if existing_group is None:
                existing_group = self._groups[group_key] = Group(job_values, zero_counts.copy(), key, key)
            existing_group.counts[status] += 1
            existing_group.last_key = key
