"""The write-ahead log: torn, corrupt, missing and failing."""

import errno
import os
import shutil
from contextlib import closing
from pathlib import Path

import lmdb
import pytest

from pyschedd_storage import file_format, verification
from pyschedd_storage.block import Block
from pyschedd_storage.store import StorageError, Store
from pyschedd_storage.wal import WAL_BYTES, WalReader, WalWriter

UNLIMITED_BYTES = 1 << 40
PAYLOADS = [b"first" * 5, b"second" * 7, b"third" * 20]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store():
    """A store with row 0 in LMDB, and rows 1 and 2 in its WAL."""
    with closing(Store("store", ["rows"])) as store:
        for key in range(3):
            insert_row(store, key)
        yield store


def insert_row(store, key, text="text"):
    pending = store.create_pending_snapshot()
    pending.tables["rows"].insert_block(Block.from_attributes([key], {"Text": text}))
    pending.records["last"], pending.journal[key] = key, [key]
    store.commit(pending, UNLIMITED_BYTES)


def get_keys(store):
    keys = [key for block in store.snapshot.tables["rows"].blocks for key in block.keys]
    assert store.read_journal() == [(key, [key]) for key in keys]
    assert store.snapshot.records == {"last": keys[-1]}
    return keys


def copy_as_crashed(source="store", destination="crashed"):
    for suffix in ("", "-wal"):
        shutil.copyfile(source + suffix, destination + suffix)
    return destination


def read_keys(path):
    with closing(Store(path, ["rows"], readonly=True)) as store:
        return get_keys(store)


def write_records(payloads):
    """Write `payloads` in a new generation. Return it, and the offset after each record."""
    with closing(WalWriter("store")) as writer:
        writer.start_generation(generation := writer.prepare_generation())
        return generation, [writer.append_record(payload) and writer.used_bytes for payload in payloads]


def overwrite_bytes(path, offset, data):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def raise_io_error(*arguments):
    raise OSError(errno.EIO, os.strerror(errno.EIO))


@pytest.mark.parametrize("old_payloads", [[b"\0"], [b"old" * 9] * 9], ids=["new file", "reused file"])
def test_a_record_torn_at_any_byte_is_discarded(old_payloads):
    write_records(old_payloads)
    old = Path("store-wal").read_bytes()
    generation, (_, start, stop) = write_records(PAYLOADS)
    new = Path("store-wal").read_bytes()
    for cut in range(start, stop + 1):
        for torn in (new[start:cut] + old[cut:stop], old[start:cut] + new[cut:stop]):
            overwrite_bytes("store-wal", start, torn)
            expected = PAYLOADS if torn == new[start:stop] else PAYLOADS[:2]
            assert WalReader("store").parse_records(generation) == expected


def test_corruption_at_any_byte_before_the_last_record_is_detected():
    generation, (_, stop, _) = write_records(PAYLOADS)
    for offset, value in enumerate(Path("store-wal").read_bytes()[:stop]):
        overwrite_bytes("store-wal", offset, bytes([value ^ 1]))
        with pytest.raises(StorageError, match="is corrupt"):
            WalReader("store").parse_records(generation)
        overwrite_bytes("store-wal", offset, bytes([value]))


def test_a_record_that_was_being_written_during_the_read_is_not_corrupt():
    generation, (start, stop, _) = write_records(PAYLOADS)
    record = Path("store-wal").read_bytes()[start:stop]
    overwrite_bytes("store-wal", start, bytes(len(record)))
    reader = WalReader("store")
    overwrite_bytes("store-wal", start, record)
    assert reader.parse_records(generation) == PAYLOADS[:1]


def test_a_small_commit_does_not_write_to_lmdb(store):
    before = Path("store").read_bytes()
    insert_row(store, 3)
    assert Path("store").read_bytes() == before
    assert read_keys(copy_as_crashed()) == [0, 1, 2, 3]


def test_commits_after_a_torn_record_survive_a_second_crash(store):
    wal_path = Path(f"{copy_as_crashed()}-wal")
    overwrite_bytes(wal_path, wal_path.read_bytes().rindex(b"text"), bytes(4))
    with closing(Store("crashed", ["rows"])) as recovered:
        assert get_keys(recovered) == [0, 1]
        insert_row(recovered, 3)
        insert_row(recovered, 4)
        assert read_keys(copy_as_crashed("crashed", "again")) == [0, 1, 3, 4]


