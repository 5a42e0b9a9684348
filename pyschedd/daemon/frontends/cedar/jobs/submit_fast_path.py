"""The fast path of a large submission, served from a thread.

A client requests each job's number and waits for the reply, so round-trip latency limits its rate. A thread
that blocks on the socket wakes several times faster than a task does.
"""

import os
import select
import time
from typing import Protocol

import trio

from pyschedd.network.cedar_channel import Channel
from pyschedd_protocol.cedar.serialization import Message
from pyschedd_protocol.native import ProtocolError

_READ_BYTES = 1 << 16
_IDLE_TIMEOUT_MILLISECONDS = 50
_MAX_THREAD_SECONDS = 0.25  # A thread cannot be cancelled, so it must return often.


class FastPathHandler(Protocol):
    def handle_fast_path_message(self, message: Message) -> bytes | None:
        """Return the encoded reply, b"" if there is none, or None to leave the fast path.

        Work may be deferred.
        """

    def process_deferred_messages(self) -> None:
        """Do the work that `handle_fast_path_message` deferred."""


async def serve_fast_path(channel: Channel, handler: FastPathHandler) -> Message | None:
    """Reply to messages while they keep arriving. Return the one that ended the fast path, if any."""
    await channel.flush()
    # With a separate limiter, submissions cannot exhaust the threads that the writer needs.
    message = await trio.to_thread.run_sync(
        _serve_in_thread, channel, handler, limiter=trio.CapacityLimiter(1)
    )
    handler.process_deferred_messages()
    return message


def _serve_in_thread(channel: Channel, handler: FastPathHandler) -> Message | None:
    codec, descriptor = channel.codec, channel.stream.socket.fileno()
    poller, deadline = select.poll(), time.monotonic() + _MAX_THREAD_SECONDS
    poller.register(descriptor, select.POLLIN)
    while True:
        while message := codec.read_message():
            if (body := handler.handle_fast_path_message(message)) is None:
                return Message(message.data, channel.is_encrypted)
            if body:
                _write_packet(descriptor, codec.encode_message(body))
                handler.process_deferred_messages()  # while the client makes its next job
        if (
            time.monotonic() > deadline
            or codec.buffered_bytes > _READ_BYTES
            or not poller.poll(_IDLE_TIMEOUT_MILLISECONDS)
        ):
            return None
        if not (data := os.read(descriptor, _READ_BYTES)):
            return None
        codec.feed(data)


def _write_packet(descriptor: int, packet: bytes) -> None:
    try:
        if os.write(descriptor, packet) == len(packet):
            return
    except BlockingIOError:
        pass
    raise ProtocolError("the client does not read its replies")
