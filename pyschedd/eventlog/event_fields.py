"""Builds an event's fields from a job's attributes.

Users can give any attribute any value, so every type is checked, and all text is reduced to one line.
"""

import re
from collections.abc import Callable
from typing import Any

from pyschedd.classad.cells import cell_from_text
from pyschedd.eventlog import text_formats
from pyschedd.eventlog.events import (
    CONNECTION_DETAIL,
    EXECUTE_ATTRIBUTES,
    GENERIC_TEXT,
    QUEUEING_DELAY,
    RESOURCES,
    STARTER_HOST,
    STARTER_MESSAGE,
    UPDATE_NAME,
    UPDATE_NEW_VALUE,
    UPDATE_OLD_VALUE,
    Event,
    split_words,
)
from pyschedd.eventlog.serializer import TIME_PLACEHOLDER
from pyschedd_protocol.ad_frame import Cell

Job = dict[str, Cell]
Fields = dict[str, Any]

MAX_TEXT_LENGTH = 8191
# Fields depend on the time only through the ages of these dates, so that they can be cached.
DATE_ATTRIBUTES = ("JobCurrentStartExecutingDate", "JobCurrentStartDate")
_CONTROL_CHARACTERS = re.compile("[\0-\x08\x0b-\x1f\x85\u2028\u2029]")
_TRANSFER_TYPES = {
    "input queued": 1,
    "input started": 2,
    "input finished": 3,
    "output queued": 4,
    "output started": 5,
    "output finished": 6,
}
_ZERO_CPU_USAGE = "Usr 0 00:00:00, Sys 0 00:00:00"


def build_event_fields(event: Event, job: Job, timestamp: float) -> Fields:
    fields = _FIELD_BUILDERS[event](job, timestamp)
    return {name: value for name, value in fields.items() if value is not None and value != ""}


def to_single_line(cell: Cell) -> str:
    if not isinstance(cell, str):
        return ""
    return _CONTROL_CHARACTERS.sub(" ", cell[:MAX_TEXT_LENGTH].replace("\n", "|"))


def to_integer(cell: Cell) -> int:
    return int(cell) if isinstance(cell, (int, float)) else 0


def format_duration(seconds: int) -> str:
    days, seconds = divmod(max(seconds, 0), 86400)
    return f"{days} {seconds // 3600:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"


def get_seconds_since(cell: Cell, timestamp: float) -> int | None:
    return max(int(timestamp) - to_integer(cell), 0) if to_integer(cell) else None


def _to_number(cell: Cell) -> int | float | None:
    return +cell if isinstance(cell, (int, float)) else None


def _build_submit_fields(job: Job, timestamp: float) -> Fields:
    node = to_single_line(job.get("DAGNodeName"))
    return {
        "SubmitHost": _get_host(job),
        "LogNotes": to_single_line(job.get("SubmitEventNotes")) or (node and f"DAG Node: {node}"),
        "UserNotes": to_single_line(job.get("SubmitEventUserNotes")),
    }


def _build_execute_fields(job: Job, timestamp: float) -> Fields:
    slot: Fields = {name: _to_number(job[f"{name}Provisioned"]) for name in _get_provisioned_resources(job)}
    if scratch := to_single_line(job.get("CondorScratchDir")):
        slot["CondorScratchDir"] = scratch
    if isinstance(lines := job.get(EXECUTE_ATTRIBUTES), str):
        for name, _, text in (line.partition(" = ") for line in lines.split("\n")):
            cell = cell_from_text(text)
            if name.lower() not in map(str.lower, slot):
                slot[name] = to_single_line(cell) if isinstance(cell, str) else cell
    return {
        "ExecuteHost": _get_host(job),
        "SlotName": to_single_line(job.get("RemoteHost")),
        "ExecuteProps": slot or None,
    }


def _build_evicted_fields(job: Job, timestamp: float) -> Fields:
    requeued = bool(job.get("#requeued"))
    reason = (
        "VacateReason"
        if requeued or job.get("#retried")
        else "HoldReason"
        if job.get("#failed")
        else "#reason"
    )
    fields = _build_run_usage_fields(job) | {
        "Checkpointed": False,
        "TerminatedAndRequeued": requeued,
        "TerminatedNormally": False,
        "Reason": to_single_line(job.get(reason)),
    }
    return fields | (_build_exit_fields(job) if requeued else {"#usage": _build_usage_table(job, timestamp)})


