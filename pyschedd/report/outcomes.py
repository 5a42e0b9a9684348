"""Classifies jobs by their outcome and attempts by their result, and totals the time of each result."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, compress

from pyschedd.common.constants import COMPLETED, HELD, IDLE, REMOVED
from pyschedd.report.reader import EXIT_ATTRIBUTES, Columns, JobData, select_rows

JOB_STATES = ("succeeded", "failed", "removed", "held", "running", "idle")
ATTEMPT_RESULTS = ("succeeded", "failed", "evicted", "held", "removed", "running")
_RESULT_BY_OUTCOME = {"evicted": "evicted", "lost": "evicted", "held": "held", "removed": "removed"}
_STATE_BY_STATUS = {IDLE: "idle", HELD: "held", REMOVED: "removed"}


@dataclass(frozen=True, slots=True)
class Failure:
    cause: str  # such as "exit code 3"
    count: int
    example: str  # a job id


@dataclass(slots=True)
class AttemptTotal:
    """The attempts with one result. `checkpointed_seconds` is the part of `seconds` that was saved."""

    count: int = 0
    seconds: float = 0
    checkpointed_seconds: float = 0


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    results: dict[str, int] = field(default_factory=dict)  # the number of attempts with each


@cache
def _describe_exit(code: int | None, signal: int | None, success_code: int | None) -> str:
    """Return the cause of a failed exit, or "" for a successful one."""
    if signal is not None and code is None:
        return f"signal {signal}"
    return "" if code in (None, success_code or 0) else f"exit code {code}"


def _describe_exits(table: Columns) -> list[str]:
    return list(map(_describe_exit, *(table[name] for name in EXIT_ATTRIBUTES)))


def classify_jobs(jobs: Columns) -> list[str]:
    """Return the entry of JOB_STATES for each of `jobs`."""
    return [
        ("failed" if cause else "succeeded")
        if status == COMPLETED
        else _STATE_BY_STATUS.get(status, "running")
        for status, cause in zip(jobs["JobStatus"], _describe_exits(jobs), strict=True)
    ]


def group_failures(jobs: Columns, states: list[str]) -> list[Failure]:
    """Return the causes of the failed `jobs`, most frequent first."""
    ids_by_cause: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    failed = select_rows(
        {name: jobs[name] for name in ("id", *EXIT_ATTRIBUTES)}, [state == "failed" for state in states]
    )
    for job_id, cause in zip(failed["id"], _describe_exits(failed), strict=True):
        ids_by_cause[cause].append(job_id)
    failures = [Failure(cause, len(ids), "{}.{}".format(*min(ids))) for cause, ids in ids_by_cause.items()]
    return sorted(failures, key=lambda failure: (-failure.count, failure.cause))


def list_attempts(data: JobData, states: list[str]) -> Columns:
    """Return the columns "id", "start", "end", "result", "host" and "checkpoint" of all attempts.

    `states` has the state of each job.
    """
    parts = [
        _list_earlier_attempts(data.attempts),
        _list_last_attempts(data.jobs, states),
        _list_running_attempts(data),
    ]
    return {name: list(chain.from_iterable(part[name] for part in parts)) for name in parts[0]}


def _list_earlier_attempts(attempts: Columns) -> Columns:
    return {
        "id": attempts["id"],
        "start": attempts["JobCurrentStartDate"],
        "end": attempts["EpochWriteDate"],
        "result": [
            _RESULT_BY_OUTCOME.get(outcome) or ("failed" if cause else "succeeded")
            for outcome, cause in zip(attempts["EpochOutcome"], _describe_exits(attempts), strict=True)
        ],
        "host": attempts["RemoteHost"],
        "checkpoint": attempts["JobLastCheckpointTime"],
    }


def _list_last_attempts(jobs: Columns, states: list[str]) -> Columns:
    """Return the attempts that completed their jobs."""
    starts = jobs["JobCurrentStartDate"]
    durations = jobs["LastRemoteWallClockTime"]
    attempts: Columns = {
        "id": jobs["id"],
        "start": starts,
        "end": [
            start and start + int(seconds or 0) for start, seconds in zip(starts, durations, strict=True)
        ],
        "result": states,
        "host": jobs["LastRemoteHost"],
        "checkpoint": [None] * len(states),
    }
    return select_rows(
        attempts,
        [status == COMPLETED and start for status, start in zip(jobs["JobStatus"], starts, strict=True)],
    )


def _list_running_attempts(data: JobData) -> Columns:
    jobs = data.jobs
    # An attempt may have ended between the two queries.
    ended_runs = set(zip(data.attempts["id"], data.attempts["JobRunCount"], strict=True))
    rows = [
        row
        for row in compress(range(len(jobs["id"])), jobs["ShadowBday"])
        if (jobs["id"][row], jobs["JobRunCount"][row]) not in ended_runs
        and jobs["JobStatus"][row] != COMPLETED
    ]
    return {
        "id": [jobs["id"][row] for row in rows],
        "start": [jobs["ShadowBday"][row] for row in rows],
        "end": [data.now] * len(rows),
        "result": ["running"] * len(rows),
        "host": [jobs["RemoteHost"][row] for row in rows],
        "checkpoint": [None] * len(rows),
    }


def total_attempts(attempts: Columns) -> dict[str, AttemptTotal]:
    """Return the total of each result that occurs in `attempts`, in the order of ATTEMPT_RESULTS."""
    totals = {result: AttemptTotal() for result in ATTEMPT_RESULTS}
    columns = (attempts[name] for name in ("result", "start", "end", "checkpoint"))
    for result, start, end, checkpoint in zip(*columns, strict=True):
        total = totals[result]
        total.count += 1
        total.seconds += end - start
        if checkpoint and start < checkpoint and result != "succeeded":
            total.checkpointed_seconds += min(checkpoint, end) - start
    return {result: total for result, total in totals.items() if total.count}


def count_by_machine(attempts: Columns) -> list[Machine]:
    """Return the machines that ran `attempts`, those with the most failed or evicted attempts first."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (slot, result), count in Counter(zip(attempts["host"], attempts["result"], strict=True)).items():
        if slot:
            counts[slot.rpartition("@")[2]][result] += count
    names = sorted(counts, key=lambda name: (-counts[name]["failed"] - counts[name]["evicted"], name))
    return [Machine(name, dict(counts[name])) for name in names]
