"""The DAG state machine without a pool: events in, commands out."""

import itertools
import random
from collections import Counter

import pytest

from pyschedd.dag import messages
from pyschedd.dag.messages import JobState
from pyschedd.dag.node_state import DagStatus, NodeState
from pyschedd.dag.state_machine import MAX_IDLE_KEY, MAX_JOBS_KEY, DagPolicy, DagStateMachine


def make_job_lines(names):
    return "".join(f"JOB {name} s\n" for name in names)


class StateMachineHarness:
    """`drain_commands` consumes all due commands, and returns a short description of each."""

    def __init__(self, dag, **policy):
        self.dag = dag
        self.machine = DagStateMachine(dag, DagPolicy(**policy))
        self.clusters = {}
        self.events = []
        self._cluster_ids = itertools.count(1)

    def send_event(self, event):
        self.events.append(event)
        self.machine.handle_event(event)

    def drain_commands(self, now=0, size=1):
        commands = []
        while command := self.machine.get_next_command(now):
            match command:
                case messages.SubmitNode(node):
                    self.clusters[node.name] = next(self._cluster_ids)
                    self.send_event(messages.NodeSubmitted(node, self.clusters[node.name], size))
                    commands.append(node.name)
                case messages.RunScript(node, kind):
                    commands.append(f"{kind} {node.name}")
                case messages.Exit(status):
                    commands.append(f"exit {status}")
                case _:
                    commands.append(type(command).__name__)
        return commands

    def change_job_state(self, name, state, proc=0):
        self.send_event(messages.JobChanged(self.clusters[name], proc, state))
        return self.drain_commands()

    def end_job(self, name, code=0, proc=0):
        self.send_event(messages.JobEnded(self.clusters[name], proc, code))
        return self.drain_commands()

    def end_script(self, kind, name, code=0):
        self.send_event(messages.ScriptEnded(self.dag.nodes[name], kind, code))
        return self.drain_commands()


def test_failure_blocks_only_descendants(parse_dag):
    harness = StateMachineHarness(
        parse_dag(make_job_lines("abcde") + "PARENT a b CHILD c d\nPARENT b CHILD e")
    )
    assert harness.drain_commands() == ["a", "b"]
    assert harness.end_job("a", 1) == []
    assert harness.end_job("b") == ["e"]
    assert harness.end_job("e") == ["WriteRescue", "exit 1"]
    assert +harness.machine.node_counts == {NodeState.DONE: 2, NodeState.ERROR: 1, NodeState.FUTILE: 3}


def test_a_retry_begins_with_the_pre_script(parse_dag):
    harness = StateMachineHarness(
        parse_dag("JOB a s\nSCRIPT PRE a x\nSCRIPT POST a y\nRETRY a 5 UNLESS-EXIT 9")
    )
    assert harness.drain_commands() == ["PRE a"]
    assert harness.end_script("PRE", "a", 1) == ["PRE a"]
    assert harness.end_script("PRE", "a") == ["a"]
    assert harness.end_job("a", 9) == ["POST a"]
    assert harness.end_script("POST", "a", 9) == ["WriteRescue", "exit 1"]


def test_post_after_a_failed_pre_script(parse_dag):
    harness = StateMachineHarness(
        parse_dag("JOB a s\nSCRIPT PRE a x\nSCRIPT POST a y"), always_runs_post=True
    )
    harness.drain_commands()
    assert harness.end_script("PRE", "a", 1) == ["POST a"]
    assert harness.end_script("POST", "a") == ["exit 0"]


def test_deferred_script_does_not_count_against_limit(parse_dag):
    harness = StateMachineHarness(
        parse_dag(make_job_lines("ab") + "SCRIPT DEFER 4 30 PRE ALL_NODES x"), limits={"PRE": 1}
    )
    assert harness.drain_commands() == ["PRE a"]
    assert harness.end_script("PRE", "a", 4) == ["PRE b"]
    assert harness.end_script("PRE", "b") == ["b"]
    assert (harness.machine.next_deadline, harness.drain_commands(29), harness.drain_commands(30)) == (
        30,
        [],
        ["PRE a"],
    )


def test_priorities_categories_and_maxjobs(parse_dag):
    text = make_job_lines("abcde") + "PRIORITY c 1\nCATEGORY a k\nCATEGORY b k\nCATEGORY c k\nMAXJOBS k 1"
    harness = StateMachineHarness(parse_dag(text), limits={MAX_JOBS_KEY: 2})
    assert harness.drain_commands() == ["c", "d"]
    assert [harness.end_job(name) for name in "cdea"] == [["a"], ["e"], [], ["b"]]


