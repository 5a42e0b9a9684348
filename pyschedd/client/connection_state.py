"""The request and reply state of one connection, without I/O."""

from __future__ import annotations

__lazy_modules__ = ["pyschedd.settings.settings_cache", "pyschedd.submit.rule_cache"]

import os
from collections.abc import Generator, Mapping
from typing import Any

from pyschedd.client.pool_lookup import build_pool_environment, find_pool_directory
from pyschedd.common import pool_paths
from pyschedd.common.errors import NoDaemonError, PyscheddError, RefusedError
from pyschedd.settings.settings_cache import SettingsCache
from pyschedd.submit.rule_cache import RuleCache
from pyschedd_protocol import native

type Message = dict[str, Any]
# An operation yields requests, receives the reply to each, and returns its result.
type ClientOperation[T] = Generator[Request, Reply, T]

RECEIVE_BYTES = 1 << 18


class Request:
    __slots__ = ("data", "expects_reply")

    def __init__(self, op: str, fields: Mapping[str, Any], preceding_data: bytes = b"") -> None:
        """`preceding_data` is sent first: encoded requests that have no reply."""
        self.data = preceding_data + native.encode({"version": native.VERSION, "op": op, **fields})
        self.expects_reply = op != "stage"


class Reply:
    """The received parts that have not been consumed and, once complete, the result."""

    __slots__ = ("is_complete", "parts", "result")

    def __init__(self, request: Request) -> None:
        self.parts: list[Any] = []
        self.result: Message = {}
        self.is_complete = not request.expects_reply

    def take_parts(self) -> list[Any]:
        parts, self.parts = self.parts, []
        return parts


class ClientState:
    """Locates the pool, and decodes received bytes into replies or errors."""

    def __init__(self, directory: str | os.PathLike[str] | None) -> None:
        self.environ: Mapping[str, str] = os.environ
        if directory is None:
            self.directory = find_pool_directory(os.environ)
        else:
            self.directory = os.path.abspath(directory)
            self.environ = build_pool_environment(self.directory, os.environ)
        self.socket_path = f"{self.directory}/{pool_paths.SOCKET_NAME}"
        self.settings_cache: SettingsCache | None = None  # set by the first submission
        self.rule_cache: RuleCache | None = None  # likewise
        self._decoder = native.Decoder()

    def reset_decoder(self) -> None:
        self._decoder = native.Decoder()

    def process_data(self, data: bytes, reply: Reply) -> None:
        if not data:
            raise self.make_disconnect_error()
        self._decoder.feed(data)
        while (message := self._read_message()) is not None:
            if "part" in message:
                reply.parts.append(message["part"])
                continue
            reply.is_complete = True
            if "error" in message:
                raise RefusedError(message["error"], message["message"], **message["details"])
            reply.result = message["result"]

    def _read_message(self) -> Message | None:
        try:
            return self._decoder.read_message()
        except native.ProtocolError as error:
            raise PyscheddError(f"the daemon's reply cannot be read: {error}") from None

    def make_connect_error(self, error: OSError) -> NoDaemonError:
        if isinstance(error, PermissionError):
            return NoDaemonError(f"the pool in {self.directory} belongs to another user")
        if self.directory == pool_paths.SYSTEM_POOL_DIRECTORY:
            start_command = "systemctl start pyschedd"
        elif self.directory == pool_paths.get_default_directory(os.environ):
            start_command = "pyschedd start"
        else:
            start_command = f"pyschedd start --dir {self.directory}"
        return NoDaemonError(
            f"no pyschedd daemon is running in {self.directory}. Start one with: {start_command}"
        )

    def make_disconnect_error(self) -> NoDaemonError:
        return NoDaemonError(
            f"the daemon in {self.directory} disconnected before it replied. "
            "The request was applied either completely or not at all."
        )
