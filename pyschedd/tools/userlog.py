"""condor_userlog: the attempts in event logs, and their totals for each host and job."""

import re
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from typing import NamedTuple

from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command, Option
from pyschedd.eventlog.events import Event
from pyschedd.eventlog.following import Follower
from pyschedd.eventlog.reader import LoggedEvent
from pyschedd.tools.job_selection import parse_job_id
from pyschedd.tools.queue_views.userlog_ads import parse_usage_seconds

COMMAND = Command(
    "condor_userlog [OPTIONS] LOG...",
    "List each attempt in job event logs, with totals for each host and job.",
    [
        Option("t|otal", help="Only the totals"),
        Option("r|aw", help="Only the attempts, without a heading"),
        Option("j|ob", "CLUSTER[.PROC]", "Only that cluster or job, in the logs that follow"),
        Option("e|vict", help="Only attempts that were evicted, in the logs that follow"),
        Option("a|ll", help="Cancel -job and -evict for the logs that follow"),
        Option("ho|stname", help="Show the names of hosts instead of their addresses"),
        Option("d|ebug"),
    ],
    examples="condor_userlog sweep.log\ncondor_userlog -evict -j 12 sweep.log",
)

_END_EVENTS = frozenset(
    {Event.EVICTED, Event.TERMINATED, Event.SHADOW_EXCEPTION, Event.RECONNECT_FAILED}
    | {Event.HELD, Event.ABORTED}  # A policy stops a run without an eviction event.
)
_HOST_PATTERN = re.compile(r"<?(?:\[([^\]]*)\]|([^:?>]*))")
_ATTEMPT_HEADING = "Job      Host            Start Time  Evict Time  Wall Time Good Time CPU Usage"
_TOTALS_HEADING = "Host/Job        Wall Time Good Time CPU Usage Avg Alloc  Avg Lost Goodput  Util."


class _Attempt(NamedTuple):
    job: tuple[int, int]
    host: str
    start_time: int
    end_time: int
    end_event: int
    good_seconds: int  # that contributed to the job's completion
    cpu_seconds: int  # within `good_seconds`

    @property
    def wall_seconds(self) -> int:
        return self.end_time - self.start_time


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    flags = {option.name for option in parsed_options}
    if "" not in flags:
        raise UsageError("name an event log", f"Usage: {COMMAND.usage}")
    attempts: list[_Attempt] = []
    selected_job: tuple[int, int | None] | None = None
    is_evicted_only = False
    for option in parsed_options:
        if option.name == "job" and not (selected_job := parse_job_id(option.value)):
            raise UsageError(f"-job needs a cluster or job id, not '{option.value}'")
        if option.name == "all":
            selected_job, is_evicted_only = None, False
        is_evicted_only |= option.name == "evict"
        attempts += (
            attempt._replace(host=_resolve_host(attempt.host)) if "hostname" in flags else attempt
            for attempt in (() if option.name else _read_attempts(option.value))
            if selected_job in (None, attempt.job, (attempt.job[0], None))
            and (attempt.end_event == Event.EVICTED or not is_evicted_only)
        )
    lines = [] if "total" in flags else [*map(_format_attempt, attempts)]
    if "raw" not in flags:
        lines = [*(["", _ATTEMPT_HEADING, *lines] if lines else []), *_format_totals(attempts)]
    sys.stdout.writelines(line + "\n" for line in lines)
    return 0


def _read_attempts(path: str) -> Iterator[_Attempt]:
    now = time.time()
    execute_events: dict[tuple[int, int], LoggedEvent] = {}
    with closing(Follower(path)) as log:
        for event in log.read():
            if event.number == Event.EXECUTE:
                execute_events[event.job[:2]] = event
            elif event.number in _END_EVENTS and (start := execute_events.pop(event.job[:2], None)):
                yield _build_attempt(start, event, now)


def _build_attempt(start: LoggedEvent, end: LoggedEvent, now: float) -> _Attempt:
    start_time = int(start.get_timestamp(now))
    end_time = max(start_time, int(end.get_timestamp(now)))
    fields = end.fields("RunRemoteUsage") if end.number in (Event.TERMINATED, Event.EVICTED) else {}
    is_good = end.number == Event.TERMINATED or bool(fields.get("Checkpointed"))
    match = _HOST_PATTERN.match(str(start.fields("ExecuteHost").get("ExecuteHost", "")))
    assert match
    return _Attempt(
        start.job[:2],
        match[1] or match[2] or "",
        start_time,
        end_time,
        end.number,
        end_time - start_time if is_good else 0,
        int(sum(parse_usage_seconds(str(fields.get("RunRemoteUsage"))))) if is_good else 0,
    )


@cache
def _resolve_host(address: str) -> str:
    return socket.getfqdn(address)


def _format_attempt(attempt: _Attempt) -> str:
    durations = (attempt.wall_seconds, attempt.good_seconds, attempt.cpu_seconds)
    return " ".join(
        [
            f"{_format_job(attempt.job):8} {attempt.host:15.15}",
            *map(_format_date, (attempt.start_time, attempt.end_time)),
            *map(_format_duration, durations),
        ]
    )


def _format_totals(attempts: Sequence[_Attempt]) -> list[str]:
    by_host: defaultdict[str, list[_Attempt]] = defaultdict(list)
    by_job: defaultdict[tuple[int, int], list[_Attempt]] = defaultdict(list)
    for attempt in attempts:
        by_host[attempt.host].append(attempt)
        by_job[attempt.job].append(attempt)
    return [
        *("", _TOTALS_HEADING, ""),
        *(_format_total(host, by_host[host]) for host in sorted(by_host)),
        "",
        *(_format_total(_format_job(job), by_job[job]) for job in sorted(by_job)),
        "",
        _format_total("Total", attempts),
    ]


def _format_total(label: str, attempts: Sequence[_Attempt]) -> str:
    wall = sum(attempt.wall_seconds for attempt in attempts)
    good = sum(attempt.good_seconds for attempt in attempts)
    cpu = sum(attempt.cpu_seconds for attempt in attempts)
    loss_count = sum(attempt.good_seconds != attempt.wall_seconds for attempt in attempts)
    durations = (wall, good, cpu, wall // (len(attempts) or 1), (wall - good) // (loss_count or 1))
    return (
        f"{label:15.15} {' '.join(map(_format_duration, durations))} "
        f"{100 * good / (wall or 1):6.1f}% {100 * cpu / good if good else 0:5.1f}%"
    )


def _format_job(job: tuple[int, int]) -> str:
    return "{}.{}".format(*job)


def _format_date(timestamp: int) -> str:
    date = time.localtime(timestamp)
    return f"{date.tm_mon:2}/{date.tm_mday:<2} {date.tm_hour:02}:{date.tm_min:02}"


def _format_duration(seconds: int) -> str:
    return f"{seconds // 86400:3}+{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}"
