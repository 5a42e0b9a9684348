"""Cells: attribute values as they are stored and transmitted.

A literal is stored as its value. Any other expression is `bytes`: the text that `condor_q -long` prints,
except where that would be lossy (see `printer.EXACT_SYNTAX`). Plain literals never import the parser.
"""

from collections.abc import Mapping

from pyschedd.classad.expression import compile_cell, compile_text
from pyschedd.classad.literals import (
    format_old_real,
    format_old_string,
    is_attribute_name,
    scalar_to_cell,
)
from pyschedd.classad.printer import EXACT_SYNTAX, format_expression
from pyschedd.classad.values import Value, from_bytes, to_bytes
from pyschedd_protocol.ad_frame import Cell

__all__ = [
    "cell_from_text",
    "cell_from_value",
    "cell_to_text",
    "is_attribute_name",
    "override_attributes",
    "quote",
    "to_lowercase_keys",
]

_KEYWORD_CELLS: dict[str, Cell] = {"true": True, "false": False, "undefined": b"undefined", "error": b"error"}


def cell_from_text(text: str) -> Cell:
    """Parse an expression in old syntax, as users type it. Raise ExpressionError if it is invalid."""
    cell = _parse_simple_literal(text.strip(" \t\r\n"))
    if cell is not None:
        return cell
    return compile_text(text).cell


def _parse_simple_literal(text: str) -> Cell:
    """Return the cell for a literal that needs no lexer, or None."""
    if text.startswith('"'):
        return text[1:-1] if text.find('"', 1) == len(text) - 1 and "\0" not in text else None
    integer_part, point, fraction = text.removeprefix("-").partition(".")
    if not integer_part.isdigit():
        return _KEYWORD_CELLS.get(text.lower())
    if len(text) > 18 or not text.isascii():
        return None
    if point:
        return cell_from_value(float(text)) if fraction.isdigit() else None
    return int(text) if integer_part[0] != "0" or integer_part == "0" else None


def cell_to_text(cell: Cell) -> str:
    """Format `cell` as `condor_q -long` does. A missing attribute is undefined."""
    if type(cell) is str:
        return format_old_string(cell)
    if type(cell) is bytes:
        text = from_bytes(cell)
        if "\\" not in text and "e+" not in text and "e-" not in text:
            return text
        return compile_cell(cell).text
    if type(cell) is float:
        return format_old_real(cell)
    return "undefined" if cell is None else str(cell).lower()


def cell_from_value(value: Value) -> Cell:
    if (cell := scalar_to_cell(value)) is not None:
        return cell
    return to_bytes(format_expression(value, EXACT_SYNTAX))


def quote(text: str) -> str:
    """Return an old-syntax string literal for exactly `text`, valid alone or inside a longer expression."""
    # In old syntax, \" ends a string only at the end of a line. A trailing backslash therefore needs a line
    # break after the literal, and a quotation mark before a line break splits the literal in two.
    literal = format_old_string(text).replace('\\"\n', '\\"""\n')
    return literal + "\n" if text.endswith("\\") else literal


def to_lowercase_keys(ad: Mapping[str, Cell]) -> dict[str, Cell]:
    """Return `ad` with lower-case attribute names, as evaluation requires."""
    return {name.lower(): cell for name, cell in ad.items()}


def override_attributes(ad: Mapping[str, Cell], changes: dict[str, Cell]) -> dict[str, Cell]:
    """Return a copy of `ad` updated with `changes`, comparing names case-insensitively."""
    lowercase_changes = to_lowercase_keys(changes)
    return {name: cell for name, cell in ad.items() if name.lower() not in lowercase_changes} | changes
