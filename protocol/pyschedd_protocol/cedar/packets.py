"""Packet framing: an end-of-message flag, a four-byte length and a body."""

from collections.abc import Iterable
from hashlib import sha256

from pyschedd_protocol.cedar.constants import PACKET_HEADER
from pyschedd_protocol.cedar.encryption import PacketCipher
from pyschedd_protocol.cedar.serialization import LENGTH_PREFIXED_ENCODING, PLAINTEXT_ENCODING, Message
from pyschedd_protocol.native import ProtocolError

MAX_PACKET_BYTES = 1 << 20
_MAX_OUTGOING_BODY_BYTES = 1 << 19
_HEADER_BYTES = PACKET_HEADER.size


class PacketCodec:
    """Encodes and decodes the packets of one connection.

    It starts in plaintext and keeps a hash of each direction, which `enable_encryption` binds to all later
    traffic. `limit` is the maximum size of an incoming message in bytes, and may be changed at any time.
    """

    __slots__ = ("_buffer", "_cipher", "_offset", "_partial_message", "_transcript", "encoding", "limit")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.encoding = PLAINTEXT_ENCODING
        self._buffer = b""
        self._offset = 0
        self._partial_message = bytearray()
        self._cipher: PacketCipher | None = None
        self._transcript: tuple[_TranscriptHash, _TranscriptHash] | None = (
            _TranscriptHash(),
            _TranscriptHash(),
        )  # sent, received

    def enable_encryption(self, key: bytes) -> None:
        assert self._transcript
        sent, received = self._transcript
        self._cipher = PacketCipher(key, sent.digest(), received.digest())
        self._transcript = None
        self.encoding = LENGTH_PREFIXED_ENCODING

    def disable_encryption(self) -> None:
        self._transcript = None

    def feed(self, data: bytes) -> None:
        self._buffer = self._buffer[self._offset :] + data
        self._offset = 0

    @property
    def buffered_bytes(self) -> int:
        """The number of bytes received and not yet consumed."""
        return len(self._partial_message) + len(self._buffer) - self._offset

    def read_message(self) -> Message | None:
        """Return the next message, or None if it is incomplete."""
        buffer = self._buffer
        while (start := self._offset + _HEADER_BYTES) <= len(buffer):
            is_last, length = PACKET_HEADER.unpack_from(buffer, self._offset)
            if is_last > 1 or not 0 < length <= MAX_PACKET_BYTES:
                raise ProtocolError("this is not a CEDAR packet")
            if len(self._partial_message) + length > self.limit:
                raise ProtocolError(f"a message is over the limit of {self.limit:,} bytes")
            if (end := start + length) > len(buffer):
                break
            body = buffer[start:end]
            if self._cipher:
                body = self._cipher.decrypt_packet(buffer[self._offset : start], body)
            elif self._transcript:
                self._transcript[1].update(buffer[self._offset : end])
            self._offset = end
            if is_last and not self._partial_message:
                return Message(body, self._cipher is not None)
            self._partial_message += body
            if is_last:
                body, self._partial_message = bytes(self._partial_message), bytearray()
                return Message(body, self._cipher is not None)
        return None

    def read_raw(self, max_bytes: int) -> bytes:
        """Consume up to `max_bytes` buffered bytes without framing, as file transfer does on a plaintext
        stream.
        """
        data = self._buffer[self._offset : self._offset + max_bytes]
        self._offset += len(data)
        return data

    def encode_message(self, body: bytes, is_last: bool = True) -> bytes:
        """Return the packets of a message or, unless `is_last`, of a partial message.

        `body` must not be empty.
        """
        if len(body) > _MAX_OUTGOING_BODY_BYTES:
            starts = range(0, len(body), _MAX_OUTGOING_BODY_BYTES)
            return b"".join(
                self.encode_message(
                    body[start : start + _MAX_OUTGOING_BODY_BYTES], is_last and start == starts[-1]
                )
                for start in starts
            )
        if self._cipher:
            return self._cipher.encrypt_packet(is_last, body)
        packet = PACKET_HEADER.pack(is_last, len(body)) + body
        if self._transcript:
            self._transcript[0].update(packet)
        return packet

    def encode_messages(self, bodies: Iterable[bytes]) -> bytes:
        """Return the packets of one message for each of `bodies`."""
        return b"".join(map(self.encode_message, bodies))


class _TranscriptHash:
    """SHA-256, except that the digest of empty input is all zeros."""

    def __init__(self) -> None:
        self._hash = sha256()
        self.update = self._hash.update

    def digest(self) -> bytes:
        digest = self._hash.digest()
        return bytes(len(digest)) if digest == sha256().digest() else digest
