"""Evaluates an expression for many rows at once, an operator at a time.

Each node's result is either a `ValueVector`, with a value for each row, or one value that holds for all.
So what does not depend on the rows is worked out once, and the loops over rows run inside `map`.
Where rows disagree, both sides of && and ?: are evaluated. Expressions have no effects.
What does not suit this (records, eval(), cycles) is evaluated row by row, as single ads are.
Cells that differ only in literals are evaluated as one template, with the literals as vectors.
A chunk of rows shares one limit of operations. If it exceeds that, each row is evaluated with its own.
"""

import _operator as native
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any

from pyschedd.classad import budget
from pyschedd.classad.ad import Ad
from pyschedd.classad.compiler import UnboundParameterError, compile_tree, is_conditional, is_constant
from pyschedd.classad.conversions import to_integer, to_real
from pyschedd.classad.counted_ops import fold_case
from pyschedd.classad.functions.registry import find_function
from pyschedd.classad.operators import (
    BINARY_OPERATORS,
    COMPARISONS,
    UNARY_OPERATORS,
    apply_subscript,
    select_branch,
)
from pyschedd.classad.scope import EvaluationLimitError, Scope, TreeLoader
from pyschedd.classad.syntax_tree import (
    BUILTIN_NAMES,
    Call,
    ListNode,
    Node,
    OperatorChain,
    Parameter,
    Reference,
    Subscript,
    Unary,
    strip_parentheses,
)
from pyschedd.classad.templates import Template, group_by_skeleton
from pyschedd.classad.values import ERROR, MAX_INTEGER, UNDEFINED, ExpressionError, SpecialValue, Value
from pyschedd_protocol.ad_frame import Cell

_CHUNK_ROWS = 2048
_MIN_VECTORIZED_ROWS = 8  # with fewer rows, vectorization costs more than it saves
_MAX_CHUNK_CHARACTERS = 4096 * _CHUNK_ROWS  # in all the columns that are computed for a chunk
_MAX_REFERENCE_DEPTH = 30
_MAX_CALLS_BETWEEN_CHECKS = 32  # function calls between two budget checks
_FIXED_SIZE_TYPES = frozenset({bool, int, float, SpecialValue})

_NON_STRICT_OPERATORS = frozenset({"&&", "||", "?:"})
_ARITHMETIC = {"+": native.add, "-": native.sub, "*": native.mul}
# When both operands have the same type, these are equivalent to the general operators.
_FAST_OPERATORS: dict[type, dict[str, Callable[[Any, Any], Any]]] = {
    int: COMPARISONS | _ARITHMETIC | {"=?=": native.eq, "=!=": native.ne},
    float: COMPARISONS | _ARITHMETIC,
    str: {"=?=": native.eq, "=!=": native.ne},
    bool: {"&&": native.and_, "||": native.or_},
}


class ValueVector(list["Any"]):
    """A value for each row."""

    __slots__ = ()


class _NotVectorizableError(Exception):
    """The chunk must be evaluated row by row."""


class RowContext:
    """What all rows share: the `common` cells, the `names` of their own cells, the `target` and the time."""

    __slots__ = ("column_indices", "common", "loader", "now", "target")

    def __init__(
        self,
        common: dict[str, Cell],
        names: Sequence[str],
        target: Ad | None,
        now: float,
        parse_cell: Callable[[bytes], Node],
    ) -> None:
        self.loader = TreeLoader(parse_cell, compile_tree)
        self.common = common
        self.column_indices = {name: index for index, name in enumerate(names)}
        self.target = target
        self.now = now


def evaluate_rows(
    tree: Node, context: RowContext, rows: Iterable[Sequence[Cell]], parameters: Sequence[Sequence[Value]]
) -> list[Value]:
    active_budget, arguments = budget.get_current_budget(), (tree, context, iter(rows), parameters)
    return (
        active_budget.run_timed(context.now, _evaluate_chunks, *arguments)
        if active_budget
        else _evaluate_chunks(*arguments)
    )


