"""Operations that change jobs. Each has a blocking form, which the thread of a burst calls."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.daemon.frontends.native.request_fields import RequestFields
from pyschedd.daemon.frontends.native.session import Operation, Result, Session, StagedSubmission
from pyschedd.daemon.service.changes import WriteRequest, commit_change, convert_result
from pyschedd.daemon.service.job_actions import JobAction, prepare_action
from pyschedd.daemon.service.job_edits import prepare_edit
from pyschedd.daemon.service.submission import (
    MAX_CLUSTERS,
    Submission,
    reserve_clusters,
    reserve_tentative_clusters,
)
from pyschedd.queue import actions, edits

type QueueChange = WriteRequest[Result]
# It returns the change to commit, or else the result, or None if the request has no reply.
type BlockingOperation = Callable[[Session, RequestFields], QueueChange | Result | None]


async def handle_new_cluster(session: Session, fields: RequestFields) -> Result:
    count, is_tentative = _parse_cluster_count(fields), fields.get_flag("tentative")
    ids = await reserve_clusters(session.schedd, session.caller, count, tentative=is_tentative)
    return _add_submission(session, ids)


def _add_tentative_submission(session: Session, fields: RequestFields) -> Result:
    ids = reserve_tentative_clusters(session.schedd, session.caller, _parse_cluster_count(fields))
    return _add_submission(session, ids)


def _parse_cluster_count(fields: RequestFields) -> int:
    count = fields.get_optional("count", int)
    count = 1 if count is None else count
    if not 0 < count <= MAX_CLUSTERS:
        raise RefusedError("invalid", f"a submission has from 1 to {MAX_CLUSTERS:,} clusters, not {count:,}")
    return count


def _add_submission(session: Session, ids: range) -> Result:
    staged = StagedSubmission(Submission(session.schedd, session.caller, ids))
    session.staged_submissions |= dict.fromkeys(ids, staged)
    while len(session.staged_submissions) > MAX_CLUSTERS:
        _drop_submission(session, next(iter(session.staged_submissions.values())))
    return {"cluster": ids[0]}


def _drop_submission(session: Session, staged: StagedSubmission) -> None:
    for cluster in staged.submission.clusters:
        del session.staged_submissions[cluster]


async def handle_stage(session: Session, fields: RequestFields) -> None:
    for _ in _iter_staging_steps(session, fields):
        await session.connection.yield_if_due()


def _stage_batch(session: Session, fields: RequestFields) -> None:
    deque(_iter_staging_steps(session, fields), maxlen=0)


def _iter_staging_steps(session: Session, fields: RequestFields) -> Iterator[None]:
    cluster = fields.message.get("cluster")
    staged = session.staged_submissions.get(cluster) if isinstance(cluster, int) else None
    if not staged or staged.error:
        return
    staged.batch_count += 1
    try:
        yield from staged.submission.add_batch(fields.get_required("cluster", int), fields.parse_batch())
    except PyscheddError as error:
        staged.error = error


async def handle_commit(session: Session, fields: RequestFields) -> Result:
    submission = _take_submission(session, fields)
    await submission.commit()
    return _format_submission_result(submission)


def _prepare_commit(session: Session, fields: RequestFields) -> QueueChange:
    submission = _take_submission(session, fields)
    return convert_result(submission.prepare_commit(), lambda _: _format_submission_result(submission))


def _take_submission(session: Session, fields: RequestFields) -> Submission:
    cluster = fields.get_required("cluster", int)
    staged = session.staged_submissions.get(cluster)
    if not staged:
        cause = "as happens when the daemon restarts during a submission; nothing was queued"
        raise RefusedError("invalid", f"cluster {cluster} is not reserved on this connection, {cause}")
    _drop_submission(session, staged)
    if staged.error:
        raise staged.error
    if fields.get_required("batches", int) != staged.batch_count:
        raise RefusedError("invalid", f"{staged.batch_count} batches of cluster {cluster} have arrived")
    return staged.submission


def _format_submission_result(submission: Submission) -> Result:
    return {"size": submission.job_count, "warnings": submission.warnings}


def _prepare_action(session: Session, fields: RequestFields) -> QueueChange:
    action = JobAction(
        session.caller,
        actions.parse_action(fields.get_required("action", str)),
        fields.parse_selector(session.caller, required=True),
        fields.get_optional("reason", str) or "",
        fields.get_optional("subcode", int) or 0,
    )
    return convert_result(prepare_action(session.schedd, action), _format_action_result)


def _format_action_result(result: actions.ActionResult) -> Result:
    return {
        "totals": {outcome.value: count for outcome, count in result.totals.items()},
        "jobs": [(job, outcome.value, status) for job, outcome, status in result.jobs],
        "queued": result.queue_size,
    }


def _prepare_edit(session: Session, fields: RequestFields) -> QueueChange:
    selector = fields.parse_selector(session.caller, required=True)
    request = edits.EditRequest(
        selector,
        fields.get_required("set", dict),
        fields.get_flag("evaluate"),
        fields.get_flag("dry_run"),
        fields.get_flag("log_updates"),
    )
    change = prepare_edit(session.schedd, session.caller, request, require_all=fields.get_flag("require_all"))
    return convert_result(change, lambda result: {"count": result.job_count, "missing": result.missing_ids})


async def _commit_change(
    prepare: Callable[[Session, RequestFields], QueueChange], session: Session, fields: RequestFields
) -> Result:
    return await commit_change(session.schedd, prepare(session, fields))


def find_blocking_operation(session: Session, name: str, fields: RequestFields) -> BlockingOperation | None:
    """Return the blocking form of the operation `name`, or None if the request needs the event loop."""
    if name == "new_cluster" and not fields.get_flag("tentative"):
        return None
    if name == "commit" and any(
        staged.submission.needs_spool for staged in session.staged_submissions.values()
    ):
        return None
    return _BLOCKING_OPERATIONS.get(name)


OPERATIONS: dict[str, Operation] = {
    "new_cluster": handle_new_cluster,
    "stage": handle_stage,
    "commit": handle_commit,
    "act": partial(_commit_change, _prepare_action),
    "edit": partial(_commit_change, _prepare_edit),
}
_BLOCKING_OPERATIONS: dict[str, BlockingOperation] = {
    "new_cluster": _add_tentative_submission,
    "stage": _stage_batch,
    "commit": _prepare_commit,
    "act": _prepare_action,
    "edit": _prepare_edit,
}
CHANGE_OPERATIONS = ("commit", "act", "edit")
