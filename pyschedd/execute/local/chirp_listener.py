"""Accepts and authenticates Chirp connections. Any local user can connect, so that costs no thread."""

import contextlib
import hmac
import select
import socket
import time
from collections.abc import Iterator

from pyschedd_protocol import chirp

MAX_UNAUTHENTICATED_CONNECTIONS = 128
AUTHENTICATION_TIMEOUT = 10
_MAX_COOKIE_LINE_BYTES = 128


class ChirpListener:
    """Authenticates the clients of the socket `listener`, whose first line must have `cookie`."""

    def __init__(self, listener: socket.socket, cookie: str, timeout: float = AUTHENTICATION_TIMEOUT) -> None:
        self._listener, self._timeout = listener, timeout
        self._expected_line = f"cookie {cookie}".encode()
        self._poller = select.poll()
        self._poller.register(listener, select.POLLIN)
        # By descriptor, oldest first: each connection, its deadline, and the bytes that it has sent
        self._pending: dict[int, tuple[socket.socket, float, bytearray]] = {}

    def iter_connections(self) -> Iterator[socket.socket]:
        """Yield each connection that sends the cookie. Raise OSError when the listener is shut down."""
        try:
            while True:
                deadline = self._close_excess_connections()
                timeout = None if deadline is None else max(deadline - time.monotonic(), 0) * 1000
                for descriptor, _ in self._poller.poll(timeout):
                    if descriptor not in self._pending:
                        self._accept_connection()
                    elif connection := self._read_cookie(descriptor):
                        yield connection
        finally:
            for descriptor in list(self._pending):
                self._remove_pending(descriptor).close()

    def _accept_connection(self) -> None:
        connection, _ = self._listener.accept()
        self._pending[connection.fileno()] = connection, time.monotonic() + self._timeout, bytearray()
        self._poller.register(connection, select.POLLIN)

    def _close_excess_connections(self) -> float | None:
        """Close the expired connections, and the oldest beyond the limit. Return the next deadline."""
        for descriptor, (_, deadline, _) in list(self._pending.items()):
            if len(self._pending) <= MAX_UNAUTHENTICATED_CONNECTIONS and time.monotonic() < deadline:
                return deadline
            self._remove_pending(descriptor).close()
        return None

    def _read_cookie(self, descriptor: int) -> socket.socket | None:
        """Read from the connection with `descriptor`, and return it once it has authenticated."""
        connection, _, line = self._pending[descriptor]
        with contextlib.suppress(OSError):
            # A request may follow the cookie, and must stay in the socket.
            data = connection.recv(_MAX_COOKIE_LINE_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            line += connection.recv(data.find(b"\n") + 1 or len(data))
            if data and not line.endswith(b"\n") and len(line) < _MAX_COOKIE_LINE_BYTES:
                return None
            if hmac.compare_digest(line.strip(), self._expected_line):
                return self._remove_pending(descriptor)
            connection.sendall(b"%d\n" % chirp.NOT_AUTHENTICATED)
        self._remove_pending(descriptor).close()
        return None

    def _remove_pending(self, descriptor: int) -> socket.socket:
        self._poller.unregister(descriptor)
        return self._pending.pop(descriptor)[0]
