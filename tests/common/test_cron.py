import time

import pytest

from pyschedd.common.cron import CronSchedule
from pyschedd.common.errors import UsageError


def to_timestamp(text):
    return time.mktime(time.strptime(text, "%Y-%m-%d %H:%M"))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("* * * * *", "2026-01-01 00:01"),  # a Thursday
        ("0 * * * *", "2026-01-01 01:00"),
        ("10-40/15,50 */6 * * *", "2026-01-01 00:10"),
        ("30 2 * * 7", "2026-01-04 02:30"),
        ("0 0 20 * *", "2026-01-20 00:00"),
        ("0 0 20 * 1", "2026-01-05 00:00"),
        ("0 0 29 2 *", "2028-02-29 00:00"),
    ],
)
def test_the_next_time_is_the_first_matching_minute(fields, expected):
    schedule = CronSchedule(fields.split())
    assert schedule.compute_next_time(to_timestamp("2026-01-01 00:00")) == to_timestamp(expected)


@pytest.mark.parametrize("fields", ["60 * * * *", "a * * * *", "*/0 * * * *", "* 5-2 * * *", "* * 30 2 *"])
def test_an_invalid_schedule_names_its_command(fields):
    with pytest.raises(UsageError, match="cron_"):
        CronSchedule(fields.split())
