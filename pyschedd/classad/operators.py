"""The semantics of each operator, shared by scalar and vectorized evaluation."""

import _operator as native  # `operator` itself takes ten times as long to import
from collections.abc import Callable
from typing import Any

from pyschedd.classad.counted_ops import fold_case
from pyschedd.classad.literals import INFINITY
from pyschedd.classad.values import (
    ERROR,
    MAX_INTEGER,
    MIN_INTEGER,
    UNDEFINED,
    AbsoluteTime,
    Record,
    RelativeTime,
    SpecialValue,
    Value,
    truncate_to_int64,
    wrap_int64,
)

type BinaryOperator = Callable[[Any, Any], Value]

NUMBER_TYPES = frozenset((int, float, bool))
TIME_TYPES = frozenset((AbsoluteTime, RelativeTime))


def get_type_error_value(*operands: Value) -> SpecialValue:
    """Return the result for mistyped `operands`: UNDEFINED if one is undefined and none is ERROR, else
    ERROR.
    """
    return UNDEFINED if UNDEFINED in operands and ERROR not in operands else ERROR


def to_condition(value: Value) -> Value:
    """Convert `value` to a condition: true, false, undefined or error."""
    if type(value) in NUMBER_TYPES:
        return value != 0
    return UNDEFINED if value is UNDEFINED else ERROR


def _make_comparison_operator(comparator: BinaryOperator) -> BinaryOperator:
    def compare_values(left: Any, right: Any) -> Value:
        left_type = type(left)
        if left_type is type(right):
            if left_type is str:
                return comparator(fold_case(left), fold_case(right))
            if left_type in NUMBER_TYPES:
                return comparator(left, right)
            if left_type in TIME_TYPES:
                return comparator(left.seconds, right.seconds)
        elif left_type in NUMBER_TYPES and type(right) in NUMBER_TYPES:
            return comparator(float(left), float(right))
        return get_type_error_value(left, right)

    return compare_values


def is_identical(left: Value, right: Value) -> Value:
    if isinstance(left, list):
        return ERROR if isinstance(right, list) else False
    if type(left) is not type(right):
        return False
    return ERROR if type(left) is Record else left == right


def _is_not_identical(left: Value, right: Value) -> Value:
    same = is_identical(left, right)
    return ERROR if same is ERROR else not same


def _make_arithmetic_operator(
    symbol: str, integer_operator: Callable[[int, int], Any], real_operator: BinaryOperator
) -> BinaryOperator:
    def apply_arithmetic(left: Any, right: Any) -> Value:
        left_type, right_type = type(left), type(right)
        if left_type not in NUMBER_TYPES or right_type not in NUMBER_TYPES:
            return _apply_time_arithmetic(symbol, left, right)
        if left_type is float or right_type is float:
            real = real_operator(left, right)
            return ERROR if real == INFINITY else real  # HTCondor allows negative infinity and NaN
        integer: int = integer_operator(left, right)
        return integer if integer is ERROR or MIN_INTEGER <= integer <= MAX_INTEGER else wrap_int64(integer)  # type: ignore[comparison-overlap]

    return apply_arithmetic


def divide_toward_zero(left: int, right: int) -> int:
    """Divide integers, rounding toward zero as C does."""
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def _divide_integers(left: int, right: int) -> Value:
    return min(divide_toward_zero(left, right), MAX_INTEGER) if right else ERROR


def _compute_remainder(left: int, right: int) -> Value:
    return left - right * divide_toward_zero(left, right) if right else ERROR


def _divide_reals(left: float, right: float) -> float:
    if right:
        return left / right
    return left * (-INFINITY if str(right) == "-0.0" else INFINITY)


def _apply_time_arithmetic(symbol: str, left: Any, right: Any) -> Value:
    if symbol in "+*" and type(right) in TIME_TYPES and type(left) is not AbsoluteTime:
        left, right = right, left
    operand_types = type(left), type(right)
    sign = -1 if symbol == "-" else 1
    if symbol in "+-" and operand_types == (AbsoluteTime, RelativeTime):
        return AbsoluteTime(wrap_int64(left.seconds + sign * truncate_to_int64(right.seconds)), left.offset)
    if (symbol in "+-" and operand_types == (RelativeTime,) * 2) or (
        symbol == "-" and operand_types == (AbsoluteTime,) * 2
    ):
        return RelativeTime(left.seconds + sign * right.seconds)
    if symbol in "*/" and operand_types in ((RelativeTime, int), (RelativeTime, float)):
        return RelativeTime(left.seconds * right if symbol == "*" else _divide_reals(left.seconds, right))
    return get_type_error_value(left, right)


