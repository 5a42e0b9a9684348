"""Operations on values whose cost counts against the evaluation's budget."""

from collections.abc import Iterable

from pyschedd.classad import budget
from pyschedd.classad.syntax_tree import Node
from pyschedd.classad.values import ERROR, MAX_SIZE, ComputedList, Record, Value, to_bytes

_LONG_STRING_LENGTH = 10_000  # comparing a longer string checks the budget


def build_computed_list(items: Iterable[Value], tree: Node | None = None) -> Value:
    """Return a list of `items`, or ERROR as soon as its size exceeds MAX_SIZE."""
    values = ComputedList()
    values.tree, values.size = tree, 1
    for item in items:
        values.append(item)
        values.size += _compute_size(item)
        if values.size > MAX_SIZE:
            break
    if values.size > _LONG_STRING_LENGTH:
        budget.count_characters(values.size)
    return ERROR if values.size > MAX_SIZE else values


def _compute_size(value: object) -> int:
    if type(value) is ComputedList:
        return value.size
    if isinstance(value, list | Record):
        return 1 + sum(map(_compute_size, value if isinstance(value, list) else value.cells.values()))
    return 1 + len(value) if isinstance(value, str | bytes) else 1


def fold_case(text: str) -> str:
    """Return a key that compares as HTCondor compares strings: by bytes, ignoring the case of ASCII
    letters.
    """
    if len(text) > _LONG_STRING_LENGTH:
        budget.count_characters(len(text))
    return text.lower() if text.isascii() else to_bytes(text).lower().decode("latin-1")
