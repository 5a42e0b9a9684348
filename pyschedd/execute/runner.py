"""The runner: the ancestor of all job processes, which lets them outlive the daemon.

It accesses no job's files. It assigns runs to local starters, forwards commands and reports, and retains each
run's start and end until the daemon forgets the run. The descendants of a dead starter are reparented to the
runner, and are killed before the run's end is reported. A start command with "after" is prefetched: it waits
for that run to exit. One with "ordered" waits until the previous such run has started its program.
"""

import contextlib
import gc
import math
import os
import resource
import selectors
import signal
import socket
import sys
import time
from typing import NamedTuple, NoReturn

from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import RunError
from pyschedd.common.preload import preload_modules
from pyschedd.execute.job_ad import make_memory_limit_error
from pyschedd.execute.local import local_starter, orphan_cleanup, processes
from pyschedd.execute.local.cgroups import Cgroup, CgroupLimits
from pyschedd.execute.local.code_version import compute_code_version
from pyschedd.execute.local.control_channel import INTERRUPT_SIGNAL
from pyschedd.execute.local.message_socket import PROTOCOL_VERSION, Message, MessageSocket
from pyschedd.transfer import file_ops

_TICK_SECONDS = 1.0
_REAP_INTERVAL = 0.005
_PRELOAD_IDLE_SECONDS = 0.05
# Reports wait this long for the other runs that started with theirs to end, so that the daemon wakes once.
_BATCH_SECONDS = 0.012
# A starter has this long beyond a stop's grace period to save the job's files and report.
_STOP_EXTRA_SECONDS = 10.0
# Starters expire, so that they see changes to their user's groups and exit in an idle pool.
_STARTER_LIFETIME = 60.0
# An ordered run that takes longer to start, as on a hung file system, stops delaying the next.
_ORDERED_START_TIMEOUT = 0.5


class StarterKey(NamedTuple):
    """The properties that all the jobs of one local starter share."""

    owner: str
    execute: str
    spool: str
    limits: CgroupLimits


class StarterHandle(MessageSocket):
    """The runner's handle on a local starter, and its connection to it."""

    def __init__(self, connection: socket.socket, pid: int, starter_key: StarterKey, directory: str) -> None:
        super().__init__(connection)
        self.pid = pid
        self.key = starter_key
        self.directory = directory
        self.expiry_time = time.monotonic() + _STARTER_LIFETIME
        self.cgroup: Cgroup | None = None
        self.run: int | None = None
        self.slot_name = ""
        self.stop_deadline = math.inf


