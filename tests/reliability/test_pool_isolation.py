"""Pools that share a store, or whose directory is deleted or copied."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from harness.polling import wait_until
from pyschedd import Client, PyscheddError
from pyschedd.common.daemon_launcher import run_private_pool, start_daemon, stop_daemon
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.daemon import spool_lock
from pyschedd_storage.locking import find_network_file_system
from pyschedd_storage.store import StorageError, Store

EXECUTING = "JobCurrentStartExecutingDate =!= undefined"
# Leaves 400 GiB of address space, less than a kernel with 39-bit addresses does.
SMALL_ADDRESS_SPACE_PROGRAM = """
import mmap, sys
from pyschedd_storage.store import Store
def reserve(size):
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=0)
gap, reserved = reserve(400 << 30), []
try:
    while True:
        reserved.append(reserve(64 << 30))
except OSError:
    gap.close()
store = Store(sys.argv[1], ["rows"])
draft = store.create_pending_snapshot()
draft.records["answer"] = 42
store.commit(draft, 0)
"""


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def submit_job(client, name):
    """Submit a job that appends a line to NAME.starts, and runs until the file `finish` exists."""
    Path("job.sh").write_text('echo >>"$1.starts"; until [ -e finish ]; do sleep 0.05; done')
    job = client.submit({"executable": "/bin/sh", "arguments": f"job.sh {name}"})
    assert client.wait(job, until=EXECUTING, timeout=30)
    wait_until(lambda: Path(f"{name}.starts").exists())
    return job


def test_second_daemon_on_one_spool_is_refused(tmp_path):
    (tmp_path / "link").symlink_to("first/spool")
    with run_private_pool("first"), pytest.raises(PyscheddError, match="its own SPOOL"):
        start_daemon(PoolDirectory("second"), [f"SPOOL={tmp_path}/link"], "attached")
    with run_private_pool("second", [f"SPOOL={tmp_path}/link"]):
        pass


@pytest.mark.parametrize("arguments", [["compact"], ["restore", "backup"], ["import", "job_queue.log"]])
def test_maintenance_of_a_spool_in_use_is_refused(tmp_path, arguments):
    Path("second").mkdir()
    Path("second/condor_config").write_text(f"SPOOL = {tmp_path}/first/spool\n")
    command = [sys.executable, "-m", "pyschedd", *arguments, "--dir", "second"]
    with run_private_pool("first"):
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode and "its own SPOOL" in result.stderr


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
def test_store_is_locked_under_every_name(create_link):
    with closing(Store("store", ["rows"])):
        create_link("store", "link")
        with pytest.raises(StorageError, match="in use"):
            Store("link", ["rows"])


def test_commit_to_a_deleted_store_is_refused():
    with closing(Store("store", ["rows"])) as store:
        draft = store.create_pending_snapshot()
        draft.records["answer"] = 42
        os.unlink("store")
        with pytest.raises(StorageError, match="deleted"):
            store.commit(draft, 0)


def test_daemon_of_a_deleted_pool_exits_and_leaves_the_next_pool_alone():
    old_daemon = start_daemon(PoolDirectory("pool"), [], "attached")
    try:
        with Client("pool") as client:
            submit_job(client, "old")
        shutil.rmtree("pool")
        with run_private_pool("pool"), Client("pool") as client:
            job = submit_job(client, "new")
            assert old_daemon.wait(30) == 0
            Path("finish").touch()
            assert client.wait(job, timeout=30)
    finally:
        stop_daemon(old_daemon)
    assert [Path(f"{name}.starts").read_text() for name in ("old", "new")] == ["\n", "\n"]


def test_daemon_of_a_deleted_pool_releases_a_spool_elsewhere(tmp_path):
    daemon = start_daemon(PoolDirectory("pool"), [f"SPOOL={tmp_path}/spool"], "attached")
    try:
        shutil.rmtree("pool")
        assert daemon.wait(30) == 0
    finally:
        stop_daemon(daemon)


def test_copy_of_a_pool_leaves_the_original_alone():
    with run_private_pool("pool"), Client("pool") as client:
        job = submit_job(client, "original")
        subprocess.run(["cp", "-a", "pool", "copy"], check=True)
        Path("copy/spool/claims").mkdir()
        with run_private_pool("copy", ["START=false"]), Client("copy") as copy_client:
            assert copy_client.wait(job, until="JobStatus == 1", timeout=30)
        assert not Path("copy/spool/claims").exists()
        Path("finish").touch()
        assert client.wait(job, timeout=30)
    assert Path("original.starts").read_text() == "\n"


@pytest.mark.parametrize(
    ("type_name", "is_refused"), [("nfs4", True), ("fuse.sshfs", True), ("ext4", False), ("overlay", False)]
)
def test_spool_on_a_network_file_system_is_refused(tmp_path, monkeypatch, type_name, is_refused):
    device = tmp_path.stat().st_dev
    Path("mountinfo").write_text(
        "21 1 999:1 / /other rw - cifs //server/share rw\n"
        f"22 1 {os.major(device)}:{os.minor(device)} / /home\\040x rw shared:1 - {type_name} source rw\n"
    )
    monkeypatch.setattr(
        spool_lock, "find_network_file_system", lambda path: find_network_file_system(path, "mountinfo")
    )
    if is_refused:
        with pytest.raises(PyscheddError, match=f"{type_name}.*Set SPOOL"), spool_lock.lock_spool("spool"):
            pass
    else:
        with spool_lock.lock_spool("spool"):
            assert Path("spool").is_dir()


def test_store_opens_in_a_small_address_space():
    subprocess.run([sys.executable, "-c", SMALL_ADDRESS_SPACE_PROGRAM, "store"], check=True)
    with closing(Store("store", ["rows"])) as store:
        assert store.snapshot.records["answer"] == 42
