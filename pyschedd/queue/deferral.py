"""When a job with a deferral_time, or one that is cooling down, may start."""

import math
from collections.abc import Mapping

from pyschedd.classad.expression import evaluate_attribute
from pyschedd.classad.values import Value
from pyschedd.common.constants import HoldCode
from pyschedd.queue.cron_jobs import has_schedules
from pyschedd.queue.schema import Status, get_status_mask
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell
from pyschedd_storage.table import Table

COOL_DOWN = "jobcooldownexpiration"
START_TIMES = ("deferraltime", COOL_DOWN)  # A job with neither of these attributes is due at once.
_TOLERANCE_SECONDS = 2  # a deferred job that starts this soon is on time


def get_start_time(job: Mapping[str, Cell]) -> float:
    """Return the deferral time of `job`.

    A non-numeric time is due immediately, so that the job is held for it.
    """
    return max(_parse_time(_evaluate_deferral_time(job)), get_cool_down_expiration(job))


def widen_window(jobs: Block) -> Block:
    """Return `jobs` as the matchmaker evaluates them: with an unlimited DeferralWindow.

    A job is matched once it is due, when a window of 0 already makes its Requirements false.
    `check_missed_deferral` applies the real window.
    """
    return jobs.with_changes({"DeferralWindow": 2**40}) if jobs.has_attribute("deferralwindow") else jobs


def get_cool_down_expiration(job: Mapping[str, Cell]) -> float:
    return _parse_time(job.get(COOL_DOWN))


def _parse_time(value: object) -> float:
    return value if isinstance(value, int | float) and value < math.inf else 0


def check_missed_deferral(job: Mapping[str, Cell], now: float) -> tuple[str, int] | None:
    """Return a hold reason and code if `job` has missed its deferral window at `now`, or else None."""
    if job.get("deferraltime") is None:
        return None
    start, window = _evaluate_deferral_time(job), evaluate_attribute("deferralwindow", job, now=now)
    if not isinstance(start, int | float) or not math.isfinite(start):
        return "Invalid deferred execution time", HoldCode.MISSED_DEFERRAL
    if now <= start + (window if isinstance(window, int | float) else 0) + _TOLERANCE_SECONDS:
        return None
    return f"Job missed deferred execution time by {int(now - start)} seconds", HoldCode.MISSED_DEFERRAL


def find_late_cron_jobs(jobs: Table, now: float) -> list[int]:
    """Return the keys of the idle jobs that have missed their windows, in blocks with cron schedules."""
    return [
        block.keys[row]
        for block in filter(has_schedules, jobs.blocks)
        for row in masks.to_rows(get_status_mask(block, (Status.IDLE,)))
        if check_missed_deferral(block.get_row(row), now)
    ]


def _evaluate_deferral_time(job: Mapping[str, Cell]) -> Value:
    """Evaluate DeferralTime as of when `job` became idle; otherwise `time() + 60` would never be reached."""
    entered = job.get("enteredcurrentstatus")
    return evaluate_attribute("deferraltime", job, now=entered if isinstance(entered, int | float) else 0)
