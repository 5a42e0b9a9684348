"""The process behind condor_master, which starts a pool's daemon, and restarts it after a crash."""

import fcntl
import logging
import math
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pyschedd.common.daemon_launcher import start_daemon
from pyschedd.common.errors import PyscheddError
from pyschedd.common.master_control import MASTER_LOCK_NAME, MASTER_SOCKET_NAME
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.common.pool_paths import ShortSocketPath
from pyschedd_storage.locking import is_stale

logger = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
_POLL_SECONDS = 1  # for the deletion of the pool's directory, and for timers
_MAX_BACKOFF_SECONDS = 60
_STABLE_SECONDS = 300  # A daemon that ran for this long resets the backoff.


@contextmanager
def lock_master(directory: str) -> Iterator[int]:
    """Hold the master's lock in `directory`, and yield its descriptor. Record the id and exit status."""
    with open(f"{directory}/{MASTER_LOCK_NAME}", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PyscheddError(f"a condor_master is already running in {directory}") from None
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        exit_status = 1
        try:
            yield lock.fileno()
            exit_status = 0
        finally:
            print(exit_status, file=lock)


class Supervisor:
    """Supervises the daemon of `pool_directory`. `lock` is the descriptor from `lock_master`."""

    def __init__(self, pool_directory: PoolDirectory, lock: int) -> None:
        self._pool_directory = pool_directory
        self._lock = lock
        self._daemon: subprocess.Popen[bytes] | None = None
        self._next_start_time = math.inf  # monotonic
        self._last_start_time = 0.0
        self._failure_count = 0
        self._is_exiting = False

    def run(self, notify_ready: Callable[[], None], run_seconds: float) -> None:
        """Start the daemon, call `notify_ready`, and supervise until told to exit or `run_seconds` pass."""
        stop_time = time.monotonic() + run_seconds
        with self._open_command_socket() as commands, _open_signal_socket() as signals:
            self._start_daemon()
            notify_ready()
            while self._daemon or not self._is_exiting:
                readable, _, _ = select.select([commands, signals], [], [], _POLL_SECONDS)
                if commands in readable:
                    self._handle_command(commands.recv(64))
                if signals in readable:
                    self._handle_signal(signals.recv(1)[0])
                if not self._is_exiting and (time.monotonic() >= stop_time or self._is_pool_deleted()):
                    self._handle_signal(signal.SIGTERM)
                self._reap_daemon()
                if not (self._daemon or self._is_exiting) and time.monotonic() >= self._next_start_time:
                    self._restart_daemon()

    def _open_command_socket(self) -> socket.socket:
        receiver = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        os.fchmod(receiver.fileno(), 0o600)  # bind gives the file this mode.
        with ShortSocketPath(f"{self._pool_directory.path}/{MASTER_SOCKET_NAME}") as address:
            with suppress(FileNotFoundError):
                os.unlink(address)
            receiver.bind(address)
        return receiver

    def _is_pool_deleted(self) -> bool:
        return is_stale(f"{self._pool_directory.path}/{MASTER_LOCK_NAME}", self._lock)

    def _handle_command(self, command: bytes) -> None:
        logger.info("received the command %s", command.decode(errors="replace"))
        self._next_start_time = 0 if command == b"on" else math.inf
        self._is_exiting |= command == b"exit"
        if command == b"terminate" and self._daemon:
            self._daemon.terminate()

    def _handle_signal(self, signal_number: int) -> None:
        if signal_number == signal.SIGCHLD:
            return
        logger.info("received %s", signal.Signals(signal_number).name)
        self._is_exiting |= signal_number in _STOP_SIGNALS
        if self._daemon:
            self._daemon.send_signal(signal_number)

    def _start_daemon(self) -> None:
        self._next_start_time, self._last_start_time = math.inf, time.monotonic()
        self._daemon = start_daemon(self._pool_directory, (), "attached")
        logger.info("started the daemon, pid %d", self._daemon.pid)

    def _restart_daemon(self) -> None:
        try:
            self._start_daemon()
        except (PyscheddError, OSError) as error:
            logger.error("cannot start the daemon: %s", error)
            self._schedule_restart()

    def _reap_daemon(self) -> None:
        if not self._daemon or self._daemon.poll() is None:
            return
        with self._daemon as daemon:  # closes its pipes
            self._daemon = None
        logger.info("the daemon, pid %d, exited with status %d", daemon.pid, daemon.returncode)
        if daemon.returncode:
            self._schedule_restart()

    def _schedule_restart(self) -> None:
        """Restart at once after a first failure, and with exponential backoff after repeated ones."""
        now = time.monotonic()
        if now - self._last_start_time > _STABLE_SECONDS:
            self._failure_count = 0
        self._next_start_time = now + min(2**self._failure_count - 1, _MAX_BACKOFF_SECONDS)
        self._failure_count += 1


@contextmanager
def _open_signal_socket() -> Iterator[socket.socket]:
    """Yield a socket that receives the number of each signal as one byte."""
    receiver, sender = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    with receiver, sender:
        signal.set_wakeup_fd(sender.fileno())
        for signal_number in (*_STOP_SIGNALS, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(signal_number, lambda *_: None)
        try:
            yield receiver
        finally:
            signal.set_wakeup_fd(-1)
