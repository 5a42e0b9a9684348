"""Waits for jobs. The daemon sends change notifications, so nothing polls."""

from __future__ import annotations

import time
from contextlib import suppress

from pyschedd.cli.why import explain
from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd.testing.control_client import ControlClient
from pyschedd.testing.job_ids import Jobs, to_job_id, to_job_ids
from pyschedd.testing.job_queries import (
    STATUS_CODES,
    SUMMARY_ATTRIBUTES,
    Ad,
    describe_outcome,
    query_queue_and_history,
)

_MAX_EXPLAINED_JOBS = 3
# The status changes before the processes start or exit, and a test needs both.
_HAS_NO_ACTIVE_RUN = "ShadowBday =?= undefined"
_STATUS_CONDITIONS = {name: f"JobStatus == {number}" for name, number in STATUS_CODES.items()}
_STATUS_CONDITIONS["running"] += " && JobCurrentStartExecutingDate >= JobCurrentStartDate"
_STATUS_CONDITIONS["held"] += f" && {_HAS_NO_ACTIVE_RUN}"
_STATUS_CONDITIONS["removed"] += f" && {_HAS_NO_ACTIVE_RUN}"
_STATUS_CONDITIONS["done"] = f"(JobStatus == 3 || JobStatus == 4) && {_HAS_NO_ACTIVE_RUN}"


class WaitError(PyscheddError, AssertionError):
    """Jobs did not reach the state that a test waited for. The message gives their state and the reason."""


def wait_for_status(directory: str, jobs: Jobs, status: str | int, timeout: float) -> list[Ad]:
    status_name = next(
        (name for name, number in STATUS_CODES.items() if number == status), str(status).lower()
    )
    if status_name not in _STATUS_CONDITIONS:
        raise UsageError(f"there is no status '{status}'; there are: {', '.join(_STATUS_CONDITIONS)}")
    return wait_for_condition(directory, jobs, _STATUS_CONDITIONS[status_name], f"be {status_name}", timeout)


def wait_for_condition(
    directory: str, jobs: Jobs, condition: str, description: str, timeout: float
) -> list[Ad]:
    """Wait until `jobs` meet `condition`, which `description` names in errors.

    A job that leaves the queue without meeting it fails the wait immediately.
    """
    with ControlClient(directory) as client:
        ids = to_job_ids(jobs)
        is_reached = client.wait(ids, until=condition, timeout=timeout)
        is_manual = client.request("observe", settle=is_reached)["is_manual"]
        unmet_constraint = f"ifThenElse({condition}, false, true) =!= false"
        history_ads = (
            []
            if ids is None
            else client.history(ids, constraint=unmet_constraint, attributes=SUMMARY_ATTRIBUTES)
        )
        if history_ads:
            lines = [
                f"{to_job_id(ad)} left the queue, {describe_outcome(ad)}"
                for ad in history_ads[:_MAX_EXPLAINED_JOBS]
            ]
            raise WaitError(
                "\n".join([f"{_format_job_count(len(history_ads))} will never {description}:", *lines])
            )
        if not is_reached:
            pending_ads = client.query(ids, constraint=unmet_constraint, attributes=["JobStatus"])
            lines = [f"{_format_job_count(len(pending_ads))} failed to {description} within {timeout:g} s."]
            lines += [_explain_job(client, to_job_id(ad)) for ad in pending_ads[:_MAX_EXPLAINED_JOBS]]
            lines += ["The pool's clock is manual, and moves only with pool.advance()."] * is_manual
            raise WaitError("\n\n".join(lines))
        ads = query_queue_and_history(client, ids, None, ())
    known_ids = {name for ad in ads for name in (to_job_id(ad), str(ad["ClusterId"]))}
    if unknown_ids := [name for name in ids or () if name not in known_ids]:
        raise WaitError(f"no job {unknown_ids[0]} was ever submitted to this pool")
    return ads


def wait_for_submission(directory: str, count: int, constraint: str | None, timeout: float) -> list[Ad]:
    with ControlClient(directory) as client:
        with suppress(TimeoutError), ControlClient(directory, time.monotonic() + timeout) as watcher:
            for _ in watcher.stream("watch", jobs={"constraint": constraint}, values=["ProcId"]):
                if len(query_queue_and_history(client, None, constraint, ["ProcId"])) >= count:
                    break
        ads = query_queue_and_history(client, None, constraint, ())
    if len(ads) < count:
        qualifier = f" that meet {constraint}" if constraint else ""
        raise WaitError(f"{len(ads)} of {count} jobs{qualifier} were submitted within {timeout:g} s")
    return ads


def _format_job_count(count: int) -> str:
    return "1 job" if count == 1 else f"{count} jobs"


def _explain_job(client: ControlClient, job: str) -> str:
    return explain(client, job).rstrip()
