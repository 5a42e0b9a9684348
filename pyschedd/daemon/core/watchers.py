"""Subscriptions that notify clients of changes, so that they need not poll."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from pyschedd.common.errors import RefusedError
from pyschedd.queue.transaction import JobChange, Transaction

MAX_PENDING_CHANGES = 20_000  # A change has up to one block of jobs.


class Watcher:
    def __init__(self) -> None:
        self._pending_changes: list[JobChange] = []
        self._change_event = trio.Event()
        self._has_overflowed = False

    def add_changes(self, changes: list[JobChange]) -> None:
        self._has_overflowed |= len(self._pending_changes) > MAX_PENDING_CHANGES
        if self._has_overflowed:
            self._pending_changes.clear()
        else:
            self._pending_changes += changes
        self._change_event.set()

    async def receive_changes(self) -> list[JobChange]:
        await self._change_event.wait()
        if self._has_overflowed:
            raise RefusedError("too-slow", "changes came faster than they were read; start a new watch")
        changes, self._pending_changes, self._change_event = self._pending_changes, [], trio.Event()
        return changes


class WatcherRegistry:
    def __init__(self, flush_commits: Callable[[], None]) -> None:
        """`flush_commits` calls `on_commit` for the published commits that have not had the call."""
        self._flush_commits = flush_commits
        self._watchers: set[Watcher] = set()

    def on_commit(self, txn: Transaction) -> None:
        for watcher in self._watchers if txn.job_changes else ():
            watcher.add_changes(txn.job_changes)

    @contextmanager
    def subscribe(self) -> Iterator[Watcher]:
        """Yield a watcher that receives every commit after the current snapshot."""
        self._flush_commits()
        watcher = Watcher()
        self._watchers.add(watcher)
        try:
            yield watcher
        finally:
            self._watchers.remove(watcher)
