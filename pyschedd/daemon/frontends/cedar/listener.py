"""The TCP listener. The modules that serve a connection are imported at the first connection."""

import errno
import logging
import os
import resource
import socket
from contextlib import suppress
from functools import partial

import trio

from pyschedd.common.errors import PyscheddError
from pyschedd.daemon.frontends.cedar.connection import handle_connection
from pyschedd.daemon.frontends.cedar.frequent_clients import FrequentClients
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.network.addresses import (
    ALL_INTERFACES,
    NetworkConfig,
    format_host_port,
    is_loopback,
    read_schedd_address,
)
from pyschedd.network.match_sessions import MatchSessions
from pyschedd.settings.settings import Settings

logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 512  # of authenticated clients; further connections stay pending
MAX_PENDING_CONNECTIONS = 256  # and one for each match session, since all starters may connect at once
_GRACE_SECONDS = 1  # so that in a burst legitimate clients do not evict each other
_EXEMPT_TIMEOUT_SECONDS = 300  # a starter's own timeout for a transfer
_BACKLOG = 65535  # Linux reduces it to net.core.somaxconn. Python's SOMAXCONN may be only 128.
_KEEPALIVE_SECONDS = 300
_RESOURCE_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_ACCEPT_RETRY_SECONDS = 0.1
_MAX_DESCRIPTOR_RATIO = 0.9  # The rest is reserved for files, local clients and outgoing connections.


class _PendingConnections:
    """Connections not yet admitted.

    At the limit the oldest is closed, so idle connections cannot block others.
    """

    def __init__(self) -> None:
        self._connections: dict[trio.SocketStream, tuple[float, trio.CancelScope]] = {}
        self._capacity_waiters = trio.lowlevel.ParkingLot()
        self._exempt_session_ids: dict[trio.SocketStream, str] = {}
        self._exempt_streams: dict[str, trio.SocketStream] = {}  # by session id

    async def ensure_capacity(self, max_count: int) -> None:
        while len(self._connections) >= max_count:
            oldest, (accept_time, scope) = next(iter(self._connections.items()))
            with trio.move_on_at(accept_time + _GRACE_SECONDS):
                await self._capacity_waiters.park()
            if len(self._connections) >= max_count:
                scope.cancel()
                self.remove_connection(oldest)

    def add_connection(self, stream: trio.SocketStream) -> trio.CancelScope:
        """Return the scope that is cancelled to evict `stream`."""
        scope = trio.CancelScope()
        self._connections[stream] = trio.current_time(), scope
        return scope

    def exempt_connection(self, stream: trio.SocketStream, session_id: str) -> None:
        """Neither count nor evict `stream`, so that a burst of starters loses no transfer.

        Its client has not yet proved that it has the key, so this applies to one connection per `session_id`.
        """
        if session_id not in self._exempt_streams and stream in self._connections:
            self._connections[stream][1].relative_deadline = _EXEMPT_TIMEOUT_SECONDS
            self.remove_connection(stream)
            self._exempt_streams[session_id], self._exempt_session_ids[stream] = stream, session_id

    def remove_connection(self, stream: trio.SocketStream) -> None:
        if session_id := self._exempt_session_ids.pop(stream, None):
            del self._exempt_streams[session_id]
        if self._connections.pop(stream, None):
            self._capacity_waiters.unpark()


