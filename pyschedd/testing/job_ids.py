"""Normalizes job references, from our own API or from HTCondor's bindings, to job ids."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from pyschedd.client.operations import Submitted


class SubmitResult(Protocol):
    def cluster(self) -> int: ...


# An id, the result of a submit call, or an ad
type Job = str | int | Submitted | SubmitResult | Mapping[str, Any]
type Jobs = Job | Iterable[Job] | None


def to_job_id(job: Job) -> str:
    if isinstance(job, Mapping):
        return f"{job['ClusterId']}.{job['ProcId']}"
    return str(job if isinstance(job, str | int | Submitted) else job.cluster())


def to_job_ids(jobs: Jobs) -> list[str] | None:
    if jobs is None:
        return None
    if isinstance(jobs, str | Mapping) or not isinstance(jobs, Iterable):
        return [to_job_id(jobs)]
    return list(map(to_job_id, jobs))
