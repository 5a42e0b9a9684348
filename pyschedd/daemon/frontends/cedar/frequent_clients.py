"""Detects client processes that connect again and again, as the bindings do for each call.

A resumed session saves such a client two round trips and a key generation at each connection, but needs
encryption, which would only slow a command that connects once or twice.
"""

from collections import Counter

from pyschedd_protocol.ad_frame import Cell

# A client fails one call if it resumes a session with another pool on the same port, so sessions are short.
SESSION_SECONDS = 2
_MIN_CONNECTIONS = 4
_MAX_CLIENTS = 1000


class FrequentClients:
    def __init__(self) -> None:
        self._connection_counts: Counter[int] = Counter()  # by process id

    def record_connection(self, client_options: dict[str, Cell]) -> bool:
        """Count a connection with `client_options`, and return whether its process should get a session."""
        pid = client_options.get("serverpid")
        if type(pid) is not int or "authenticationnew" not in client_options:  # Older clients cannot resume.
            return False
        if len(self._connection_counts) >= _MAX_CLIENTS:
            self._connection_counts.clear()
        self._connection_counts[pid] += 1
        return self._connection_counts[pid] >= _MIN_CONNECTIONS
