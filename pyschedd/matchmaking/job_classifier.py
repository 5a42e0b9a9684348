"""Computes the autoclusters, requests and priorities of a block's jobs, once for each distinct input."""

import math
from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from pyschedd.classad.expression import compile_text
from pyschedd.matchmaking.attribute_references import AttributeReferences
from pyschedd.matchmaking.autoclusters import get_rank_terms, get_requirement_terms, get_slot_terms
from pyschedd.matchmaking.concurrency_limits import LIMITS_EXPRESSION
from pyschedd.matchmaking.hardware import STANDARD_RESOURCES
from pyschedd.matchmaking.idle_queue import ConstantColumn, PerRow
from pyschedd.matchmaking.slot_set import SlotSet
from pyschedd.queue.evaluation import Evaluator
from pyschedd.queue.expression_inputs import find_distinct_expressions
from pyschedd_protocol.ad_frame import Cell
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Column, make_cell_keys

PRIORITY_ATTRIBUTES = ("prejobprio1", "prejobprio2", "jobprio", "postjobprio1", "postjobprio2")
UNSATISFIABLE_AMOUNT = 1e300  # represents a non-numeric request


def compute_per_row[T](
    jobs: Block, names: Iterable[str], compute: Callable[[dict[str, Cell]], T]
) -> PerRow[T]:
    """Apply `compute` to each job's ad, restricted to the attributes `names`."""
    common = {name: jobs.common[name] for name in names if name in jobs.common}
    varying = [name for name in names if name in jobs.varying]
    if not varying:
        return ConstantColumn(compute(common))
    columns = [jobs.varying[name].get_cells() for name in varying]
    keys = list(zip(*map(make_cell_keys, columns), strict=True))
    results = {
        key: compute(
            common | {name: cell for name, cell in zip(varying, cells, strict=True) if cell is not None}
        )
        for key, cells in dict(zip(keys, zip(*columns, strict=True), strict=True)).items()
    }
    return list(map(results.__getitem__, keys))


def compute_per_key[T](
    jobs: Block, names: Iterable[str], keys: Sequence[Hashable], compute: Callable[[dict[str, Cell]], T]
) -> PerRow[T]:
    """Like `compute_per_row`, but apply `compute` to one job for each distinct value in `keys`."""
    results = {
        key: compute({name: cell for name in names if (cell := jobs.get_cell(name, row)) is not None})
        for key, row in dict(zip(keys, range(jobs.size), strict=True)).items()
    }
    return ConstantColumn(results[keys[0]]) if len(results) == 1 else list(map(results.__getitem__, keys))


def evaluate_column(jobs: Block, name: str, now: float) -> PerRow[Cell]:
    cell = jobs.common.get(name)
    if name not in jobs.varying and type(cell) is not bytes:
        return ConstantColumn(cell)
    values = Evaluator(compile_text(name), now).evaluate_column(jobs, jobs.make_full_mask())
    return values.get_cells() if isinstance(values, Column) else ConstantColumn(values)


def map_column[T](values: PerRow[Any], convert: Callable[[Any], T]) -> PerRow[T]:
    return (
        ConstantColumn(convert(values.value))
        if isinstance(values, ConstantColumn)
        else list(map(convert, values))
    )


def find_significant_attributes(
    slot_set: SlotSet, jobs: Block
) -> tuple[AttributeReferences, AttributeReferences]:
    """Return the references that determine the autoclusters of `jobs`, and those that determine their
    requests.
    """
    request_references = AttributeReferences(slot_set, jobs.common, jobs.varying).add_job_names(
        slot_set.requests
    )
    has_dynamic_requests = bool(request_references.slot_names) or request_references.is_time_dependent
    references = AttributeReferences(slot_set, jobs.common, jobs.varying).add_job_names([LIMITS_EXPRESSION])
    terms = [*get_slot_terms(has_dynamic_requests), *get_rank_terms(slot_set)]
    for requirements in find_distinct_expressions(jobs.get_column("requirements")):
        terms += get_requirement_terms(requirements, () if has_dynamic_requests else slot_set.resources)
    for term in terms:
        references.add_expression(term.expression, is_job_expression=term.is_job_expression)
    references.job_names.add("requirements")
    return references, request_references


def parse_request_amount(request: object, resource_index: int) -> float:
    """Convert `request` to an amount.

    A missing custom resource request is 0, and a missing standard one never fits.
    """
    if isinstance(request, int | float) and request == request:
        return min(max(request, 0), UNSATISFIABLE_AMOUNT)
    return 0 if request is None and resource_index >= len(STANDARD_RESOURCES) else UNSATISFIABLE_AMOUNT


def evaluate_request_columns(slot_set: SlotSet, jobs: Block, now: float) -> list[PerRow[float]]:
    request_columns: list[PerRow[float]] = []
    for resource_index, name in enumerate(slot_set.requests):
        requests: PerRow[Any] = evaluate_column(jobs, name, now)
        if isinstance(requests, ConstantColumn):
            request_columns.append(ConstantColumn(parse_request_amount(requests.value, resource_index)))
        elif set(map(type, requests)) == {int} and min(requests) >= 0:
            request_columns.append(array("q", requests))
        else:
            request_columns.append(
                array("d", [parse_request_amount(request, resource_index) for request in requests])
            )
    return request_columns


def compute_size_classes(request_columns: list[PerRow[float]]) -> list[PerRow[int]]:
    """Return each request's size class. Requests in one class are within a factor of two."""
    return [
        ConstantColumn(math.frexp(c.value)[1])
        if isinstance(c, ConstantColumn)
        else [e for _, e in map(math.frexp, c)]
        for c in request_columns
    ]


def compute_priorities(jobs: Block, now: float) -> PerRow[int]:
    """Return each job's five priorities, combined into one integer."""
    columns = [map_column(evaluate_column(jobs, name, now), _to_integer) for name in PRIORITY_ATTRIBUTES]
    if all(isinstance(column, ConstantColumn) for column in columns):
        return ConstantColumn(_combine_priorities([column[0] for column in columns]))
    return list(map(_combine_priorities, zip(*columns, strict=False)))


def _to_integer(value: Cell) -> int:
    return int(value) if isinstance(value, int | float) and abs(value) <= 2**63 else 0


def _combine_priorities(priorities: Sequence[int]) -> int:
    first, second, middle, fourth, fifth = priorities
    return (first << 264) + (second << 198) + (middle << 132) + (fourth << 66) + fifth


def group_rows(columns: Sequence[PerRow[Any]], size: int) -> list[Sequence[int]]:
    """Group the `size` rows by their values in all `columns`."""
    varying = [column for column in columns if not isinstance(column, ConstantColumn)]
    if not varying:
        return [range(size)]
    groups: dict[Hashable, list[int]] = {}
    for row, key in enumerate(zip(*varying, strict=True)):
        groups.setdefault(key, []).append(row)
    return list(groups.values())
