"""The listener and the connector, when thousands of starters need them at once."""

import os
import resource
import socket
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing

import pytest
import trio
import trio.testing

from pyschedd.daemon.frontends.cedar import listener
from pyschedd.network.addresses import Address
from pyschedd.network.ccb_client import Connector
from pyschedd.network.match_sessions import MatchSession
from pyschedd.network.session_client import Session, resume_session
from pyschedd.settings.loader import from_text

COMMAND, KEY = 61001, bytes(32)


async def echo_integer(channel, message):
    channel.send(message.read_integer())


@pytest.fixture
def serve_sessions(tmp_path):
    """`async with serve_sessions(NAMES) as open_channel`. A channel has named its session, and no more."""

    @asynccontextmanager
    async def serve(names):
        sessions = dict.fromkeys(names, MatchSession(KEY, {COMMAND: echo_integer}))
        with closing(listener.TcpListener(from_text(f"LOCAL_DIR = {tmp_path}"))) as tcp_listener:
            async with trio.open_nursery() as nursery, AsyncExitStack() as stack:
                nursery.start_soon(tcp_listener.serve_connections, None, sessions)
                address = Address(tcp_listener.address)

                async def open_channel(name):
                    stream = await trio.open_tcp_stream(address.host, address.port)
                    await stack.enter_async_context(stream)
                    return await resume_session(stream, address, Session(name, KEY), COMMAND)

                yield open_channel
                nursery.cancel_scope.cancel()

    return serve


async def is_served(channel):
    channel.send(7)
    return (await channel.receive()).read_integer() == 7


async def test_one_pending_connection_per_session_is_never_evicted(serve_sessions, monkeypatch):
    monkeypatch.setattr(listener, "MAX_PENDING_CONNECTIONS", 2)
    monkeypatch.setattr(listener, "_GRACE_SECONDS", 0.5)
    async with serve_sessions("abcd") as open_channel:
        channels = [await open_channel(name) for name in "abcd" + "a" * (2 + 4)]
        with pytest.raises(trio.BrokenResourceError):
            await channels.pop(4).receive()
        for channel in channels:
            assert await is_served(channel)


async def test_the_backlog_holds_hundreds_of_connections(tmp_path):
    with closing(listener.TcpListener(from_text(f"LOCAL_DIR = {tmp_path}"))) as server, ExitStack() as stack:
        for _ in range(500):
            client = stack.enter_context(socket.create_connection((server.host, server.port), timeout=5))
            assert client.getpeername()[1] == server.port


async def test_a_burst_of_starters_is_accepted_without_waiting_for_other_tasks(tmp_path, monkeypatch):
    accepted_streams, connection_count = [], 50
    sessions = dict.fromkeys(map(str, range(connection_count)), MatchSession(KEY, {}))

    async def hold_connection(_schedd, _sessions, stream, *_):
        accepted_streams.append(stream)
        await trio.sleep_forever()

    monkeypatch.setattr(listener, "MAX_PENDING_CONNECTIONS", 2)
    monkeypatch.setattr(listener, "handle_connection", hold_connection)
    with closing(listener.TcpListener(from_text(f"LOCAL_DIR = {tmp_path}"))) as server, ExitStack() as stack:
        for _ in range(connection_count):
            stack.enter_context(socket.create_connection((server.host, server.port)))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.serve_connections, None, sessions)
            for _ in range(10):
                await trio.lowlevel.checkpoint()
            assert len(accepted_streams) == connection_count
            nursery.cancel_scope.cancel()


async def test_connections_wait_in_the_backlog_while_few_descriptors_are_free(serve_sessions, monkeypatch):
    descriptor_limit = [1]
    async with serve_sessions("ab") as open_channel:
        monkeypatch.setattr(resource, "getrlimit", lambda _: descriptor_limit)
        assert await is_served(await open_channel("a"))
        with trio.move_on_after(0.3) as scope:
            await open_channel("b")
        assert scope.cancelled_caught
        descriptor_limit[0] = os.sysconf("SC_OPEN_MAX")
        assert await is_served(await open_channel("b"))


async def test_connections_start_gradually_and_do_not_wait_for_unresponsive_peers(monkeypatch):
    attempts, connector = [], Connector("<127.0.0.1:1>", {})

    async def connect_forever(host, port):
        attempts.append(port)
        await trio.sleep_forever()

    monkeypatch.setattr(trio, "open_tcp_stream", connect_forever)
    async with trio.open_nursery() as nursery:
        for port in range(1, 201):
            nursery.start_soon(connector.open_stream, Address(f"<127.0.0.1:{port}>"))
        for _ in range(10):
            await trio.lowlevel.checkpoint()
        assert 0 < len(attempts) <= 10
        await trio.testing.wait_all_tasks_blocked()
        assert len(attempts) == 200
        nursery.cancel_scope.cancel()
