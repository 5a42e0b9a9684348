"""The executor for real processes on this machine.

New runs go to one runner. A runner that has outlived an upgrade is *drained*: it keeps its runs, gets no new
ones, and is shut down after the last.
"""

import glob
import itertools
import logging
import math
import os
import signal as signals
import time
from collections.abc import Callable
from functools import partial

import trio

from pyschedd.classad.ad import Ad
from pyschedd.classad.lazy_ad import to_lowercase_ad
from pyschedd.common.constants import MEMORY_RETRY_ATTRIBUTE, SCHEDULER
from pyschedd.common.rotating_log import append_log_text
from pyschedd.execute.chirp.requests import ChirpHandler
from pyschedd.execute.interface import (
    PREFETCH_LEASE_SECONDS,
    Assignment,
    CheckpointFailureReport,
    DropReport,
    EndReason,
    EndReport,
    Executor,
    PeekError,
    ReportSink,
    StartReport,
    TransferReport,
    UsageReport,
)
from pyschedd.execute.local import orphan_cleanup, runner_launcher
from pyschedd.execute.local.cgroups import CgroupLimits
from pyschedd.execute.local.chirp_relay import ChirpRelay
from pyschedd.execute.local.code_version import compute_code_version
from pyschedd.execute.local.job_payload import PayloadEncoder
from pyschedd.execute.local.message_socket import PROTOCOL_VERSION, Message
from pyschedd.execute.local.runner_session import RunnerSession
from pyschedd.execute.local.starter_options import read_options
from pyschedd.execute.local.switch_user import CHECKPOINT_DIRECTORY
from pyschedd.execute.starter_options import StarterOptions
from pyschedd.settings.settings import Settings
from pyschedd.transfer import statistics_log
from pyschedd.transfer.output_writer import remove_job_state

logger = logging.getLogger(__name__)

_PEEK_TIMEOUT = 10
_SHUTDOWN_TIMEOUT = 5
_RETRY_SECONDS = 1
_OUTDATED_RUNNER_RETRY_SECONDS = 5
_MAX_OFFSET = (1 << 63) - 1
# How a starter's hold reason reports an exception that it has no specific message for.
_UNEXPECTED_ERROR = ": Failed to run the job: "


