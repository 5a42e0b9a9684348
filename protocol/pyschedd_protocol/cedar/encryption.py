"""AES-GCM as CEDAR applies it: per packet, with a counter that enforces packet order."""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from pyschedd_protocol.cedar.constants import PACKET_HEADER
from pyschedd_protocol.native import ProtocolError

_IV_BYTES = 16
_TAG_BYTES = 16
_COUNTER_RANGE = 1 << 32


class _NonceSequence:
    """The nonces of one sender. Its first packet also authenticates the plaintext handshake."""

    __slots__ = ("count", "initial_counter", "suffix")

    def __init__(self, iv: bytes) -> None:
        self.initial_counter, self.suffix = int.from_bytes(iv[:4]), iv[4:]
        self.count = 0

    def generate_nonce(self) -> bytes:
        if self.count == _COUNTER_RANGE:
            raise ProtocolError("the connection has used all its nonces")
        nonce = ((self.initial_counter + self.count) % _COUNTER_RANGE).to_bytes(4) + self.suffix
        self.count += 1
        return nonce


class PacketCipher:
    """Encrypts and decrypts the packets of one connection."""

    __slots__ = ("_cipher", "_incoming", "_outgoing", "_received_digest", "_sent_digest")

    def __init__(self, key: bytes, sent_digest: bytes, received_digest: bytes) -> None:
        """`sent_digest` and `received_digest` are the hashes of the plaintext traffic in each direction."""
        self._cipher = AESGCM(key)
        self._sent_digest, self._received_digest = sent_digest, received_digest
        self._outgoing: _NonceSequence | None = None
        self._incoming: _NonceSequence | None = None

    def encrypt_packet(self, is_last: bool, body: bytes) -> bytes:
        """Return the encrypted packet, including its header."""
        iv = transcript = b""
        if not self._outgoing:
            iv, transcript = os.urandom(_IV_BYTES), self._sent_digest + self._received_digest
            self._outgoing = _NonceSequence(iv)
        header = PACKET_HEADER.pack(is_last, len(iv) + len(body) + _TAG_BYTES)
        return header + iv + self._cipher.encrypt(self._outgoing.generate_nonce(), body, transcript + header)

    def decrypt_packet(self, header: bytes, body: bytes) -> bytes:
        if not self._incoming:
            self._incoming = _NonceSequence(body[:_IV_BYTES])
            header, body = self._received_digest + self._sent_digest + header, body[_IV_BYTES:]
        try:
            return self._cipher.decrypt(self._incoming.generate_nonce(), body, header)
        except InvalidTag, ValueError:
            raise ProtocolError("a packet was altered, replayed, or encrypted with another key") from None
