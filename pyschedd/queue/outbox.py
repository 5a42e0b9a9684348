"""The event outbox: events stay in the store's journal from their commit until they are durable in their
logs.
"""

from collections.abc import Mapping
from typing import Any

from pyschedd.classad.expression import compile_text
from pyschedd.eventlog.events import (
    DESTINATION_ATTRIBUTES,
    REQUIRED_ATTRIBUTES,
    Entry,
    Event,
    get_extra_attributes,
)
from pyschedd.queue.evaluation import EvaluatorCache
from pyschedd.queue.projection import add_frame_attribute
from pyschedd_protocol.ad_frame import Frame
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask
from pyschedd_storage.store import Store

_DESTINATIONS = [name.lower() for name in DESTINATION_ATTRIBUTES]
_REQUIRED_NAMES = {
    event: {name.lower(): name for name in names} for event, names in REQUIRED_ATTRIBUTES.items()
}


def get_destination_mask(block: Block) -> Mask:
    """Return the mask of the jobs that have an event log or request mail."""
    mask = bytes(block.size)
    for name in _DESTINATIONS:
        if block.common.get(name):
            return block.make_full_mask()
        if name in block.varying:
            mask = masks.union_masks(mask, block.varying[name].find_matching_rows(bool))
    return mask


def build_event_frame(event: Event, block: Block, mask: Mask, evaluators: EvaluatorCache) -> Frame | None:
    """Return the attributes that `event` needs for the jobs in `mask`, or None if `mask` is empty."""
    if 1 not in mask:
        return None
    jobs = Frame(mask.count(1), {}, {})
    _copy_attributes(_REQUIRED_NAMES[event], block, mask, evaluators, jobs)
    for name in get_extra_attributes(event, jobs):  # Two may differ only in case.
        _copy_attributes({name.lower(): name}, block, mask, evaluators, jobs)
    return jobs


def to_journal(entry: Entry) -> list[Any]:
    return [entry.event.value, entry.time, entry.jobs.to_message()]


def from_journal(number: int, record: list[Any]) -> Entry:
    event, time, jobs = record
    return Entry(number, Event(event), time, Frame.from_message(jobs))


def read_entries(store: Store, first_number: int = 0, max_count: int | None = None) -> list[Entry]:
    return [from_journal(number, record) for number, record in store.read_journal(first_number, max_count)]


def _copy_attributes(
    names: Mapping[str, str], block: Block, mask: Mask, evaluators: EvaluatorCache, jobs: Frame
) -> None:
    """Add the attributes in `names`, which maps lower case to the case in `jobs`."""
    rows = masks.to_rows(mask)
    for lower in filter(block.original_names.__contains__, names):
        name = names[lower]
        if lower in block.varying and len(rows) > 1:
            cells = block.varying[lower].get_cells_at(rows)
            if bytes not in map(type, cells):
                add_frame_attribute(jobs, name, cells)
                continue
        elif type(cell := block.get_cell(lower, rows[0])) is not bytes:
            if cell is not None:
                jobs.common[name] = cell
            continue
        values = evaluators.get_evaluator(compile_text(f"MY.{name}")).evaluate_column(block, mask)
        add_frame_attribute(jobs, name, values, rows)
