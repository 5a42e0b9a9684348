"""Operations on machines, user records, log files, stored checkpoints and the caller's IDTOKENS."""

import os
from functools import partial

import trio

from pyschedd.classad.cells import cell_from_text
from pyschedd.daemon.frontends.native.request_fields import RequestFields
from pyschedd.daemon.frontends.native.session import Operation, Result, Session
from pyschedd.daemon.service import log_files, machine_control, spool, token_fetch, user_records
from pyschedd_protocol.ad_frame import Cell

_LOG_CHUNK_BYTES = 1 << 18


def _parse_expression(fields: RequestFields, name: str) -> Cell:
    text = fields.get_optional(name, str)
    return None if text is None else cell_from_text(text)


async def handle_drain(session: Session, fields: RequestFields) -> Result:
    request = machine_control.DrainRequest(
        machine=fields.get_required("machine", str),
        schedule=fields.get_optional("schedule", str) or "graceful",
        on_completion=fields.get_optional("on_completion", str) or "nothing",
        reason=fields.get_optional("reason", str),
        check=_parse_expression(fields, "check"),
        start=_parse_expression(fields, "start"),
    )
    return {"request_id": await machine_control.start_drain(session.schedd, session.caller, request)}


async def handle_cancel_drain(session: Session, fields: RequestFields) -> Result:
    machine, request_id = fields.get_required("machine", str), fields.get_optional("request_id", str)
    await machine_control.cancel_drain(session.schedd, machine, request_id or None)
    return {}


async def handle_vacate(session: Session, fields: RequestFields) -> Result:
    await machine_control.vacate_slots(
        session.schedd, fields.get_required("name", str), fields.get_flag("fast")
    )
    return {}


async def handle_list_users(session: Session, fields: RequestFields) -> Result:
    return {"ads": await user_records.build_user_ads(session.schedd)}


async def handle_change_users(session: Session, fields: RequestFields) -> Result:
    action, constraint = fields.get_required("action", str), _parse_expression(fields, "constraint")
    attributes, reason = fields.get_optional("set", dict) or {}, fields.get_optional("reason", str)
    changes = [
        user_records.UserChange(action, name, None, attributes, reason)
        for name in fields.get_strings("names") or ()
    ]
    if constraint is not None:
        changes.append(user_records.UserChange(action, "", constraint, attributes, reason))
    return {"count": await user_records.change_users(session.schedd, session.caller, changes)}


async def handle_fetch_token(session: Session, fields: RequestFields) -> Result:
    levels, lifetime = fields.get_strings("levels") or [], fields.get_optional("lifetime", int)
    key_name = fields.get_optional("key", str)
    return {"token": await token_fetch.fetch_token(session.schedd, session.peer, levels, lifetime, key_name)}


async def handle_fetch_log(session: Session, fields: RequestFields) -> Result:
    name, settings = fields.get_required("name", str), session.schedd.settings
    with await trio.to_thread.run_sync(log_files.open_log, settings, session.caller, name) as file:
        remaining_bytes = os.fstat(file.fileno()).st_size  # The log may grow meanwhile.
        while data := await trio.to_thread.run_sync(file.read, min(remaining_bytes, _LOG_CHUNK_BYTES)):
            remaining_bytes -= len(data)
            await session.connection.send_part({"data": data})
            await session.connection.yield_if_due()
    return {}


async def handle_preen(session: Session, fields: RequestFields) -> Result:
    has_left_queue = partial(spool.has_left_queue, session.schedd)
    results = await session.schedd.checkpoint_cleaner.delete_checkpoints(has_left_queue, is_preen=True)
    for cleanup, message in results.items():
        await session.connection.send_part(
            {"job": cleanup.job_id, "number": cleanup.number, "failure": message}
        )
        await session.connection.yield_if_due()
    return {}


OPERATIONS: dict[str, Operation] = {
    "drain": handle_drain,
    "cancel_drain": handle_cancel_drain,
    "vacate": handle_vacate,
    "list_users": handle_list_users,
    "change_users": handle_change_users,
    "fetch_token": handle_fetch_token,
    "fetch_log": handle_fetch_log,
    "preen": handle_preen,
}
# The others need the schedd's ADMINISTRATOR.
PERMISSIONS = {
    **dict.fromkeys(("drain", "cancel_drain", "vacate"), ("STARTD", "ADMINISTRATOR")),
    **dict.fromkeys(("list_users", "fetch_token"), ("SCHEDD", "READ")),
}
