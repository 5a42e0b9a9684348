"""The fields of a request, with their types checked."""

import sys
from collections.abc import Mapping
from typing import Any

from pyschedd.common.errors import RefusedError
from pyschedd.queue.access import Caller
from pyschedd.queue.projection import Projection
from pyschedd.queue.selection import Selector
from pyschedd_protocol.ad_frame import Frame
from pyschedd_protocol.batch import Batch

_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "a map",
}


class RequestFields:
    def __init__(self, message: Mapping[str, Any]) -> None:
        self.message = message

    def get_optional[T](self, name: str, field_type: type[T]) -> T | None:
        value: Any = self.message.get(name)
        if value is None or type(value) is field_type:
            return value
        if field_type is float and type(value) is int:
            return float(value)  # type: ignore[return-value]
        raise RefusedError("invalid", f"the field '{name}' must be {_TYPE_DESCRIPTIONS[field_type]}")

    def get_required[T](self, name: str, field_type: type[T]) -> T:
        if type(value := self.message.get(name)) is field_type:
            return value
        if (value := self.get_optional(name, field_type)) is None:
            raise RefusedError("invalid", f"the field '{name}' is missing")
        return value

    def get_flag(self, name: str) -> bool:
        return bool(self.get_optional(name, bool))

    def get_limit(self, name: str) -> int:
        limit = self.get_optional(name, int)
        return sys.maxsize if limit is None or limit < 0 else limit

    def get_strings(self, name: str) -> list[str] | None:
        strings = self.get_optional(name, list)
        if strings and set(map(type, strings)) != {str}:
            raise RefusedError("invalid", f"the field '{name}' must be a list of strings")
        return strings

    def parse_selector(self, caller: Caller, *, required: bool = False) -> Selector:
        jobs = RequestFields(
            self.get_required("jobs", dict) if required else self.get_optional("jobs", dict) or {}
        )
        if unknown_fields := jobs.message.keys() - {"ids", "owners", "constraint", "mine"}:
            # A misspelled field would otherwise select every job.
            raise RefusedError("invalid", f"a selector has no field '{unknown_fields.pop()}'")
        owner_filter = caller.name if jobs.get_flag("mine") and not caller.is_super else None
        return Selector(
            jobs.get_strings("ids"),
            jobs.get_strings("owners"),
            jobs.get_optional("constraint", str),
            owner_filter,
            caller,
        )

    def parse_projection(self, caller: Caller, now: float) -> Projection:
        return Projection(self.get_strings("attributes"), self.get_strings("values"), now, caller)

    def parse_batch(self) -> Batch:
        batch = RequestFields(self.get_required("batch", dict))
        size, columns = batch.get_required("size", int), batch.get_optional("columns", dict) or {}
        if size < 0 or any(type(cells) is not list or len(cells) != size for cells in columns.values()):
            raise RefusedError("invalid", "each column must be a list with one cell for each job")
        origins, clauses = (
            batch.get_optional("origins", dict) or {},
            batch.get_optional("clauses", list) or [],
        )
        lines = batch.get_optional("lines", dict) or {}
        if not all(
            name in origins and _is_line_number_list(numbers, size) for name, numbers in lines.items()
        ):
            raise RefusedError("invalid", "lines must have a number for each job, of attributes with origins")
        try:
            return Batch(
                Frame(size, batch.get_optional("common", dict) or {}, columns),
                {str(name): _parse_origin(*origin) for name, origin in origins.items()},
                [(str(text), _parse_origin(*origin)) for text, origin in clauses],
                lines,
            )
        except TypeError, ValueError:
            raise RefusedError("invalid", "an origin must be [kind, place, name]") from None


def _is_line_number_list(numbers: object, size: int) -> bool:
    return type(numbers) is list and len(numbers) == size and set(map(type, numbers)) <= {int}


def _parse_origin(kind: object, location: object, name: object) -> tuple[str, str, str]:
    return str(kind), str(location), str(name)
