"""Writes a small commit's event from the thread that committed it, which saves two thread switches.

The write starts only while the event loop is blocked on that thread, or once a burst has published the
commit, so no reader of the log can then be served an older snapshot. If the write is slow, the thread becomes
a worker of the log's write queue.
"""

import threading
from collections.abc import Callable, Sequence

from pyschedd.daemon.core.outbox.write_queue import QueuedLog, WriteResult, attempt_write
from pyschedd.eventlog.events import Entry
from pyschedd.eventlog.logfile import PendingWrite


class EarlyWrite:
    """`build_write` returns the only write of an entry, or None if the entry needs the normal delivery."""

    def __init__(self, build_write: Callable[[Entry], PendingWrite | None]) -> None:
        self.log: QueuedLog | None = None  # None unless the write has started
        self.result: WriteResult | None = None  # None until the write has finished
        self._build_write = build_write
        self._is_cancelled = False
        self._lock = threading.Lock()

    def write_entries(self, entries: Sequence[Entry]) -> bool:
        """Write the committed `entries` if there is one, with one log, unless this was cancelled.

        Return whether they are in the log.
        """
        if len(entries) != 1 or not (pending_write := self._build_write(entries[0])):
            return False
        log = QueuedLog(pending_write.destination.owner, pending_write.destination.path, is_urgent=True)
        log.pending_writes.append(pending_write)
        with self._lock:
            if self._is_cancelled:
                return False
            self.log = log
        _, _, error = self.result = attempt_write(log)
        return error is None

    def try_cancel(self) -> bool:
        """Prevent the write, and return False if it has already started."""
        with self._lock:
            self._is_cancelled = True
            return self.log is None
