"""Prints full ads: -long, -json, -jsonl and -xml."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

from pyschedd.classad.formats import FORMATS
from pyschedd.tools.output.column_ops import (
    Cells,
    Texts,
    concat_columns,
    get_cells,
    join_rows,
    take_rows,
    vectorize_function,
)
from pyschedd_protocol.ad_frame import Cell, Frame

# An ad is several kilobytes of text, and chunks that fit the CPU cache are fastest.
_ADS_PER_CHUNK = 128


class AdPrinter:
    """Prints ads in one of `formats.FORMATS`: all attributes, or only those in `attributes`.

    The instance attributes cover the differences between HTCondor's commands, and default to condor_q's
    behaviour.
    """

    def __init__(self, format_name: str, attributes: Sequence[str] = ()) -> None:
        self.format_name = format_name
        self.format = FORMATS[format_name]
        self.projection: dict[str, Any] = {"attributes": list(attributes)} if attributes else {}
        self.original_case = {name.lower(): name for name in attributes}
        self.opening, self.end, self.closing = self.format.header, self.format.ad_end, self.format.footer
        self.prints_empty_list = format_name == "xml"
        self.prints_empty_ads = format_name not in ("long", "jsonl")

    def render(self, frames: Iterable[Frame]) -> Iterator[str]:
        is_first = True
        for frame in frames:
            for text in filter(None, self._render_frame(frame)):
                yield self.opening + text.removeprefix(self.format.ad_separator) if is_first else text
                is_first = False
        if not is_first:
            yield self.closing
        elif self.prints_empty_list:
            yield self.opening + self.closing

    def _render_frame(self, frame: Frame) -> Iterator[str]:
        """Yield the ads of `frame` in chunks, each ad preceded by the ad separator."""
        shared = {name: self._render_attribute(name, cell) for name, cell in frame.common.items()}
        names = sorted([*frame.common, *frame.columns], key=str.lower)
        for first in range(0, frame.size, _ADS_PER_CHUNK):
            chunk = take_rows(frame, range(first, min(first + _ADS_PER_CHUNK, frame.size)))
            fragments = [
                shared[name] if name in shared else self._render_attribute(name, get_cells(chunk, name))
                for name in names
            ]
            yield self._join_ads([fragment for fragment in fragments if fragment], chunk.size)

    def _render_attribute(self, name: str, cells: Cells) -> Texts:
        """Render attribute `name` with a leading separator, or as "" where it is absent."""
        name = self.original_case.get(name.lower(), name)

        def format_cell(cell: Cell) -> str:
            return (
                ""
                if cell is None
                else self.format.attribute_separator + self.format.format_attribute(name, cell)
            )

        if type(cells) is list and _needs_no_escaping(cells):
            # These cells need no escaping, so one sample gives the prefix and suffix for all.
            sample = "0" if type(cells[0]) is str else 0
            prefix, _, suffix = format_cell(sample).rpartition("0")
            return concat_columns(prefix, list(map(str, cells)), suffix)
        texts: Texts = vectorize_function(format_cell)(cells)
        return texts

    def _join_ads(self, fragments: list[Texts], size: int) -> str:
        start, separator = self.format.ad_separator + self.format.ad_start, self.format.attribute_separator
        if fragments and isinstance(fragments[0], str):
            return join_rows([start, fragments[0].removeprefix(separator), *fragments[1:], self.end], size)
        bodies = concat_columns(*fragments)
        rows = [bodies] * size if isinstance(bodies, str) else bodies
        rows = rows if self.prints_empty_ads else list(filter(None, rows))
        return join_rows([start, list(map(str.removeprefix, rows, repeat(separator))), self.end], len(rows))


def _needs_no_escaping(cells: list[Any]) -> bool:
    """Return whether `cells` are all integers, or all strings with no character that any format escapes."""
    cell_types = set(map(type, cells))
    if cell_types != {str}:
        return cell_types == {int}
    text = "".join(cells)
    return text.isascii() and text.isprintable() and not any(character in text for character in '"\\<>&')