def _evaluate_chunks(
    tree: Node, context: RowContext, rows: Iterator[Sequence[Cell]], parameters: Sequence[Sequence[Value]]
) -> list[Value]:
    results = _ResultCollector()
    run = compile_tree(tree)
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        evaluator, start = _ChunkEvaluator(context, chunk), len(results.values)
        evaluator.parameters = [ValueVector(column[start : start + _CHUNK_ROWS]) for column in parameters]
        try:
            if len(chunk) < _MIN_VECTORIZED_ROWS:
                raise _NotVectorizableError
            column = list(
                evaluator.broadcast_result(budget.limit_operations(tree.node_count, evaluator.evaluate, tree))
            )
        except (
            _NotVectorizableError,
            EvaluationLimitError,
            ExpressionError,
            RecursionError,
            budget.OperationLimitError,
        ):
            for scope in evaluator.iter_scopes():
                results.add(budget.evaluate_within_limit(tree.node_count, scope.evaluate_top_level, run))
        else:
            results.extend(column)
    return results.values


class _ResultCollector:
    """Collects results under a total size limit.

    Exceeding it rejects a request. The daemon's own evaluations cannot be rejected: further long values
    become ERROR.
    """

    def __init__(self) -> None:
        self.values: list[Value] = []
        self._budget = budget.get_current_budget()
        self._remaining_characters = budget.MAX_RESULT_CHARACTERS

    def add(self, value: Value) -> None:
        if charged_size := budget.compute_charged_size(value):
            if self._budget:
                self._budget.charge_characters(charged_size)
            self._remaining_characters -= charged_size
        self.values.append(ERROR if charged_size and self._remaining_characters < 0 else value)

    def extend(self, values: list[Value]) -> None:
        if max(_estimate_sizes(values), default=0) <= budget.UNCOUNTED_CHARACTERS:
            self.values += values
        else:
            for value in values:
                self.add(value)


def _estimate_sizes(values: Sequence[Any]) -> Iterable[int]:
    value_types = set(map(type, values))
    return (
        ()
        if value_types <= _FIXED_SIZE_TYPES
        else map(len if value_types == {str} else budget.estimate_size, values)
    )


class _AccessTrackingAd:
    """The common attributes. Sets `needs_rows` when a per-row attribute is looked up."""

    def __init__(self, context: RowContext) -> None:
        self.common = context.common
        self.column_indices = context.column_indices
        self.needs_rows = False

    def get(self, key: str) -> Cell:
        self.needs_rows |= key in self.column_indices
        return self.common.get(key)


