"""HTCondor's own `htcondor` program, run unchanged in this process against one pool."""

import json
import logging
import re
import sys
from pathlib import Path

import pytest

from harness.polling import wait_until
from pyschedd.testing import Pool

HISTOGRAM = re.compile("Idle|All events have the same timestamp")  # as the events fall in a second or not
JOB_SET = """\
name = Sweep
iterator = table seconds {
  0
  300
}
job {
  executable = /bin/sleep
  arguments = $(seconds)
}
job {
  executable = /bin/sleep
  arguments = $(seconds)
  hold = true
}
"""


@pytest.fixture(scope="module")
def pool():
    pytest.importorskip("htcondor_cli")
    with Pool({"NUM_CPUS": 4, "MEMORY": 4096}) as pool:
        yield pool


@pytest.fixture
def run_htcondor(pool, tmp_path, monkeypatch, caplog, capfd):
    """Return a function that runs `htcondor ARGUMENTS`, checks its status, and returns its output."""
    from htcondor_cli import cli

    def run_command(arguments, expected_status=0):
        caplog.clear()
        monkeypatch.setattr(sys, "argv", ["htcondor", *arguments.split()])
        status = cli.main()
        output = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join([*caplog.messages, capfd.readouterr().out]))
        assert status == expected_status, output
        return output

    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)
    yield run_command
    pool.client.remove(constraint="true")
    wait_until(lambda: not pool.client.query())


def submit_file(run_htcondor, noun, text):
    Path(f"test.{noun}").write_text(text)
    return int(re.search(r"(?:Job|DAG) (\d+)", run_htcondor(f"{noun} submit test.{noun}"))[1])


def wait_for_start(pool, cluster):
    assert pool.client.wait(str(cluster), until="NumJobStarts > 0", timeout=30)


def test_a_finished_job(pool, run_htcondor):
    description = "shell = echo result; echo remark >&2\noutput = out\nerror = err\nlog = log\nqueue"
    cluster = submit_file(run_htcondor, "job", description)
    assert pool.client.wait(str(cluster), timeout=30)
    wait_until(lambda: "Job terminated." in Path("log").read_text())
    assert f"Job {cluster}.0 has completed." in run_htcondor(f"job status {cluster}.0")
    assert "result" in run_htcondor(f"job out {cluster}.0")
    assert "remark" in run_htcondor(f"job err {cluster}.0")
    assert "Job terminated." in run_htcondor(f"job log {cluster}.0")
    assert "No job found" in run_htcondor(f"job status {cluster} --skip-history", 1)
    assert re.search(rf"^{cluster}\.0 +slot1_\d+@", run_htcondor("eventlog read log"), re.MULTILINE)
    [summary] = json.loads(run_htcondor("eventlog read log -json"))
    assert summary["Return Value"] == 0
    assert "slot1_" in run_htcondor("eventlog read log -csv")
    assert HISTOGRAM.search(run_htcondor("eventlog histogram log"))


def test_a_running_job(pool, run_htcondor):
    cluster = submit_file(run_htcondor, "job", "executable = /bin/sleep\narguments = 300\nqueue")
    wait_for_start(pool, cluster)
    [slot] = [job["RemoteHost"] for job in pool.client.query(str(cluster))]
    assert "is currently running" in run_htcondor(f"job status {cluster}.0")
    assert slot in run_htcondor(f"job resources {cluster}")
    assert re.findall(r"^(slot\S+) +(\w+)", run_htcondor("ap claims"), re.MULTILINE) == [(slot, "Busy")]
    pool.client.hold(str(cluster), reason="too slow")
    assert "too slow" in run_htcondor(f"job status {cluster}.0")


