"""Operations that transfer spooled jobs' files.

File access runs in a thread, with the caller's privileges.
"""

import os
import stat
from collections.abc import Iterator

import trio

from pyschedd.common.errors import RefusedError
from pyschedd.common.owner_thread import run_as_owner
from pyschedd.common.privileges import open_file
from pyschedd.daemon.frontends.native.request_fields import RequestFields
from pyschedd.daemon.frontends.native.session import Operation, Result, Session
from pyschedd.daemon.service import spooled_jobs
from pyschedd.queue.access import get_owner_mask
from pyschedd.queue.schema import Selection, decode_job_key, format_job_id
from pyschedd.queue.selection import get_selection_keys
from pyschedd.transfer.file_ops import CopyError, FileChunk, FileEntry, join_untrusted_name, read_chunks
from pyschedd.transfer.job_spool import JobSpool, create_file, finish_file
from pyschedd.transfer.spool_files import ORIGINAL_PREFIX
from pyschedd_storage import masks

_DESTINATION_ATTRIBUTES = ("Iwd", "UserLog", "TransferOutputRemaps")


async def handle_spool(session: Session, fields: RequestFields) -> Result:
    """After a first result, receive `put` messages with file chunks, until one has none."""
    connection, owner = session.connection, session.caller.name
    keys = get_selection_keys(spooled_jobs.select_spooling_jobs(await _select_caller_jobs(session, fields)))
    job_spool = JobSpool(session.schedd.settings)
    directory_by_job = {
        format_job_id(key): job_spool.get_job_directory(owner, *decode_job_key(key)) for key in keys
    }
    async with spooled_jobs.stage_in_files(session.schedd, keys) as modification_time:
        while True:
            await connection.send_final_message({"result": {}})
            if (message := await connection.receive(session.caller)) is None:
                raise trio.BrokenResourceError
            request = RequestFields(message)
            if request.message.get("op") != "put":
                raise RefusedError("invalid", "the spooling was abandoned, and its jobs are removed")
            if not (chunks := request.get_optional("pieces", list)):
                return {"count": len(keys)}
            await run_as_owner(
                owner, _write_chunks, directory_by_job, list(map(_validate_chunk, chunks)), modification_time
            )


def _validate_chunk(chunk: object) -> FileChunk:
    match chunk:
        case [str(job), str(name), int(mode), int(offset), bytes(data), bool(is_last)] if 0 <= offset < 2**62:
            return job, name, mode & 0o177777, offset, data, is_last
    raise RefusedError("invalid", "a piece must be [job, name, mode, offset, data, last]")


def _write_chunks(directory_by_job: dict[str, str], chunks: list[FileChunk], modification_time: int) -> None:
    for job, name, mode, offset, data, is_last in chunks:
        if job not in directory_by_job:
            raise RefusedError("denied", f"you have no job {job} that waits for its files")
        try:
            path = join_untrusted_name(directory_by_job[job], name)
            if stat.S_ISDIR(mode):
                os.makedirs(path, mode & 0o777 | stat.S_IRWXU, exist_ok=True)
                continue
            flags = os.O_NOFOLLOW | (0 if offset else os.O_TRUNC)
            with open(create_file(path, mode & 0o777, flags), "wb") as file:
                file.seek(offset)
                file.write(data)
                if is_last:
                    file.flush()
                    finish_file(file.fileno(), modification_time)
        except (OSError, CopyError) as error:
            raise RefusedError("invalid", f"cannot spool {name[:200]} for job {job}: {error}") from None


async def handle_fetch(session: Session, fields: RequestFields) -> Result:
    owner, job_spool = session.caller.name, JobSpool(session.schedd.settings)
    start_time, selection = int(session.schedd.clock.now()), await _select_caller_jobs(session, fields)
    for block, mask in selection:
        spooled_mask = masks.intersect_masks(
            mask, block.get_column(f"{ORIGINAL_PREFIX}iwd".lower()).find_present_rows()
        )
        for row in masks.to_rows(spooled_mask):
            cluster, proc = decode_job_key(block.keys[row])
            files = await run_as_owner(
                owner,
                spooled_jobs.list_output_files,
                block,
                row,
                job_spool.get_job_directory(owner, cluster, proc),
            )
            ad = block.get_row(row)
            destinations = {
                name: ad.get((ORIGINAL_PREFIX + name).lower(), ad.get(name.lower()))
                for name in _DESTINATION_ATTRIBUTES
            }
            await session.connection.send_part({"job": f"{cluster}.{proc}", **destinations})
            chunks = _read_chunks(f"{cluster}.{proc}", files)
            while chunk := await run_as_owner(owner, next, chunks, None):
                await session.connection.send_part({"piece": chunk})
    finished_ids = [format_job_id(key) for key in spooled_jobs.get_finished_keys(selection)]
    return {"finished": finished_ids, "time": start_time}


def _read_chunks(job: str, files: list[FileEntry]) -> Iterator[FileChunk]:
    for path, name, status in files:
        try:
            yield from read_chunks(job, path, name, status.st_mode, open_file)
        except CopyError as error:
            raise RefusedError("invalid", f"cannot fetch the output of job {job}: {error}") from None


async def handle_fetched(session: Session, fields: RequestFields) -> Result:
    keys, start_time = (
        spooled_jobs.get_finished_keys(await _select_caller_jobs(session, fields)),
        fields.get_required("time", int),
    )
    await spooled_jobs.mark_fetched(session.schedd, keys, start_time)
    return {}


async def _select_caller_jobs(session: Session, fields: RequestFields) -> Selection:
    """Select only the caller's jobs, even for a super user, because a job specifies where its output is
    written.
    """
    selector = fields.parse_selector(session.caller, required=True)
    selection = await spooled_jobs.select_jobs(session.schedd, selector)
    caller_jobs = [
        (block, masks.intersect_masks(mask, get_owner_mask({session.caller.name}, block)))
        for block, mask in selection
    ]
    if selection and not any(1 in mask for _, mask in caller_jobs):
        raise RefusedError("denied", "only a job's owner may transfer its files")
    return caller_jobs


OPERATIONS: dict[str, Operation] = {"spool": handle_spool, "fetch": handle_fetch, "fetched": handle_fetched}
