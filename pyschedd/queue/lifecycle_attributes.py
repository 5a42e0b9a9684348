"""The attributes that HTCondor updates at each transition of a job, as ClassAd expressions over the job."""

import re
from functools import lru_cache

from pyschedd.classad.expression import compile_text
from pyschedd.common.constants import LOCAL, SCHEDULER, HoldCode
from pyschedd.eventlog.events import CONNECTION_DETAIL, Event
from pyschedd.queue.schema import PREFETCHED
from pyschedd.queue.transaction import Change, Changes
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask

_NOW = compile_text("time()")
_SUSPENDED_SECONDS = "((LastSuspensionTime ?: 0) > 0 ? time() - LastSuspensionTime : 0)"
_RUN_DATES = (
    *("ShadowBday", "JobCurrentStartDate", "JobCurrentStartExecutingDate", "LastMatchTime"),
    *("EnteredCurrentStatus", "LastSuspensionTime", "TransferOutFinished"),
    *("TransferInStarted", "TransferInFinished", "TransferOutStarted"),
)

# The source of the rule that last held or removed the job.
POLICY_SOURCE = "#policy"

# Another machine's own policy has suspended the job, and will decide when it continues.
SUSPENDED_BY_MACHINE = "#halted"

# The names under which NumHoldsByReason counts holds.
_HOLD_NAMES = {
    HoldCode.USER_REQUEST: "UserRequest",
    HoldCode.JOB_POLICY: "JobPolicy",
    HoldCode.POLICY_UNDEFINED: "JobPolicyUndefined",
    HoldCode.CREATE_PROCESS: "FailedToCreateProcess",
    HoldCode.OPEN_OUTPUT: "UnableToOpenOutput",
    HoldCode.OPEN_INPUT: "UnableToOpenInput",
    HoldCode.OPEN_OUTPUT_STREAM: "UnableToOpenOutputStream",
    HoldCode.OPEN_INPUT_STREAM: "UnableToOpenInputStream",
    HoldCode.TRANSFER_OUTPUT: "TransferOutputError",
    HoldCode.TRANSFER_INPUT: "TransferInputError",
    HoldCode.INITIAL_DIRECTORY: "IwdError",
    HoldCode.MISSED_DEFERRAL: "MissedDeferredExecutionTime",
    HoldCode.HELD_BY_SLOT: "StartdHeldJob",
    HoldCode.SWITCH_USER: "FailedToAccessUserAccount",
    HoldCode.SYSTEM_POLICY: "SystemPolicy",
    HoldCode.INPUT_TOO_BIG: "MaxTransferInputSizeExceeded",
    HoldCode.OUTPUT_TOO_BIG: "MaxTransferOutputSizeExceeded",
    HoldCode.OUT_OF_RESOURCES: "JobOutOfResources",
    HoldCode.FAILED_TO_CHECKPOINT: "FailedToCheckpoint",
    HoldCode.JOB_DURATION: "JobDurationExceeded",
    HoldCode.EXECUTE_DURATION: "JobExecuteExceeded",
}


def _build_increment(name: str, amount: str = "1") -> dict[str, Change]:
    return {name: compile_text(f"({name} ?: 0) + {amount}")}


def _build_rename_to_last(*names: str) -> dict[str, Change]:
    """Return changes that rename each of `names` that the job has to LastNAME."""
    last = {f"Last{name}": compile_text(f"{name} ?: Last{name}") for name in names}
    return {**last, **dict.fromkeys(names)}


def build_date_shift(seconds: int) -> Changes:
    """Return changes that move the dates from which a run is timed by `seconds`."""
    return {name: compile_text(f"{name} > 0 ? {name} + {seconds} : {name}") for name in _RUN_DATES}


def build_cool_down(seconds: int) -> Changes:
    """Return changes that keep a job from starting for `seconds`."""
    return {
        "JobCoolDownExpiration": compile_text(f"time() + {seconds}"),
        **_build_increment("NumJobCoolDowns"),
    }


@lru_cache(maxsize=32)
def _increment_hold_count(record: Cell, name: str) -> Cell:
    """Return `record`, a value of NumHoldsByReason, with the count of `name` incremented."""
    text = record.decode(errors="replace") if isinstance(record, bytes) else ""
    counts = {reason: int(count) for reason, count in re.findall(r"(\w+) = (\d{1,9})", text, re.ASCII)}
    counts[name] = counts.get(name, 0) + 1
    return compile_text("[" + ";".join(f"{key}={count}" for key, count in counts.items()) + "]").cell


def build_hold_changes(reason: Change, code: int, subcode: Change = 0) -> Changes:
    name = _HOLD_NAMES.get(code, "Unspecified")

    def update_counts_by_reason(block: Block, mask: Mask) -> Column:
        records = block.get_column("numholdsbyreason")
        return records.replace_values(
            [_increment_hold_count(record, name) for record in records.get_values()]
        )

    return {
        "HoldReason": reason,
        "HoldReasonCode": code,
        "HoldReasonSubCode": subcode,
        "NumHoldsByReason": update_counts_by_reason,
    }