def _build_terminated_fields(job: Job, timestamp: float) -> Fields:
    fields = _build_run_usage_fields(job) | _build_exit_fields(job)
    fields["TotalRemoteUsage"] = _format_cpu_usage(
        job.get("CumulativeRemoteUserCpu"), job.get("CumulativeRemoteSysCpu")
    )
    fields["TotalLocalUsage"] = _ZERO_CPU_USAGE
    fields["TotalSentBytes"], fields["TotalReceivedBytes"] = fields["SentBytes"], fields["ReceivedBytes"]
    fields["#usage"] = _build_usage_table(job, timestamp)
    if fields["#usage"]:  # Jobs without a slot have neither the table nor this line.
        code = fields.get("ReturnValue")
        exit_description = f"signal {fields['TerminatedBySignal']}" if code is None else f"exit-code {code}"
        fields["#ending"] = f"at {TIME_PLACEHOLDER} with {exit_description}"
    return fields


def _build_image_size_fields(job: Job, timestamp: float) -> Fields:
    names = {
        "MemoryUsage": "MemoryUsage",
        "ResidentSetSize": "ResidentSetSize",
        "ProportionalSetSize": "ProportionalSetSizeKb",
    }
    sizes = {
        field: to_integer(job[name]) for field, name in names.items() if _to_number(job.get(name)) is not None
    }
    return {"Size": to_integer(job.get("ImageSize")), **sizes}


def _build_shadow_exception_fields(job: Job, timestamp: float) -> Fields:
    return {
        "Message": to_single_line(job.get("#reason")) or "Reason unspecified",
        **_build_byte_count_fields(job),
    }


def _build_held_fields(job: Job, timestamp: float) -> Fields:
    return {
        "HoldReason": to_single_line(job.get("HoldReason")),
        "HoldReasonCode": to_integer(job.get("HoldReasonCode")),
        "HoldReasonSubCode": to_integer(job.get("HoldReasonSubCode")),
    }


def _build_remote_error_fields(job: Job, timestamp: float) -> Fields:
    if text := to_single_line(job.get(STARTER_MESSAGE)):
        host = to_single_line(job.get(STARTER_HOST)) or "<unknown>"
        return {"Daemon": "starter", "ExecuteHost": host, "ErrorMsg": text, "CriticalError": 0}
    fields, slot = (
        _build_held_fields(job, timestamp),
        to_single_line(job.get("LastRemoteHost")) or "<unknown>",
    )
    message = fields.pop("HoldReason").removeprefix(f"Error from {slot}: ")
    return {"Daemon": "starter", "ExecuteHost": slot, "ErrorMsg": message, **fields}


def _build_connection_fields(job: Job, description: str, detail: str) -> Fields:
    return {
        "EventDescription": description,
        "StartdName": to_single_line(job.get("RemoteHost")) or "<unknown>",
        "StartdAddr": None if description == text_formats.RECONNECT_FAILED else _get_host(job),
        detail: to_single_line(job.get(CONNECTION_DETAIL)) or "<unknown>",
    }


def _build_file_transfer_fields(job: Job, timestamp: float) -> Fields:
    stage, delay = str(job["#transfer"]), job.get(QUEUEING_DELAY)
    has_host = stage == "input queued" or (stage == "input started" and delay is None)
    return {
        "Type": _TRANSFER_TYPES[stage],
        "QueueingDelay": None if delay is None else to_integer(delay),
        "Host": to_single_line(job.get("StartdIpAddr") or job.get("#host")) if has_host else None,
    }


def _get_host(job: Job) -> str:
    return to_single_line(job.get("StartdIpAddr") or job.get("#host")) or "<unknown>"


def _build_exit_fields(job: Job) -> Fields:
    if not job.get("ExitBySignal"):
        return {"TerminatedNormally": True, "ReturnValue": to_integer(job.get("ExitCode"))}
    core = to_single_line(job.get("JobCoreFileName"))
    signal = to_integer(job.get("ExitSignal"))
    return {
        "TerminatedNormally": False,
        "TerminatedBySignal": signal,
        "CoreFile": core,
        "#coreless": not core,
    }


def _build_run_usage_fields(job: Job) -> Fields:
    remote = _format_cpu_usage(job.get("RemoteUserCpu"), job.get("RemoteSysCpu"))
    return {"RunRemoteUsage": remote, "RunLocalUsage": _ZERO_CPU_USAGE, **_build_byte_count_fields(job)}


