"""Reads that need more than `Schedd.snapshot`: the history, waits, running jobs' files, and statistics."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from pyschedd.classad.expression import compile_text
from pyschedd.common.errors import RefusedError
from pyschedd.daemon.core.writer import CommitStats
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue.access import Caller
from pyschedd.queue.evaluation import Condition
from pyschedd.queue.history import HistorySearch
from pyschedd.queue.schema import RUN, UNMATERIALIZED_TABLE, encode_job_key, parse_id
from pyschedd.queue.selection import Selector
from pyschedd_protocol.ad_frame import Frame

_MAX_PEEK_BYTES = 16 << 20


class StoreStats(NamedTuple):
    commits: CommitStats
    outbox_size: int
    file_bytes: int


def get_store_stats(schedd: Schedd) -> StoreStats:
    writer = schedd.writer
    return StoreStats(writer.commit_stats, writer.outbox_size, os.path.getsize(schedd.store.path))


def iter_history(schedd: Schedd, search: HistorySearch) -> Iterator[Frame | None]:
    """Yield the matches of `search`, and None after a block without any, so that the caller can yield."""
    return search.iter_frames(schedd.store, schedd.snapshot.archive)


async def wait_for_jobs(schedd: Schedd, caller: Caller, selector: Selector, until: str) -> None:
    """Return once each job of `selector` satisfies the expression `until`, or has left the queue."""
    with schedd.watchers.subscribe() as watcher:
        while not _is_condition_met(schedd, caller, selector, until):
            await watcher.receive_changes()


def _is_condition_met(schedd: Schedd, caller: Caller, selector: Selector, until: str) -> bool:
    now = schedd.clock.now()
    condition = Condition(compile_text(until), now)
    return all(
        condition.filter_mask(caller.redact_block(block), mask) == mask
        for table in (schedd.jobs, schedd.snapshot.tables[UNMATERIALIZED_TABLE])
        for block, mask in selector.scan_blocks(table, now)
    )


async def peek_file(
    schedd: Schedd, caller: Caller, job: str, name: str, offset: int, limit: int
) -> tuple[int, bytes]:
    """Read at most `limit` bytes at `offset` of the running `job`'s file `name`. Return (offset, data)."""
    cluster, proc = parse_id(job)
    job_row = schedd.jobs.find_row(encode_job_key(cluster, proc or 0))
    if not job_row:
        raise RefusedError("not-found", f"Job {job} not found")
    block, row = job_row
    if not caller.filter_modifiable(block, block.make_full_mask())[row]:
        raise RefusedError("denied", f"Job {job} is another user's")
    run = block.get_cell(RUN, row)
    if not isinstance(run, int):
        raise RefusedError("invalid", f"Job {job} is not running.", status=block.get_cell("jobstatus", row))
    return await schedd.executor.peek_file(run, name, offset, min(limit, _MAX_PEEK_BYTES))
