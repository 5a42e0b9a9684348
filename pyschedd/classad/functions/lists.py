"""List membership and aggregation functions."""

from collections.abc import Callable
from typing import Any

from pyschedd.classad.operators import (
    BINARY_OPERATORS,
    COMPARISONS,
    NUMBER_TYPES,
    BinaryOperator,
    get_type_error_value,
    is_identical,
)
from pyschedd.classad.values import ERROR, UNDEFINED, Function, Record, Value

_COMPARISON_OPERATORS = {symbol: BINARY_OPERATORS[symbol] for symbol in COMPARISONS} | {
    "is": is_identical,
    "isnt": BINARY_OPERATORS["=!="],
}


def _contains_item(needle: Value, items: Value, equals: BinaryOperator) -> Value:
    if items is UNDEFINED:
        return UNDEFINED
    if not isinstance(items, list) or isinstance(needle, list | Record):
        return ERROR
    return any(equals(item, needle) is True for item in items)


def is_member(needle: Value, items: Value) -> Value:
    if needle is UNDEFINED or items is UNDEFINED:
        return UNDEFINED
    return ERROR if needle is ERROR else _contains_item(needle, items, BINARY_OPERATORS["=="])


def _make_aggregate_function(aggregate: Callable[[list[Any]], Value]) -> Function:
    """Build a function that applies `aggregate` to a list of numbers, ignoring undefined items."""

    def aggregate_list(items: Value) -> Value:
        if not isinstance(items, list):
            return get_type_error_value(items)
        numbers = [item for item in items if item is not UNDEFINED]
        return aggregate(numbers) if NUMBER_TYPES.issuperset(map(type, numbers)) else ERROR

    return aggregate_list


def _compute_sum(numbers: list[Value]) -> Value:
    total = numbers[0] if numbers else 0
    for number in numbers[1:]:
        total = BINARY_OPERATORS["+"](total, number)
    return total


def _compute_average(numbers: list[Value]) -> Value:
    return BINARY_OPERATORS["/"](_compute_sum(numbers), float(len(numbers))) if numbers else 0


def _find_extremum(numbers: list[float], select: Callable[[list[float]], float]) -> Value:
    if len(numbers) < 2:
        return numbers[0] if numbers else UNDEFINED
    return select(list(map(float if float in map(type, numbers) else int, numbers)))


def _make_list_comparison(short_circuit_value: bool) -> Function:
    def compare_items(operator: Value, items: Value, other: Value) -> Value:
        if type(operator) is not str or operator not in _COMPARISON_OPERATORS:
            return get_type_error_value(operator)
        if not isinstance(items, list):
            return get_type_error_value(items)
        for item in items:
            result = _COMPARISON_OPERATORS[operator](item, other)
            if result is not (not short_circuit_value):
                return False if result is UNDEFINED else result
        return not short_circuit_value

    return compare_items


FUNCTIONS: dict[str, Function] = {
    "member": is_member,
    "identicalmember": lambda needle, items: _contains_item(needle, items, is_identical),
    "sum": _make_aggregate_function(_compute_sum),
    "avg": _make_aggregate_function(_compute_average),
    "min": _make_aggregate_function(lambda numbers: _find_extremum(numbers, min)),
    "max": _make_aggregate_function(lambda numbers: _find_extremum(numbers, max)),
    "anycompare": _make_list_comparison(short_circuit_value=True),
    "allcompare": _make_list_comparison(short_circuit_value=False),
}
