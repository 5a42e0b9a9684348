"""Applies a query's constraint and projection to ads that are not jobs."""

from collections.abc import Callable

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.expression import compile_cell
from pyschedd.classad.values import is_true
from pyschedd_protocol.ad_frame import Ad


def build_ad_predicate(request: Ad, now: float) -> Callable[[Ad], bool]:
    if (requirements := request.get("requirements")) is None:
        return lambda ad: True
    expression = compile_cell(requirements)
    return lambda ad: is_true(expression.evaluate(lowered := to_lowercase_keys(ad), lowered, now=now))


def project_ad(ad: Ad, projection: object) -> Ad:
    """Return the attributes of `ad` that `projection` names, and all that they reference."""
    if not isinstance(projection, str) or not projection.strip():
        return ad
    cells, included_names = to_lowercase_keys(ad), {"mytype"}
    pending_names = projection.lower().replace(",", " ").split()
    while pending_names:
        if (name := pending_names.pop()) not in included_names:
            included_names.add(name)
            pending_names += (
                compile_cell(cell).references if isinstance(cell := cells.get(name), bytes) else ()
            )
    return {name: cell for name, cell in ad.items() if name.lower() in included_names}
