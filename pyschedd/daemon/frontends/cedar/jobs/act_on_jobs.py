"""ACT_ON_JOBS: holding, releasing and removing jobs, in two phases.

The client first receives the result of a dry run on a snapshot. The transaction runs only when the client
confirms, so an unresponsive client blocks no other and changes nothing.
"""

from functools import partial

import trio

from pyschedd.common.errors import RefusedError
from pyschedd.daemon.frontends.cedar.command_types import CommandContext
from pyschedd.daemon.frontends.cedar.jobs.request_ad import RequestAd
from pyschedd.daemon.service.job_actions import JobAction, commit_action, preview_action
from pyschedd.queue import actions
from pyschedd.queue.access import Caller
from pyschedd.queue.selection import Selector
from pyschedd.queue.states import Outcome, Trigger
from pyschedd.settings.literals import split_list
from pyschedd_protocol.ad_frame import Cell

_TRIGGER_BY_ACTION_CODE = {
    1: Trigger.HOLD,
    2: Trigger.RELEASE,
    3: Trigger.REMOVE,
    4: Trigger.FORCE_REMOVE,
    5: Trigger.VACATE,
    6: Trigger.VACATE_FAST,
    8: Trigger.SUSPEND,
    9: Trigger.CONTINUE,
}
# By code. The first stands for an error.
_OUTCOME_BY_RESULT_CODE = (
    None,
    Outcome.DONE,
    Outcome.NOT_FOUND,
    Outcome.WRONG_STATUS,
    Outcome.ALREADY_DONE,
    Outcome.DENIED,
    Outcome.LIMIT_EXCEEDED,
)
_PER_JOB_RESULTS, _TOTAL_RESULTS = 1, 2
_OK, _NOT_OK = 1, 0
_MAX_INLINE_IDS_BYTES = 40
# Jobs that a constraint excludes, in addition to those whose status is wrong for the action.
_IMPLICIT_CONSTRAINTS = {
    Trigger.HOLD: "JobStatus =!= 3 && JobStatus =!= 4",
    Trigger.REMOVE: "JobStatus =!= 3",
}


async def handle_act_on_jobs(context: CommandContext) -> None:
    channel, schedd = context.channel, context.schedd
    request = RequestAd((await channel.receive()).read_ad_lines(), schedd.clock.now())
    action = _parse_action(context.caller, request)
    wants_job_results = request.get_integer("ActionResultType") == _PER_JOB_RESULTS
    preview = partial(preview_action, schedd, action, wants_job_results)
    # For a few jobs, a thread would cost more than the work.
    is_small = not action.jobs.matches_any_id and len(request.get_string("ActionIds")) < _MAX_INLINE_IDS_BYTES
    totals, job_outcomes, job_count = preview() if is_small else await trio.to_thread.run_sync(preview)
    reply: dict[str, Cell] = {
        "JobAction": request.get_integer("JobAction"),
        "ActionResultType": _PER_JOB_RESULTS if wants_job_results else _TOTAL_RESULTS,
        "ActionResult": _OK if totals[Outcome.DONE] else _NOT_OK,
        "TotalJobAds": job_count,
        "IsQueueSuperUser": context.caller.is_super,
    }
    if wants_job_results:
        reply |= {
            f"job_{job.replace('.', '_')}": _OUTCOME_BY_RESULT_CODE.index(outcome)
            for job, outcome in job_outcomes.items()
        }
    else:
        reply |= {
            f"result_total_{code}": totals[outcome] if outcome else 0
            for code, outcome in enumerate(_OUTCOME_BY_RESULT_CODE)
        }
    channel.send(reply)
    if totals[Outcome.DONE] and (await channel.receive()).read_integer() == _OK:
        try:
            await commit_action(schedd, action)
        except RefusedError:
            channel.send(_NOT_OK)
            raise
        channel.send(_OK)


def _parse_action(caller: Caller, request: RequestAd) -> JobAction:
    trigger = _TRIGGER_BY_ACTION_CODE.get(request.get_integer("JobAction") or 0)
    if not trigger:
        raise RefusedError("invalid", f"there is no job action {request.get_expression('JobAction')}")
    constraint = request.get_expression("ActionConstraint")
    job_ids = [job.removesuffix(".-1") for job in split_list(request.get_string("ActionIds"))]
    if constraint is None:
        jobs = Selector([job for job in job_ids if "." in job], viewer=caller)
    elif job_ids:
        raise RefusedError("invalid", "an action has both a constraint and job ids")
    else:
        jobs = Selector(
            constraint=f"{_IMPLICIT_CONSTRAINTS.get(trigger, 'true')} && ({constraint}\n)", viewer=caller
        )
    reason, subcode = (
        request.get_string(actions.ACTIONS[trigger][1]),
        request.get_integer("HoldReasonSubCode") or 0,
    )
    # A cluster's own id names only the jobs that it has yet to materialize.
    clusters = [job for job in job_ids if "." not in job]
    return JobAction(caller, trigger, jobs, reason, subcode, Selector(clusters) if clusters else None)
