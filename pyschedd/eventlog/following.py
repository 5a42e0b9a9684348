"""Reads a log as it grows."""

import ctypes
import os
import select
from collections.abc import Iterator

from pyschedd.eventlog.reader import LogError, LoggedEvent, LogReader

_READ_SIZE = 1 << 20
# Only polling detects writes by other machines, and a replaced log.
_POLL_INTERVAL = 0.5
_IN_MODIFY = 2


class Follower:
    """Reads the events of a growing log. A truncated or replaced log is read again from its start."""

    __slots__ = ("_file", "_inotify_fd", "_offset", "path", "reader")

    def __init__(self, path: str) -> None:
        self.path = path
        self._inotify_fd: int | None = None
        self._open_file()

    def _open_file(self) -> None:
        try:
            self._file = open(self.path, "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise LogError(f"Couldn't open {self.path}: {error.strerror}") from None
        self._offset = 0
        self.reader = LogReader(self.path)

    def close(self) -> None:
        self._file.close()
        if self._inotify_fd is not None and self._inotify_fd >= 0:
            os.close(self._inotify_fd)
        self._inotify_fd = None

    def read(self) -> Iterator[LoggedEvent]:
        """Yield the events that were appended since the last call."""
        while True:
            while data := self._file.read(_READ_SIZE):
                self._offset += len(data)
                yield from self.reader.feed(data)
            if not self._is_replaced_or_truncated():
                return
            self.close()
            self._open_file()

    def wait(self, timeout: float) -> None:
        """Sleep until there may be more to read, but not longer than `timeout`."""
        if self._inotify_fd is None:
            self._inotify_fd = _add_inotify_watch(self._file.fileno())
            return  # Data may have arrived before the watch was added.
        poll = select.poll()
        if self._inotify_fd >= 0:
            poll.register(self._inotify_fd, select.POLLIN)
        if poll.poll(1000 * min(timeout, _POLL_INTERVAL)):
            os.read(self._inotify_fd, 4096)

    def _is_replaced_or_truncated(self) -> bool:
        try:
            path_stat = os.stat(self.path)
        except OSError:
            return False
        if not os.path.samestat(path_stat, os.fstat(self._file.fileno())):
            return True
        return path_stat.st_size < self._offset and self._file.seekable()


def _add_inotify_watch(descriptor: int) -> int:
    """Return an inotify descriptor for writes to the file `descriptor`, or -1 if the user's limit is
    reached.
    """
    libc = ctypes.CDLL(None)
    inotify_fd: int = libc.inotify_init1(os.O_CLOEXEC)
    libc.inotify_add_watch(inotify_fd, b"/proc/self/fd/%d" % descriptor, _IN_MODIFY)
    return inotify_fd
