"""The store: a small commit is a record in the write-ahead log, and any other is a checkpoint.

A checkpoint writes to LMDB the difference between the new snapshot and that of the last checkpoint.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from typing import Any

import lmdb

from pyschedd_storage import block_header, delta, file_format
from pyschedd_storage.archive import Archive, ArchiveEntry, append_unwritten_blocks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import pack_value, unpack_value
from pyschedd_storage.disk_reserve import DiskReserve
from pyschedd_storage.file_format import StorageError, add_checksum, verify_checksum
from pyschedd_storage.locking import PathLock
from pyschedd_storage.memory_trim import MemoryTrimmer
from pyschedd_storage.snapshot import PendingSnapshot, Snapshot
from pyschedd_storage.table import Table
from pyschedd_storage.verification import verify_store
from pyschedd_storage.wal import WalReader, WalWriter
from pyschedd_storage.write_set import WriteSet

__all__ = ["PendingSnapshot", "Snapshot", "StorageError", "Store"]

_MAX_DELTA_BYTES = 128 << 10
MAX_UNWRITTEN_BLOCKS = 128  # Each slows a search of the archive until a checkpoint merges it.
_MAX_DIRTY_BYTES = 4 << 20  # of the stored blocks that the next checkpoint rewrites; it bounds the duration


class Store:
    """One thread at a time may commit, while any reads. Unless `readonly`, it locks the file."""

    def __init__(self, path: str, tables: Iterable[str], *, readonly: bool = False) -> None:
        self.path = path
        self._blob_ids_by_block: dict[Block, block_header.BlobIds] = {}
        self._next_blob_id = 0
        self._memory_trimmer = MemoryTrimmer(path)
        self._wal = WalWriter(path)
        self._has_wal_state = False  # The LMDB file names a generation of the WAL, or embeds its records.
        # What has changed since the last checkpoint. Readers copy `_journal_changes`.
        self._unwritten_blocks: list[Block] = []  # archived
        self._journal_changes: dict[int, Any] = {}
        self._dirty_blocks: set[Block] = set()
        self._dirty_bytes = 0
        is_new = not readonly and not os.path.lexists(path)
        if not is_new:
            verify_store(path)
        with ExitStack() as cleanup:
            try:
                if is_new:
                    file_format.create_store_file(path)
                self._lock = None if readonly else cleanup.enter_context(closing(PathLock(path)))
                self._env = cleanup.enter_context(file_format.open_environment(path, readonly=readonly))
                self._sections = file_format.open_sections(self._env)
                cleanup.callback(self._wal.close)
                self._recover_snapshot(tables)
            except (lmdb.Error, OSError, ValueError, TypeError, LookupError, StorageError) as error:
                raise StorageError(f"cannot open {path}: {error}") from None
            self._resources = cleanup.pop_all()
        self._disk_reserve = DiskReserve(path, self._env, self._sections.values())

    def close(self) -> None:
        """Checkpoint and delete the WAL, which leaves one file. If that fails, the WAL stays valid."""
        if self._lock and self._has_wal_state and not self.is_stale():
            with suppress(StorageError, OSError):
                self._write_checkpoint(self.create_pending_snapshot(), math.inf, lambda: True, None)
                self._wal.delete_file()
            self._has_wal_state = False
        self._resources.close()

    def is_stale(self) -> bool:
        """Return whether the file was deleted, moved or replaced, so that a commit would be lost."""
        return self._lock is not None and self._lock.is_stale()

    def create_pending_snapshot(self) -> PendingSnapshot:
        tables = {name: table.start_changes() for name, table in self.snapshot.tables.items()}
        return PendingSnapshot(tables, dict(self.snapshot.records))

    def commit(
        self, pending: PendingSnapshot, max_archive_bytes: int, is_urgent: Callable[[], bool] = lambda: False
    ) -> Snapshot:
        """Write and sync `pending`, and only then publish it as the snapshot.

        On a full disk, a commit may use the reserve only if `is_urgent()`.
        """
        changed_records = delta.find_changed_values(self.snapshot.records, pending.records)
        for table in pending.tables.values():
            table.merge_small_blocks()
        has_changes = changed_records or pending.archived or pending.journal
        if not has_changes and all(table.changed_keys == frozenset() for table in pending.tables.values()):
            return self.snapshot
        if self.is_stale():
            raise StorageError(f"cannot write to {self.path}: it was deleted, moved or replaced")
        if self._append_delta(pending, changed_records, max_archive_bytes):
            self._publish_delta(pending)
        else:
            self._write_checkpoint(pending, max_archive_bytes, is_urgent, self._wal.prepare_generation())
        return self.snapshot

    def read_journal(self, first_number: int = 0, max_count: int | None = None) -> list[tuple[int, Any]]:
        """Up to `max_count` entries, in order, from `first_number` on."""
        changes = self._journal_changes.copy()  # Read first: a checkpoint may move them to LMDB.
        with self._env.begin() as read_txn:
            cursor = read_txn.cursor(self._sections["journal"])
            stored_entries = (
                (number, unpack_value(verify_checksum(key, stored)))
                for key, stored in (cursor if cursor.set_range(first_number.to_bytes(8)) else ())
                if (number := int.from_bytes(key)) not in changes
            )
            entries = list(islice(stored_entries, max_count))
        entries += [item for item in changes.items() if item[0] >= first_number and item[1] is not None]
        return sorted(entries)[:max_count]

    @contextmanager
    def open_archived_block(self, archive: Archive, index: int) -> Iterator[Block | None]:
        """Yield the block at `index` in `archive`, valid only inside the `with`, or None if it has been
        pruned.
        """
        recent_index = index - (len(archive.entries) - len(archive.recent_blocks))
        if recent_index >= 0:
            yield archive.recent_blocks[recent_index]
            return
        with self._env.begin() as read_txn:
            entry_key = archive.entries[index].to_key()
            header = read_txn.get(entry_key, db=self._sections["archive"])
            yield self._decode_block(verify_checksum(entry_key, header), read_txn)[0] if header else None

    def _iter_items(self, read_txn: lmdb.Transaction, section: str) -> Iterator[tuple[bytes, bytes]]:
        for key, stored in read_txn.cursor(self._sections[section]):
            yield bytes(key), verify_checksum(key, stored)

    def _recover_snapshot(self, table_names: Iterable[str]) -> None:
        """Load the last checkpoint, and replay the WAL in memory. The first commit is then a checkpoint."""
        wal_reader = WalReader(self.path)
        with self._env.begin() as read_txn:
            self.snapshot = self._checkpoint = self._load_checkpoint(read_txn, table_names)
            generation, payloads = file_format.read_wal_state(read_txn)
        self._has_wal_state = bool(generation or payloads)
        pending = self.create_pending_snapshot()
        delta.apply_deltas(wal_reader.parse_records(generation) if generation else payloads, pending)
        self._publish_delta(pending)

    def _load_checkpoint(self, read_txn: lmdb.Transaction, table_names: Iterable[str]) -> Snapshot:
        tables = {name: Table() for name in table_names}
        for key, header in self._iter_items(read_txn, "tables"):
            lazy_block, blob_ids = self._decode_block(header, read_txn)
            block = Block(
                lazy_block.keys, lazy_block.common, dict(lazy_block.varying), lazy_block.original_names
            )
            tables[key[:-8].decode()].blocks.append(block)
            self._blob_ids_by_block[block] = blob_ids
        entry_keys = read_txn.cursor(self._sections["archive"]).iternext(values=False)
        entries = [ArchiveEntry.from_key(bytes(entry_key)) for entry_key in entry_keys]
        records = {key.decode(): unpack_value(value) for key, value in self._iter_items(read_txn, "records")}
        blob_cursor = read_txn.cursor(self._sections["blobs"])
        self._next_blob_id = int.from_bytes(blob_cursor.key()) + 1 if blob_cursor.last() else 0
        return Snapshot(tables, Archive(entries, (), sum(entry.disk_bytes for entry in entries)), records)

    def _decode_block(self, header: bytes, read_txn: lmdb.Transaction) -> tuple[Block, block_header.BlobIds]:
        def read_blob(blob_id: int) -> bytes:
            key = blob_id.to_bytes(8)
            self._memory_trimmer.record_accesses(1)
            return verify_checksum(key, read_txn.get(key, db=self._sections["blobs"]))

        self._memory_trimmer.record_accesses(1)
        return block_header.decode_header(header, read_blob)

    def _append_delta(
        self, pending: PendingSnapshot, changed_records: Mapping[str, Any], max_archive_bytes: int
    ) -> bool:
        """Make `pending` durable in the WAL, or return False if it needs a checkpoint."""
        archive = self._checkpoint.archive
        if archive.disk_bytes > max_archive_bytes and len(archive.entries) > len(archive.recent_blocks):
            return False
        if len(self._unwritten_blocks) >= MAX_UNWRITTEN_BLOCKS:
            return False
        payload = delta.encode_delta(self.snapshot, pending, changed_records)
        if payload is None or len(payload) > _MAX_DELTA_BYTES or not self._wal.can_append():
            return False
        self._track_dirty_blocks(pending)
        # The checkpoint's space is allocated first, so that a full disk cannot prevent it.
        checkpoint_bytes = self._dirty_bytes + self._wal.used_bytes + len(payload)
        return (
            self._dirty_bytes <= _MAX_DIRTY_BYTES
            and self._disk_reserve.try_allocate(checkpoint_bytes)
            and self._wal.append_record(payload)
        )

    def _track_dirty_blocks(self, pending: PendingSnapshot) -> None:
        for name, table in pending.tables.items():
            for key in table.changed_keys or ():
                location = self._checkpoint.tables[name].find_row(key)
                if location and (block := location[0]) not in self._dirty_blocks:
                    self._dirty_blocks.add(block)
                    self._dirty_bytes += sum(len(column.to_bytes()) for column in block.varying.values())

    def _publish_delta(self, pending: PendingSnapshot) -> None:
        if pending.journal:
            self._journal_changes |= pending.journal
        self._unwritten_blocks += pending.archived
        self.snapshot = pending.to_snapshot(append_unwritten_blocks(self.snapshot.archive, pending.archived))

    def _write_checkpoint(
        self,
        pending: PendingSnapshot,
        max_archive_bytes: float,
        is_urgent: Callable[[], bool],
        generation: bytes | None,
    ) -> None:
        """Write `pending` and all the deltas before it to LMDB, and start the WAL's `generation`."""
        checkpoint = self._checkpoint
        writes = WriteSet(self._blob_ids_by_block, self._next_blob_id)
        archive = writes.plan_writes(
            checkpoint.tables, pending.tables, checkpoint.archive, self._unwritten_blocks + pending.archived
        )
        for name, value in delta.find_changed_values(checkpoint.records, pending.records).items():
            writes.sections["records"][name.encode()] = None if value is None else pack_value(value)
        for entry_id, entry in {**self._journal_changes, **pending.journal}.items():
            writes.sections["journal"][entry_id.to_bytes(8)] = None if entry is None else pack_value(entry)
        try:
            self._disk_reserve.ensure_capacity(writes.count_bytes(), is_urgent)
            self._wal.start_generation(None)  # After an I/O error, either generation may be on disk.
            with self._env.begin(write=True) as write_txn:
                for name, changes in writes.sections.items():
                    self._apply_changes(write_txn, name, changes)
                archive = self._prune_archive(write_txn, archive, max_archive_bytes)
                file_format.write_wal_state(write_txn, generation)
        except (lmdb.Error, OSError, StorageError) as error:
            raise StorageError(f"cannot write to {self.path}: {error}") from None
        self._wal.start_generation(generation)
        self._has_wal_state = generation is not None
        self._next_blob_id = writes.next_blob_id
        writes.mark_committed()
        self._unwritten_blocks, self._journal_changes = [], {}
        self._dirty_blocks, self._dirty_bytes = set(), 0
        self.snapshot = self._checkpoint = pending.to_snapshot(archive)
        self._memory_trimmer.record_accesses(sum(map(len, writes.sections.values())))

    def _apply_changes(
        self, write_txn: lmdb.Transaction, name: str, changes: Mapping[bytes, bytes | None]
    ) -> None:
        section = self._sections[name]
        deleted_keys = [key for key, value in changes.items() if value is None]
        for key in deleted_keys:
            write_txn.delete(key, db=section)
            self._memory_trimmer.record_accesses(1)
        if len(deleted_keys) < len(changes):  # A list would hold a second copy of every value.
            write_txn.cursor(section).putmulti(
                (key, add_checksum(key, value)) for key, value in changes.items() if value is not None
            )

    def _prune_archive(self, write_txn: lmdb.Transaction, archive: Archive, max_bytes: float) -> Archive:
        disk_bytes, pruned_count = archive.disk_bytes, 0
        while disk_bytes > max_bytes and pruned_count < len(archive.entries) - len(archive.recent_blocks):
            entry = archive.entries[pruned_count]
            header = write_txn.pop(entry.to_key(), db=self._sections["archive"])
            blob_ids = block_header.get_blob_ids(verify_checksum(entry.to_key(), header))
            self._apply_changes(
                write_txn, "blobs", {blob_id.to_bytes(8): None for blob_id in blob_ids.values()}
            )
            disk_bytes -= entry.disk_bytes
            pruned_count += 1
        return (
            Archive(archive.entries[pruned_count:], archive.recent_blocks, disk_bytes)
            if pruned_count
            else archive
        )
