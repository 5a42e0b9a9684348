"""The record of each attempt, through the client, the commands and HTCondor's bindings."""

import os
import re
import subprocess
from contextlib import closing

import htcondor2
import pytest

from harness.polling import wait_until
from pyschedd.common.errors import RefusedError
from pyschedd.eventlog.epoch_files import EpochDirectory
from pyschedd.maintenance.store_admin import check_store
from pyschedd.queue.access import Caller
from pyschedd.queue.history import HistorySearch
from pyschedd.queue.projection import Projection
from pyschedd.queue.schema import TABLES
from pyschedd.queue.selection import Selector
from pyschedd.settings.loader import from_text
from pyschedd.testing import Pool
from pyschedd_protocol.ad_frame import Frame
from pyschedd_storage.store import Store
from pyschedd_storage.verification import copy_store

SUMMARY = ["RunInstanceID", "EpochOutcome", "JobStatus", "ExitCode", "LastRemoteWallClockTime"]
RETRIED, INTERRUPTED, ONCE, NEVER_RUN, RETAINED = "12345"


def run_command(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True)


def get_values(ads, names):
    return [tuple(ad.get(name) for name in names) for ad in reversed(ads)]


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """A pool with five clusters of one job, each with a different sequence of attempts."""
    directory = tmp_path_factory.mktemp("attempts")
    job = {"executable": "/bin/true", "initialdir": directory, "log": "jobs.log"}
    with Pool(simulated=True, manual_clock=True) as pool:
        pool.add_machines("node", Cpus=8, Memory=8192)
        pool.simulate(duration=600)
        pool.simulate(f"ClusterId == {RETRIED}", exit_code="NumJobStarts < 2 ? 7 : 0")
        pool.submit({**job, "max_retries": 5, "should_transfer_files": "YES"})
        for commands in ({}, {}, {"hold": True}, {"leave_in_queue": True}):
            pool.submit({**job, "should_transfer_files": "NO", **commands})
        pool.advance(120)
        pool.client.vacate(INTERRUPTED)
        pool.advance(180)
        pool.client.hold(INTERRUPTED, reason="by hand")
        pool.advance(0)
        pool.client.edit(INTERRUPTED, {"RequestMemory": 300})
        pool.client.release(INTERRUPTED)
        pool.advance(60)
        pool.client.remove([INTERRUPTED, NEVER_RUN])
        pool.advance(minutes=25)
        pool.client.edit(RETAINED, {"LeaveJobInQueue": False})
        pool.advance(minutes=2)
        pool.log_path = str(directory / "jobs.log")
        yield pool


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        (RETRIED, [(0, "exited", 1, 7, 600), (1, "exited", 1, 7, 600), (2, "exited", 4, 0, 600)]),
        (INTERRUPTED, [(0, "evicted", 1, None, 120), (1, "held", 5, None, 180), (2, "removed", 3, None, 60)]),
        (ONCE, [(0, "exited", 4, 0, 600)]),
        (NEVER_RUN, []),
        (RETAINED, [(0, "exited", 4, 0, 600)]),
    ],
)
def test_each_attempt_has_one_record(pool, cluster, expected):
    assert get_values(pool.client.attempts(cluster, attributes=SUMMARY), SUMMARY) == expected


def test_record_is_the_ad_at_the_end_of_the_attempt(pool):
    last, held, evicted = pool.client.attempts(INTERRUPTED)
    assert (held["HoldReason"].startswith("by hand"), last["RequestMemory"]) == (True, 300)
    assert held["RequestMemory"] != 300
    assert [ad["EpochWriteDate"] - evicted["QDate"] for ad in (evicted, held, last)] == [120, 300, 360]
    assert all(ad["RemoteHost"].endswith("@node") for ad in (evicted, held, last))


def test_history_has_each_job_once(pool):
    assert sorted(ad["ClusterId"] for ad in pool.client.history()) == [1, 2, 3, 4, 5]
    assert len(run_command("condor_history", "-scanlimit", "3", "-af", "ClusterId").stdout.split()) == 3
    since = run_command("condor_history", "-since", INTERRUPTED, "-af", "ClusterId").stdout.split()
    assert set(since) - {NEVER_RUN} == {RETRIED, ONCE, RETAINED}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-epochs 1.0 -af NumShadowStarts", "3 2 1"),
        ("-epochs 1 -forwards -limit 2 -af NumShadowStarts", "1 2"),
        ("-epochs -scanlimit 1 -af ClusterId", "1"),
        ("-epochs -constraint RunInstanceID==1 -af EpochOutcome", "exited held"),
        ("-epochs -constraint JobStatus==5&&RemoteHost=!=undefined -af EpochOutcome", "held"),
        ("-epochs 2 -since RunInstanceID==0&&ClusterId==2 -af EpochOutcome", "removed held"),
        ("-transfer-history -limit 3 -af TransferClass RunInstanceID", "OUTPUT 2 INPUT 2 OUTPUT 1"),
        ("-transfer-history:I -af ClusterId NumShadowStarts", "1 3 1 2 1 1"),
        ("-transfer-history:c -af ClusterId", ""),
    ],
)
def test_condor_history_lists_records(pool, arguments, expected):
    assert run_command("condor_history", *arguments.split()).stdout.split() == expected.split()


@pytest.mark.parametrize("arguments", ["-transfer-history", "-transfer-history:x -l", "-epochs:d"])
def test_condor_history_refuses_by_name(pool, arguments):
    result = run_command("condor_history", *arguments.split())
    assert result.returncode == 1
    assert arguments.partition(":")[0] in result.stderr


