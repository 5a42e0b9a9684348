"""Transactions that show the result of a change without committing it."""

from collections.abc import Mapping

from pyschedd.daemon.service.schedd import Schedd
from pyschedd.eventlog.events import Event
from pyschedd.queue.transaction import Transaction
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell
from pyschedd_storage.masks import Mask


class DryRunTransaction(Transaction):
    """A transaction that is never committed, for previewing a change."""

    def __init__(self, schedd: Schedd) -> None:
        super().__init__(schedd.store.create_pending_snapshot(), schedd.clock.now())

    def log_event(self, event: Event, block: Block, mask: Mask, attributes: Mapping[str, Cell] = {}) -> None:
        """Discard the event."""
