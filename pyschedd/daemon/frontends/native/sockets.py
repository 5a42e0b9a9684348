"""The socket on which the daemon listens."""

import os
import socket
import stat

import trio

from pyschedd.common.errors import PyscheddError
from pyschedd.common.pool_paths import ShortSocketPath
from pyschedd.daemon import systemd
from pyschedd.daemon.service import user_access
from pyschedd.settings.settings import Settings


def open_listener(path: str, settings: Settings) -> trio.SocketListener:
    is_shared = settings.get_boolean(user_access.MULTI_USER_KNOB)
    if is_shared:
        # Users need the socket, the commands and their scratch directories. Other files have private modes.
        directory = os.path.dirname(path)
        os.chmod(directory, stat.S_IMODE(os.stat(directory).st_mode) | 0o055)
    if systemd.has_passed_socket(settings.configuration.environ):
        server_socket = _get_activation_socket(path)
    else:
        server_socket = _bind_socket(path, 0o666 if is_shared else 0o600)
    return trio.SocketListener(trio.socket.from_stdlib_socket(server_socket))


def _get_activation_socket(path: str) -> socket.socket:
    """Return a duplicate of systemd's socket.

    The original stays open across a restart, so clients wait instead of failing.
    """
    server_socket = socket.socket(fileno=os.dup(systemd.LISTEN_FDS_START))
    name = server_socket.getsockname()
    if not isinstance(name, str) or os.path.realpath(name) != os.path.realpath(path):
        server_socket.close()
        raise PyscheddError(f"the socket unit listens on {name}, but this pool's clients look for {path}")
    return server_socket


def _bind_socket(path: str, mode: int) -> socket.socket:
    """Bind a socket at `path`. The caller holds the pool's lock, so an existing socket is stale."""
    if os.path.lexists(path):
        os.unlink(path)
    server_socket = socket.socket(socket.AF_UNIX)
    with ShortSocketPath(path) as address:
        server_socket.bind(address)
    os.chmod(path, mode)
    server_socket.listen(socket.SOMAXCONN)
    return server_socket
