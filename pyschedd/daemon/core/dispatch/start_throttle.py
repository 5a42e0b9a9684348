"""Implements next_job_start_delay: after such a job starts, no other starts for that many seconds."""

from pyschedd.classad.expression import evaluate_attribute
from pyschedd.matchmaking.matchmaker import Match

_DELAY_ATTRIBUTE = "nextjobstartdelay"


def limit_matches(matches: list[Match], max_delay: int, now: float) -> tuple[list[Match], int]:
    """Return `matches` up to the first that has a delay, and that delay in seconds, or 0.

    A `max_delay` of 0 is no limit.
    """
    for count, match in enumerate(matches, 1):
        if match.job.get(_DELAY_ATTRIBUTE):
            delay = evaluate_attribute(_DELAY_ATTRIBUTE, match.job, now=now)
            if isinstance(delay, int | float) and delay >= 1:
                return matches[:count], int(min(delay, max_delay or 2**31))
    return matches, 0
