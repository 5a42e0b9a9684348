"""The commands that spool a job's input files and retrieve its output files."""

import trio

from pyschedd.daemon.frontends.cedar.command_types import CommandContext
from pyschedd.daemon.service import spooled_jobs
from pyschedd.network.file_stream import CedarFileTransfer
from pyschedd.queue.projection import get_full_ad
from pyschedd.queue.schema import decode_job_key, encode_job_key
from pyschedd.queue.selection import Selector
from pyschedd.transfer.job_spool import JobSpool
from pyschedd_storage import masks

_OK = 1


async def handle_spool_input(context: CommandContext) -> None:
    channel, schedd = context.channel, context.schedd
    header = await channel.receive()
    _, count = header.read_string(), header.read_integer()
    id_message = await channel.receive()
    jobs = [(id_message.read_integer(), id_message.read_integer()) for _ in range(count)]
    owners = [spooled_jobs.get_spooling_job_owner(schedd, context.caller, *job) for job in jobs]
    spool = JobSpool(schedd.settings)
    async with spooled_jobs.stage_in_files(
        schedd, [encode_job_key(*job) for job in jobs]
    ) as modification_time:
        for owner, job in zip(owners, jobs, strict=True):
            directory = await trio.to_thread.run_sync(spool.create_job_directory, owner, *job)
            await CedarFileTransfer(channel, owner).receive_directory(directory, modification_time)
    channel.send(_OK)


async def handle_fetch_output(context: CommandContext) -> None:
    channel, schedd = context.channel, context.schedd
    request, spool, start_time = await channel.receive(), JobSpool(schedd.settings), schedd.clock.now()
    _, selector = request.read_string(), Selector(constraint=request.read_string(), viewer=context.caller)
    selection = await spooled_jobs.select_jobs(schedd, selector)
    selection = [(block, context.caller.filter_modifiable(block, mask)) for block, mask in selection]
    channel.send(sum(mask.count(1) for _, mask in selection))
    for block, mask in selection:
        for row in masks.to_rows(mask):
            owner = str(block.get_cell("owner", row))
            directory = spool.get_job_directory(owner, *decode_job_key(block.keys[row]))
            transfer = CedarFileTransfer(channel, owner)
            files = await transfer.call_as_owner(spooled_jobs.list_output_files, block, row, directory)
            channel.send(get_full_ad(block, row))
            await transfer.send_files(files)
    finished_keys = spooled_jobs.get_finished_keys(selection)
    if (await channel.receive()).read_integer() == _OK and finished_keys:
        await spooled_jobs.mark_fetched(schedd, finished_keys, int(start_time))
