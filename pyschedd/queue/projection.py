"""Projection of the store's blocks to the frames that are sent to clients."""

from collections.abc import Iterable, Mapping, Sequence

from pyschedd.classad.expression import compile_text
from pyschedd.classad.lazy_ad import LayeredAd, Layers, LazyAd
from pyschedd.queue.access import DAEMON_CALLER, Caller
from pyschedd.queue.autocluster_ids import add_autocluster_ids
from pyschedd.queue.evaluation import Evaluator, Row
from pyschedd.queue.schema import HIDDEN_PREFIX
from pyschedd_protocol.ad_frame import Frame
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask


class Projection:
    """Selects `attributes` as stored, and the results of the expressions in `values`.

    With neither, all attributes.
    """

    def __init__(
        self,
        attributes: Sequence[str] | None,
        values: Sequence[str] | None,
        now: float,
        viewer: Caller = DAEMON_CALLER,
    ) -> None:
        self._viewer = viewer
        self._selects_all = not attributes and not values
        self._names = [name.lower() for name in attributes or ()]
        self._values = {text: Evaluator(compile_text(text), now) for text in values or ()}
        self._queried_names = set(self._names).union(
            *(compile_text(text).references for text in self._values)
        )

    def build_frame(self, block: Block, mask: Mask) -> Frame:
        block, rows = self._viewer.redact_block(block), masks.to_rows(mask)
        block = add_autocluster_ids(block, mask, self._queried_names)
        frame = Frame(len(rows), {}, {})
        for name in block.original_names if self._selects_all else self._names:
            if block.has_attribute(name) and not name.startswith(HIDDEN_PREFIX):
                add_frame_attribute(
                    frame, block.original_names[name], block.varying.get(name) or block.common[name], rows
                )
        for text, evaluator in self._values.items():
            frame.common.pop(text, None)
            frame.columns.pop(text, None)
            add_frame_attribute(frame, text, evaluator.evaluate_column(block, mask), rows)
        return frame


def add_frame_attribute(
    frame: Frame, name: str, values: Cell | Column | Sequence[Cell], rows: Sequence[int] = ()
) -> None:
    """Add `name` to `frame`.

    `values` is one cell, a cell for each row, or a column from which `rows` are taken.
    """
    if isinstance(values, Column):
        values = values.get_cells_at(rows)
    if isinstance(values, (list, tuple)):
        if frame.size > 1:
            frame.columns[name] = list(values)
            return
        values = values[0]
    if isinstance(values, Cell) and values is not None:
        frame.common[name] = values


def select_frame_rows(frame: Frame, rows: Sequence[int]) -> Frame:
    selected = Frame(len(rows), frame.common.copy(), {})
    for name, cells in frame.columns.items():
        add_frame_attribute(selected, name, [cells[row] for row in rows])
    return selected


def reverse_frame(frame: Frame) -> Frame:
    return Frame(frame.size, frame.common, {name: cells[::-1] for name, cells in frame.columns.items()})


def get_full_ad(block: Block, row: int) -> dict[str, Cell]:
    """Return the job in `row`, with attribute names in original case."""
    return block.compute_cached(_build_common_ad) | _get_varying_cells(block, row)


def _get_varying_cells(block: Block, row: int) -> dict[str, Cell]:
    names = block.original_names
    return {
        names[name]: cell
        for name, column in block.varying.items()
        if not name.startswith(HIDDEN_PREFIX) and (cell := column.get_cell(row)) is not None
    }


def _build_common_ad(block: Block) -> dict[str, Cell]:
    names = block.original_names
    return {names[name]: cell for name, cell in block.common.items() if not name.startswith(HIDDEN_PREFIX)}


class _OverlayRow(Row, LayeredAd):
    __slots__ = ("_cells",)

    def __init__(self, job: Row, cells: Mapping[str, Cell]) -> None:
        self.block, self.row, self._cells = job.block, job.row, cells

    def get(self, name: str, /) -> Cell:
        if name in self._cells:
            return self._cells[name]
        block = self.block
        return block.varying[name].get_cell(self.row) if name in block.varying else block.common.get(name)

    def get_layers(self) -> Layers:
        block = self.block
        if None in self._cells.values():
            return self.get_full_ad(), {}
        overrides = {block.original_names[name]: cell for name, cell in self._cells.items()}
        return block.compute_cached(_build_common_ad), _get_varying_cells(block, self.row) | overrides

    def get_full_ad(self) -> dict[str, Cell]:
        ad, names = get_full_ad(self.block, self.row), self.block.original_names
        for name, cell in self._cells.items():
            if cell is None:
                ad.pop(names[name], None)
            else:
                ad[names[name]] = cell
        return ad


def build_overlay_ad(job: Row, cells: Mapping[str, Cell]) -> LazyAd:
    """Return the ad of `job` with `cells`, keyed by lower-case name, overriding its attributes."""
    overlay = _OverlayRow(job, cells)
    return LazyAd(overlay, overlay.get_full_ad)


def ads_to_blocks(ads: Iterable[Mapping[str, Cell]]) -> list[Block]:
    """Convert non-job `ads` to blocks, so that constraints and projections apply to them."""
    return [Block.from_attributes([number], ad) for number, ad in enumerate(ads)]
