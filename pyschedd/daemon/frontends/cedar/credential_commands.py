"""The commands of HTCondor's credd, for OAuth tokens."""

import logging

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import parse_ad_lines
from pyschedd.common.errors import RefusedError
from pyschedd.daemon.frontends.cedar.command_types import AccessLevel, Command, CommandContext
from pyschedd.daemon.service.oauth_tokens import OAuthTokenStore
from pyschedd_protocol.ad_frame import Ad

logger = logging.getLogger(__name__)

_STORE_CREDENTIAL, _CHECK_CREDENTIALS = 479, 81030
_ADD, _DELETE, _QUERY = 0x28, 0x29, 0x2A  # the modes for OAuth
_WAIT_FLAG = 0x80
_SUCCESS, _NOT_FOUND, _NOT_ALLOWED, _INVALID_ARGUMENTS = 1, 5, 7, 8


async def handle_store_credential(context: CommandContext) -> None:
    request = await context.channel.receive()
    user, _, mode = request.read_string(), request.read_string(), request.read_integer() & ~_WAIT_FLAG
    reply: tuple[int, Ad] = _INVALID_ARGUMENTS, {}
    if user.partition("@")[0] not in ("", context.caller.name):
        reply = _NOT_ALLOWED, {}
    elif mode in (_ADD, _DELETE, _QUERY):
        token = request.read_bytes(request.read_integer())
        ad = to_lowercase_keys(parse_ad_lines(request.read_ad_lines()))
        name = "*".join(str(ad[key]) for key in ("service", "handle") if ad.get(key))
        try:
            reply = await _apply_mode(OAuthTokenStore(context.schedd, context.caller), mode, name, token)
        except RefusedError as error:
            logger.info("a token of %s is refused: %s", context.caller.name, error)
    context.channel.send(*reply)


async def _apply_mode(store: OAuthTokenStore, mode: int, name: str, token: bytes) -> tuple[int, Ad]:
    if mode == _ADD:
        await store.add_token(name, token)
        return _SUCCESS, {}
    if mode == _DELETE:
        return _SUCCESS if await store.delete_tokens(name) else _NOT_FOUND, {}
    times = await store.list_tokens(name)
    return _SUCCESS if times else _NOT_FOUND, {**times}


async def handle_check_credentials(context: CommandContext) -> None:
    """Reply that there is no URL to visit. A token is needed only when its job starts."""
    await context.channel.receive()
    context.channel.send("")


COMMANDS = {
    _STORE_CREDENTIAL: Command(handle_store_credential, AccessLevel.WRITE, carries_secret=True),
    _CHECK_CREDENTIALS: Command(handle_check_credentials, AccessLevel.WRITE),
}
