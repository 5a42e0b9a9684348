"""Which logs an entry's events go to."""

import os
from typing import NamedTuple

from pyschedd.eventlog.batch_renderer import build_row_keys, split_columns
from pyschedd.eventlog.event_fields import Job, to_integer
from pyschedd.eventlog.events import ROUTING_ATTRIBUTES, Entry, Event, split_words
from pyschedd.eventlog.format_options import JSON, TEXT, XML


class Rotation(NamedTuple):
    max_bytes: int  # the size at which a new file is started
    old_file_count: int


class Destination(NamedTuple):
    owner: str
    path: str
    log_format: int
    allows_job_ad_info: bool  # true for the job's own log, false for DAGMan's and the global log
    rotation: Rotation | None = None
    is_public: bool = False  # true for the global log, which must not show the secrets of URLs


def route_entry(entry: Entry, default_format: int) -> dict[Destination, list[int] | None]:
    """Return the rows of `entry` for each destination. None means all rows."""
    if not entry.jobs.size:
        return {}
    job, varying = split_columns(entry.jobs, ROUTING_ATTRIBUTES)
    if not varying:
        return dict.fromkeys(_get_destinations(entry.event, job, default_format))
    job = {name: job.get(name) for name in ROUTING_ATTRIBUTES}
    destinations_by_key: dict[object, list[Destination]] = {}
    routes: dict[Destination, list[int]] = {}
    for row, key in enumerate(build_row_keys(varying.values())):
        if key not in destinations_by_key:
            job.update(zip(varying, key, strict=False))
            destinations_by_key[key] = _get_destinations(entry.event, job, default_format)
        for destination in destinations_by_key[key]:
            routes.setdefault(destination, []).append(row)
    return {**routes}


def _get_destinations(event: Event, job: Job, default_format: int) -> list[Destination]:
    owner = str(job.get("Owner") or "")
    destinations = []
    if user_log := _get_log_path(job, "UserLog"):
        requested = job.get("UserLogUseXML")
        log_format = (
            default_format
            if requested is None
            else JSON
            if to_integer(requested) & JSON
            else to_integer(requested) & XML
        )
        destinations.append(Destination(owner, user_log, log_format, True))
    if (nodes_log := _get_log_path(job, "DAGManNodesLog")) and nodes_log != user_log:
        mask = [number.lstrip("0") for number in split_words(job.get("DAGManNodesMask"))]
        if not mask or str(event).lstrip("0") in mask:
            destinations.append(Destination(owner, nodes_log, TEXT, False))
    return destinations


def _get_log_path(job: Job, attribute: str) -> str:
    name = job.get(attribute)
    if not name or not isinstance(name, str) or name == os.devnull:
        return ""
    return name if name[0] == "/" else os.path.join("/", str(job.get("Iwd") or ""), name)
