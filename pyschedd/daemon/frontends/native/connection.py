"""One client's connection: receives requests, and sends replies in bounded chunks."""

import os
import select
import socket
import struct
from contextlib import suppress
from typing import Any, Protocol

import trio

from pyschedd.common.time_slice import TimeSlicer
from pyschedd.network import socket_io
from pyschedd.queue.access import Caller
from pyschedd_protocol import native

_CHUNK_BYTES = 1 << 17
_MAX_BRIEF_BYTES = 1 << 15


class Stream(Protocol):
    """A socket, or a tunnel over one."""

    socket: trio.socket.SocketType

    async def receive_some(self, max_bytes: int) -> bytes: ...

    async def send_all(self, data: bytearray) -> None: ...


class LocalStream:
    """The stream of a client on the Unix socket."""

    def __init__(self, client_socket: trio.socket.SocketType) -> None:
        self.socket = client_socket

    async def receive_some(self, max_bytes: int) -> bytes:
        return await socket_io.receive_some(self.socket.fileno(), max_bytes)

    async def send_all(self, data: bytearray) -> None:
        await socket_io.send_buffer(self.socket.fileno(), data)


def get_peer_uid(stream: trio.SocketStream) -> int:
    credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", credentials)[1])


class Connection(TimeSlicer):
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._decoder = native.Decoder()
        self._send_buffer = bytearray()
        self._unread_message: dict[str, Any] | None = None

    async def receive(self, caller: Caller) -> dict[str, Any] | None:
        """Return the next request, or None when the client has disconnected."""
        caller.charge_received_bytes(self, received_bytes := 0)
        message, self._unread_message = self._unread_message, None
        while message is None and (message := self._decoder.read_message()) is None:
            data = await self._stream.receive_some(_CHUNK_BYTES)
            if not data:
                return None
            caller.charge_received_bytes(self, received_bytes := received_bytes + len(data))
            self._decoder.feed(data)
            self.start_time_slice()
        await self.yield_if_due()
        return message

    def receive_briefly(self, timeout_milliseconds: int) -> dict[str, Any] | None:
        """Block this thread, and return the next request if it is small and arrives in time.

        Like `send_without_waiting`, it needs a `LocalStream`.
        """
        if self._send_buffer:  # The client does not read its replies.
            return None
        if (message := self._decoder.read_message()) is None:
            descriptor, poller = self._stream.socket.fileno(), select.poll()
            poller.register(descriptor, select.POLLIN)
            if poller.poll(timeout_milliseconds):
                self._decoder.feed(os.read(descriptor, _MAX_BRIEF_BYTES))
                message = self._decoder.read_message()
        return message

    def unread_message(self, message: dict[str, Any]) -> None:
        """Make `receive` return `message` next."""
        self._unread_message = message

    def send_without_waiting(self, message: dict[str, Any]) -> None:
        """Send as much of `message` as the socket accepts, and leave the rest to `flush`."""
        self._send_buffer += native.encode(message)
        with suppress(BlockingIOError):
            del self._send_buffer[: os.write(self._stream.socket.fileno(), self._send_buffer)]

    async def send_part(self, part: object) -> None:
        self._send_buffer += native.encode({"part": part})
        if len(self._send_buffer) >= _CHUNK_BYTES:
            await self.flush()
        await self.yield_if_due()

    async def send_final_message(self, message: dict[str, Any]) -> None:
        self._send_buffer += native.encode(message)
        await self.flush()

    async def flush(self) -> None:
        data, self._send_buffer = self._send_buffer, bytearray()
        if data:
            await self._stream.send_all(data)

    async def raise_on_disconnect(self) -> None:
        """Raise trio.BrokenResourceError when the client disconnects.

        Run it concurrently with an unbounded wait.
        """
        if await self._stream.socket.recv(1, socket.MSG_PEEK):
            # The client has sent its next request, so it is still connected.
            await trio.sleep_forever()
        raise trio.BrokenResourceError
