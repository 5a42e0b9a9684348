"""The interface between the daemon and an executor: commands and reports.

A *run* is one attempt at one job, identified by a number that is never reused. Commands return immediately
and are idempotent: after a restart the daemon repeats each one that the queue implies. Every started run
yields exactly one `EndReport`, which is repeated to each new daemon until one of them calls `forget_run`.

A *prefetched* run has a `predecessor`, whose slot it takes. It starts only if the predecessor's `EndReport`
names it as the `successor`, within PREFETCH_LEASE_SECONDS of its `start_run`. Otherwise it never starts.
"""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import trio

from pyschedd.common.errors import PyscheddError
from pyschedd.execute.chirp.requests import ChirpHandler
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Cell

PREFETCH_LEASE_SECONDS = 1


class PeekError(PyscheddError):
    """The run is not running, or the file is missing or does not belong to the job."""


@dataclass(slots=True)
class Assignment:
    """A job and its matched slot, with attribute names in original case and `$$()` expanded."""

    run: int
    job: Mapping[str, Cell]
    slot: Mapping[str, Cell]  # empty in the local and scheduler universes
    predecessor: int | None = None  # Only the local executor supports this.


@dataclass(slots=True)
class StartReport:
    """The job's own program is running."""

    run: int
    attributes: dict[str, Cell] = field(default_factory=dict)


@dataclass(slots=True)
class TransferReport:
    """File transfer began or finished. Jobs that transfer nothing never report it."""

    run: int
    is_output: bool
    is_finished: bool


@dataclass(slots=True)
class TransferQueueReport:
    """A file transfer is waiting in the transfer queue, or has started after `queued_seconds` in it."""

    run: int
    is_output: bool
    queued_seconds: int | None = None


@dataclass(slots=True)
class UsageReport:
    """Current resource usage, as job attributes: RemoteUserCpu, ResidentSetSize, DiskUsage and so on."""

    run: int
    attributes: dict[str, Cell]


@dataclass(slots=True)
class CheckpointFailureReport(UsageReport):
    """An upload to checkpoint_destination failed, and the run goes on. The attributes have the cause."""


@dataclass(slots=True)
class SuspensionReport:
    """The machine has suspended or resumed the run without a command from the daemon."""

    run: int
    is_suspended: bool


class ConnectionState(enum.Enum):
    DISCONNECTED = "broken"
    RECONNECTED = "restored"
    RECONNECT_FAILED = "given up"  # `EndReport` follows


@dataclass(slots=True)
class ConnectionReport:
    """The state of the connection to a run on another machine has changed."""

    run: int
    state: ConnectionState
    detail: str  # the cause, or the starter's address after reconnection


class EndReason(enum.Enum):
    EXITED = "exited"  # the job exited: see ExitBySignal, and ExitCode or ExitSignal
    STOPPED = "stopped"  # after `stop_run`
    FAILED = "failed"  # HoldReason, HoldReasonCode and HoldReasonSubCode say why
    LOST = "lost"  # the runner or the machine was lost


@dataclass(slots=True)
class EndReport:
    """All processes of the run have exited, and its outputs are complete."""

    run: int
    reason: EndReason
    attributes: dict[str, Cell] = field(default_factory=dict)
    successor: int | None = None  # the prefetched run that has taken the slot
    handover_time: float | None = None  # when it did, if known


@dataclass(slots=True)
class DropReport:
    """The prefetched run will not start, and nor will those behind it."""

    run: int


Report = (
    StartReport
    | TransferReport
    | TransferQueueReport
    | UsageReport
    | SuspensionReport
    | ConnectionReport
    | EndReport
    | DropReport
)
# Each executor is constructed with a sink, and calls it in trio's thread.
type ReportSink = Callable[[Report], None]


class Executor(Protocol):
    async def serve(self, *, task_status: trio.TaskStatus[set[int]]) -> None:
        """Run until cancelled, which leaves jobs running.

        `task_status` receives the runs that already exist.
        """

    def reconfigure(self, settings: Settings) -> None:
        """Apply `settings` to the runs that start from now on."""

    def set_chirp_handler(self, handler: ChirpHandler) -> None:
        """Send jobs' requests for their ads and event logs to `handler`. Call it before `serve`."""
        return  # An executor that runs no programs gets no requests.

    def accepts_run(self, assignment: Assignment) -> bool:
        """Return whether `assignment` may be passed to `start_run`."""

    def has_run(self, run: int) -> bool:
        """Return whether commands for `run` belong to this executor."""

    def start_run(self, assignment: Assignment) -> None: ...

    def stop_run(self, run: int, signal: str, grace_seconds: float) -> None:
        """Send `signal` ("SIGTERM", or a number), and kill the remaining processes after `grace_seconds`."""

    def suspend_run(self, run: int) -> None: ...

    def resume_run(self, run: int) -> None: ...

    def revoke_prefetched_runs(self) -> None:
        """Drop the prefetched runs that have not started."""
        return

    def has_lost_state(self) -> bool:
        """Return whether runs may have started that are missing from the result of `serve`."""
        return False

    def forget_run(self, run: int) -> None:
        """Discard the record of `run`, whose end has been committed to disk."""

    async def prune_spool(self, is_queued: Callable[[int, int], bool]) -> None:
        """Remove the checkpoint files of each job for which `is_queued(cluster, proc)` is false."""

    async def shut_down(self) -> None:
        """Terminate every process, because the pool is stopping."""

    async def peek_file(self, run: int, name: str, offset: int, limit: int) -> tuple[int, bytes]:
        """Read a running job's "stdout", "stderr" or sandbox file; a negative offset counts from the end.

        Returns the offset of the bytes, and the bytes.
        """
