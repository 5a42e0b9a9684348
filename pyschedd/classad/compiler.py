"""Compiles syntax trees to closures: each node becomes a function from a scope to a value."""

from collections.abc import Callable
from typing import Any, TypeGuard

from pyschedd.classad import budget
from pyschedd.classad.ad import Ad
from pyschedd.classad.counted_ops import build_computed_list
from pyschedd.classad.functions.registry import find_function
from pyschedd.classad.operators import (
    BINARY_OPERATORS,
    COMPARISONS,
    UNARY_OPERATORS,
    apply_subscript,
    get_type_error_value,
    to_condition,
)
from pyschedd.classad.printer import cell_from_tree
from pyschedd.classad.scope import ABORTING_ERRORS, Scope, TreeLoader
from pyschedd.classad.syntax_tree import (
    Call,
    Conditional,
    ListNode,
    Literal,
    Node,
    OperatorChain,
    Parameter,
    Parentheses,
    RecordNode,
    Reference,
    Selection,
    Subscript,
    Unary,
    walk_tree,
)
from pyschedd.classad.values import ERROR, UNDEFINED, Record, RelativeTime, Value

type CompiledNode = Callable[[Scope], Value]


class UnboundParameterError(Exception):
    """A template's parameter was evaluated for a single ad. Only vectorized evaluation binds parameters."""


def compile_tree(tree: Node) -> CompiledNode:
    """Return the closure for `tree`, compiled on first use.

    Children are compiled first, without recursion.
    """
    try:
        return tree.run
    except AttributeError:
        for node in reversed(list(walk_tree(tree))):
            node.node_count = 1
            for child in node.children:
                node.node_count += child.node_count
            node.run = _COMPILERS[type(node)](node)
        return tree.run


def is_constant(node: Node) -> TypeGuard[Literal]:
    """Return whether `node` evaluates to its `value` attribute."""
    return type(node) is Literal and type(node.value) is not RelativeTime


def _compile_literal(node: Literal) -> CompiledNode:
    # HTCondor evaluates relTime("1:30") to 90.0, and `time() - QDate > relTime("1:30")` relies on it.
    value = node.value.seconds if type(node.value) is RelativeTime else node.value
    return lambda scope: value


def _raise_unbound_parameter(scope: Scope) -> Value:
    raise UnboundParameterError


def _compile_reference(node: Reference) -> CompiledNode:
    key, or_target = node.key, not node.scope

    def evaluate_my_reference(scope: Scope) -> Value:
        cell = scope.ad.get(key)
        if cell is None:
            return scope.resolve_attribute(key, or_target)
        return scope.evaluate_cell(key, cell) if type(cell) is bytes else cell  # type: ignore[return-value]

    def evaluate_target_reference(scope: Scope) -> Value:
        if scope.target is None:
            return UNDEFINED
        cell = scope.target.get(key)
        if cell is not None and type(cell) is not bytes:
            return cell  # type: ignore[return-value]
        return (scope.get_target_scope() or scope).resolve_attribute(key)

    if node.scope == "root":
        return lambda scope: scope.get_root().resolve_attribute(key)
    return evaluate_target_reference if node.scope == "target" else evaluate_my_reference


def _select_attribute(subject: Value, key: str) -> Value:
    if type(subject) is Record:
        scope: Scope = subject.scope
        return scope.resolve_attribute(key)
    if isinstance(subject, list):
        return build_computed_list(_select_attribute(item, key) for item in subject)
    return get_type_error_value(subject)


def _compile_selection(node: Selection) -> CompiledNode:
    subject, key = node.children[0].run, node.name.lower()
    return lambda scope: _select_attribute(subject(scope), key)


def _compile_application(function: Callable[..., Value], operands: tuple[Node, ...]) -> CompiledNode:
    closures = [operand.run for operand in operands]
    if len(closures) == 1:
        single_operand = closures[0]
        return lambda scope: function(single_operand(scope))
    if len(closures) == 2:
        left, right = closures
        return lambda scope: function(left(scope), right(scope))
    return lambda scope: function(*[run(scope) for run in closures])


def _compile_chain(node: OperatorChain) -> CompiledNode:
    symbol, last = node.operators[0], node.children[-1]
    closures = [operand.run for operand in node.children]
    if symbol in ("&&", "||"):
        return _compile_logical_chain(closures, short_circuit_value=symbol == "||")
    if symbol == "?:":
        return _compile_coalesce(closures)
    if len(closures) > 2:
        return _compile_left_fold(closures, node)
    if symbol in COMPARISONS and type(last) is Literal and type(last.value) is int:
        return _compile_integer_comparison(closures[0], symbol, last.value)
    return _compile_application(BINARY_OPERATORS[symbol], node.children)


def _compile_integer_comparison(left: CompiledNode, symbol: str, constant: int) -> CompiledNode:
    compare_integers, compare = COMPARISONS[symbol], BINARY_OPERATORS[symbol]

    def run(scope: Scope) -> Value:
        value = left(scope)
        return compare_integers(value, constant) if type(value) is int else compare(value, constant)

    return run


