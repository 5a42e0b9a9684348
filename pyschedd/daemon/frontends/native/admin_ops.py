"""Operations on the daemon and its pool."""

import os

import trio

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.common.version import VERSION
from pyschedd.daemon.frontends.native.request_fields import RequestFields
from pyschedd.daemon.frontends.native.session import Operation, Result, Session
from pyschedd.daemon.service import config_overrides, reads
from pyschedd.matchmaking.slot_snapshot import may_select_dynamic_slots
from pyschedd.queue.projection import ads_to_blocks
from pyschedd.queue.selection import Selector
from pyschedd.settings.config_dump import describe_config

_RESTART_REPLY_TIMEOUT_SECONDS = 1


async def handle_identify(session: Session, fields: RequestFields) -> Result:
    schedd = session.schedd
    name, host = schedd.ad_builder.name, schedd.ad_builder.host
    names = {name, name.partition("@")[0], host, host.partition(".")[0], "localhost", "127.0.0.1"}
    return {
        "name": name,
        "address": schedd.address,
        "known_as": sorted(alias.lower() for alias in (*names, schedd.address, schedd.address.strip("<>"))),
        "version": VERSION,
        "pid": os.getpid(),
        "started": int(schedd.start_time),
        "time": int(schedd.clock.now()),
        "stopping": schedd.stop_requested.is_set() or schedd.peaceful_stop_requested.is_set(),
    }


async def handle_ads(session: Session, fields: RequestFields) -> Result:
    now = session.schedd.clock.now()
    selector = Selector(constraint=fields.get_optional("constraint", str))
    projection = fields.parse_projection(session.caller, now)
    ad_type = fields.get_required("type", str)
    for ad in await session.schedd.get_ads(ad_type, may_select_dynamic_slots(selector.constraint)):
        await session.connection.yield_if_due()
        (block,) = ads_to_blocks([ad])
        if 1 in (mask := selector.filter_mask(block, block.make_full_mask(), now)):
            await session.connection.send_part(projection.build_frame(block, mask).to_message())
    return {"time": int(now)}


async def handle_set_user(session: Session, fields: RequestFields) -> Result:
    name, change = fields.get_optional("name", str) or "", fields.get_required("change", str)
    await session.schedd.update_user_priority(
        session.caller, name, change, fields.get_optional("value", float)
    )
    return {}


async def handle_peek(session: Session, fields: RequestFields) -> Result:
    job, name = fields.get_required("job", str), fields.get_required("name", str)
    offset, limit = fields.get_optional("offset", int) or 0, fields.get_limit("limit")
    offset, data = await reads.peek_file(session.schedd, session.caller, job, name, offset, limit)
    return {"offset": offset, "data": data}


async def handle_config(session: Session, fields: RequestFields) -> Result:
    # The configuration may come from files that only root can read. Users can read the other files directly.
    session.caller.require_super_user("ask the daemon for its configuration")
    schedd = session.schedd
    ad = None
    if fields.message.get("evaluate"):
        ad = to_lowercase_keys(next(iter(await schedd.get_ads("schedd"))))
    return describe_config(schedd.settings, fields.message, ad, schedd.clock.now())


async def handle_set_config(session: Session, fields: RequestFields) -> Result:
    key, statement = config_overrides.build_change(
        fields.get_required("subsystem", str),
        fields.get_required("name", str),
        fields.get_optional("value", str),
    )
    await session.schedd.override_knob(session.peer, key, statement, fields.get_flag("persistent"))
    return {}


async def handle_reconfig(session: Session, fields: RequestFields) -> Result:
    return {"warnings": await session.schedd.reconfigure()}


async def handle_reschedule(session: Session, fields: RequestFields) -> Result:
    session.schedd.request_cycle()
    return {}


async def handle_retry_logs(session: Session, fields: RequestFields) -> Result:
    errors = session.schedd.retry_logs(session.caller, set(fields.get_strings("names") or ()))
    return {"logs": list(errors.items())}


async def handle_stop(session: Session, fields: RequestFields) -> None:
    is_fast = fields.get_flag("fast")
    if is_peaceful := fields.get_flag("peaceful") and not is_fast:
        await session.schedd.request_peaceful_stop()
    await session.connection.send_final_message({"result": {}})
    if not is_peaceful:
        session.schedd.request_stop(is_fast)


async def handle_restart(session: Session, fields: RequestFields) -> None:
    # The reply follows the stop request, so that the new daemon handles the client's next request.
    await session.schedd.request_restart(fields.get_flag("fast"))
    with trio.move_on_after(_RESTART_REPLY_TIMEOUT_SECONDS, shield=True):
        await session.connection.send_final_message({"result": {}})


OPERATIONS: dict[str, Operation] = {
    "identify": handle_identify,
    "ads": handle_ads,
    "set_user": handle_set_user,
    "peek": handle_peek,
    "config": handle_config,
    "set_config": handle_set_config,
    "reconfig": handle_reconfig,
    "reschedule": handle_reschedule,
    "retry_logs": handle_retry_logs,
    "stop": handle_stop,
    "restart": handle_restart,
}