def _make_bitwise_operator(integer_operator: Callable[[int, int], int]) -> BinaryOperator:
    def apply_bitwise(left: Value, right: Value) -> Value:
        if type(left) is int and type(right) is int:
            return wrap_int64(integer_operator(left, right))
        return get_type_error_value(left, right)

    return apply_bitwise


# Shift counts outside 0 to 63 behave as in HTCondor on x86-64.
def _shift_right(number: int, count: int) -> int:
    return number >> (count & 63 if number >= 0 else min(max(count, 0), 63))


def _shift_right_unsigned(number: int, count: int) -> int:
    return number >> (count & 63) if number >= 0 else number % 2**64 >> 1 >> (count - 1 & 63)


def _make_logical_operator(short_circuit_value: bool) -> BinaryOperator:
    def apply_logical(left: Value, right: Value) -> Value:
        left = to_condition(left)
        if left is short_circuit_value or left is ERROR:
            return left
        right = to_condition(right)
        return right if right is short_circuit_value or right is ERROR or left is not UNDEFINED else UNDEFINED

    return apply_logical


def select_branch(condition: Value, then_branch: Value, else_branch: Value) -> Value:
    result = to_condition(condition)
    return then_branch if result is True else else_branch if result is False else result


def apply_subscript(container: Value, index: Value) -> Value:
    if isinstance(container, list) and type(index) is int:
        return container[index] if 0 <= index < len(container) else ERROR
    if type(container) is Record and type(index) is str:
        value: Value = container.scope.get_local_attribute(index.lower())
        return value
    return get_type_error_value(container, index)


def _negate_value(value: Value) -> Value:
    if type(value) is int:
        return wrap_int64(-value)
    if type(value) is RelativeTime:
        return RelativeTime(-value.seconds)
    return -value if type(value) is float else get_type_error_value(value)


def _apply_logical_not(value: Value) -> Value:
    result = to_condition(value)
    return not result if type(result) is bool else result


# Python's operators, for comparing two numbers of the same type or two case-folded strings.
COMPARISONS: dict[str, BinaryOperator] = {
    "<": native.lt,
    "<=": native.le,
    "==": native.eq,
    "!=": native.ne,
    ">=": native.ge,
    ">": native.gt,
}

BINARY_OPERATORS: dict[str, BinaryOperator] = {
    **{symbol: _make_comparison_operator(test) for symbol, test in COMPARISONS.items()},
    "=?=": is_identical,
    "=!=": _is_not_identical,
    "+": _make_arithmetic_operator("+", native.add, native.add),
    "-": _make_arithmetic_operator("-", native.sub, native.sub),
    "*": _make_arithmetic_operator("*", native.mul, native.mul),
    "/": _make_arithmetic_operator("/", _divide_integers, _divide_reals),
    "%": _make_arithmetic_operator("%", _compute_remainder, lambda left, right: ERROR),
    "&": _make_bitwise_operator(native.and_),
    "|": _make_bitwise_operator(native.or_),
    "^": _make_bitwise_operator(native.xor),
    "<<": _make_bitwise_operator(lambda number, count: number << (count & 63)),
    ">>": _make_bitwise_operator(_shift_right),
    ">>>": _make_bitwise_operator(_shift_right_unsigned),
    "&&": _make_logical_operator(short_circuit_value=False),
    "||": _make_logical_operator(short_circuit_value=True),
    "?:": lambda left, right: right if left is UNDEFINED else left,
}

UNARY_OPERATORS: dict[str, Callable[[Value], Value]] = {
    "-": _negate_value,
    "+": lambda value: value if type(value) in (int, float, RelativeTime) else get_type_error_value(value),
    "!": _apply_logical_not,
    "~": lambda value: ~value if type(value) is int else get_type_error_value(value),
}
