"""For -userlog: job ads reconstructed from an event log, with HTCondor's defaults for missing attributes."""

import os
import pwd
import re
from typing import Any

from pyschedd.common.errors import PyscheddError
from pyschedd.eventlog.following import Follower
from pyschedd.eventlog.reader import LoggedEvent

type Ad = dict[str, Any]

_SUBMIT, _EXECUTE, _TERMINATED, _SUSPENDED = 0, 1, 5, 10
# event number -> (new status, attribute set to the event time, event field -> attribute)
_EVENT_UPDATES: dict[int, tuple[int | None, str | None, dict[str, str]]] = {
    _SUBMIT: (1, "QDate", {"SubmitHost": "SubmitHost"}),
    _EXECUTE: (2, "JobCurrentStartDate", {"ExecuteHost": "RemoteHost"}),
    4: (1, "LastVacateTime", {"Reason": "LastVacateReason"}),
    _TERMINATED: (4, "CompletionDate", {"ReturnValue": "ExitCode", "TerminatedBySignal": "ExitSignal"}),
    6: (None, None, {"Size": "ImageSize", "ResidentSetSize": "ResidentSetSize"}),
    7: (1, None, {"Message": "LastVacateReason"}),
    9: (3, None, {"Reason": "RemoveReason"}),
    _SUSPENDED: (7, "LastSuspensionTime", {}),
    11: (2, None, {}),
    12: (5, None, {name: name for name in ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")}),
    13: (1, None, {"Reason": "ReleaseReason"}),
    24: (1, "LastVacateTime", {}),
}
# The last field that is needed of each frequent event
_LAST_FIELDS = {_SUBMIT: "SubmitHost", _EXECUTE: "ExecuteHost", _TERMINATED: "TotalRemoteUsage"}
_USAGE_TIME = re.compile(r"(\d+) (\d+):(\d+):(\d+)")
_COUNTER_ATTRIBUTES = {_EXECUTE: "NumJobStarts", _SUSPENDED: "TotalSuspensions"}
_INITIAL_AD: Ad = {
    "MyType": "Job",
    "TargetType": "Machine",
    "Cmd": "???",
    **dict.fromkeys(
        ["JobStatus", "JobPrio", "ImageSize", "CompletionDate", *_COUNTER_ATTRIBUTES.values()], 0
    ),
    **dict.fromkeys(["RemoteUserCpu", "RemoteSysCpu", "RemoteWallClockTime"], 0.0),
}


def read_userlog_ads(path: str, now: float) -> list[Ad]:
    """Return an ad for each job whose submit event is in the log at `path`, in id order."""
    try:
        log = Follower(path)
    except OSError as error:
        raise PyscheddError(f"Can't open user log {path}: {error.strerror}") from None
    shared = _INITIAL_AD | {
        "UserLog": path,
        "ServerTime": int(now),
        "Owner": pwd.getpwuid(os.getuid()).pw_name,
    }
    ads: dict[tuple[int, int, int], Ad] = {}
    try:
        for event in log.read():
            if event.number == _SUBMIT:
                ads[event.job] = shared | {"ClusterId": event.job[0], "ProcId": event.job[1]}
            if event.number in _EVENT_UPDATES and event.job in ads:
                _apply_event(event, ads[event.job], int(event.get_timestamp(now)))
    finally:
        log.close()
    return [ads[job] for job in sorted(ads)]


def _apply_event(event: LoggedEvent, ad: Ad, time: int) -> None:
    status, time_attribute, attributes_by_field = _EVENT_UPDATES[event.number]
    fields = event.fields(_LAST_FIELDS.get(event.number)) if attributes_by_field else {}
    for field, name in attributes_by_field.items():
        if field in fields:
            ad[name] = fields[field]
    if status:
        ad["LastJobStatus"], ad["JobStatus"], ad["EnteredCurrentStatus"] = ad["JobStatus"], status, time
    if time_attribute:
        ad[time_attribute] = time
    if event.number in _COUNTER_ATTRIBUTES:
        ad[_COUNTER_ATTRIBUTES[event.number]] += 1
    if event.number == _TERMINATED:
        ad |= {"ExitBySignal": "ExitSignal" in ad, "LastRemoteHost": ad.pop("RemoteHost", None)}
        ad["RemoteWallClockTime"] = ad["LastRemoteWallClockTime"] = float(
            time - ad.get("JobCurrentStartDate", time)
        )
        usage = parse_usage_seconds(str(fields.get("TotalRemoteUsage")))
        ad.update(zip(("RemoteUserCpu", "RemoteSysCpu"), usage, strict=False))


def parse_usage_seconds(text: str) -> list[float]:
    """Return the user and system seconds in `text`, such as "Usr 0 00:01:05, Sys 0 00:00:02"."""
    return [
        ((float(days) * 24 + float(hours)) * 60 + float(minutes)) * 60 + float(seconds)
        for days, hours, minutes, seconds in _USAGE_TIME.findall(text)
    ]
