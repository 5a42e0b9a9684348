"""One event as text, XML or JSON."""

import time
from collections.abc import Iterable

from pyschedd.classad.formats import FORMATS
from pyschedd.eventlog import usage_table
from pyschedd.eventlog.format_options import JSON, TEXT, LogFormatOptions
from pyschedd.eventlog.text_formats import EVENT_FORMATS, Fields, format_body
from pyschedd_protocol.ad_frame import Cell

type JobId = tuple[int, int, int]

TIME_PLACEHOLDER = "\0"  # replaced in a body by the time of its event


def format_event(
    number: int,
    job: JobId,
    timestamp: float,
    fields: Fields,
    format_options: LogFormatOptions,
    log_format: int,
) -> str:
    if log_format == TEXT:
        return format_text_event(number, job, timestamp, format_body(number, fields), format_options)
    return format_event_ad(build_event_ad(number, job, timestamp, fields, format_options), log_format)


def format_text_event(
    number: int, job: JobId, timestamp: float, body: str, format_options: LogFormatOptions
) -> str:
    return format_text_events(number, [(*job, body)], timestamp, format_options)


def format_text_events(
    number: int,
    events: Iterable[tuple[Cell, Cell, int, str]],
    timestamp: float,
    format_options: LogFormatOptions,
) -> str:
    """Format `events`, each a tuple of cluster, proc, subproc and body."""
    header = f"{number:03d} (%03d.%03d.%03d) {format_options.format_header_time(timestamp)} "
    parts: list[str] = []
    for event in events:  # Formatting a long body would copy it twice more.
        parts += header % event[:3], event[3], "\n...\n"
    text = "".join(parts)
    if TIME_PLACEHOLDER not in text:
        return text
    return text.replace(TIME_PLACEHOLDER, time.strftime("%Y-%m-%dT%TZ", time.gmtime(timestamp)))


def build_event_ad(
    number: int, job: JobId, timestamp: float, fields: Fields, format_options: LogFormatOptions
) -> Fields:
    ad = {name: value for name, value in fields.items() if name[0] != "#"}
    if "TotalRemoteUsage" in fields:
        ad |= usage_table.to_attributes(fields.get("#usage", {}))
    ad |= zip(("Cluster", "Proc", "Subproc"), job, strict=True)
    return ad | {
        "MyType": EVENT_FORMATS[number].ad_type if number in EVENT_FORMATS else "FutureEvent",
        "EventTypeNumber": int(number),
        "EventTime": format_options.format_ad_time(timestamp),
    }


def format_event_ad(ad: Fields, log_format: int) -> str:
    """Format `ad` as XML or JSON, with the shortest names first, as HTCondor does."""
    printer = FORMATS["json" if log_format == JSON else "xml"]
    return printer.join_attributes(
        [printer.format_attribute(name, _to_cell(ad[name])) for name in _sort_names(ad)]
    )


def _sort_names(ad: Fields) -> list[str]:
    return sorted(ad, key=lambda name: (len(name), name.lower()))


def _to_cell(value: Cell | Fields) -> Cell:
    if not isinstance(value, dict):
        return value
    record = FORMATS["new"]
    text = record.join_attributes([record.format_attribute(name, value[name]) for name in _sort_names(value)])
    return text.strip().encode("utf-8", "surrogateescape")
