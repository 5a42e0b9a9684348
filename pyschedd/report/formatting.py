"""The numbers and phrases that the terminal and HTML reports share."""

import time

_DURATION_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
_MAX_TIMESTAMP = 1 << 35
_SIZE_UNITS = (("TB", 1 << 20), ("GB", 1 << 10), ("MB", 1), ("KB", 1 / 1024))


def format_duration(seconds: float) -> str:
    """Format `seconds` in its two largest units, as in "2 h 5 min"."""
    remaining, parts = round(max(0, seconds)), list[str]()
    for unit, size in _DURATION_UNITS:
        amount, remaining = divmod(remaining, size)
        if amount or parts:
            parts.append(f"{amount:,} {unit}" if amount else "")
    return " ".join(filter(None, parts[:2])) or "0 s"


def format_size(megabytes: float) -> str:
    unit, size = next((entry for entry in _SIZE_UNITS if megabytes >= entry[1]), _SIZE_UNITS[-1])
    amount = megabytes / size
    return f"{round(amount, 1 if amount < 100 else 0):g} {unit}" if amount else "0"


def format_submit_size(megabytes: int) -> str:
    """Format `megabytes` exactly, as a submit file reads it."""
    return f"{megabytes}MB" if megabytes % 512 or megabytes < 1024 else f"{megabytes / 1024:.12g}GB"


def format_amount(resource: str, amount: float) -> str:
    """Format an `amount` of `resource`, which is "memory", "disk" or "cpus"."""
    return f"{round(amount, 2):g}" if resource == "cpus" else format_size(amount)


def format_date(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(min(max(0, timestamp), _MAX_TIMESTAMP)))


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_share(part: float, total: float) -> str:
    """Format `part` as a percentage of `total`. Only none is 0%, and only all is 100%."""
    percent = 100 * part / total if total else 0
    return "<1%" if 0 < percent < 1 else ">99%" if 99 < percent < 100 else f"{percent:.0f}%"
