"""condor_userprio's table."""

import time
from collections.abc import Collection, Sequence

from pyschedd.tools.output.table import format_date, format_duration
from pyschedd.tools.status_views.ads import Row, get_number

# name -> width and the two lines of the heading, in display order
_COLUMNS = {
    "effective": (12, "Effective", "Priority"),
    "real": (8, "Real", "Priority"),
    "factor": (9, "Priority", "Factor"),
    "cores": (6, "Wghted", "In Use"),
    "hours": (12, "Total Usage", "(wghted-hrs)"),
    "began": (16, "Usage", "Start Time"),
    "last": (16, "Last", "Usage Time"),
    "since": (10, "Time Since", "Last Usage"),
    "floor": (9, "Submitter", "Floor"),
    "ceiling": (9, "Submitter", "Ceiling"),
}
# The columns that each option adds.
COLUMNS_BY_OPTION = {
    "priority": {"effective", "real", "factor"},
    "usage": {"cores", "hours", "began", "last"},
    "most": set(_COLUMNS) - {"real", "began", "last"},
    "all": set(_COLUMNS),
}


def format_priority_table(
    users: Sequence[Row], column_names: Collection[str], now: float, since: float
) -> str:
    """Format the table. `users` are accounting ads, and `since` is the start of the activity window, or 0."""
    sort_attribute = "Priority" if "effective" in column_names else "WeightedAccumulatedUsage"
    users = sorted(users, key=lambda user: get_number(user, sort_attribute))
    count_label = f"Number of users: {len(users)}"
    width = max(len(name) for name in [count_label, *(user["Name"] for user in users)])
    columns = {name: column for name, column in _COLUMNS.items() if name in column_names}

    def format_line(first: str, cells: dict[str, str]) -> str:
        texts = [cells.get(name, "").rjust(column[0]) for name, column in columns.items()]
        return " ".join([first.ljust(width), *texts])

    separator = format_line("-" * width, {name: "-" * column[0] for name, column in columns.items()})
    upper = {name: f"{heading:^{size}}" for name, (size, heading, _) in columns.items()}
    lower = {name: f"{heading:^{size}}" for name, (size, _, heading) in columns.items()}
    lines = [
        f"Last Priority Update: {format_date(now)}",
        format_line("", upper),
        format_line("User Name", lower),
        separator,
        *(format_line(user["Name"], _format_user_cells(user, now)) for user in users),
        separator,
        format_line(count_label, _format_usage_cells(users) | _format_last_usage_cells(since, now)),
    ]
    return "\n".join(lines) + "\n"


def _format_user_cells(user: Row, now: float) -> dict[str, str]:
    priority, factor = get_number(user, "Priority"), get_number(user, "PriorityFactor")
    floor, ceiling = get_number(user, "Floor"), user.get("Ceiling", -1)
    return {
        "effective": _format_number("effective", priority),
        "real": _format_number("real", priority / factor),
        "factor": _format_number("factor", factor),
        "began": _format_timestamp(get_number(user, "BeginUsageTime")),
        "floor": _format_number("floor", floor) if floor > 0 else "",
        "ceiling": _format_number("ceiling", ceiling) if ceiling >= 0 else "",
        **_format_usage_cells([user]),
        **_format_last_usage_cells(get_number(user, "LastUsageTime"), now),
    }


def _format_usage_cells(users: Sequence[Row]) -> dict[str, str]:
    cores = sum(get_number(user, "WeightedResourcesUsed") for user in users)
    seconds = sum(get_number(user, "WeightedAccumulatedUsage") for user in users)
    return {"cores": f"{cores:.0f}", "hours": _format_number("hours", seconds / 3600)}


def _format_last_usage_cells(timestamp: float, now: float) -> dict[str, str]:
    elapsed = "<now>" if int(now) <= timestamp else format_duration(now - timestamp)[:-3]
    return {"last": _format_timestamp(timestamp), "since": elapsed} if timestamp > 0 else {}


def _format_number(column: str, value: float) -> str:
    width = _COLUMNS[column][0]
    return text if len(text := f"{value:.2f}") <= width else f"{value:.{width - 6}g}"


def _format_timestamp(timestamp: float) -> str:
    return time.strftime("%-m/%d/%Y %H:%M", time.localtime(timestamp)) if 0 < timestamp < 1 << 37 else ""
