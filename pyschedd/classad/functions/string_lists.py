"""Functions on delimited string lists, such as "a, b, c"."""

from collections.abc import Callable

from pyschedd.classad.conversions import parse_leading_number
from pyschedd.classad.counted_ops import fold_case
from pyschedd.classad.operators import get_type_error_value
from pyschedd.classad.values import ERROR, UNDEFINED, Function, Value, truncate_to_int64

_WHITESPACE = " \t\n\r\f\v"


def _split_at_delimiters(text: str, delimiters: str) -> list[str]:
    """Split `text` at each of `delimiters`, keeping empty segments."""
    if not delimiters:
        return [text]
    for delimiter in set(delimiters):
        text = text.replace(delimiter, delimiters[0])
    return text.split(delimiters[0])


def parse_string_list(text: str, delimiters: str) -> list[str]:
    """Return the stripped, non-empty items of `text`."""
    return [
        item for segment in _split_at_delimiters(text, delimiters) if (item := segment.strip(_WHITESPACE))
    ]


def split_string(text: Value, delimiters: Value = ", \t") -> Value:
    """Split `text`. An empty item occurs only between two identical non-whitespace delimiters."""
    if type(text) is not str or type(delimiters) is not str:
        return ERROR
    items: list[Value] = []
    position, previous = 0, None
    for segment in _split_at_delimiters(text, delimiters):
        position += len(segment) + 1
        delimiter = text[position - 1 : position]
        if segment or delimiter == previous:
            items.append(segment)
        if delimiter not in _WHITESPACE:
            previous = delimiter
    return items


def _make_at_sign_splitter(lone_part_is_first: bool) -> Function:
    def split_at_sign(text: Value) -> Value:
        if type(text) is not str:
            return ERROR
        first, sign, second = text.partition("@")
        return [first, second] if sign or lone_part_is_first else ["", text]

    return split_at_sign


def count_items(text: Value, delimiters: Value = ", ") -> Value:
    return (
        len(parse_string_list(text, delimiters)) if type(text) is str and type(delimiters) is str else ERROR
    )


def _make_aggregate_function(aggregate: Callable[[list[float]], float], if_empty: Value) -> Function:
    """Build an aggregate function. Its result, even an average, is an integer if all items are integers."""

    def aggregate_string_list(text: Value, delimiters: Value = ", ") -> Value:
        if type(text) is not str or type(delimiters) is not str:
            return ERROR
        items = parse_string_list(text, delimiters)
        numbers = [number for item in items if (number := parse_leading_number(item)) is not None]
        if len(numbers) < len(items):
            return ERROR
        if not numbers:
            return if_empty
        return (
            aggregate(numbers)
            if "".join(items).strip("+-0123456789")
            else truncate_to_int64(aggregate(numbers))
        )

    return aggregate_string_list


def _compute_sum(numbers: list[float]) -> float:
    total = 0.0
    for number in numbers:  # sum() compensates for rounding errors, and HTCondor does not
        total += number
    return total


def _is_member(needle: str, text: str, delimiters: str, key: Callable[[str], str]) -> bool:
    return key(needle) in map(key, parse_string_list(text, delimiters))


def _is_subset(needle: str, text: str, delimiters: str, key: Callable[[str], str]) -> bool:
    keys = set(map(key, parse_string_list(needle, delimiters)))
    return keys.issubset(map(key, parse_string_list(text, delimiters))) if keys else not needle


def _make_search_function(predicate: Callable[..., bool], key: Callable[[str], str]) -> Function:
    """Build a search function. A single undefined argument is treated as an empty string."""

    def search_string_list(needle: Value, text: Value, delimiters: Value = UNDEFINED) -> Value:
        if any(type(value) is not str and value is not UNDEFINED for value in (needle, text, delimiters)):
            return ERROR
        if needle is UNDEFINED and text is UNDEFINED:
            return UNDEFINED
        return predicate(needle or "", text or "", ", \t\r\n" if delimiters is UNDEFINED else delimiters, key)

    return search_string_list


def has_intersection(left: Value, right: Value, delimiters: Value = "") -> Value:
    if type(left) is not str or type(right) is not str or type(delimiters) is not str:
        return get_type_error_value(left, right, delimiters)
    return any(
        set(_split_at_delimiters(left, delimiters or " ,")).intersection(
            _split_at_delimiters(right, delimiters or " ,")
        )
    )


FUNCTIONS: dict[str, Function] = {
    "split": split_string,
    "splitusername": _make_at_sign_splitter(lone_part_is_first=True),
    "splitslotname": _make_at_sign_splitter(lone_part_is_first=False),
    "stringlistsize": count_items,
    "stringlistsum": _make_aggregate_function(_compute_sum, 0.0),
    "stringlistavg": _make_aggregate_function(lambda numbers: _compute_sum(numbers) / len(numbers), 0.0),
    "stringlistmin": _make_aggregate_function(min, UNDEFINED),
    "stringlistmax": _make_aggregate_function(max, UNDEFINED),
    "stringlistmember": _make_search_function(_is_member, str),
    "stringlistimember": _make_search_function(_is_member, fold_case),
    "stringlistsubsetmatch": _make_search_function(_is_subset, str),
    "stringlistisubsetmatch": _make_search_function(_is_subset, fold_case),
    "stringlistsintersect": has_intersection,
}
