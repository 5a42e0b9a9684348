"""The kinds of origin, and the attributes that the daemon sets without a provenance record."""

import re
from functools import lru_cache
from typing import NamedTuple


class Origin(NamedTuple):
    """The source of the value of an attribute, or of one of its clauses.

        kind            location       name
        "submit"        file:line      the submit command
        "command line"                 the submit command, as an argument of condor_submit
        "stdin", "python", "dag"       the submit command, from standard input, a program or DAGMan
        "knob"          file:line      the knob
        "default"                      the command or knob that would change it, if any
        "client"                       (a client that reports no origins)
        "transform"     file:line      the transform's knob
        "edit"                         the user, who made the edit at `time`
        "daemon"                       the attribute's purpose
        "joined"                       (Requirements as submitted, whose clauses have several origins)
        "forgotten"                    (a change whose record has been pruned)

    `source` is the attribute that a transform copied. `is_full_replacement` means that the old value was not
    used.
    """

    kind: str
    location: str = ""
    name: str = ""
    time: int = 0
    source: str = ""
    is_full_replacement: bool = False


_PURPOSES = {
    "to identify the job": "ClusterId|ProcId|GlobalJobId|MyType|TotalSubmitProcs",
    "to the user who submitted the job": "Owner|User|OsUser",
    "to the time of submission": "QDate",
    "as the job changed state": "JobStatus|LastJobStatus|EnteredCurrentStatus|CompletionDate",
    "when the job was held": "HoldReason(Code|SubCode)?|NumHolds(ByReason)?|LastReleaseReason",
    "when the job's hold ended": "ReleaseReason|LastHoldReason(Code|SubCode)?",
    "when the job was removed": "RemoveReason",
    "as the job was suspended or continued": r"(Suspend|Continue)Reason|\w+Suspension(s|Time)",
    "when the job was made to leave its slot": (
        "VacateReason(Code|SubCode)?|LastVacateTime|NumVacates|NumShadowExceptions"
    ),
    "as contact with the job's machine was lost or regained": "Job(Dis|Re)connectedDate|NumJobReconnects",
    "when the job matched no slot": "LastRejMatch(Reason|Time)",
    "from the slot that the job matched": (
        r"(Last)?Remote(Host|Pool)|RemoteSlotID|StartdIpAddr|LastMatchTime|NumJobMatches|CurrentHosts"
        r"|\w+Provisioned|ProvisionedResources|Assigned\w+|MachineAttr\w+\d|MATCH_\w+"
    ),
    "when the job started": (
        "Job(Current|Last)?StartDate|JobCurrentStartExecutingDate|ShadowBday|Num(Job|Shadow)Starts"
        "|JobRunCount|CondorScratchDir|InitialWaitDuration"
    ),
    "as the job's files were transferred": (
        r"Transferring(In|Out)put|Bytes(Sent|Recvd)|JobCurrent\w+Transfer\w+Date|TransferQueued"
        r"|Transfer(In|Out)(Queued|Started|Finished)"
    ),
    "from the phases of the job's last run": "Activation(Setup|Execution|Teardown)?Duration",
    "when the job was materialized": "JobMaterializeDate",
    "to identify the job's set": "JobSetId",
    "when the job saved a checkpoint": "CheckpointNumber|(New|JobLast)CheckpointTime",
    "when a checkpoint's upload failed": "NumCheckpointFailures|LastCheckpointFailure(Reason|Time)",
    "to a number as it was before any rounding": r"\w+_RAW",
    "from what the job has used": (
        "ImageSize|ResidentSetSize|(Cpus|Disk|Memory)Usage|(Cumulative)?Remote(User|Sys)Cpu"
        "|(Last)?RemoteWallClockTime|CumulativeSlotTime|Committed(Slot)?Time"
    ),
    "when the job failed and began a cool-down": "JobCoolDownExpiration|NumJobCoolDowns",
    "when the job exited": "Exit(Code|Signal|BySignal|Status|Reason)|JobCoreDumped|NumJobCompletions",
}
_PATTERNS = {purpose: re.compile(names, re.IGNORECASE) for purpose, names in _PURPOSES.items()}

# Attributes that no client or transform may set
IDENTITY_ATTRIBUTES = frozenset(
    ["clusterid", "procid", "globaljobid", "owner", "user", "osuser", "totalsubmitprocs"]
)
OVERRIDDEN_ATTRIBUTES = IDENTITY_ATTRIBUTES | {
    "qdate",
    "enteredcurrentstatus",
}  # the client's values are ignored


@lru_cache(maxsize=4096)
def get_daemon_purpose(name: str) -> str:
    """Return why the daemon sets attribute `name`, or "" if it does not."""
    return next((purpose for purpose, names in _PATTERNS.items() if names.fullmatch(name)), "")
