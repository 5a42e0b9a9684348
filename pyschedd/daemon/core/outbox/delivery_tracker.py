"""Tracks which entries may be deleted from the outbox.

An entry may be deleted once all its logs are on disk, with one exception. Recovery identifies events by their
text, and hold, release, hold within a second writes the same text twice. If the first hold had been deleted,
recovery would mistake it for the second. So entries that could be identical are deleted together.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from pyschedd.eventlog.events import Entry, Event
from pyschedd.eventlog.pending_entry import GroupKey, PendingEntry

# This long after an entry arrives, its second and any transaction that began in it have ended.
DUPLICATE_WINDOW = 2.0
_ONCE_PER_JOB_EVENTS = {Event.SUBMIT, Event.TERMINATED, Event.ABORTED}


@dataclass(slots=True)
class _DuplicateGroup:
    complete_at: float
    pending_entries: list[PendingEntry] = field(default_factory=list)


class DeliveryTracker:
    def __init__(self) -> None:
        self._deletable_numbers: list[int] = []
        self._pending_entries: dict[int, PendingEntry] = {}
        self._groups: dict[GroupKey, _DuplicateGroup] = {}
        self._changed_groups: set[GroupKey] = set()

    def register_entry(
        self, entry: Entry, delivery_count: int, logs: Iterable[Hashable], now: float
    ) -> PendingEntry:
        """Add `delivery_count` outstanding deliveries to `entry`, which may already be registered."""
        if pending_entry := self._pending_entries.get(entry.number):
            pending_entry.outstanding_count += delivery_count
            return pending_entry
        pending_entry = self._pending_entries[entry.number] = PendingEntry(entry.number, delivery_count)
        if not delivery_count:
            self._close_entry(pending_entry)
        elif entry.event not in _ONCE_PER_JOB_EVENTS:
            pending_entry.group_key = int(round(entry.time, 6)), entry.event
            pending_entry.logs = frozenset(logs)
            self._groups.setdefault(
                pending_entry.group_key, _DuplicateGroup(now + DUPLICATE_WINDOW)
            ).pending_entries.append(pending_entry)
        return pending_entry

    def complete_delivery(self, pending_entry: PendingEntry) -> None:
        """Record that one delivery of `pending_entry` is on disk, deferred or dropped."""
        pending_entry.outstanding_count -= 1
        if pending_entry.outstanding_count:
            return
        if pending_entry.group_key is None:
            self._close_entry(pending_entry)
        else:
            self._changed_groups.add(pending_entry.group_key)

    def collect_deletable(self, now: float) -> list[int]:
        """Return the numbers of the entries that have become deletable since the last call."""
        for group_key in [
            group_key for group_key in self._changed_groups if self._groups[group_key].complete_at <= now
        ]:
            self._changed_groups.remove(group_key)
            group = self._groups[group_key]
            group.pending_entries, deletable = _partition_entries(group.pending_entries)
            for pending_entry in deletable:
                self._close_entry(pending_entry)
            if not group.pending_entries:
                del self._groups[group_key]
        deletable_numbers, self._deletable_numbers = self._deletable_numbers, []
        return sorted(deletable_numbers)

    def _close_entry(self, pending_entry: PendingEntry) -> None:
        del self._pending_entries[pending_entry.number]
        if not pending_entry.is_deferred:
            self._deletable_numbers.append(pending_entry.number)


def _partition_entries(pending_entries: list[PendingEntry]) -> tuple[list[PendingEntry], list[PendingEntry]]:
    """Return the entries to retain, which are outstanding or share a log with a retained one, and
    the rest.
    """
    retained: list[PendingEntry] = []
    logs: set[Hashable] = set()
    while newly_retained := {
        pending_entry
        for pending_entry in pending_entries
        if pending_entry.outstanding_count or not logs.isdisjoint(pending_entry.logs)
    }:
        retained += newly_retained
        logs.update(*(pending_entry.logs for pending_entry in newly_retained))
        pending_entries = [
            pending_entry for pending_entry in pending_entries if pending_entry not in newly_retained
        ]
    return retained, pending_entries
