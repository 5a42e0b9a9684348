"""Type conversions, as int(), real(), string() and bool() perform them."""

import re

from pyschedd.classad.operators import NUMBER_TYPES, get_type_error_value
from pyschedd.classad.printer import NEW_SYNTAX, format_expression
from pyschedd.classad.times import format_time_value
from pyschedd.classad.values import (
    ERROR,
    MAX_SIZE,
    UNDEFINED,
    AbsoluteTime,
    RelativeTime,
    SpecialValue,
    Value,
    truncate_to_int64,
)

_LEADING_NUMBER = (
    r"(?ai)\s*([-+]?(?:(0x(?:[\da-f]+\.?[\da-f]*|\.[\da-f]+)(?:p[-+]?\d+)?)"
    r"|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|nan))"
)


def parse_leading_number(text: str) -> float | None:
    """Parse the number at the start of `text`, as C's strtod does, or return None."""
    if text.isascii() and text.removeprefix("-").replace(".", "", 1).isdigit():
        return float(text)
    match = re.match(_LEADING_NUMBER, text)
    if match is None:
        return None
    try:
        return float.fromhex(match[1]) if match[2] else float(match[1])
    except OverflowError:
        return float("-inf" if match[1][0] == "-" else "inf")


def to_real(value: Value) -> float | SpecialValue:
    if isinstance(value, (int, float)):  # A union type would be rebuilt on each call.
        return float(value)
    if isinstance(value, AbsoluteTime | RelativeTime):
        return float(truncate_to_int64(value.seconds))
    number = parse_leading_number(value) if type(value) is str else None
    return get_type_error_value(value) if number is None else number


def to_integer(value: Value) -> int | SpecialValue:
    if isinstance(value, int):
        return int(value)
    real = to_real(value)
    return real if isinstance(real, SpecialValue) else truncate_to_int64(real)


def to_string(value: Value) -> str | SpecialValue:
    if isinstance(value, str | SpecialValue):
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, AbsoluteTime | RelativeTime):
        return format_time_value(
            RelativeTime(truncate_to_int64(value.seconds)) if type(value) is RelativeTime else value
        )
    text = format_expression(value, NEW_SYNTAX)
    return text if len(text) <= MAX_SIZE else ERROR


def to_boolean(value: Value) -> bool | SpecialValue:
    if type(value) in NUMBER_TYPES:
        return value != 0
    if type(value) is str:
        return {"true": True, "false": False}.get(value.lower(), UNDEFINED)
    return (
        truncate_to_int64(value.seconds) != 0 if type(value) is RelativeTime else get_type_error_value(value)
    )
