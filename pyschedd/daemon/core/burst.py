"""A burst: one thread receives, commits, logs and answers the successive requests of one client.

For a small change, the event loop and the switches between threads cost as much as the change. A burst
needs neither. Its thread publishes each snapshot, and the event loop notifies the listeners when it stops the
burst. It may do that at any time without blocking, and then finishes the current request like any other, so
a slow client, disk or log delays nobody more than it otherwise would.
"""

import threading
from collections.abc import Callable
from typing import Any, Protocol

from pyschedd.common.threads import ThreadCall
from pyschedd.daemon.core.commit import Commit, WriteRequest
from pyschedd.daemon.core.outbox.early_write import EarlyWrite
from pyschedd.queue.transaction import Transaction


class RequestSource[T](Protocol):
    """A client. The thread of a burst calls these methods."""

    def receive_request(self) -> WriteRequest[T] | None:
        """Block briefly, and return the next request, or None to end the burst."""

    def send_reply(self, request: WriteRequest[T]) -> None:
        """Answer the committed `request`, without blocking."""


class Burst[T]:
    """Starts a thread that serves `source`. Until `stop`, no other thread may commit."""

    def __init__(
        self,
        source: RequestSource[T],
        commit_batch: Callable[[list[WriteRequest[Any]]], Transaction | None],
        publish_snapshot: Callable[[], None],
        create_early_write: Callable[[], EarlyWrite],
    ) -> None:
        self.unanswered_request: WriteRequest[T] | None = None
        self.unfinished_commit: Commit | None = None  # of `unanswered_request`, if that has begun
        self.finished_commits: list[Commit] = []  # They are published, logged and answered.
        self._source = source
        self._commit_batch = commit_batch
        self._publish_snapshot = publish_snapshot
        self._create_early_write = create_early_write
        self._is_stopped = False
        self._lock = threading.Lock()  # It is never held during I/O.
        with self._lock:
            self.call = ThreadCall(self._serve_requests)

    def stop(self) -> None:
        """Prevent further commits. `finished_commits` and `unfinished_commit` then no longer change."""
        with self._lock:
            self._is_stopped = True

    def _serve_requests(self) -> None:
        while (request := self._source.receive_request()) and self._complete_request(request):
            self._source.send_reply(request)

    def _complete_request(self, request: WriteRequest[T]) -> bool:
        """Commit and log `request`. Return False if the event loop must finish it."""
        early_write = self._create_early_write()
        commit = Commit([request], early_write)
        with self._lock:
            self.unanswered_request, commit.call = request, self.call
            if self._is_stopped:
                return False
            self.unfinished_commit = commit
        txn = commit.txn = self._commit_batch(commit.batch)
        with self._lock:
            if self._is_stopped or not txn or txn.run_commands:
                return False
            self._publish_snapshot()
        if txn.entries and not early_write.write_entries(txn.entries):
            return False
        with self._lock:
            if self._is_stopped:
                return False
            self.unanswered_request = self.unfinished_commit = None
            self.finished_commits.append(commit)
        return True
