"""Reads one run of a DAG from outside DAGMan: its nodes, from their jobs and from its .dagman.out file.

The file is read with the caller's own permissions. It adds what no job shows: the graph, the results of
nodes and scripts, failed submissions and the rescue file. Without it, the nodes are those that have jobs.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pyschedd.classad.cells import quote
from pyschedd.classad.job_arguments import get_job_arguments
from pyschedd.client import Client
from pyschedd.common.constants import COMPLETED, HELD, IDLE, REMOVED, RUNNING, SUSPENDED

type JobAd = dict[str, Any]

_NODE_ATTRIBUTES = (
    *("DAGNodeName", "JobStatus", "ExitCode", "ExitBySignal", "ExitSignal", "HoldReason", "RemoveReason"),
    *("JobSuccessExitCode", "Iwd", "Err", "Cmd"),
)
_START_PATTERN = re.compile(
    r"\*\* condor_scheduniv_exec\.(\d+)\.0 \(condor_DAGMAN\) STARTING UP", re.IGNORECASE
)
_EXIT_PATTERN = re.compile(r"\*{4} .* EXITING WITH STATUS [012]")
_TIMESTAMP_PATTERN = re.compile(r"^[\d/]+ [\d:.]+ ")
_SUBMIT_PATTERN = re.compile(r"Submitting HTCondor Node (\S+) job")
_SUBMIT_FAILURE_PATTERN = re.compile(r"Event: ULOG_SUBMIT_FAILURE for HTCondor Node (\S+) \S+ \{.*?\} (.*)")
_SCRIPT_START_PATTERN = re.compile(r"Running (PRE|POST) script of Node (\S+)\.\.\.")
_SCRIPT_END_PATTERN = re.compile(r"(PRE|POST) Script of node (\S+) (.*)\.")
_PRE_SKIP_PATTERN = re.compile(r"PRE_SKIP .* node (\S+)$")
_FAILED_NODE_PATTERN = re.compile(r"  Node (\S+): (.*)")
_RESCUE_PATTERN = re.compile(r"Writing Rescue DAG to (.*)\.\.\.")
_GRAPH_HEADING = "Each node and its parents:"
_PARENTS_PATTERN = re.compile(r"\tnode ([^ ]+):((?: [^ ]+)*)$")
_RESULT_PATTERN = re.compile(r"Result of node (\S+): (done|failed|blocked)$")
_RETRY_PATTERN = re.compile(r"Retrying node (\S+) \(retry #(\d+ of \d+)\)")
_FATAL_ERROR_PATTERN = re.compile(r"ERROR: (?!the following job|submit attempt failed)(.*)")


@dataclass(slots=True)
class NodeRun:
    """A node that has started or has a result. `attempts` has the ads of each attempt's jobs, oldest first.

    `error` is the failure of its latest script or submission, and `running_script` is "PRE", "POST" or "".
    `is_job_result_overridden` is set by a successful POST script or by PRE_SKIP.
    `pending_retry`, such as "1 of 3", is the retry that has not yet started.
    `result` is "done", "failed", "blocked", "removed", or "" while DAGMan has not finished with the node.
    """

    name: str
    attempts: list[list[JobAd]] = field(default_factory=list)
    error: str = ""
    running_script: str = ""
    is_job_result_overridden: bool = False
    pending_retry: str = ""
    result: str = ""

    @property
    def jobs(self) -> list[JobAd]:
        """The jobs of the last attempt."""
        return self.attempts[-1] if self.attempts else []

    @property
    def subdag_cluster(self) -> int | None:
        """The cluster of the node's DAGMan job, if the node is a sub-DAG."""
        is_subdag = self.jobs and str(self.jobs[0].get("Cmd")).endswith("condor_dagman")
        return self.jobs[0]["ClusterId"] if is_subdag else None

    @property
    def state(self) -> str:
        """The `result`, or else one of "held", "idle", "running" and "waiting"."""
        if self.result:
            return self.result
        if self.running_script:
            return "running"
        if statuses := {job.get("JobStatus") for job in self.jobs} - {COMPLETED, REMOVED}:
            return "held" if HELD in statuses else "idle" if IDLE in statuses else "running"
        return "waiting"

    def find_failed_job(self) -> JobAd | None:
        """Return the last attempt's first failed job. One that exited has precedence over a removed one.

        As in HTCondor, any exit code but 0 fails a node, whatever the job's success_exit_code.
        """
        exited = (
            job
            for job in self.jobs
            if job.get("JobStatus") == COMPLETED and (job.get("ExitBySignal") or job.get("ExitCode"))
        )
        return next(exited, None) or next((job for job in self.jobs if job.get("JobStatus") == REMOVED), None)

    def describe_failure(self) -> str:
        """Return why the node failed, as in "its job exited with code 1"."""
        job, subject = self.find_failed_job(), "its sub-DAG" if self.subdag_cluster else "its job"
        job_failure = f"{subject} {_describe_job_failure(job)}" if job else ""
        return ", after ".join(filter(None, [self.error, job_failure]))

    def describe_retry(self) -> str:
        """Return why the waiting node will run again, or "" if it awaits no retry."""
        if not self.pending_retry:
            return ""
        return ", because ".join(
            filter(None, [f"retry {self.pending_retry} is next", self.describe_failure()])
        )


