"""Rounding, powers and random numbers."""

import math
from collections.abc import Callable
from random import random, randrange

from pyschedd.classad.conversions import to_real
from pyschedd.classad.operators import divide_toward_zero
from pyschedd.classad.scope import Scope
from pyschedd.classad.syntax_tree import Node
from pyschedd.classad.values import ERROR, Function, SpecialValue, Value, truncate_to_int64, wrap_int64


def _make_rounding_function(round_function: Callable[[float], int]) -> Function:
    def round_value(value: Value) -> Value:
        if type(value) is int:
            return value
        real = to_real(value)
        if isinstance(real, SpecialValue):
            return ERROR
        return truncate_to_int64(round_function(real) if math.isfinite(real) else real)

    return round_value


def _compute_real_power(base: float, exponent: float) -> float:
    """Emulate C's pow(), which returns infinity or NaN where Python's raises."""
    try:
        return math.pow(base, exponent)
    except OverflowError, ValueError:
        if base < 0 and exponent % 1:
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


def compute_power(base: Value, exponent: Value) -> Value:
    real_base, real_exponent = to_real(base), to_real(exponent)
    if isinstance(real_base, SpecialValue) or isinstance(real_exponent, SpecialValue):
        return ERROR
    result = _compute_real_power(real_base, real_exponent)
    # HTCondor rounds by adding a half, so pow(-2, 3) is -7 there too.
    return (
        truncate_to_int64(result + 0.5)
        if type(base) is type(exponent) is int and real_exponent >= 0
        else result
    )


def quantize_value(value: Value, steps: Value) -> Value:
    """Round `value` up to a multiple of `steps`.

    If `steps` is a list, return its first item that is at least `value`, or else a multiple of its last item.
    """
    real = to_real(value)
    if isinstance(real, SpecialValue):
        return ERROR
    step: Value = 0
    step_size: float | SpecialValue = 0.0
    for step in steps if isinstance(steps, list) else [steps]:
        step_size = to_real(step)
        if isinstance(step_size, SpecialValue):
            return ERROR
        if isinstance(steps, list) and step_size >= real:
            return step
    if isinstance(step_size, SpecialValue) or abs(step_size) <= 1e-8:
        return value
    if type(value) is int and type(step) is int:
        return wrap_int64(divide_toward_zero(wrap_int64(value + step - 1), step) * step)
    count = real / step_size
    return (math.copysign(math.ceil(count), count) if math.isfinite(count) else count) * step_size


def generate_random(scope: Scope, limit: Node | None = None) -> Value:
    scope.counter.used_random = True
    upper_bound = 1.0 if limit is None else limit.run(scope)
    if type(upper_bound) is int and upper_bound > 0:
        return randrange(upper_bound)
    return upper_bound * random() if type(upper_bound) is float and upper_bound > 0 else ERROR


FUNCTIONS: dict[str, Function] = {
    "floor": _make_rounding_function(math.floor),
    "ceil": _make_rounding_function(math.ceil),
    "ceiling": _make_rounding_function(math.ceil),
    "round": _make_rounding_function(round),
    "pow": compute_power,
    "quantize": quantize_value,
}
SCOPED: dict[str, Function] = {"random": generate_random}
