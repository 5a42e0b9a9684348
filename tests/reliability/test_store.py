"""Stores that are old, too new, damaged or limited in size."""

import random
import resource
import shutil
from contextlib import closing

import pytest

from pyschedd import Client
from pyschedd.common.daemon_launcher import run_private_pool
from pyschedd.common.errors import PyscheddError
from pyschedd.eventlog.events import Event
from pyschedd.queue import outbox
from pyschedd.queue.schema import JOBS_TABLE, TABLES, UNMATERIALIZED_TABLE, decode_job_key
from pyschedd_storage import columns, file_format
from pyschedd_storage.block import Block
from pyschedd_storage.store import StorageError, Store

PAGE_BYTES = 4096
MIXED_CELLS = [1, 1.0, True, "é\udcff", b"{ 1,2 }", None]

pytestmark = pytest.mark.skipif(resource.getpagesize() != PAGE_BYTES, reason="the sample has pages of 4 KB")


def get_rows_by_id(blocks):
    return {decode_job_key(key): block.get_row(row) for block in blocks for row, key in enumerate(block.keys)}


def read_store(path):
    with closing(Store(str(path), TABLES, readonly=True)) as store:
        snapshot, history = store.snapshot, {}
        for index in range(len(snapshot.archive.entries)):
            with store.open_archived_block(snapshot.archive, index) as block:
                history |= get_rows_by_id([block])
        tables = {name: get_rows_by_id(table.blocks) for name, table in snapshot.tables.items()}
        return tables, history, snapshot.records, store.read_journal()


def move_into_spool(store):
    (store.parent / "spool").mkdir()
    return store.rename(store.parent / "spool/queue.lmdb")


def test_format_1_is_read_completely(old_store):
    tables, history, records, journal = read_store(old_store)
    assert list(history) == [(1, proc) for proc in range(4, 600, 5)]
    assert list(tables[JOBS_TABLE]) == [(1, proc) for proc in range(600) if proc % 5 < 4] + [
        (2, 0),
        (2, 1),
        (2, 2),
    ]
    assert list(tables[UNMATERIALIZED_TABLE]) == [(3, proc) for proc in range(4)]
    for proc in range(600):
        job = (tables[JOBS_TABLE] | history)[1, proc]
        assert (job["args"], repr(job.get("mixed"))) == (f"item {proc}", repr(MIXED_CELLS[proc % 6]))
        assert job["jobstatus"] == (3 if proc % 5 == 4 else 1)
    assert records == {"cluster": 10, "entry": 3}
    entries = [outbox.from_journal(*entry) for entry in journal]
    events = [(entry.event, entry.jobs.get_column("ProcId")) for entry in entries]
    assert events == [(Event.SUBMIT, [0, 1, 2]), (Event.HELD, [1])]


def test_a_daemon_serves_format_1(old_store):
    move_into_spool(old_store)
    with (
        run_private_pool(str(old_store.parent)) as pool_directory,
        closing(Client(pool_directory.path)) as client,
    ):
        assert client.query("2.1")[0]["HoldReason"] == "via condor_hold (by user user)"
        assert len(client.history(1)) == 120
        assert client.remove(1) == {"done": 480}
        assert client.new_cluster() == 10


def test_the_first_commit_migrates_format_1(old_store):
    original_data, (tables, history, records, journal) = old_store.read_bytes(), read_store(old_store)
    Store(str(old_store), TABLES).close()
    assert old_store.read_bytes() == original_data
    with closing(Store(str(old_store), TABLES)) as store:
        draft = store.create_pending_snapshot()
        draft.records["run"] = 5
        store.commit(draft, 1 << 40)
    assert read_store(old_store) == (tables, history, records | {"run": 5}, journal)
    with file_format.open_environment(str(old_store), readonly=True) as env, env.begin() as txn:
        assert columns.unpack_value(txn.get(b"format")) == 2


