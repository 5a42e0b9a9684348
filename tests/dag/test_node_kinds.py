"""SERVICE and PROVISIONER nodes, weak edges, tolerances, pins and save points in the state machine."""

import pytest

from pyschedd.dag import messages
from pyschedd.dag.graph import DagError
from pyschedd.dag.node_state import DagStatus, NodeState
from pyschedd.dag.state_machine import MAX_JOBS_KEY
from tests.dag.test_state_machine import StateMachineHarness, make_job_lines


def test_service_node_is_not_counted_and_is_removed_after_the_final_node(parse_dag):
    dag = parse_dag("JOB a s\nSERVICE web s\nSERVICE broken s\nFINAL z s")
    harness = StateMachineHarness(dag, limits={MAX_JOBS_KEY: 1})
    assert harness.drain_commands() == ["web", "broken", "a"]
    assert harness.end_job("broken", 1) == []
    assert harness.end_job("a") == ["z"]
    assert harness.end_job("z") == ["AbortRunningWork", "exit 0"]
    assert (+harness.machine.node_counts, harness.machine.status) == ({NodeState.DONE: 2}, DagStatus.OK)


def test_nodes_wait_for_the_provisioner(parse_dag):
    dag = parse_dag(make_job_lines("ab") + "PROVISIONER p s\nPARENT a CHILD b\nDONE a")
    harness = StateMachineHarness(dag, limits={MAX_JOBS_KEY: 1})
    assert harness.drain_commands() == ["p"]
    harness.send_event(messages.Provisioned(dag.provisioner))
    assert harness.drain_commands() == ["b"]
    assert harness.end_job("b") == []
    assert harness.end_job("p") == ["exit 0"]


def test_provisioner_that_exits_early_fails_the_dag(parse_dag):
    harness = StateMachineHarness(parse_dag("JOB a s\nPROVISIONER p s"))
    assert harness.drain_commands() == ["p"]
    assert harness.end_job("p") == ["WriteRescue", "exit 1"]


def test_provisioned_event_may_follow_the_exit_of_its_job(parse_dag):
    harness = StateMachineHarness(dag := parse_dag("JOB a s\nPROVISIONER p s"))
    harness.drain_commands()
    harness.send_event(messages.JobEnded(harness.clusters["p"], 0, 0))
    harness.send_event(messages.Provisioned(dag.provisioner))
    assert harness.drain_commands() == ["a"]


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ("WEAK PARENT a b CHILD c d", ["_condor_join_node0"]),
        ("WEAK PARENT a b CHILD c\nPARENT a CHILD d", ["c"]),
        ("WEAK PARENT a CHILD c d\nPARENT a CHILD c", ["d"]),
        ("PARENT a CHILD c\nWEAK PARENT c CHILD d", ["WriteRescue", "exit 1"]),
    ],
)
def test_weak_child_starts_after_its_parent_fails(parse_dag, edges, expected):
    harness = StateMachineHarness(parse_dag(make_job_lines("abcd") + edges))
    assert harness.drain_commands() == ["a", "b"]
    assert harness.end_job("b") == []
    assert harness.end_job("a", 1) == expected


def test_weak_edge_from_a_splice(parse_dag):
    dag = parse_dag("SPLICE x inner.dag\nJOB z s\nWEAK PARENT x CHILD z", inner="JOB a s")
    harness = StateMachineHarness(dag)
    assert harness.drain_commands() == ["x+a"]
    assert harness.end_job("x+a", 1) == ["z"]


@pytest.mark.parametrize(
    ("tolerance", "codes", "expected"),
    [
        ("2", [1, 0, 1, 0], ["exit 0"]),
        ("50%", [1, messages.ABORTED, 0, 0], ["exit 0"]),
        ("49 %", [1, 1], ["RemoveCluster"]),
        ("0 WAIT", [1, 0, 0, 0], ["WriteRescue", "exit 1"]),
    ],
)
def test_tolerance(parse_dag, tolerance, codes, expected):
    harness = StateMachineHarness(parse_dag(f"JOB a s\nTOLERANCE a {tolerance}"))
    harness.drain_commands(size=4)
    for proc in range(4):
        harness.change_job_state("a", messages.JobState.IDLE, proc)
    assert [name for proc, code in enumerate(codes) for name in harness.end_job("a", code, proc)] == expected


def test_failed_node_is_resubmitted_held_until_it_is_removed(parse_dag):
    harness = StateMachineHarness(dag := parse_dag("JOB a s"), holds_failed_jobs=True)
    harness.drain_commands()
    assert harness.end_job("a", 1) == ["a"]
    assert harness.machine.progress[dag.nodes["a"]].is_submitted_held
    assert harness.end_job("a", messages.ABORTED) == ["WriteRescue", "exit 1"]


def test_submit_failure_uses_all_retries(parse_dag):
    harness = StateMachineHarness(dag := parse_dag("JOB a s\nRETRY a 3\nSCRIPT POST a x"))
    harness.send_event(messages.SubmitFailed(dag.nodes["a"]))
    assert harness.machine.progress[dag.nodes["a"]].retries == 3
    assert harness.drain_commands() == ["POST a"]
    assert harness.end_script("POST", "a", 1) == ["WriteRescue", "exit 1"]


def test_save_point_is_not_written_again_for_a_retry(parse_dag):
    harness = StateMachineHarness(parse_dag("JOB a s\nRETRY a 1\nSAVE_POINT_FILE a"))
    assert harness.drain_commands() == ["WriteSavePoint", "a"]
    assert harness.end_job("a", 1) == ["a"]


def test_connect_joins_equal_pins(parse_dag):
    text = "SPLICE x first.dag\nSPLICE y second.dag\nCONNECT x y"
    first = make_job_lines("ab") + "PIN_OUT a 1\nPIN_OUT b 2"
    dag = parse_dag(text, first=first, second=make_job_lines("cd") + "PIN_IN c 2\nPIN_IN d 1")
    assert [parent.name for parent in dag.nodes["y+c"].iter_named_parents()] == ["x+b"]
    with pytest.raises(DagError, match=r"PIN_OUT numbers \[1, 2\] and the PIN_IN numbers \[1\]"):
        parse_dag(text, first=first, second="JOB c s\nPIN_IN c 1")
    with pytest.raises(DagError, match=r"node y\+d needs a PIN_IN or a parent"):
        parse_dag(text, first=first, second=make_job_lines("cd") + "PIN_IN c 1\nPIN_IN c 2")


def test_enclosing_description_overrides_that_of_a_splice(parse_dag):
    dag = parse_dag(
        "SPLICE x inner.dag\nSUBMIT-DESCRIPTION d {\nouter = 1\n}",
        inner="SUBMIT-DESCRIPTION d {\ninner = 1\n}\nJOB a d",
    )
    assert dag.nodes["x+a"].text == "outer = 1\n"
