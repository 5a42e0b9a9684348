"""Node states and the ready queue."""

import enum
import heapq
from dataclasses import dataclass, field

from pyschedd.dag.graph import Node
from pyschedd.dag.messages import JobState


class NodeState(enum.IntEnum):
    """The state of a node, with HTCondor's numbers and names, which appear in the node status file."""

    NOT_READY = 0
    READY = 1
    PRERUN = 2
    SUBMITTED = 3
    POSTRUN = 4
    DONE = 5
    ERROR = 6
    FUTILE = 7


class DagStatus(enum.IntEnum):
    """The values of the DAG_Status attribute."""

    OK = 0
    ERROR = 1
    NODE_FAILED = 2
    ABORT = 3
    RM = 4
    HALTED = 6


@dataclass(slots=True)
class NodeAttempt:
    """One attempt to run a node.

    `job_exit_code` is that of the first failed job once more than the tolerated number have failed, and
    `result` that of the node.
    """

    pre_exit_code: int = -1
    cluster: int = -1
    job_count: int = 0
    job_exit_code: int = 0
    result: int = 0
    held_count: int = 0
    failed_count: int = 0
    error: str = ""
    active_jobs: dict[int, JobState] = field(default_factory=dict)
    exit_codes: dict[int, int] = field(default_factory=dict)

    @property
    def has_no_events(self) -> bool:
        return not self.active_jobs and not self.exit_codes


@dataclass(slots=True)
class NodeProgress:
    """The runtime state of a node. `version` is incremented on each state change."""

    node: Node
    pending_parent_count: int
    state: NodeState = NodeState.NOT_READY
    version: int = 0
    retries: int = 0
    is_submitted_held: bool = False
    attempt: NodeAttempt = field(default_factory=NodeAttempt)


class ReadyQueue:
    """A queue of nodes ordered by priority, then by rank. An entry is dropped if its node changes state."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, int, NodeProgress]] = []

    def push(self, progress: NodeProgress, rank: int) -> None:
        heapq.heappush(self._heap, (-progress.node.priority, rank, progress.version, progress))

    def pop(self) -> tuple[NodeProgress, int] | None:
        while self._heap:
            _, rank, version, progress = heapq.heappop(self._heap)
            if version == progress.version:
                return progress, rank
        return None
