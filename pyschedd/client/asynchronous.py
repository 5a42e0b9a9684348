"""The client for trio programs."""

import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Concatenate, Self

import trio

from pyschedd.client import operations
from pyschedd.client.connection_state import RECEIVE_BYTES, ClientOperation, ClientState, Reply, Request
from pyschedd.common.errors import NoDaemonError
from pyschedd.common.pool_paths import ShortSocketPath


def _make_async_method[**P, T](
    operation: Callable[Concatenate[ClientState, P], ClientOperation[T]],
) -> Callable[Concatenate[AsyncClient, P], Awaitable[T]]:
    async def call_operation(self: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run_operation(operation(self._state, *args, **kwargs))

    return operations.copy_name_and_doc(operation, call_operation)


class AsyncClient:
    """The asynchronous equivalent of `Client`. Tasks may share it; their calls are serialized."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self._state = ClientState(folder)
        self._stream: trio.SocketStream | None = None
        self._lock = trio.Lock()
        self.folder = self._state.directory

    request = _make_async_method(operations.request)
    new_cluster = _make_async_method(operations.new_cluster)
    submit_batches = _make_async_method(operations.submit_batches)
    submit = _make_async_method(operations.submit)
    query = _make_async_method(operations.query)
    history = _make_async_method(operations.history)
    attempts = _make_async_method(operations.attempts)
    hold = _make_async_method(operations.hold)
    release = _make_async_method(operations.release)
    remove = _make_async_method(operations.remove)
    suspend = _make_async_method(operations.suspend)
    resume = _make_async_method(operations.resume)
    vacate = _make_async_method(operations.vacate)
    edit = _make_async_method(operations.edit)
    wait = _make_async_method(operations.wait)

    @asynccontextmanager
    async def watch(
        self, jobs: operations.Jobs = None, *, constraint: str | None = None, attributes: Sequence[str] = ()
    ) -> AsyncIterator[JobChangeStream]:
        """`async with client.watch() as changes`: yield each job's current ad, then its ad after each
        change.
        """
        async with AsyncClient(self.folder) as client:
            reply = await client._send_request(
                Request("watch", operations.build_watch_fields(jobs, constraint, attributes))
            )
            while not reply.parts:  # From the first part on, no change is missed.
                await client._receive_reply(reply)
            yield JobChangeStream(client, reply)

    def close(self) -> None:
        if self._stream:
            self._stream.socket.close()
            self._stream = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    async def _run_operation[T](self, operation: ClientOperation[T]) -> T:
        async with self._lock:
            try:
                reply = await self._send_request(next(operation))
                while True:
                    if reply.is_complete:
                        reply = await self._send_request(operation.send(reply))
                    else:
                        await self._receive_reply(reply)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            except BaseException:
                self.close()
                raise

    async def _send_request(self, request: Request) -> Reply:
        if self._stream:
            try:
                return await self._write_request(request)
            except NoDaemonError:
                self.close()  # The previous daemon is gone, and never received the complete request.
        self._stream = trio.SocketStream(trio.socket.socket(socket.AF_UNIX))
        self._state.reset_decoder()
        try:
            with ShortSocketPath(self._state.socket_path) as address:
                await self._stream.socket.connect(address)
        except OSError as error:
            raise self._state.make_connect_error(error) from None
        return await self._write_request(request)

    async def _write_request(self, request: Request) -> Reply:
        assert self._stream
        reply = Reply(request)
        with suppress(trio.BrokenResourceError):
            await self._stream.send_all(request.data)
            return reply
        while True:  # This raises the error that the daemon sent before disconnecting, if any.
            await self._receive_reply(reply)

    async def _receive_reply(self, reply: Reply) -> None:
        assert self._stream
        try:
            data = await self._stream.receive_some(RECEIVE_BYTES)
        except trio.BrokenResourceError:
            raise self._state.make_disconnect_error() from None
        self._state.process_data(data, reply)


class JobChangeStream:
    """An infinite asynchronous iterator of job ads."""

    def __init__(self, client: AsyncClient, reply: Reply) -> None:
        self._client = client
        self._reply = reply
        self._pending_ads: list[dict[str, Any]] = []

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> dict[str, Any]:
        while not self._pending_ads:
            if not self._reply.parts:
                await self._client._receive_reply(self._reply)
            ads = [ad for part in self._reply.take_parts() for ad in operations.decode_ads(part)]
            self._pending_ads = ads[::-1]
        return self._pending_ads.pop()
