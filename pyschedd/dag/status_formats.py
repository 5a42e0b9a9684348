"""DAGMan's progress reports, in HTCondor's formats."""

import json
import time
from collections.abc import Iterator, Sequence

from pyschedd.classad.cells import quote
from pyschedd.common import condor_version
from pyschedd.dag.graph import HOLD, Node
from pyschedd.dag.messages import JobState
from pyschedd.dag.node_state import DagStatus, NodeProgress, NodeState
from pyschedd.dag.state_machine import DagStateMachine

_DOT_STYLES = {
    NodeState.PRERUN: ("ellipse", "Pre", " style=dotted"),
    NodeState.SUBMITTED: ("ellipse", "R", " peripheries=2"),
    NodeState.POSTRUN: ("ellipse", "Post", " style=dotted"),
    NodeState.DONE: ("ellipse", "Done", " style=bold"),
    NodeState.ERROR: ("box", "E", ""),
}
_STATUS_LABELS = {DagStatus.OK: "success", DagStatus.ABORT: "aborted", DagStatus.RM: "removed"}


def build_status_attributes(machine: DagStateMachine) -> dict[str, int]:
    """Return the DAG_* attributes for the DAGMan job ad."""
    nodes, jobs = machine.node_counts, machine.jobs.state_counts
    return {
        "DAG_Status": int(machine.reported_status),
        "DAG_NodesTotal": machine.dag.node_count,
        "DAG_NodesDone": nodes[NodeState.DONE],
        "DAG_NodesPrerun": nodes[NodeState.PRERUN],
        "DAG_NodesQueued": nodes[NodeState.SUBMITTED],
        "DAG_NodesPostrun": nodes[NodeState.POSTRUN],
        "DAG_NodesHoldrun": machine.running_scripts[HOLD],
        "DAG_NodesReady": nodes[NodeState.READY],
        "DAG_NodesUnready": nodes[NodeState.NOT_READY],
        "DAG_NodesFailed": nodes[NodeState.ERROR],
        "DAG_NodesFutile": nodes[NodeState.FUTILE],
        "DAG_JobsSubmitted": machine.jobs.submitted_count,
        "DAG_JobsIdle": jobs[JobState.IDLE],
        "DAG_JobsRunning": jobs[JobState.RUNNING],
        "DAG_JobsHeld": jobs[JobState.HELD],
        "DAG_JobsCompleted": machine.jobs.succeeded_count + machine.jobs.failed_count,
    }


def format_status_table(machine: DagStateMachine) -> str:
    """Format the node counts for the .dagman.out file, which other programs parse."""
    row = "{DONE:5}   {PRERUN:5}    {SUBMITTED:5}   {POSTRUN:5}   {READY:5}      {NOT_READY:5}    {ERROR:5}"
    counts = {state.name: machine.node_counts[state] for state in NodeState}
    return f"""\
DAG status: {machine.status:d} (DAG_STATUS_{machine.status.name})
Of {machine.dag.node_count} nodes total:
 Done     Pre   Queued    Post   Ready   Un-Ready   Failed   Futile
  ===     ===      ===     ===     ===        ===      ===      ===
{row.format_map(counts)}    {counts["FUTILE"]:5}
{machine.jobs.state_counts[JobState.HELD]} job proc(s) currently held"""


def format_node_details(progress: NodeProgress) -> str:
    node, attempt = progress.node, progress.attempt
    match progress.state:
        case NodeState.ERROR:
            return attempt.error + (f" (after {progress.retries} node retries)" if node.retries else "")
        case NodeState.FUTILE:
            return "Had an ancestor node fail"
        case NodeState.SUBMITTED:
            return "not_idle" if JobState.RUNNING in attempt.active_jobs.values() else "idle"
    return "User defined as DONE" if node.is_done else ""


def get_dag_state(machine: DagStateMachine, is_finished: bool) -> tuple[NodeState, str]:
    """Return the DagStatus of the node status file, and its description."""
    if not is_finished:
        return NodeState.SUBMITTED, ""
    if machine.exit_status:
        return NodeState.ERROR, _STATUS_LABELS.get(machine.status, "failed")
    return NodeState.DONE, _STATUS_LABELS[DagStatus.OK]


