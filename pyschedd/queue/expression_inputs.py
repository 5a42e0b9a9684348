"""Finds the attributes that an expression reads in a block."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from pyschedd.classad.expression import Expression, compile_cell
from pyschedd.classad.templates import group_by_skeleton
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Column


class ExpressionInputs(NamedTuple):
    """What an expression reads in a block, directly or through the expressions that it refers to."""

    names: frozenset[str]
    uses_time: bool
    is_random: bool


def find_inputs(expression: Expression, block: Block) -> ExpressionInputs:
    names: frozenset[str] = frozenset()
    uses_time = is_random = False
    pending = [expression]
    while pending:
        current = pending.pop()
        uses_time |= current.uses_time
        is_random |= current.is_random
        new_names = (frozenset(block.original_names) if current.is_opaque else current.references) - names
        names |= new_names
        for name in new_names:
            if name in block.varying:
                pending += map(compile_cell, find_distinct_expressions(block.varying[name]))
            elif type(cell := block.common.get(name)) is bytes:
                pending.append(compile_cell(cell))
    return ExpressionInputs(names, uses_time, is_random)


def find_distinct_expressions(column: Column) -> Sequence[bytes]:
    """Return one expression of `column` for each skeleton, since literals do not affect what is read."""
    cells = column.get_values()
    if bytes not in map(type, cells):
        return ()
    return cells if len(cells) == 1 else _find_distinct_skeletons(column)  # type: ignore[return-value]


@lru_cache(maxsize=16)  # each rule or clause asks again
def _find_distinct_skeletons(column: Column) -> Sequence[bytes]:
    texts = [cell for cell in column.get_values() if type(cell) is bytes]
    return [texts[group.indexes[0]] for group in group_by_skeleton(texts)]
