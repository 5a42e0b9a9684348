"""The blocking client, for synchronous code and for our own commands."""

from __future__ import annotations

import _socket  # the socket module would add a quarter to every command's start-up
import _thread
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Concatenate, Self

from pyschedd.client import operations
from pyschedd.client.connection_state import (
    RECEIVE_BYTES,
    ClientOperation,
    ClientState,
    Message,
    Reply,
    Request,
)
from pyschedd.common.errors import NoDaemonError
from pyschedd.common.pool_paths import ShortSocketPath


def _make_blocking_method[**P, T](
    operation: Callable[Concatenate[ClientState, P], ClientOperation[T]],
) -> Callable[Concatenate[Client, P], T]:
    def call_operation(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run_operation(operation(self._state, *args, **kwargs))

    return operations.copy_name_and_doc(operation, call_operation)


class Client:
    """A connection to the pool in the directory `folder`, or by default to the pool that the environment
    selects.

    It connects on first use, and reconnects after the daemon restarts. It is thread-safe.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self._state = ClientState(folder)
        self._socket: _socket.socket | None = None
        self._lock = _thread.RLock()
        self.folder = self._state.directory

    request = _make_blocking_method(operations.request)
    new_cluster = _make_blocking_method(operations.new_cluster)
    submit_batches = _make_blocking_method(operations.submit_batches)
    submit = _make_blocking_method(operations.submit)
    query = _make_blocking_method(operations.query)
    history = _make_blocking_method(operations.history)
    attempts = _make_blocking_method(operations.attempts)
    hold = _make_blocking_method(operations.hold)
    release = _make_blocking_method(operations.release)
    remove = _make_blocking_method(operations.remove)
    suspend = _make_blocking_method(operations.suspend)
    resume = _make_blocking_method(operations.resume)
    vacate = _make_blocking_method(operations.vacate)
    edit = _make_blocking_method(operations.edit)
    wait = _make_blocking_method(operations.wait)

    def stream(self, op: str, **fields: Any) -> ReplyStream:
        """Make any protocol request on a separate connection, and return an iterable of the reply's parts."""
        return ReplyStream(self.clone(), Request(op, fields))

    def clone(self) -> Client:
        """Return a new client for the same daemon."""
        return Client(self.folder)

    def watch(
        self, jobs: operations.Jobs = None, *, constraint: str | None = None, attributes: Sequence[str] = ()
    ) -> Iterator[dict[str, Any]]:
        """Yield each job's current ad, and then its ad after each change, indefinitely."""
        for part in self.stream("watch", **operations.build_watch_fields(jobs, constraint, attributes)):
            yield from operations.decode_ads(part)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run_operation[T](self, operation: ClientOperation[T]) -> T:
        with self._lock:
            try:
                request = next(operation)
                while True:
                    reply = self._send_request(request)
                    while not reply.is_complete:
                        self._receive_reply(reply)
                    request = operation.send(reply)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            except BaseException:
                # The daemon then discards staged jobs, and no late reply is mistaken for the next one.
                self.close()
                raise

    def _send_request(self, request: Request) -> Reply:
        if self._socket:
            try:
                return self._write_request(request)
            except NoDaemonError:
                self.close()  # The previous daemon is gone, and never received the complete request.
        self._socket = _socket.socket(_socket.AF_UNIX)
        self._state.reset_decoder()
        try:
            with ShortSocketPath(self._state.socket_path) as address:
                self._socket.connect(address)
        except OSError as error:
            raise self._state.make_connect_error(error) from None
        return self._write_request(request)

    def _write_request(self, request: Request) -> Reply:
        assert self._socket
        reply = Reply(request)
        try:
            self._socket.sendall(request.data, _socket.MSG_NOSIGNAL)
            return reply
        except ConnectionError:
            pass
        while True:  # This raises the error that the daemon sent before disconnecting, if any.
            self._receive_reply(reply)

    def _receive_reply(self, reply: Reply) -> None:
        assert self._socket
        try:
            data = self._socket.recv(RECEIVE_BYTES)
        except ConnectionError:
            raise self._state.make_disconnect_error() from None
        self._state.process_data(data, reply)


class ReplyStream:
    """An iterable of the parts of a reply. After the last part, `result` holds the result."""

    def __init__(self, client: Client, request: Request) -> None:
        self._client = client
        self._request = request
        self.result: Message = {}

    def __iter__(self) -> Iterator[Any]:
        with self._client as client:
            reply = client._send_request(self._request)
            while not reply.is_complete:
                client._receive_reply(reply)
                yield from reply.take_parts()
        self.result = reply.result
