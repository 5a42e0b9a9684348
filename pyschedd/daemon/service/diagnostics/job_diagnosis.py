"""Finds a job in the queue or the history, and explains its state or one of its attributes."""

from typing import Any

import trio

from pyschedd.common.advice import AdviceBuilder
from pyschedd.common.errors import RefusedError
from pyschedd.daemon.service.diagnostics.attribute_origin import explain_attribute
from pyschedd.daemon.service.diagnostics.group_diagnosis import diagnose_jobs
from pyschedd.daemon.service.diagnostics.job_context import QUEUE, JobContext
from pyschedd.daemon.service.diagnostics.job_explanation import explain_job
from pyschedd.daemon.service.diagnostics.job_lookup import STATE_PRIORITY, JobScan, get_pool_state, read_slots
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue import validation
from pyschedd.queue.access import Caller
from pyschedd.queue.schema import Status, parse_id
from pyschedd.queue.selection import Selector


async def diagnose_job(
    schedd: Schedd, caller: Caller, job_id: str, name: str | None, advice_builder: AdviceBuilder
) -> dict[str, Any]:
    """Explain the state of the job or cluster `job_id`, or the origin of its attribute `name`."""
    cluster, proc = parse_id(job_id)
    scan = JobScan(schedd, caller, advice_builder)
    summary = await scan.find_jobs(job_id)
    if not summary.counts:
        raise RefusedError("not-found", await _format_not_found_message(scan, cluster, proc))
    states = [state for state in STATE_PRIORITY if state in summary.counts]
    counts = {state: summary.counts[state] for state in states} if proc is None else None
    if name is None:
        job = summary.first_jobs[states[0]]
        is_idle = job.source == QUEUE and job.status is Status.IDLE
        pool_state = await get_pool_state(schedd, job, await read_slots(schedd) if is_idle else [])
        # It analyzes every slot, which would block the event loop in a large pool.
        explanation = await trio.to_thread.run_sync(explain_job, job, pool_state)
        result = job.build_header() | {"cluster": counts, "is_dag": _is_dagman_job(job)} | explanation
        if proc is None:
            grouped = await diagnose_jobs(
                schedd, Selector([job_id], viewer=caller), advice_builder, includes_history=True
            )
            result |= {"groups": grouped["groups"], "omitted": grouped["omitted"]}
        return result
    job = min(summary.first_jobs.values(), key=lambda job: job.key)
    if (
        validation.validate_attribute_name(name).lower() in caller.hidden_attributes
        and job.get_string("Owner") != caller.name
    ):
        raise RefusedError("denied", f"job {job.id} is another user's, and its {name} is private")
    return job.build_header() | {"cluster": counts} | explain_attribute(job, name)


def _is_dagman_job(job: JobContext) -> bool:
    return job.get_string("Cmd").endswith("condor_dagman") or "dag_nodestotal" in job.ad


async def _format_not_found_message(scan: JobScan, cluster: int, proc: int | None) -> str:
    subject = f"cluster {cluster}" if proc is None else f"job {cluster}.{proc}"
    latest_cluster = scan.snapshot.records.get("cluster", 1) - 1
    if not 0 < cluster <= latest_cluster:
        return f"there is no {subject}: " + (
            f"the latest cluster is {latest_cluster}" if latest_cluster else "nothing was submitted"
        )
    cluster_jobs = [*(await scan.find_jobs(str(cluster))).first_jobs.values()]
    if cluster_jobs and (size := cluster_jobs[0].get_integer("TotalSubmitProcs")) <= (proc or 0):
        return f"there is no {subject}: the cluster's last job is {cluster}.{size - 1}"
    return f"{subject} is not in the queue or the history: it was never queued, or the history has dropped it"
