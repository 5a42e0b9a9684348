"""Connects to daemons directly, or through HTCondor's Connection Broker (CCB).

A daemon behind a firewall keeps a connection to each of its brokers. We send a broker our address and a
random connect id. The daemon then connects to our port and presents that id, and from there on the roles are
as if we had connected to it.
"""

import os
import random
import secrets
from collections import defaultdict

import trio

from pyschedd.common.errors import NoDaemonError
from pyschedd.network.addresses import Address
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.cedar_client import TIMEOUT_SECONDS, start_command
from pyschedd.network.match_sessions import MatchSession, MatchSessions
from pyschedd.network.session_client import NETWORK_ERRORS, Session, format_network_error, resume_session
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Ad
from pyschedd_protocol.cedar.constants import CCB_REQUEST, CCB_REVERSE_CONNECT, SECURITY_QUERY
from pyschedd_protocol.cedar.serialization import Message

_NEXT_BROKER_DELAY_SECONDS = 1  # after which a request goes to another broker as well
_MAX_REQUESTS_PER_BROKER = 64  # at a time, since each holds a descriptor here and on the broker


class _Broker:
    """The state of one broker. Its requests share a session, which saves authenticating each."""

    def __init__(self) -> None:
        self.request_limiter = trio.CapacityLimiter(_MAX_REQUESTS_PER_BROKER)
        self._session: Session | None = None
        self._session_lock = trio.Lock()

    async def send_request(self, address: Address, request: Ad, settings: Settings) -> None:
        """Send `request` to the broker at `address`, and wait until its target says that it has connected."""
        for _ in range(2):  # The session may have expired, or the broker restarted.
            session = await self._get_session(address, settings)
            async with await trio.open_tcp_stream(address.host, address.port) as stream:
                if channel := await resume_session(stream, address, session, CCB_REQUEST):
                    channel.send(request)
                    if (reply := await channel.receive_ad()).get("result") is not True:
                        raise NoDaemonError(str(reply.get("errorstring")))
                    return
            if self._session is session:
                self._session = None
        raise NoDaemonError("it rejects the security session")

    async def _get_session(self, address: Address, settings: Settings) -> Session:
        async with self._session_lock:
            self._session = self._session or await trio.to_thread.run_sync(
                _create_session, address, settings, abandon_on_cancel=True
            )
            return self._session


def _create_session(broker: Address, settings: Settings) -> Session:
    with start_command(broker, SECURITY_QUERY, settings, queried_command=CCB_REQUEST) as connection:
        connection.receive()
        return Session(str(connection.session.get("sid")), connection.session_key)


class _ReverseConnection:
    """The outcome of one attempt to connect through brokers: `stream`, or an entry of `errors` for each."""

    def __init__(self) -> None:
        self.stream: trio.SocketStream | None = None
        self.errors: dict[str, str] = {}
        self.scope = trio.CancelScope(relative_deadline=TIMEOUT_SECONDS)

    async def accept_channel(self, channel: Channel, _message: Message) -> None:
        """Take the socket of `channel` from the listener, unless another broker's request came first."""
        if not self.scope.cancel_called:
            self.stream = trio.SocketStream(trio.socket.socket(fileno=channel.stream.socket.detach()))
            self.scope.cancel()


class Connector:
    """Opens connections for the daemon that listens at `return_address` and serves `match_sessions`."""

    settings: Settings  # set by the executor, at each reconfiguration

    def __init__(self, return_address: str, match_sessions: MatchSessions) -> None:
        self.return_address, self._match_sessions = return_address, match_sessions
        self._brokers: defaultdict[tuple[str, str], _Broker] = defaultdict(_Broker)
        self._pacing_lock = trio.Lock()

    async def open_stream(self, address: Address) -> trio.SocketStream:
        """Connect to the daemon at `address`, within TIMEOUT_SECONDS. Raises one of NETWORK_ERRORS."""
        # One connection starts per event loop iteration. Thousands at once, as after a restart, would make
        # each iteration take seconds, and time out together. An unresponsive peer delays no other.
        async with self._pacing_lock:
            pass
        if address.ccb_contacts:
            return await self._request_reverse_connection(address)
        with trio.fail_after(TIMEOUT_SECONDS):
            return await trio.open_tcp_stream(address.host, address.port)

    async def _request_reverse_connection(self, address: Address) -> trio.SocketStream:
        connect_id, attempt = secrets.token_hex(20), _ReverseConnection()
        # The connect id alone admits the connection, so nobody needs the key.
        handlers = {CCB_REVERSE_CONNECT: attempt.accept_channel}
        self._match_sessions[connect_id] = MatchSession(os.urandom(32), handlers)
        try:
            with attempt.scope:
                async with trio.open_nursery() as nursery:
                    for contact in random.sample(address.ccb_contacts, len(address.ccb_contacts)):
                        has_failed = trio.Event()
                        nursery.start_soon(self._ask_broker, contact, connect_id, attempt, has_failed)
                        with trio.move_on_after(_NEXT_BROKER_DELAY_SECONDS):
                            await has_failed.wait()
        except BaseException:
            if attempt.stream:
                attempt.stream.socket.close()
            raise
        finally:
            del self._match_sessions[connect_id]
        if not attempt.stream:
            causes = "; ".join(f"broker {name}: {cause}" for name, cause in attempt.errors.items())
            raise NoDaemonError(f"cannot reach {address} through CCB: {causes.replace(connect_id, '...')}")
        return attempt.stream

    async def _ask_broker(
        self, contact: str, connect_id: str, attempt: _ReverseConnection, has_failed: trio.Event
    ) -> None:
        """Request `attempt` from the broker of `contact`, which is ADDRESS#CCBID. Return only on failure."""
        broker_name, _, ccb_id = contact.partition("#")
        request: Ad = {
            "CCBID": ccb_id,
            "ClaimId": connect_id,
            "MyAddress": self.return_address,
            "Name": f"pyschedd {self.return_address}",
        }
        try:
            address = Address(broker_name).select_route(self.settings)
            broker, broker_name = self._brokers[str(address), address.shared_port_id], str(address)
            attempt.errors[broker_name] = (
                f"no connection to {self.return_address} in {TIMEOUT_SECONDS} seconds"
            )
            async with broker.request_limiter:
                await broker.send_request(address, request, self.settings)
            await trio.sleep_forever()
        except NETWORK_ERRORS as error:
            attempt.errors[broker_name] = format_network_error(error)
            has_failed.set()
