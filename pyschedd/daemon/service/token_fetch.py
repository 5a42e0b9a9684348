"""Issues a client a token for its own identity."""

import logging
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase

import trio

from pyschedd.common.errors import RefusedError
from pyschedd.daemon.service.authorization import Peer, get_scope_levels
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.network.keyring import KEY_NAME, SCOPE_PREFIX, Keyring, TokenError, parse_levels
from pyschedd.settings.settings import Settings
from pyschedd_protocol.cedar.tokens import Token

logger = logging.getLogger(__name__)

MAX_TOKENS_PER_USER = 10_000  # Each is recorded on disk.


def create_signing_key(settings: Settings) -> None:
    """Create the pool's signing key if it is missing. A pool works without one, so a failure is logged."""
    try:
        Keyring(settings).create_pool_key()
    except TokenError as error:
        logger.warning("tokens are unavailable: %s", error)


async def fetch_token(
    schedd: Schedd, peer: Peer, level_names: Sequence[str], lifetime: int | None, key_name: str | None
) -> str:
    """Return a token for `peer`, limited to `level_names` if there are any, and to `lifetime` seconds."""
    settings, keyring, levels = schedd.settings, Keyring(schedd.settings), parse_levels(level_names)
    if not settings.get_boolean("SEC_ENABLE_TOKEN_FETCH"):
        raise RefusedError("denied", "Token fetch disabled.")
    allowed_keys = settings.get_list("SEC_TOKEN_FETCH_ALLOWED_SIGNING_KEYS")
    if key_name and not any(fnmatchcase(key_name, pattern) for pattern in allowed_keys):
        raise RefusedError("denied", "Server will not sign with requested key.")
    scope = " ".join(SCOPE_PREFIX + level for level in levels)
    if "ADVERTISE_SCHEDD" in get_scope_levels(scope):  # Such a scope grants the level by default.
        schedd.user_access.policy.require_level(peer, "COLLECTOR", "ADVERTISE_SCHEDD", "fetch this token")
    limits = (lifetime, settings.get_integer("SEC_ISSUED_TOKEN_EXPIRATION") or None)
    lifetime = min((limit for limit in limits if limit is not None and limit >= 0), default=None)
    if peer.token:
        return _derive_token(keyring, Token(peer.token), scope, lifetime, key_name).serialize()
    identity = peer.user_names[-1]
    if (
        await trio.to_thread.run_sync(keyring.count_current_tokens, identity, time.time())
        >= MAX_TOKENS_PER_USER
    ):
        raise RefusedError(
            "denied",
            f"{identity} has {MAX_TOKENS_PER_USER:,} tokens that are valid or were issued in the last day; "
            "reuse one, or have an administrator revoke some",
        )
    token = await trio.to_thread.run_sync(
        keyring.issue_token,
        identity,
        levels,
        time.time(),
        lifetime,
        key_name or settings.get_text("SEC_TOKEN_ISSUER_KEY"),
    )
    logger.info("issued the token %s to %s", token.claims["jti"], token.claims["sub"])
    return token.serialize()


def _derive_token(
    keyring: Keyring, parent: Token, scope: str, lifetime: int | None, key_name: str | None
) -> Token:
    """Return a token that permits no more than `parent`.

    It has the same id, date and key, so whatever revokes `parent` revokes it too.
    """
    claims, parent_key = dict(parent.claims), parent.header.get("kid", KEY_NAME)
    if key_name not in (None, parent_key):
        raise RefusedError("denied", "Server will not sign with requested key.")
    if scope:
        if "scope" in claims and not get_scope_levels(scope) <= get_scope_levels(str(claims["scope"])):
            raise RefusedError("denied", "Session doesn't allow requested authorization levels.")
        claims["scope"] = scope
    if lifetime is not None:
        expiry_time = int(time.time()) + lifetime
        claims["exp"] = min(claims.get("exp", expiry_time), expiry_time)
    return keyring.sign_claims(claims, parent_key)
