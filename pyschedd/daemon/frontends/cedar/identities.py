"""A client's authenticated identity, and its authorization levels."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from pyschedd.common.errors import RefusedError
from pyschedd.daemon.frontends.cedar.command_types import AccessLevel
from pyschedd.daemon.service.authorization import ALL_LEVELS, Peer, get_scope_levels
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.daemon.service.user_access import get_user_name
from pyschedd.queue.access import Caller
from pyschedd_protocol.cedar.constants import FS, TOKEN
from pyschedd_protocol.cedar.tokens import Token

_ADVERTISE_LEVELS = frozenset[str]({AccessLevel.ADVERTISE})
_ATTRIBUTES_BY_CLAIM = {
    "sub": "AuthTokenSubject",
    "iss": "AuthTokenIssuer",
    "jti": "AuthTokenId",
    "scope": "AuthTokenScopes",
    "project": "AuthTokenProject",
}


@lru_cache(maxsize=256)  # A client is the same peer at each connection, and `replace` is slow.
def copy_peer(peer: Peer, **changes: Any) -> Peer:
    return replace(peer, **changes)


@dataclass(frozen=True, slots=True)
class Identity:
    """FS gives a `uid`. A token gives a `subject`, and perhaps a `scope` that limits it."""

    uid: int | None = None
    subject: str = ""
    scope: str | None = None
    token: str = ""  # including its signature

    def resolve_caller_and_peer(self, schedd: Schedd) -> tuple[Caller, Peer]:
        """Return whom the client acts as, and its description for the access policy.

        A client that is no user of the pool can at most advertise and ping, and only with a token.
        """
        name = self.subject or get_user_name(self.uid or 0)
        try:
            caller = self._resolve_caller(schedd)
            peer = schedd.user_access.make_peer(caller, name)
        except RefusedError:
            caller = Caller(name)
            peer = Peer((name,), frozenset(), _ADVERTISE_LEVELS if self.token else frozenset(), False)
        scope = ALL_LEVELS if self.scope is None else get_scope_levels(self.scope)
        if self.token:
            peer = replace(peer, token=self.token.rpartition(".")[0], token_levels=scope)
        if self.scope is not None:
            peer = replace(
                peer,
                default_levels=peer.default_levels | _ADVERTISE_LEVELS,
                max_levels=peer.max_levels & scope,
            )
        return caller, copy_peer(peer, method=TOKEN if self.token else FS)

    def _resolve_caller(self, schedd: Schedd) -> Caller:
        if self.uid is not None:
            return schedd.get_caller(self.uid)
        name, _, domain = self.subject.partition("@")
        domains = ("", schedd.settings.get_text("UID_DOMAIN"), schedd.settings.get_text("TRUST_DOMAIN"))
        if domain.lower() not in map(str.lower, domains):
            raise RefusedError("denied", f"{self.subject} is of another domain")
        caller = schedd.user_access.get_caller_by_name(name)
        return replace(caller, token_attributes=self._get_token_attributes())

    def _get_token_attributes(self) -> tuple[tuple[str, str], ...]:
        """Return the job attributes that record the token's claims."""
        claims = Token.parse(self.token).claims | {"scope": ",".join((self.scope or "").split())}
        return tuple(
            (name, value)
            for claim, name in _ATTRIBUTES_BY_CLAIM.items()
            if isinstance(value := claims.get(claim), str) and value
        )