def _compile_left_fold(closures: list[CompiledNode], node: OperatorChain) -> CompiledNode:
    first, steps = (
        closures[0],
        list(zip([BINARY_OPERATORS[symbol] for symbol in node.operators], closures[1:], strict=True)),
    )

    def run(scope: Scope) -> Value:
        value = first(scope)
        for operate, operand in steps:
            value = operate(value, operand(scope))
        return value

    return run


def _compile_logical_chain(terms: list[CompiledNode], short_circuit_value: bool) -> CompiledNode:
    neutral, combine = not short_circuit_value, BINARY_OPERATORS["||" if short_circuit_value else "&&"]

    def run(scope: Scope) -> Value:
        result: Value = neutral
        for term in terms:
            value = term(scope)
            if value is short_circuit_value:
                return value
            if value is not neutral:
                result = combine(result, value)
                if result is short_circuit_value or result is ERROR:
                    break
        return result

    return run


def _compile_coalesce(operands: list[CompiledNode]) -> CompiledNode:
    def run(scope: Scope) -> Value:
        for operand in operands:
            if (value := operand(scope)) is not UNDEFINED:
                return value
        return UNDEFINED

    return run


def is_conditional(node: Node) -> bool:
    """Return whether `node` is the ternary operator or its equivalent, ifThenElse()."""
    return type(node) is Conditional or (
        type(node) is Call and node.key == "ifthenelse" and len(node.children) == 3
    )


def _compile_conditional(node: Node) -> CompiledNode:
    condition, then_branch, else_branch = (child.run for child in node.children)

    def run(scope: Scope) -> Value:
        result = to_condition(condition(scope))
        return then_branch(scope) if result is True else else_branch(scope) if result is False else result

    return run


def _compile_call(node: Call) -> CompiledNode:
    if is_conditional(node):
        return _compile_conditional(node)
    function, is_scoped = find_function(node)
    arguments = node.children
    closures = [argument.run for argument in arguments]
    get_budget, call_counted = budget.get_current_budget, budget.call_counted

    def call_scoped(scope: Scope) -> Value:
        if active_budget := get_budget():
            active_budget.check_deadline()
        return function(scope, *arguments)

    def call_with_values(scope: Scope) -> Value:
        if active_budget := get_budget():
            active_budget.check_deadline()
        return call_counted(function, [run(scope) for run in closures])

    def call_with_one_value(scope: Scope) -> Value:
        if active_budget := get_budget():
            active_budget.check_deadline()
        return call_counted(function, (closures[0](scope),))

    return call_scoped if is_scoped else call_with_one_value if len(closures) == 1 else call_with_values


def _compile_list(node: ListNode) -> CompiledNode:
    constants = [item.value for item in node.children if is_constant(item)]
    if len(constants) == len(node.children):
        return lambda scope: constants.copy()
    items = [item.run for item in node.children]
    return lambda scope: build_computed_list((item(scope) for item in items), node)


def _compile_record(node: RecordNode) -> CompiledNode:
    cells = dict(zip(node.names, map(cell_from_tree, node.children), strict=True))
    return lambda scope: scope.create_record(cells)


_COMPILERS: dict[type, Callable[[Any], CompiledNode]] = {
    Literal: _compile_literal,
    Parameter: lambda node: _raise_unbound_parameter,
    Reference: _compile_reference,
    Selection: _compile_selection,
    Subscript: lambda node: _compile_application(apply_subscript, node.children),
    Parentheses: lambda node: node.children[0].run,
    Unary: lambda node: _compile_application(UNARY_OPERATORS[node.operator], node.children),
    OperatorChain: _compile_chain,
    Conditional: _compile_conditional,
    Call: _compile_call,
    ListNode: _compile_list,
    RecordNode: _compile_record,
}


def make_evaluator(
    tree: Node, parse_cell: Callable[[bytes], Node]
) -> Callable[[Ad, Ad | None, float], Value]:
    """Return a function of (my, target, now) that evaluates `tree`. `parse_cell` parses attributes."""
    loader = TreeLoader(parse_cell, compile_tree)
    run, node_count = compile_tree(tree), tree.node_count
    current_budget, thread_state = budget.get_current_budget, budget.thread_state
    remaining_operations = budget.MAX_OPERATIONS - node_count

    def evaluate(my: Ad, target: Ad | None, now: float) -> Value:
        # This inlines `evaluate_within_limit` and `evaluate_top_level`, whose calls would cost as much as
        # evaluating a typical expression.
        counter, active_budget = thread_state.counter, current_budget()
        if active_budget and type(active_budget) is budget.EvaluationBudget:
            return active_budget.evaluate_and_charge(
                now, Scope(my, target, now, loader).evaluate_top_level, run
            )
        if is_outermost := not counter.is_active:
            counter.is_active, counter.remaining, counter.match_count = True, remaining_operations, 0
        try:
            if not is_outermost:
                budget.count_operations(node_count)
            return run(Scope(my, target, now, loader))
        except ABORTING_ERRORS:
            return ERROR
        except budget.OperationLimitError:
            if active_budget:
                raise
            return ERROR
        finally:
            if is_outermost:
                counter.is_active = False

    return evaluate
