"""String concatenation, slicing and comparison. Sizes and offsets are in bytes, as in HTCondor."""

from collections.abc import Callable

from pyschedd.classad.conversions import to_string
from pyschedd.classad.operators import get_type_error_value
from pyschedd.classad.values import (
    ERROR,
    MAX_SIZE,
    UNDEFINED,
    Function,
    Record,
    SpecialValue,
    Value,
    from_bytes,
    to_bytes,
)


def concatenate_strings(*values: Value) -> Value:
    result = ""
    for value in values:
        text = value if type(value) is str else to_string(value)
        if type(text) is not str:
            return text
        result += text
        if len(result) > MAX_SIZE:
            return ERROR
    # Reassemble multi-byte characters that substr() split.
    return result if result.isascii() else from_bytes(to_bytes(result))


def join_strings(*values: Value) -> Value:
    """join(separator, item, ...), join(separator, list) or join(list). Undefined items are skipped."""
    if 0 < len(values) <= 2 and isinstance(values[-1], list):
        values = (values[0] if len(values) == 2 else "", *values[-1])
    separator = to_string(values[0]) if values else ""
    items = [item for item in values[1:] if item is not UNDEFINED]
    if separator is ERROR or (not items and UNDEFINED in values):
        return get_type_error_value(*values)
    # HTCondor puts no separator after empty items at the start.
    start = next((index for index, item in enumerate(items) if item != ""), len(items))
    return concatenate_strings(*[part for item in items[start:] for part in (separator or "", item)][1:])


def _make_case_converter(convert_case: Callable[[bytes], bytes]) -> Function:
    def convert_value(value: Value) -> Value:
        text = to_string(value)
        return text if isinstance(text, SpecialValue) else from_bytes(convert_case(to_bytes(text)))

    return convert_value


def get_substring(text: Value, offset: Value, length: Value = 2**63) -> Value:
    """Return a substring. A negative `offset` counts from the end, and a negative `length` omits that many
    bytes.
    """
    if type(text) is str and type(offset) is int and type(length) is int:
        return text[offset:][:length] if text.isascii() else from_bytes(to_bytes(text)[offset:][:length])
    return UNDEFINED if UNDEFINED in (text, offset, length) else ERROR


def get_size(value: Value) -> Value:
    if type(value) is str:
        return len(to_bytes(value))
    if type(value) is Record:
        return len(value.cells)
    return len(value) if isinstance(value, list) else get_type_error_value(value)


def make_string_comparison(compare: Callable[[str, str], Value]) -> Function:
    """Build a function that converts two values to strings and passes them to `compare`."""

    def compare_values(left: Value, right: Value) -> Value:
        left, right = to_string(left), to_string(right)
        if type(left) is str and type(right) is str:
            return compare(left, right)
        return UNDEFINED if UNDEFINED in (left, right) else ERROR

    return compare_values


def _compare_bytes(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


FUNCTIONS: dict[str, Function] = {
    "strcat": concatenate_strings,
    "join": join_strings,
    "toupper": _make_case_converter(bytes.upper),
    "tolower": _make_case_converter(bytes.lower),
    "substr": get_substring,
    "size": get_size,
    "strcmp": make_string_comparison(lambda left, right: _compare_bytes(to_bytes(left), to_bytes(right))),
    "stricmp": make_string_comparison(
        lambda left, right: _compare_bytes(to_bytes(left).lower(), to_bytes(right).lower())
    ),
}