def build_vacate_changes(reason: Change, code: int) -> Changes:
    return {"VacateReason": reason, "VacateReasonCode": code, "VacateReasonSubCode": 0}


HOLD: Changes = {**_build_increment("NumHolds"), **_build_rename_to_last("ReleaseReason")}
RELEASE: Changes = _build_rename_to_last("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
REMOVE = RELEASE
SUSPEND: Changes = {**_build_increment("TotalSuspensions"), "LastSuspensionTime": _NOW}
CONTINUE: Changes = {
    **_build_increment("CumulativeSuspensionTime", _SUSPENDED_SECONDS),
    "LastSuspensionTime": 0,
    SUSPENDED_BY_MACHINE: None,
}
CONNECTION_CHANGES: dict[Event, Changes] = {
    Event.DISCONNECTED: {"JobDisconnectedDate": _NOW, "JobReconnectedDate": None},
    Event.RECONNECTED: {
        "JobDisconnectedDate": None,
        "JobReconnectedDate": _NOW,
        **_build_increment("NumJobReconnects"),
    },
    Event.RECONNECT_FAILED: {},
}

START: Changes = {
    "JobStartDate": compile_text("JobStartDate ?: time()"),
    "InitialWaitDuration": compile_text("InitialWaitDuration ?: (time() - (JobMaterializeDate ?: QDate))"),
    "JobLastStartDate": compile_text("JobCurrentStartDate"),
    "JobCurrentStartDate": _NOW,
    "ShadowBday": _NOW,
    "LastMatchTime": _NOW,
    "CurrentHosts": 1,
    PREFETCHED: None,
    "RemoteUserCpu": 0.0,
    "RemoteSysCpu": 0.0,
    **dict.fromkeys(["VacateReason", "VacateReasonCode", "VacateReasonSubCode"]),
    **dict.fromkeys(["TransferInStarted", "TransferInFinished", "TransferOutStarted"]),
    **_build_increment("NumJobMatches"),
    "NumShadowStarts": compile_text(f"JobUniverse =?= {SCHEDULER} ? undefined : (NumShadowStarts ?: 0) + 1"),
    **_build_increment("JobRunCount"),
}
UNDO_START: Changes = {
    "JobStartDate": compile_text("JobRunCount > 1 ? JobStartDate : undefined"),
    "InitialWaitDuration": compile_text("JobRunCount > 1 ? InitialWaitDuration : undefined"),
    "JobCurrentStartDate": compile_text("JobLastStartDate"),
    **{name: compile_text(f"{name} - 1") for name in ("NumShadowStarts", "JobRunCount")},
    **dict.fromkeys(["JobLastStartDate", "ShadowBday", "RemoteHost", "RemoteSlotID", "RemotePool"]),
    "CurrentHosts": 0,
}
EXECUTE: Changes = {"JobCurrentStartExecutingDate": _NOW, **_build_increment("NumJobStarts")}
END_OF_RUN: Changes = {  # besides those of `run_accounting`
    **CONTINUE,
    **_build_rename_to_last("RemoteHost"),
    "LastRemotePool": compile_text("RemotePool"),
    "RemotePool": None,
    **dict.fromkeys(
        ["ShadowBday", "RemoteSlotID", "CondorScratchDir", "TransferringInput", "TransferringOutput"]
    ),
    **dict.fromkeys(["JobDisconnectedDate", CONNECTION_DETAIL, "TransferQueued"]),
    "CurrentHosts": 0,
}
# HTCondor counts only the exits on a slot, but max_retries would then never run out in other universes.
_EXITS = f"(JobUniverse =?= {SCHEDULER} || JobUniverse =?= {LOCAL}) && JobMaxRetries =?= undefined ? 0 : 1"
EXIT: Changes = {"ExitCode": None, "ExitSignal": None, **_build_increment("NumJobCompletions", f"({_EXITS})")}
COMPLETE: Changes = {"CompletionDate": _NOW}
_NOOP_IS_SIGNALLED = "isInteger(NoopJobExitSignal) && !isInteger(NoopJobExitCode)"
SKIP: Changes = {
    "CompletionDate": _NOW,
    "ExitBySignal": compile_text(_NOOP_IS_SIGNALLED),
    "ExitSignal": compile_text(f"{_NOOP_IS_SIGNALLED} ? NoopJobExitSignal : undefined"),
    "ExitCode": compile_text(
        f"{_NOOP_IS_SIGNALLED} ? undefined : isInteger(NoopJobExitCode) ? NoopJobExitCode : 0"
    ),
}
LOSS: Changes = _build_increment("NumShadowExceptions")
REQUEUE: Changes = {"LastVacateTime": _NOW, **_build_increment("NumVacates")}
