"""pyschedd import. The files in data/htcondor were written by HTCondor's schedd and its commands."""

import getpass
import os
import re
import shutil
import subprocess
from contextlib import closing

import pytest

from harness.polling import wait_until
from pyschedd import Client
from pyschedd.common.daemon_launcher import run_private_pool
from pyschedd.maintenance.condor_files import replay_queue_log
from pyschedd.maintenance.importer import QueueImporter
from pyschedd.queue.projection import get_full_ad
from pyschedd.queue.schema import JOBS_TABLE, TABLES
from pyschedd.settings.loader import from_text
from pyschedd_storage.store import Store

# The schedd has these only in its memory, and not in its log.
UNLOGGED_ATTRIBUTE_PATTERN = re.compile(r"^(AutoCluster\w+|ServerTime|LastRejMatchTime) = .*\n", re.MULTILINE)
HEADER = "101 0.0 Job Machine\n101 01.-1 Job Machine\n"
CLUSTER = (
    HEADER + '103 01.-1 Owner "user"\n103 01.-1 JobUniverse 5\n103 01.-1 JobStatus 1\n101 1.0 Job Machine\n'
)


def parse_long_ads(text):
    return [set(ad.splitlines()) for ad in UNLOGGED_ATTRIBUTE_PATTERN.sub("", text).strip().split("\n\n")]


@pytest.fixture
def import_log(tmp_path):
    def import_jobs(log, only_user=None):
        (tmp_path / "log").write_text(log)
        QueueImporter(5, from_text(f"LOCAL_DIR = {tmp_path}"), only_user).create_store(
            str(tmp_path / "store"), str(tmp_path / "log"), [], allow_partial=False
        )
        with closing(Store(str(tmp_path / "store"), TABLES)) as store:
            blocks = store.snapshot.tables[JOBS_TABLE].blocks
            return [get_full_ad(block, row) for block in blocks for row in range(block.size)]

    return import_jobs


def test_command_output_after_import_matches_htcondor(tmp_path, data, run_cli, monkeypatch):
    monkeypatch.setattr("pyschedd.cli.maintenance.get_user_name", lambda uid: "user")
    monkeypatch.chdir(data / "htcondor")
    output = run_cli("import", "--dir", tmp_path, "job_queue.log", "--history", "history")
    assert output == "Imported: 7 jobs in the queue, 4 in the history.\n1 job running before, and idle now.\n"
    assert "import into a new pool" in run_cli("import", "--dir", tmp_path, "job_queue.log", status=1)
    with run_private_pool(str(tmp_path), ["START=false", "START_LOCAL_UNIVERSE=false"]) as pool_directory:
        environ = os.environ | pool_directory.build_environment(os.environ)
        queue = subprocess.check_output(["condor_q", "-all", "-long"], env=environ, text=True)
        history = subprocess.check_output(["condor_history", "-long"], env=environ, text=True)
        with closing(Client(pool_directory.path)) as client:
            assert client.new_cluster() == 7
    assert history == (data / "htcondor/condor_history.txt").read_text()
    pairs = zip(
        parse_long_ads(queue), parse_long_ads((data / "htcondor/condor_q.txt").read_text()), strict=True
    )
    differences = [
        {line.split()[0] for line in actual_lines ^ expected_lines} for actual_lines, expected_lines in pairs
    ]
    assert differences.pop(5) == {
        "JobStatus",
        "LastJobStatus",
        "EnteredCurrentStatus",
        "CurrentHosts",
        "ShadowBday",
    }
    assert not any(differences)


