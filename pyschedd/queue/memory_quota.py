"""Per-user limits on the daemon's memory. Sizes are conservative estimates."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from pyschedd.common.errors import RefusedError
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell
from pyschedd_storage.table import Table

MEMORY_QUOTA_KNOB = "PYSCHEDD_MAX_MEMORY_PER_USER"
_MAX_DECODE_EXPANSION = 64  # bytes that one message byte can decode to, as an empty list does
_ENTRY_BYTES = 64  # per attribute name in a block's dictionaries


@dataclass(eq=False, slots=True)
class MemoryQuota:
    """One user's memory limit, applied separately to their incomplete requests and to their queued jobs."""

    max_bytes: int
    connections: list[ConnectionMemoryUsage] = field(default_factory=list)


class ConnectionMemoryUsage:
    """The memory charged to one connection. A holder's charge is released when it is garbage-collected."""

    def __init__(self, quota: MemoryQuota) -> None:
        self._quota = quota
        self._bytes_by_holder = WeakKeyDictionary[object, int]()

    def set_received(self, holder: object, size: int) -> None:
        self._set_usage(holder, size * _MAX_DECODE_EXPANSION)

    def add_staged(self, holder: object, block: Block) -> None:
        self._set_usage(holder, self._bytes_by_holder.get(holder, 0) + _estimate_bytes(block))

    def check_queued(self, owner: str, tables: Iterable[Table]) -> None:
        blocks = (block for table in tables for block in table.blocks)
        if (
            sum(block.compute_cached(_estimate_bytes_by_owner).get(owner, 0) for block in blocks)
            > self._quota.max_bytes
        ):
            raise self._make_quota_error("jobs in the queue")

    def _set_usage(self, holder: object, size: int) -> None:
        previous_size = self._bytes_by_holder.get(holder, 0)
        if size > previous_size:
            total = sum(sum(connection._bytes_by_holder.values()) for connection in self._quota.connections)
            if total + size - previous_size > self._quota.max_bytes:
                raise self._make_quota_error("unfinished requests")
        self._bytes_by_holder[holder] = size

    def _make_quota_error(self, description: str) -> RefusedError:
        megabytes = self._quota.max_bytes >> 20
        message = (
            f"your {description} would fill more of the daemon's memory than "
            f"{MEMORY_QUOTA_KNOB}, {megabytes:,} MB"
        )
        return RefusedError("too-big", message, knob=MEMORY_QUOTA_KNOB)


def _estimate_bytes(block: Block) -> int:
    cells = [block.common.values(), *(column.get_values() for column in block.varying.values())]
    name_bytes = sum(map(len, block.original_names)) + _ENTRY_BYTES * len(block.original_names)
    return (
        name_bytes
        + 8 * block.size * (1 + len(block.varying))
        + sum(sum(map(sys.getsizeof, column_cells)) for column_cells in cells)
    )


def _estimate_bytes_by_owner(block: Block) -> dict[Cell, int]:
    owners = block.get_column("owner")
    return {
        owner: _estimate_bytes(block.select_rows(owners.find_matching_rows({owner}.__contains__)))
        for owner in set(owners.get_values())
    }
