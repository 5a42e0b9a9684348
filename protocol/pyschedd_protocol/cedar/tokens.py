"""IDTOKENS: JSON web tokens whose signature is never sent, but serves as a shared secret.

The client sends the token's text and a nonce. The server signs the text itself, and answers with a
nonce of its own and a proof that it has the signature. The client's proof ends the exchange.
"""

import hmac
import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Any

from pyschedd_protocol.cedar.key_exchange import derive_key
from pyschedd_protocol.cedar.serialization import PLAINTEXT_ENCODING, Message
from pyschedd_protocol.native import ProtocolError

NONCE_BYTES = 256
# A constant of the protocol
_SALT = bytes.fromhex(
    "3e4a502047d5f4e5dc7c69bb5210cbb6167add8084f7dd9ef3ad2cca71d283dd114a4fbb7b1ee90adfa862"
    "c44304de5473a3172f735c2cbb6e775b5d40d39face873182523f9252b623be0d4b167a3a8040cacfee9ee"
    "3da02c0abbf4d9d8b11f89004c943923ce5d9508bb3f04bc66a3fa20a13a416c5e6f4e0d3187d45fc78335"
    "c5e485db2c5a3717970cc26e7b6b9d1965b47a67df77a31f22f08a6c0ba57097a21a9ca7c60424f72739ab"
    "5cb915a4185bd109828e35e42108ab851c08a3dffde0e3b06f3d3938cdad6df6ef9a6f6dc2cb74f0228512"
    "eb7a3d6823010684b015c12ac3014c4f9f938e384dad1e3bd745ff8c141fd70b465ba8af5d1b98b4b1"
)


class Token:
    """An IDTOKEN. `text` is the public part, header.payload, and is untrusted until a proof has been
    verified.
    """

    def __init__(self, text: str, signature: bytes = b"") -> None:
        self.text, self.signature = text, signature
        try:
            header, claims = (json.loads(_decode_base64(part)) for part in text.split("."))
            self.header: dict[str, Any] = {**header}
            self.claims: dict[str, Any] = {**claims}
        except ValueError, TypeError, RecursionError:
            raise ProtocolError("this is not a token") from None

    @classmethod
    def parse(cls, serialized: str) -> Token:
        text, _, signature = serialized.strip().rpartition(".")
        try:
            return cls(text, _decode_base64(signature))
        except ValueError:
            raise ProtocolError("this is not a token") from None

    @classmethod
    def create_signed(cls, claims: dict[str, Any], key_name: str, secret: bytes) -> Token:
        parts = ({"alg": "HS256", "kid": key_name}, claims)
        text = ".".join(_encode_base64(json.dumps(part, separators=(",", ":")).encode()) for part in parts)
        return cls(text).sign(secret)

    def sign(self, secret: bytes) -> Token:
        return Token(self.text, hmac.digest(derive_key(secret, b"master jwt"), self.text.encode(), "sha256"))

    def serialize(self) -> str:
        return f"{self.text}.{_encode_base64(self.signature)}"

    def compute_server_proof(
        self, client: str, server: str, client_nonce: bytes, server_nonce: bytes
    ) -> bytes:
        return self._compute_proof(
            PLAINTEXT_ENCODING.encode_string(f"{client} {server}") + client_nonce + server_nonce
        )

    def compute_client_proof(self, client: str, server_nonce: bytes) -> bytes:
        return self._compute_proof(PLAINTEXT_ENCODING.encode_string(client) + server_nonce)

    def _compute_proof(self, payload: bytes) -> bytes:
        return hmac.digest(
            derive_key(self.signature, b"master ka", _SALT + self.text.encode()), payload, "sha1"
        )


def encode_name(text: str) -> bytes:
    """Encode a name for the token exchange: its length, then the string."""
    data = PLAINTEXT_ENCODING.encode_string(text)
    return PLAINTEXT_ENCODING.encode_integer(len(data) - 1) + data


def encode_blob(data: bytes) -> bytes:
    return PLAINTEXT_ENCODING.encode_integer(len(data)) + data


def read_name(message: Message) -> str:
    message.read_integer()
    return message.read_string()


def read_blob(message: Message) -> bytes:
    return message.read_bytes(message.read_integer())


def _encode_base64(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def _decode_base64(text: str) -> bytes:
    return urlsafe_b64decode(text + "==")
