"""Continuing a DAG from a nodes log that HTCondor's own DAGMan wrote."""

import re
import shutil
import subprocess

DAG_TEXT = """
JOB first node.sub
SCRIPT POST first /bin/false
JOB noop node.sub NOOP
JOB skipped node.sub
SCRIPT PRE skipped /bin/false
PRE_SKIP skipped 7
JOB retried node.sub
RETRY retried 1
JOB last node.sub
PARENT first CHILD noop
PARENT noop CHILD skipped
PARENT skipped CHILD retried
PARENT retried CHILD last
"""
SUBMITTED = "Job submitted from host: <192.0.2.1:9618>\n    "
EXITED = "\n\t(1) Normal termination (return value {})"
EVENTS = [
    (0, "901.000.000", f"{SUBMITTED}DAG Node: first"),
    (0, "901.001.000", f"{SUBMITTED}DAG Node: first"),
    (5, "901.000.000", "Job terminated." + EXITED.format(0)),
    (5, "901.001.000", "Job terminated." + EXITED.format(3)),
    (16, "901.000.000", "POST Script terminated." + EXITED.format(0) + "\n    DAG Node: first"),
    (0, "000.2147483647.001", f"{SUBMITTED}DAG Node: noop"),
    (5, "000.2147483647.001", "Job terminated." + EXITED.format(0)),
    (34, "000.2147483647.002", "PRE script return value is PRE_SKIP value\n    DAG Node: skipped"),
    (0, "902.000.000", f'{SUBMITTED}[ DAGNodeName = "retried"; JobBatchName = "x" ]'),
    (5, "902.000.000", "Job terminated." + EXITED.format(1)),
]


def write_interrupted_dag(directory, events, dagman_pid):
    (directory / "x.dag").write_text(DAG_TEXT)
    (directory / "node.sub").write_text("universe = local\nshell = echo $(JOB) $(RETRY) >>order\nqueue\n")
    (directory / "x.dag.lock").write_text(f"PPID = 1\nPID = {dagman_pid}\nPRECISION = 100\n")
    (directory / "x.dag.nodes.log").write_text(
        "".join(f"{number:03d} ({job}) 2026-01-01 00:00:00 {body}\n...\n" for number, job, body in events)
    )


def run_dag(pool):
    cluster = int(
        re.search(r"cluster (\d+)", pool.run_shell("condor_submit_dag -update_submit x.dag").stdout)[1]
    )
    assert pool.client.wait(cluster, timeout=40)
    return pool.client.history(cluster)[0]["ExitCode"]


def test_finished_nodes_are_kept_once_the_other_dagman_has_exited(start_pool, tmp_path):
    pool = start_pool()
    with subprocess.Popen(
        [shutil.copy("/bin/cat", tmp_path / "condor_dagman")], stdin=subprocess.PIPE
    ) as other:
        write_interrupted_dag(tmp_path, EVENTS, other.pid)
        assert run_dag(pool) == 1
    assert "HTCondor's DAGMan is running this DAG" in (tmp_path / "x.dag.dagman.out").read_text()
    assert run_dag(pool) == 0
    assert (tmp_path / "order").read_text() == "retried 1\nlast 0\n"

    (tmp_path / "x.dag.lock").write_text("1 other-pool")  # The log now has the events of both.
    assert run_dag(pool) == 0
    assert (tmp_path / "order").read_text() == "retried 1\nlast 0\n"


def test_a_job_of_another_schedd_ends_the_run_with_a_rescue_file(start_pool, tmp_path):
    pool = start_pool()
    write_interrupted_dag(tmp_path, EVENTS[:-1], 1)
    assert run_dag(pool) == 1
    assert "lost track of node retried (ClusterId=902)" in (tmp_path / "x.dag.dagman.out").read_text()
    done = re.findall(r"^DONE (\w+)", (tmp_path / "x.dag.rescue001").read_text(), re.MULTILINE)
    assert done == ["first", "noop", "skipped"]
    assert not (tmp_path / "order").exists()
