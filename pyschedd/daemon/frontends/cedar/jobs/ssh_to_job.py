"""Refuses HTCondor's condor_ssh_to_job, which needs a starter that speaks CEDAR and launches sshd."""

from pyschedd.daemon.frontends.cedar.command_types import CommandContext
from pyschedd.daemon.frontends.cedar.jobs.request_ad import RequestAd


async def handle_connect_info(context: CommandContext) -> None:
    request = RequestAd((await context.channel.receive()).read_ad_lines(), context.schedd.clock.now())
    job_id = f"{request.get_integer('ClusterId') or 0}.{request.get_integer('ProcId') or 0}"
    message = (
        "This schedd is pyschedd, whose jobs HTCondor's own commands cannot connect to. On the schedd's "
        f"machine, run `pyschedd ssh_to_job {job_id}` or `pyschedd tail {job_id}`."
    )
    context.channel.send({"Result": False, "ErrorString": message, "Retry": False})