class Runner:
    """`directory` has the token file. It is None under systemd, where the daemon maintains that file."""

    def __init__(
        self, listener: socket.socket, directory: str | None, token: str, cgroup: Cgroup | None
    ) -> None:
        self._cgroup = cgroup
        self._listener = listener
        self._directory = directory
        self._token = token
        self._code_version = compute_code_version()
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ)
        self._daemon: MessageSocket | None = None
        self._starters: set[StarterHandle] = set()
        self._idle_starters: list[StarterHandle] = []
        self._busy_starters: dict[int, StarterHandle] = {}
        self._dead_starters: list[StarterHandle] = []
        self._retained_reports: dict[int, list[Message]] = {}
        self._prefetched_commands: dict[int, Message] = {}  # by predecessor
        self._prefetched_runs: set[int] = set()
        self._ordered_commands: dict[int, Message] = {}  # not yet started, by run
        self._starting_ordered_run = -1
        self._ordered_start_deadline = 0.0
        self._unflushed: set[MessageSocket] = set()
        self._batch_runs: set[int] = set()  # started since `_batch_deadline` was set, and not ended
        self._batch_deadline = 0.0
        self._starter_count = 0
        self._is_shutting_down = False
        self._has_preloaded = False
        # The runner needs a descriptor for each starter. Jobs get the original limit.
        self._file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._file_limits[1],) * 2)

    def serve(self) -> None:
        self._accept_daemon()
        next_tick_time = time.monotonic() + _TICK_SECONDS
        while not self._is_shutting_down and (self._daemon or self._retained_reports):
            timeout = _REAP_INTERVAL if self._dead_starters else _TICK_SECONDS
            if (batch_seconds := self._batch_deadline - time.monotonic()) <= 0:
                self._batch_runs.clear()
            self._flush_sockets()
            if self._batch_runs and self._daemon in self._unflushed:
                timeout = min(timeout, batch_seconds)
            events = self._selector.select(
                timeout if self._has_preloaded else min(timeout, _PRELOAD_IDLE_SECONDS)
            )
            for key, _ in events:
                self._handle_ready_socket(key.data)
            if not events and self._daemon not in self._unflushed:
                self._finish_preloading()
            if (now := time.monotonic()) >= next_tick_time:
                self._check_deadlines(now)
                next_tick_time = now + _TICK_SECONDS
            if self._dead_starters:
                self._reap_orphans()
            self._start_ordered_runs()
        if self._daemon:
            self._daemon.flush_messages()
        for starter in list(self._starters):
            self._kill_starter(starter)
        while not self._reap_orphans():
            time.sleep(_REAP_INTERVAL)
        if self._directory and self._is_token_current(self._directory):
            orphan_cleanup.remove_runner_files(self._directory)

    def _finish_preloading(self) -> None:
        """Load the modules that few jobs need. The first job has not waited for them."""
        if not self._has_preloaded:
            self._has_preloaded = True
            preload_modules()
            gc.freeze()  # so that starters keep sharing these pages

    def _is_token_current(self, directory: str) -> bool:
        try:
            return orphan_cleanup.read_token(directory) == self._token
        except OSError:
            return True

    def _check_deadlines(self, now: float) -> None:
        self._is_shutting_down |= self._directory is not None and not self._is_token_current(self._directory)
        for starter in list(self._starters):
            if now > (starter.expiry_time if starter.run is None else starter.stop_deadline):
                self._kill_starter(starter)
            elif starter.stop_deadline < math.inf:
                # the previous signal may have arrived just before the blocking call
                os.kill(starter.pid, INTERRUPT_SIGNAL)

    # Sockets

    def _register_socket(self, peer: MessageSocket) -> None:
        peer.socket.setblocking(False)
        self._selector.register(peer.socket, selectors.EVENT_READ, peer)

    def _close_socket(self, peer: MessageSocket) -> None:
        self._unflushed.discard(peer)
        self._selector.unregister(peer.socket)
        peer.socket.close()

    def _enqueue_message(self, peer: MessageSocket | None, message: Message) -> None:
        if peer:
            peer.enqueue_message(message)
            self._unflushed.add(peer)

    def _flush_sockets(self) -> None:
        self._unflushed = {peer for peer in self._unflushed if not self._flush_socket(peer)}

    def _flush_socket(self, peer: MessageSocket) -> bool:
        is_delayed = peer is self._daemon and bool(self._batch_runs)
        is_full = not (is_delayed or peer.flush_messages())
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if is_full else 0)
        self._selector.modify(peer.socket, events, peer)
        return not (is_delayed or is_full)

    def _handle_ready_socket(self, peer: MessageSocket | None) -> None:
        if peer is None:
            self._accept_daemon()
        elif peer is self._daemon:
            for command in peer.receive_messages():
                self._handle_command(command)
            if not peer.is_open:
                self._disconnect_daemon()
        elif isinstance(peer, StarterHandle) and peer in self._starters:
            for report in peer.receive_messages():
                self._handle_report(peer, report)
            if not peer.is_open:
                self._kill_starter(peer)

    def _disconnect_daemon(self) -> None:
        if self._daemon:
            self._close_socket(self._daemon)
        self._daemon = None
        self._prefetched_commands.clear()
        self._prefetched_runs.clear()

    def _accept_daemon(self) -> None:
        self._disconnect_daemon()
        self._daemon = MessageSocket(self._listener.accept()[0])
        self._register_socket(self._daemon)
        identity = {
            "token": self._token,
            "code_version": self._code_version,
            "protocol_version": PROTOCOL_VERSION,
        }
        reports = [report for reports in self._retained_reports.values() for report in reports]
        hello = {"op": "hello", "runs": list(self._retained_reports), "report_count": len(reports)}
        for message in (hello | identity, *reports):
            self._enqueue_message(self._daemon, message)

    # Commands and reports

    def _handle_command(self, command: Message) -> None:
        op, run = command["op"], command.get("run", -1)
        if op != "start" and run in self._ordered_commands:  # Only a starter can apply the command.
            self._start_run(self._ordered_commands.pop(run))
        if op == "retire":
            self._is_shutting_down = True
        elif op == "revoke":
            self._enqueue_message(self._daemon, {"op": "revoked", "runs": list(self._prefetched_runs)})
            self._prefetched_commands.clear()
            self._prefetched_runs.clear()
            self._batch_runs.clear()
        elif op == "start" and "after" in command:
            after = command["after"]
            if (
                after in self._busy_starters
                or after in self._prefetched_runs
                or after in self._ordered_commands
            ):
                self._prefetched_commands[after] = command
                self._prefetched_runs.add(run)
        elif op == "start" and "ordered" in command and run not in self._retained_reports:
            self._retained_reports[run], self._ordered_commands[run] = [], command
        elif op == "start" and run not in self._retained_reports:
            self._start_run(command)
        elif op == "forget" and run not in self._busy_starters:
            self._retained_reports.pop(run, None)
        elif (
            op in ("stop", "suspend", "resume", "peek", "chirp_reply")
            and (starter := self._busy_starters.get(run)) in self._starters
        ):
            assert starter is not None
            self._enqueue_message(starter, command)
            if op == "stop":
                starter.stop_deadline = min(
                    starter.stop_deadline, time.monotonic() + command["grace"] + _STOP_EXTRA_SECONDS
                )
                starter.flush_messages()
                os.kill(starter.pid, INTERRUPT_SIGNAL)

    def _start_ordered_runs(self) -> None:
        """Start the next ordered run if the previous one has reported its start or end, or timed out."""
        while self._ordered_commands and (
            self._retained_reports.get(self._starting_ordered_run) != []
            or time.monotonic() >= self._ordered_start_deadline
        ):
            self._starting_ordered_run = next(iter(self._ordered_commands))
            self._ordered_start_deadline = time.monotonic() + _ORDERED_START_TIMEOUT
            self._start_run(self._ordered_commands.pop(self._starting_ordered_run))

    def _start_run(self, command: Message) -> None:
        run, limits = command["run"], CgroupLimits(*command["limits"]) if self._cgroup else CgroupLimits()
        starter_key = StarterKey._make([*command["kind"], limits])
        self._retained_reports[run] = []
        starter = next(
            (starter for starter in reversed(self._idle_starters) if starter.key == starter_key), None
        )
        if starter:
            self._idle_starters.remove(starter)
        try:
            starter = starter or self._spawn_starter(starter_key)
        except OSError as error:
            reason = f"Failed to create a process for the job: (errno={error.errno}: '{error.strerror}')"
            failure = RunError(HoldCode.CREATE_PROCESS, error.errno, reason)
            self._retain_report(
                {"op": "ended", "run": run, "how": "failed", "attributes": failure.attributes}
            )
            return
        starter.run, starter.slot_name = run, command["place"]
        self._busy_starters[run] = starter
        # A prefetched run joins its predecessor's batch, or a chain could delay reports indefinitely.
        now = time.monotonic()
        if not self._batch_runs and ("after" not in command or now >= self._batch_deadline):
            self._batch_deadline = now + _BATCH_SECONDS
        self._batch_runs.add(run)
        self._enqueue_message(starter, command)

    def _handle_report(self, starter: StarterHandle, report: Message) -> None:
        if report["op"] not in ("started", "checkpointed", "ended"):
            self._enqueue_message(self._daemon, report)
            return
        if report["op"] != "ended":
            self._retain_report(report)
            return
        now, successor = time.monotonic(), self._prefetched_commands.get(report["run"])
        starter.run, starter.stop_deadline = None, math.inf
        self._idle_starters.append(starter)
        if not report["reusable"] or now > starter.expiry_time:
            self._kill_starter(starter)
        if successor and report["how"] == "exited" and now < successor["deadline"]:
            del self._prefetched_commands[report["run"]]
            self._prefetched_runs.remove(successor["run"])
            self._retain_report(report | {"successor": successor["run"], "time": time.time()})
            self._start_run(successor)
        else:
            self._retain_report(report)

    def _retain_report(self, report: Message) -> None:
        reports = self._retained_reports[report["run"]]
        if reports and reports[-1]["op"] == report["op"]:
            reports.pop()  # A new daemon needs only the last checkpoint.
        reports.append(report)
        if report["op"] == "ended":
            self._busy_starters.pop(report["run"], None)
            self._batch_runs.discard(report["run"])
            self._drop_successors(report["run"])
        self._enqueue_message(self._daemon, report)

    def _drop_successors(self, run: int) -> None:
        while command := self._prefetched_commands.pop(run, None):
            self._prefetched_runs.remove(run := command["run"])

    # Local starters

    def _spawn_starter(self, starter_key: StarterKey) -> StarterHandle:
        if self._starter_count:
            self._finish_preloading()
        self._starter_count += 1
        directory = f"{orphan_cleanup.get_slot_prefix(starter_key.execute, self._token)}{self._starter_count}"
        runner_socket, starter_socket = socket.socketpair()
        with starter_socket:
            pid = os.fork()
            if pid == 0:
                _run_starter_process(starter_socket, directory, self._token, self._file_limits)
        starter = StarterHandle(runner_socket, pid, starter_key, directory)
        if not self._has_preloaded:
            starter.expiry_time = 0  # It runs one job, and preloads by itself if that job is not short.
        self._register_socket(starter)
        self._starters.add(starter)
        try:
            if self._cgroup:  # The starter creates no process before it receives a command.
                starter.cgroup = self._cgroup.move_to_new_child(
                    pid, f"starter-{self._starter_count}", starter_key.limits
                )
        except OSError:
            self._kill_starter(starter)
            raise
        return starter

    def _kill_starter(self, starter: StarterHandle) -> None:
        if starter in self._starters:
            self._starters.remove(starter)
            if starter in self._idle_starters:
                self._idle_starters.remove(starter)
            os.kill(starter.pid, signal.SIGKILL)  # not yet reaped, so the pid is still its own
            if starter.cgroup:
                starter.cgroup.kill_processes()
            self._close_socket(starter)
            self._dead_starters.append(starter)

    def _reap_orphans(self) -> bool:
        """Kill every descendant that is not below a live starter. Return True once there is none."""
        runner_pid = os.getpid()
        orphans = processes.find_descendants([runner_pid], {starter.pid for starter in self._starters})
        for orphan in orphans:
            processes.send_signal(orphan, signal.SIGKILL)
            if orphan.parent_pid == runner_pid:
                os.waitpid(orphan.pid, os.WNOHANG)
        if orphans:
            return False
        for starter in self._dead_starters:
            file_ops.remove_tree(starter.directory)
            if starter.run is not None:
                self._retain_report({"op": "ended", "run": starter.run, **_infer_end_report(starter)})
            if starter.cgroup:
                starter.cgroup.remove()
        self._dead_starters.clear()
        return True


