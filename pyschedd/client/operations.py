"""The operations that both clients share.

Each is a generator that yields requests and receives the replies.
"""

from __future__ import annotations

# A program that only queries does not load the submit language.
__lazy_modules__ = [
    "pyschedd.client.conversion",
    "pyschedd.settings.settings_cache",
    "pyschedd.submit.api",
    "pyschedd.submit.rule_cache",
]

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pyschedd.client.connection_state import ClientOperation, ClientState, Message, Request
from pyschedd.client.conversion import to_cells, to_dictionaries
from pyschedd.common.errors import UsageError
from pyschedd.settings.settings_cache import SettingsCache
from pyschedd.submit.api import parse_submission
from pyschedd.submit.rule_cache import RuleCache
from pyschedd_protocol.batch import Batch

# "12.3" is a job, and 12 or "12" is a cluster. With None, only the constraint selects jobs.
type Jobs = Submitted | str | int | Iterable[Submitted | str | int] | None

_ID_ATTRIBUTES = ["ClusterId", "ProcId"]
_MAX_BUFFERED_JOBS, _MAX_BUFFERED_BYTES = 100, 1 << 14


class Submitted:
    """A committed cluster. It may be passed as the `jobs` argument of any call."""

    __slots__ = ("cluster", "size", "warnings")

    def __init__(self, cluster: int, size: int, warnings: list[str]) -> None:
        self.cluster = cluster
        self.size = size
        self.warnings = warnings

    def __str__(self) -> str:
        return str(self.cluster)

    def __repr__(self) -> str:
        return f"Submitted(cluster={self.cluster}, size={self.size})"


def copy_name_and_doc[F: Callable[..., Any]](operation: Callable[..., Any], method: F) -> F:
    method.__name__ = operation.__name__
    method.__doc__ = operation.__doc__
    return method


def request(pool: ClientState, op: str, /, **fields: Any) -> ClientOperation[Message]:
    """Make any request of the protocol, and return its result."""
    return (yield Request(op, fields)).result


def new_cluster(connection: ClientState, count: int = 1) -> ClientOperation[int]:
    """Reserve `count` consecutive cluster ids for `submit_batches`, and return the first."""
    return int((yield Request("new_cluster", {"count": count})).result["cluster"])


def submit_batches(
    connection: ClientState, cluster: int, *clusters: Iterable[Batch]
) -> ClientOperation[Submitted]:
    """Atomically submit prebuilt job ads: `clusters` has the batches for each id from `cluster` on."""
    batch_count, unsent_data = 0, b""
    for cluster_id, batches in enumerate(clusters, cluster):
        for batch in batches:
            stage_request = Request(
                "stage", {"cluster": cluster_id, "batch": batch.to_message()}, unsent_data
            )
            batch_count, unsent_data = batch_count + 1, stage_request.data
            # Small batches share a write with the next request, and so wake the daemon once.
            if batch.frame.size > _MAX_BUFFERED_JOBS or len(unsent_data) > _MAX_BUFFERED_BYTES:
                unsent_data = b""
                yield stage_request
    result = (yield Request("commit", {"cluster": cluster, "batches": batch_count}, unsent_data)).result
    return Submitted(cluster, result["size"], result["warnings"])


def submit(
    pool: ClientState,
    description: str | os.PathLike[str] | Mapping[str, object],
    count: int | None = None,
    items: Iterable[Mapping[str, object] | str] | None = None,
) -> ClientOperation[Submitted]:
    """Submit `description`, which is text, a path or a mapping of commands: `count` jobs for each of
    `items`.
    """
    environ, directory = pool.environ, os.getcwd()
    pool.settings_cache = pool.settings_cache or SettingsCache("SUBMIT")
    pool.rule_cache = pool.rule_cache or RuleCache()
    submission = parse_submission(
        description,
        count=count,
        items=items,
        settings=pool.settings_cache.load_settings(environ),
        environ=environ,
        directory=directory,
    )
    clusters = submission.build_clusters()
    if len(clusters) != 1:
        raise UsageError("submit each executable separately" if clusters else "the description queues no job")
    cluster = (yield Request("new_cluster", {"tentative": True})).result["cluster"]
    submitted = yield from submit_batches(pool, cluster, clusters[0].iter_batches(cluster, pool.rule_cache))
    submitted.warnings += submission.get_warnings()
    return submitted


def query(
    pool: ClientState,
    jobs: Jobs = None,
    *,
    constraint: str | None = None,
    attributes: Sequence[str] = (),
    limit: int | None = None,
) -> ClientOperation[list[dict[str, Any]]]:
    """Return the queued jobs in id order: their ids and the values of `attributes`, or else their
    full ads.
    """
    return _list_jobs("query", jobs, constraint, attributes, limit)


def history(
    pool: ClientState,
    jobs: Jobs = None,
    *,
    constraint: str | None = None,
    attributes: Sequence[str] = (),
    limit: int | None = None,
) -> ClientOperation[list[dict[str, Any]]]:
    """Like `query`, for jobs that have left the queue, newest first."""
    return _list_jobs("history", jobs, constraint, attributes, limit)


