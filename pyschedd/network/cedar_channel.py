"""One client's CEDAR connection, with buffered writes."""

from collections.abc import Iterable, Mapping

import trio

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import ad_to_lines, parse_ad_lines
from pyschedd.common.time_slice import TimeSlicer
from pyschedd.network import socket_io
from pyschedd.queue.access import Caller
from pyschedd_protocol.ad_frame import Cell
from pyschedd_protocol.cedar.packets import PacketCodec
from pyschedd_protocol.cedar.serialization import Encoding, Message, Value

_CHUNK_BYTES = 1 << 17


class Channel(TimeSlicer):
    """A CEDAR connection. The `send` methods only buffer.

    The buffer is written at `flush`, when `receive` has to wait, and when the handler returns. In a long
    reply, call `flush_and_yield_if_due` often. A disconnected peer raises trio.BrokenResourceError or
    ConnectionError, and a malformed message raises ProtocolError. Let these propagate: the listener closes
    the connection.
    """

    def __init__(self, stream: trio.SocketStream, max_message_bytes: int) -> None:
        self.stream = stream
        try:
            peer_address = stream.socket.getpeername()[0]
        except OSError:
            raise trio.BrokenResourceError from None
        self.peer_address: str = peer_address
        self.codec = PacketCodec(max_message_bytes)
        self._descriptor = stream.socket.fileno()
        self._send_buffer = bytearray()
        self._caller: Caller | None = None

    def set_caller(self, caller: Caller, max_message_bytes: int) -> None:
        """Allow messages of up to `max_message_bytes`, and count them against the memory quota of
        `caller`.
        """
        self._caller, self.codec.limit = caller, max_message_bytes

    @property
    def encoding(self) -> Encoding:
        """For encoding values ahead of time. It does not change once a handler has been called."""
        return self.codec.encoding

    @property
    def is_encrypted(self) -> bool:
        return self.codec.encoding.is_length_prefixed

    def poll_message(self) -> Message | None:
        """Return the next message if it has arrived: `channel.poll_message() or await channel.receive()`."""
        return self.codec.read_message()

    async def receive(self) -> Message:
        while (message := self.codec.read_message()) is None:
            await self._read_from_socket()
        return message

    async def receive_ad(self) -> dict[str, Cell]:
        """Receive a message that is one ad, with lower-case names. Raises ExpressionError."""
        return to_lowercase_keys(parse_ad_lines((await self.receive()).read_ad_lines()))

    async def receive_raw(self, max_bytes: int) -> bytes:
        """Receive 1 to `max_bytes` bytes outside any packet, such as file data on an unencrypted stream."""
        while not (data := self.codec.read_raw(max_bytes)):
            await self._read_from_socket()
        return data

    def send(self, *values: Value | Mapping[str, Cell], is_last: bool = True) -> None:
        """Buffer a message of `values`: ints, floats, strings, ads (cells by name, or lines), and raw bytes.

        Unless `is_last`, the message continues in the next call.
        """
        wire_values = [ad_to_lines(value) if isinstance(value, Mapping) else value for value in values]
        self._send_buffer += self.codec.encode_message(
            self.codec.encoding.encode_values(*wire_values), is_last
        )

    def send_encoded(self, body: bytes, is_last: bool = True) -> None:
        """Like `send`, but faster, for a `body` that `encoding` has produced."""
        self._send_buffer += self.codec.encode_message(body, is_last)

    def send_encoded_messages(self, bodies: Iterable[bytes]) -> None:
        """Queue a message for each encoded body."""
        self._send_buffer += self.codec.encode_messages(bodies)

    def send_raw(self, data: bytes) -> None:
        """Buffer `data` outside any packet. The stream must be unencrypted."""
        assert not self.is_encrypted
        self._send_buffer += data

    async def flush(self) -> None:
        await socket_io.send_buffer(self._descriptor, self._send_buffer)

    async def flush_and_yield_if_due(self) -> None:
        """Flush if the buffer is large, and yield to other tasks if the time slice has expired."""
        if len(self._send_buffer) >= _CHUNK_BYTES:
            await self.flush()
        await self.yield_if_due()

    async def _read_from_socket(self) -> None:
        if self._send_buffer:
            await self.flush()
        if not (data := await socket_io.receive_some(self._descriptor, _CHUNK_BYTES)):
            raise trio.BrokenResourceError
        self.codec.feed(data)
        if self._caller:
            self._caller.charge_received_bytes(self, self.codec.buffered_bytes)