def _infer_end_report(starter: StarterHandle) -> Message:
    """Return how the run of `starter` ended, if the starter died without reporting it."""
    if starter.stop_deadline < math.inf:
        return {"how": "stopped", "attributes": {}}
    if starter.cgroup and (used := starter.cgroup.get_exceeded_limit_megabytes()):
        failure = make_memory_limit_error(starter.slot_name, starter.key.limits.megabytes, used)
        return {"how": "failed", "attributes": failure.attributes}
    return {"how": "lost", "attributes": {}}


def _run_starter_process(
    connection: socket.socket, directory: str, token: str, limits: tuple[int, int]
) -> NoReturn:
    try:
        os.closerange(3, connection.fileno())
        os.closerange(connection.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        local_starter.serve_jobs(connection, directory, token)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)


def main(directory: str | None, token: str, cgroup: Cgroup | None = None) -> None:
    """Standard input is the listening socket, on which the daemon is already waiting."""
    listener = socket.socket(fileno=os.dup(0))
    listener.setblocking(True)
    with open(os.devnull) as null_file:
        os.dup2(null_file.fileno(), 0)
    # Jobs would inherit what the daemon happened to block or ignore. Popen resets the last two.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for signal_number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        with contextlib.suppress(OSError):
            signal.signal(signal_number, signal.SIG_DFL)
    # A new starter must not be killed by an interrupt signal that arrives before its handler is installed.
    signal.signal(INTERRUPT_SIGNAL, lambda *_: None)
    processes.become_subreaper()
    if os.geteuid() == 0:  # A starter may lose access to the modules when it switches to its user.
        preload_modules()
    else:
        preload_modules(("pyschedd.execute.",))
    Runner(listener, directory, token, cgroup).serve()
