"""Queries for a test pool's job ads and events, and the failure report."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pyschedd.client.blocking import Client
from pyschedd.common import constants
from pyschedd.eventlog.reader import LoggedEvent, LogReader
from pyschedd.eventlog.text_formats import EVENT_FORMATS
from pyschedd.testing.job_ids import Jobs, to_job_id, to_job_ids

Ad = dict[str, Any]

STATUS_CODES = {
    "idle": constants.IDLE,
    "running": constants.RUNNING,
    "removed": constants.REMOVED,
    "completed": constants.COMPLETED,
    "held": constants.HELD,
    "suspended": constants.SUSPENDED,
}
SUMMARY_ATTRIBUTES = (
    "JobStatus",
    "Cmd",
    "Arguments",
    "Args",
    "HoldReason",
    "RemoveReason",
    "ExitCode",
    "ExitSignal",
)
_MAX_REPORT_LINES = 15


class Event(NamedTuple):
    """One event of a job's log. `name` is as in `htcondor2.JobEventType`, in lower case."""

    name: str
    job: str
    time: float
    text: str


def get_status_name(ad: Ad) -> str:
    return next((name for name, number in STATUS_CODES.items() if number == ad["JobStatus"]), "transferring")


def query_queue_and_history(
    client: Client, jobs: Jobs, constraint: str | None, attributes: Sequence[str]
) -> list[Ad]:
    """Return ads from the queue and the history.

    The queue is read first, so a job that leaves it is not missed.
    """
    ids = to_job_ids(jobs)
    ads_by_id = {
        (ad["ClusterId"], ad["ProcId"]): ad
        for query in (client.query, client.history)
        for ad in query(ids, constraint=constraint, attributes=attributes)
    }
    return [ads_by_id[key] for key in sorted(ads_by_id)]


def read_job_events(ads: Sequence[Ad]) -> list[Event]:
    """Return the logged events of `ads`, which need Iwd and UserLog. A deleted log has no events."""
    job_ids = {(ad["ClusterId"], ad["ProcId"]) for ad in ads}
    events: list[Event] = []
    for path in dict.fromkeys(
        os.path.join(ad.get("Iwd", ""), ad["UserLog"]) for ad in ads if ad.get("UserLog")
    ):
        with suppress(FileNotFoundError), open(path, "rb") as log:
            events += [
                _convert_event(event, os.path.getmtime(path))
                for event in LogReader(path).feed(log.read())
                if event.job[:2] in job_ids
            ]
    return sorted(events, key=lambda event: event.time)


def _convert_event(log_event: LoggedEvent, now: float) -> Event:
    name = (
        EVENT_FORMATS[log_event.number].name if log_event.number in EVENT_FORMATS else str(log_event.number)
    )
    job = "{}.{}".format(*log_event.job[:2])
    return Event(name.removeprefix("ULOG_").lower(), job, log_event.get_timestamp(now), log_event.text)


def build_failure_report(client: Client, daemon_log: str) -> str:
    """Describe the queue, the most recent history, those jobs' last events, and the daemon's warnings and
    errors.
    """
    names = [*SUMMARY_ATTRIBUTES, "Iwd", "UserLog"]
    queued = client.query(attributes=names, limit=_MAX_REPORT_LINES)
    history_ads = client.history(attributes=names, limit=_MAX_REPORT_LINES)
    queue_size = sum(client.request("query", limit=0, totals=True)["all"])
    with open(daemon_log, errors="replace") as log:
        error_lines = [line.rstrip() for line in log if " INFO " not in line]
    sections = {
        f"In the queue: {queue_size}": [
            *map(_format_job_line, queued),
            *(["..."] if queue_size > len(queued) else []),
        ],
        "Last to leave the queue:": [*map(_format_job_line, history_ads)],
        "Last events:": [
            _format_event_line(event) for event in read_job_events(queued + history_ads)[-_MAX_REPORT_LINES:]
        ],
        "The daemon's log:": error_lines[-_MAX_REPORT_LINES:],
    }
    titles = [title for index, title in enumerate(sections) if sections[title] or not index]
    return "\n".join("\n  ".join([title, *sections[title]]) for title in titles)


def describe_outcome(ad: Ad) -> str:
    if reason := ad.get("HoldReason") or ad.get("RemoveReason"):
        return f"{get_status_name(ad)}: {reason}"
    if get_status_name(ad) != "completed":
        return get_status_name(ad)
    exit_status = f"signal {ad['ExitSignal']}" if ad.get("ExitSignal") else f"exit code {ad.get('ExitCode')}"
    return f"completed with {exit_status}"


def _format_job_line(ad: Ad) -> str:
    command = f"{ad.get('Cmd', '')} {ad.get('Arguments') or ad.get('Args') or ''}".strip()
    return f"{to_job_id(ad):8} {command:.80}  ({describe_outcome(ad)})"


def _format_event_line(event: Event) -> str:
    return f"{' '.join(event.text.split()):.150}"
