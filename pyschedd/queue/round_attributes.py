"""SCHEDD_ROUND_ATTR_*: rounds numbers up as they enter the queue, so that more jobs share an autocluster."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeIs

from pyschedd.settings.knobs.queue import ROUNDED_ATTRIBUTES
from pyschedd.settings.settings import Settings
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column

_PREFIX = "schedd_round_attr_"
_MAX_MAGNITUDE = 2**62  # Rounding must not take a number past 64 bits.


class AttributeRounder:
    def __init__(self, settings: Settings) -> None:
        knobs = (name.lower().rpartition(".")[2] for name in settings.get_names())
        names = {
            *map(str.lower, ROUNDED_ATTRIBUTES),
            *(knob[len(_PREFIX) :] for knob in knobs if knob.startswith(_PREFIX)),
        }
        self._rounders = {
            name: rounder for name in sorted(names) if (rounder := _parse_rounder(settings, _PREFIX + name))
        }

    def round_block(self, block: Block) -> Block:
        changes: dict[str, Cell | Column] = {}
        for key, rounder in self._rounders.items():
            if key in block.varying:
                column, name = block.varying[key], block.original_names[key]
                cells = column.get_values()
                changes[name] = column.replace_values(
                    [rounder(cell) if _is_number(cell) else cell for cell in cells]
                )
                changes[f"{name}_RAW"] = column.replace_values(
                    [cell if _is_number(cell) else None for cell in cells]
                )
            elif key in block.common:
                changes |= self.round_cells({block.original_names[key]: block.common[key]})
        return block.with_changes(changes) if changes else block

    def round_cells(self, cells: Mapping[str, Cell]) -> dict[str, Cell]:
        """Return `cells` rounded, plus NAME_RAW with the original value of each rounded attribute."""
        result = dict(cells)
        for name, cell in cells.items():
            if (rounder := self._rounders.get(name.lower())) and _is_number(cell):
                result |= {name: rounder(cell), f"{name}_RAW": cell}
        return result


def _is_number(cell: Cell) -> TypeIs[int | float]:
    return isinstance(cell, int | float) and not isinstance(cell, bool) and abs(cell) < _MAX_MAGNITUDE


def _parse_rounder(settings: Settings, knob: str) -> Callable[[int | float], Cell] | None:
    text = settings.get_text(knob)
    if re.fullmatch(r"\d{1,3}(\.\d+)?%", text, re.ASCII):
        return partial(_round_by_percent, percent) if (percent := float(text[:-1])) else None
    if not re.fullmatch("[0-9]?", text):
        raise settings.make_error(
            knob, f"{knob.upper()} must be a percentage or a number of digits, not '{text}'"
        )
    return partial(_round_to_multiple, 10 ** int(text)) if text.strip("0") else None


def _round_by_percent(percent: float, number: int | float) -> Cell:
    """Round `number` up to a multiple of `percent` of the nearest power of ten, where 5 rounds to 10."""
    if abs(number) < 1e-6:
        return number
    return _round_to_multiple(10 ** int(math.log10(abs(number) / 5) + 1) * percent / 100, number)


def _round_to_multiple(step: float, number: int | float) -> Cell:
    return type(number)(-(-number // step) * step)
