"""Regular expression backreferences in the new name of an attribute or the value of a map."""

import re

from pyschedd.classad.functions import regexp
from pyschedd.classad.functions.regexp import Pattern
from pyschedd.classad.values import from_bytes, to_bytes

_BACKREFERENCE = re.compile(r"\\(\d)")


def compile_pattern(text: str, flags: str) -> Pattern | None:
    # Most daemons never need `regex`, and start faster.
    return regexp.compile_pattern(text, flags)


def expand_backreferences(template: str, pattern: Pattern, text: str) -> str:
    """Expand the backreferences in `template`. `pattern` must match `text`, which is matched as bytes."""
    match = pattern.compiled.search(to_bytes(text).decode("latin-1"))
    assert match

    def replace_backreference(reference: re.Match[str]) -> str:
        number = int(reference[1])
        if number > match.re.groups:
            return reference[0]
        return from_bytes((match[number] or "").encode("latin-1"))

    return _BACKREFERENCE.sub(replace_backreference, template)