def test_a_full_wal_is_checkpointed_and_reused(store):
    for key in range(3, 30):
        insert_row(store, key, "x" * 100_000)
    assert os.path.getsize("store-wal") == WAL_BYTES
    assert read_keys(copy_as_crashed()) == list(range(30))


def test_a_closed_store_is_one_file(store):
    store.close()
    assert not os.path.exists("store-wal")
    assert read_keys("store") == [0, 1, 2]


def test_a_copy_is_one_file_that_ignores_a_later_wal(store):
    verification.copy_store("store", "copy")
    assert read_keys("copy") == [0, 1, 2]
    insert_row(store, 3)
    shutil.copyfile("store-wal", "copy-wal")
    with closing(Store("copy", ["rows"])) as copy:
        insert_row(copy, 4)
    assert read_keys("copy") == [0, 1, 2, 4]


def test_a_missing_or_truncated_wal_is_refused(store):
    os.truncate(f"{copy_as_crashed()}-wal", 4096)
    with pytest.raises(StorageError, match="crashed-wal has 4096 bytes"):
        read_keys("crashed")
    os.unlink("crashed-wal")
    with pytest.raises(StorageError, match="crashed-wal is missing"):
        verification.copy_store("crashed", "copy")
    Path("crashed-wal").touch()
    assert read_keys("crashed") == [0]


def test_a_wal_deleted_under_the_writer_is_created_again(store):
    os.unlink("store-wal")
    insert_row(store, 3)
    insert_row(store, 4)
    assert read_keys(copy_as_crashed()) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("function_name", ["pwrite", "fdatasync"])
def test_a_commit_is_a_checkpoint_if_the_wal_fails(store, monkeypatch, function_name):
    monkeypatch.setattr(os, function_name, raise_io_error)
    insert_row(store, 3)
    assert read_keys(copy_as_crashed()) == [0, 1, 2, 3]


def test_a_failed_commit_changes_neither_memory_nor_disk(store, monkeypatch):
    def raise_disk_error(*arguments):
        raise lmdb.DiskError("no space")

    snapshot = store.snapshot
    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", raise_io_error)
        patch.setattr(file_format, "write_wal_state", raise_disk_error)
        with pytest.raises(StorageError, match="no space"):
            insert_row(store, 3)
    assert store.snapshot is snapshot
    assert get_keys(store) == read_keys(copy_as_crashed()) == [0, 1, 2]
    insert_row(store, 4)
    assert read_keys(copy_as_crashed()) == [0, 1, 2, 4]


def test_the_journal_is_paged_across_lmdb_and_the_wal(store):
    assert store.read_journal(0, 2) == [(0, [0]), (1, [1])]
    pending = store.create_pending_snapshot()
    pending.journal |= {0: None, 1: None}
    store.commit(pending, UNLIMITED_BYTES)
    assert store.read_journal(0, 1) == store.read_journal(2) == [(2, [2])]


def test_a_change_appends_only_its_cells_and_is_replayed_exactly(store):
    def change_rows(mask, changes):
        pending = store.create_pending_snapshot()
        block = (table := pending.tables["rows"]).find_row(10)[0]
        table.replace_block(block, block.with_changes(changes, mask), mask)
        store.commit(pending, UNLIMITED_BYTES)

    def describe_rows(store):
        table = store.snapshot.tables["rows"]
        return [
            {block.original_names[name]: repr(cell) for name, cell in block.get_row(row).items()}
            for block, row in map(table.find_row, range(10, 13))
        ]

    pending = store.create_pending_snapshot()
    pending.tables["rows"].insert_block(Block.from_attributes(range(10, 13), {"Big": "x" * 999, "Size": 1}))
    store.commit(pending, UNLIMITED_BYTES)
    for mask, changes in [
        (b"\1\0\0", {"Size": True, "New": b"Size + 1"}),
        (b"\0\1\1", {"size": 1.0}),
        (b"\1\0\1", {"Size": None}),
        (b"\1\1\1", {"New": None, "Other": "text"}),
        (b"\0\1\0", {"NEW": 2}),
    ]:
        change_rows(mask, changes)
        with closing(Store(copy_as_crashed(), ["rows"], readonly=True)) as recovered:
            assert describe_rows(recovered) == describe_rows(store)
    assert Path("store-wal").read_bytes().count(b"x" * 999) == 2  # The last change is of a name's case.