def _build_byte_count_fields(job: Job) -> Fields:
    return {
        "SentBytes": float(to_integer(job.get("BytesSent"))),
        "ReceivedBytes": float(to_integer(job.get("BytesRecvd"))),
    }


def _format_cpu_usage(user: Cell, system: Cell) -> str:
    user, system = to_integer(user), to_integer(system)
    return (
        f"Usr {format_duration(user)}, Sys {format_duration(system)}" if user or system else _ZERO_CPU_USAGE
    )


def _get_provisioned_resources(job: Job) -> list[str]:
    names = split_words(job.get("ProvisionedResources")) or RESOURCES
    return [name for name in names if isinstance(job.get(f"{name}Provisioned"), (int, float))]


def _build_usage_table(job: Job, timestamp: float) -> Fields | None:
    table: Fields = {}
    for name in _get_provisioned_resources(job):
        used = job.get(f"{name}AverageUsage") or job.get(f"{name}Usage")
        devices = to_single_line(job.get(f"Assigned{name}"))
        amounts = map(_to_number, (used, job.get(f"Request{name}"), job[f"{name}Provisioned"]))
        table[name] = (*amounts, f'"{devices}"' if devices else None)
    if not table:
        return None
    for name, used in (
        ("GpusMemory", _to_number(job.get("GPUsMemoryUsage"))),
        ("TimeExecute", get_seconds_since(job.get("JobCurrentStartExecutingDate"), timestamp)),
        ("TimeSlotBusy", get_seconds_since(job.get("JobCurrentStartDate"), timestamp)),
    ):
        if used is not None:
            table[name] = (used, None, None, None)
    return table


_FIELD_BUILDERS: dict[Event, Callable[[Job, float], Fields]] = {
    Event.SUBMIT: _build_submit_fields,
    Event.EXECUTE: _build_execute_fields,
    Event.EVICTED: _build_evicted_fields,
    Event.TERMINATED: _build_terminated_fields,
    Event.IMAGE_SIZE: _build_image_size_fields,
    Event.SHADOW_EXCEPTION: _build_shadow_exception_fields,
    Event.GENERIC: lambda job, _: {"Info": to_single_line(job.get(GENERIC_TEXT))},
    Event.ABORTED: lambda job, _: {"Reason": to_single_line(job.get("RemoveReason"))},
    Event.SUSPENDED: lambda job, _: {"NumberOfPIDs": to_integer(job.get("#processes", 1))},
    Event.UNSUSPENDED: lambda job, _: {},
    Event.HELD: _build_held_fields,
    Event.RELEASED: lambda job, _: {"Reason": to_single_line(job.get("ReleaseReason"))},
    Event.REMOTE_ERROR: _build_remote_error_fields,
    Event.DISCONNECTED: lambda job, _: _build_connection_fields(
        job, text_formats.DISCONNECTED, "DisconnectReason"
    ),
    Event.RECONNECTED: lambda job, _: _build_connection_fields(job, text_formats.RECONNECTED, "StarterAddr"),
    Event.RECONNECT_FAILED: lambda job, _: _build_connection_fields(
        job, text_formats.RECONNECT_FAILED, "Reason"
    ),
    Event.ATTRIBUTE_UPDATE: lambda job, _: {
        "Attribute": to_single_line(job.get(UPDATE_NAME)),
        "Value": to_single_line(job.get(UPDATE_NEW_VALUE)) or "undefined",
        "#old": to_single_line(job.get(UPDATE_OLD_VALUE)),
    },
    Event.CLUSTER_SUBMIT: _build_submit_fields,
    Event.CLUSTER_REMOVED: lambda job, _: {
        "NextProcId": to_integer(job.get("#count")),
        "NextRow": 0,
        "Completion": to_integer(job.get("#complete")),
    },
    Event.FACTORY_PAUSED: lambda job, _: {
        "Reason": to_single_line(job.get("#reason")),
        "PauseCode": 1,
        "HoldCode": 1,
    },
    Event.FACTORY_RESUMED: lambda job, _: {"Reason": to_single_line(job.get("#reason"))},
    Event.FILE_TRANSFER: _build_file_transfer_fields,
    Event.DATAFLOW_SKIPPED: lambda job, _: {},
}
