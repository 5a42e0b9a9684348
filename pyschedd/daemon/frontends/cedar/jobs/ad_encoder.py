"""Encodes blocks as wire ads, one column at a time."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import add

from pyschedd.classad.cells import is_attribute_name
from pyschedd.classad.expression import compile_cell, compile_text
from pyschedd.classad.wire import ad_to_lines, format_wire_value
from pyschedd.common.errors import RefusedError
from pyschedd.queue.access import Caller
from pyschedd.queue.expression_inputs import find_inputs
from pyschedd.queue.projection import Projection
from pyschedd.settings.literals import split_list
from pyschedd_protocol.ad_frame import Cell, Frame
from pyschedd_protocol.cedar.serialization import Encoding
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask


class AttributeProjection(Projection):
    """A client's projection.

    The client evaluates expressions itself, so referenced attributes are included.
    """

    def __init__(self, projection: Cell, now: float, viewer: Caller) -> None:
        super().__init__(None, None, now, viewer)
        self.names = list(filter(is_attribute_name, parse_projection(projection, now)))
        self._expressions = {name.lower(): compile_text(name) for name in self.names}
        self._now = now

    def includes_attribute(self, name: str) -> bool:
        return not self.names or name.lower() in self._expressions

    def build_frame(self, block: Block, mask: Mask) -> Frame:
        names, block = set(self._expressions), self._viewer.redact_block(block)
        for name, expression in self._expressions.items():
            if name in block.varying or type(block.common.get(name)) is bytes:
                names |= find_inputs(expression, block).names
        return Projection(sorted(names), None, self._now, self._viewer).build_frame(block, mask)


def parse_projection(projection: Cell, now: float) -> list[str]:
    """Return the attribute names in `projection`, which is a string of names or a list."""
    value = compile_cell(projection).evaluate({}, now=now) if isinstance(projection, bytes) else projection
    parts = [value] if isinstance(value, str) else [] if value is None else value
    if not isinstance(parts, Sequence) or not all(isinstance(part, str) for part in parts):
        raise RefusedError("invalid", "Unable to convert projection list to string list")
    return split_list(" ".join(map(str, parts)))


def encode_ads(frame: Frame, encoding: Encoding) -> Iterable[bytes]:
    """Return the encoded bytes of each ad in `frame`. Common attributes are encoded once."""
    common_lines = ad_to_lines(frame.common)
    columns = [_encode_column(name, cells, encoding) for name, cells in frame.columns.items()]
    sparse_columns = [lines for lines in columns if b"" in lines]
    count = len(common_lines) + len(columns) - len(sparse_columns)
    counts: Iterable[int] = repeat(count, frame.size)
    for lines in sparse_columns:
        counts = list(map(add, counts, map(bool, lines)))
    suffixes = repeat(encoding.encode_strings(common_lines) + encoding.ad_end)
    return map(b"".join, zip(map(encoding.encode_integer, counts), *columns, suffixes, strict=False))


def _encode_column(name: str, cells: list[Cell], encoding: Encoding) -> list[bytes]:
    """Encode one line for each of `cells`, or b"" for a job that lacks the attribute."""

    def encode_line(cell: Cell) -> bytes:
        if type(cell) is int:
            return encode_string(f"{name} = {cell}")
        return b"" if cell is None else encode_string(f"{name} = {format_wire_value(cell)}")

    encode_string = encoding.encode_string
    if len(set(map(type, cells)) & {int, float, bool}) > 1:
        return list(map(encode_line, cells))  # 1, 1.0 and true are one key to a dictionary.
    line_by_cell = {cell: encode_line(cell) for cell in set(cells)}
    return list(map(line_by_cell.__getitem__, cells))
