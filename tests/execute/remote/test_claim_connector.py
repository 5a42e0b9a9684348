"""Claims whose startds have new CCB ids or are unreachable, with a mock collector and mock connections."""

from types import SimpleNamespace

import pytest
import trio

from pyschedd.common.errors import NoDaemonError
from pyschedd.execute.interface import Assignment
from pyschedd.execute.remote import claim_connector, startd_client
from pyschedd.execute.remote.claim_manager import ClaimManager
from pyschedd.execute.remote.claims import Claim
from pyschedd.network.addresses import Address
from pyschedd.settings.loader import from_text
from pyschedd_protocol.cedar.capabilities import Capability


def format_address(ccb_id, shared_port_id="startd"):
    return f"<127.0.0.1:9?CCBID=127.0.0.1:1#{ccb_id}&sock={shared_port_id}>"


def create_claim(machine):
    slot = {"machine": machine, "myaddress": format_address(1)}
    return Claim(Capability.create("name", b"secret", "1.2.3"), slot)


class MockConnector(claim_connector.ClaimConnector):
    """The broker has lost CCB id 1. Machines a and b have one private address, and c has a new startd."""

    def __init__(self, monkeypatch):
        super().__init__("<127.0.0.1:2>", {}, {"": [Address("127.0.0.1:3")]}.get)
        self.settings, self.query_count = from_text(""), 0
        monkeypatch.setattr(claim_connector, "query_collector", self.query_collector)
        monkeypatch.setattr(claim_connector, "_QUERY_INTERVAL_SECONDS", 0.01)

    def query_collector(self, *_arguments):
        self.query_count += 1
        addresses = {"a": format_address(101), "b": format_address(102), "c": format_address(103, "other")}
        return [{"Machine": machine, "MyAddress": address} for machine, address in addresses.items()]

    async def open_stream(self, address):
        if (ccb_id := address.ccb_contacts[0].partition("#")[2]) == "1":
            raise NoDaemonError("not registered")
        return ccb_id, address.shared_port_id


async def test_a_starter_behind_the_shared_port_gets_the_new_ccb_id_of_its_startd(monkeypatch):
    connector, starter = MockConnector(monkeypatch), Address(format_address(1, "starter"))
    assert await connector.open_claim_stream(create_claim("b"), starter) == ("102", "starter")


@pytest.mark.parametrize("machine", ["c", "absent"])
async def test_a_startd_that_is_not_advertised_stays_unreachable(monkeypatch, machine):
    claim = create_claim(machine)
    with pytest.raises(NoDaemonError, match="not registered"):
        await MockConnector(monkeypatch).open_claim_stream(claim, claim.address)
    assert claim.slot["myaddress"] == format_address(1)


async def test_claims_share_collector_queries(monkeypatch):
    connector, claims = MockConnector(monkeypatch), [create_claim("a") for _ in range(100)]
    async with trio.open_nursery() as nursery:
        for claim in claims:
            nursery.start_soon(connector.open_claim_stream, claim, claim.address)
    assert {claim.slot["myaddress"] for claim in claims} == {format_address(101)}
    assert connector.query_count <= 2


@pytest.mark.parametrize(
    ("advertised_claim", "starter", "expected_error"),
    [
        ("name#...", "", NoDaemonError),
        (None, "", NoDaemonError),
        ("other#...", format_address(2), NoDaemonError),
        ("other#...", "", startd_client.DeclinedError),
        ("name#...", "", trio.BrokenResourceError),  # A daemon that lacks the command closes the connection.
    ],
)
async def test_a_refusal_through_ccb_is_final_only_if_the_collector_confirms_it(
    monkeypatch, advertised_claim, starter, expected_error
):
    async def open_stream(_address):
        return SimpleNamespace(socket=SimpleNamespace(close=lambda: closed_sockets.append(True)))

    async def reject_session(*_arguments):
        if expected_error is trio.BrokenResourceError:
            raise trio.BrokenResourceError

    connector, claim, closed_sockets = MockConnector(monkeypatch), create_claim("a"), []
    ad = {"Machine": "a", "MyAddress": format_address(101), "PublicClaimId": advertised_claim}
    monkeypatch.setattr(claim_connector, "query_collector", lambda *_: [ad] if advertised_claim else [])
    monkeypatch.setattr(connector, "open_stream", open_stream)
    monkeypatch.setattr(startd_client, "resume_session", reject_session)
    with pytest.raises(expected_error):
        async with startd_client.open_command_channel(connector, claim, startd_client.KILL, starter):
            pass
    assert claim.slot["myaddress"] == format_address(101 if advertised_claim else 1)
    assert closed_sockets == [True]


@pytest.mark.parametrize(
    ("outage_seconds", "expected_commands"), [(1000, [startd_client.KILL, startd_client.RELEASE]), (9000, [])]
)
async def test_a_job_is_killed_if_its_startd_returns_within_the_lease(
    monkeypatch, tmp_path, autojump_clock, outage_seconds, expected_commands
):
    async def send_claim_command(_connector, _claim, command):
        if trio.current_time() < outage_seconds:
            stored_runs.extend(assignment for _, assignment in manager.claim_store.load_claims())
            raise NoDaemonError("the broker is down")
        commands.append(command)

    monkeypatch.setattr(startd_client, "send_claim_command", send_claim_command)
    manager = ClaimManager(SimpleNamespace(), None, None, str(tmp_path), "<127.0.0.1:2>", {}.get)
    claim, commands, stored_runs = create_claim("a"), [], []
    manager.register_claim(claim)
    manager.claim_store.save_claim(claim, Assignment(1, {}, {}))
    async with trio.open_nursery() as manager.nursery:
        manager.schedule_release(claim, may_have_job=True)
    assert commands == expected_commands
    assert stored_runs[-1] is None  # A new daemon would release the claim, and not reconnect.
    assert not list(manager.claim_store.load_claims())