def _describe_job_failure(job: JobAd) -> str:
    if job["JobStatus"] == REMOVED:
        return f"was removed: {job.get('RemoveReason', 'no reason was given')}"
    if job.get("ExitBySignal"):
        return f"was killed by signal {job.get('ExitSignal')}"
    text = f"exited with code {job.get('ExitCode')}"
    if job.get("ExitCode") == job.get("JobSuccessExitCode"):
        text += ", its success_exit_code, which DAGMan ignores: only 0 or a POST script makes a node succeed"
    return text


@dataclass(slots=True)
class DagRun:
    """The run of the DAGMan job `ad`. Paths are absolute, except `dag_files`, which are as submitted.

    `error` is DAGMan's own, and `next_cluster` is the DAGMan job of a later run of the same files.
    """

    ad: JobAd
    arguments: list[str]
    nodes: dict[str, NodeRun] = field(default_factory=dict)
    parents: dict[str, list[str]] | None = None  # by node name. None if the debug log lacks the graph.
    rescue_file: str = ""
    error: str = ""
    next_cluster: int | None = None

    @property
    def dag_files(self) -> list[str]:
        return self.get_option_values("-dag")

    @property
    def debug_log(self) -> str:
        file = next(iter(self.dag_files), "")
        for directory in self.get_option_values("-outfile_dir"):
            file = os.path.join(directory, os.path.basename(file))
        return os.path.join(self.ad["Iwd"], f"{file}.dagman.out")

    @property
    def is_finished(self) -> bool:
        return self.ad["JobStatus"] in (COMPLETED, REMOVED)

    @property
    def node_constraint(self) -> str:
        return f"DAGManJobId =?= {self.ad['ClusterId']} && Owner =?= {quote(self.ad['Owner'])}"

    def get_option_values(self, name: str) -> list[str]:
        """Return each value of DAGMan's lower-case option `name`."""
        pairs = zip(self.arguments, self.arguments[1:], strict=False)
        return [value for option, value in pairs if option.lower() == name]

    def get_node(self, name: str) -> NodeRun:
        return self.nodes.get(name) or self.nodes.setdefault(name, NodeRun(name))


def read_dag_run(client: Client, cluster: int, attributes: Sequence[str] = ()) -> DagRun | None:
    """Return the run of the DAGMan job `cluster`, or None if the daemon no longer has that job.

    The ads of the nodes' jobs also have `attributes`. Sub-DAGs are not read: see `NodeRun.subdag_cluster`.
    """
    if not (ads := client.query(cluster, limit=1) or client.history(cluster, limit=1)):
        return None
    run = DagRun(ads[0], get_job_arguments({name.lower(): value for name, value in ads[0].items()}))
    final_errors = _apply_debug_log(run)  # before the jobs, so that each result that it has is explained
    # The queue is read first, so a job that leaves it meanwhile is in the history.
    jobs = {
        (job["ClusterId"], job["ProcId"]): job
        for search in (client.query, client.history)
        for job in search(constraint=run.node_constraint, attributes=[*_NODE_ATTRIBUTES, *attributes])
    }
    for (job_cluster, _), job in sorted(jobs.items()):
        if job_cluster > cluster:
            node = run.get_node(str(job.get("DAGNodeName", job_cluster)))
            if not node.jobs or node.jobs[0]["ClusterId"] != job_cluster:
                node.attempts.append([])
            node.jobs.append(job)
    for name, error in final_errors.items():
        if not (node := run.get_node(name)).error and not node.find_failed_job():
            node.error = error  # The history has dropped its jobs.
    for node in run.nodes.values():
        if run.ad["JobStatus"] not in (RUNNING, SUSPENDED):  # DAGMan kills its scripts when it exits.
            node.running_script = ""
        if node.state == "waiting":
            node.result = _infer_result(run, node, final_errors)
    return run


