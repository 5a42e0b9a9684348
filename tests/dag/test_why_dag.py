"""`pyschedd why` of DAGs, against a real pool."""

import json

import pytest

from harness.polling import wait_until
from pyschedd.cli.why import explain
from pyschedd.report.dag_progress import read_dag_progress

NODE = "executable = $(program)\nerror = $(JOB).err\nqueue\n"


def write_files(pool, files):
    for name, text in files.items():
        (pool.work_directory / name).write_text(text)


def get_explanation(pool, job):
    return explain(pool.client, job).replace(f"{pool.work_directory}/", "")


def test_failed_nodes_are_named_and_the_command_resumes_the_dag(start_pool):
    pool = start_pool()
    outer = """
        JOB good node.sub
        JOB pre node.sub
        SCRIPT PRE pre /bin/test -e fixed
        JOB forgiven node.sub
        SCRIPT POST forgiven /bin/true
        JOB skipped node.sub
        SCRIPT PRE skipped /bin/false
        PRE_SKIP skipped 1
        JOB unsubmitted absent.sub
        SUBDAG EXTERNAL inner inner.dag
        VARS ALL_NODES program="/bin/true"
        VARS forgiven program="/bin/false"
    """
    inner = 'JOB deep node.sub\nVARS deep program="/bin/test" arguments="-e $ENV(PWD)/fixed"\nRETRY deep 1\n'
    inner = inner.replace("$ENV(PWD)", str(pool.work_directory))
    write_files(pool, {"node.sub": NODE, "it's.dag": outer, "inner.dag": inner})
    pool.run_shell('condor_submit_dag -maxjobs 7 "it\'s.dag"')
    assert pool.client.wait(1, timeout=60)

    text = get_explanation(pool, "1.0")
    assert "Node pre failed: its PRE script failed with status 1\n    errors: it's.dag.dagman.out" in text
    assert "Node unsubmitted failed: its job could not be submitted:" in text
    assert "failed, in the sub-DAG inner.dag:\n    Node deep (job " in text
    assert "attempt 2) failed: its job exited with code 1\n        errors: deep.err" in text
    assert "The rescue file is it's.dag.rescue001." in text
    dag = json.loads(pool.run_shell("pyschedd why 1 --json").stdout)["dag"]
    assert {node["name"] for node in dag["nodes"]} == {"pre", "unsubmitted", "inner"}
    assert "its sub-DAG exited with code 1" in [node["reason"] for node in dag["nodes"]]
    assert "-maxjobs 7" in dag["advice"][0]["command"]

    write_files(pool, {"fixed": "", "absent.sub": NODE})
    cluster = int(
        pool.run_shell(dag["advice"][0]["command"]).stdout.partition("to cluster ")[2].partition(".")[0]
    )
    assert pool.client.wait(cluster, timeout=60)
    assert "Nodes: 6 done." in get_explanation(pool, cluster)
    assert f"pyschedd why {cluster}" in get_explanation(pool, "1.0")


def test_the_nodes_that_hold_up_a_running_dag_are_named(start_pool):
    pool = start_pool()
    dag = """
        JOB gpu node.sub
        JOB paused node.sub
        VARS ALL_NODES program="/bin/true"
        VARS gpu request_gpus="1"
        VARS paused hold="true"
    """
    write_files(pool, {"node.sub": NODE, "work.dag": dag})
    pool.run_shell("condor_submit_dag work.dag")
    wait_until(lambda: len(pool.client.query()) == 3)
    text = get_explanation(pool, 1)
    assert "Node gpu (job 2.0) is idle: the job requests GPUs, and no machine in this pool has any" in text
    assert "Node paused (job 3.0) is held: submitted on hold" in text
    assert "condor_release 3.0" in text
    assert "from the DAG (request_gpus)" in get_explanation(pool, "2.0")


def test_the_scripts_of_a_held_or_removed_dag_are_not_running(start_pool):
    pool = start_pool()
    dag = "JOB slow node.sub\nJOB later node.sub\nSCRIPT PRE slow /bin/sleep 600\nPARENT slow CHILD later\n"
    write_files(pool, {"node.sub": "executable = /bin/true\nqueue\n", "work.dag": dag})
    pool.run_shell("condor_submit_dag work.dag")
    wait_until(lambda: "1 in a PRE script" in get_explanation(pool, 1))
    wait_until(lambda: "its PRE script is running" in get_explanation(pool, 1))
    pool.client.hold(1)
    assert "is running" not in get_explanation(pool, 1)
    assert pool.client.wait(1, until="ShadowBday is undefined", timeout=40)  # DAGMan has exited.
    pool.client.remove(1)
    assert "Nodes: 1 stopped, 1 not started." in get_explanation(pool, 1)


def test_a_skipped_node_is_not_failed_in_a_running_dag_with_failures(start_pool):
    pool = start_pool()
    dag = """
        JOB skipped node.sub
        JOB broken node.sub
        JOB paused node.sub
        SCRIPT PRE skipped /bin/false
        PRE_SKIP skipped 1
        SCRIPT PRE broken /bin/false
        PARENT skipped CHILD broken
        VARS ALL_NODES program="/bin/true" hold="true"
    """
    write_files(pool, {"node.sub": NODE, "work.dag": dag})
    pool.run_shell("condor_submit_dag work.dag")
    wait_until(lambda: pool.client.query(1)[0].get("DAG_NodesFailed") == 1)
    text = get_explanation(pool, 1)
    assert "Node broken failed" in text
    assert "Node skipped" not in text


@pytest.mark.parametrize("has_failure", [False, True])
def test_an_unfinished_node_without_a_job_is_neither_done_nor_failed(start_pool, has_failure):
    """The held job of `blocker` fills their category, so `retried` and `prepared` cannot be submitted."""
    pool = start_pool()
    dag = (
        """
        JOB retried node.sub
        JOB blocker node.sub
        JOB prepared node.sub
        JOB deferred node.sub
        VARS ALL_NODES program="/bin/false" success_exit_code="1"
        VARS blocker hold="true"
        RETRY retried 2
        SCRIPT PRE prepared /bin/true
        SCRIPT DEFER 1 3600 POST deferred /bin/false
        CATEGORY retried single
        CATEGORY blocker single
        CATEGORY prepared single
        MAXJOBS single 1
    """
        + "JOB broken node.sub\nSCRIPT PRE broken /bin/false\n" * has_failure
    )
    write_files(pool, {"node.sub": NODE, "work.dag": dag})
    pool.run_shell("touch work.dag.dagman.out; condor_submit_dag work.dag")
    debug_log = pool.work_directory / "work.dag.dagman.out"
    lines = ["Retrying node retried", "POST Script of node deferred", "PRE Script of node prepared"]
    wait_until(lambda: all(line in debug_log.read_text() for line in lines))
    wait_until(lambda: pool.client.query(constraint="JobStatus == 5"))
    wait_until(lambda: pool.client.query(1)[0].get("DAG_NodesFailed") == has_failure)

    expected_states = {"waiting": 3, "held": 1} | ({"failed": 1} if has_failure else {})
    assert read_dag_progress(pool.client, 1, 0).states == expected_states
    assert (
        "is waiting: retry 1 of 2 is next, because its job exited with code 1, its success_exit_code, which"
    ) in get_explanation(pool, 1)
