"""Cron schedules, from a job's CronMinute, CronHour, CronDayOfMonth, CronMonth and CronDayOfWeek."""

import time
from collections.abc import Sequence

from pyschedd.common.errors import UsageError

# The submit command, the attribute, and the lowest and highest value
CRON_FIELDS = (
    ("cron_minute", "CronMinute", 0, 59),
    ("cron_hour", "CronHour", 0, 23),
    ("cron_day_of_month", "CronDayOfMonth", 1, 31),
    ("cron_month", "CronMonth", 1, 12),
    ("cron_day_of_week", "CronDayOfWeek", 0, 7),
)
CRON_ATTRIBUTES = tuple(attribute.lower() for _, attribute, _, _ in CRON_FIELDS)
_DAYS_IN_MONTH = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


class CronSchedule:
    """`values` are in the order of `CRON_FIELDS`, and None means `*`. Raises UsageError if one is invalid."""

    def __init__(self, values: Sequence[object]) -> None:
        texts = ["*" if value is None else str(value) for value in values]
        self._minutes, self._hours, self._days, self._months, weekdays = (
            _parse_field(command, text, low, high)
            for (command, _, low, high), text in zip(CRON_FIELDS, texts, strict=True)
        )
        self._weekdays = {weekday % 7 for weekday in weekdays}  # Both 0 and 7 are Sunday.
        # A day matches if either day field does, so an unrestricted field defers to the other.
        if len(self._weekdays) == 7:
            self._weekdays = set()
        elif len(self._days) == 31:
            self._days = set()
        if not self._weekdays and all(min(self._days) > _DAYS_IN_MONTH[month - 1] for month in self._months):
            raise UsageError(f"cron_day_of_month = {texts[2]} never occurs in cron_month = {texts[3]}")

    def compute_next_time(self, now: float) -> int:
        """Return the first matching minute after `now`, in the local time zone."""
        candidate = (int(now) // 60 + 1) * 60
        while True:
            local = time.localtime(candidate)
            is_day = local.tm_mday in self._days or (local.tm_wday + 1) % 7 in self._weekdays
            if not (is_day and local.tm_mon in self._months):
                # Stopping an hour before midnight allows for a day that daylight saving time shortens.
                candidate += 3600 * max(23 - local.tm_hour, 1) - 60 * local.tm_min
            elif local.tm_hour not in self._hours:
                candidate += 3600 - 60 * local.tm_min
            elif local.tm_min not in self._minutes:
                candidate += 60
            else:
                return candidate


def _parse_field(command: str, text: str, low: int, high: int) -> set[int]:
    """Parse a comma-separated list of `*`, `N` and `N-M`, each with an optional `/STEP`."""
    values: set[int] = set()
    for item in "".join(text.split()).split(","):
        span, slash, step = item.partition("/")
        first, dash, last = (str(low), "-", str(high)) if span == "*" else span.partition("-")
        parts = (first, last if dash else first, step if slash else "1")
        numbers = [int(part) for part in parts if part.isdecimal() and len(part) < 6]
        if len(numbers) < 3 or not low <= numbers[0] <= numbers[1] <= high or not numbers[2]:
            raise UsageError(
                f"{command} = {text[:100]} is invalid: expected *, numbers from {low} to {high}, "
                "or ranges such as 1-5 and */2, separated by commas"
            )
        values.update(range(numbers[0], numbers[1] + 1, numbers[2]))
    return values
