"""The text format of each event, as one table for both writing and parsing.

An event is described by *fields*, named as in HTCondor's event ads. XML and JSON logs print the fields
unchanged, except those whose names start with "#". Text logs print the lines below.
"""

import re
from functools import cache, lru_cache
from typing import Any

from pyschedd.classad.cells import cell_from_text, cell_to_text
from pyschedd.eventlog import usage_table

type Fields = dict[str, Any]

JOB_AD_INFORMATION = 28

# Values of EventDescription
DISCONNECTED = "Job disconnected, attempting to reconnect"
RECONNECTED = "Job reconnected"
RECONNECT_FAILED = "Job reconnect impossible: rescheduling job"

_FIELD = re.compile(r"\{([#\w]+)(:[^}]*)?\}")
_PATTERNS = {None: "(.+)", ":d": r"(-?\d+)", ":.0f": r"(-?\d+)"}
_TYPES = {None: str, ":d": int, ":.0f": float}


class LineFormat:
    """A line that is written if the event has every field in `template`, and the values in `conditions`."""

    __slots__ = ("_converters", "_pattern", "conditions", "field_names", "template")

    def __init__(self, template: str, **conditions: object) -> None:
        self.template = template
        self.field_names = {match[1] for match in _FIELD.finditer(template)}
        self.conditions = conditions
        self._pattern: re.Pattern[str] | None = None

    def parse_line(self, text: str) -> Fields | None:
        match = (self._pattern or self._compile_pattern()).fullmatch(text)
        if match is None:
            return None
        return {name: convert(match[group]) for group, name, convert in self._converters} | self.conditions

    def _compile_pattern(self) -> re.Pattern[str]:
        pieces = _FIELD.split(self.template)
        literals, names, format_specs = pieces[::3], pieces[1::3], pieces[2::3]
        groups = [_PATTERNS[format_spec] for format_spec in format_specs]
        self._converters = [
            (index + 1, name, _TYPES[format_specs[index]]) for index, name in enumerate(names)
        ]
        self._pattern = re.compile(
            "".join(
                re.escape(literal) + group for literal, group in zip(literals, [*groups, ""], strict=True)
            )
        )
        return self._pattern


class EventFormat:
    __slots__ = ("ad_type", "lines", "name")

    def __init__(self, name: str, ad_type: str, *lines: LineFormat) -> None:
        self.name = name
        self.ad_type = ad_type
        self.lines = lines


_EXIT = (
    LineFormat("\t(1) Normal termination (return value {ReturnValue:d})", TerminatedNormally=True),
    LineFormat("\t(0) Abnormal termination (signal {TerminatedBySignal:d})", TerminatedNormally=False),
    LineFormat("\t(1) Corefile in: {CoreFile}"),
    LineFormat("\t(0) No core file", **{"#coreless": True}),
)
_RUN_USAGE = (
    LineFormat("\t\t{RunRemoteUsage}  -  Run Remote Usage"),
    LineFormat("\t\t{RunLocalUsage}  -  Run Local Usage"),
)
_RUN_BYTES = (
    LineFormat("\t{SentBytes:.0f}  -  Run Bytes Sent By Job"),
    LineFormat("\t{ReceivedBytes:.0f}  -  Run Bytes Received By Job"),
)

