"""Functions that construct, split and format times."""

import time
from collections.abc import Callable

from pyschedd.classad import times
from pyschedd.classad.conversions import to_integer
from pyschedd.classad.operators import get_type_error_value
from pyschedd.classad.scope import Scope
from pyschedd.classad.syntax_tree import Node
from pyschedd.classad.values import (
    ERROR,
    AbsoluteTime,
    Function,
    Record,
    RelativeTime,
    SpecialValue,
    Value,
    truncate_to_int64,
)
from pyschedd_protocol.ad_frame import Cell

_MAX_UTC_OFFSET = 100 * 3600  # a zone is written with two digits of hours
_CALENDAR_NAMES = ("Year", "Month", "Day", "Hours", "Minutes", "Seconds")


def _to_local_time(seconds: float) -> AbsoluteTime:
    return AbsoluteTime(truncate_to_int64(seconds), times.get_local_utc_offset(truncate_to_int64(seconds)))


def _to_seconds(value: Value) -> float | None:
    if type(value) is int or type(value) is float:
        return value
    return value.seconds if type(value) is RelativeTime else None


def make_absolute_time(
    scope: Scope, time_argument: Node | None = None, zone_argument: Node | None = None
) -> Value:
    value = scope.now if time_argument is None else time_argument.run(scope)
    offset = None if zone_argument is None else _to_seconds(zone_argument.run(scope))
    if zone_argument is not None and (offset is None or not abs(offset) < _MAX_UTC_OFFSET):
        return ERROR
    if type(value) is str:
        return times.parse_absolute_time(value) or ERROR
    seconds = _to_seconds(value)
    if seconds is None:
        return value if type(value) is AbsoluteTime else get_type_error_value(value)
    return (
        _to_local_time(seconds)
        if offset is None
        else AbsoluteTime(truncate_to_int64(seconds), truncate_to_int64(offset))
    )


def make_relative_time(value: Value) -> Value:
    if type(value) is str:
        return times.parse_relative_time(value) or ERROR
    seconds = value.seconds if type(value) is AbsoluteTime else _to_seconds(value)
    return get_type_error_value(value) if seconds is None else RelativeTime(seconds)


def get_time_of_day(scope: Scope) -> Value:
    now = _to_local_time(scope.now)
    return RelativeTime((now.seconds + now.offset) % 86400)


def _make_field_getter(
    get_date_field: Callable[[time.struct_time], int] | None, duration_index: int | None = None
) -> Function:
    def get_field(value: Value) -> Value:
        if type(value) is AbsoluteTime and get_date_field is not None:
            return get_date_field(times.get_calendar_fields(_to_local_time(value.seconds)))
        if type(value) is RelativeTime and duration_index is not None:
            field = times.split_duration(abs(truncate_to_int64(value.seconds)))[duration_index]
            return -field if value.seconds < 0 else field
        return ERROR

    return get_field


def _split_signed_duration(seconds: float) -> list[float]:
    """Split `seconds` into days, hours, minutes and seconds. The first non-zero field carries the sign."""
    fields: list[float] = list(times.split_duration(abs(truncate_to_int64(seconds))))
    fields[3] += abs(seconds) % 1
    first = next((index for index, field in enumerate(fields) if field), 3)
    if seconds < 0:
        fields[first] = -fields[first]
    return fields


def _to_time_value(value: Value) -> Value:
    return _to_local_time(value) if type(value) is int or type(value) is float else value


def split_time(scope: Scope, argument: Node) -> Value:
    value = _to_time_value(argument.run(scope))
    cells: dict[str, Cell]
    if type(value) is AbsoluteTime:
        cells = dict(zip(_CALENDAR_NAMES, times.get_calendar_fields(value), strict=False))
        return scope.create_record(cells | {"Type": "AbsoluteTime", "Offset": value.offset})
    if type(value) is RelativeTime:
        cells = dict(
            zip(("Days", *_CALENDAR_NAMES[3:]), _split_signed_duration(float(value.seconds)), strict=True)
        )
        return scope.create_record(cells | {"Type": "RelativeTime"})
    return get_type_error_value(value)


def format_time(
    scope: Scope, time_argument: Node | None = None, format_argument: Node | None = None
) -> Value:
    value = _to_time_value(scope.now if time_argument is None else time_argument.run(scope))
    template = "%c" if format_argument is None else format_argument.run(scope)
    if type(value) is Record:
        fields = [value.scope.get_local_attribute(name.lower()) for name in _CALENDAR_NAMES]
        value = AbsoluteTime(times.to_unix_timestamp(*[n if type(n) is int else 0 for n in fields]), 0)
    if type(value) is not AbsoluteTime or type(template) is not str:
        return ERROR
    try:
        # As in HTCondor, the fields carry no zone: %z is +0000, and %Z the local standard time's name.
        return time.strftime(template, (*times.get_calendar_fields(value)[:8], 0))
    except ValueError:
        return ERROR


def format_interval(value: Value) -> Value:
    """Format seconds as days+hh:mm:ss, omitting leading zero fields."""
    seconds = to_integer(value)
    if isinstance(seconds, SpecialValue):
        return ERROR
    days, hours, minutes, rest = times.split_duration(abs(seconds))
    text = f"{days}+{hours:02}:{minutes:02}:{rest:02}".lstrip("0+:") or "0"
    return "-" + text if seconds < 0 else text


FUNCTIONS: dict[str, Function] = {
    "reltime": make_relative_time,
    "interval": format_interval,
    "getyear": _make_field_getter(lambda date: date.tm_year),
    "getmonth": _make_field_getter(lambda date: date.tm_mon),
    "getdayofyear": _make_field_getter(lambda date: date.tm_yday - 1),
    "getdayofmonth": _make_field_getter(lambda date: date.tm_mday),
    "getdayofweek": _make_field_getter(lambda date: (date.tm_wday + 1) % 7),
    "getdays": _make_field_getter(None, 0),
    "gethours": _make_field_getter(lambda date: date.tm_hour, 1),
    "getminutes": _make_field_getter(lambda date: date.tm_min, 2),
    "getseconds": _make_field_getter(lambda date: date.tm_sec, 3),
}
SCOPED: dict[str, Function] = {
    "abstime": make_absolute_time,
    "currenttime": lambda scope: _to_local_time(scope.now),
    "timezoneoffset": lambda scope: RelativeTime(_to_local_time(scope.now).offset),
    "daytime": get_time_of_day,
    "splittime": split_time,
    "formattime": format_time,
}
