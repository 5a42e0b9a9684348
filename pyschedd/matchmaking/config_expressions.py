"""Reads the knobs that hold ClassAd expressions, and those whose names follow a pattern."""

import re

from pyschedd.classad.expression import Expression, compile_text
from pyschedd.classad.values import ExpressionError
from pyschedd.settings.settings import Settings


def compile_knob(settings: Settings, name: str) -> Expression | None:
    """Compile the knob `name`, or return None if it has no value. An empty value means the default."""
    text = settings.get_text(name).strip()
    if not text and (default := settings.get_default(name)):
        text = default.raw
    try:
        return compile_text(text) if text else None
    except ExpressionError as error:
        raise settings.make_error(name, f"{name} must be an expression, not '{text}': {error}") from None


def find_knob_suffixes(settings: Settings, pattern: str) -> list[str]:
    """Return the text of the one group in `pattern`, in original case, for each matching knob that has a
    value.
    """
    matches = (re.fullmatch(rf"(?:\w+\.)?({pattern})", name, re.IGNORECASE) for name in settings.get_names())
    original_case = {
        match[2].lower(): match[2] for match in matches if match and settings.get_text(match[1]).strip()
    }
    return [original_case[key] for key in sorted(original_case)]
