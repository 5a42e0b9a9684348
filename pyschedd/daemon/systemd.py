"""The service's interface to systemd: see sd_notify(3), sd_listen_fds(3) and systemd.exec(5)."""

import logging
import os
import socket
import sys
import time
from collections.abc import Mapping

from pyschedd.common.urls import redact_urls

logger = logging.getLogger(__name__)

# A socket unit's sockets are passed as descriptors from 3 up.
LISTEN_FDS_START = 3
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}


class SystemdNotifier:
    """Sends status notifications to the service manager. Without NOTIFY_SOCKET, nothing is sent."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        address = environ.get("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        is_for_this_process = environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self.watchdog_seconds = int(environ.get("WATCHDOG_USEC") or 0) / 1e6 if is_for_this_process else 0

    @property
    def is_enabled(self) -> bool:
        return bool(self._address)

    def send_notification(self, *assignments: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(os.fsencode("\n".join(assignments)), self._address)
        except OSError as error:
            logger.warning("cannot notify systemd of %s: %s", assignments[0], error)

    def notify_reloading(self) -> None:
        self.send_notification("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")


def has_passed_socket(environ: Mapping[str, str]) -> bool:
    return environ.get("LISTEN_PID") == str(os.getpid()) and environ.get("LISTEN_FDS", "0") != "0"


def create_log_formatter(environ: Mapping[str, str]) -> logging.Formatter:
    stream = os.fstat(sys.stderr.fileno())
    if environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
        return _JournalFormatter()
    return _RedactingFormatter("%(asctime)s %(levelname)s %(message)s")


class _RedactingFormatter(logging.Formatter):
    """Messages quote users' values, and other users may be able to read the log."""

    def format(self, record: logging.LogRecord) -> str:
        return redact_urls(super().format(record))


class _JournalFormatter(_RedactingFormatter):
    """The journal adds the time, and reads each line's priority from its start."""

    def format(self, record: logging.LogRecord) -> str:
        priority_prefix = f"<{_PRIORITIES.get(record.levelno, 6)}>"
        return "\n".join(priority_prefix + line for line in super().format(record).splitlines())