EVENT_FORMATS = {
    0: EventFormat(
        "ULOG_SUBMIT",
        "SubmitEvent",
        LineFormat("Job submitted from host: {SubmitHost}"),
        LineFormat("    {LogNotes}"),
        LineFormat("    {UserNotes}"),
    ),
    1: EventFormat(
        "ULOG_EXECUTE",
        "ExecuteEvent",
        LineFormat("Job executing on host: {ExecuteHost}"),
        LineFormat("\tSlotName: {SlotName}"),
    ),
    4: EventFormat(
        "ULOG_JOB_EVICTED",
        "JobEvictedEvent",
        LineFormat("Job was evicted.", ReasonCode=None),
        LineFormat("Job was evicted. Code {ReasonCode:d} Subcode {ReasonSubCode:d}"),
        LineFormat("\t(0) Job terminated and was requeued", TerminatedAndRequeued=True, Checkpointed=False),
        LineFormat(
            "\t(0) CPU times", TerminatedAndRequeued=False, Checkpointed=False, TerminatedNormally=False
        ),
        *_RUN_USAGE,
        *_RUN_BYTES,
        *_EXIT,
        LineFormat("\tReason: {Reason}", TerminatedAndRequeued=False),
        LineFormat("\t{Reason}", TerminatedAndRequeued=True),
    ),
    5: EventFormat(
        "ULOG_JOB_TERMINATED",
        "JobTerminatedEvent",
        LineFormat("Job terminated."),
        *_EXIT,
        *_RUN_USAGE,
        LineFormat("\t\t{TotalRemoteUsage}  -  Total Remote Usage"),
        LineFormat("\t\t{TotalLocalUsage}  -  Total Local Usage"),
        *_RUN_BYTES,
        LineFormat("\t{TotalSentBytes:.0f}  -  Total Bytes Sent By Job"),
        LineFormat("\t{TotalReceivedBytes:.0f}  -  Total Bytes Received By Job"),
    ),
    6: EventFormat(
        "ULOG_IMAGE_SIZE",
        "JobImageSizeEvent",
        LineFormat("Image size of job updated: {Size:d}"),
        LineFormat("\t{MemoryUsage:d}  -  MemoryUsage of job (MB)"),
        LineFormat("\t{ResidentSetSize:d}  -  ResidentSetSize of job (KB)"),
        LineFormat("\t{ProportionalSetSize:d}  -  ProportionalSetSize of job (KB)"),
    ),
    7: EventFormat(
        "ULOG_SHADOW_EXCEPTION",
        "ShadowExceptionEvent",
        LineFormat("Shadow exception!"),
        LineFormat("\t{Message}"),
        *_RUN_BYTES,
    ),
    8: EventFormat("ULOG_GENERIC", "GenericEvent", LineFormat("{Info}")),
    9: EventFormat(
        "ULOG_JOB_ABORTED", "JobAbortedEvent", LineFormat("Job was aborted."), LineFormat("\t{Reason}")
    ),
    10: EventFormat(
        "ULOG_JOB_SUSPENDED",
        "JobSuspendedEvent",
        LineFormat("Job was suspended."),
        LineFormat("\tNumber of processes actually suspended: {NumberOfPIDs:d}"),
    ),
    11: EventFormat("ULOG_JOB_UNSUSPENDED", "JobUnsuspendedEvent", LineFormat("Job was unsuspended.")),
    12: EventFormat(
        "ULOG_JOB_HELD",
        "JobHeldEvent",
        LineFormat("Job was held."),
        LineFormat("\tReason unspecified", HoldReason=None),
        LineFormat("\t{HoldReason}"),
        LineFormat("\tCode {HoldReasonCode:d} Subcode {HoldReasonSubCode:d}"),
    ),
    13: EventFormat(
        "ULOG_JOB_RELEASED", "JobReleaseEvent", LineFormat("Job was released."), LineFormat("\t{Reason}")
    ),
    21: EventFormat(
        "ULOG_REMOTE_ERROR",
        "RemoteErrorEvent",
        LineFormat("Error from {Daemon} on {ExecuteHost}:", CriticalError=None),
        LineFormat("Message from {Daemon} on {ExecuteHost}:", CriticalError=0),
        LineFormat("\t{ErrorMsg}"),
        LineFormat("\tCode {HoldReasonCode:d} Subcode {HoldReasonSubCode:d}"),
    ),
    22: EventFormat(
        "ULOG_JOB_DISCONNECTED",
        "JobDisconnectedEvent",
        LineFormat(DISCONNECTED, EventDescription=DISCONNECTED),
        LineFormat("    {DisconnectReason}"),
        LineFormat("    Trying to reconnect to {StartdName} {StartdAddr}"),
    ),
    23: EventFormat(
        "ULOG_JOB_RECONNECTED",
        "JobReconnectedEvent",
        LineFormat("Job reconnected to {StartdName}", EventDescription=RECONNECTED),
        LineFormat("    startd address: {StartdAddr}"),
        LineFormat("    starter address: {StarterAddr}"),
    ),
    24: EventFormat(
        "ULOG_JOB_RECONNECT_FAILED",
        "JobReconnectFailedEvent",
        LineFormat("Job reconnection failed", EventDescription=RECONNECT_FAILED),
        LineFormat("    {Reason}"),
        LineFormat("    Can not reconnect to {StartdName}, rescheduling job"),
    ),
    JOB_AD_INFORMATION: EventFormat(
        "ULOG_JOB_AD_INFORMATION", "JobAdInformationEvent", LineFormat("Job ad information event triggered.")
    ),
    33: EventFormat(
        "ULOG_ATTRIBUTE_UPDATE",
        "AttributeUpdateEvent",
        LineFormat("Changing job attribute {Attribute} from {#old} to {Value}"),
        LineFormat("Setting job attribute {Attribute} to {Value}", **{"#old": None}),
    ),
    35: EventFormat(
        "ULOG_CLUSTER_SUBMIT",
        "ClusterSubmitEvent",
        LineFormat("Cluster submitted from host: {SubmitHost}"),
        LineFormat("    {LogNotes}"),
        LineFormat("    {UserNotes}"),
    ),
    36: EventFormat(
        "ULOG_CLUSTER_REMOVE",
        "ClusterRemoveEvent",
        LineFormat("Cluster removed"),
        LineFormat("\tMaterialized {NextProcId:d} jobs from {NextRow:d} items.\tIncomplete", Completion=0),
        LineFormat("\tMaterialized {NextProcId:d} jobs from {NextRow:d} items.\tComplete", Completion=1),
    ),
    37: EventFormat(
        "ULOG_FACTORY_PAUSED",
        "FactoryPausedEvent",
        LineFormat("Job Materialization Paused"),
        LineFormat("\t{Reason}"),
        LineFormat("\tPauseCode {PauseCode:d}"),
        LineFormat("\tHoldCode {HoldCode:d}"),
    ),
    38: EventFormat(
        "ULOG_FACTORY_RESUMED",
        "FactoryResumedEvent",
        LineFormat("Job Materialization Resumed"),
        LineFormat("\t{Reason}"),
    ),
    40: EventFormat(
        "ULOG_FILE_TRANSFER",
        "FileTransferEvent",
        LineFormat("Entered queue to transfer input files", Type=1),
        LineFormat("Started transferring input files", Type=2),
        LineFormat("Finished transferring input files", Type=3),
        LineFormat("Entered queue to transfer output files", Type=4),
        LineFormat("Started transferring output files", Type=5),
        LineFormat("Finished transferring output files", Type=6),
        LineFormat("\tSeconds spent in queue: {QueueingDelay:d}"),
        LineFormat("\tTransferring to host: {Host}"),
    ),
    46: EventFormat(
        "ULOG_DATAFLOW_JOB_SKIPPED", "DataflowJobSkippedEvent", LineFormat("Dataflow job was skipped.")
    ),
}


