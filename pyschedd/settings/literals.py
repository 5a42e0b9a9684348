"""Parsing of numbers, booleans and lists in the configuration language.

Each may also be a ClassAd expression. The ClassAd parser is loaded only for those.
"""

from pyschedd.classad.ad import Ad
from pyschedd.classad.expression import compile_text
from pyschedd.classad.values import Value
from pyschedd.common.errors import PyscheddError

_BOOLEAN_LITERALS = {"true": True, "false": False, "1": True, "0": False}


def split_list(text: str) -> list[str]:
    return text.replace(",", " ").split()


def evaluate_text(text: str, now: float, ad: Ad | None = None) -> Value | None:
    """Return the value of the expression `text` in `ad`, or None if `text` does not parse."""
    try:
        expression = compile_text(text)
    except PyscheddError:
        return None
    return expression.evaluate({} if ad is None else ad, now=now)


def parse_integer_literal(text: str) -> int | None:
    text = text.strip()
    digits = text[1:] if text.startswith(("-", "+")) else text
    return int(text) if digits.isascii() and digits.isdigit() and len(digits) < 19 else None


def to_integer(text: str, now: float) -> int | None:
    """Evaluate `text` as an integer, truncating a real as HTCondor does; return None if it is not numeric."""
    number = parse_integer_literal(text)
    if number is not None:
        return number
    value = evaluate_text(text, now)
    return int(value) if isinstance(value, int | float) and abs(value) < 2**63 else None


def parse_real_literal(text: str) -> float | None:
    try:
        return None if text.strip().strip("0123456789+-.eE") else float(text)
    except ValueError:
        return None


def to_real(text: str, now: float) -> float | None:
    number = parse_real_literal(text)
    value = evaluate_text(text, now) if number is None else number
    return float(value) if isinstance(value, int | float) else None


def to_boolean(text: str, now: float) -> bool | None:
    literal = _BOOLEAN_LITERALS.get(text.strip().lower())
    value = evaluate_text(text, now) if literal is None else literal
    return bool(value) if isinstance(value, int | float) else None
