"""Stateless security sessions.

A session id is a ticket: its key, identity and expiry time, encrypted with a secret that is stored in SPOOL.
So sessions use no memory and survive a restart. Like tokens, they use the system time, which clients share,
and not the pool's clock, which a test may set.
"""

import hmac
import json
import os
import time
from dataclasses import astuple
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from pyschedd.common.errors import PyscheddError
from pyschedd.daemon.frontends.cedar.identities import Identity
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.network.keyring import Keyring, create_secret_file
from pyschedd_protocol.cedar.key_exchange import KEY_BYTES, derive_key
from pyschedd_protocol.cedar.tokens import Token

_NONCE_BYTES = 12


def issue_ticket(schedd: Schedd, identity: Identity, key: bytes, expiry_time: float) -> str:
    nonce, content = os.urandom(_NONCE_BYTES), json.dumps([key.hex(), expiry_time, astuple(identity)])
    return (nonce + _load_cipher(schedd.store.path).encrypt(nonce, content.encode(), None)).hex()


def redeem_ticket(schedd: Schedd, ticket: str) -> tuple[Identity, bytes] | None:
    """Return the identity and key in `ticket`, or None if it or its token is invalid or expired."""
    try:
        ciphertext = bytes.fromhex(ticket)
        content = _load_cipher(schedd.store.path).decrypt(
            ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], None
        )
    except ValueError, InvalidTag:
        return None
    key, expiry_time, fields = json.loads(content)
    identity = Identity(*fields)
    if time.time() >= expiry_time or (
        identity.token and not _is_token_valid(schedd, Token.parse(identity.token))
    ):
        return None
    return identity, bytes.fromhex(key)


def _is_token_valid(schedd: Schedd, token: Token) -> bool:
    try:
        signature = Keyring(schedd.settings).validate_and_sign(token.text, time.time()).signature
    except PyscheddError:
        return False
    return hmac.compare_digest(signature, token.signature)


@lru_cache(maxsize=8)
def _load_cipher(store_path: str) -> AESGCM:
    path = os.path.join(os.path.dirname(store_path), "sessions.key")
    if not os.path.exists(path):
        create_secret_file(path, os.urandom(KEY_BYTES))
    with open(path, "rb") as file:
        return AESGCM(derive_key(file.read(), b"sessions"))
