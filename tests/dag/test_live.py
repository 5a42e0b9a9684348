"""DAGs on a real pool, including recovery after DAGMan or the daemon is killed."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from harness.polling import wait_until
from pyschedd import Client
from tests.sealable_file import create_sealable_file

NODE_SUBMIT_TEXT = "universe = local\nexecutable = prog\narguments = $(JOB)\nqueue\n"
CHAIN_DAG_TEXT = "JOB a node.sub\nJOB b node.sub\nJOB c node.sub\nPARENT a CHILD b\nPARENT b CHILD c\n"


@pytest.fixture
def dag_directory(tmp_path):
    """A DAG whose nodes append their name to the file `order`, and then wait while NAME.wait exists."""
    (tmp_path / "prog").write_text("#!/bin/sh\necho $1 >>order\nwhile [ -e $1.wait ]; do sleep 0.02; done\n")
    (tmp_path / "prog").chmod(0o755)
    (tmp_path / "node.sub").write_text(NODE_SUBMIT_TEXT)
    (tmp_path / "x.dag").write_text(CHAIN_DAG_TEXT)
    return tmp_path


def wait_for_job(client, constraint):
    return next(client.watch(constraint=constraint))


def wait_for_completion(client, cluster=1):
    assert client.wait(cluster, timeout=40)
    return client.history(cluster)[0]


def read_dagman_pid(dag_directory):
    return int(re.findall(r"PID = (\d+)", (dag_directory / "x.dag.dagman.out").read_text())[-1])


def read_execution_order(dag_directory):
    return (dag_directory / "order").read_text().split()


def wait_for_execution(dag_directory, *names):
    """Wait until each node or script in `names` has appended its name to the file `order`."""
    wait_until(
        lambda: (dag_directory / "order").exists() and set(names) <= set(read_execution_order(dag_directory))
    )


def test_killed_dagman_recovers_and_resubmits_logged_but_unsent_node(start_pool, dag_directory):
    pool = start_pool()
    (dag_directory / "b.wait").touch()
    pool.run_shell("condor_submit_dag x.dag")
    node = wait_for_job(pool.client, 'DAGNodeName == "b"')
    os.kill(read_dagman_pid(dag_directory), signal.SIGSTOP)
    (dag_directory / "b.wait").unlink()
    pool.run_shell(f"condor_wait x.dag.nodes.log {node['ClusterId']}")
    with (dag_directory / "x.dag.nodes.log").open("a") as log:
        log.write(
            f"008 (001.000.000) 2026-01-01 00:00:00 DAGMan: submitting {pool.client.new_cluster()} 1 c\n...\n"
        )
    os.kill(read_dagman_pid(dag_directory), signal.SIGKILL)
    ad = wait_for_completion(pool.client)
    assert (ad["ExitCode"], ad["DAG_NodesDone"], ad["DAG_JobsSubmitted"]) == (0, 3, 3)
    assert read_execution_order(dag_directory) == ["a", "b", "c"]
    assert not (dag_directory / "x.dag.lock").exists()


def test_dag_recovers_from_daemon_kill_and_pool_restart(dag_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pool")
    environ = os.environ | {"CONDOR_CONFIG": f"{directory}/condor_config"}

    def run_pyschedd(*arguments):
        subprocess.run(
            [sys.executable, "-m", "pyschedd", *arguments], cwd=dag_directory, env=environ, check=True
        )

    (dag_directory / "x.dag").write_text(CHAIN_DAG_TEXT + "SCRIPT POST a prog post")
    (dag_directory / "post.wait").touch()
    (dag_directory / "c.wait").touch()
    run_pyschedd("start", "--dir", directory)
    try:
        with Client(directory) as client:
            run_pyschedd("submit_dag", "x.dag")
            wait_for_job(client, "DAG_NodesPostrun == 1")
            os.kill(client.request("identify")["pid"], signal.SIGKILL)
            (dag_directory / "post.wait").unlink()
            wait_until(lambda: "Waiting for the schedd" in (dag_directory / "x.dag.dagman.out").read_text())
            run_pyschedd("start", "--dir", directory)
            wait_for_job(client, 'DAGNodeName == "c"')
            run_pyschedd("stop", "--dir", directory)
            (dag_directory / "c.wait").unlink()
            run_pyschedd("start", "--dir", directory)
            assert wait_for_completion(client)["ExitCode"] == 0
            nodes = client.history(constraint="DAGManJobId == 1", attributes=["DAGNodeName"])
    finally:
        run_pyschedd("stop", "--dir", directory)
    assert [node["DAGNodeName"] for node in nodes] == ["c", "b", "a"]
    assert read_execution_order(dag_directory)[:4] == ["a", "post", "b", "c"]


def test_qedit_changes_a_limit_and_a_removed_dag_runs_its_final_node(start_pool, dag_directory):
    pool = start_pool("MachineMaxVacateTime = 0")
    (dag_directory / "x.dag").write_text(
        "JOB a node.sub\nJOB b node.sub\nFINAL z node.sub\nNODE_STATUS_FILE status\nDOT dot"
    )
    pool.run_shell("touch a.wait b.wait; condor_submit_dag -maxjobs 1 x.dag")
    wait_for_job(pool.client, "DAG_NodesQueued == 1 && DAG_NodesReady == 1")
    pool.client.edit(1, {"DAGMan_MaxJobs": 2})
    wait_for_execution(dag_directory, "a", "b")
    pool.client.remove(1)
    assert wait_for_completion(pool.client)["DAG_Status"] == 4
    assert read_execution_order(dag_directory)[-1] == "z"
    assert (dag_directory / "x.dag.rescue001").exists()
    assert 'Node = "z";\n  NodeStatus = 5;' in (dag_directory / "status").read_text()
    assert '"a" [shape=ellipse' in (dag_directory / "dot").read_text()


def test_second_dagman_does_not_run_held_dag(start_pool, dag_directory):
    pool = start_pool()
    pool.run_shell("touch a.wait; condor_submit_dag x.dag")
    wait_for_job(pool.client, 'DAGNodeName == "a"')
    pool.client.hold(1)
    pool.run_shell("condor_submit_dag -force x.dag")
    assert wait_for_completion(pool.client, 3)["ExitCode"] == 1
    pool.run_shell("rm a.wait; condor_release 1")
    assert wait_for_completion(pool.client)["ExitCode"] == 0
    assert read_execution_order(dag_directory) == ["a", "b", "c"]


def test_errors_are_reported_before_submission(start_pool, dag_directory):
    pool = start_pool()
    (dag_directory / "loop.dag").write_text(CHAIN_DAG_TEXT + "PARENT c CHILD a\n")
    for arguments, message in {
        "loop.dag": "loop.dag:6: a cycle exists in the DAG: a -> b -> c -> a",
        "-load_save x -dorecovery x.dag": "-dorecovery can not be used with the following flag: -load_save",
        "-load_save x x.dag": "save_files/x",
        "-maxjobs few x.dag": "-maxjobs needs an integer",
    }.items():
        process = pool.run_shell(f"condor_submit_dag {arguments}", check=False)
        assert process.returncode == 1
        assert message in process.stderr
    assert not pool.client.query()
    assert not list(dag_directory.glob("*.condor.sub"))


def test_late_materialization_with_full_queue_and_hold_script(start_pool, dag_directory):
    pool = start_pool("MAX_JOBS_SUBMITTED=3")
    (dag_directory / "many.sub").write_text(NODE_SUBMIT_TEXT.replace("queue", "max_materialize = 1\nqueue 3"))
    (dag_directory / "mend").write_text('#!/bin/sh\ncp prog missing; condor_release "$1"\n')
    (dag_directory / "mend").chmod(0o755)
    (dag_directory / "broken.sub").write_text(NODE_SUBMIT_TEXT.replace("prog", "missing"))
    (dag_directory / "x.dag").write_text(
        "JOB a many.sub\nJOB b broken.sub\nJOB c node.sub\nJOB d node.sub\n"
        "PARENT a CHILD b c d\nSCRIPT DEBUG said ALL HOLD b mend $CLUSTERID"
    )
    pool.run_shell("touch b.wait c.wait; condor_submit_dag x.dag")
    pool.run_shell("until grep -q withdrawn x.dag.nodes.log; do sleep 0.02; done")
    pool.run_shell("rm *.wait")
    assert wait_for_completion(pool.client)["ExitCode"] == 0
    assert sorted(read_execution_order(dag_directory)) == ["a", "a", "a", "b", "c", "d"]
    assert "withdrawn d" in (dag_directory / "x.dag.nodes.log").read_text()
    assert "have been released" in (dag_directory / "said").read_text()


def test_failing_dagman_is_held_with_its_nodes_and_resumes_on_release(start_pool, dag_directory):
    pool = start_pool()
    pool.run_shell("touch a.wait; condor_submit_dag x.dag")
    wait_for_job(pool.client, 'DAGNodeName == "a"')
    (dag_directory / "x.dag").write_text("nonsense\n")
    os.kill(read_dagman_pid(dag_directory), signal.SIGKILL)
    wait_for_job(pool.client, "ClusterId == 1 && JobStatus == 5")
    assert pool.client.query(1)[0]["HoldReason"].startswith("DAGMan cannot continue: x.dag")
    assert "EXITING WITH STATUS 4" in (dag_directory / "x.dag.dagman.out").read_text()
    (dag_directory / "x.dag").write_text(CHAIN_DAG_TEXT)
    pool.run_shell("rm a.wait; condor_release 1")
    assert wait_for_completion(pool.client)["ExitCode"] == 0
    assert read_execution_order(dag_directory) == ["a", "b", "c"]


def test_failed_final_node_writes_single_rescue_file(start_pool, dag_directory):
    pool = start_pool()
    (dag_directory / "x.dag").write_text("JOB a node.sub\nJOB b missing.sub\nFINAL z missing.sub\n")
    pool.run_shell("condor_submit_dag x.dag")
    assert wait_for_completion(pool.client)["ExitCode"] == 1
    assert [file.name for file in dag_directory.glob("*.rescue*")] == ["x.dag.rescue001"]


def test_a_dag_continues_after_its_directory_was_missing(start_pool, dag_directory):
    pool, project = start_pool(), dag_directory / "project"
    project.mkdir()
    for name in ("prog", "node.sub", "x.dag"):
        (dag_directory / name).rename(project / name)
    (project / "a.wait").touch()
    pool.run_shell("cd project && condor_submit_dag x.dag")
    wait_until((project / "order").exists)
    renamed = project.rename(dag_directory / "renamed")
    (renamed / "a.wait").unlink()
    wait_for_completion(pool.client, 2)
    renamed.rename(project)
    assert wait_for_completion(pool.client)["ExitCode"] == 0
    assert read_execution_order(project) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("script", "done_nodes"),
    [("", ["a", "b"]), ("SCRIPT POST b prog post\n", ["a"])],
    ids=["daemon-write", "dagman-write"],
)
def test_an_unwritable_nodes_log_fails_the_dag_with_a_rescue_file(
    start_pool, dag_directory, script, done_nodes
):
    pool, blocking_step = start_pool("PYSCHEDD_DAG_LOG_TIMEOUT = 0.5"), "post" if script else "b"
    (dag_directory / "x.dag").write_text(CHAIN_DAG_TEXT + script)
    (dag_directory / f"{blocking_step}.wait").touch()
    with create_sealable_file(dag_directory / "x.dag.nodes.log") as seal_log:
        pool.run_shell("condor_submit_dag x.dag")
        wait_for_execution(dag_directory, blocking_step)
        wait_until(lambda: (dag_directory / "x.dag.nodes.log").read_text().count("\n001 (") == 2)
        seal_log()
        (dag_directory / f"{blocking_step}.wait").unlink()
        assert wait_for_completion(pool.client)["ExitCode"] == 1
    rescue_text = (dag_directory / "x.dag.rescue001").read_text()
    assert re.findall(r"^DONE (\w+)", rescue_text, re.MULTILINE) == done_nodes
    assert "x.dag.nodes.log: Operation not permitted" in (dag_directory / "x.dag.dagman.out").read_text()


def test_a_provisioner_that_exits_while_the_nodes_log_is_unwritable_leaves_a_rescue_file(
    start_pool, dag_directory
):
    pool = start_pool("PYSCHEDD_DAG_LOG_TIMEOUT = 0.5")
    (dag_directory / "x.dag").write_text(CHAIN_DAG_TEXT + "PROVISIONER p node.sub")
    with create_sealable_file(dag_directory / "x.dag.nodes.log") as seal_log:
        pool.run_shell("touch p.wait; condor_submit_dag x.dag")
        wait_until(lambda: "\n001 (" in (dag_directory / "x.dag.nodes.log").read_text())
        cluster = wait_for_job(pool.client, 'DAGNodeName == "p"')["ClusterId"]
        os.kill(dagman_pid := read_dagman_pid(dag_directory), signal.SIGSTOP)
        seal_log()
        pool.client.edit(cluster, {"ProvisionerState": 2})
        (dag_directory / "p.wait").unlink()
        wait_until(lambda: pool.client.history(cluster))
        os.kill(dagman_pid, signal.SIGCONT)
        wait_until((dag_directory / "x.dag.rescue001").exists)
        assert wait_for_completion(pool.client)["ExitCode"] == 1


@pytest.mark.parametrize("has_rescue_file", [True, False])
def test_dag_removed_while_held_keeps_its_finished_nodes(start_pool, dag_directory, has_rescue_file):
    pool, rescue_file = start_pool(), dag_directory / "x.dag.rescue001"
    (dag_directory / "x.dag").write_text(CHAIN_DAG_TEXT + "JOB d node.sub")
    pool.run_shell("touch b.wait d.wait; condor_submit_dag x.dag")
    node = wait_for_job(pool.client, 'DAGNodeName == "b"')
    wait_for_execution(dag_directory, "b", "d")
    pool.client.hold(1)
    assert pool.client.wait(1, until="ShadowBday is undefined", timeout=40)  # DAGMan has exited.
    assert "DONE a\n" in rescue_file.read_text()
    if not has_rescue_file:  # as after a crash of DAGMan
        rescue_file.unlink()
    (dag_directory / "b.wait").unlink()
    wait_for_completion(pool.client, node["ClusterId"])
    pool.client.remove(1)
    assert pool.client.wait(constraint="true", timeout=40)
    output = pool.run_shell("rm d.wait; condor_submit_dag -terse x.dag").stdout
    assert wait_for_completion(pool.client, int(output.partition(".")[0]))["ExitCode"] == 0
    assert sorted(read_execution_order(dag_directory)) == ["a", "b", "c", "d", "d"]
    assert not rescue_file.exists()


def test_provisioner_service_and_save_point(start_pool, dag_directory):
    pool = start_pool("DAGMAN_INHERIT_ATTRS = Project", "DAGMAN_INHERIT_ATTRS_PREFIX = Dag")
    (dag_directory / "x.dag").write_text(
        CHAIN_DAG_TEXT
        + 'PROVISIONER p node.sub\nSERVICE s node.sub\nSAVE_POINT_FILE c\nSET_JOB_ATTR Project = "x"'
    )
    pool.run_shell("touch p.wait s.wait; condor_submit_dag x.dag")
    provisioner = wait_for_job(pool.client, 'DAGNodeName == "p" && DagProject == "x"')
    assert not pool.client.query(constraint='DAGNodeName == "a"')
    pool.client.edit(provisioner["ClusterId"], {"ProvisionerState": 2})
    wait_for_job(pool.client, "DAG_NodesDone == 3")
    (dag_directory / "p.wait").unlink()
    assert wait_for_completion(pool.client)["ExitCode"] == 0
    assert wait_for_completion(pool.client, 2)["JobStatus"] == 3
    saved_text = (dag_directory / "save_files" / "c-x.dag.save").read_text()
    assert re.findall(r"DONE (\w+)", saved_text) == ["a", "b"]
    (dag_directory / "x.dag").write_text(CHAIN_DAG_TEXT)
    output = pool.run_shell("rm order; condor_submit_dag -terse -load_save c-x.dag.save x.dag").stdout
    assert wait_for_completion(pool.client, int(output.partition(".")[0]))["ExitCode"] == 0
    assert read_execution_order(dag_directory) == ["c"]


def test_jobstate_log_has_each_event_once_after_recovery(start_pool, dag_directory):
    pool = start_pool()
    (dag_directory / "node.sub").write_text('+pegasus_site = "local"\n' + NODE_SUBMIT_TEXT)
    (dag_directory / "x.dag").write_text(
        "JOB a node.sub\nSCRIPT POST a /bin/true\nJOBSTATE_LOG states\nNODE_STATUS_FILE status JSON COMPACT"
    )
    pool.run_shell("touch a.wait; condor_submit_dag x.dag")
    wait_for_job(pool.client, "DAG_JobsRunning == 1")
    os.kill(read_dagman_pid(dag_directory), signal.SIGKILL)
    (dag_directory / "a.wait").unlink()
    assert wait_for_completion(pool.client)["ExitCode"] == 0
    assert re.findall(r"\d+ a (\w+ \S+) local - 1\n", (dag_directory / "states").read_text()) == [
        "SUBMIT 2.0",
        "EXECUTE 2.0",
        "JOB_TERMINATED 2.0",
        "JOB_SUCCESS 0",
        "POST_SCRIPT_STARTED 2.0",
        "POST_SCRIPT_TERMINATED 2.0",
        "POST_SCRIPT_SUCCESS 2.0",
    ]
    records = map(json.loads, (dag_directory / "status").read_text().splitlines())
    assert [record.get("NodeStatus") for record in records] == [None, 5, None]


def test_invalid_description_is_reported_and_fails_only_its_node(start_pool, dag_directory):
    pool = start_pool()
    (dag_directory / "bad.sub").write_text("universe = nonsense\nexecutable = prog\nqueue\n")
    (dag_directory / "x.dag").write_text("JOB a node.sub\nJOB b bad.sub\nJOB c node.sub\nJOB d x NOOP")
    assert "node b cannot be submitted: " in pool.run_shell("condor_submit_dag x.dag").stderr
    ad = wait_for_completion(pool.client)
    assert (ad["DAG_NodesDone"], ad["DAG_NodesFailed"]) == (3, 1)
    assert "ULOG_SUBMIT_FAILURE for HTCondor Node b" in (dag_directory / "x.dag.dagman.out").read_text()


def test_bindings_throttle_halt_and_resume(start_pool, dag_directory):
    pool = start_pool("DAGMAN_REMOVE_JOBS_AFTER_LIMIT_CHANGE = true")
    (dag_directory / "x.dag").write_text("JOB a node.sub\nJOB b node.sub")

    def call_bindings(expression):
        return pool.run_shell(
            f"{sys.executable} -c 'from htcondor2 import DAGMan; print({expression})'"
        ).stdout

    pool.run_shell("touch a.wait b.wait; condor_submit_dag x.dag")
    wait_for_job(pool.client, "DAG_NodesQueued == 2")
    assert call_bindings('DAGMan(1).throttle(max_nodes=1)["DAGMan_MaxJobs"]') == "1\n"
    wait_for_job(pool.client, "DAG_NodesQueued == 1 && DAG_NodesReady == 1")
    assert call_bindings("DAGMan(1).halt()[0], DAGMan(2).halt()[0]") == "True False\n"
    wait_for_job(pool.client, "DAG_Status == 6")
    assert call_bindings("DAGMan(1).resume()[0]") == "True\n"
    pool.run_shell("rm a.wait b.wait")
    assert wait_for_completion(pool.client)["ExitCode"] == 0
