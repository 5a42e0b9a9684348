"""Claim ids and similar capabilities: `NAME#[POLICY]SECRET`, a security session that needs no handshake."""

import re

from pyschedd_protocol.cedar.key_exchange import derive_key
from pyschedd_protocol.native import ProtocolError

_CAPABILITY_PATTERN = re.compile(r"(.+)#(\[[^\]]*\])(\w+)", re.ASCII)
_POLICY_TEMPLATE = '[Encryption="YES";Integrity="YES";CryptoMethods="AES";ShortVersion="{}";]'


class Capability:
    """A parsed capability. `text` and `secret` must never be displayed. `name` is the public session id."""

    __slots__ = ("name", "policy", "secret", "text")

    def __init__(self, text: str) -> None:
        if not (match := _CAPABILITY_PATTERN.fullmatch(text)):
            raise ProtocolError(
                "a claim comes without a session; the startd needs SEC_ENABLE_MATCH_PASSWORD_AUTHENTICATION"
            )
        self.text = text
        self.name, self.policy, self.secret = match.groups()

    @classmethod
    def create(cls, name: str, secret: bytes, version: str) -> Capability:
        """Build a capability. `version` is the HTCondor version whose protocol the issuer uses, such as
        25.7.2.
        """
        return cls(f"{name}#{_POLICY_TEMPLATE.format(version)}{secret.hex()}")

    @property
    def key(self) -> bytes:
        return derive_key(self.secret.encode(), b"keygen")