def attempts(
    pool: ClientState,
    jobs: Jobs = None,
    *,
    constraint: str | None = None,
    attributes: Sequence[str] = (),
    limit: int | None = None,
    types: Sequence[str] = ("EPOCH",),
) -> ClientOperation[list[dict[str, Any]]]:
    """Like `history`, for each attempt that has ended, of queued jobs too: the job's ad at that time.

    With "INPUT", "OUTPUT" or "CHECKPOINT" in `types`, return the attempts' file transfers.
    """
    return _list_jobs("history", jobs, constraint, attributes, limit, types=_normalize_attribute_names(types))


def hold(
    pool: ClientState, jobs: Jobs = None, *, constraint: str | None = None, reason: str = "", subcode: int = 0
) -> ClientOperation[dict[str, int]]:
    """Hold jobs. Like every action, return the number of jobs with each outcome: "done", "not-found"..."""
    return _act_on_jobs("hold", jobs, constraint, reason=reason, subcode=subcode)


def release(
    pool: ClientState, jobs: Jobs = None, *, constraint: str | None = None, reason: str = ""
) -> ClientOperation[dict[str, int]]:
    """Make held jobs idle again."""
    return _act_on_jobs("release", jobs, constraint, reason=reason)


def remove(
    pool: ClientState,
    jobs: Jobs = None,
    *,
    constraint: str | None = None,
    reason: str = "",
    force: bool = False,
) -> ClientOperation[dict[str, int]]:
    """Remove jobs. `force` applies to jobs that were already removed but are still in the queue."""
    return _act_on_jobs("force-remove" if force else "remove", jobs, constraint, reason=reason)


def suspend(
    pool: ClientState, jobs: Jobs = None, *, constraint: str | None = None
) -> ClientOperation[dict[str, int]]:
    """Stop the processes of running jobs, which keep their slots."""
    return _act_on_jobs("suspend", jobs, constraint)


def resume(
    pool: ClientState, jobs: Jobs = None, *, constraint: str | None = None
) -> ClientOperation[dict[str, int]]:
    """Resume suspended jobs."""
    return _act_on_jobs("continue", jobs, constraint)


def vacate(
    pool: ClientState, jobs: Jobs = None, *, constraint: str | None = None, fast: bool = False
) -> ClientOperation[dict[str, int]]:
    """Stop running jobs and make them idle. `fast` kills them without a soft signal."""
    return _act_on_jobs("vacate-fast" if fast else "vacate", jobs, constraint)


def edit(
    pool: ClientState, jobs: Jobs = None, values: Mapping[str, Any] = {}, *, constraint: str | None = None
) -> ClientOperation[int]:
    """Set attributes, and return the number of jobs.

    A `str` is a string value: wrap an expression in `Expr`.
    """
    cells = to_cells(values)
    return int(
        (yield Request("edit", {"jobs": _build_required_selector(jobs, constraint), "set": cells})).result[
            "count"
        ]
    )


def wait(
    pool: ClientState,
    jobs: Jobs = None,
    *,
    constraint: str | None = None,
    until: str = "false",
    timeout: float | None = None,
) -> ClientOperation[bool]:
    """Wait until each job has left the queue or satisfies `until`. Return False on timeout."""
    fields = {"jobs": build_selector(jobs, constraint), "until": until, "timeout": timeout}
    return bool((yield Request("wait", fields)).result["reached"])


def build_watch_fields(jobs: Jobs, constraint: str | None, attributes: Sequence[str]) -> Message:
    return {
        "jobs": build_selector(jobs, constraint),
        "values": [*_ID_ATTRIBUTES, "JobStatus", *_normalize_attribute_names(attributes)],
    }


def build_selector(jobs: Jobs, constraint: str | None) -> Message:
    if jobs is None:
        return {"constraint": constraint}
    job_list = [jobs] if isinstance(jobs, Submitted | str | int) else jobs
    return {"ids": [str(job) for job in job_list], "constraint": constraint}


def decode_ads(part: Message) -> list[dict[str, Any]]:
    return to_dictionaries(part)


def _normalize_attribute_names(attributes: Sequence[str]) -> Sequence[str]:
    return [attributes] if isinstance(attributes, str) else attributes


def _build_required_selector(jobs: Jobs, constraint: str | None) -> Message:
    if jobs is None and not constraint:
        raise UsageError('name some jobs or give a constraint; constraint="true" means all of them')
    return build_selector(jobs, constraint)


def _list_jobs(
    op: str,
    jobs: Jobs,
    constraint: str | None,
    attributes: Sequence[str],
    limit: int | None,
    **fields: object,
) -> ClientOperation[list[dict[str, Any]]]:
    fields |= {"jobs": build_selector(jobs, constraint), "limit": limit}
    if attributes:
        fields["values"] = [*_ID_ATTRIBUTES, *_normalize_attribute_names(attributes)]
    return [ad for part in (yield Request(op, fields)).parts for ad in decode_ads(part)]


def _act_on_jobs(
    action: str, jobs: Jobs, constraint: str | None, **fields: object
) -> ClientOperation[dict[str, int]]:
    reply = yield Request(
        "act", {"action": action, "jobs": _build_required_selector(jobs, constraint), **fields}
    )
    return dict(reply.result["totals"])
