"""Event types, and the outbox entries that the queue produces for them."""

import enum
import re
from dataclasses import dataclass

from pyschedd_protocol.ad_frame import Cell, Frame


class Event(enum.IntEnum):
    """HTCondor's numbers, which start each event in a log."""

    SUBMIT = 0
    EXECUTE = 1
    EVICTED = 4
    TERMINATED = 5
    IMAGE_SIZE = 6
    SHADOW_EXCEPTION = 7
    GENERIC = 8
    ABORTED = 9
    SUSPENDED = 10
    UNSUSPENDED = 11
    HELD = 12
    RELEASED = 13
    REMOTE_ERROR = 21
    DISCONNECTED = 22
    RECONNECTED = 23
    RECONNECT_FAILED = 24
    ATTRIBUTE_UPDATE = 33
    CLUSTER_SUBMIT = 35
    CLUSTER_REMOVED = 36
    FACTORY_PAUSED = 37
    FACTORY_RESUMED = 38
    FILE_TRANSFER = 40
    DATAFLOW_SKIPPED = 46


@dataclass(frozen=True, slots=True)
class Entry:
    """One event for several jobs.

    `jobs` has the attributes in `REQUIRED_ATTRIBUTES` and `get_extra_attributes`, evaluated after the change.
    It also has event metadata:

    - "#host": an address such as "<127.0.0.1:9618>" (SUBMIT, EXECUTE, and FILE_TRANSFER if known)
    - "#requeued": True if the job exited, and its policy requeued it (EVICTED)
    - "#failed": True if the run ended for the job's HoldReason (EVICTED)
    - "#retried": True if the run failed for its VacateReason, and a transform requeued the job (EVICTED)
    - "#reason": the cause (EVICTED, SHADOW_EXCEPTION)
    - "#transfer": "input" or "output", a space, and "queued", "started" or "finished"
    - QUEUEING_DELAY: the seconds for which a transfer that has started was queued, if it was
    - "#count", "#complete": how many jobs were materialized, and whether that is all (CLUSTER_REMOVED)
    - "#processes": how many were suspended, if not 1 (SUSPENDED)
    """

    number: int
    event: Event
    time: float
    jobs: Frame

    @property
    def weight(self) -> int:
        return estimate_weight(self.jobs.size)


def estimate_weight(job_count: int) -> int:
    """Estimate the memory of an entry of `job_count` jobs, in units of about 40 bytes."""
    return 50 + job_count


# A job's events matter only if one of these is set, and is neither 0 nor "".
DESTINATION_ATTRIBUTES = ("UserLog", "DAGManNodesLog", "JobNotification")

RESOURCES = ("Cpus", "Disk", "GPUs", "Memory")


def _get_resource_attributes(resource: str) -> tuple[str, ...]:
    return f"{resource}Provisioned", f"Request{resource}", f"{resource}Usage", f"Assigned{resource}"


_EXIT = ("ExitBySignal", "ExitCode", "ExitSignal", "JobCoreFileName")
_HOLD = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
CONNECTION_DETAIL = "#contact"  # why a starter is unreachable, or its address after reconnection
EXECUTE_ATTRIBUTES = "#executeattrs"  # a line `Name = value` for each slot attribute in ulog_execute_attrs
_CONNECTION_ATTRIBUTES = ("RemoteHost", "StartdIpAddr", CONNECTION_DETAIL)
STARTER_MESSAGE, STARTER_HOST = "#starter_message", "#starter_host"  # of an error after which a run goes on
QUEUEING_DELAY = "#delay"
GENERIC_TEXT = "#text"  # what a job writes with Chirp
UPDATE_NAME, UPDATE_OLD_VALUE, UPDATE_NEW_VALUE = "#attribute", "#old", "#new"  # of an edit, as text
_BYTES = ("BytesSent", "BytesRecvd")
_RUN = (
    *("RemoteUserCpu", "RemoteSysCpu", "JobCurrentStartDate", "JobCurrentStartExecutingDate"),
    *("ProvisionedResources", "GPUsAverageUsage", "GPUsMemoryUsage"),
    *(name for resource in RESOURCES for name in _get_resource_attributes(resource)),
)