def test_maxidle_counts_held_jobs_and_a_hold_runs_its_script(parse_dag):
    harness = StateMachineHarness(
        parse_dag(make_job_lines("ab") + "SCRIPT HOLD a x"), limits={MAX_IDLE_KEY: 1}
    )
    assert harness.drain_commands() == ["a"]
    assert harness.change_job_state("a", JobState.HELD) == ["HOLD a"]
    assert harness.change_job_state("a", JobState.RUNNING) == ["b"]
    assert harness.end_job("a") + harness.end_job("b") == []
    assert harness.end_script("HOLD", "a", 1) == ["exit 0"]


def test_failed_job_removes_siblings_including_unmaterialized(parse_dag):
    harness = StateMachineHarness(parse_dag("JOB a s"))
    harness.drain_commands(size=100)
    harness.change_job_state("a", JobState.IDLE, proc=1)
    assert harness.end_job("a", 3) == ["RemoveCluster"]
    assert harness.end_job("a", messages.ABORTED, proc=1) == ["WriteRescue", "exit 1"]


def test_abort_overrides_retries_and_final_node_runs(parse_dag):
    harness = StateMachineHarness(
        parse_dag(make_job_lines("abc") + "FINAL z s\nRETRY a 3\nABORT-DAG-ON a 7"), limits={MAX_JOBS_KEY: 2}
    )
    harness.drain_commands()
    assert harness.end_job("a", 7) == ["WriteRescue", "AbortRunningWork", "z"]
    assert harness.end_job("b", messages.ABORTED) == []
    assert (harness.end_job("z"), harness.machine.status) == (["exit 0"], DagStatus.ABORT)


def test_removal_is_handled_once(parse_dag):
    harness = StateMachineHarness(parse_dag("JOB a s\nFINAL z s"))
    harness.drain_commands()
    harness.send_event(messages.DagRemoved())
    assert harness.drain_commands() == ["WriteRescue", "AbortRunningWork", "z"]
    harness.send_event(messages.DagRemoved())
    assert harness.drain_commands() == []


def test_an_empty_dag_succeeds(parse_dag):
    assert StateMachineHarness(parse_dag("")).drain_commands() == ["exit 0"]


@pytest.mark.parametrize("code", [0, 1])
def test_long_chain_does_not_overflow_stack(parse_dag, code):
    size = 3000
    harness = StateMachineHarness(
        parse_dag(
            make_job_lines(range(size)) + "".join(f"PARENT {n} CHILD {n + 1}\n" for n in range(size - 1))
        )
    )
    commands = harness.drain_commands()
    while commands[-1].isdecimal():
        commands = harness.end_job(commands[-1], code)
    assert harness.machine.node_counts[NodeState.FUTILE if code else NodeState.DONE] == size - code


def generate_random_dag(rng):
    lines = [make_job_lines(range(8)), "FINAL z s" * rng.randrange(2), "MAXJOBS k 1"]
    for node in range(8):
        options = [f"SCRIPT PRE {node} x", f"SCRIPT POST {node} x", f"RETRY {node} 1", f"CATEGORY {node} k"]
        options += [f"PARENT {parent} CHILD {node}" for parent in range(node)]
        lines += [line for line in options if rng.random() < 0.3]
    return "\n".join([*lines, "ABORT-DAG-ON 3 1" * (rng.random() < 0.3)])


def simulate_dag(dag, rng, crashes):
    """Return the submission counts, exit and final node states.

    Results depend only on the node and attempt.
    """
    harness, submit_counts, running = StateMachineHarness(dag), Counter(), []
    while True:
        for command in harness.drain_commands():
            if command.startswith("exit"):
                return (
                    submit_counts,
                    command,
                    {node.name: harness.machine.progress[node].state for node in dag.nodes.values()},
                )
            if command == "AbortRunningWork":
                running.clear()
            elif command != "WriteRescue":
                submit_counts[command] += " " not in command
                running.append(command)
        kind, _, name = running.pop(rng.randrange(len(running))).rpartition(" ")
        node = dag.nodes[name]
        code = int(random.Random(f"{kind}{name}{harness.machine.progress[node].retries}").random() < 0.25)
        harness.send_event(
            messages.ScriptEnded(node, kind, code)
            if kind
            else messages.JobEnded(harness.clusters[name], 0, code)
        )
        if crashes:
            harness.machine = DagStateMachine(dag, DagPolicy())
            for event in harness.events:
                harness.machine.handle_event(event)
            harness.machine.finish_recovery()
            running = [
                command for command in running if " " not in command
            ]  # Scripts are killed with DAGMan.


@pytest.mark.parametrize("seed", range(60))
def test_crash_after_every_event_does_not_change_result(parse_dag, seed):
    dag = parse_dag(generate_random_dag(random.Random(seed)))
    baseline, with_crashes = (simulate_dag(dag, random.Random(seed), crashes) for crashes in (False, True))
    if dag.nodes["3"].abort_code is None:
        assert with_crashes == baseline
    assert with_crashes[1] == baseline[1]
    assert all(count <= 1 + dag.nodes[name].retries for name, count in (+with_crashes[0]).items())
