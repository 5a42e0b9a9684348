"""Operations on the caller's OAuth tokens."""

from pyschedd.daemon.frontends.native.request_fields import RequestFields
from pyschedd.daemon.frontends.native.session import Operation, Result, Session
from pyschedd.daemon.service.oauth_tokens import OAuthTokenStore


async def handle_add_token(session: Session, fields: RequestFields) -> Result:
    store = OAuthTokenStore(session.schedd, session.caller)
    await store.add_token(fields.get_required("name", str), fields.get_required("token", bytes))
    return {}


async def handle_list_tokens(session: Session, fields: RequestFields) -> Result:
    store = OAuthTokenStore(session.schedd, session.caller)
    return {"times": await store.list_tokens(fields.get_required("name", str))}


async def handle_delete_tokens(session: Session, fields: RequestFields) -> Result:
    store = OAuthTokenStore(session.schedd, session.caller)
    return {"count": await store.delete_tokens(fields.get_required("name", str))}


OPERATIONS: dict[str, Operation] = {
    "add_oauth_token": handle_add_token,
    "list_oauth_tokens": handle_list_tokens,
    "delete_oauth_tokens": handle_delete_tokens,
}
