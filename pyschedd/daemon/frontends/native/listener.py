"""Accepts clients on the Unix socket, and handles each one's requests sequentially."""

import logging
from functools import partial
from typing import Any

import trio

from pyschedd.classad.budget import EvaluationBudget
from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.daemon.frontends.native import (
    admin_ops,
    management_ops,
    query_ops,
    spool_ops,
    test_ops,
    token_ops,
    write_ops,
)
from pyschedd.daemon.frontends.native.burst_client import BurstClient
from pyschedd.daemon.frontends.native.connection import Connection, LocalStream, get_peer_uid
from pyschedd.daemon.frontends.native.request_fields import RequestFields
from pyschedd.daemon.frontends.native.session import Operation, Session, build_error_reply
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.daemon.service.user_access import get_user_name
from pyschedd_protocol import native

logger = logging.getLogger(__name__)

OPERATIONS: dict[str, Operation] = {
    **query_ops.OPERATIONS,
    **write_ops.OPERATIONS,
    **spool_ops.OPERATIONS,
    **token_ops.OPERATIONS,
    **admin_ops.OPERATIONS,
    **management_ops.OPERATIONS,
    **test_ops.OPERATIONS,
}
# The subsystem and the level that each operation needs. Any other needs the schedd's ADMINISTRATOR.
_PERMISSIONS = {
    **dict.fromkeys((*query_ops.OPERATIONS, "config", "retry_logs"), ("SCHEDD", "READ")),
    **dict.fromkeys(
        (*write_ops.OPERATIONS, *spool_ops.OPERATIONS, *token_ops.OPERATIONS, "peek", "reschedule"),
        ("SCHEDD", "WRITE"),
    ),
    "set_config": ("SCHEDD", "READ"),  # and a level whose SETTABLE_ATTRS has the knob
    "ads": ("COLLECTOR", "READ"),
    "set_user": ("NEGOTIATOR", "ADMINISTRATOR"),
    **dict.fromkeys(("reconfig", "stop", "restart"), ("MASTER", "ADMINISTRATOR")),
    **management_ops.PERMISSIONS,
    "identify": None,
}


async def serve_clients(schedd: Schedd, listener: trio.SocketListener) -> None:
    await trio.serve_listeners(partial(_handle_connection, schedd), [listener])


async def _handle_connection(schedd: Schedd, stream: trio.SocketStream) -> None:
    try:
        await _run_session(schedd, Connection(LocalStream(stream.socket)), get_peer_uid(stream))
    except* trio.BrokenResourceError, ConnectionError:
        pass
    except* Exception:  # An error affects only this connection.
        logger.exception("dropped a connection")


async def _run_session(schedd: Schedd, connection: Connection, uid: int) -> None:
    try:
        with schedd.user_access.track_connection(schedd.get_caller(uid)) as caller:
            session = Session(
                schedd, connection, caller, schedd.user_access.make_peer(caller, get_user_name(uid))
            )
            has_faults = schedd.components.inject_request_faults is not None  # They need the event loop.
            await serve_requests(session, None if has_faults else BurstClient(session, _authorize_request))
    except RefusedError as error:
        await connection.send_final_message(build_error_reply(error))


async def serve_requests(session: Session, burst_client: BurstClient | None = None) -> None:
    connection = session.connection
    try:
        while (message := await connection.receive(session.caller)) is not None:
            if (reply := await _handle_request(session, RequestFields(message))) is not None:
                await connection.send_final_message(reply)
                if burst_client and message.get("op") in write_ops.CHANGE_OPERATIONS:
                    await burst_client.serve_bursts()
    except (native.ProtocolError, RefusedError) as error:
        await connection.send_final_message(build_error_reply(error))


def _authorize_request(session: Session, fields: RequestFields) -> str:
    """Return the name of the requested operation, if the client may use it."""
    if fields.get_required("version", int) != native.VERSION:
        raise RefusedError("invalid", f"this daemon speaks version {native.VERSION} of the protocol")
    name = fields.get_required("op", str)
    if name not in OPERATIONS:
        raise RefusedError("invalid", f"there is no operation '{name}'")
    if permission := _PERMISSIONS.get(name, ("SCHEDD", "ADMINISTRATOR")):
        session.schedd.user_access.policy.require_level(session.peer, *permission, name)
    return name


async def _handle_request(session: Session, fields: RequestFields) -> dict[str, Any] | None:
    try:
        name = _authorize_request(session, fields)
        await session.schedd.inject_request_faults(name)
        with EvaluationBudget(session.schedd.settings.get_real("PYSCHEDD_MAX_EVALUATION_TIME")):
            result = await OPERATIONS[name](session, fields)
    except PyscheddError as error:
        return build_error_reply(error)
    return None if result is None else {"result": result}
