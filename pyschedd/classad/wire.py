"""Ads in HTCondor's wire format: lines of the form `Name = expression`, in old syntax."""

from collections.abc import Iterable, Mapping

from pyschedd.classad.cells import cell_from_text, cell_to_text, quote
from pyschedd.classad.values import ExpressionError
from pyschedd_protocol.ad_frame import Cell


def format_wire_value(cell: Cell) -> str:
    """Format `cell` as the text after the `=`. `cell_from_text` is the inverse."""
    return quote(cell) if type(cell) is str and "\n" in cell else cell_to_text(cell)


def ad_to_lines(ad: Mapping[str, Cell]) -> list[str]:
    """Return a line for each attribute of `ad` that is not None."""
    return [f"{name} = {format_wire_value(cell)}" for name, cell in ad.items() if cell is not None]


def parse_ad_lines(lines: Iterable[str]) -> dict[str, Cell]:
    """Parse `lines` into an ad with original-case names. Later lines override earlier ones.

    Raises ExpressionError.
    """
    attributes: dict[str, tuple[str, Cell]] = {}
    for line in lines:
        name, equals, text = line.partition("=")
        if not equals or not (name := name.strip()):
            raise ExpressionError(f"{line[:80]!r} is not of the form Name = expression")
        attributes[name.lower()] = (name, cell_from_text(text))
    return dict(attributes.values())


def parse_literal_lines(lines: Iterable[str]) -> dict[str, Cell]:
    """Parse only simple strings, non-negative integers and booleans, so untrusted text never reaches the
    parser.
    """
    return parse_ad_lines(line for line in lines if _is_simple_literal(line.partition("=")[2].strip()))


def _is_simple_literal(text: str) -> bool:
    if text.startswith('"'):
        return text.find('"', 1) == len(text) - 1
    return text in ("true", "false") or (text.isascii() and text.isdecimal() and len(text) < 18)
