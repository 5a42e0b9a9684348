"""Tables, laid out as HTCondor's print masks do it."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, repeat
from typing import Any

from pyschedd.classad.cells import cell_to_text
from pyschedd.tools.output.column_ops import (
    Cells,
    Renderer,
    Texts,
    concat_columns,
    get_cells,
    join_rows,
    to_item_list,
    vectorize_function,
)
from pyschedd.tools.terminal import sanitize_cell
from pyschedd_protocol.ad_frame import Cell, Frame


def format_plain(cell: Cell) -> str:
    """Format `cell` as -autoformat does: strings have no quotes."""
    return cell if type(cell) is str else cell_to_text(cell)


PLAIN_RENDERER = vectorize_function(format_plain, {str: str, int: repr})


def format_duration(seconds: float) -> str:
    """Format `seconds` as days, hours, minutes and seconds, in 12 characters."""
    minutes, second = divmod(max(int(seconds), 0), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours // 24:3}+{hours % 24:02}:{minute:02}:{second:02}"


def format_date(timestamp: float) -> str:
    """Format `timestamp` as month, day and local time, in 11 characters."""
    if not 0 <= timestamp < 1 << 55:
        return "    ???    "
    local_time = time.localtime(timestamp)
    return f"{local_time.tm_mon:2}/{local_time.tm_mday:<2} {local_time.tm_hour:02}:{local_time.tm_min:02}"


def to_byte_characters(text: str) -> str:
    """Return `text` with one character for each byte, since HTCondor's widths count bytes."""
    if text.isascii():
        return text
    return text.encode("utf-8", "surrogateescape").decode("ascii", "surrogateescape")


class Column:
    """One column of a table.

    `inputs` is an expression or a list of them, and `raw_attributes` lists attributes to fetch unevaluated.
    `render` receives a column for each of both; make it with `column_ops.vectorize_function`, or take one
    from `printf` or `renderers`. Where it returns None, `missing` is printed. A negative `width` aligns left.
    Longer text overflows, unless `truncates` or `auto_width` is set. With `auto_width` the column is as wide
    as its longest text, or as `measure` returns for its first input.
    """

    __slots__ = (
        "auto_width",
        "has_prefix",
        "has_suffix",
        "heading",
        "inputs",
        "is_left_aligned",
        "measure",
        "missing",
        "raw_attributes",
        "render",
        "truncates",
        "width",
    )  # fmt: skip

    def __init__(
        self,
        heading: str,
        inputs: str | Sequence[str],
        render: Renderer = PLAIN_RENDERER,
        width: int = 0,
        *,
        raw_attributes: Sequence[str] = (),
        truncates: bool = False,
        auto_width: bool = False,
        missing: str = "",
    ) -> None:
        self.heading = heading
        self.inputs = [inputs] if isinstance(inputs, str) else list(inputs)
        self.raw_attributes = list(raw_attributes)
        self.render = render
        self.width = abs(width)
        self.is_left_aligned = width < 0
        self.truncates = truncates
        self.auto_width = auto_width
        self.missing = missing
        self.measure: Callable[[Cells], int] | None = None
        self.has_prefix = self.has_suffix = True

    def render_texts(self, inputs: Sequence[Cells], sanitizes: bool = False) -> Texts:
        texts: Any = self.render(*inputs)
        if type(texts) is not list:
            texts = self.missing if texts is None else texts
            texts = sanitize_cell(str(texts)) if sanitizes else texts
            return to_byte_characters(texts) if self.width else str(texts)
        if not all(texts):
            texts = list(map({None: self.missing}.get, texts, texts))
        joined = "".join(texts) if sanitizes or self.width else ""
        if sanitizes and not joined.isprintable():
            texts = list(map(sanitize_cell, texts))
        if self.width and not joined.isascii():
            return list(map(to_byte_characters, texts))
        return texts  # type: ignore[no-any-return]

    def pad_texts(self, texts: Texts) -> Texts:
        if not self.width:
            return texts
        pad = str.ljust if self.is_left_aligned else str.rjust
        widths: Iterable[int] = repeat(self.width)
        items = to_item_list(texts)
        if (self.auto_width or self.truncates) and (max_width := max(map(len, items))) > self.width:
            if self.auto_width:
                # A text that was not measured in advance widens the column from its row onward.
                widths = list(accumulate(map(len, items), max, initial=self.width))[1:]
                self.width = max_width
            else:
                items = list(map(f"%.{self.width}s".__mod__, items))
        padded_texts = list(map(pad, items, widths))
        return padded_texts[0] if isinstance(texts, str) else padded_texts