class _ChunkEvaluator:
    """Evaluates nodes over one chunk.

    `reference_stack` has the attributes being evaluated, outermost first. `parameters` belong to the
    innermost template.
    """

    def __init__(self, context: RowContext, rows: list[Sequence[Cell]]) -> None:
        self.context = context
        self.rows = rows
        self.parameters: list[ValueVector] = []
        self.reference_stack: tuple[str, ...] = ()
        self.attribute_cache: dict[str, Any] = {}
        self.remaining_characters = _MAX_CHUNK_CHARACTERS

    def broadcast_result(self, result: Any) -> Iterable[Any]:
        return result if type(result) is ValueVector else repeat(result, len(self.rows))

    def evaluate(self, node: Node) -> Any:
        budget.check_budget()
        node = strip_parentheses(node)
        if is_constant(node):
            return node.value
        if type(node) is Reference and node.scope != "target":
            return self._evaluate_reference(node)
        if type(node) is OperatorChain:
            return self._evaluate_chain(node)
        if type(node) is Parameter:
            return self.parameters[node.index]
        if type(node) is ListNode and Parameter in map(type, node.children):
            items = [self.broadcast_result(self.evaluate(child)) for child in node.children]
            return self._collect_values(map(list, zip(*items, strict=True)))
        if is_conditional(node):
            return self._evaluate_conditional(*node.children)
        function = _get_pure_function(node)
        if function is None:
            return self._evaluate_scalar_or_per_row(node)
        operands = [self.evaluate(child) for child in node.children]
        is_quick = function in (to_integer, to_real) and _get_value_types(operands[0]) <= _FIXED_SIZE_TYPES
        if is_quick:
            return self._map_operands(function, *operands)
        if type(node) is Call and type(budget.get_current_budget()) is not budget.EvaluationBudget:
            function = _add_counting(function)
        if ValueVector not in map(type, operands):
            return function(*operands)
        return self._collect_values(map(function, *map(self.broadcast_result, operands)))

    def _evaluate_conditional(self, condition: Node, then_branch: Node, else_branch: Node) -> Any:
        conditions = self.evaluate(condition)
        if _get_value_types(conditions) == {bool}:
            outcomes = set(conditions) if type(conditions) is ValueVector else {conditions}
            if len(outcomes) == 1:
                return self.evaluate(then_branch if True in outcomes else else_branch)
        return self._map_operands(
            select_branch, conditions, self.evaluate(then_branch), self.evaluate(else_branch)
        )

    def _collect_values(self, values: Iterator[Value]) -> ValueVector:
        """Collect `values` in small batches, since each may be slow to compute or may be a long string."""
        result, batch_size = ValueVector(), 1
        while batch := list(islice(values, batch_size)):
            budget.check_budget()
            self.remaining_characters -= sum(_estimate_sizes(batch))
            if self.remaining_characters < 0:
                raise _NotVectorizableError
            result += batch
            batch_size = min(2 * batch_size, _MAX_CALLS_BETWEEN_CHECKS)
        return result

    def _evaluate_chain(self, node: OperatorChain) -> Any:
        result = self.evaluate(node.children[0])
        for symbol, operand in zip(node.operators, node.children[1:], strict=True):
            if (symbol == "&&" and result is False) or (symbol == "||" and result is True):
                break
            result = self._apply_operator(symbol, result, self.evaluate(operand))
        return result

    def iter_scopes(self) -> Iterator[Scope]:
        context = self.context
        column_indices = context.column_indices.items()
        for cells in self.rows:
            budget.check_budget()
            ad = context.common | {key: cells[index] for key, index in column_indices}
            yield Scope(ad, context.target, context.now, context.loader)

    def _evaluate_per_row(self, node: Node) -> ValueVector:
        return self._collect_values(map(node.run, self.iter_scopes()))

    def _evaluate_scalar_or_per_row(self, node: Node) -> Any:
        """Evaluate `node` once without the rows, and per row only if the value may depend on the row."""
        ad = _AccessTrackingAd(self.context)
        scope = Scope(ad, self.context.target, self.context.now, self.context.loader)
        value = node.run(scope)
        # A record reads cells lazily, when one of its attributes is accessed.
        varies = ad.needs_rows or scope.counter.used_random or scope.counter.created_record
        return self._evaluate_per_row(node) if varies else value

    def _evaluate_reference(self, node: Reference) -> Any:
        key = node.key
        if key in self.reference_stack or len(self.reference_stack) > _MAX_REFERENCE_DEPTH:
            raise _NotVectorizableError
        if key not in self.attribute_cache:
            if (index := self.context.column_indices.get(key)) is not None:
                cells = ValueVector(map(native.itemgetter(index), self.rows))
                self.attribute_cache[key] = self._evaluate_varying_cells(node, cells)
            else:
                self.attribute_cache[key] = self._evaluate_common_cell(node, self.context.common.get(key))
        return self.attribute_cache[key]

    def _is_undefined_if_missing(self, node: Reference) -> bool:
        target = self.context.target
        return node.key not in BUILTIN_NAMES and (target is None or target.get(node.key) is None)

    def _evaluate_common_cell(self, node: Reference, cell: Cell) -> Any:
        """Return the attribute's values when every row has the same `cell`."""
        if cell is None:
            return (
                UNDEFINED if self._is_undefined_if_missing(node) else self._evaluate_scalar_or_per_row(node)
            )
        return (
            self._evaluate_definition(node, self.context.loader.parse_cell(cell), [])
            if type(cell) is bytes
            else cell
        )

    def _evaluate_definition(self, node: Reference, tree: Node, parameters: list[ValueVector]) -> Any:
        """Evaluate `tree`, with `parameters`, as the expression of the attribute that `node` refers to."""
        compile_tree(tree)
        budget.count_operations(tree.node_count)
        outer_state = self.reference_stack, self.parameters
        self.reference_stack, self.parameters = (*self.reference_stack, node.key), parameters
        try:
            return self.evaluate(tree)
        except UnboundParameterError:
            return self._evaluate_per_row(node)
        finally:
            self.reference_stack, self.parameters = outer_state

    def _evaluate_varying_cells(self, node: Reference, cells: ValueVector) -> Any:
        value_types = set(map(type, cells))
        if bytes not in value_types and type(None) not in value_types:
            return cells
        if bytes not in value_types and self._is_undefined_if_missing(node):
            return ValueVector([UNDEFINED if cell is None else cell for cell in cells])
        if cells.count(cells[0]) == len(cells):
            return self._evaluate_common_cell(node, cells[0])
        groups = group_expression_cells(cells)
        if len(groups[0][0]) == len(cells):
            return self._evaluate_group(node, *groups[0][1:])
        if self.reference_stack:  # splitting the rows recursively would discard the attribute cache
            return self._evaluate_per_row(node)
        for row_indices, cell, template in groups:
            group_evaluator = _ChunkEvaluator(self.context, [self.rows[index] for index in row_indices])
            group_evaluator.remaining_characters = self.remaining_characters
            result = group_evaluator._evaluate_group(node, cell, template)
            self.remaining_characters = group_evaluator.remaining_characters
            for index, value in zip(row_indices, group_evaluator.broadcast_result(result), strict=True):
                cells[index] = value
        return cells

    def _evaluate_group(self, node: Reference, cell: Cell, template: Template | None) -> Any:
        if template:
            parameters = list(map(ValueVector, template.parse_parameters()))
            return self._evaluate_definition(node, template.tree, parameters)
        if len(self.rows) < _MIN_VECTORIZED_ROWS:
            return self._evaluate_per_row(node)
        return self._evaluate_common_cell(node, cell)

    def _map_operands(self, function: Callable[..., Value], *operands: Any) -> Any:
        if ValueVector not in map(type, operands):
            return function(*operands)
        return ValueVector(map(function, *map(self.broadcast_result, operands)))

    def _apply_operator(self, symbol: str, left: Any, right: Any) -> Any:
        operand_types = _get_value_types(left), _get_value_types(right)
        if symbol == "?:" and SpecialValue not in operand_types[0]:
            return left
        if symbol not in _NON_STRICT_OPERATORS and SpecialValue in map(type, (left, right)):
            other, other_types = (
                (right, operand_types[1]) if type(left) is SpecialValue else (left, operand_types[0])
            )
            if SpecialValue not in other_types:  # every ordinary value gives the same result
                return BINARY_OPERATORS[symbol](left if other is right else 0, 0 if other is right else right)
        value_types = operand_types[0] | operand_types[1]
        if symbol in _ARITHMETIC and value_types == {int, float} and {float} in operand_types:
            value_types = {float}
        if len(value_types) == 1 and ValueVector in (type(left), type(right)):
            value_type = value_types.pop()
            if value_type is str and symbol in COMPARISONS:
                return self._map_operands(COMPARISONS[symbol], self._fold_case(left), self._fold_case(right))
            if fast_operator := _FAST_OPERATORS.get(value_type, {}).get(symbol):
                result = self._map_operands(fast_operator, left, right)
                if symbol not in _ARITHMETIC or sum(map(abs, result)) <= MAX_INTEGER:  # no overflow
                    return result
        return self._map_operands(BINARY_OPERATORS[symbol], left, right)

    def _fold_case(self, texts: Any) -> Any:
        if type(texts) is ValueVector:
            if (length := sum(map(len, texts))) > _MAX_CHUNK_CHARACTERS:
                raise _NotVectorizableError
            budget.count_characters(length)
        is_ascii = type(texts) is ValueVector and all(map(str.isascii, texts))
        return self._map_operands(str.lower if is_ascii else fold_case, texts)


