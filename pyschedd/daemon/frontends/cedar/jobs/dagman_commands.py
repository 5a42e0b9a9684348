"""Halt, resume and throttle requests for a DAG, as `htcondor dag` sends them.

HTCondor's schedd refers the client to DAGMan's own port, with a secret. Here the client is referred back to
the daemon, and its request becomes an edit of the DAGMan job, which DAGMan watches. The "secret" is only the
job's cluster id: the edit is authorized like any other.
"""

from pyschedd.common.constants import DAG_LIMIT_ATTRIBUTES, RUNNING
from pyschedd.common.errors import RefusedError
from pyschedd.daemon.frontends.cedar.command_types import CommandContext
from pyschedd.daemon.frontends.cedar.jobs.request_ad import RequestAd
from pyschedd.daemon.service.job_edits import edit_jobs
from pyschedd.queue.edits import EditRequest
from pyschedd.queue.selection import Selector
from pyschedd_protocol.ad_frame import Cell
from pyschedd_storage import masks

_HALT, _RESUME, _SET_THROTTLES = 1, 2, 3
# HTCondor's own DAGMan publishes DAG_Address, and does not watch its job ad.
_IS_RUNNING_DAGMAN = f"JobStatus == {RUNNING} && DAG_InRecovery =!= undefined && DAG_Address =?= undefined"


async def handle_contact_query(context: CommandContext) -> None:
    request = RequestAd((await context.channel.receive()).read_ad_lines(), context.schedd.clock.now())
    cluster = request.get_integer("ClusterId") or 0
    try:
        _read_limits(context, cluster)
    except RefusedError as error:
        context.channel.send({"Result": False, "ErrorString": str(error)})
    else:
        context.channel.send({"Result": True, "Address": context.schedd.address, "Secret": str(cluster)})


async def handle_dagman_command(context: CommandContext) -> None:
    request = RequestAd((await context.channel.receive()).read_ad_lines(), context.schedd.clock.now())
    secret = request.get_string("Secret")
    cluster = int(secret) if secret.isdecimal() and len(secret) < 10 else 0
    try:
        _read_limits(context, cluster)
        edit = EditRequest(_select_dagman(context, cluster), _parse_changes(request))
        if not (await edit_jobs(context.schedd, context.caller, edit)).job_count:
            raise RefusedError("denied", f"you may not change job {cluster}.0")
        reply = {"Result": True, **_read_limits(context, cluster)}
    except RefusedError as error:
        reply = {"Result": False, "ErrorString": str(error)}
    context.channel.send({"Trusted": True, **reply})


def _select_dagman(context: CommandContext, cluster: int) -> Selector:
    return Selector([f"{cluster}.0"], constraint=_IS_RUNNING_DAGMAN, viewer=context.caller)


def _read_limits(context: CommandContext, cluster: int) -> dict[str, Cell]:
    """Return the limits of the DAGMan job `cluster`, which must be running."""
    schedd = context.schedd
    if 0 < cluster < 2**31:
        for block, mask in _select_dagman(context, cluster).scan_blocks(schedd.jobs, schedd.clock.now()):
            for row in masks.to_rows(mask):
                return {name: block.get_cell(name.lower(), row) or 0 for name in DAG_LIMIT_ATTRIBUTES}
    raise RefusedError("invalid", f"job {cluster}.0 is not a running DAGMan of pyschedd")


def _parse_changes(request: RequestAd) -> dict[str, Cell]:
    command = request.get_integer("DagCommand")
    if command == _HALT:
        name = "DAG_Paused" if request.get_boolean("IsPause") else "DAG_Halted"
        return {name: True, "DAG_HaltReason": request.get_string("HaltReason")}
    if command == _RESUME:
        return {"DAG_Paused": False, "DAG_Halted": False}
    if command == _SET_THROTTLES:
        limits = {name: request.get_integer(name) for name in DAG_LIMIT_ATTRIBUTES}
        return {name: limit for name, limit in limits.items() if limit is not None and limit >= 0}
    raise RefusedError("invalid", f"DAG command {command} is not supported")