class LocalExecutor(Executor):
    """`directory`, which is made private, holds the runner's socket and token."""

    def __init__(self, settings: Settings, directory: str, send_report: ReportSink) -> None:
        self._directory = os.path.abspath(directory)
        self._environ = settings.configuration.environ
        self._on_demand_socket = settings.get_text("PYSCHEDD_RUNNER_SOCKET")
        self._options = read_options(settings)
        self._statistics_log = settings.as_subsystem("STARTER").get_text("FILE_TRANSFER_STATS_LOG")
        self._starter_log = settings.get_text("STARTER_LOG")
        self._send_report = send_report
        self._payload_encoder = PayloadEncoder()
        self._session_by_run: dict[int, RunnerSession] = {}  # until forgotten
        self._active_runs: set[int] = set()  # until ended
        self._successors: dict[int, int] = {}  # the prefetched runs, by predecessor
        self._active_session = RunnerSession()  # gets new runs
        self._sessions = {self._active_session}
        self._is_serving = False
        self._has_lost_runner = False
        self._chirp_relay = ChirpRelay(self._send_command)
        self._peek_ids = itertools.count()
        self._pending_peeks: dict[int, tuple[int, trio.MemorySendChannel[Message]]] = {}

    def reconfigure(self, settings: Settings) -> None:
        """Apply `settings` to jobs that start from now on. On ConfigError, nothing changes."""
        self._options = read_options(settings)
        self._statistics_log = settings.as_subsystem("STARTER").get_text("FILE_TRANSFER_STATS_LOG")
        self._starter_log = settings.get_text("STARTER_LOG")

    def set_chirp_handler(self, handler: ChirpHandler) -> None:
        self._chirp_relay.handler = handler

    def accepts_run(self, assignment: Assignment) -> bool:
        return True

    def has_run(self, run: int) -> bool:
        return run in self._session_by_run

    # Commands

    def start_run(self, assignment: Assignment) -> None:
        run, options = assignment.run, self._options
        if run in self._session_by_run:
            return
        timing: Message = {}
        if (predecessor := assignment.predecessor) is not None:
            if predecessor not in self._active_runs or predecessor not in self._active_session.runs:
                self._send_report(DropReport(run))
                return
            self._successors[predecessor] = run
            timing = {"after": predecessor, "deadline": time.monotonic() + PREFETCH_LEASE_SECONDS}
        payload = self._payload_encoder.encode_payload(assignment.job, assignment.slot, options)
        job, slot = to_lowercase_ad(assignment.job), to_lowercase_ad(assignment.slot)
        if job.get("jobuniverse") == SCHEDULER:
            timing["ordered"] = True
        self._add_run(run, self._active_session)
        starter_key = repr(job.get("owner") or ""), options["execute"], options["spool"]
        slot_name = str(slot.get("name") or options["host"])
        self._send_command(
            "start",
            run,
            kind=starter_key,
            limits=_get_cgroup_limits(slot, options, job.get(MEMORY_RETRY_ATTRIBUTE.lower()) is not None),
            place=slot_name,
            work=payload,
            **timing,
        )

    def stop_run(self, run: int, signal: str, grace_seconds: float) -> None:
        if run in self._active_runs and self._session_by_run[run].is_blocked:
            self._session_by_run[run].discard_commands(run)
            self._report_end(EndReport(run, EndReason.STOPPED))
        self._send_command(
            "stop", run, signal=_parse_signal(signal), grace=min(max(float(grace_seconds), 0), 1e9)
        )

    def suspend_run(self, run: int) -> None:
        self._send_command("suspend", run)

    def resume_run(self, run: int) -> None:
        self._send_command("resume", run)

    def revoke_prefetched_runs(self) -> None:
        if self._successors:
            self._active_session.send_command({"op": "revoke"})

    def has_lost_state(self) -> bool:
        return self._has_lost_runner

    def forget_run(self, run: int) -> None:
        if run not in self._active_runs and (session := self._session_by_run.pop(run, None)):
            session.forget_run(run)

    async def peek_file(self, run: int, name: str, offset: int, limit: int) -> tuple[int, bytes]:
        """Raises PeekError."""
        if run not in self._active_runs:
            raise PeekError("the job is not running")
        peek_id = next(self._peek_ids)
        sender, replies = trio.open_memory_channel[Message](math.inf)
        self._pending_peeks[peek_id] = run, sender
        offset, limit = (max(-_MAX_OFFSET, min(number, _MAX_OFFSET)) for number in (offset, limit))
        self._send_command("peek", run, ticket=peek_id, name=name, offset=offset, limit=limit)
        reply: Message = {"error": "reading the job's files timed out"}
        try:
            with trio.move_on_after(_PEEK_TIMEOUT):
                reply = await replies.receive()
        finally:
            del self._pending_peeks[peek_id]
        if "error" in reply:
            raise PeekError(reply["error"])
        return reply["offset"], reply["data"]

    async def shut_down(self) -> None:
        """Runs that have not ended are killed, and reported as lost."""
        sessions = list(self._sessions)
        connected = [session for session in sessions if session.connection and self._is_serving]
        for session in connected:
            session.send_command({"op": "retire"})
        with trio.move_on_after(_SHUTDOWN_TIMEOUT):
            for session in connected:
                await session.disconnected.wait()
        for session in self._sessions.intersection(sessions):
            await self._close_session(session)

    async def prune_spool(self, is_queued: Callable[[int, int], bool]) -> None:
        directory = glob.escape(f"{self._options['spool']}/{CHECKPOINT_DIRECTORY}")
        for path in await trio.to_thread.run_sync(glob.glob, f"{directory}/*/*"):
            cluster, proc, *_ = f"{os.path.basename(path)}.".split(".")
            if not (cluster.isdecimal() and proc.isdecimal() and is_queued(int(cluster), int(proc))):
                await trio.to_thread.run_sync(remove_job_state, path)

    def _add_run(self, run: int, session: RunnerSession) -> None:
        self._session_by_run[run] = session
        self._active_runs.add(run)
        session.runs.add(run)

    def _send_command(self, op: str, run: int, **details: object) -> None:
        if run in self._active_runs:
            self._session_by_run[run].send_command({"op": op, "run": run, **details})

    # Connections to runners

    async def serve(self, *, task_status: trio.TaskStatus[set[int]] = trio.TASK_STATUS_IGNORED) -> None:
        self._is_serving = True
        try:
            async with trio.open_nursery() as nursery:
                for number in orphan_cleanup.list_runner_numbers(self._directory):
                    await self._adopt_runner(number)
                for session in self._sessions - {self._active_session}:
                    nursery.start_soon(self._serve_session, session)
                nursery.start_soon(self._chirp_relay.serve)
                task_status.started(set(self._session_by_run))
                while True:
                    session = self._active_session
                    if not session.connection:
                        await session.wait_for_commands()
                        await self._launch_usable_runner(session)
                    await self._serve_session(session)
        finally:
            self._is_serving = False

    async def _adopt_runner(self, number: int) -> None:
        """Connect to runner `number`, which an earlier daemon left or systemd starts now, or clean it up."""
        directory, execute = (
            orphan_cleanup.get_runner_directory(self._directory, number),
            self._options["execute"],
        )
        session, token = RunnerSession(), orphan_cleanup.read_token(directory)
        for path in filter(
            None, (runner_launcher.get_socket_path(directory), self._get_on_demand_socket(number))
        ):
            if hello := await session.connect_runner(directory, path, execute):
                break
        # A runner that exits because it has no runs removes its token.
        self._has_lost_runner |= bool(token) and token != session.token
        if not hello:
            await trio.to_thread.run_sync(orphan_cleanup.clean_up_runner, directory, execute, token)
            return
        for run in hello["runs"]:
            self._add_run(run, session)
        self._sessions.add(session)
        if not self._active_session.connection and hello.get("code_version") == compute_code_version():
            self._sessions.remove(self._active_session)
            self._active_session = session
        else:
            logger.info("draining the runner in %s, which has %d jobs", directory, len(session.runs))
            session.is_draining = True
            session.shut_down_if_drained()
        # Policy must not be evaluated before these are recorded, since one may be a checkpoint.
        for _ in range(hello.get("report_count", 0)):
            if session.connection and (report := await session.connection.receive_message()):
                self._receive_report(session, report)

    def _get_on_demand_socket(self, number: int) -> str:
        """Return the path at which systemd starts runner `number`, or "" without systemd."""
        return (
            f"{self._on_demand_socket}.{number}"
            if self._on_demand_socket and number > 1
            else self._on_demand_socket
        )

    def _find_free_runner_number(self) -> int | None:
        """Return the lowest number that no runner has, or None if systemd has no socket for it."""
        used = {session.directory for session in self._sessions}
        number = next(
            n
            for n in itertools.count(1)
            if orphan_cleanup.get_runner_directory(self._directory, n) not in used
        )
        lacks_socket = (
            self._on_demand_socket and number > 1 and not os.path.exists(self._get_on_demand_socket(number))
        )
        return None if lacks_socket else number

    async def _wait_for_runner_number(self, session: RunnerSession) -> int:
        # A runner that the daemon started itself would pass the service's sandbox on to jobs.
        while (number := self._find_free_runner_number()) is None:
            if not session.is_blocked:
                logger.warning(
                    "new jobs wait for a draining runner to exit, because no other runner socket is free; "
                    "after an upgrade, run pyschedd service install, systemctl daemon-reload and restart"
                )
            session.is_blocked = True
            await trio.sleep(_RETRY_SECONDS)
        return number

    async def _launch_usable_runner(self, session: RunnerSession) -> None:
        """Start a runner for `session`, whose `connection` stays None if that fails."""
        while (hello := await self._launch_runner(session)) and (
            hello.get("protocol_version", 1) < PROTOCOL_VERSION
        ):
            if not session.is_blocked:
                logger.error("new jobs wait for condor_restart: the installed code is older than the daemon")
            session.is_blocked = True
            await session.release_runner(self._options["execute"])
            await trio.sleep(_OUTDATED_RUNNER_RETRY_SECONDS)
            await session.wait_for_commands()
        session.is_blocked = False

    async def _launch_runner(self, session: RunnerSession) -> Message | None:
        """Start a runner for `session`, and return its hello message, or None on failure."""
        number = await self._wait_for_runner_number(session)
        directory = orphan_cleanup.get_runner_directory(self._directory, number)
        try:
            if path := self._get_on_demand_socket(number):
                if not (hello := await session.connect_runner(directory, path, self._options["execute"])):
                    raise OSError(f"nothing answers at {path}; is pyschedd-runner.socket started?")
            elif not (hello := await session.spawn_runner(directory, self._environ)):
                raise OSError(f"it exited; see {orphan_cleanup.LOG_NAME} there")
        except OSError as error:
            logger.error("cannot start the runner in %s: %s", directory, error)
            await trio.sleep(_RETRY_SECONDS)  # the lost jobs are restarted immediately
            return None
        return hello

    async def _serve_session(self, session: RunnerSession) -> None:
        """Serve `session` until its runner has exited and is cleaned up."""
        try:
            await session.exchange_messages(partial(self._receive_report, session))
            if lost := session.runs & self._active_runs:
                logger.warning("the runner in %s has exited, with %d jobs", session.directory, len(lost))
            await self._close_session(session)
        finally:
            session.disconnected.set()

    def _receive_report(self, session: RunnerSession, message: Message) -> None:
        # A starter of version 0.1.0 imports the ClassAd evaluator on first use, which may follow an
        # upgrade. That is not the job's error, so it is run again instead of being held.
        reason = message.get("attributes", {}).get("HoldReason", "") if session.is_draining else ""
        if _UNEXPECTED_ERROR in reason:
            logger.warning(
                "run %d failed under a draining runner, and is requeued: %s", message["run"], reason
            )
            message |= {"how": EndReason.LOST.value, "attributes": {}}
        self._handle_message(message)

    def _handle_message(self, message: Message) -> None:
        op = message["op"]
        if op == "peeked":
            if pending_peek := self._pending_peeks.get(message["ticket"]):
                pending_peek[1].send_nowait(message)
        elif op == "revoked":
            revoked_runs = set(message["runs"])
            for predecessor in [
                run for run, successor in self._successors.items() if successor in revoked_runs
            ]:
                self._drop_successors(predecessor)
        elif message["run"] not in self._active_runs:
            return  # already reported as lost
        elif op == "ended":
            if any(map(message["attributes"].get, statistics_log.RESULT_ATTRIBUTES)):
                statistics_log.append_results(self._statistics_log, message["attributes"])
            reason, handover = EndReason(message["how"]), (message.get("successor"), message.get("time"))
            self._report_end(EndReport(message["run"], reason, message["attributes"], *handover))
        elif op == "logged":
            suffix = f".{message['slot']}" if message["slot"] else ""
            append_log_text(self._starter_log + suffix, message["text"])
        elif op == "chirp":
            self._chirp_relay.add_request(message)
        elif op == "transferring":
            self._send_report(TransferReport(message["run"], message["output"], message["finished"]))
        elif op == "started":
            self._send_report(StartReport(message["run"], message["attributes"]))
        else:
            report_type = CheckpointFailureReport if message.get("failed") else UsageReport
            self._send_report(report_type(message["run"], message["attributes"]))

    def _drop_successors(self, predecessor: int) -> None:
        if (run := self._successors.pop(predecessor, None)) is not None:
            self._send_report(DropReport(run))
        while run is not None:
            self._active_runs.discard(run)
            if session := self._session_by_run.pop(run, None):
                session.runs.discard(run)
            run = self._successors.pop(run, None)

    def _report_end(self, end_report: EndReport) -> None:
        if end_report.successor is None:
            self._drop_successors(end_report.run)
        self._successors.pop(end_report.run, None)
        self._active_runs.discard(end_report.run)
        self._chirp_relay.forget_run(end_report.run)
        self._send_report(end_report)
        for run, sender in self._pending_peeks.values():
            if run == end_report.run:
                sender.send_nowait({"error": "the job is not running"})

    async def _close_session(self, session: RunnerSession) -> None:
        """Report the runs of `session` as lost, once all of their processes have been killed."""
        if session is self._active_session:
            self._active_session = RunnerSession()
            self._sessions.add(self._active_session)
        lost = sorted(session.runs & self._active_runs)
        self._active_runs.difference_update(lost)
        session.connection = None
        session.outbox.clear()
        await session.clean_up(self._options["execute"])
        self._sessions.discard(session)
        for run in lost:  # A prefetched run may have started.
            self._report_end(EndReport(run, EndReason.LOST, successor=self._successors.get(run)))


def _get_cgroup_limits(slot: Ad, options: StarterOptions, has_memory_retry: bool) -> CgroupLimits:
    def get_slot_integer(name: str) -> int:
        amount = slot.get(name)
        return max(math.ceil(amount), 0) if isinstance(amount, int | float) else 0

    return CgroupLimits(
        get_slot_integer("cpus"),
        get_slot_integer("memory") if options["enforce_memory"] or has_memory_retry else 0,
        options["most_tasks"],
    )


def _parse_signal(name: str) -> int:
    """Return the number of signal `name`. As in HTCondor, an unknown name gives SIGTERM."""
    name = str(name).strip().upper()
    if name.isdecimal():
        return int(name) if int(name) in signals.valid_signals() else int(signals.SIGTERM)
    return int(signals.Signals.__members__.get(f"SIG{name.removeprefix('SIG')}", signals.SIGTERM))