class Table:
    """Columns and their separators. The settings are mutable attributes.

    Lines are truncated at `line_width` unless it is 0, and lose trailing spaces if `strips_lines` is set.
    With `is_streaming`, the headings are printed immediately, without measuring the rows.
    """

    def __init__(
        self,
        columns: Iterable[Column],
        *,
        has_headings: bool = True,
        line_width: int = 0,
        strips_lines: bool = False,
    ) -> None:
        self.columns = list(columns)
        self.has_headings = has_headings
        self.line_width = line_width
        self.strips_lines = strips_lines
        self.is_streaming = False
        # Built-in views are read by people, also through a pipe. Custom formats start without headings.
        self._sanitizes = has_headings
        self.row_prefix, self.prefix, self.suffix, self.row_suffix = "", " ", "", "\n"

    @property
    def projection(self) -> dict[str, Any]:
        """The request fields that fetch the columns' inputs."""
        raw_attributes = self._get_raw_attributes()
        values = [_get_frame_key(text, raw_attributes) for column in self.columns for text in column.inputs]
        # An empty projection would request full ads.
        fields = {
            "values": list(dict.fromkeys(values)) or ["true"],
            "attributes": list(raw_attributes.values()),
        }
        return {name: texts for name, texts in fields.items() if texts}

    def render(self, frames: Iterable[Frame]) -> Iterator[str]:
        """Yield the headings, and then the rows of each frame as one string."""
        needs_measuring = not self.is_streaming and any(column.auto_width for column in self.columns)
        blocks: Iterable[tuple[int, list[Texts]]]
        blocks = (
            (frame.size, self._render_columns(frame, needs_measuring)) for frame in frames if frame.size
        )
        if needs_measuring:
            blocks = list(blocks)
        if self.has_headings:
            headings = [column.heading.ljust(column.width) for column in self.columns]
            yield self._format_lines(headings, 1, strips_lines=False)
        for size, texts in blocks:
            yield self._format_lines(
                list(map(Column.pad_texts, self.columns, texts)), size, self.strips_lines
            )

    def _get_raw_attributes(self) -> dict[str, str]:
        return {name.lower(): name for column in self.columns for name in column.raw_attributes}

    def _render_columns(self, frame: Frame, needs_measuring: bool) -> list[Texts]:
        raw_attributes = self._get_raw_attributes()
        original_case = (
            {name.lower(): name for name in (*frame.common, *frame.columns)} if raw_attributes else {}
        )
        block = []
        for column in self.columns:
            inputs = [get_cells(frame, _get_frame_key(text, raw_attributes)) for text in column.inputs]
            inputs += [
                get_cells(frame, original_case.get(name.lower(), name)) for name in column.raw_attributes
            ]
            texts = column.render_texts(inputs, self._sanitizes)
            if needs_measuring and column.auto_width:
                max_width = (
                    column.measure(inputs[0]) if column.measure else max(map(len, to_item_list(texts)))
                )
                column.width = max(column.width, max_width)
            block.append(texts)
        return block

    def _format_lines(self, block: Sequence[Texts], size: int, strips_lines: bool) -> str:
        parts: list[Texts] = [self.row_prefix]
        for index, (column, texts) in enumerate(zip(self.columns, block, strict=True)):
            prefix = self.prefix if index and column.has_prefix else ""
            suffix = self.suffix if index + 1 < len(block) and column.has_suffix else ""
            parts += [prefix, texts, suffix]
        strips_lines = strips_lines and self.row_suffix == "\n"
        if self.line_width or strips_lines:
            lines = concat_columns(*parts)
            if self.line_width:
                truncate = f"%.{self.line_width}s".__mod__
                lines = vectorize_function(truncate, {str: truncate})(lines)
            parts = [_RSTRIP_RENDERER(lines) if strips_lines else lines]
        return join_rows([*parts, self.row_suffix], size)


_RSTRIP_RENDERER = vectorize_function(str.rstrip, {str: str.rstrip})


def _get_frame_key(expression: str, raw_attributes: dict[str, str]) -> str:
    """Return the frame's column name for `expression`.

    A frame has one namespace, so an attribute's value needs a different name from its raw form.
    """
    return f"MY.{expression}" if expression.lower() in raw_attributes else expression
