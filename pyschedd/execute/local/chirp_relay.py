"""Passes the Chirp requests of local starters to the daemon's handler, and returns its replies."""

import math
from collections.abc import Callable

import trio

from pyschedd.execute.chirp.requests import ChirpHandler, ChirpRequest
from pyschedd.execute.local.message_socket import Message


class ChirpRelay:
    """`send_command(op, run, **details)` sends a command to the starter of `run`."""

    def __init__(self, send_command: Callable[..., None]) -> None:
        self.handler: ChirpHandler | None = None
        self._send_command = send_command
        self._sender, self._receiver = trio.open_memory_channel[Message](math.inf)
        self._last_id_by_run: dict[int, int] = {}

    def add_request(self, message: Message) -> None:
        """Queue the request `message`, unless it is a repetition: a starter resends until it has a reply."""
        if message["id"] > self._last_id_by_run.get(message["run"], -1):
            self._last_id_by_run[message["run"]] = message["id"]
            self._sender.send_nowait(message)

    def forget_run(self, run: int) -> None:
        self._last_id_by_run.pop(run, None)

    async def serve(self) -> None:
        async with trio.open_nursery() as nursery:
            async for message in self._receiver:
                nursery.start_soon(self._handle_request, message)

    async def _handle_request(self, message: Message) -> None:
        assert self.handler
        run = message["run"]
        reply = await self.handler(
            ChirpRequest(run, message["job"], message["command"], message["arguments"])
        )
        self._send_command("chirp_reply", run, id=message["id"], reply=list(reply))
