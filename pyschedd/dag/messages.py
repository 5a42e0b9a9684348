"""The events and commands of the state machine. A `code` is an exit code, or a negated signal number."""

import enum
from dataclasses import dataclass

from pyschedd.dag.graph import Node
from pyschedd.eventlog.reader import LoggedEvent

# HTCondor's codes for jobs that never exited, as POST scripts receive them
NOT_SUBMITTED, ABORTED, SKIPPED = -1001, -1002, -1004
LIMIT_REMOVE_REASON = "DAG Limit: Max number of submitted nodes was reached."


class JobState(enum.Enum):
    IDLE = "idle"
    RUNNING = "running"
    HELD = "held"


@dataclass(slots=True)
class ScriptEnded:
    node: Node
    kind: str
    code: int


@dataclass(slots=True)
class NodeSubmitted:
    """The node's jobs were submitted. `size` is 0 for a node without jobs, such as a NOOP."""

    node: Node
    cluster: int
    size: int


@dataclass(slots=True)
class SubmitRolledBack:
    """The node's jobs did not reach the queue, and must be submitted again."""

    node: Node


@dataclass(slots=True)
class SubmitFailed:
    node: Node


@dataclass(slots=True)
class Provisioned:
    """The PROVISIONER node has reported that the other nodes may start."""

    node: Node


@dataclass(slots=True)
class JobChanged:
    cluster: int
    proc: int
    state: JobState
    log_event: LoggedEvent | None = None


@dataclass(slots=True)
class JobEnded:
    """A job has left the queue. If `is_withdrawn`, its node has not failed and is submitted again."""

    cluster: int
    proc: int
    code: int
    log_event: LoggedEvent | None = None
    is_withdrawn: bool = False


@dataclass(slots=True)
class DagRemoved:
    """The DAGMan job was removed."""


InternalEvent = ScriptEnded | NodeSubmitted | SubmitRolledBack | SubmitFailed | Provisioned
Event = InternalEvent | JobChanged | JobEnded | DagRemoved


@dataclass(slots=True)
class RunScript:
    node: Node
    kind: str


@dataclass(slots=True)
class SubmitNode:
    node: Node


@dataclass(slots=True)
class RemoveCluster:
    cluster: int
    reason: str


@dataclass(slots=True)
class AbortRunningWork:
    """Terminate every script and job, except the jobs of SERVICE nodes if `keeps_services`."""

    keeps_services: bool = False


@dataclass(slots=True)
class WriteSavePoint:
    node: Node


@dataclass(slots=True)
class WriteRescue:
    pass


@dataclass(slots=True)
class Exit:
    status: int


Command = RunScript | SubmitNode | RemoveCluster | AbortRunningWork | WriteRescue | WriteSavePoint | Exit
