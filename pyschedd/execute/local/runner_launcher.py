"""Starts a runner, or connects to one that an earlier daemon started."""

import os
import socket
import sys
from collections.abc import Mapping
from typing import BinaryIO

import msgpack
import regex
import trio

import pyschedd_protocol
from pyschedd.common.pool_paths import PACKAGE_DIRECTORY, ShortSocketPath
from pyschedd.execute.local import orphan_cleanup
from pyschedd.execute.local.message_socket import RECEIVE_BYTES, Message
from pyschedd_protocol.native import Decoder

_BOOTSTRAP = (
    "import os, sys; sys.path += sys.argv[2:]; sys.set_lazy_imports('all'); "
    "from pyschedd.execute.runner import main; "
    f"main(sys.argv[1], os.environ['{orphan_cleanup.TOKEN_VARIABLE}'])"
)
_INHERITED_VARIABLES = ("LD_LIBRARY_PATH",)


class RunnerConnection:
    """The daemon's connection to a runner."""

    def __init__(self, connection: socket.socket) -> None:
        self.stream = trio.SocketStream(trio.socket.from_stdlib_socket(connection))
        self._decoder = Decoder()

    async def receive_message(self) -> Message | None:
        """Return the next message, or None if the runner has closed the connection."""
        while (message := self._decoder.read_message()) is None:
            try:
                data = await self.stream.receive_some(RECEIVE_BYTES)
            except trio.BrokenResourceError:
                return None
            if not data:
                return None
            self._decoder.feed(data)
        return message


def get_socket_path(directory: str) -> str:
    """Return the socket path of a runner that the daemon started in `directory`."""
    return f"{directory}/{orphan_cleanup.SOCKET_NAME}"


def connect_to_runner(path: str) -> RunnerConnection | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with ShortSocketPath(path) as address:
            connection.connect(address)
    except FileNotFoundError, ConnectionError:
        connection.close()
        return None
    return RunnerConnection(connection)


async def launch_runner(
    directory: str, environ: Mapping[str, str], token: str
) -> tuple[trio.Process, RunnerConnection]:
    """Start a runner, creating its socket first so that there is no need to wait for it. Raises OSError."""
    orphan_cleanup.remove_runner_files(directory)  # A killed runner may have left its socket.
    orphan_cleanup.write_token(directory, token)
    packages = [PACKAGE_DIRECTORY, *(module.__path__[0] for module in (pyschedd_protocol, msgpack, regex))]
    path = dict.fromkeys(map(os.path.dirname, packages))
    variables = {name: environ[name] for name in _INHERITED_VARIABLES if name in environ}
    with _create_listener(directory) as listener, _open_log(directory) as log:
        connection = connect_to_runner(get_socket_path(directory))
        assert connection is not None
        process = await trio.lowlevel.open_process(
            [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP, directory, *path],
            stdin=listener.fileno(),
            stdout=log,
            stderr=log,
            cwd="/",
            env={**variables, orphan_cleanup.TOKEN_VARIABLE: token},
            umask=0o022,
            start_new_session=True,
        )
    return process, connection


def _open_log(directory: str) -> BinaryIO:
    return open(
        os.open(f"{directory}/{orphan_cleanup.LOG_NAME}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab"
    )


def _create_listener(directory: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with ShortSocketPath(get_socket_path(directory)) as address:
        listener.bind(address)
        os.chmod(address, 0o600)
    listener.listen()
    return listener
