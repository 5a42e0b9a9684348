"""`pyschedd why` of a DAG: the nodes that failed or hold it up, and the command that resumes it."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.job_arguments import get_job_environment
from pyschedd.client import Client
from pyschedd.common.advice import Advice, AdviceBuilder, make_advice
from pyschedd.common.constants import HELD, IDLE, REMOVED
from pyschedd.dag.run_reader import DagRun, JobAd, NodeRun, read_dag_run

type Data = dict[str, Any]

_INDENT = "    "
_MAX_LISTED_NODES = 20
_STATE_ORDER = ("failed", "held", "waiting", "idle", "running")
# DAGMan's options that a resumed run needs again
_RESUMED_FLAGS = (*("-usedagdir", "-alwaysrunpost", "-import_env", "-do_recurse", "-suppress_notification"),)
_RESUMED_OPTIONS = (
    *("-maxidle", "-maxjobs", "-maxpre", "-maxpost", "-maxhold", "-priority", "-notification"),
    *("-outfile_dir", "-include_env", "-insert_env"),
)
_LABEL_BY_COUNT = {
    "Done": "done",
    "Failed": "failed",
    "Queued": "in the queue",
    "Prerun": "in a PRE script",
    "Postrun": "in a POST script",
    "Ready": "ready",
    "Unready": "waiting for parents",
    "Futile": "blocked by a failure",
}
# DAGMan's last counts are from before it stopped its jobs and scripts.
_FINAL_LABEL_BY_COUNT = (
    _LABEL_BY_COUNT
    | dict.fromkeys(("Queued", "Prerun", "Postrun"), "stopped")
    | dict.fromkeys(("Ready", "Unready"), "not started")
)


def diagnose_dag(client: Client, cluster: int, schedd_options: dict[str, str]) -> Data | None:
    """Return the `dag` field of `pyschedd why --json` for the DAGMan job `cluster`."""
    if not (run := read_dag_run(client, cluster)):
        return None
    groups = []
    if not run.is_finished:
        selector = {"constraint": f"{run.node_constraint} && (JobStatus == {IDLE} || JobStatus == {HELD})"}
        groups = client.request("why", jobs=selector, ids=True, schedd_options=schedd_options)["groups"]
    group_by_job = {job_id: group for group in groups for job_id in group["ids"]}
    nodes = [
        _describe_node(client, run, node, group_by_job, schedd_options)
        for node in run.nodes.values()
        if node.state in _STATE_ORDER and (node.state != "waiting" or node.pending_retry)
    ]
    nodes.sort(key=lambda node: (node["cause"] in ("busy", "matches"), _STATE_ORDER.index(node["state"])))
    has_failed = run.is_finished and (run.ad["JobStatus"] == REMOVED or run.ad.get("ExitCode") != 0)
    rescue_file = run.rescue_file if has_failed and os.path.exists(run.rescue_file) else None
    advice = [group["advice"] for group in groups if group["advice"]]
    if not run.is_finished:
        advice += [entry for node in nodes if node["dag"] for entry in node["dag"]["advice"]]
    elif has_failed and "DAGManJobId" not in run.ad:
        advice.append(_build_resume_advice(run, rescue_file, schedd_options))
    return {
        "file": os.path.join(run.ad["Iwd"], next(iter(run.dag_files), "")),
        "debug_log": run.debug_log,
        "counts": _count_nodes(run),
        "error": run.error if has_failed and run.error else None,
        "halted": not run.is_finished and _is_halted(run),
        "nodes": nodes,
        "rescue_file": rescue_file,
        "advice": advice,
    }


def _count_nodes(run: DagRun) -> dict[str, int]:
    counts = Counter[str]()
    for name, label in (_FINAL_LABEL_BY_COUNT if run.is_finished else _LABEL_BY_COUNT).items():
        counts[label] += run.ad.get(f"DAG_Nodes{name}", 0)
    return dict(+counts)


def _is_halted(run: DagRun) -> bool:
    halt_files = (os.path.join(run.ad["Iwd"], f"{file}.halt") for file in run.dag_files[:1])
    return bool(run.ad.get("DAG_Halted") or run.ad.get("DAG_Paused")) or any(map(os.path.exists, halt_files))


def _describe_node(
    client: Client, run: DagRun, node: NodeRun, group_by_job: dict[str, Data], schedd_options: dict[str, str]
) -> Data:
    state, cause = node.state, "failure"
    if state == "failed":
        job = node.find_failed_job()
        reason = node.describe_failure()
        job = job or (node.jobs[0] if node.jobs and "POST" in node.error else None)
    elif state == "waiting":
        job, cause, reason = node.find_failed_job(), "retry", node.describe_retry()
    elif node.running_script:
        job, cause, reason = None, "running", f"its {node.running_script} script is running"
    else:
        status = {"held": HELD, "idle": IDLE}.get(state)
        job = next((job for job in node.jobs if job["JobStatus"] == status), node.jobs[0])
        group = group_by_job.get(_format_job_id(job), {})
        cause, reason = group.get("cause", state), str(job.get("HoldReason") or group.get("reason", ""))
    error_file = job and str(job.get("Err", os.devnull))
    subdag = (
        diagnose_dag(client, node.subdag_cluster, schedd_options) if job and node.subdag_cluster else None
    )
    if subdag or (state == "failed" and not job):
        error_file = subdag["debug_log"] if subdag else run.debug_log
    return {
        "name": node.name,
        "state": state,
        "cause": cause,
        "reason": reason,
        "job": job and _format_job_id(job),
        "attempts": len(node.attempts),
        "error_file": None
        if not error_file or error_file == os.devnull
        else os.path.join(job.get("Iwd", "") if job else "", error_file),
        "dag": subdag,
    }


def _format_job_id(job: JobAd) -> str:
    return f"{job['ClusterId']}.{job['ProcId']}"


def _build_resume_advice(run: DagRun, rescue_file: str | None, schedd_options: dict[str, str]) -> Advice:
    if run.next_cluster:
        return AdviceBuilder(schedd_options).build_advice(
            "pyschedd why", str(run.next_cluster), "explains the DAG's latest run"
        )
    words = ["condor_submit_dag", *(word for word in run.arguments if word.lower() in _RESUMED_FLAGS)]
    words += [
        word for name in _RESUMED_OPTIONS for value in run.get_option_values(name) for word in (name, value)
    ]
    batch_name = str(run.ad.get("JobBatchName", ""))
    if batch_name and not batch_name.endswith(f"+{run.ad['ClusterId']}"):
        words += ["-batch-name", batch_name]
    if not rescue_file:
        words.append("-update_submit")
    elif run.get_option_values("-autorescue") == ["0"]:
        words += ["-rescuefile", rescue_file]
    command = shlex.join([*words, *(f"./{file}" if file.startswith("-") else file for file in run.dag_files)])
    purpose = "resumes from the rescue file" if rescue_file else "submits the DAG again"
    purpose += ", once the cause is fixed"
    if schedd_options:  # condor_submit_dag has no such options: it must run where the DAG's files are.
        config_path = get_job_environment(to_lowercase_keys(run.ad)).get("CONDOR_CONFIG", "")
        command = f"CONDOR_CONFIG={shlex.quote(config_path)} {command}"
        purpose += "; run it on that schedd's machine"
    if schedd_options or run.ad["Iwd"] != os.getcwd():
        command = f"cd {shlex.quote(run.ad['Iwd'])} && {command}"
    return make_advice(command, purpose)


def format_dag(dag: Data) -> Iterator[list[str]]:
    """Yield the paragraphs for `dag`, a result of `diagnose_dag`, except its advice."""
    counts = ", ".join(f"{count:,} {label}" for label, count in dag["counts"].items())
    yield [f"It runs the DAG {dag['file']}." + (f" Nodes: {counts}." if counts else "")]
    yield list(_format_nodes(dag))
    if dag["rescue_file"]:
        yield [f"The rescue file is {dag['rescue_file']}."]


def _format_nodes(dag: Data) -> Iterator[str]:
    if dag["error"]:
        yield from (f"DAGMan failed: {dag['error']}", f"{_INDENT}see {dag['debug_log']}")
    if dag["halted"]:
        yield f"The DAG is halted, and starts no node until it is resumed or {dag['file']}.halt is removed."
    for node in dag["nodes"][:_MAX_LISTED_NODES]:
        details = [f"job {node['job']}"] * bool(node["job"]) + [f"attempt {node['attempts']}"] * (
            node["attempts"] > 1
        )
        heading = f"Node {node['name']}" + (f" ({', '.join(details)})" if details else "")
        heading += " failed" if node["state"] == "failed" else f" is {node['state']}"
        if (subdag := node["dag"]) and (subdag_lines := list(_format_nodes(subdag))):
            yield f"{heading}, in the sub-DAG {subdag['file']}:"
            yield from (_INDENT + line for line in subdag_lines)
            if subdag["rescue_file"]:
                yield f"{_INDENT}Its rescue file is {subdag['rescue_file']}."
            continue
        yield f"{heading}: {node['reason']}" if node["reason"] else f"{heading}."
        if node["state"] in ("failed", "held", "waiting") and node["error_file"]:
            yield f"{_INDENT}errors: {node['error_file']}"
        elif node["state"] == "failed":
            yield f"{_INDENT}It has no error file: set `error` in its submit file."
    if (omitted_count := len(dag["nodes"]) - _MAX_LISTED_NODES) > 0:
        yield f"... and {omitted_count:,} more nodes, which --json lists."
