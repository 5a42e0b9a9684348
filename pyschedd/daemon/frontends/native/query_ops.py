"""Operations that read jobs. Each uses one snapshot, and yields to other clients periodically."""

import math
from collections.abc import Awaitable, Callable
from itertools import batched

import trio

from pyschedd.classad.expression import compile_text
from pyschedd.common.advice import AdviceBuilder
from pyschedd.common.errors import PyscheddError
from pyschedd.daemon.frontends.native.request_fields import RequestFields
from pyschedd.daemon.frontends.native.session import Operation, Result, Session
from pyschedd.daemon.service import reads
from pyschedd.daemon.service.diagnostics.group_diagnosis import diagnose_jobs
from pyschedd.daemon.service.diagnostics.job_diagnosis import diagnose_job
from pyschedd.daemon.service.job_set_ads import build_job_set_ads
from pyschedd.queue import attempts, job_counts
from pyschedd.queue.evaluation import Condition
from pyschedd.queue.history import HistorySearch
from pyschedd.queue.schema import decode_job_key, encode_job_key
from pyschedd_protocol.ad_frame import Frame
from pyschedd_storage import masks
from pyschedd_storage.block import MAX_BLOCK_ROWS


async def handle_query(session: Session, fields: RequestFields) -> Result:
    jobs, now = session.schedd.jobs, session.schedd.clock.now()
    selector, projection = fields.parse_selector(session.caller), fields.parse_projection(session.caller, now)
    remaining_count, totals = (
        fields.get_limit("limit"),
        job_counts.QueryTotals() if fields.get_flag("totals") else None,
    )
    for block, mask in selector.scan_blocks(jobs, now):
        if remaining_count <= 0 and not totals:
            break
        if 1 in mask and totals:
            totals.add_block(block, mask)
        if 1 in mask and remaining_count > 0:
            frame = projection.build_frame(block, masks.limit_mask(remaining_count, mask))
            remaining_count -= frame.size
            await session.connection.send_part(frame.to_message())
        await session.connection.yield_if_due()
    return _build_result_header(session, now) | (
        totals.get_summary(jobs, session.caller.name) if totals else {}
    )


async def handle_group(session: Session, fields: RequestFields) -> Result:
    jobs, now = session.schedd.jobs, session.schedd.clock.now()
    group_by = fields.get_strings("by") or []
    grouping, totals = job_counts.Grouping(group_by, now), job_counts.QueryTotals()
    for block, mask in fields.parse_selector(session.caller).scan_blocks(jobs, now):
        if 1 in mask:
            grouping.add_block(session.caller.redact_block(block), mask)
            totals.add_block(block, mask)
            if "ClusterId" in group_by:  # Earlier clusters are complete, and the client can begin on them.
                await _send_groups(
                    session, grouping.pop_groups_before(encode_job_key(decode_job_key(block.keys[-1])[0], 0))
                )
        await session.connection.yield_if_due()
    await _send_groups(session, grouping.get_groups())
    return _build_result_header(session, now) | totals.get_summary(jobs, session.caller.name)


async def handle_job_sets(session: Session, fields: RequestFields) -> Result:
    ads = await build_job_set_ads(session.schedd)
    if fields.get_flag("mine") and not session.caller.is_super:
        ads = [ad for ad in ads if ad["Owner"] == session.caller.name]
    for batch in batched(ads, MAX_BLOCK_ROWS, strict=False):
        await session.connection.send_part(list(batch))
    return _build_result_header(session, session.schedd.clock.now())


async def _send_groups(session: Session, groups: list[job_counts.Group]) -> None:
    for batch in batched(groups, MAX_BLOCK_ROWS, strict=False):
        await session.connection.send_part(
            [
                [group.values, group.counts, decode_job_key(group.first_key), decode_job_key(group.last_key)]
                for group in batch
            ]
        )


async def handle_history(session: Session, fields: RequestFields) -> Result:
    now, since = session.schedd.clock.now(), fields.get_optional("since", str)
    record_types = fields.get_strings("types")
    search = HistorySearch(
        fields.parse_selector(session.caller),
        fields.parse_projection(session.caller, now),
        now,
        limit=fields.get_limit("limit"),
        scan_limit=fields.get_limit("scan_limit"),
        since=Condition(compile_text(since), now) if since else None,
        forwards=fields.get_flag("forwards"),
        record_types=None if record_types is None else attempts.parse_record_types(record_types),
    )
    for frame in reads.iter_history(session.schedd, search):
        await (
            session.connection.send_part(frame.to_message()) if frame else session.connection.yield_if_due()
        )
    return {"time": int(now)}


async def handle_watch(session: Session, fields: RequestFields) -> Result:
    selector, connection = fields.parse_selector(session.caller), session.connection

    async def stream_changes() -> Result:
        with session.schedd.watchers.subscribe() as watcher:
            await handle_query(session, fields)
            await connection.send_part(Frame(0, {}, {}).to_message())
            while True:
                await connection.flush()
                changes, now = await watcher.receive_changes(), session.schedd.clock.now()
                projection = fields.parse_projection(session.caller, now)
                for block, mask, has_left_queue in changes:
                    if 1 in (mask := selector.filter_mask(block, mask, now)):
                        await connection.send_part(
                            projection.build_frame(block, mask).to_message() | {"left": has_left_queue}
                        )
                    await connection.yield_if_due()

    return await _run_while_connected(session, stream_changes)


async def handle_wait(session: Session, fields: RequestFields) -> Result:
    selector, until = fields.parse_selector(session.caller), fields.get_optional("until", str) or "false"
    timeout = fields.get_optional("timeout", float)

    async def wait_for_condition() -> Result:
        with trio.move_on_after(max(0, timeout) if timeout is not None else math.inf):
            await reads.wait_for_jobs(session.schedd, session.caller, selector, until)
            return {"reached": True}
        return {"reached": False}

    return await _run_while_connected(session, wait_for_condition)


async def handle_why(session: Session, fields: RequestFields) -> Result:
    options = RequestFields(fields.get_optional("schedd_options", dict) or {})
    advice_builder = AdviceBuilder(
        {name: value for name in ("name", "pool", "address") if (value := options.get_optional(name, str))}
    )
    if "jobs" in fields.message:
        return await diagnose_jobs(
            session.schedd,
            fields.parse_selector(session.caller),
            advice_builder,
            includes_history=fields.get_flag("history"),
            lists_ids=fields.get_flag("ids"),
        )
    job_id, name = fields.get_required("job", str), fields.get_optional("attribute", str)
    return await diagnose_job(session.schedd, session.caller, job_id, name, advice_builder)


async def _run_while_connected[T](session: Session, function: Callable[[], Awaitable[T]]) -> T:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(session.connection.raise_on_disconnect)
        try:
            return await function()
        except PyscheddError as error:
            refusal = error  # If raised inside the nursery, it would be wrapped in an exception group.
        finally:
            nursery.cancel_scope.cancel()
    raise refusal


def _build_result_header(session: Session, now: float) -> Result:
    return {
        "name": session.schedd.queue_config.schedd_name,
        "address": session.schedd.address,
        "time": int(now),
    }


OPERATIONS: dict[str, Operation] = {
    "query": handle_query,
    "group": handle_group,
    "job_sets": handle_job_sets,
    "history": handle_history,
    "watch": handle_watch,
    "wait": handle_wait,
    "why": handle_why,
}
