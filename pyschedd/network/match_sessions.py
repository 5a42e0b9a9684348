"""Security sessions for the daemons of a joined pool. Each is valid only for its own commands."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import parse_literal_lines
from pyschedd.network.cedar_channel import Channel
from pyschedd_protocol.cedar.constants import CCB_REVERSE_CONNECT
from pyschedd_protocol.cedar.serialization import Message
from pyschedd_protocol.native import ProtocolError

# The second argument is the command's first message.
type MatchSessionHandler = Callable[[Channel, Message], Awaitable[None]]


class MatchSession(NamedTuple):
    key: bytes
    handlers: Mapping[int, MatchSessionHandler]


MatchSessions = dict[str, MatchSession]  # by the session's id, or by a CCB connect id


async def accept_reverse_connection(sessions: MatchSessions, channel: Channel, message: Message) -> None:
    """Pass `channel` to the CCB request whose connect id is in `message`. Raises ProtocolError if none."""
    connect_id = to_lowercase_keys(parse_literal_lines(message.read_ad_lines())).get("claimid")
    session = sessions.get(str(connect_id))
    if not session or CCB_REVERSE_CONNECT not in session.handlers:
        raise ProtocolError("no CCB request is waiting for the connect id of this reverse connection")
    await session.handlers[CCB_REVERSE_CONNECT](channel, message)