class TcpListener:
    """The CEDAR port. It is bound at construction, because the daemon's components need its address."""

    def __init__(self, settings: Settings) -> None:
        network = NetworkConfig(settings)
        self.is_exposed = not is_loopback(network.interface)
        self._socket = _bind_socket(network.interface, _get_candidate_ports(settings, network))
        self.port: int = self._socket.getsockname()[1]
        self.host = _get_public_host(network.interface, settings.get_text("FULL_HOSTNAME"))
        self.address = f"<{format_host_port(self.host, self.port)}?noUDP>"
        # A client may idle indefinitely, but keepalive detects an unreachable host. Connections inherit it.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS)
        # The next pool on a fixed port could not resume the sessions.
        self._frequent_clients = None if network.port else FrequentClients()
        self._listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._socket))
        self._connection_semaphore = trio.Semaphore(MAX_CONNECTIONS)
        self._pending_connections = _PendingConnections()

    async def serve_connections(self, schedd: Schedd, match_sessions: MatchSessions) -> None:
        """Accept clients. `trio.serve_listeners` would spend as much on closing each as a query costs."""
        async with trio.open_nursery() as nursery, self._listener:
            while True:
                await self._pending_connections.ensure_capacity(MAX_PENDING_CONNECTIONS + len(match_sessions))
                try:
                    stream = self._accept_nowait() or await self._listener.accept()
                except OSError as error:
                    if error.errno not in _RESOURCE_ERRORS:
                        raise
                    logger.error("cannot accept a connection, and will retry: %s", error.strerror)
                    await trio.sleep(_ACCEPT_RETRY_SECONDS)
                else:
                    scope = self._pending_connections.add_connection(stream)
                    nursery.start_soon(self._serve_connection, schedd, match_sessions, stream, scope)
                    await self._wait_for_free_descriptors(stream.socket.fileno())

    def _accept_nowait(self) -> trio.SocketStream | None:
        """Return a connection from the backlog, without a checkpoint.

        With thousands of runnable tasks, one connection per checkpoint lets the backlog overflow for minutes,
        and the kernel then resets connections. `SocketListener.accept` handles the errors.
        """
        try:
            return trio.SocketStream(trio.socket.from_stdlib_socket(self._socket.accept()[0]))
        except OSError:
            return None

    async def _wait_for_free_descriptors(self, descriptor: int) -> None:
        """Leave new connections in the backlog while few descriptors are free, or jobs would be held because
        their files cannot be opened. `descriptor` is the newest, and so was the lowest free one.
        """
        while descriptor >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] * _MAX_DESCRIPTOR_RATIO:
            await trio.sleep(_ACCEPT_RETRY_SECONDS)
            with suppress(OSError):
                os.close(descriptor := os.dup(self._listener.socket.fileno()))

    def close(self) -> None:
        self._listener.socket.close()

    async def _serve_connection(
        self,
        schedd: Schedd,
        match_sessions: MatchSessions,
        stream: trio.SocketStream,
        scope: trio.CancelScope,
    ) -> None:
        is_admitted = False

        async def admit_connection(is_counted: bool) -> None:
            nonlocal is_admitted
            if is_counted:
                try:
                    self._connection_semaphore.acquire_nowait()
                except trio.WouldBlock:
                    await self._connection_semaphore.acquire()
                is_admitted = True
            self._pending_connections.remove_connection(stream)

        try:
            await handle_connection(
                schedd,
                match_sessions,
                stream,
                scope,
                self.is_exposed,
                self._frequent_clients,
                admit_connection,
                partial(self._pending_connections.exempt_connection, stream),
            )
        except* trio.BrokenResourceError, ConnectionError, TimeoutError:
            pass
        except* Exception:  # An error affects only this connection.
            logger.exception("dropped a connection")
        finally:
            stream.socket.close()
            self._pending_connections.remove_connection(stream)
            if is_admitted:
                self._connection_semaphore.release()


def _get_candidate_ports(settings: Settings, network: NetworkConfig) -> list[int]:
    """Return the ports to try.

    Clients that outlive a restart use the previous port, and other hosts expect the collector's.
    """
    if network.port:
        return [network.port]
    previous_address = read_schedd_address(settings)
    serves_as_collector = not is_loopback(network.interface) and not network.get_remote_collectors(
        network.collector_port
    )
    return (
        [network.collector_port] * serves_as_collector
        + ([previous_address.port] if previous_address else [])
        + [0]
    )


def _bind_socket(interface: str, ports: list[int]) -> socket.socket:
    family = socket.AF_INET6 if ":" in interface else socket.AF_INET
    try:
        return socket.create_server((interface, ports[0]), family=family, backlog=_BACKLOG)
    except OSError as error:
        if ports[1:] and error.errno in (errno.EADDRINUSE, errno.EACCES):
            return _bind_socket(interface, ports[1:])
        address = format_host_port(interface, ports[0])
        reason = str(error.strerror).partition(" (while")[0]
        raise PyscheddError(
            f"cannot listen on {address} (NETWORK_INTERFACE, PYSCHEDD_PORT): {reason}"
        ) from None


def _get_public_host(interface: str, name: str) -> str:
    """Return the IP address to advertise for `interface`."""
    if interface not in (ALL_INTERFACES, "::"):
        return interface
    try:
        host = socket.gethostbyname(name)
    except OSError as error:
        raise PyscheddError(f"{name} has no address ({error}); give one in NETWORK_INTERFACE") from None
    if is_loopback(host):
        logger.warning("%s is %s, which other hosts cannot connect to; set NETWORK_INTERFACE", name, host)
    return host