# What each event's text depends on. Jobs that agree in these share one rendering.
RENDERED_ATTRIBUTES: dict[Event, tuple[str, ...]] = {
    Event.SUBMIT: ("SubmitEventNotes", "SubmitEventUserNotes", "DAGNodeName"),
    Event.EXECUTE: (
        *("RemoteHost", "StartdIpAddr", "CondorScratchDir", "ProvisionedResources", EXECUTE_ATTRIBUTES),
        *(f"{resource}Provisioned" for resource in RESOURCES),
    ),
    Event.EVICTED: (*_EXIT, *_BYTES, *_RUN, "HoldReason", "VacateReason"),
    Event.TERMINATED: (*_EXIT, *_BYTES, *_RUN, "CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu"),
    Event.IMAGE_SIZE: ("ImageSize", "MemoryUsage", "ResidentSetSize", "ProportionalSetSizeKb"),
    Event.SHADOW_EXCEPTION: _BYTES,
    Event.GENERIC: (GENERIC_TEXT,),
    Event.ABORTED: ("RemoveReason",),
    Event.SUSPENDED: (),
    Event.UNSUSPENDED: (),
    Event.HELD: _HOLD,
    Event.RELEASED: ("ReleaseReason",),
    Event.REMOTE_ERROR: (*_HOLD, "LastRemoteHost"),
    Event.DISCONNECTED: _CONNECTION_ATTRIBUTES,
    Event.RECONNECTED: _CONNECTION_ATTRIBUTES,
    Event.RECONNECT_FAILED: _CONNECTION_ATTRIBUTES,
    Event.ATTRIBUTE_UPDATE: (UPDATE_NAME, UPDATE_OLD_VALUE, UPDATE_NEW_VALUE),
    Event.CLUSTER_SUBMIT: ("SubmitEventNotes", "SubmitEventUserNotes", "DAGNodeName"),
    Event.CLUSTER_REMOVED: (),
    Event.FACTORY_PAUSED: (),
    Event.FACTORY_RESUMED: (),
    Event.FILE_TRANSFER: ("StartdIpAddr",),
    Event.DATAFLOW_SKIPPED: (),
}

# The attributes that determine the destinations and format of a job's events.
ROUTING_ATTRIBUTES = ("Owner", "Iwd", "UserLog", "UserLogUseXML", "DAGManNodesLog", "DAGManNodesMask")

_COMMON_MAIL_ATTRIBUTES = (
    "JobNotification",
    "NotifyUser",
    "EmailAttributes",
    "Cmd",
    "JobBatchName",
    "NumJobStarts",
)
_ARGUMENTS = ("Arguments", "Args")
MAIL_ATTRIBUTES: dict[Event, tuple[str, ...]] = {
    Event.EXECUTE: _COMMON_MAIL_ATTRIBUTES,
    Event.TERMINATED: (
        *(*_COMMON_MAIL_ATTRIBUTES, *_ARGUMENTS),
        *("JobSuccessExitCode", "QDate", "ImageSize", "RemoteWallClockTime"),
    ),
    Event.ABORTED: _COMMON_MAIL_ATTRIBUTES,
    Event.HELD: _COMMON_MAIL_ATTRIBUTES,
}

REQUIRED_ATTRIBUTES: dict[Event, tuple[str, ...]] = {
    event: (
        "ClusterId",
        "ProcId",
        *ROUTING_ATTRIBUTES,
        "JobAdInformationAttrs",
        *RENDERED_ATTRIBUTES[event],
        *MAIL_ATTRIBUTES.get(event, ()),
    )
    for event in Event
}


def get_extra_attributes(event: Event, jobs: Frame) -> list[str]:
    """Return the attributes beyond `REQUIRED_ATTRIBUTES` that `jobs` request for `event`, usually none."""
    names = get_listed_names(jobs, "JobAdInformationAttrs")
    for resource in get_listed_names(jobs, "ProvisionedResources"):
        names += _get_resource_attributes(resource)
    if event in MAIL_ATTRIBUTES and any(get_distinct_values(jobs, "JobNotification")):
        names += [*_ARGUMENTS, *get_listed_names(jobs, "EmailAttributes")]
    return [name for name in dict.fromkeys(names) if name not in REQUIRED_ATTRIBUTES[event]]


def get_distinct_values(jobs: Frame, name: str) -> set[Cell]:
    return set(jobs.columns[name]) if name in jobs.columns else {jobs.common.get(name)}


def get_listed_names(jobs: Frame, name: str) -> list[str]:
    return [word for cell in get_distinct_values(jobs, name) for word in split_words(cell)]


def split_words(cell: Cell) -> list[str]:
    """Return the names or numbers in a list such as "Cpus, Disk"."""
    return re.findall(r"\w+", cell, re.ASCII) if isinstance(cell, str) else []
