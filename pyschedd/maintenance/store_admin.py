"""Backing up, restoring, checking and compacting a store."""

import os
from contextlib import closing
from typing import NamedTuple

from pyschedd.common.errors import PyscheddError
from pyschedd.network.keyring import Keyring
from pyschedd.queue import outbox
from pyschedd.queue.schema import (
    JOBS_TABLE,
    TABLES,
    UNMATERIALIZED_TABLE,
    Status,
    decode_job_key,
    encode_job_key,
    format_job_id,
)
from pyschedd.queue.selection import exclude_stored_attempts
from pyschedd_storage import file_format, verification
from pyschedd_storage.block import Block
from pyschedd_storage.store import StorageError, Store

_COUNTERS = ("cluster", "run", "entry")
_TOKENS_RECORD = "tokens"  # only in backups


class StoreSummary(NamedTuple):
    queued_count: int
    unmaterialized_count: int
    history_count: int
    pending_event_count: int  # not yet confirmed as written to their logs
    attempt_count: int = 0  # the attempts that did not end with their job leaving the queue

    def __str__(self) -> str:
        unmaterialized_text = (
            f" and {self.unmaterialized_count:,} to come" if self.unmaterialized_count else ""
        )
        events_text = (
            f", {self.pending_event_count:,} events on their way to logs" if self.pending_event_count else ""
        )
        attempts_text = f", {self.attempt_count:,} earlier attempts" if self.attempt_count else ""
        return (
            f"{self.queued_count:,} jobs in the queue{unmaterialized_text}, "
            f"{self.history_count:,} in the history{attempts_text}{events_text}"
        )


def check_store(path: str) -> StoreSummary:
    """Read the entire store at `path`, which may be in use. Raise an error for the first inconsistency."""
    with closing(Store(path, TABLES, readonly=True)) as store:
        tables, archive, records = store.snapshot.tables, store.snapshot.archive, store.snapshot.records
        for table in tables.values():
            keys = [key for block in table.blocks for key in block.keys]
            if keys != sorted(set(keys)):
                raise PyscheddError(f"{path} has jobs out of order, or twice")
            if keys and decode_job_key(keys[-1])[0] >= records.get("cluster", 1):
                raise PyscheddError(
                    f"{path} would allocate the id of cluster {decode_job_key(keys[-1])[0]} again"
                )
            for block in table.blocks:
                _check_block(path, block)
        history_count = attempt_count = 0
        for index in range(len(archive.entries)):
            with store.open_archived_block(archive, index) as archived_block:
                if archived_block:
                    _check_block(path, archived_block)
                    job_mask = exclude_stored_attempts(archived_block, archived_block.make_full_mask())
                    history_count += job_mask.count(1)
                    attempt_count += job_mask.count(0)
        event_count = sum(outbox.from_journal(*entry).jobs.size for entry in store.read_journal())
        return StoreSummary(
            tables[JOBS_TABLE].count_rows(),
            tables[UNMATERIALIZED_TABLE].count_rows(),
            history_count,
            event_count,
            attempt_count,
        )


def _check_block(path: str, block: Block) -> None:
    clusters, procs = block.get_column("clusterid").get_cells(), block.get_column("procid").get_cells()
    is_valid = (
        all(len(column.get_cells()) == block.size for column in block.varying.values())
        and set(block.get_column("jobstatus").get_values()) <= set(Status)
        and {*map(type, clusters), *map(type, procs)} == {int}
        and list(map(encode_job_key, clusters, procs)) == list(block.keys)  # type: ignore[arg-type]
    )
    if not is_valid:
        first_id = format_job_id(block.keys[0])
        raise PyscheddError(f"{path} has a job without its id or status, at or after {first_id}")


def back_up_store(path: str, destination: str, keyring: Keyring) -> StoreSummary:
    """Copy the store at `path`, and the lists of issued and revoked tokens of `keyring`, to `destination`."""
    if os.path.lexists(destination):
        raise PyscheddError(f"{destination} exists already; name a new file")
    if not any((records := keyring.export_records()).values()):
        verification.copy_store(path, destination)
        return check_store(destination)
    # The destination may be on a file system that cannot hold a writable store.
    temporary_path = f"{path}.backup-{os.getpid()}"
    try:
        verification.copy_store(path, temporary_path)
        _swap_token_records(temporary_path, records)
        verification.copy_store(temporary_path, destination)
    finally:
        file_format.remove_store_files(temporary_path)
    return check_store(destination)


def _swap_token_records(path: str, records: dict[str, list[str]] | None) -> dict[str, list[str]]:
    """Put `records` in the store at `path`, or with None delete them. Return those that it had."""
    with closing(Store(path, TABLES)) as store:
        draft = store.create_pending_snapshot()
        previous: dict[str, list[str]] = draft.records.get(_TOKENS_RECORD) or {}
        draft.records[_TOKENS_RECORD] = records
        store.commit(draft, store.snapshot.archive.disk_bytes)
    return previous


def restore_store(backup_path: str, path: str, replaced_path: str, keyring: Keyring) -> bool:
    """Put a copy of the backup at `path`, and what was there at `replaced_path`. No daemon may be using it.

    The backup's revoked tokens are added to those of `keyring`, so that none becomes valid again.
    Returns whether the ids that were given out since the backup are known, and so will not be used again.
    """
    temporary_path = f"{path}.restoring"
    try:
        verification.copy_store(backup_path, temporary_path)
        keyring.merge_records(_swap_token_records(temporary_path, None))
        are_ids_known = _copy_counters(path, temporary_path)
        if os.path.lexists(path):
            os.link(path, replaced_path)
            if os.path.exists(wal_path := file_format.get_wal_path(path)):
                os.link(wal_path, file_format.get_wal_path(replaced_path))
        replace_store(path, temporary_path)
    finally:
        file_format.remove_store_files(temporary_path)
    return are_ids_known


def _copy_counters(old_path: str, new_path: str) -> bool:
    try:
        with closing(Store(old_path, TABLES, readonly=True)) as store:
            old_records = store.snapshot.records
    except StorageError:
        return False
    with closing(Store(new_path, TABLES)) as store:
        draft = store.create_pending_snapshot()
        draft.records |= {
            name: max(old_records.get(name, 1), draft.records.get(name, 1)) for name in _COUNTERS
        }
        store.commit(draft, store.snapshot.archive.disk_bytes)
    return True


def compact_store(path: str) -> None:
    """Return the free pages of the store at `path` to the file system. No daemon may be using it."""
    temporary_path = f"{path}.compacting"
    verification.copy_store(path, temporary_path)
    replace_store(path, temporary_path)


def replace_store(path: str, temporary_path: str) -> None:
    """Move the closed store at `temporary_path` to `path`."""
    if os.path.exists(file_format.get_wal_path(temporary_path)):
        raise StorageError(f"cannot write to {temporary_path}: its last checkpoint failed")
    if os.path.exists(lock_path := file_format.get_lock_path(path)):
        os.unlink(lock_path)  # It describes the old file, which a backup may still be reading.
    wal_path = file_format.get_wal_path(path)
    file_format.replace_and_sync(temporary_path, path)
    if os.path.exists(wal_path):
        os.unlink(wal_path)
