"""The administrators' commands, on a simulated pool with a manual clock."""

import os
import pwd

import pytest

from harness.polling import wait_until
from pyschedd import Client, tools
from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.testing import Pool

USER = pwd.getpwuid(os.getuid()).pw_name
MACHINE = "node.example.org"
CONFIG = {
    "NUM_CPUS": 2,
    "NETWORK_HOSTNAME": MACHINE,
    "UID_DOMAIN": "example.org",
    "MAXJOBRETIREMENTTIME": 600,
}


@pytest.fixture(scope="module")
def running_pool():
    with Pool(config=CONFIG, simulated=True, manual_clock=True) as pool:
        pool.simulate(duration="Seconds ?: 100000")
        yield pool


@pytest.fixture
def pool(running_pool):
    with running_pool.activated():
        yield running_pool
        assert tools.run("drain", ["-cancel", MACHINE]) == 0
    running_pool.clear()


@pytest.fixture
def condor(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_command(name, *argv, expected_status=0):
        capfd.readouterr()
        status = tools.run(name, list(map(str, argv)))
        output = "".join(capfd.readouterr())
        assert status == expected_status, output
        return output

    return run_command


def submit_job(pool, *lines):
    submission = pool.submit("\n".join(["executable = /bin/true", *lines, "queue"]))
    pool.advance(0)
    return f"{submission.cluster}.0"


def test_a_graceful_drain_backfills_until_the_retirement_time_and_survives_a_restart(pool, condor):
    job = submit_job(pool)
    condor("drain", "-start", "IsBackfill =?= true", "node")
    refused_job, backfill_job = submit_job(pool), submit_job(pool, "+IsBackfill = true")
    assert list(map(pool.status, (job, refused_job, backfill_job))) == ["running", "idle", "running"]
    assert condor("status", "-claimed", "-af", "Activity") == "Retiring\nRetiring\n"
    pool.advance(599)
    assert pool.status(job) == "running"
    pool.advance(2)
    assert {pool.status(job), pool.status(backfill_job)} == {"idle"}
    assert pool.job(job)["VacateReasonCode"] == 1014
    pool.restart()
    pool.advance(10)
    assert condor("status", "-af", "State", "Activity", "DrainReason") == f"Drained Idle by {USER}\n"
    with Client() as client:
        assert client.request("why", job=job)["cause"] == "draining"
    condor("drain", "-cancel", MACHINE)
    pool.advance(1)
    assert pool.status(job) == "running"


def test_off_startd_drains_the_slots_until_condor_on(pool, condor):
    job = submit_job(pool)
    assert "Kill-Daemon-Peacefully" in condor("off", "-startd", "-peaceful")
    waiting_job = submit_job(pool)
    pool.advance(5000)
    assert (pool.status(job), pool.status(waiting_job)) == ("running", "idle")
    condor("off", "-startd", "-fast")
    pool.advance(1)
    assert pool.status(job) == "idle"
    condor("on", "-startd")
    pool.advance(1)
    assert (pool.status(job), pool.status(waiting_job)) == ("running", "running")
    condor("drain", "-fast", MACHINE)
    condor("on")
    pool.advance(1)
    assert pool.status(job) == "idle"


def test_off_drain_stops_the_daemon_after_the_retirement_time(start_pool, tmp_path):
    pool = start_pool("MAXJOBRETIREMENTTIME = 0")
    pool.run_shell("condor_submit executable=/bin/sleep arguments=1000 log=log -queue 1")
    wait_until(lambda: "Job executing" in (tmp_path / "log").read_text())
    pool.run_shell("condor_off -drain")
    wait_until(lambda: pool.run_shell("condor_q", check=False).returncode)
    wait_until(lambda: "Job was evicted" in (tmp_path / "log").read_text())


def test_q_lists_job_sets_and_their_other_attributes_are_refused(pool, condor):
    set_id = submit_job(pool, "jobset = analysis").removesuffix(".0")
    submit_job(pool, "JOBSET.Name = analysis", "hold = true")
    submit_job(pool, "jobset = other")
    heading, row = condor("q", "-jobset", set_id).splitlines()[-2:]
    assert heading.split() == ["JOBSETID", "NAME", "OWNER", "COMPLETE", "REMOVED", "IDLE", "RUNNING", "HELD"]
    assert row.split() == [set_id, "analysis", USER, "0", "0", "0", "1", "1"]
    assert condor("q", "-jobset", "-constraint", "NumHeld == 0", "-af", "JobSetName") == "other\n"
    with pytest.raises(PyscheddError, match=r"JOBSET\.Stage is not supported"):
        submit_job(pool, "jobset = analysis", "JOBSET.Stage = 2")


@pytest.mark.parametrize("option", ["-resume-on-completion", "-reconfig-on-completion"])
@pytest.mark.parametrize("schedule", ["-quick", "-fast"])
def test_a_drain_evicts_at_once_and_then_resumes(pool, condor, schedule, option):
    job = submit_job(pool)
    condor("drain", schedule, option, MACHINE)
    pool.advance(1)
    wait_until(lambda: pool.job(job)["JobRunCount"] == 2)
    assert condor("status", "-constraint", "Draining", "-af", "Name") == ""


def test_vacate_selects_a_slot_and_waits_for_the_retirement_time_unless_fast(pool, condor):
    jobs = [submit_job(pool), submit_job(pool)]

    def get_run_counts(seconds):
        pool.advance(seconds)
        return [pool.job(job)["JobRunCount"] for job in jobs]

    condor("vacate", "-fast", pool.job(jobs[1])["RemoteHost"])
    assert get_run_counts(300) == [1, 2]
    condor("vacate", "-constraint", "Cpus > 0")
    assert get_run_counts(299) == [1, 2]
    assert get_run_counts(10) == [2, 3]
    assert get_run_counts(2000) == [2, 3]
    assert "Can't find address" in condor("vacate", "slot9@" + MACHINE, expected_status=1)


def test_user_records_count_finished_jobs_and_survive_a_restart(pool, condor):
    submit_job(pool, "+Seconds = 1")
    pool.advance(5)
    assert condor("qusers", USER, "-af", "TotalCompletedJobs") == "1\n"
    condor("qusers", "-disable", USER, "-reason", "over quota")
    pool.restart()
    with pytest.raises(RefusedError, match="is disabled : over quota"):
        submit_job(pool)
    condor("qusers", "-enable", "-constraint", "Enabled == 0")
    assert pool.status(submit_job(pool)) == "running"
    for assignment in ("MaxJobsRunning=1", "Enabled=0", "NumIdle=1"):
        assert assignment.partition("=")[0] in condor("qusers", USER, "-edit", assignment, expected_status=1)


def test_aaf_appends_aligned_columns(pool, condor):
    job = submit_job(pool, '+Group = "g"', "+Seconds = 1")
    heading, row = condor("q", "-nobatch", "-aaf:V", "Group AS TEAM", "-aaf", "1+1").splitlines()[3:5]
    assert heading.split()[-3:] == ["CMD", "TEAM", "1+1"]
    assert row[heading.index("TEAM") :].split() == ['"g"', "2"]
    assert "-nobatch" in condor("q", "-aaf", "Group", expected_status=1)
    assert "conflict" in condor("q", "-long", "-aaf", "Group", expected_status=1)
    assert condor("status", "-aaf", "SlotType").splitlines()[2].split()[-1] == "Partitionable"
    pool.advance(5)
    assert condor("history", job, "-aaf", "Group").split()[-1] == "g"


def test_who_lists_a_job_whose_attributes_were_edited(pool, condor):
    job = submit_job(pool)
    condor("qedit", job, "Cmd=7")
    assert condor("who").split()[-4::3] == [job, "7"]
    assert "-address" in condor("who", "-quick", "-address", "127.0.0.1:1", expected_status=1)


def test_fetchlog_prints_only_configured_logs(pool, condor):
    assert " INFO serving " in condor("fetchlog", MACHINE, "STARTD")
    assert "no log file by that name" in condor("fetchlog", MACHINE, "SCHEDD./x", expected_status=1)


@pytest.mark.parametrize(
    ("argv", "expected_output"),
    [
        (["1 + 1"], "[  ]\n2\n"),
        (["x = y", "x", "[y = 7]", "x", "x * 2"], "[ x = y ]\nundefined\n[ x = y; y = 7 ]\n7\n14\n"),
        (["-quiet", "x = 1; y = 2", "x == y", "-x", r'"a\n"'], 'false\n-1\n"a\\n"\n'),
        (["-quiet", "-file", "my.ad", "-target-file", "target.ad", "x", "TARGET.x", "y"], "1\n2\n3\n"),
    ],
)
def test_classad_eval(condor, tmp_path, argv, expected_output):
    (tmp_path / "my.ad").write_bytes(b"\xef\xbb\xbfx = 1\r\n")
    (tmp_path / "target.ad").write_text("[ x = 2; y = 3 ]")
    assert condor("classad_eval", *argv) == expected_output


def test_transform_ads_reads_knobs_and_macros_and_reports_errors_by_line(pool, condor, tmp_path):
    (tmp_path / "ads").write_text("A = 2\n")
    (tmp_path / "knobs").write_text("JOB_TRANSFORM_Scale @=end\nEVALSET B A * $(factor)\n@end\n")
    (tmp_path / "invalid").write_text("SET B 1\n\nSTE C 2\n")
    output = condor("transform_ads", "-rules", "knobs", "-jobtransforms", "Scale", "factor=3", "ads")
    assert output == "A = 2\nB = 6\n\n"
    assert "invalid:3" in condor("transform_ads", "-rules", "invalid", "ads", expected_status=1)
