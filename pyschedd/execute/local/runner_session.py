"""The daemon's state for one runner: its connection, its runs and the commands that it has yet to get."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress

import trio

from pyschedd.execute.local import orphan_cleanup, runner_launcher
from pyschedd.execute.local.message_socket import Message
from pyschedd.execute.local.runner_launcher import RunnerConnection
from pyschedd_protocol.native import encode

_MAX_DELAYED_COMMANDS = 32


class RunnerSession:
    """Commands are queued until `exchange_messages` runs, so a session may precede its runner."""

    def __init__(self) -> None:
        self.directory = ""  # has the runner's token file; empty until a runner is assigned
        self.token = ""
        self.connection: RunnerConnection | None = None
        self.runs: set[int] = set()  # until forgotten
        self.is_draining = False
        self.is_blocked = False  # It has sent no command, and waits until a usable runner can start.
        self.disconnected = trio.Event()
        self.outbox: list[tuple[int | None, bytes]] = []  # the run, and the encoded command
        self._has_commands = trio.Event()
        self._process: trio.Process | None = None

    def send_command(self, command: Message) -> None:
        self.outbox.append((command.get("run"), encode(command)))
        self._has_commands.set()

    def forget_run(self, run: int) -> None:
        """While other runs remain, the command is sent with the next one, so that the runner wakes once."""
        self.runs.discard(run)
        if self.connection:
            self.outbox.append((run, encode({"op": "forget", "run": run})))
            if not self.runs or len(self.outbox) >= _MAX_DELAYED_COMMANDS:
                self._has_commands.set()
            self.shut_down_if_drained()

    def discard_commands(self, run: int) -> None:
        self.outbox = [entry for entry in self.outbox if entry[0] != run]

    async def wait_for_commands(self) -> None:
        while not self.outbox:
            self._has_commands = trio.Event()
            await self._has_commands.wait()

    def shut_down_if_drained(self) -> None:
        if self.is_draining and not self.runs:
            self.send_command({"op": "retire"})

    async def connect_runner(self, directory: str, socket_path: str, execute: str) -> Message | None:
        """Return the hello message of the runner at `socket_path`, or None if none answers.

        A runner whose token is not the one in `directory` is new, so its predecessor is cleaned up.
        """
        if not (hello := await self._receive_hello(runner_launcher.connect_to_runner(socket_path))):
            return None
        self.directory, self.token = directory, hello["token"]
        if self.token != (previous_token := orphan_cleanup.read_token(directory)):
            await trio.to_thread.run_sync(orphan_cleanup.clean_up_runner, directory, execute, previous_token)
            orphan_cleanup.write_token(directory, self.token)
        return hello

    async def spawn_runner(self, directory: str, environ: Mapping[str, str]) -> Message | None:
        """Start a runner in `directory`. Return its hello message, or None if it exits. Raises OSError."""
        self.directory, self.token = directory, secrets.token_hex(8)
        self._process, connection = await runner_launcher.launch_runner(directory, environ, self.token)
        return await self._receive_hello(connection)

    async def exchange_messages(self, receive_report: Callable[[Message], None]) -> None:
        """Send commands and pass reports to `receive_report`, until the runner closes the connection."""
        if not (connection := self.connection):
            return
        async with connection.stream, trio.open_nursery() as nursery:
            nursery.start_soon(self._flush_outbox, connection.stream)
            while message := await connection.receive_message():
                receive_report(message)
            nursery.cancel_scope.cancel()

    async def release_runner(self, execute: str) -> None:
        """Shut down the runner, which has received no command. The queued commands stay for the next one."""
        connection, self.connection = self.connection, None
        assert connection is not None
        async with connection.stream:
            with suppress(trio.BrokenResourceError):
                await connection.stream.send_all(encode({"op": "retire"}))
            while await connection.receive_message():
                pass
        await self.clean_up(execute)
        self.directory, self._process = "", None

    async def clean_up(self, execute: str) -> None:
        """Kill the runner's remaining processes, and remove its scratch directories from `execute`."""
        if self.directory:
            await trio.to_thread.run_sync(orphan_cleanup.clean_up_runner, self.directory, execute, self.token)
        if self._process:
            await self._process.wait()

    async def _receive_hello(self, connection: RunnerConnection | None) -> Message | None:
        if connection is None:
            return None
        if hello := await connection.receive_message():
            self.connection = connection
        else:
            await connection.stream.aclose()
        return hello

    async def _flush_outbox(self, stream: trio.SocketStream) -> None:
        while True:
            await self.wait_for_commands()
            data = b"".join(command for _, command in self.outbox)
            self.outbox.clear()
            try:
                await stream.send_all(data)
            except trio.BrokenResourceError:
                return
