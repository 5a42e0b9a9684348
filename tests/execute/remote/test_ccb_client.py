"""Addresses behind CCB, and the admission of reverse connections. These tests need no HTCondor."""

import socket

import pytest
import trio

from pyschedd.classad.wire import ad_to_lines
from pyschedd.common.errors import NoDaemonError
from pyschedd.network import ccb_client
from pyschedd.network.addresses import Address
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.match_sessions import MatchSession, accept_reverse_connection
from pyschedd.settings.loader import from_text
from pyschedd_protocol.cedar.serialization import PLAINTEXT_ENCODING, Message
from pyschedd_protocol.native import ProtocolError

PUBLIC = "<192.0.2.1:9618?CCBID=192.0.2.8:9618%3fsock%3dcollector#7%20[2001:db8::9]:9619#8&sock=startd_1"


def build_hello(connect_id):
    body = PLAINTEXT_ENCODING.encode_values(ad_to_lines({"ClaimId": connect_id}))
    return Message(body, is_length_prefixed=False)


def create_connector(sessions):
    connector = ccb_client.Connector("<127.0.0.1:9>", sessions)
    connector.settings = from_text("")
    return connector


@pytest.mark.parametrize(
    ("parameters", "expected_route"),
    [
        ("", ("192.0.2.1:9618", "startd_1", 2)),
        ("&PrivNet=other&PrivAddr=%3c10.0.0.1:1%3e", ("192.0.2.1:9618", "startd_1", 2)),
        ("&PrivNet=our%20net&PrivAddr=%3c10.0.0.1:1%3fsock%3dstartd_1%3e", ("10.0.0.1:1", "startd_1", 0)),
        ("&PrivNet=our%20net", ("192.0.2.1:9618", "startd_1", 0)),
    ],
)
def test_only_the_same_private_network_is_reached_without_brokers(parameters, expected_route):
    route = Address(f"{PUBLIC}{parameters}>").select_route(from_text("PRIVATE_NETWORK_NAME = our net"))
    assert (str(route), route.shared_port_id, len(route.ccb_contacts)) == expected_route


def test_contacts_are_decoded():
    assert Address(f"{PUBLIC}>").ccb_contacts == ["192.0.2.8:9618?sock=collector#7", "[2001:db8::9]:9619#8"]


async def test_a_reverse_connection_needs_the_connect_id_of_a_waiting_request(monkeypatch):
    sessions = {"claim": MatchSession(b"key", {441: None})}
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    target = await trio.open_tcp_stream(*listener.socket.getsockname())
    channel, connect_ids = Channel(await listener.accept(), 1000), []

    async def send_request(_broker, _address, request, _settings):
        if request["CCBID"] == "1":
            await trio.sleep_forever()
        for wrong_id in ("claim", "", request["ClaimId"][:-1]):
            with pytest.raises(ProtocolError, match="connect id"):
                await accept_reverse_connection(sessions, channel, build_hello(wrong_id))
        connect_ids.append(request["ClaimId"])
        await accept_reverse_connection(sessions, channel, build_hello(request["ClaimId"]))

    monkeypatch.setattr(ccb_client._Broker, "send_request", send_request)
    monkeypatch.setattr(ccb_client, "_NEXT_BROKER_DELAY_SECONDS", 0)
    stream = await create_connector(sessions).open_stream(
        Address("<192.0.2.1:1?CCBID=silent:1#1%20good:1#2>")
    )
    async with listener, target, stream, channel.stream:
        await stream.send_all(b"x")
        assert await target.receive_some() == b"x"
        with pytest.raises(ProtocolError, match="connect id"):
            await accept_reverse_connection(sessions, channel, build_hello(*connect_ids))


async def test_the_error_names_each_broker_and_its_failure(monkeypatch):
    monkeypatch.setattr(ccb_client, "TIMEOUT_SECONDS", 2)
    monkeypatch.setattr(ccb_client, "_NEXT_BROKER_DELAY_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        silent_name, closed_name = (f"127.0.0.1:{broker.getsockname()[1]}" for broker in (silent, closed))
        address, sessions = Address(f"<192.0.2.1:1?CCBID={silent_name}#1%20{closed_name}#2%20:#3>"), {}
        with pytest.raises(NoDaemonError) as error_info:
            await create_connector(sessions).open_stream(address)
    assert f"broker {silent_name}: no connection to <127.0.0.1:9> in 2 seconds" in str(error_info.value)
    assert f"broker {closed_name}: Failed to connect" in str(error_info.value)
    assert "':' is not an address" in str(error_info.value)
    assert not sessions
