"""AutoClusterId. It is computed when a query names it, and is never stored.

Jobs have the same id only if they agree in their requests, Requirements and Rank, and in every attribute
that those refer to. As in HTCondor, ids are not kept across a restart.
"""

from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from itertools import count

from pyschedd.classad.expression import compile_text
from pyschedd.classad.templates import group_by_skeleton
from pyschedd.queue.expression_inputs import find_distinct_expressions, find_inputs
from pyschedd.queue.schema import FINISHED, get_status_mask
from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask

_AUTOCLUSTER_ID = "autoclusterid"
_SIGNIFICANT_ATTRIBUTES = compile_text(
    "{JobUniverse, Requirements, Rank, ConcurrencyLimits,"
    " RequestCpus, RequestMemory, RequestDisk, RequestGPUs}"
)
_MAX_AUTOCLUSTERS = 100_000  # Beyond this, the least recently read ones get new ids.
_unused_ids = count(1)


def add_autocluster_ids(block: Block, mask: Mask, queried_names: Container[str]) -> Block:
    """Return `block` with AutoClusterId for the unfinished jobs in `mask`, if `queried_names` has it."""
    if _AUTOCLUSTER_ID not in queried_names or block.has_attribute(_AUTOCLUSTER_ID):
        return block  # An ad from a file keeps its own.
    rows = masks.to_rows(masks.subtract_mask(mask, get_status_mask(block, FINISHED)))
    if not rows:
        return block
    # A job's id must not depend on what the other jobs of its block refer to.
    id_by_row: dict[int, int] = {}
    for similar_rows in _group_by_references(block, rows):
        id_by_row.update(zip(similar_rows, _compute_ids(block, similar_rows), strict=True))
    ids = columns.scatter_cells(rows, [id_by_row[row] for row in rows], block.size)
    return block.with_changes({"AutoClusterId": ids}, masks.from_rows(rows, block.size))


def _group_by_references(block: Block, rows: Sequence[int]) -> Iterable[Sequence[int]]:
    """Partition `rows` so that the significant expressions in each part refer to the same attributes."""
    skeleton_columns = [
        _list_skeleton_indexes(block.varying[name], rows)
        for name in find_inputs(_SIGNIFICANT_ATTRIBUTES, block).names
        if name in block.varying and find_distinct_expressions(block.varying[name])
    ]
    if not skeleton_columns:
        return [rows]
    rows_by_skeletons: dict[tuple[int | None, ...], list[int]] = {}
    for row, skeletons in zip(rows, zip(*skeleton_columns, strict=True), strict=True):
        rows_by_skeletons.setdefault(skeletons, []).append(row)
    return rows_by_skeletons.values()


def _list_skeleton_indexes(column: Column, rows: Sequence[int]) -> list[int | None]:
    """Return for each of `rows` an index that identifies its skeleton, or None if it has a literal."""
    texts = [cell for cell in column.get_values() if type(cell) is bytes]
    index_by_text: dict[Cell, int] = {
        texts[index]: group.indexes[0] for group in group_by_skeleton(texts) for index in group.indexes
    }
    return list(map(index_by_text.get, column.get_cells_at(rows)))


def _compute_ids(block: Block, rows: Sequence[int]) -> list[int]:
    """Return the id of each of `rows`, which all refer to the same attributes."""
    names = find_inputs(_SIGNIFICANT_ATTRIBUTES, block.select_row(rows[0])).names
    shared = {name: block.common[name] for name in names if name in block.common}
    varying_names = [name for name in names if name in block.varying]
    varying_cells = [block.varying[name].get_cells_at(rows) for name in varying_names]
    inputs = list(zip(*varying_cells, strict=True)) or [()] * len(rows)
    id_by_input = {
        cells: _get_id(shared | dict(zip(varying_names, cells, strict=True)))
        for cells in dict.fromkeys(inputs)
    }
    return [id_by_input[cells] for cells in inputs]


def _get_id(job: dict[str, Cell]) -> int:
    return _allocate_id(hash(frozenset(item for item in job.items() if item[1] is not None)))


@lru_cache(maxsize=_MAX_AUTOCLUSTERS)
def _allocate_id(_signature: int) -> int:
    return next(_unused_ids)