def test_a_job_set(pool, run_htcondor):
    Path("sweep.set").write_text(JOB_SET)
    assert "Submitted job set Sweep containing 2 job clusters." in run_htcondor("jobset submit sweep.set")
    wait_until(lambda: sorted(job["JobStatus"] for job in pool.client.query()) == [2, 5, 5])
    assert run_htcondor("jobset list").split() == ["JOB_SET_NAME", "Sweep"]
    status = run_htcondor("jobset status Sweep")
    assert "0 jobs idle, 1 job running, 2 jobs held, and 1 job completed." in status
    assert status.count("with 2 total jobs") == 2
    assert "Removed 3 jobs" in run_htcondor("jobset remove Sweep")
    wait_until(lambda: "No active job sets found." in run_htcondor("jobset list --allusers"))


def test_a_dag(pool, run_htcondor):
    Path("wait.sub").write_text(
        "shell = until [ -e done ]; do sleep 0.02; done\nshould_transfer_files = no\nqueue"
    )
    cluster = submit_file(run_htcondor, "dag", "JOB A wait.sub\nJOB B wait.sub\nPARENT A CHILD B\n")
    wait_until(lambda: pool.client.query(constraint='DAGNodeName == "A" && NumJobStarts > 0'))
    wait_until(lambda: "Job executing" in Path("test.dag.nodes.log").read_text())
    assert pool.client.wait(str(cluster), until="DAG_NodesQueued == 1", timeout=30)
    assert "has been running for" in run_htcondor(f"dag status {cluster}")
    assert re.search(r"^A .*slot1_", run_htcondor(f"dag resources {cluster}"), re.MULTILINE)
    assert HISTOGRAM.search(run_htcondor(f"dag histogram {cluster}"))
    run_htcondor(f"dag throttle {cluster} --nodes 7")
    assert pool.client.wait(str(cluster), until="DAGMan_MaxJobs == 7", timeout=30)
    run_htcondor(f"dag halt {cluster}")
    assert pool.client.wait(str(cluster), until="DAG_Status == 6", timeout=30)
    assert "halted" in run_htcondor(f"dag status {cluster}").lower()
    run_htcondor(f"dag resume {cluster}")
    Path("done").touch()
    assert pool.client.wait(str(cluster), timeout=30)
    assert re.findall(r"^[AB] ", run_htcondor(f"dag resources {cluster} -history"), re.MULTILINE) == [
        "A ",
        "B ",
    ]


@pytest.mark.parametrize("noun", ["ap", "cm"])
def test_the_health_of_a_role(run_htcondor, noun):
    assert re.search(r"^\S+ +(Good|Decent|Poor|Bad)\b", run_htcondor(f"{noun} status"), re.MULTILINE)


def test_the_health_of_each_daemon(run_htcondor):
    rows = re.findall(
        r"^([A-Z]+) +\d+ +Alive +(?:Good|Decent|Poor|Bad)", run_htcondor("server status"), re.MULTILINE
    )
    assert sorted(rows) == ["COLLECTOR", "MASTER", "NEGOTIATOR", "SCHEDD", "STARTD"]


def test_statistics_count_jobs_and_not_attempts(pool, run_htcondor):
    import htcondor2

    def read_totals():
        [ad] = htcondor2.Collector().query(htcondor2.AdType.Schedd)
        assert 0 < ad["RecentDaemonCoreDutyCycle"] <= 1
        return [ad[f"Jobs{name}"] for name in ("Submitted", "Started", "Exited", "Completed", "Running")]

    before = read_totals()
    assert pool.client.wait(pool.client.submit("executable = /bin/true\nqueue 3"), timeout=30)
    cluster = submit_file(run_htcondor, "job", "executable = /bin/sleep\narguments = 300\nqueue")
    wait_for_start(pool, cluster)
    htcondor2.Schedd().act(htcondor2.JobAction.VacateFast, [f"{cluster}.0"])
    assert pool.client.wait(str(cluster), until="NumJobStarts == 2", timeout=30)
    assert [new - old for old, new in zip(before, read_totals(), strict=True)] == [4, 5, 4, 3, 1]
