"""Version comparison, in which digit sequences compare as numbers, so that "1.9" precedes "1.10"."""

from pyschedd.classad.conversions import to_string
from pyschedd.classad.functions.strings import make_string_comparison
from pyschedd.classad.values import ERROR, UNDEFINED, Function, Value, to_bytes

_DIGITS = b"0123456789"


def _count_leading_digits(text: bytes) -> tuple[int, int]:
    """Return the number of leading zeros and of leading digits in `text`."""
    digits = len(text) - len(text.lstrip(_DIGITS))
    return min(len(text) - len(text.lstrip(b"0")), max(digits - 1, 0)), digits


def compare_versions(left_text: str, right_text: str) -> int:
    """Return a negative, zero or positive number, of the same magnitude as in HTCondor.

    A version with more leading zeros sorts first.
    """
    if left_text == right_text:
        return 0
    left, right = to_bytes(left_text) + b"\0", to_bytes(right_text) + b"\0"
    index = next(
        (index for index, pair in enumerate(zip(left, right, strict=False)) if pair[0] != pair[1]), 0
    )
    character_difference = (left[index] ^ 128) - (right[index] ^ 128)  # C's characters are signed
    start = len(left[:index].rstrip(_DIGITS))
    (left_zeros, left_digits), (right_zeros, right_digits) = (
        _count_leading_digits(left[start:]),
        _count_leading_digits(right[start:]),
    )
    if not left_digits or not right_digits:
        return character_difference
    if left_zeros or right_zeros:
        return right_zeros - left_zeros or character_difference
    return left_digits - right_digits or character_difference


def is_version_in_range(version: Value, min_version: Value, max_version: Value) -> Value:
    if min_version is UNDEFINED or max_version is UNDEFINED:
        return UNDEFINED
    version, min_version, max_version = to_string(version), to_string(min_version), to_string(max_version)
    if type(version) is not str or type(min_version) is not str or type(max_version) is not str:
        return ERROR
    return compare_versions(min_version, version) <= 0 and compare_versions(version, max_version) <= 0


FUNCTIONS: dict[str, Function] = {
    "versioncmp": make_string_comparison(compare_versions),
    "versionlt": make_string_comparison(lambda left, right: compare_versions(left, right) < 0),
    "versionle": make_string_comparison(lambda left, right: compare_versions(left, right) <= 0),
    "versioneq": make_string_comparison(lambda left, right: left == right),
    "versionge": make_string_comparison(lambda left, right: compare_versions(left, right) >= 0),
    "versiongt": make_string_comparison(lambda left, right: compare_versions(left, right) > 0),
    "version_in_range": is_version_in_range,
}
