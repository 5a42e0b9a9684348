"""Forwards the operations that exist only in a pool for testing to its testbed."""

from functools import partial

from pyschedd.common.errors import RefusedError
from pyschedd.daemon.frontends.native.request_fields import RequestFields
from pyschedd.daemon.frontends.native.session import Operation, Result, Session


async def _forward_operation(name: str, session: Session, fields: RequestFields) -> Result | None:
    if not (operation := session.schedd.components.test_operations.get(name)):
        raise RefusedError("denied", "this pool is not for testing; start one with PYSCHEDD_TESTING = true")
    session.caller.require_super_user("control a test")
    return await operation(session, fields)


OPERATIONS: dict[str, Operation] = {
    name: partial(_forward_operation, name) for name in ("observe", "advance", "fault")
}
