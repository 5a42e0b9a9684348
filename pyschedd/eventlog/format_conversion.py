"""Rewrites a parsed event with different format options."""

from pyschedd.classad.formats import read_ads
from pyschedd.eventlog import usage_table
from pyschedd.eventlog.format_options import TEXT, LogFormatOptions
from pyschedd.eventlog.reader import LoggedEvent
from pyschedd.eventlog.serializer import build_event_ad, format_event_ad, format_text_event
from pyschedd.eventlog.text_formats import EVENT_FORMATS, Fields, format_body


def convert_event(event: LoggedEvent, format_options: LogFormatOptions, now: float) -> str:
    timestamp = event.get_timestamp(now)
    if format_options.log_format == TEXT:
        # HTCondor's readers skip the line with the job's termination time.
        body = (
            event.body.partition("\n\n\tJob terminated")[0]
            if event.log_format == TEXT
            else _format_event_body(event)
        )
        return format_text_event(event.number, event.job, timestamp, body, format_options)
    fields = event.fields()
    if event.log_format == TEXT:
        return format_event_ad(
            build_event_ad(event.number, event.job, timestamp, fields, format_options),
            format_options.log_format,
        )
    return format_event_ad(
        fields | {"EventTime": format_options.format_ad_time(timestamp)}, format_options.log_format
    )


def _format_event_body(event: LoggedEvent) -> str:
    fields: Fields = event.fields()
    if event.number not in EVENT_FORMATS:
        return str(fields.get("MyType"))
    if isinstance(slot := fields.get("ExecuteProps"), bytes):
        fields["ExecuteProps"] = read_ads(slot.decode("utf-8", "surrogateescape"), "new")[0]
    if "ReasonCode" in fields:
        fields.setdefault("ReasonSubCode", 0)
    if "TerminatedBySignal" in fields:
        fields["#coreless"] = "CoreFile" not in fields
    if "TotalRemoteUsage" in fields and (table := usage_table.from_attributes(fields)):
        fields["#usage"] = table
    try:
        return format_body(event.number, fields)
    except (TypeError, ValueError) as error:
        raise event.make_corruption_error(f"an attribute has the wrong type ({error})") from None
