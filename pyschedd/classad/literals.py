"""Formatting of names, strings and reals in each syntax, and printf conversion specifications."""

from pyschedd.classad.values import ERROR, UNDEFINED, Value, to_bytes
from pyschedd_protocol.ad_frame import Cell

DIGITS = "0123456789"
INFINITY = float("inf")
RESERVED_WORDS = frozenset(("error", "false", "is", "isnt", "true", "undefined"))
CONTROL_ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}

_NEW_ESCAPES = (
    {code: f"\\{code:03o}" for code in (*range(32), *range(127, 256))}
    | {ord(character): "\\" + letter for letter, character in CONTROL_ESCAPES.items()}
    | {ord("\\"): "\\\\"}
)


def is_attribute_name(text: str) -> bool:
    """Return whether an expression can refer to an attribute named `text` without quoting it."""
    return text.isascii() and text.isidentifier() and text.lower() not in RESERVED_WORDS


def format_old_string(text: str, quote_character: str = '"') -> str:
    """Quote `text` in old syntax. Only `quote_character` is escaped, so not every string round-trips."""
    return quote_character + text.replace(quote_character, "\\" + quote_character) + quote_character


def format_new_string(text: str, quote_character: str = '"') -> str:
    """Quote `text` in new syntax. If `quote_character` is empty, quotes are neither added nor escaped."""
    if not (text.isascii() and text.isprintable()) or "\\" in text:
        text = to_bytes(text).decode("latin-1").translate(_NEW_ESCAPES)
    return format_old_string(text, quote_character) if quote_character else text


def format_exact_string(text: str, quote_character: str = '"') -> str:
    """Quote `text` in new syntax, with only the escapes that it needs to round-trip."""
    return format_old_string(text.replace("\\", "\\\\"), quote_character)


def is_finite(number: float) -> bool:
    return -INFINITY < number < INFINITY


def format_old_real(number: float) -> str:
    if not is_finite(number):
        return 'real("NaN")' if number != number else f'real("{number:G}")'
    text = f"{number:.16G}"
    return text if "." in text or "E" in text else text + ".0"


def format_new_real(number: float) -> str:
    return f"{number:.15E}" if number and is_finite(number) else format_old_real(number)


def format_exact_real(number: float) -> str:
    """Format `number` as in old syntax or, if that would round it, with 17 digits and a lower-case e."""
    text = format_old_real(number)
    return text if not is_finite(number) or float(text) == number else f"{number:.16e}"


class PrintfConversion:
    """The specification that follows % in a printf format. `rest` starts with the conversion character."""

    def __init__(self, text: str) -> None:
        self.flags, rest = split_prefix(text, "-+ #0'")
        self.width, rest = split_prefix(rest, DIGITS)
        point = "." if rest.startswith(".") else ""
        self.precision, rest = split_prefix(rest[1:], DIGITS) if point else ("", rest)
        self.length_modifier, self.rest = split_prefix(rest, "hlLqjzt")
        # Python's % operator accepts this, followed by the conversion character.
        self.spec = "%" + self.flags.replace("'", "") + self.width + point + self.precision


def split_prefix(text: str, characters: str) -> tuple[str, str]:
    """Return the longest prefix of `text` that consists of `characters`, and the remainder."""
    rest = text.lstrip(characters)
    return text[: len(text) - len(rest)], rest


def scalar_to_cell(value: Value) -> Cell:
    """Return the cell of `value`, or None if it is a list, a record or a time, which need the printer."""
    if type(value) is str or type(value) is int or type(value) is bool:
        return value
    if type(value) is float:
        # Stores compare cells, and to Python -0.0 equals 0.0 while NaN differs from itself.
        is_plain = is_finite(value) and (value != 0 or str(value) == "0.0")
        return value if is_plain else to_bytes(format_old_real(value))
    return to_bytes(repr(value)) if value is UNDEFINED or value is ERROR else None
