"""Evaluation of expressions over blocks: once for each distinct input, not once for each job."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from pyschedd.classad.cells import cell_from_value
from pyschedd.classad.expression import Expression
from pyschedd.classad.values import UNDEFINED, Value, is_true
from pyschedd.queue.expression_inputs import find_distinct_expressions, find_inputs
from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask

_MAX_CACHED_RESULTS = 50_000
_MAX_DIRECT_ROWS = 4  # up to which deduplicating the inputs costs more than it saves
_MAX_UNCACHED_ROWS = 128  # up to which caching results costs more than it saves
_PASSTHROUGH_TYPES = frozenset({bool, int, str})


class Row:
    """One job of a block, as an ad."""

    __slots__ = ("block", "row")

    def __init__(self, block: Block, row: int) -> None:
        self.block = block
        self.row = row

    @property
    def key(self) -> int:
        return self.block.keys[self.row]

    def get(self, name: str, /) -> Cell:
        column = self.block.varying.get(name)
        return column.get_cell(self.row) if column else self.block.common.get(name)


class Evaluator:
    """Evaluates one expression at one time, caching results across blocks."""

    def __init__(self, expression: Expression, now: float) -> None:
        self.expression = expression
        self._now = now
        self._name = (expression.attribute or "").lower()
        self._result_cache: dict[object, dict[object, Any]] = {}
        self._cache_capacity = _MAX_CACHED_RESULTS

    def evaluate_column(self, block: Block, mask: Mask) -> Cell | Column:
        """Return the values for the rows in `mask` (None for undefined), or one cell if all are equal."""
        if self._name in block.varying and not find_distinct_expressions(block.varying[self._name]):
            return block.varying[self._name]
        if self._name in block.common and type(block.common[self._name]) is not bytes:
            return block.common[self._name]
        domain, results = self._compute_results(block, mask, _to_cells)
        if isinstance(domain, Column):
            return domain.replace_values(results)
        return (
            columns.scatter_or_collapse_cells(domain, results, block.size)
            if len(results) != 1
            else results[0]
        )

    def filter_mask(self, block: Block, mask: Mask) -> Mask:
        """Return the rows of `mask` in which the expression is true."""
        domain, results = self._compute_results(block, mask, _to_booleans)
        if all(results):
            return mask
        if isinstance(domain, Column):
            return masks.intersect_masks(mask, domain.expand_to_rows(bytes(results)))
        return masks.from_rows(
            [row for row, is_true_result in zip(domain, results, strict=False) if is_true_result], block.size
        )

    def _compute_results(
        self, block: Block, mask: Mask, convert: Callable[[list[Value]], list[Any]]
    ) -> tuple[Column | Sequence[int], list[Any]]:
        """Return `(domain, results)`: results for a column's distinct values, for some rows, or one for all
        rows.
        """
        if (row := masks.find_single_row(mask)) is not None and self.expression.is_pure:
            row_cells = [block.get_cell(name, row) for name in self.expression.references]
            if bytes not in map(type, row_cells):
                return (row,), convert([_evaluate_pure(self.expression, *row_cells)])
        if block.size == 1 or _reads_only_shared_literals(self.expression, block):
            return (0,), convert([self.expression.evaluate(block.common, now=self._now)])
        if block.varying and mask.count(1) <= _MAX_DIRECT_ROWS:
            selected_rows = masks.to_rows(mask)
            return selected_rows, convert(
                [self.expression.evaluate(Row(block, row), now=self._now) for row in selected_rows]
            )
        inputs = find_inputs(self.expression, block)
        varying = [name for name in inputs.names if name in block.varying]
        if not inputs.is_random and all(block.varying[name].is_constant_in(mask) for name in varying):
            ad = Row(block, mask.find(1)) if varying else block.common
            return (), convert([self.expression.evaluate(ad, now=self._now)])
        shared = {name: block.common[name] for name in inputs.names if name in block.common}
        domain: Column | Sequence[int]
        single_column = block.varying[varying[0]] if len(varying) == 1 and not inputs.is_random else None
        if single_column and len(single_column.get_values()) <= 2 * mask.count(1):
            domain, cells = single_column, [single_column.get_values()]
            if block.size <= _MAX_UNCACHED_ROWS and type(single_column) is columns.PlainColumn:
                values = self.expression.evaluate_rows(
                    shared, varying, zip(*cells, strict=True), now=self._now
                )
                return domain, convert(values)
        else:
            domain = masks.to_rows(mask)
            cells = [block.varying[name].get_cells_at(domain) for name in varying]
            if inputs.is_random or block.size <= _MAX_UNCACHED_ROWS:
                rows = list(zip(*cells, strict=True)) or [()] * len(domain)
                return domain, convert(self.expression.evaluate_rows(shared, varying, rows, now=self._now))
        return domain, self._evaluate_cached(shared, varying, cells, convert)

    def _evaluate_cached(
        self,
        shared: dict[str, Cell],
        varying: list[str],
        cells: list[Sequence[Cell]],
        convert: Callable[[list[Value]], list[Any]],
    ) -> list[Any]:
        if self._cache_capacity < 0:
            self._result_cache, self._cache_capacity = {}, _MAX_CACHED_RESULTS
        cache_key = (convert, *varying, None, *shared, *columns.make_cell_keys(list(shared.values())))
        cached = self._result_cache.setdefault(cache_key, {})
        parts = [columns.make_cell_keys(column) for column in cells]
        keys = parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))
        try:
            return list(map(cached.__getitem__, keys))
        except KeyError:
            rows = dict(zip(keys, zip(*cells, strict=True), strict=True))
        for key in cached.keys() & rows.keys():
            del rows[key]
        values = self.expression.evaluate_rows(shared, varying, rows.values(), now=self._now)
        cached.update(zip(rows, convert(values), strict=True))
        self._cache_capacity -= len(rows)
        return list(map(cached.__getitem__, keys))


class Condition:
    """A constraint. Its && terms are evaluated separately, since each has few distinct inputs."""

    def __init__(self, expression: Expression, now: float) -> None:
        self._clauses = [Evaluator(clause, now) for clause in expression.get_clauses()]

    def filter_mask(self, block: Block, mask: Mask) -> Mask:
        for clause in self._clauses:
            if 1 not in mask:
                break
            mask = clause.filter_mask(block, mask)
        return mask


class EvaluatorCache:
    """One evaluator for each expression, all at the same time `now`."""

    def __init__(self, now: float) -> None:
        self.now = now
        self._evaluators: dict[Expression, Evaluator] = {}
        self._conditions: dict[Expression, Condition] = {}

    def get_evaluator(self, expression: Expression) -> Evaluator:
        if expression not in self._evaluators:
            self._evaluators[expression] = Evaluator(expression, self.now)
        return self._evaluators[expression]

    def filter_mask(self, expression: Expression, block: Block, mask: Mask) -> Mask:
        """Return the rows of `mask` in which `expression` is true."""
        if expression not in self._conditions:
            self._conditions[expression] = Condition(expression, self.now)
        return self._conditions[expression].filter_mask(block, mask)


@lru_cache(maxsize=64, typed=True)  # Successive one-job changes mostly read the same values.
def _evaluate_pure(expression: Expression, *literals: Cell) -> Value:
    """Evaluate the pure `expression`, with one of `literals` for each of its references."""
    return expression.evaluate(dict(zip(expression.references, literals, strict=True)), now=0)


def _reads_only_shared_literals(expression: Expression, block: Block) -> bool:
    """Return whether `expression` reads only literals that all rows of `block` share."""
    references = expression.references
    return (
        not (expression.is_random or expression.is_opaque)
        and references.isdisjoint(block.varying)
        and bytes not in map(type, map(block.common.get, references))
    )


def _to_cells(values: list[Value]) -> list[Any]:
    value_types = set(map(type, values))
    if value_types <= _PASSTHROUGH_TYPES or (value_types == {float} and math.isfinite(sum(values))):  # type: ignore[arg-type]
        return values
    return [None if value is UNDEFINED else cell_from_value(value) for value in values]


def _to_booleans(values: list[Value]) -> list[bool]:
    return [value is True or (value is not False and is_true(value)) for value in values]
