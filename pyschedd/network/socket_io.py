"""Reads and writes on a non-blocking socket.

Each call on a trio stream costs an event loop iteration, even if it does not block. These yield only to wait
for the peer, which matters to a client that makes one round trip per job.
"""

import os
from contextlib import suppress

import trio


async def receive_some(descriptor: int, max_bytes: int) -> bytes:
    """Return at most `max_bytes` from `descriptor`, or b"" at the end. It always yields first."""
    while True:
        await trio.lowlevel.wait_readable(descriptor)
        with suppress(BlockingIOError):
            return os.read(descriptor, max_bytes)


async def send_buffer(descriptor: int, buffer: bytearray) -> None:
    """Write `buffer` to `descriptor`, deleting each part as it is sent."""
    while buffer:
        try:
            del buffer[: os.write(descriptor, buffer)]
        except BlockingIOError:
            await trio.lowlevel.wait_writable(descriptor)