def format_node_status_ads(
    machine: DagStateMachine, files: Sequence[str], now: float, is_finished: bool
) -> Iterator[str]:
    """Yield the ads of NODE_STATUS_FILE."""
    nodes, held = machine.node_counts, machine.jobs.state_counts[JobState.HELD]
    state, status_label = get_dag_state(machine, is_finished)
    yield _format_ad(
        "DagStatus",
        "DagFiles = {\n    " + ",\n    ".join(map(quote, files)) + "\n  };",
        f"Timestamp = {_format_timestamp(now)}",
        f'DagStatus = {state:d}; /* "STATUS_{state.name} ({status_label})" */',
        f"NodesTotal = {machine.dag.node_count};",
        f"NodesDone = {nodes[NodeState.DONE]};",
        f"NodesPre = {nodes[NodeState.PRERUN]};",
        f"NodesQueued = {nodes[NodeState.SUBMITTED]};",
        f"NodesPost = {nodes[NodeState.POSTRUN]};",
        f"NodesReady = {nodes[NodeState.READY]};",
        f"NodesUnready = {nodes[NodeState.NOT_READY]};",
        f"NodesFutile = {nodes[NodeState.FUTILE]};",
        f"NodesFailed = {nodes[NodeState.ERROR]};",
        f"JobProcsHeld = {held};",
        f"JobProcsIdle = {machine.jobs.state_counts[JobState.IDLE] + held}; /* includes held */",
    )
    for node in machine.dag.iter_counted_nodes():
        progress = machine.progress[node]
        yield _format_ad(
            "NodeStatus",
            f"Node = {quote(node.name)};",
            f'NodeStatus = {progress.state:d}; /* "STATUS_{progress.state.name}" */',
            f"StatusDetails = {quote(format_node_details(progress))};",
            f"RetryCount = {progress.retries};",
            f"JobProcsQueued = {len(progress.attempt.active_jobs)};",
            f"JobProcsHeld = {progress.attempt.held_count};",
        )
    next_update = '0; /* "none" */' if is_finished else _format_timestamp(now + machine.dag.status_seconds)
    yield _format_ad("StatusEnd", f"EndTime = {_format_timestamp(now)}", f"NextUpdate = {next_update}")


def _format_ad(kind: str, *lines: str) -> str:
    return "\n  ".join(["[", f'Type = "{kind}";', *lines]) + "\n]\n"


def _format_timestamp(timestamp: float) -> str:
    return f'{int(timestamp)}; /* "{time.ctime(timestamp)}" */'


def format_dot_graph(machine: DagStateMachine, header: str, now: float) -> Iterator[str]:
    """Yield the graph in Graphviz format, with each splice boundary as a point."""
    names: dict[Node, str] = {node: node.name for node in machine.dag.nodes.values()}
    names |= {
        boundary_node: f"+gate{number}" for number, boundary_node in enumerate(machine.dag.boundary_nodes)
    }
    names = {node: name.replace("\\", "\\\\").replace('"', '\\"') for node, name in names.items()}
    yield f'digraph DAG {{\n    label="DAGMan Job status at {time.ctime(now)}";\n\n{header}'
    for node, name in names.items():
        shape, state_label, style = _DOT_STYLES.get(machine.progress[node].state, ("ellipse", "I", ""))
        node_attributes = (
            f'shape={shape} label="{name} ({state_label})"{style}' if node.name else "shape=point"
        )
        yield f'    "{name}" [{node_attributes}];\n'
    yield "\n"
    for node, name in names.items():
        yield from (f'    "{name}" -> "{names[child]}";\n' for child in node.children)
    yield "}\n"


def format_metrics(
    machine: DagStateMachine, start_time: float, now: float, run_metadata: dict[str, object]
) -> str:
    """Format the metrics file. `run_metadata` has the job ids, the exit status and the rescue file number."""
    counts = {}
    for name, is_subdag in (("nodes", False), ("dag_nodes", True)):
        states = [
            machine.progress[node].state
            for node in machine.dag.iter_counted_nodes()
            if node.is_subdag == is_subdag
        ]
        counts[name] = len(states)
        counts[f"{name}_failed"], counts[f"{name}_succeeded"] = map(
            states.count, (NodeState.ERROR, NodeState.DONE)
        )
    service_states = [machine.progress[node].state for node in machine.dag.services]
    counts["service_nodes"] = len(service_states)
    counts["service_nodes_failed"] = service_states.count(NodeState.ERROR)
    counts["service_nodes_succeeded"] = service_states.count(NodeState.DONE)
    metrics = {
        "client": "condor_dagman",
        "version": "{}.{}.{}".format(*condor_version.CONDOR_RELEASE),
        "type": "metrics",
        "metrics_version": 2,
        "start_time": round(start_time, 3),
        "end_time": round(now, 3),
        "duration": round(now - start_time, 3),
        **run_metadata,
        "provisioner_nodes": int(machine.dag.provisioner is not None),
        "has_final_node": machine.dag.final is not None,
        **counts,
        "total_nodes": machine.dag.node_count,
        "total_nodes_run": machine.node_counts[NodeState.DONE] + machine.node_counts[NodeState.ERROR],
        "jobs_submitted": machine.jobs.submitted_count,
        "jobs_succeeded": machine.jobs.succeeded_count,
        "jobs_failed": machine.jobs.failed_count,
        "DagStatus": int(machine.status),
    }
    return json.dumps(metrics, indent=4, separators=(",", ":")) + "\n"
