"""Validation of client input before it enters the store."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pyschedd.classad.cells import cell_from_value, is_attribute_name
from pyschedd.classad.expression import compile_cell
from pyschedd.classad.templates import MIN_TEMPLATE_TEXTS, format_templated_cells
from pyschedd.classad.values import MAX_INTEGER, MAX_SIZE, ExpressionError
from pyschedd.common.errors import RefusedError
from pyschedd_storage.columns import Cell

MAX_ATTRIBUTES = 10_000
MAX_NAME_LENGTH = 1000
_CELL_TYPES = frozenset({int, float, bool, str, bytes, type(None)})
_is_name = lru_cache(4096)(is_attribute_name)  # Successive submissions mostly use the same names.


def check_attribute_count(count: int) -> None:
    if count > MAX_ATTRIBUTES:
        raise RefusedError("invalid", f"a job may have at most {MAX_ATTRIBUTES:,} attributes")


def validate_attribute_name(name: object) -> str:
    if not (isinstance(name, str) and len(name) <= MAX_NAME_LENGTH and _is_name(name)):
        raise RefusedError("invalid", f"{name!r:.80} is not an attribute's name", attribute=str(name)[:80])
    return name


def validate_attributes(attributes: Mapping[str, Cell]) -> dict[str, Cell]:
    """Validate the names and cells of `attributes`, and return them in the store's canonical form."""
    _validate_attribute_names(tuple(attributes))
    return {  # Most cells are integers.
        name: cell if type(cell) is int and cell <= MAX_INTEGER else validate_cell(name, cell)
        for name, cell in attributes.items()
    }


@lru_cache(maxsize=8)
def _validate_attribute_names(names: tuple[str, ...]) -> None:
    for name in names:
        validate_attribute_name(name)


def validate_cells(name: str, cells: Sequence[Cell]) -> Sequence[Cell]:
    """Validate the `cells` of attribute `name`, and return them in the store's canonical form."""
    cell_types = set(map(type, cells))
    if not cell_types <= _CELL_TYPES:
        raise _make_value_error(name, "a value must be a number, a boolean, a string or an expression's text")
    if int in cell_types and max(_filter_by_type(int, cells, cell_types)) > MAX_INTEGER:
        raise _make_value_error(name, "an integer does not fit in 64 bits")
    if str in cell_types and "\0" in "".join(_filter_by_type(str, cells, cell_types)):
        raise _make_value_error(name, "a string may not hold NUL")
    if float in cell_types and not all(
        cell and math.isfinite(cell) for cell in _filter_by_type(float, cells, cell_types)
    ):
        cells = [cell_from_value(cell) if type(cell) is float else cell for cell in cells]
    if bytes in cell_types:
        if max(map(len, _filter_by_type(bytes, cells, cell_types))) > MAX_SIZE:
            raise _make_value_error(name, f"an expression may be at most {MAX_SIZE:,} bytes long")
        texts = list(dict.fromkeys(_filter_by_type(bytes, cells, cell_types)))
        templated = format_templated_cells(texts) if len(texts) >= MIN_TEMPLATE_TEXTS else [None] * len(texts)
        try:
            canonical = {
                text: cell or compile_cell(text).cell for text, cell in zip(texts, templated, strict=True)
            }
        except ExpressionError as error:
            raise _make_value_error(name, str(error)) from None
        cells = [canonical[cell] if type(cell) is bytes else cell for cell in cells]
    return cells


def validate_cell(name: str, cell: Cell) -> Cell:
    if type(cell) is bool or (type(cell) is int and cell <= MAX_INTEGER):
        return cell
    if type(cell) is str and "\0" not in cell:
        return cell
    if type(cell) is float:
        return cell_from_value(cell)
    if type(cell) is bytes and len(cell) <= MAX_SIZE:
        with suppress(ExpressionError):  # `validate_cells` reports it.
            return compile_cell(cell).cell
    return validate_cells(name, [cell])[0]


def _filter_by_type[T](cell_type: type[T], cells: Sequence[Any], cell_types: set[type]) -> Sequence[T]:
    return cells if len(cell_types) == 1 else [cell for cell in cells if type(cell) is cell_type]


def make_secure_attribute_error(name: str) -> RefusedError:
    return RefusedError("secure", f"{name} is a secure attribute, which only the schedd sets", attribute=name)


def _make_value_error(name: str, cause: str) -> RefusedError:
    return RefusedError("invalid", f"the value of {name} is refused: {cause}", attribute=name)