def _apply_debug_log(run: DagRun) -> dict[str, str]:
    """Return the errors of the nodes that DAGMan listed as failed when it exited."""
    final_errors: dict[str, str] = {}
    for line in _read_log_lines(run):
        if line == _GRAPH_HEADING:  # DAGMan has started, or restarted.
            run.parents = {}
            for node in run.nodes.values():
                node.running_script = ""
        elif run.parents is not None and (match := _PARENTS_PATTERN.match(line)):
            run.parents[match[1]] = match[2].split(" ")[1:]
        elif match := _FAILED_NODE_PATTERN.match(line):
            final_errors[match[1]], run.get_node(match[1]).result = match[2], "failed"
        elif match := _RESCUE_PATTERN.match(line):
            run.rescue_file = os.path.join(run.ad["Iwd"], match[1])
        elif match := _FATAL_ERROR_PATTERN.match(line):
            run.error = match[1]
        else:
            _apply_node_line(run, line)
    return final_errors


def _apply_node_line(run: DagRun, line: str) -> None:
    """Update the node, if any, whose progress the debug log's `line` reports."""
    if match := _RESULT_PATTERN.match(line):
        run.get_node(match[1]).result = match[2]
    elif match := _RETRY_PATTERN.match(line):
        run.get_node(match[1]).pending_retry = match[2]
    elif match := _SUBMIT_PATTERN.match(line):
        node = run.get_node(match[1])
        node.error, node.pending_retry, node.is_job_result_overridden = "", "", False
    elif match := _SUBMIT_FAILURE_PATTERN.match(line):
        run.get_node(match[1]).error = f"its job could not be submitted: {match[2].strip()}"
    elif match := _SCRIPT_START_PATTERN.match(line):
        node = run.get_node(match[2])
        node.running_script, node.pending_retry = match[1], ""
    elif match := _SCRIPT_END_PATTERN.match(line):
        node, is_success = run.get_node(match[2]), match[3] == "completed successfully"
        node.error = "" if is_success else f"its {match[1]} script {match[3]}"
        node.running_script, node.is_job_result_overridden = "", is_success and match[1] == "POST"
    elif match := _PRE_SKIP_PATTERN.match(line):
        node = run.get_node(match[1])
        node.error, node.is_job_result_overridden = "", True


def _infer_result(run: DagRun, node: NodeRun, final_errors: dict[str, str]) -> str:
    """Return the result of the inactive `node`, for which the debug log has none."""
    if run.parents is not None:  # A log with the graph has every result.
        return "removed" if run.is_finished else ""
    if not node.error and (node.is_job_result_overridden or not node.find_failed_job()):
        return "done"
    if not run.is_finished and any(run.ad.get(f"DAG_Nodes{name}") for name in ("Ready", "Prerun", "Postrun")):
        return ""  # It may be one of those, and await a retry or a script.
    if not final_errors and run.ad.get("DAG_NodesFailed") != 0:
        return "failed"
    return "removed" if any(job.get("JobStatus") == REMOVED for job in node.jobs) else "done"


def _read_log_lines(run: DagRun) -> list[str]:
    """Return the lines that `run` wrote to its debug log, without timestamps, and set `run.next_cluster`.

    The log may also have runs in other pools with the same cluster id, so the last run with that id is used.
    """
    lines: list[str] = []
    run_lines: list[str] = []
    cluster = None
    if not os.path.isfile(run.debug_log):  # The path comes from a job, and may name a FIFO.
        return []
    with suppress(OSError), open(run.debug_log, encoding="utf-8", errors="surrogateescape") as file:
        for line in file:
            if match := _START_PATTERN.search(line):
                # After a restart the same job goes on from its earlier lines, unless those ended the run.
                if int(match[1]) != cluster or (lines and _EXIT_PATTERN.fullmatch(lines[-1])):
                    cluster, lines = int(match[1]), []
                if cluster == run.ad["ClusterId"]:
                    run_lines, run.next_cluster = lines, None
                elif run_lines:
                    run.next_cluster = cluster
            elif cluster == run.ad["ClusterId"] and line.endswith("\n"):  # DAGMan may be writing the last.
                lines.append(_TIMESTAMP_PATTERN.sub("", line).rstrip("\n"))
    return run_lines
