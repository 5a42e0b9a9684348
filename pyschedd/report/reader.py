"""Reads a set of jobs and their attempts from the daemon, by column."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, count
from typing import Any, NamedTuple

from pyschedd.classad.cells import quote
from pyschedd.client import Client
from pyschedd.common.constants import COMPLETED, SCHEDULER
from pyschedd.tools.job_selection import join_constraints
from pyschedd_protocol.ad_frame import Frame

type Selector = Mapping[str, Any]  # the protocol's
type Columns = dict[str, list[Any]]  # for each attribute, its value in each row; None if undefined

_ID_ATTRIBUTES = ("ClusterId", "ProcId")
EXIT_ATTRIBUTES = ("ExitCode", "ExitSignal", "JobSuccessExitCode")
_RUN_ATTRIBUTES = ("JobRunCount", "JobCurrentStartDate", "ResidentSetSize", "RemoteHost")
_JOB_ATTRIBUTES = (
    *(*_ID_ATTRIBUTES, *EXIT_ATTRIBUTES, *_RUN_ATTRIBUTES, "JobStatus", "LastJobStatus", "CompletionDate"),
    *("QDate", "JobStartDate", "ShadowBday", "EnteredCurrentStatus", "LastRemoteWallClockTime"),
    *("LastRemoteHost", "CommittedTime", "TotalSubmitProcs", "Cmd", "DAGNodeName", "JobBatchName"),
    *("JobUniverse", "DiskUsage", "CpusUsage", "MemoryProvisioned", "DiskProvisioned", "CpusProvisioned"),
)
# A request may be an expression of the usage that it is compared with.
_UNEVALUATED_ATTRIBUTES = ("RequestMemory", "RequestDisk", "RequestCpus", "MemoryUsage")
_ATTEMPT_ATTRIBUTES = (
    *(*_ID_ATTRIBUTES, *EXIT_ATTRIBUTES, *_RUN_ATTRIBUTES),
    *("EpochOutcome", "EpochWriteDate", "JobLastCheckpointTime"),
)
_TEXT_ATTRIBUTES = frozenset(
    {"Cmd", "DAGNodeName", "JobBatchName", "RemoteHost", "LastRemoteHost", "EpochOutcome", "Owner"}
)
_IS_DAGMAN = f'JobUniverse =?= {SCHEDULER} && substr(Cmd, -13) =?= "condor_dagman"'
_MAX_LISTED_CLUSTERS = 100


class JobData(NamedTuple):
    """`jobs` are in the queue or the history. Both tables have an "id" column.

    `attempts` have ended without completing their jobs. A completed job's own attributes describe its last.
    """

    jobs: Columns
    attempts: Columns
    now: int
    dag_clusters: list[int]  # the selected DAGMan jobs, without sub-DAGs


def read_job_data(client: Client, selector: Selector, constraints: Sequence[str]) -> JobData:
    """Read the jobs of `selector` that meet `constraints`. Each DAGMan job is replaced by its nodes' jobs."""
    selectors = [_restrict_selector(selector, constraints)]
    jobs, now = _read_jobs(client, selectors, _JOB_ATTRIBUTES, _UNEVALUATED_ATTRIBUTES)
    may_have_dags = constraints or SCHEDULER in jobs["JobUniverse"]  # The constraints are for the nodes.
    dag_clusters, node_selectors = _find_dags(client, selector) if may_have_dags else ([], [])
    if dag_clusters:
        constraints = [*constraints, f"!({_IS_DAGMAN})"]
        selectors = [_restrict_selector(part, constraints) for part in (selector, *node_selectors)]
        jobs, now = _read_jobs(client, selectors, _JOB_ATTRIBUTES, _UNEVALUATED_ATTRIBUTES)
    _fill_memory_usage(jobs)
    _restore_completions(jobs)
    return JobData(jobs, _read_attempts(client, jobs), now, dag_clusters)


def select_rows(table: Columns, mask: Sequence[object]) -> Columns:
    return table if all(mask) else {name: list(compress(column, mask)) for name, column in table.items()}


def _restrict_selector(selector: Selector, constraints: Iterable[str]) -> Selector:
    terms = [*filter(None, [selector.get("constraint")]), *constraints]
    return {**selector, "constraint": join_constraints(terms)}


