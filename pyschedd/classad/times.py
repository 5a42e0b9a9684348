"""Parsing and formatting of absolute and relative times."""

import re
import time

from pyschedd.classad.literals import is_finite
from pyschedd.classad.values import AbsoluteTime, RelativeTime

_ZONE = re.compile(r"(?a)(?:[zZ]\s*|([-+])(\d\d):?(\d\d))\Z")
_DATE = re.compile(r"(?a)\D*+(\d{4})" + r"(?:\D*+(\d\d))?" * 5 + r"\D*")
_DURATION = re.compile(
    r"(?ai)\s*+(-?)\s*+(?:(\d{0,18})\s*+[d+])?\s*+(?:(\d{0,18})\s*+(?:h|:(?=[^:m]*+[:m])))?"
    r"\s*+(?:(\d{0,18})\s*+[m:])?\s*+(\d*+(?:\.\d*+)?)\s*+s?\s*"
)
_YEAR_1, _YEAR_10000 = -62_135_596_800, 253_402_300_800


def _clamp_timestamp(seconds: int) -> int:
    return min(max(seconds, _YEAR_1), _YEAR_10000 - 1)


def get_local_utc_offset(seconds: int) -> int:
    """Return the local time zone's UTC offset in seconds at the timestamp `seconds`."""
    return time.localtime(_clamp_timestamp(seconds)).tm_gmtoff


def get_calendar_fields(absolute_time: AbsoluteTime) -> time.struct_time:
    """Return the date and time of day of `absolute_time` in its time zone."""
    return time.gmtime(_clamp_timestamp(absolute_time.seconds + absolute_time.offset))


def split_duration(seconds: int) -> tuple[int, int, int, int]:
    """Split `seconds` into days, hours, minutes and seconds."""
    return seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60, seconds % 60


def to_unix_timestamp(year: int, month: int, day: int, hour: int, minute: int, second: int) -> int:
    """Fields that are out of range carry over, as in C's timegm."""
    year, month = divmod(year * 12 + month - 3, 12)  # years start in March, so that leap days come last
    days = year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 719_469
    return ((days * 24 + hour) * 60 + minute) * 60 + second


def parse_absolute_time(text: str) -> AbsoluteTime | None:
    """Parse 2003-01-25T09:00:00-06:00, with any separators or none. The default time zone is local."""
    zone = _ZONE.search(text)
    date = _DATE.fullmatch(text[: zone.start()] if zone else text)
    if date is None:
        return None
    year, month, *rest = date.groups()
    seconds = to_unix_timestamp(int(year), int(month or 1), *[int(field or 0) for field in rest])
    if zone:
        sign, hours, minutes = zone.groups("0")
        offset = (int(hours) * 3600 + int(minutes) * 60) * (-1 if sign == "-" else 1)
    else:
        offset = get_local_utc_offset(seconds - get_local_utc_offset(seconds))
    return AbsoluteTime(seconds - offset, offset)


def parse_relative_time(text: str) -> RelativeTime | None:
    """Parse 1+02:03:04.5 or 1d 2h 3m 4.5s. Any field may be omitted."""
    match = _DURATION.fullmatch(text)
    if match is None:
        return None
    days, hours, minutes = (int(field or 0) for field in match.group(2, 3, 4))
    seconds = ((days * 24 + hours) * 60 + minutes) * 60 + float("0" + match[5])
    return RelativeTime(-seconds if match[1] else seconds)


def format_time_value(value: AbsoluteTime | RelativeTime, exact: bool = False) -> str:
    """Format `value` with six digits of seconds, as HTCondor does, or with enough to round-trip if
    `exact`.
    """
    if isinstance(value, AbsoluteTime):
        hours, minutes = divmod(abs(value.offset) // 60, 60)
        date = "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*get_calendar_fields(value)[:6])
        return f"{date}{'+' if value.offset > 0 else '-'}{hours:02}:{minutes:02}"
    integer_seconds, fraction = divmod(min(abs(value.seconds), 1e22) if is_finite(value.seconds) else 0, 1)
    days, hours, minutes, seconds = split_duration(int(integer_seconds))
    text = f"{seconds + fraction:02g}"
    if exact and fraction:
        text = f"{seconds + fraction:.60f}".rstrip("0")
    if days or hours or minutes:
        text = f"{minutes:02}:{text}"
    if days or hours:
        text = f"{hours:02}:{text}"
    return ("-" if value.seconds < 0 else "") + (f"{days}+{text}" if days else text)
