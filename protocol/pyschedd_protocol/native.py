"""The native wire format: a four-byte big-endian length, followed by that many bytes of msgpack."""

from typing import Any

import msgpack

VERSION = 1
MAX_MESSAGE_BYTES = 256 << 20
_HEADER_BYTES = 4


class ProtocolError(Exception):
    """The peer sent an invalid message. The connection must be closed."""


def encode(message: dict[str, Any]) -> bytes:
    # File names are bytes, and those that are not UTF-8 must round-trip.
    body: bytes = msgpack.packb(message, unicode_errors="surrogateescape")
    return len(body).to_bytes(_HEADER_BYTES) + body


class Decoder:
    """Incrementally decodes chunks of bytes into complete messages."""

    __slots__ = ("_buffer", "_max_message_bytes")

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._buffer = bytearray()
        self._max_message_bytes = limit

    def feed(self, data: bytes | bytearray) -> None:
        self._buffer += data

    def read_message(self) -> dict[str, Any] | None:
        """Return the next message, or None if it is incomplete."""
        if len(self._buffer) < _HEADER_BYTES:
            return None
        length = int.from_bytes(self._buffer[:_HEADER_BYTES])
        if length > self._max_message_bytes:
            raise ProtocolError(
                f"a message of {length:,} bytes is over the limit of {self._max_message_bytes:,}"
            )
        end = _HEADER_BYTES + length
        if len(self._buffer) < end:
            return None
        body = self._buffer[_HEADER_BYTES:end]
        del self._buffer[:end]
        try:
            message = msgpack.unpackb(body, unicode_errors="surrogateescape")
        except (ValueError, TypeError, OverflowError) as error:
            raise ProtocolError(f"a message is not valid msgpack: {error!r}") from None
        if not isinstance(message, dict):
            raise ProtocolError("a message must be a map")
        return message
