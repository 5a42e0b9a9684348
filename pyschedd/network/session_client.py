"""Starts commands on other daemons from the event loop, in security sessions that already exist."""

import os
import socket
from base64 import b64encode
from typing import NamedTuple

import trio

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import parse_literal_lines
from pyschedd.common.condor_version import CONDOR_VERSION
from pyschedd.common.errors import PyscheddError
from pyschedd.network.addresses import Address
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.cedar_client import build_shared_port_request
from pyschedd_protocol.ad_frame import Ad
from pyschedd_protocol.cedar.constants import AUTHENTICATE
from pyschedd_protocol.cedar.packets import PacketCodec
from pyschedd_protocol.native import ProtocolError

MAX_MESSAGE_BYTES = 1 << 22
_KEEPALIVE_OPTIONS = {socket.TCP_KEEPIDLE: 60, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 6}

# The exceptions that communication with another daemon can raise. A malformed host name raises UnicodeError.
NETWORK_ERRORS = (
    OSError,
    UnicodeError,
    trio.BrokenResourceError,
    trio.TooSlowError,
    ProtocolError,
    PyscheddError,
)


class Session(NamedTuple):
    name: str
    key: bytes


def format_network_error(error: BaseException) -> str:
    return str(error) or (
        "it did not answer" if isinstance(error, trio.TooSlowError) else "it closed the connection"
    )


async def resume_session(
    stream: trio.SocketStream, address: Address, session: Session, command: int
) -> Channel | None:
    """Start `command` on `stream`, which leads to `address`. Return None if the daemon rejects `session`."""
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for option, value in _KEEPALIVE_OPTIONS.items():
        stream.setsockopt(socket.IPPROTO_TCP, option, value)
    channel = Channel(stream, MAX_MESSAGE_BYTES)
    if address.shared_port_id:
        channel.send(*build_shared_port_request(address))
        channel.codec = PacketCodec(MAX_MESSAGE_BYTES)
    options: Ad = {"Command": command, "UseSession": "YES", "Sid": session.name, "ResumeResponse": True}
    nonce = b64encode(os.urandom(33)).decode()
    channel.send(
        AUTHENTICATE, options | {"RemoteVersion": CONDOR_VERSION, "CryptoMethods": "AES", "Nonce": nonce}
    )
    reply = to_lowercase_keys(parse_literal_lines((await channel.receive()).read_ad_lines()))
    if reply.get("returncode") != "AUTHORIZED":
        return None
    channel.codec.enable_encryption(session.key)
    return channel
