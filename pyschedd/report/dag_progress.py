"""The graph of a DAG's run: each node's state and times, and the critical path."""

from collections import Counter
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from pyschedd.client import Client
from pyschedd.common.constants import COMPLETED, REMOVED
from pyschedd.common.errors import PyscheddError
from pyschedd.dag.graph import JOIN_NAME
from pyschedd.dag.run_reader import DagRun, NodeRun, read_dag_run

# "blocked" follows a failed node, and "waiting" is any other unfinished node without a job or script.
NODE_STATES = ("done", "failed", "removed", "held", "running", "idle", "waiting", "blocked")


@dataclass(slots=True)
class NodeProgress:
    """`start` is that of the node's first job, and `end` is when its last finished, or else the present."""

    name: str
    parents: list[str]
    state: str = "waiting"
    attempt_count: int = 0
    start: int | None = None
    end: int | None = None
    error: str = ""
    is_join: bool = False  # DAGMan's own node between many parents and many children


@dataclass(frozen=True, slots=True)
class PathStep:
    """`waiting_seconds` is from the end of the previous step to this node's first start."""

    node: str
    state: str
    waiting_seconds: int
    running_seconds: int


@dataclass(frozen=True, slots=True)
class DagProgress:
    file: str
    start: int
    is_finished: bool
    has_edges: bool  # false if the caller cannot read the graph from the run's .dagman.out file
    states: dict[str, int]  # without join nodes
    critical_path: list[PathStep]
    nodes: list[NodeProgress]  # parents first


def read_dag_progress(client: Client, cluster: int, now: int) -> DagProgress | None:
    """Return the progress of the DAGMan job `cluster` at the time `now`."""
    if not (run := read_dag_run(client, cluster, ["JobStartDate", "EnteredCurrentStatus"])):
        return None
    nodes, has_edges = _list_nodes(run), run.parents is not None
    for name, node_run in run.nodes.items():
        _apply_node_run(nodes[name], node_run, now)
    counts = Counter(node.state for node in nodes.values() if not node.is_join)
    start = run.ad["QDate"]
    return DagProgress(
        ", ".join(run.dag_files),
        start,
        run.is_finished,
        has_edges,
        {state: counts[state] for state in NODE_STATES if counts[state]},
        _find_critical_path(nodes, start) if has_edges else [],
        list(nodes.values()),
    )


def _list_nodes(run: DagRun) -> dict[str, NodeProgress]:
    """Return the nodes of `run`, parents first."""
    parents: dict[str, list[str]] = {name: [] for name in run.nodes} | (run.parents or {})
    try:
        names = list(TopologicalSorter(parents).static_order())
    except CycleError:
        raise PyscheddError(f"{run.debug_log} is damaged: its graph has a cycle") from None
    return {name: NodeProgress(name, parents.get(name, []), is_join=JOIN_NAME in name) for name in names}


def _apply_node_run(node: NodeProgress, node_run: NodeRun, now: int) -> None:
    node.state, node.attempt_count = node_run.state, len(node_run.attempts)
    jobs = [job for attempt in node_run.attempts for job in attempt]
    node.start = min(filter(None, (job.get("JobStartDate") for job in jobs)), default=None)
    if not node_run.result:
        node.end = now
    else:
        ends = (job.get("EnteredCurrentStatus") for job in jobs if job["JobStatus"] in (COMPLETED, REMOVED))
        node.end = max(filter(None, ends), default=None)
    if node.state == "failed":
        node.error = node_run.describe_failure()
    elif node.state == "waiting":
        node.error = node_run.describe_retry()
    elif node.state == "held":
        node.error = next((str(job["HoldReason"]) for job in node_run.jobs if "HoldReason" in job), "")


def _find_critical_path(nodes: dict[str, NodeProgress], dag_start: int) -> list[PathStep]:
    """Return the chain that leads to the node that ended last, through the parent of each that ended last."""
    # Times are in whole seconds, so of nodes that ended together the one with the longer chain is chosen.
    ranks: dict[str, tuple[int, int]] = {}
    previous: dict[str, str | None] = {}
    for name, node in nodes.items():
        previous[name] = parent = max(node.parents, key=ranks.__getitem__, default=None)
        parent_end, length = ranks[parent] if parent else (0, 0)
        ranks[name] = (max(node.end or 0, parent_end), length + bool(node.end))
    name_or_none = max(
        (name for name, node in nodes.items() if node.end), key=ranks.__getitem__, default=None
    )
    chain = []
    while name_or_none:
        chain.append(nodes[name_or_none])
        name_or_none = previous[name_or_none]
    steps, time = [], dag_start
    for node in reversed(chain):
        if node.end:
            start, end = max(time, node.start or node.end), max(time, node.end)
            steps.append(PathStep(node.name, node.state, start - time, end - start))
            time = end
    return steps
