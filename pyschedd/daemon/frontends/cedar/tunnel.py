"""pyschedd's own CEDAR command, which tunnels the native protocol for clients on other hosts."""

import trio

from pyschedd.daemon.frontends.cedar.command_types import AccessLevel, Command, CommandContext
from pyschedd.daemon.frontends.native import listener
from pyschedd.daemon.frontends.native.connection import Connection
from pyschedd.daemon.frontends.native.session import Session
from pyschedd.network.cedar_channel import Channel
from pyschedd_protocol.cedar.constants import NATIVE


class _TunnelStream:
    """The subset of the stream interface that a native connection uses."""

    def __init__(self, channel: Channel) -> None:
        self.socket = channel.stream.socket
        self._channel = channel

    async def receive_some(self, max_bytes: int) -> bytes:
        try:
            return (await self._channel.receive()).read_remaining()
        except trio.BrokenResourceError:
            return b""

    async def send_all(self, data: bytearray) -> None:
        self._channel.send_encoded(bytes(data))
        await self._channel.flush()
        await trio.lowlevel.checkpoint()


async def handle_native_tunnel(context: CommandContext) -> None:
    await listener.serve_requests(
        Session(context.schedd, Connection(_TunnelStream(context.channel)), context.caller, context.peer)
    )


COMMANDS = {NATIVE: Command(handle_native_tunnel, AccessLevel.READ)}
