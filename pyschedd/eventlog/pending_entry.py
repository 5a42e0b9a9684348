"""The delivery state of an outbox entry."""

from collections.abc import Hashable
from dataclasses import dataclass

from pyschedd.eventlog.events import Event

GroupKey = tuple[int, Event]  # a timestamp in seconds, and an event type


@dataclass(slots=True, eq=False)
class PendingEntry:
    number: int
    outstanding_count: int  # deliveries that are not yet on disk
    group_key: GroupKey | None = None
    logs: frozenset[Hashable] = frozenset()
    is_deferred: bool = False  # a log will read the entry from the outbox later, so it must stay there