def format_body(number: int, fields: Fields) -> str:
    """Return the text of event `number` after its timestamp, without the final newline."""
    lines = [
        line.template.format_map(fields)
        for line in EVENT_FORMATS[number].lines
        if line.field_names <= fields.keys()
        and (not line.conditions or all(fields.get(name) == value for name, value in line.conditions.items()))
    ]
    if "ExecuteProps" in fields:
        lines += _format_assignments("\t", fields["ExecuteProps"])
    if "#usage" in fields:
        lines += usage_table.format_table(fields["#usage"])
    if "#ending" in fields:
        lines += ["", f"\tJob terminated of its own accord {fields['#ending']}."]
    if number == JOB_AD_INFORMATION:
        lines += _format_assignments("", fields)
    return "\n".join(lines)


def parse_leading_fields(number: int, text: str, last_field: str) -> Fields:
    """Parse the `text` of event `number` at least as far as `last_field`. The result must not be changed."""
    line_count = _count_lines_through(number, last_field)
    fields = _parse_repeated_body(number, "\n".join(text.split("\n", line_count)[:line_count]))
    return fields if last_field in fields else parse_body(number, text)


@cache
def _count_lines_through(number: int, field: str) -> int:
    """Return the highest line number at which event `number` has `field`, unless it has unknown lines."""
    lines = EVENT_FORMATS[number].lines
    return next((index for index, line in enumerate(lines, 1) if field in line.field_names), len(lines))


@lru_cache(maxsize=1 << 14)  # Most events of a log begin like an earlier one.
def _parse_repeated_body(number: int, text: str) -> Fields:
    return parse_body(number, text)


def parse_body(number: int, text: str) -> Fields:
    """Parse the `text` of event `number` into fields. Unknown lines are skipped."""
    text, heading, table = text.partition(usage_table.TABLE_HEADER)
    fields: Fields = {"#usage": usage_table.parse_table(heading + table)} if heading else {}
    expected = EVENT_FORMATS[number].lines
    for line in text.split("\n"):
        for position, candidate in enumerate(expected):
            if (
                candidate.field_names.isdisjoint(fields)
                and (line_fields := candidate.parse_line(line)) is not None
            ):
                fields |= line_fields
                expected = expected[position + 1 :]
                break
        else:
            name, equals, value = line.strip().partition(" = ")
            if equals:
                record = fields if number == JOB_AD_INFORMATION else fields.setdefault("ExecuteProps", {})
                record[name] = cell_from_text(value)
    return {name: value for name, value in fields.items() if value is not None}


def _format_assignments(indent: str, ad: Fields) -> list[str]:
    names = sorted((name for name in ad if name[0] != "#" and not isinstance(ad[name], dict)), key=str.lower)
    return [f"{indent}{name} = {cell_to_text(ad[name])}" for name in names]
