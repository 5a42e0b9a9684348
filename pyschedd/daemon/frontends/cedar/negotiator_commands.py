"""The negotiator's commands, which condor_userprio and the bindings' Negotiator send."""

import logging

from pyschedd.classad.wire import ad_to_lines
from pyschedd.common.errors import PyscheddError
from pyschedd.daemon.frontends.cedar.command_types import AccessLevel, Command, CommandContext
from pyschedd_protocol.ad_frame import Ad

logger = logging.getLogger(__name__)

_GET_PRIORITY, _GET_PRIORITY_ROLLUP, _GET_RESOURCES, _RESET_ALL = 451, 514, 463, 460
_MANAGE_LEASE = (532, 533, 534)
# Each command has a user name, followed by a real, an integer or no value.
_REAL_VALUE_COMMANDS = {449: "priority", 459: "factor", 494: "usage"}
_INTEGER_VALUE_COMMANDS = {495: "begin", 496: "last", 525: "ceiling", 530: "floor"}
_NO_VALUE_COMMANDS = {458: "reset", 482: "delete"}


async def handle_get_priorities(context: CommandContext) -> None:
    accounts = list(await context.schedd.get_ads("accounting"))
    _send_untyped_ad(
        context,
        _flatten_ads(accounts) | {"NumSubmittors": len(accounts), "LastUpdate": accounts[0]["LastUpdate"]},
    )


async def handle_get_resources(context: CommandContext) -> None:
    user = (await context.channel.receive()).read_string()
    claims: list[Ad] = []
    for slot in await context.schedd.get_ads("slot"):
        if (slot.get("AccountingGroup") or slot.get("RemoteUser")) == user:
            start_time = slot.get("JobStart") or slot.get("EnteredCurrentState")
            claims.append({"Name": slot["Name"], "StartTime": start_time})
        await context.channel.flush_and_yield_if_due()
    _send_untyped_ad(context, _flatten_ads(claims))


def _flatten_ads(ads: list[Ad]) -> Ad:
    """Merge `ads` into one ad with numbered attributes: Name1, Name2 and so on."""
    return {f"{name}{number}": cell for number, ad in enumerate(ads, 1) for name, cell in ad.items()}


def _send_untyped_ad(context: CommandContext, ad: Ad) -> None:
    """Send `ad` without the two type strings that end other ads."""
    lines = ad_to_lines(ad)
    context.channel.send(len(lines), *lines)


async def handle_update_user(context: CommandContext) -> None:
    message = await context.channel.receive()
    name, change = (
        message.read_string(),
        (_REAL_VALUE_COMMANDS | _INTEGER_VALUE_COMMANDS | _NO_VALUE_COMMANDS)[context.command],
    )
    value: float | None = None
    if context.command in _REAL_VALUE_COMMANDS:
        value = float(
            f"{message.read_real():.9g}"
        )  # The wire keeps nine digits, and turns 10 into 9.9999999963.
    elif context.command in _INTEGER_VALUE_COMMANDS:
        value = message.read_integer()
    reply: Ad = {"ErrorCode": 0}
    try:
        await context.schedd.update_user_priority(context.caller, name, change, value)
    except PyscheddError as error:
        logger.warning("%s", error)
        reply = {"ErrorCode": 1, "ErrorString": str(error)}
    if change == "factor":  # The others have no reply.
        context.channel.send(reply)


async def handle_reset_all(context: CommandContext) -> None:
    await context.schedd.update_user_priority(context.caller, "", "reset-all", None)


async def handle_lease(context: CommandContext) -> None:
    await context.channel.receive()
    context.channel.send({"Success": False, "ErrorString": "pyschedd has no leases: leave out -duration"})


COMMANDS = {
    **dict.fromkeys(
        (_GET_PRIORITY, _GET_PRIORITY_ROLLUP), Command(handle_get_priorities, AccessLevel.READ, "NEGOTIATOR")
    ),
    _GET_RESOURCES: Command(handle_get_resources, AccessLevel.READ, "NEGOTIATOR"),
    _RESET_ALL: Command(handle_reset_all, AccessLevel.ADMINISTRATOR, "NEGOTIATOR"),
    **dict.fromkeys(
        _REAL_VALUE_COMMANDS | _INTEGER_VALUE_COMMANDS | _NO_VALUE_COMMANDS,
        Command(handle_update_user, AccessLevel.ADMINISTRATOR, "NEGOTIATOR"),
    ),
    **dict.fromkeys(_MANAGE_LEASE, Command(handle_lease, AccessLevel.ADMINISTRATOR, "NEGOTIATOR")),
}
