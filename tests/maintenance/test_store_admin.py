"""pyschedd backup, restore, check and compact, and the metrics."""

import http.client
import socket
import threading
from contextlib import closing, contextmanager

import pytest

from pyschedd import Client
from pyschedd.common.daemon_launcher import run_private_pool

HELD_JOB = {"executable": "/bin/true", "arguments": "$(Process)", "hold": "true"}


@contextmanager
def run_pool_with_client(directory):
    with run_private_pool(str(directory)), closing(Client(str(directory))) as client:
        yield client


def edit_until_stopped(directory, stop_event):
    with closing(Client(str(directory))) as client:
        while not stop_event.is_set():
            client.edit(1, {"Round": client.query("1.0")[0]["Round"] + 1})


def test_a_backup_made_under_load_is_restored(tmp_path, run_cli):
    pool, backup, stop_event = tmp_path / "pool", tmp_path / "backup", threading.Event()
    with run_pool_with_client(pool) as client:
        client.submit(HELD_JOB | {"+Round": 0}, 5000)
        client.remove(client.submit(HELD_JOB, 7))
        (editor := threading.Thread(target=edit_until_stopped, args=(pool, stop_event))).start()
        try:
            assert "5,000 jobs in the queue, 7 in the history" in run_cli("backup", "--dir", pool, backup)
        finally:
            stop_event.set()
            editor.join()
        assert backup.stat().st_mode & 0o777 == 0o600
        assert "exists already" in run_cli("backup", "--dir", pool, backup, status=1)
        assert "stop it first" in run_cli("restore", "--dir", pool, backup, status=1)
        later_cluster = client.submit(HELD_JOB).cluster
        assert "is sound: 5,001 jobs" in run_cli("check", "--dir", pool)
    run_cli("restore", "--dir", pool, backup)
    assert "5,001 jobs" in run_cli("check", *pool.glob("spool/*.replaced-*"))
    store = pool / "spool/queue.lmdb"
    original_size = store.stat().st_size
    run_cli("compact", "--dir", pool)
    assert store.stat().st_size < original_size / 4
    with run_pool_with_client(pool) as client:
        rounds = [job["Round"] for job in client.query(attributes=["Round"])]
        assert rounds == rounds[:1] * 5000
        assert len(client.history()) == 7
        assert client.new_cluster() > later_cluster


def test_a_damaged_store_is_replaced_but_a_damaged_backup_is_not_used(tmp_path, run_cli, old_store):
    pool, damaged_backup = tmp_path / "pool", tmp_path / "bad"
    store = pool / "spool/queue.lmdb"
    store.parent.mkdir(parents=True)
    store.write_bytes(b"ruined")
    damaged_backup.write_bytes(old_store.read_bytes()[:10_000])
    assert "damaged" in run_cli("restore", "--dir", pool, damaged_backup, status=1)
    assert "damaged" in run_cli("compact", "--dir", pool, status=1)
    assert [path.read_bytes() for path in store.parent.glob("queue*")] == [b"ruined"]
    assert "Cluster ids continue from where the backup" in run_cli("restore", "--dir", pool, old_store)
    assert "483 jobs in the queue and 4 to come, 120 in the history, 4 events" in run_cli("check", store)


def test_errors_name_the_missing_pool_file_or_argument(tmp_path, run_cli, old_store):
    assert "there is no pool in" in run_cli("backup", "--dir", tmp_path / "none", "file", status=1)
    assert "No such file" in run_cli("check", tmp_path / "none", status=1)
    assert "pyschedd backup [OPTIONS] FILE" in run_cli("backup", status=1)
    assert not (tmp_path / "none").exists()


def test_metrics(start_pool):
    pytest.importorskip("prometheus_client")
    # A bound socket that does not listen reserves the port, and SO_REUSEADDR lets the daemon bind it too.
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        reservation.bind(("127.0.0.1", 0))
        port = reservation.getsockname()[1]
        client = start_pool(f"PYSCHEDD_METRICS_PORT={port}").client
    client.remove(client.submit(HELD_JOB, 5), constraint="ProcId < 2")
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    assert {'pyschedd_jobs{status="held"} 3.0', "pyschedd_jobs_left_total 2.0"} <= set(lines)