def test_a_log_that_was_saved_on_windows_reads_the_same(tmp_path, data):
    original = data / "htcondor/job_queue.log"
    (tmp_path / "log").write_bytes(b"\xef\xbb\xbf" + original.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert replay_queue_log(tmp_path / "log") == replay_queue_log(original)


@pytest.mark.parametrize("tail", ["105\n103 1.0 A 2\n", "103 1.0 A 2", '105\n103 1.0 A "torn'])
def test_an_incomplete_last_record_or_transaction_is_dropped(import_log, tail):
    assert import_log(CLUSTER + "105\n103 1.0 A 1\n106\n" + tail)[0]["A"] == 1


def test_secrets_are_dropped_and_attribute_name_case_is_preserved(import_log):
    first, second = import_log(CLUSTER + '103 1.0 ClaimId "x"\n103 1.0 tag 1\n101 1.1 J M\n103 1.1 TAG 2\n')
    assert (first["tag"], second["TAG"], "ClaimId" in first) == (1, 2, False)


@pytest.mark.parametrize(
    ("line", "user", "cause"),
    [
        ("103 1.0 JobUniverse 9\n", None, "universe = grid is not supported"),
        ("103 1.0 JobUniverse 13\n103 1.0 JobStatus 2\n", None, "universe = vm is not supported"),
        ("", "other", "a pool of other cannot run jobs as user"),
    ],
)
def test_unsupported_jobs_are_held(import_log, line, user, cause):
    (job,) = import_log(CLUSTER + line, user)
    assert (job["JobStatus"], job["HoldReason"]) == (5, f"Imported from HTCondor, but {cause}")


@pytest.mark.parametrize(
    ("log", "problem"),
    [
        ("", "has no header ad"),
        ("Owner = 1\n", "line 1: 'Owner = 1' is not a record"),
        (CLUSTER + "103 1.0 A 1 +\n", "line 7: A: "),
        (CLUSTER + "103 1.0 #run 1\n", "line 7: #run: "),
        (CLUSTER + "103 1.0 JobStatus 9\n", "job 1.0: JobStatus must be"),
        (CLUSTER + '103 01.-1 JobMaterializeDigestFile "x"\n', "cluster 1 has jobs that are not yet"),
    ],
)
def test_an_invalid_log_imports_nothing(tmp_path, run_cli, log, problem):
    (tmp_path / "log").write_text(log)
    assert problem in run_cli("import", "--dir", tmp_path / "pool", tmp_path / "log", status=1)
    assert not list(tmp_path.glob("pool/spool/*.lmdb*"))


def write_queue_log(spool, *jobs):
    """Each job is the only one of its cluster, and maps attribute names to ClassAd text."""
    defaults = {"Owner": f'"{getpass.getuser()}"', "JobUniverse": 5, "JobStatus": 1, "Requirements": "true"}
    defaults |= {"RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1, "ShouldTransferFiles": '"YES"'}
    lines = ["101 0.0 Job Machine"]
    for cluster, job in enumerate(jobs, 1):
        lines.append(f"101 {cluster}.0 Job Machine")
        lines += [f"103 {cluster}.0 {name} {text}" for name, text in (defaults | job).items()]
    write_files(spool, {"job_queue.log": "\n".join([*lines, ""])})
    return spool / "job_queue.log"


def write_files(directory, contents, mtime=None):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
        (directory / name).chmod(0o755)
        os.utime(directory / name, mtime and (mtime, mtime))


def test_checkpoints_and_spooled_files_are_copied(tmp_path, run_cli):
    spool, work, program = tmp_path / "condor", tmp_path / "work", "#!/bin/sh\ncat state/step input >result\n"
    spooled_directory = spool / "2/0/cluster2.proc0.subproc0"
    write_files(work, {"input": "local\n"})
    write_files(
        spool / "1", {"cluster1.ickpt.subproc0": program, "0/cluster1.proc0.subproc0/state/step": "1\n"}
    )
    write_files(spool / "1/0/cluster1.proc0.subproc0.tmp", {"state/step": "2\n", ".ccommit.con": ""})
    write_files(spooled_directory, {"program": program, "input": "spooled\n"}, mtime=1000)
    write_files(spooled_directory, {"state/step": "7\n"})
    write_files(spool / "2/0/cluster2.proc0.subproc0.tmp", {"state/step": "torn"})
    job = {"Cmd": '"program"', "TransferInput": '"input"', "Iwd": f'"{work}"', "CheckpointNumber": 0}
    spooled = {"Iwd": f'"{spooled_directory}"', "SUBMIT_Iwd": f'"{work}"', "LeaveJobInQueue": "true"}
    log = write_queue_log(spool, job, job | spooled | {"StageInStart": 1000, "StageInFinish": 1000})
    output = run_cli("import", "--dir", tmp_path / "pool", log)
    assert "2 jobs with a checkpoint or spooled files, which were copied" in output
    shutil.rmtree(spool)
    with run_private_pool(str(tmp_path / "pool")) as pool, closing(Client(pool.path)) as client:
        assert client.wait(1, timeout=30)
        wait_until(lambda: client.query(2, constraint="JobStatus == 4"))
        assert (work / "result").read_text() == "2\nlocal\n"
        (work / "input").unlink()
        subprocess.run(
            ["condor_transfer_data", "2"], env=os.environ | pool.build_environment(os.environ), check=True
        )
    assert (work / "result").read_text() == "7\nspooled\n"
    assert not (work / "input").exists()


def test_a_job_whose_checkpoint_is_missing_is_held(import_log, tmp_path):
    (job,) = import_log(CLUSTER + "103 1.0 CheckpointNumber 3\n")
    assert job["JobStatus"] == 5
    assert job["HoldReason"].endswith(f"{tmp_path}/1/0/cluster1.proc0.subproc0: No such file or directory")


def test_a_failed_import_leaves_no_checkpoint(tmp_path, run_cli):
    write_files(tmp_path / "condor/1/0/cluster1.proc0.subproc0", {"state": "1"})
    log = write_queue_log(tmp_path / "condor", {}, {"JobStatus": 9})
    run_cli("import", "--dir", tmp_path / "pool", log, status=1)
    assert not list((tmp_path / "pool").rglob("state"))


def test_a_released_job_does_not_run_without_its_missing_feature(tmp_path, run_cli):
    job = {"Cmd": '"/bin/true"', "Iwd": f'"{tmp_path}"', "ToolDaemonCmd": '"tool"'}
    run_cli("import", "--dir", tmp_path / "pool", write_queue_log(tmp_path / "condor", job))
    with run_private_pool(str(tmp_path / "pool")) as pool, closing(Client(pool.path)) as client:
        client.release(1)
        (ad,) = wait_until(lambda: client.query(1, constraint="JobStatus == 5"))
        assert "tool_daemon_cmd is not supported" in ad["HoldReason"]
        assert not ad.get("NumJobStarts")
        client.edit(1, {"ToolDaemonCmd": ""})
        client.release(1)
        assert client.wait(1, timeout=30)
        assert client.history(1)[0]["ExitCode"] == 0
