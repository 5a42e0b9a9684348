"""The node status file with JSON, COMPACT or GROUP-BY, whose records have the attributes of HTCondor 26."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pyschedd.classad.cells import cell_to_text
from pyschedd.classad.python_values import cell_from_python
from pyschedd.dag.messages import JobState
from pyschedd.dag.node_state import NodeAttempt, NodeProgress, NodeState
from pyschedd.dag.state_machine import DagStateMachine
from pyschedd.dag.status_formats import format_node_details, get_dag_state

_COUNT_ATTRIBUTES = {
    NodeState.DONE: "NodesDone",
    NodeState.PRERUN: "NodesPre",
    NodeState.SUBMITTED: "NodesQueued",
    NodeState.POSTRUN: "NodesPost",
    NodeState.READY: "NodesReady",
    NodeState.NOT_READY: "NodesUnready",
    NodeState.FUTILE: "NodesFutile",
    NodeState.ERROR: "NodesFailed",
}

type Record = dict[str, object]


def format_status_records(
    machine: DagStateMachine, files: Sequence[str], now: float, is_finished: bool
) -> Iterator[str]:
    is_compact = machine.dag.is_status_compact
    for record in _iter_records(machine, files, int(now), is_finished):
        if machine.dag.is_status_json:
            yield json.dumps(record, indent=None if is_compact else 2) + "\n"
        else:
            lines = [f"{name} = {cell_to_text(cell_from_python(value))};" for name, value in record.items()]
            yield f"[ {' '.join(lines)} ]\n" if is_compact else "\n  ".join(["[", *lines]) + "\n]\n"


def _iter_records(
    machine: DagStateMachine, files: Sequence[str], now: int, is_finished: bool
) -> Iterator[Record]:
    dag, (state, details) = machine.dag, get_dag_state(machine, is_finished)
    nodes = [machine.progress[node] for node in dag.iter_counted_nodes()]
    yield {
        "MyType": "DagStatus",
        "DagFiles": list(files),
        "Timestamp": now,
        "DagStatus": int(state),
        "DagStatusDetails": details,
        **_count_nodes(nodes),
        "JobProcsSubmitted": machine.jobs.submitted_count,
        **{f"JobProcs{state.name.title()}": machine.jobs.state_counts[state] for state in JobState},
        "JobProcsCompleted": machine.jobs.succeeded_count + machine.jobs.failed_count,
    }
    yield from (
        _iter_category_records(nodes, dag.limits) if dag.groups_status else map(_build_node_record, nodes)
    )
    next_update = 0 if is_finished else now + dag.status_seconds
    yield {"MyType": "StatusEnd", "EndTime": now, "Timestamp": now, "NextUpdate": next_update}


def _build_node_record(progress: NodeProgress) -> Record:
    return {
        "MyType": "NodeStatus",
        "Node": progress.node.name,
        "NodeStatus": int(progress.state),
        "StatusDetails": format_node_details(progress),
        "RetryCount": progress.retries,
        **_count_jobs([progress.attempt]),
    }


def _iter_category_records(nodes: list[NodeProgress], limits: dict[str, int]) -> Iterator[Record]:
    """Yield a record for each category, and last one for the nodes without a category."""
    groups: defaultdict[str, list[NodeProgress]] = defaultdict(list, {category: [] for category in limits})
    for progress in nodes:
        groups[progress.node.category].append(progress)
    for category in sorted(groups, key=lambda name: (not name, name)):
        yield {
            "MyType": "CategoryStatus",
            **({"DAGManNodeCategory": category} if category else {}),
            **({"MaxNodesQueued": limits[category]} if category in limits else {}),
            **_count_nodes(groups[category]),
            **_count_jobs([progress.attempt for progress in groups[category]]),
        }


def _count_nodes(nodes: list[NodeProgress]) -> dict[str, int]:
    counts = Counter(progress.state for progress in nodes)
    return {"NodesTotal": len(nodes), **{name: counts[state] for state, name in _COUNT_ATTRIBUTES.items()}}


def _count_jobs(attempts: list[NodeAttempt]) -> dict[str, int]:
    counts = Counter(state for attempt in attempts for state in attempt.active_jobs.values())
    return {
        "JobProcsSubmitted": sum(attempt.job_count for attempt in attempts),
        "JobProcsQueued": counts.total(),
        **{f"JobProcs{state.name.title()}": counts[state] for state in JobState},
        "JobProcsCompleted": sum(len(attempt.exit_codes) - attempt.failed_count for attempt in attempts),
        "JobProcsFailed": sum(attempt.failed_count for attempt in attempts),
    }
