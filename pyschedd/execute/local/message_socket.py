"""Framed messages over a socket, for the runner and its local starters, which do not use trio."""

import socket
from typing import Any

from pyschedd_protocol.native import Decoder, encode

Message = dict[str, Any]

# Increment it when earlier runners would misread a start command. A hello without a version has version 1.
PROTOCOL_VERSION = 2
RECEIVE_BYTES = 1 << 16


class MessageSocket:
    """Messages are buffered until `flush_messages`, so that several share one system call and one wake-up."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.is_open = True
        self._decoder = Decoder()
        self._send_buffer = bytearray()

    def enqueue_message(self, message: Message) -> None:
        self._send_buffer += encode(message)

    def flush_messages(self) -> bool:
        """Send the buffered messages. Return False if a non-blocking socket accepted only a part."""
        try:
            while self._send_buffer:
                del self._send_buffer[: self.socket.send(self._send_buffer)]
        except BlockingIOError:
            return False
        except ConnectionError:
            # `receive_messages` detects the close, after the peer's remaining messages
            self._send_buffer.clear()
        return True

    def receive_messages(self) -> list[Message]:
        """Return the messages that have arrived, without blocking."""
        try:
            data = self.socket.recv(RECEIVE_BYTES, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        self.is_open = bool(data)
        self._decoder.feed(data)
        return list(iter(self._decoder.read_message, None))
