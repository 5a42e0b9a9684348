"""Spooling logic that both front ends share: releasing jobs once their input has arrived, and listing their
output.
"""

import os
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.daemon.service.proxy_attributes import ProxyAttributeCache
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue import states
from pyschedd.queue.access import Caller
from pyschedd.queue.schema import FINISHED, Selection, Status, encode_job_key, get_status_mask
from pyschedd.queue.selection import Selector, get_selection_keys, locate_jobs
from pyschedd.queue.states import Trigger
from pyschedd.queue.transaction import Changes, Transaction
from pyschedd.transfer.checkpoint import CHECKPOINT_NAME
from pyschedd.transfer.file_ops import CopyError, FileEntry, walk_tree
from pyschedd.transfer.spool_files import ORIGINAL_PREFIX
from pyschedd_protocol.native import ProtocolError
from pyschedd_storage import masks
from pyschedd_storage.block import Block


async def select_jobs(schedd: Schedd, selector: Selector) -> Selection:
    """Evaluate `selector` on the queue, in a thread."""
    return await trio.to_thread.run_sync(selector.select_jobs, schedd.jobs, schedd.clock.now())


def get_spooling_job_owner(schedd: Schedd, caller: Caller, cluster: int, proc: int) -> str:
    is_valid_id = 0 < cluster < 2**31 and 0 <= proc < 2**31
    for block, mask in (
        select_spooling_jobs(locate_jobs(schedd.writer.jobs, [encode_job_key(cluster, proc)]))
        if is_valid_id
        else ()
    ):
        if 1 in caller.filter_modifiable(block, mask):
            return str(block.get_cell("owner", mask.index(1)))
    raise RefusedError("denied", f"{caller.name} has no job {cluster}.{proc} that waits for its files")


def select_spooling_jobs(jobs: Selection) -> Selection:
    selection = []
    for block, mask in jobs:
        spooling = block.get_column("holdreasoncode").find_matching_rows(
            {HoldCode.SPOOLING_INPUT}.__contains__
        )
        if 1 in (
            mask := masks.intersect_masks(
                mask, masks.intersect_masks(spooling, get_status_mask(block, {Status.HELD}))
            )
        ):
            selection.append((block, mask))
    return selection


@asynccontextmanager
async def stage_in_files(schedd: Schedd, keys: list[int]) -> AsyncIterator[int]:
    """Release the jobs with `keys` if the context exits normally, and remove them if the transfer fails.

    Yield the modification time for the input files, which later distinguishes them from output files.
    """

    async def apply_trigger(trigger: Trigger, changes: Changes) -> None:
        await schedd.writer.run_transaction(
            lambda txn: states.apply_trigger(
                txn, select_spooling_jobs(locate_jobs(txn.jobs, keys)), trigger, changes
            )
        )

    start_time = int(schedd.clock.now())
    try:
        yield start_time - 1
    except PyscheddError, ProtocolError, OSError, trio.BrokenResourceError:
        await apply_trigger(Trigger.REMOVE, {"RemoveReason": "Staging of job files failed"})
        raise
    times = {"StageInStart": start_time, "StageInFinish": int(schedd.clock.now())}
    await _update_proxy_attributes(schedd, keys)
    await apply_trigger(Trigger.RELEASE, {"ReleaseReason": "Data files spooled", **times})


async def _update_proxy_attributes(schedd: Schedd, keys: list[int]) -> None:
    """Describe the spooled proxies of the jobs with `keys`, whose originals may be on another machine."""

    def set_attributes(txn: Transaction) -> None:
        for block, mask in locate_jobs(txn.jobs, keys):
            txn.update_jobs(block, mask, proxies.get_changes(block))

    proxies = ProxyAttributeCache()
    if await proxies.load_jobs(locate_jobs(schedd.jobs, keys)):
        await schedd.writer.run_transaction(set_attributes)


def list_output_files(block: Block, row: int, directory: str) -> list[FileEntry]:
    """List the files in `directory` that changed since spooling, their parent directories, and empty
    directories.

    It blocks, and needs the owner's privileges.
    """
    stage_in_time = block.get_cell("stageinstart", row)
    if block.get_cell(f"{ORIGINAL_PREFIX}iwd".lower(), row) is None or not isinstance(stage_in_time, int):
        return []  # A job that was not spooled has written its files to their destinations.
    try:
        status_by_name = {
            name: status
            for _, name, status in walk_tree(directory, "")
            if name and not name.startswith(CHECKPOINT_NAME)
        }
    except CopyError as error:
        raise RefusedError("invalid", f"cannot list a job's output: {error}") from None
    names, parents = set(), set(map(os.path.dirname, status_by_name))
    for name, status in status_by_name.items():
        is_empty_directory = stat.S_ISDIR(status.st_mode) and name not in parents
        if is_empty_directory or (stat.S_ISREG(status.st_mode) and status.st_mtime != stage_in_time - 1):
            while name:
                names.add(name)
                name = os.path.dirname(name)
    return [(f"{directory}/{name}", name, status_by_name[name]) for name in sorted(names)]


def get_finished_keys(jobs: Selection) -> list[int]:
    return get_selection_keys(
        (block, masks.intersect_masks(mask, get_status_mask(block, FINISHED))) for block, mask in jobs
    )


async def mark_fetched(schedd: Schedd, keys: list[int], start_time: int) -> None:
    """Record the stage-out times of the jobs with `keys`, on which leave_in_queue may depend."""

    def set_times(txn: Transaction) -> None:
        times = {"StageOutStart": start_time, "StageOutFinish": int(txn.now)}
        for block, mask in locate_jobs(txn.jobs, keys):
            states.archive_finished_jobs(txn, txn.update_jobs(block, mask, times), mask)

    await schedd.writer.run_transaction(set_times)
