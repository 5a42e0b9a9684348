"""Formats such as "%-8s": C's, with one conversion, and HTCondor's %v, %V, %r, %T and %Y."""

from collections.abc import Callable
from typing import Any

from pyschedd.classad.cells import cell_to_text, is_attribute_name
from pyschedd.classad.expression import compile_text
from pyschedd.classad.literals import CONTROL_ESCAPES, DIGITS, PrintfConversion, format_new_real, split_prefix
from pyschedd.common.errors import UsageError
from pyschedd.tools.output.column_ops import Cells, Renderer, concat_columns, to_item_list, vectorize_function
from pyschedd.tools.output.table import (
    PLAIN_RENDERER,
    Column,
    format_date,
    format_duration,
    format_plain,
    to_byte_characters,
)
from pyschedd.tools.terminal import allow_sequences
from pyschedd_protocol.ad_frame import Cell

MAX_WIDTH = 10_000
_QUOTED_RENDERER = vectorize_function(cell_to_text, {int: repr})


def unescape_text(text: str) -> str:
    """Decode the C escape sequences in `text`, which the shell passes through undecoded."""
    decoded = ""
    while True:
        plain, backslash, text = text.partition("\\")
        if not text:
            allow_sequences(decoded + plain)
            return decoded + plain + backslash
        octal, _ = split_prefix(text[:3], DIGITS[:8])
        hexadecimal, _ = split_prefix(text[1:3], DIGITS + "abcdefABCDEF") if text[0] == "x" else ("", "")
        if octal or hexadecimal:
            code = int(octal, 8) % 256 if octal else int(hexadecimal, 16)
            character = bytes([code]).decode("ascii", "surrogateescape")
        else:
            character = CONTROL_ESCAPES.get(text[0], text[0])
        decoded += plain + character
        text = text[len(octal) or len(hexadecimal) + 1 :]


class PrintfFormat:
    """A format, split at its conversion. Without one, `specifier` is "" and `prefix` is the entire text."""

    def __init__(self, text: str) -> None:
        self.prefix, _, rest = text.partition("%")
        conversion = PrintfConversion(rest)
        self.flags, self.size, self._spec = conversion.flags, conversion.length_modifier, conversion.spec
        self.specifier, self.suffix = conversion.rest[:1], conversion.rest[1:].replace("%%", "%")
        width = conversion.width
        if not self.specifier or self.specifier not in "diouxXeEfFgGcsvVrRTY":
            self.prefix, self.specifier, self.suffix, width = text, "", "", ""
        if max(float(width or 0), float(conversion.precision or 0)) > MAX_WIDTH:
            raise UsageError(f"the format '{text}' asks for more than {MAX_WIDTH:,} characters")
        self.width = int(width or 0)

    def build_column(self, expression: str, heading: str = "") -> Column:
        """Build a column that prints `expression` in this format."""
        column = Column(heading, expression, width=-self.width if "-" in self.flags else self.width)
        is_name = is_attribute_name(expression)
        if not self.specifier:
            column.inputs, column.render = [], lambda: self.prefix
        elif self.specifier in "rR" and is_name:
            column.inputs, column.raw_attributes, column.render = (
                [],
                [expression],
                self.wrap_renderer(_QUOTED_RENDERER),
            )
        elif self.specifier in "rR":
            text = compile_text(expression).text
            column.inputs, column.render = [], self.wrap_renderer(lambda: text)
        elif self.specifier == "s":
            column.raw_attributes = [expression] if is_name else []
            column.render = self.wrap_renderer(_STRING_RENDERER)
        elif self.specifier in "vV":
            column.render = self.wrap_renderer(PLAIN_RENDERER if self.specifier == "v" else _QUOTED_RENDERER)
            column.measure = _measure_max_width
        else:
            column.render = self._build_number_renderer()
        return column

    def wrap_renderer(self, render: Renderer) -> Renderer:
        """Return a renderer that substitutes the texts of `render` for the conversion."""

        def format_text(text: str | None) -> str | None:
            return (
                None
                if text is None
                else self.prefix + (self._spec + "s") % to_byte_characters(text) + self.suffix
            )

        def format_columns(*columns: Cells) -> Any:
            texts = render(*columns)
            if self._spec != "%" or not all(to_item_list(texts)):
                return vectorize_function(format_text)(texts)
            return concat_columns(self.prefix, texts, self.suffix)

        return format_columns

    def _build_number_renderer(self) -> Renderer:
        template = self.prefix + self._spec + self.specifier + self.suffix.replace("%", "%%")
        format_number: Callable[[Any], str] = template.__mod__
        if self.specifier in "TY":
            # HTCondor drops the text around these two.
            format_number = format_duration if self.specifier == "T" else format_date
        elif self.specifier in "ouxXc":
            modulus = 128 if self.specifier == "c" else 1 << (64 if "l" in self.size else 32)

            def format_number(number: float) -> str:
                return template % (int(number) % modulus if number < 0 or modulus == 128 else int(number))

        def format_cell(cell: Cell) -> str | None:
            return format_number(cell).rjust(self.width) if isinstance(cell, int | float) else None

        return vectorize_function(format_cell, {} if self.specifier in "TY" else {int: format_number})


def _format_string(value: Cell, stored: Cell = None) -> str | None:
    """Format a cell for %s: a non-string attribute prints as `stored`, and any other non-string as
    missing.
    """
    if type(value) is str:
        return value
    return None if stored is None else cell_to_text(stored)


_STRING_RENDERER = vectorize_function(_format_string, {str: str})


def _measure_max_width(cells: Cells) -> int:
    """Return the maximum width of `cells`.

    HTCondor measures only strings and numbers, and reals in a longer form than it prints.
    """
    items = to_item_list(cells)
    cell_types = set(map(type, items))
    if cell_types <= {str, int}:
        return max(map(len, map(str, items)))
    widths = [len(format_plain(item)) for item in set(items) if type(item) in (str, int)]
    return max([0, *widths, *[len(format_new_real(item)) for item in items if type(item) is float]])
