"""Conversion between cells and the Python values of the client API."""

from collections.abc import Callable, Mapping
from typing import Any

from pyschedd.classad.expression import Expression, compile_text
from pyschedd.classad.python_values import cell_from_python, cell_to_python
from pyschedd.submit.literal_macros import LITERAL_MACROS, find_macro_bodies, format_marker
from pyschedd_protocol.ad_frame import Cell, Frame


class Expr(str):
    """The text of a ClassAd expression, as opposed to a string: `Expr("ProcId + 1")`."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"Expr({super().__repr__()})"


def to_cell(value: object) -> Cell:
    """Convert `value` to a cell. None, which deletes an attribute, is returned unchanged."""
    return None if value is None else cell_from_python(_map_leaves(value, _compile_expr))


def to_cells(values: Mapping[str, object]) -> dict[str, Cell]:
    """Return the cells that set `values`, and the markers that keep a `$$(...)` in a `str` as text."""
    cells = {name: to_cell(value) for name, value in values.items()}
    for name, cell in list(cells.items()):
        if isinstance(cell, str | bytes) and "$$(" in str(cell):
            without_expressions = to_cell(_map_leaves(values[name], _drop_expression))
            cells[f"{LITERAL_MACROS}_{name}"] = format_marker(find_macro_bodies(without_expressions))
    return cells


def _drop_expression(leaf: object) -> object:
    return "" if isinstance(leaf, Expr) else leaf


def to_dictionaries(part: dict[str, Any]) -> list[dict[str, Any]]:
    frame = Frame.from_message(part)
    ads: list[dict[str, Any]] = list(frame.iter_ads())
    expressions = [name for name, cell in frame.common.items() if type(cell) is bytes]
    expressions += [name for name, cells in frame.columns.items() if bytes in map(type, cells)]
    for name in expressions:
        for ad in ads:
            if type(ad.get(name)) is bytes:
                ad[name] = _map_leaves(cell_to_python(ad[name]), _to_expr)
    return ads


def _compile_expr(leaf: object) -> object:
    return compile_text(str(leaf)) if isinstance(leaf, Expr) else leaf


def _to_expr(leaf: object) -> object:
    return Expr(leaf.text) if isinstance(leaf, Expression) else leaf


def _map_leaves(value: object, convert: Callable[[object], object]) -> object:
    if isinstance(value, list | tuple):
        return [_map_leaves(item, convert) for item in value]
    if isinstance(value, dict):
        return {name: _map_leaves(item, convert) for name, item in value.items()}
    return convert(value)
