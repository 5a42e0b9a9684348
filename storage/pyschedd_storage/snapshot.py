"""The state of a store: committed and immutable, or pending."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pyschedd_storage.archive import Archive
from pyschedd_storage.block import Block
from pyschedd_storage.table import Table


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The committed state at one point in time."""

    tables: Mapping[str, Table]
    archive: Archive
    records: Mapping[str, Any]  # small named values


@dataclass(slots=True)
class PendingSnapshot:
    """The uncommitted, mutable state that becomes the next snapshot."""

    tables: dict[str, Table]
    records: dict[str, Any]  # replace a value, never mutate it; None deletes
    archived: list[Block] = field(default_factory=list)
    journal: dict[int, Any] = field(default_factory=dict)  # entries to write; None deletes

    def copy(self) -> PendingSnapshot:
        tables = {name: table.copy() for name, table in self.tables.items()}
        return PendingSnapshot(tables, self.records.copy(), self.archived.copy(), self.journal.copy())

    def to_snapshot(self, archive: Archive) -> Snapshot:
        records = {name: value for name, value in self.records.items() if value is not None}
        return Snapshot(self.tables, archive, records)
