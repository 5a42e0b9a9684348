"""Marking the `$$(...)` that are users' text, so that they are not filled in when a job is matched.

The job's attributes keep the text unchanged. `LiteralMacros` lists the macros that are text
anywhere in the job, and `LiteralMacros_NAME` those that are text in the attribute NAME.
"""

import re
from collections.abc import Iterable

from pyschedd.classad.cells import cell_to_text
from pyschedd.submit.errors import SubmitRejectedError
from pyschedd_protocol.ad_frame import Cell
from pyschedd_protocol.batch import Batch

MATCH_MACRO = re.compile(r"\$\$\((\[(?:(?!\$\$\().)*?\]|[\w.]+(?::[^()]*)?)\)", re.DOTALL | re.ASCII)
LITERAL_MACROS = "LiteralMacros"
# A submit macro within a `$$(...)`, with one level of nesting
_INNER_MACRO = re.compile(r"(?<!\$)\$\w*\((?:[^()]|\([^()]*\))*\)")
_PLACEHOLDER = "__any_text__"
_QUOTING = str.maketrans("", "", "'\"\\ \t")


def find_macro_bodies(cell: Cell) -> list[str]:
    """Return the text between the parentheses of each `$$(...)` in `cell`."""
    if isinstance(cell, str):
        return MATCH_MACRO.findall(cell) if "$$(" in cell else []
    return MATCH_MACRO.findall(cell_to_text(cell)) if isinstance(cell, bytes) and b"$$(" in cell else []


def format_marker(bodies: Iterable[str]) -> str | None:
    """Return the value of a `LiteralMacros` attribute that lists `bodies`, or None if there are none."""
    return " ".join(f"$$({body})" for body in dict.fromkeys(bodies)) or None


def mark_literal_macros(batch: Batch, commands: Iterable[str], literal_items: Iterable[str]) -> None:
    """Set `LiteralMacros` in `batch` to each `$$(...)` that no text in `commands` wrote.

    Raises `SubmitRejectedError` if one of `literal_items` has a macro that a command has too.
    """
    written = _compile_written_macros(commands)
    for item in literal_items:
        for body in find_macro_bodies(item):
            if written.fullmatch(body.translate(_QUOTING)):
                raise SubmitRejectedError(
                    f"the item '{item[:80]}' is text, but the description uses $$({body}) as a macro: "
                    "a job cannot have both"
                )

    def find_literal_bodies(cell: Cell) -> list[str]:
        return [body for body in find_macro_bodies(cell) if not written.fullmatch(body.translate(_QUOTING))]

    frame = batch.frame
    common = [body for cell in frame.common.values() for body in find_literal_bodies(cell)]
    columns = [list(map(find_literal_bodies, cells)) for cells in frame.columns.values()]
    if columns := [column for column in columns if any(column)]:
        frame.columns[LITERAL_MACROS] = [
            format_marker(body for bodies in (common, *row) for body in bodies)
            for row in zip(*columns, strict=True)
        ]
    elif common:
        frame.common[LITERAL_MACROS] = format_marker(common)


def _compile_written_macros(commands: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for the macro bodies in `commands`, without the quoting that rules rewrite."""
    texts = (_INNER_MACRO.sub(_PLACEHOLDER, text) for text in commands if "$$(" in text)
    bodies = {body.translate(_QUOTING) for text in texts for body in MATCH_MACRO.findall(text)}
    return re.compile("|".join(re.escape(body).replace(_PLACEHOLDER, ".*") for body in bodies), re.DOTALL)
