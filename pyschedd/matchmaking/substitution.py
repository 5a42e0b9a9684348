"""Expands `$$(Name)`, `$$(Name:default)` and `$$([expression])` from a job's slot."""

import re
from collections.abc import Container, Iterable, Mapping

from pyschedd.classad.ad import Ad
from pyschedd.classad.cells import cell_from_text, cell_to_text
from pyschedd.classad.expression import compile_text
from pyschedd.classad.values import ExpressionError
from pyschedd.common.errors import PyscheddError
from pyschedd.queue.schema import HIDDEN_PREFIX
from pyschedd.submit.literal_macros import LITERAL_MACROS, MATCH_MACRO, find_macro_bodies
from pyschedd_protocol.ad_frame import Cell

_MARKER = LITERAL_MACROS.lower()
# These name directories that exist, so a `$$(...)` in them is text, also in the paths built from them.
_DIRECTORIES = ("iwd", "submit_iwd")
# Records that quote users' text
_RECORDS = frozenset(
    ("holdreason", "lastholdreason", "releasereason", "removereason", "vacatereason", "lastrejmatchreason")
) | {"jobsubmitfile", "dagnodename", "dagparentnodenames", "dagmannodeslog", "submiteventnotes"}


class SubstitutionError(PyscheddError):
    def __init__(self, body: str) -> None:
        super().__init__(f"Cannot expand $$ expression ({body}).")


def find_macro_attributes(job: Mapping[str, Cell], names: Iterable[str]) -> list[str]:
    """Return those of `names` whose values in `job` contain `$$(`."""
    return [
        name
        for name in names
        if (
            (type(cell := job.get(name)) is str and "$$(" in cell) or (type(cell) is bytes and b"$$(" in cell)
        )
        and not name.startswith(("match_", _MARKER, HIDDEN_PREFIX))
        and name not in _RECORDS
    ]


def expand_match_macros(
    job: Ad, names: Mapping[str, str], slot: Ad, now: float, private_names: Container[str]
) -> tuple[dict[str, Cell], dict[str, Cell]]:
    """Return the expanded cells, and the MATCH_* attributes that record them.

    `names` maps lower-case names to original case. Other users can read errors and `MATCH_NAME`, so neither
    quotes the value of one of `private_names`.
    """
    expanded: dict[str, Cell] = {}
    match_attributes: dict[str, Cell] = {}

    job_literals = {body for name in (_MARKER, *_DIRECTORIES) for body in find_macro_bodies(job.get(name))}

    def expand_macro(macro: re.Match[str]) -> str:
        body = macro[1]
        if body in literals:
            return macro[0]
        if body.startswith("["):
            return _evaluate_macro_expression(body, job, slot, now)
        name, colon, default = body.partition(":")
        if name.upper() == "DOLLARDOLLAR":
            return "$$"
        cell = slot.get(name.lower())
        if "." in name or (cell is None and not colon):
            raise SubstitutionError(name)
        if cell is None and is_private:
            return default
        cell = match_attributes[f"MATCH_{name}"] = default if cell is None else cell
        return cell if isinstance(cell, str) else cell_to_text(cell)

    for name, original_case in names.items():
        cell, is_private = job.get(name), name in private_names
        literals = job_literals.union(find_macro_bodies(job.get(f"{_MARKER}_{name}")))
        if not literals.issuperset(find_macro_bodies(cell)):
            try:
                text = MATCH_MACRO.sub(expand_macro, cell if isinstance(cell, str) else cell_to_text(cell))
                expanded[name] = match_attributes[f"MATCH_EXP_{original_case}"] = (
                    text if isinstance(cell, str) else cell_from_text(text)
                )
            except ExpressionError:
                raise SubstitutionError(original_case) from None
            except SubstitutionError as error:
                raise SubstitutionError(f"in {original_case}") if is_private else error from None
    return expanded, match_attributes


def _evaluate_macro_expression(body: str, job: Ad, slot: Ad, now: float) -> str:
    # Within an expression's string literal, quotation marks are escaped.
    for text in (body[1:-1], body[1:-1].replace('\\"', '"')):
        try:
            value = compile_text(f"string({text})").evaluate(job, slot, now=now)
        except ExpressionError:
            continue
        if isinstance(value, str):
            return value
    raise SubstitutionError(body)
