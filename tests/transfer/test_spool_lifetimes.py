"""The copies of executables in the spool, and the deletion of checkpoints from their destination."""

import os
from pathlib import Path

import pytest
import trio

from harness.polling import wait_until
from harness.web_server import run_web_server
from pyschedd import Client
from pyschedd.common.errors import PyscheddError
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.daemon.app import run_schedd
from pyschedd.execute.job_ad import JobAd
from pyschedd.transfer.job_spool import JobSpool
from pyschedd.transfer.manifest import Manifest
from pyschedd.transfer.spooled_executables import SpooledExecutables
from pyschedd.transfer.upload_records import UploadRecord, select_obsolete_records

FAST_SCANS = "PYSCHEDD_JOB_SPOOL_INTERVAL=0.1"
CHECKPOINTING_SCRIPT = """#!/bin/sh
mkdir -p state; echo >>state/steps
[ $(wc -l <state/steps) -gt 3 ] && exec sleep 600
exit 85
"""


def write_script(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o755)


def make_job(**attributes):
    ad = {"ClusterId": 1, "ProcId": 0, **attributes}
    return JobAd({"job": ad, "slot": {}, "options": {"host": "ap"}}, 0)


def test_jobs_run_the_executable_as_it_was_submitted(start_pool, tmp_path):
    pool = start_pool(FAST_SCANS, f"PYSCHEDD_JOB_SPOOL={tmp_path}/jobs")
    for name in "abc":
        write_script(name, f"#!/bin/sh\necho old {name}\n")
    commands = "copy_to_spool = true\nhold = true\noutput = $(name).out\nexecutable = $(name)\n"
    pool.client.submit(
        f"{commands}should_transfer_files = $(mode)\nqueue name,mode from (\na yes\nb no\nb no\n)"
    )
    ad = pool.client.query(1)[0]
    assert (ad["Cmd"], ad.get("CopyToSpool")) == (os.path.abspath("a"), None)
    pool.client.edit("1.2", {"Cmd": os.path.abspath("c"), "Out": "c.out"})
    write_script("a", "#!/bin/sh\necho new\n")
    Path("b").unlink()
    pool.client.release(1)
    assert pool.client.wait(1, timeout=60)
    assert [Path(f"{name}.out").read_text() for name in "abc"] == ["old a\n", "old b\n", "old c\n"]
    wait_until(lambda: not list(tmp_path.glob("jobs/*/*")))
    with pytest.raises(PyscheddError, match="copy_to_spool cannot copy /dev/null: it is not a regular file"):
        pool.client.submit({"executable": "/dev/null", "copy_to_spool": "true", "skip_filechecks": "warn"})
    assert not pool.client.query()


async def test_a_copy_survives_the_scans_during_a_slow_submission(tmp_path, nursery, monkeypatch):
    scans, copy_files, list_directories = [], SpooledExecutables.copy_files, JobSpool.list_job_directories

    def copy_slowly(*arguments):
        copy_files(*arguments)
        scans.clear()
        wait_until(lambda: len(scans) > 3)

    def submit_job():
        with Client(pool_directory.path) as client:
            client.submit({"executable": "/bin/true", "copy_to_spool": "true", "hold": "true"})
            return client.query()[0]

    monkeypatch.setattr(SpooledExecutables, "copy_files", copy_slowly)
    monkeypatch.setattr(
        JobSpool, "list_job_directories", lambda spool: scans.append(1) or list_directories(spool)
    )
    pool_directory = PoolDirectory(str(tmp_path / "pool"))
    os.close(pool_directory.lock_and_prepare([FAST_SCANS]))
    schedd = await nursery.start(run_schedd, pool_directory, os.environ)
    ad = await trio.to_thread.run_sync(submit_job)
    schedd.request_stop(fast=True)
    assert await trio.Path(ad["SpooledCmd"]).exists()


def test_copy_to_spool_obeys_limit_directory_access(start_pool, tmp_path):
    (directory := tmp_path / "allowed").mkdir()
    pool = start_pool(f"LIMIT_DIRECTORY_ACCESS={directory}")
    write_script(directory / "program", "#!/bin/sh\n")
    (directory / "link").symlink_to("/bin/true")
    commands = {"copy_to_spool": "true", "hold": "true"}
    pool.client.submit(commands | {"executable": f"{directory}/program"})
    with pytest.raises(PyscheddError, match="link: it is outside LIMIT_DIRECTORY_ACCESS"):
        pool.client.submit(commands | {"executable": f"{directory}/link"})


@pytest.mark.parametrize(("command", "is_copy"), [("/opt/bin/sh", True), ("/bin/sh", False), ("sh", False)])
def test_the_copy_runs_only_while_cmd_names_its_source(command, is_copy):
    job = make_job(Cmd=command, SpooledCmd="/spool/ada/1.executables/opt/bin/sh")
    assert job.get("Cmd", "").startswith("/spool/") == is_copy


def test_old_checkpoints_are_deleted(start_pool, tmp_path):
    pool = start_pool(FAST_SCANS, "NUM_CPUS=2")
    write_script("program", CHECKPOINTING_SCRIPT)
    (store := tmp_path / "store").mkdir()
    with run_web_server() as server:
        pool.client.submit(
            "executable = program\ncheckpoint_exit_code = 85\ntransfer_checkpoint_files = state\n"
            "should_transfer_files = yes\nrequest_memory = 16\ncheckpoint_destination = $(url)\n"
            f"queue url in {server.url}, file://{store}"
        )

        def list_numbers():
            paths = [*server.files, *map(str, store.glob("*/*/state/steps"))]
            return sorted(path.split("/")[-3] for path in paths if path.endswith("steps"))

        wait_until(lambda: list_numbers() == ["0001", "0001", "0002", "0002"])
        pool.client.remove(1)
        wait_until(lambda: (server.files, server.collections, os.listdir(store)) == ({}, {""}, []))


@pytest.mark.parametrize(
    ("global_id", "is_recorded"),
    [("ap#1.0#1800000000", True), ("ap#11.0#1800000000", False), (".", False), ("", False), ("data", False)],
)
def test_only_the_jobs_own_directory_is_recorded_for_deletion(tmp_path, global_id, is_recorded):
    job = make_job(GlobalJobId=global_id, CheckpointDestination="dav://127.0.0.1/a")
    record = UploadRecord(str(tmp_path), job, Manifest(0, {}))
    record.write_file({})
    record.mark_committed()
    assert (tmp_path / ".uploads/1.0/0000").exists() == is_recorded


def test_the_latest_checkpoint_is_retained_after_its_number_was_reset(tmp_path):
    for modification_time, name in enumerate(["0004", "0005", "0006", "0000", "0001.partial"]):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (modification_time, modification_time))
    assert select_obsolete_records(str(tmp_path), is_queued=True) == ["0004"]
