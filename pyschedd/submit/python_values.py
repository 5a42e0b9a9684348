"""Converts Python values to the text of submit commands and items."""

from collections.abc import Iterable, Mapping
from typing import Any

from pyschedd.classad import job_arguments
from pyschedd.submit.errors import SubmitRejectedError
from pyschedd.submit.items import ColumnItems


def format_command_value(name: str, value: object) -> str:
    """Format `value` for command `name`.

    An argument list and an environment dictionary are quoted; other lists are comma-separated.
    """
    if (words := get_words(name, value)) is not None:
        text = job_arguments.add_double_quotes(job_arguments.format_arguments(words))
    elif isinstance(value, list | tuple):
        text = ", ".join(map(str, value))
    else:
        text = "" if value is None else str(value).strip()
    if "\0" in text:
        raise SubmitRejectedError(f"{name} cannot hold a NUL character")
    return text


def get_words(name: str, value: object) -> list[str] | None:
    """Return the words of a list of arguments or a dictionary of variables, or None for another `value`."""
    if isinstance(value, dict):
        return [f"{variable}={text}" for variable, text in value.items()]
    if isinstance(value, list | tuple) and name.lower() in ("arguments", "args"):
        return list(map(str, value))
    return None


def _format_column(name: str, values: list[Any]) -> list[str]:
    if set(map(type, values)) <= {str, int, float}:
        texts = list(map(str.strip, map(str, values)))
        if "\0" not in "".join(texts):
            return texts
    return [format_command_value(name, value) for value in values]


def build_items(items: Iterable[Mapping[str, object] | str]) -> ColumnItems:
    """Convert `items` to columns.

    A string is the value of $(Item). A variable that an item lacks is empty.
    """
    if isinstance(items, str):
        raise SubmitRejectedError("items must be a list of strings or of dictionaries, not one string")
    rows = [{"Item": item} if isinstance(item, str) else item for item in items]
    names = {name: None for row in rows for name in row}
    columns = {
        "MY." + name[1:] if name.startswith("+") else name: _format_column(
            name, [row.get(name) for row in rows]
        )
        for name in names
    }
    table = ColumnItems(columns, len(rows))
    table.is_literal = True
    return table