def group_expression_cells(cells: Sequence[Cell]) -> list[tuple[Sequence[int], Cell, Template | None]]:
    """Group the missing and expression `cells`. Each group has its indexes, and a cell or a template."""
    groups: list[tuple[Sequence[int], Cell, Template | None]] = []
    remaining: Iterable[int] = range(len(cells))
    # Hashing long texts is slow, and a prefix usually decides.
    if any(len(set(sample)) >= _MIN_VECTORIZED_ROWS for sample in (cells[: 2 * _MIN_VECTORIZED_ROWS], cells)):
        texts = [cell if type(cell) is bytes else b"" for cell in cells]
        remaining = []
        for group in group_by_skeleton(texts):
            if template := group.build_template():
                groups.append((group.indexes, None, template))
            else:
                remaining += group.indexes
    indexes_by_cell: dict[bytes | None, list[int]] = {}
    for index in remaining:
        if (cell := cells[index]) is None or type(cell) is bytes:
            indexes_by_cell.setdefault(cell, []).append(index)
    return groups + [(indexes, cell, None) for cell, indexes in indexes_by_cell.items()]


def _add_counting(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *arguments: budget.call_counted(function, arguments)


def _get_value_types(result: Any) -> set[type]:
    return set(map(type, result)) if type(result) is ValueVector else {type(result)}


def _get_pure_function(node: Node) -> Callable[..., Value] | None:
    """Return the function that computes `node` from its children's values, or None if there is none."""
    if type(node) is Unary:
        return UNARY_OPERATORS[node.operator]
    if type(node) is Call:
        function, is_scoped = find_function(node)
        return None if is_scoped else function
    return apply_subscript if type(node) is Subscript else None
