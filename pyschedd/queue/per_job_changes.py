"""Changes in which each job has its own values."""

from collections.abc import Mapping
from functools import partial

from pyschedd.queue.transaction import Change, Changes
from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask

AttributesByKey = Mapping[int, Mapping[str, Cell]]  # attributes for each key


def build_per_job_change(cell_by_key: Mapping[int, Cell]) -> Change:
    """Return a change that sets one attribute of each job to its cell in `cell_by_key`."""

    def build_column(block: Block, mask: Mask) -> Cell | Column:
        rows = masks.to_rows(mask)
        cells = [cell_by_key[block.keys[row]] for row in rows]
        return columns.scatter_or_collapse_cells(rows, cells, block.size)

    return build_column


def build_per_job_changes(by_job: AttributesByKey, base: Mapping[str, Change] = {}) -> Changes:
    """Return changes that set each job's attributes from `by_job`.

    A missing one is kept, unless `base` deletes it.
    """
    row_cache: dict[tuple[Block, Mask], tuple[list[int], list[Mapping[str, Cell]]]] = {}

    def build_column(name: str, block: Block, mask: Mask) -> Cell | Column:
        if (block, mask) not in row_cache:
            rows = masks.to_rows(mask)
            row_cache[block, mask] = rows, [by_job[block.keys[row]] for row in rows]
        rows, jobs = row_cache[block, mask]
        try:
            cells = [job[name] for job in jobs]
        except KeyError:
            old_cells = (
                [None] * len(rows) if name in base else block.get_column(name.lower()).get_cells_at(rows)
            )
            cells = [job.get(name, old) for job, old in zip(jobs, old_cells, strict=True)]
        return columns.scatter_or_collapse_cells(rows, cells, block.size)

    names: dict[str, Cell] = {}
    for attributes in by_job.values():
        names.update(attributes)
    return {**base, **{name: partial(build_column, name) for name in names}}