def test_unknown_record_type_is_refused(pool):
    with pytest.raises(RefusedError, match="no records of type SPAWN"):
        pool.client.attempts(types=["SPAWN"])


def test_bindings_read_epochs_and_transfers(pool):
    schedd = htcondor2.Schedd()
    assert [ad["ExitCode"] for ad in schedd.jobEpochHistory("ClusterId == 1", ["ExitCode"])] == [0, 7, 7]
    assert [ad["TransferClass"] for ad in schedd.jobEpochHistory(ad_type=["INPUT"])] == ["INPUT"] * 3


def test_backup_has_the_attempts(pool, tmp_path):
    copy_store(os.path.join(pool.folder, "spool", "queue.lmdb"), str(tmp_path / "backup"))
    summary = check_store(str(tmp_path / "backup"))
    assert (summary.history_count, summary.attempt_count) == (5, 5)


@pytest.mark.parametrize("record_type", ["EPOCH", "INPUT"])
def test_private_attributes_are_hidden_in_derived_records(pool, record_type):
    def list_hosts(viewer):
        selector, projection = Selector([RETRIED], viewer=viewer), Projection(None, ["RemoteHost"], 0, viewer)
        search = HistorySearch(selector, projection, 0, 10, 100, record_types=[record_type])
        frames = filter(None, search.iter_frames(store, store.snapshot.archive))
        return [bool(host) for frame in frames for host in frame.get_column("RemoteHost")]

    with closing(Store(os.path.join(pool.folder, "spool", "queue.lmdb"), TABLES, readonly=True)) as store:
        assert list_hosts(Caller("other")) == [True] * 3
        assert list_hosts(Caller("other", hidden_attributes=frozenset({"lastremotehost"}))) == [False] * 3


def test_condor_userlog_totals_the_attempts(pool):
    lines = run_command("condor_userlog", "-total", pool.log_path).stdout.splitlines()
    rows = {line.split()[0]: line.split()[1:] for line in lines if line}
    assert rows["2.0"] == ["0+00:06", "0+00:00", "0+00:00", "0+00:02", "0+00:02", "0.0%", "0.0%"]
    assert rows["3.0"] == ["0+00:10", "0+00:10", "0+00:10", "0+00:10", "0+00:00", "100.0%", "100.0%"]
    assert rows["Total"][0] == "0+00:56"
    evictions = run_command("condor_userlog", "-raw", "-evict", "-j", "2", pool.log_path).stdout.splitlines()
    assert [line.split()[-3] for line in evictions] == ["0+00:02", "0+00:03", "0+00:01"]


def test_attempts_survive_a_crash(pool):
    expected = pool.client.attempts()
    pool.restart()
    assert pool.client.attempts() == expected


def test_attempts_are_exported_to_text_files(pool, tmp_path):
    path, directory = tmp_path / "epochs", tmp_path / "jobs"
    directory.mkdir()
    pool.configure(JOB_EPOCH_HISTORY=path, JOB_EPOCH_HISTORY_DIR=directory)
    pool.simulate(duration=1, exit_code=1)
    cluster = str(pool.submit({"executable": "/bin/true", "max_retries": 1}, count=2))
    pool.advance(5)
    paths = [path, *(directory / f"job.runs.{cluster}.{proc}.ads" for proc in range(2))]
    wait_until(
        lambda: [file.read_text().count("\n*** EPOCH ") for file in paths if file.exists()] == [4, 2, 2]
    )

    def list_records(*arguments):
        return run_command("condor_history", *arguments, "-af", "ProcId", "RunInstanceID").stdout.splitlines()

    assert list_records("-epochs", "-file", path) == list_records("-epochs", cluster)
    assert list_records("-epochs", "-directory", f"{cluster}.1") == ["1 1", "1 0"]
    # A file is deleted only if all of its records were printed.
    assert len(list_records("-epochs:d", "-directory", "-constraint", "ProcId + RunInstanceID < 2")) == 3
    assert list(directory.iterdir()) == paths[2:]


def test_each_finished_job_gets_a_file_in_the_per_job_directory(pool, tmp_path):
    (directory := tmp_path / "accounting").mkdir()
    pool.configure(PER_JOB_HISTORY_DIR=directory)
    pool.simulate(duration=1, exit_code="ProcId + 3")
    cluster = str(pool.submit({"executable": "/bin/true", "max_retries": 1}, count=2))
    pool.advance(5)
    paths = [directory / f"history.{cluster}.{proc}" for proc in range(2)]
    wait_until(lambda: sorted(directory.iterdir()) == paths)
    assert run_command("condor_q", "-jobads", paths[1], "-af", "ExitCode", "NumJobStarts").stdout == "4 2\n"


def test_batch_that_is_repeated_after_a_crash_adds_only_new_attempts(tmp_path):
    directory = EpochDirectory(from_text(f"JOB_EPOCH_HISTORY_DIR = {tmp_path}", "SCHEDD"))
    records = directory.format_records(Frame(3, {"ClusterId": 1, "ProcId": 0}, {"RunInstanceID": [0, 1, 2]}))
    directory.append_records(records[:2])
    directory.append_records(records)
    assert re.findall(r"RunInstanceId=(\d)", (tmp_path / "job.runs.1.0.ads").read_text()) == ["0", "1", "2"]
