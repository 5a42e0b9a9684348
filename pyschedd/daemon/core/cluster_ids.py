"""Allocation of unique cluster ids."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pyschedd.daemon.core.writer import Writer
from pyschedd.queue.transaction import Transaction

_COUNTER_RECORD = "cluster"  # the store's record of the first id that is free


class ClusterIdAllocator:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._next_id: int = writer.snapshot.records.get(_COUNTER_RECORD, 1)
        self._lock = threading.Lock()
        self._spooling_ranges: list[range] = []

    async def allocate_ids(self, count: int = 1, *, tentative: bool = False) -> range:
        """Allocate `count` ids.

        `tentative` ids save a commit, but a crash frees them unless `mark_ids_used` was committed.
        """
        ids = self.allocate_tentative_ids(count)
        if not tentative:
            await self._writer.run_transaction(lambda txn: mark_ids_used(txn, ids))
        return ids

    def allocate_tentative_ids(self, count: int) -> range:
        """Any thread may call this."""
        with self._lock:
            ids = range(self._next_id, self._next_id + count)
            self._next_id = ids.stop
        return ids

    @contextmanager
    def mark_spooling(self, ids: range) -> Iterator[None]:
        """Mark the clusters `ids`, whose files enter the spool before their jobs enter the queue."""
        self._spooling_ranges.append(ids)
        try:
            yield
        finally:
            self._spooling_ranges.remove(ids)

    def is_spooling(self, cluster: int) -> bool:
        return any(cluster in ids for ids in self._spooling_ranges)


def mark_ids_used(txn: Transaction, ids: range) -> None:
    if txn.draft.records.get(_COUNTER_RECORD, 1) < ids.stop:
        txn.draft.records[_COUNTER_RECORD] = ids.stop
