"""Commands to a startd and its starters, always in the security session of a claim."""

from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager

import trio

from pyschedd.common.condor_version import CONDOR_VERSION
from pyschedd.common.errors import NoDaemonError, PyscheddError
from pyschedd.execute.remote.claim_connector import ClaimConnector
from pyschedd.execute.remote.claims import Claim, parse_slot_ad
from pyschedd.network.addresses import Address
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.cedar_client import TIMEOUT_SECONDS
from pyschedd.network.session_client import Session, resume_session
from pyschedd_protocol.ad_frame import Ad, Cell
from pyschedd_protocol.cedar.capabilities import Capability
from pyschedd_protocol.native import ProtocolError

CONTINUE, SUSPEND, VACATE, KILL, RELEASE = 401, 402, 403, 404, 443
ALIVE_INTERVAL_SECONDS = 300
_REQUEST_CLAIM, _ACTIVATE_CLAIM, _CLASSAD_COMMAND = 442, 444, 1200
_OK, _TRY_AGAIN, _LEFTOVER_REPLIES, _SLOT_AD = 1, 2, (3, 5), 7
_STARTER_VERSION = 2
_ACTIVATION_RETRY_DELAYS = (0.01, 0.01, 0.02, 0.02, 0.05, 0.1, 0.2, 0.5, *[1] * 20)


class DeclinedError(PyscheddError):
    """The other daemon refused the request."""


class _UnrecognizedError(DeclinedError):
    """The daemon does not know the session or the command, so it may be another than the intended one."""


def get_condor_version_number() -> str:
    return CONDOR_VERSION.split()[1]


async def request_claim(connector: ClaimConnector, claim: Claim, job: Mapping[str, Cell]) -> Claim | None:
    """Request `claim` for `job`, and update it with the dynamic slot's ad.

    Return a claim on the leftover resources, if any.
    """
    options: Ad = dict.fromkeys(
        ("_condor_SEND_LEFTOVERS", "_condor_SECURE_CLAIM_ID", "_condor_SEND_CLAIMED_AD", "StartdSendsAlives"),
        True,
    )
    async with open_command_channel(connector, claim, _REQUEST_CLAIM) as channel:
        channel.send(
            claim.capability.text, {**job, **options}, connector.return_address, ALIVE_INTERVAL_SECONDS, 0
        )
        reply = await channel.receive()
    while (reply_code := reply.read_integer()) == _SLOT_AD:
        claim.capability, claim.slot = (
            Capability(reply.read_string()),
            parse_slot_ad(reply.read_ad_lines()),
        )
    if reply_code in _LEFTOVER_REPLIES:
        return Claim(
            Capability(reply.read_string()),
            parse_slot_ad(reply.read_ad_lines()),
            claim.submitter,
        )
    if reply_code != _OK:
        raise DeclinedError("it refuses the claim")
    return None


async def activate_claim(connector: ClaimConnector, claim: Claim, job: Mapping[str, Cell]) -> Channel:
    """Activate `claim`, and return the channel for the starter's calls.

    Retry while the previous starter is exiting.
    """
    for delay_seconds in _ACTIVATION_RETRY_DELAYS:
        async with open_command_channel(connector, claim, _ACTIVATE_CLAIM, keep_open=True) as channel:
            channel.send(claim.capability.text, _STARTER_VERSION, job)
            reply_code = (await channel.receive()).read_integer()
        if reply_code == _OK:
            return channel
        channel.stream.socket.close()
        if reply_code != _TRY_AGAIN:
            break
        await trio.sleep(delay_seconds)
    raise DeclinedError("it refuses the job")


async def send_claim_command(connector: ClaimConnector, claim: Claim, command: int) -> bool:
    """Send `command` for `claim`. Return whether, after VACATE or KILL, the slot would accept another job."""
    async with open_command_channel(connector, claim, command) as channel:
        channel.send(claim.capability.text)
        await channel.flush()
        return command in (VACATE, KILL) and (await channel.receive_ad()).get("start") is not False


async def _locate_starter(connector: ClaimConnector, claim: Claim, job_id: Cell) -> str:
    """Return the address of the starter of the job whose GlobalJobId is `job_id`."""
    request: Ad = {
        "GlobalJobId": job_id,
        "ClaimId": claim.capability.text,
        "ScheddIpAddr": connector.return_address,
    }
    async with open_command_channel(connector, claim, _CLASSAD_COMMAND) as channel:
        reply = await _send_classad_command(channel, "CA_LOCATE_STARTER", request)
    if not isinstance(address := reply.get("starteripaddr"), str):
        raise ProtocolError("the startd does not know the starter's address yet")
    return address


async def reconnect_to_starter(
    connector: ClaimConnector, claim: Claim, job_id: Cell, shadow_attributes: Mapping[str, Cell]
) -> tuple[Channel, str]:
    """Return a new channel to the starter of the job `job_id`, and the starter's address."""
    starter = await _locate_starter(connector, claim, job_id)
    async with open_command_channel(connector, claim, _CLASSAD_COMMAND, starter, keep_open=True) as channel:
        await _send_classad_command(channel, "CA_RECONNECT_JOB", shadow_attributes)
    return channel, starter


async def _send_classad_command(channel: Channel, command: str, details: Mapping[str, Cell]) -> Ad:
    channel.send({"MyType": "Command", "TargetType": "Reply", "Command": command, **details})
    reply = await channel.receive_ad()
    if reply.get("result") != "Success":  # The reply's error text may contain the claim id.
        error_type = DeclinedError if reply.get("result") == "Failure" else _UnrecognizedError
        raise error_type("it no longer has the job")
    return reply


@asynccontextmanager
async def open_command_channel(
    connector: ClaimConnector,
    claim: Claim,
    command: int,
    starter: str = "",
    *,
    capability: Capability | None = None,
    keep_open: bool = False,
) -> AsyncIterator[Channel]:
    """Yield a channel for `command` to the startd of `claim`, or to the address `starter`.

    The session is that of `capability`, by default the claim's. With `keep_open`, the channel stays open
    unless an exception is raised.
    """
    address = (Address(starter) if starter else claim.address).select_route(connector.settings)
    capability = capability or claim.capability
    stream = await connector.open_claim_stream(claim, address)
    try:
        with ExitStack() as stack, trio.fail_after(TIMEOUT_SECONDS):
            stack.callback(stream.socket.close)
            channel = await resume_session(stream, address, Session(capability.name, capability.key), command)
            if not channel:
                raise _UnrecognizedError(
                    f"the {'starter' if starter else 'startd'} no longer knows the claim"
                )
            yield channel
            if keep_open:
                stack.pop_all()
    except (_UnrecognizedError, trio.BrokenResourceError, ConnectionError) as error:
        if not address.ccb_contacts:
            raise
        # The broker may have given the CCB id to another daemon, whose refusal says nothing about the job.
        await connector.refresh_address(claim)
        if isinstance(error, _UnrecognizedError) and (starter or claim.is_known_to_startd):
            raise NoDaemonError(f"the CCB id of {address} leads to a daemon without the claim") from None
        raise