def _find_dags(client: Client, selector: Selector) -> tuple[list[int], list[Selector]]:
    """Return the outermost DAGMan jobs of `selector`, and a selector of their nodes at each depth."""
    parent_by_cluster: dict[int, int | None] = {}
    node_selectors: list[Selector] = []
    while True:
        names = (*_ID_ATTRIBUTES, "Owner", "DAGManJobId")
        dags = _read_jobs(client, [_restrict_selector(selector, [_IS_DAGMAN])], names)[0]
        dags = select_rows(dags, [cluster not in parent_by_cluster for cluster in dags["ClusterId"]])
        if not dags["id"]:
            clusters = [key for key, parent in parent_by_cluster.items() if parent not in parent_by_cluster]
            return sorted(clusters), node_selectors
        parent_by_cluster.update(zip(dags["ClusterId"], dags["DAGManJobId"], strict=True))
        ids, owners = ", ".join(map(str, dags["ClusterId"])), ", ".join(map(quote, set(dags["Owner"])))
        selector = {"constraint": f"member(DAGManJobId, {{{ids}}}) && member(Owner, {{{owners}}})"}
        node_selectors.append(selector)


def _read_jobs(
    client: Client, selectors: Sequence[Selector], values: Sequence[str], attributes: Sequence[str] = ()
) -> tuple[Columns, int]:
    """Return the evaluated `values` and unevaluated `attributes` of the jobs, and the pool's time."""
    # The queue is read first, so a job that leaves it meanwhile is in the history too.
    replies = [
        client.stream(op, jobs=selector, values=values, attributes=attributes, forwards=True)
        for op in ("query", "history")
        for selector in selectors
    ]
    jobs = _build_columns((part for reply in replies for part in reply), [*values, *attributes])
    if len(set(jobs["id"])) < len(jobs["id"]):
        last_rows = {job_id: row for row, job_id in enumerate(jobs["id"])}
        jobs = select_rows(jobs, [last_rows[job_id] == row for row, job_id in enumerate(jobs["id"])])
    return jobs, replies[-1].result["time"]


def _read_attempts(client: Client, jobs: Columns) -> Columns:
    """Return the attempts of `jobs`. The jobs' constraint cannot be reused: an attempt has older values."""
    clusters = sorted(set(compress(jobs["ClusterId"], jobs["JobRunCount"])))
    selector: Selector = {"ids": list(map(str, clusters))}
    if len(clusters) > _MAX_LISTED_CLUSTERS:
        selector = {"constraint": f"ClusterId >= {clusters[0]} && ClusterId <= {clusters[-1]}"}
    selector = _restrict_selector(selector, [f"JobStatus != {COMPLETED}"])
    projection = {"values": _ATTEMPT_ATTRIBUTES, "attributes": ["MemoryUsage"]}
    parts = client.stream("history", jobs=selector, types=["EPOCH"], forwards=True, **projection)
    attempts = _build_columns(parts, [*_ATTEMPT_ATTRIBUTES, "MemoryUsage"])
    _fill_memory_usage(attempts)
    is_selected = map(set(jobs["id"]).__contains__, attempts["id"])
    has_times = map(all, zip(attempts["JobCurrentStartDate"], attempts["EpochWriteDate"], strict=True))
    return select_rows(attempts, list(map(operator.and_, is_selected, has_times)))


def _fill_memory_usage(table: Columns) -> None:
    """Compute MemoryUsage where it is HTCondor's expression, which is much slower in the daemon."""
    table["MemoryUsage"] = [
        megabytes or (kib and (kib + 1023) // 1024)
        for megabytes, kib in zip(table["MemoryUsage"], table["ResidentSetSize"], strict=True)
    ]


def _restore_completions(jobs: Columns) -> None:
    """Count a job as completed if it was removed only afterwards, as one with leave_in_queue is."""
    for row in compress(count(), (status == COMPLETED for status in jobs["LastJobStatus"])):
        jobs["JobStatus"][row], jobs["EnteredCurrentStatus"][row] = COMPLETED, jobs["CompletionDate"][row]


def _build_columns(parts: Iterable[dict[str, Any]], names: Sequence[str]) -> Columns:
    """Concatenate the frames in `parts`. A value of the wrong type, which a user may set, becomes None."""
    table: Columns = {name: [] for name in names}
    for frame in map(Frame.from_message, parts):
        original_names = {name.lower(): name for name in (*frame.common, *frame.columns)}
        for name, column in table.items():
            valid_types = {str, type(None)} if name in _TEXT_ATTRIBUTES else {int, float, type(None)}
            original_name = original_names.get(name.lower(), name)
            cells = frame.get_column(original_name)
            if valid_types.issuperset(map(type, cells if original_name in frame.columns else cells[:1])):
                column += cells
            else:
                column += [cell if type(cell) in valid_types else None for cell in cells]
    table["id"] = list(zip(table["ClusterId"], table["ProcId"], strict=True))
    return table