def test_format_2_is_read_completely(crashed_store, old_store):
    tables, history, records, journal = read_store(old_store)
    jobs = tables[JOBS_TABLE]
    jobs[1, 0] |= {"note": "é\udcff", "real": 1.0}
    jobs[1, 2] |= {"note": b"N + 1"}
    jobs[10, 0] = jobs[2, 0] | {"clusterid": 10}
    history[1, 1] = jobs.pop((1, 1)) | {"jobstatus": 3}
    assert read_store(crashed_store) == (tables, history, records | {"cluster": 11}, journal[1:])


def test_maintenance_keeps_the_commits_in_the_wal(crashed_store, tmp_path, run_cli):
    pool, backup, content = tmp_path / "pool", tmp_path / "backup", read_store(crashed_store)
    (pool / "condor_config").touch()
    assert "483 jobs in the queue and 4 to come, 121 in the history" in run_cli("check", crashed_store)
    run_cli("backup", "--dir", pool, backup)
    shutil.copytree(pool, tmp_path / "copy")
    run_cli("compact", "--dir", tmp_path / "copy")
    run_cli("restore", "--dir", pool, backup)
    [replaced] = pool.glob("spool/*.replaced-*[0-9Z]")
    assert not list(tmp_path.glob("*/spool/queue.lmdb-wal"))
    for path in (backup, replaced, tmp_path / "copy/spool/queue.lmdb"):
        assert read_store(path) == content
    assert read_store(crashed_store)[:2] == content[:2]


def test_a_newer_format_is_refused_untouched(old_store):
    path = move_into_spool(old_store)
    with file_format.open_environment(str(path)) as env, env.begin(write=True) as txn:
        txn.put(b"format", columns.pack_value(3))
    before = path.read_bytes()
    with (
        pytest.raises(PyscheddError, match="it has format 3, and this version reads formats 1 and 2"),
        run_private_pool(str(old_store.parent)),
    ):
        pass
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[:100],
        lambda data: data[: 3 * PAGE_BYTES],
        lambda data: data[:-PAGE_BYTES],
        lambda data: b"not a store\n" * 1000,
        lambda data: data[: 2 * PAGE_BYTES] + bytes(len(data) - 2 * PAGE_BYTES),
        lambda data: data.replace(b"item 77", b"item 78"),
    ],
    ids=["empty", "stump", "short", "a page short", "text", "zeros", "one letter"],
)
def test_a_damaged_store_is_refused_untouched(old_store, corrupt):
    old_store.write_bytes(corrupted_data := corrupt(old_store.read_bytes()))
    with pytest.raises(StorageError, match=r"queue\.lmdb: it is damaged"):
        Store(str(old_store), TABLES)
    assert old_store.read_bytes() == corrupted_data


@pytest.mark.parametrize("seed", range(8))
def test_a_corrupted_page_is_detected_or_harmless(old_store, seed):
    original_content, data, random_generator = (
        read_store(old_store),
        bytearray(old_store.read_bytes()),
        random.Random(seed),
    )
    start = random_generator.randrange(2, len(data) // PAGE_BYTES) * PAGE_BYTES + random_generator.choice(
        [8, 12, 16, PAGE_BYTES - 40]
    )
    data[start : start + 4] = random_generator.randbytes(4)
    old_store.write_bytes(data)
    try:
        assert read_store(old_store) == original_content
    except StorageError as error:
        assert "damaged" in str(error)


def test_the_file_stops_growing_when_the_history_is_bounded(tmp_path):
    path, sizes = tmp_path / "queue.lmdb", []
    with closing(Store(str(path), TABLES)) as store:
        for start in range(0, 120_000, 1000):
            keys, draft = range(start, start + 1000), store.create_pending_snapshot()
            draft.archived.append(
                Block.from_attributes(keys, {"Text": columns.from_cells([f"{key:99}" for key in keys])})
            )
            store.commit(draft, 1_000_000)
            sizes.append(path.stat().st_size)
        assert store.snapshot.archive.count_rows() == 9000
    assert sizes[40] == sizes[-1]
