"""The number of jobs in each state over time, and the attempts of a sample of the jobs."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from itertools import compress

from pyschedd.report.reader import Columns, JobData

_MAX_POINTS = 240
_MAX_SAMPLED_JOBS = 150
_MAX_ATTEMPTS_PER_JOB = 100
_SETTLED_STATES = ("succeeded", "failed", "removed", "held")


@dataclass(frozen=True, slots=True)
class Attempt:
    start: int
    end: int
    result: str


@dataclass(frozen=True, slots=True)
class JobRow:
    """`end` is when the job finished, or else the present."""

    job: str
    node: str | None
    submitted: int
    end: int
    attempts: list[Attempt]


@dataclass(frozen=True, slots=True)
class Timeline:
    """`counts` has the number of jobs in each state at each of `times`. "idle" includes earlier holds."""

    times: list[float]
    counts: dict[str, list[int]]
    jobs: list[JobRow]  # in order of id; a sample, if there are many


def build_timeline(data: JobData, states: list[str], attempts: Columns, start: int, end: int) -> Timeline:
    """Return the timeline from the time `start` to `end`. `states` has the state of each job."""
    interval_count = int(min(_MAX_POINTS, max(1, end - start)))
    times = [start + (end - start) * index / interval_count for index in range(interval_count + 1)]

    def count_up_to_times(event_times: list[int]) -> list[int]:
        ordered = sorted(filter(None, event_times))
        return [bisect_right(ordered, time) for time in times]

    counts = {
        state: count_up_to_times(list(compress(data.jobs["EnteredCurrentStatus"], map(state.__eq__, states))))
        for state in _SETTLED_STATES
        if state in states
    }
    end_times = list(compress(attempts["end"], map("running".__ne__, attempts["result"])))
    started, ended = count_up_to_times(attempts["start"]), count_up_to_times(end_times)
    counts["running"] = [first - second for first, second in zip(started, ended, strict=True)]
    submitted = count_up_to_times(data.jobs["QDate"])
    counts["idle"] = [
        max(0, total - sum(others)) for total, *others in zip(submitted, *counts.values(), strict=True)
    ]
    return Timeline(times, counts, _sample_jobs(data, states, attempts))


def _sample_jobs(data: JobData, states: list[str], attempts: Columns) -> list[JobRow]:
    jobs = data.jobs
    sample_size = min(len(states), _MAX_SAMPLED_JOBS)
    rows = [index * (len(states) - 1) // max(1, sample_size - 1) for index in range(sample_size)]
    rows.sort(key=jobs["id"].__getitem__)
    is_sampled = map({jobs["id"][row] for row in rows}.__contains__, attempts["id"])
    attempts_by_job: defaultdict[tuple[int, int], list[Attempt]] = defaultdict(list)
    for index in compress(range(len(attempts["id"])), is_sampled):
        attempt = Attempt(*(attempts[name][index] for name in ("start", "end", "result")))
        attempts_by_job[attempts["id"][index]].append(attempt)
    return [
        JobRow(
            "{}.{}".format(*jobs["id"][row]),
            jobs["DAGNodeName"][row],
            jobs["QDate"][row] or data.now,
            (states[row] in ("succeeded", "failed", "removed") and jobs["EnteredCurrentStatus"][row])
            or data.now,
            attempts_by_job[jobs["id"][row]][-_MAX_ATTEMPTS_PER_JOB:],
        )
        for row in rows
    ]
