"""Detects that the nodes log cannot be written, since DAGMan would otherwise wait for its events forever."""

import contextlib
import math
import os
import time
from collections.abc import Callable

from pyschedd.client.pending_events import get_pending_write_error
from pyschedd.common.errors import NoDaemonError, RefusedError
from pyschedd.dag.nodes_log import LogWriteError
from pyschedd.dag.schedd_client import ScheddClient

DIRECTORY_TIMEOUT = 3600.0
_POLLS_PER_TIMEOUT = 4
_MIN_POLL_INTERVAL = 0.25
_DIRECTORY_POLL_INTERVAL = 1.0


class LogMonitor:
    """`timeout` is how many seconds the daemon's writes to `path` may keep failing."""

    def __init__(
        self, path: str, timeout: float, schedd: ScheddClient, log_message: Callable[[str], None]
    ) -> None:
        self._path = path
        self._timeout = timeout
        self._schedd = schedd
        self._log_message = log_message
        self._poll_interval = max(timeout / _POLLS_PER_TIMEOUT, _MIN_POLL_INTERVAL)
        self._failure_deadline = math.inf
        self.next_poll_time = time.monotonic() + self._poll_interval

    def wait_for_directory(self) -> None:
        """Block while the log's directory is missing, as during a rename or a remount."""
        directory = os.path.dirname(self._path)
        if os.path.isdir(directory):
            return
        self._log_message(f"Waiting for the missing directory {directory}")
        deadline = time.monotonic() + DIRECTORY_TIMEOUT
        while not os.path.isdir(directory):
            if time.monotonic() >= deadline or self._schedd.is_removed():
                raise LogWriteError(self._path, "its directory is missing")
            time.sleep(_DIRECTORY_POLL_INTERVAL)
        self._failure_deadline = math.inf

    def poll_daemon(self) -> None:
        """Raise LogWriteError if the daemon's writes have failed for the whole timeout."""
        if time.monotonic() < self.next_poll_time:
            return
        error = None
        with contextlib.suppress(NoDaemonError, RefusedError):
            error = get_pending_write_error(self._schedd.client, self._path)
        if error:
            self.wait_for_directory()
        now = time.monotonic()
        self.next_poll_time = now + self._poll_interval
        if error and now >= self._failure_deadline:
            raise LogWriteError(self._path, error)
        self._failure_deadline = min(self._failure_deadline, now + self._timeout) if error else math.inf
