"""The commands that drain and vacate machines, change user records, and fetch a token."""

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import parse_ad_lines
from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.daemon.frontends.cedar.command_types import AccessLevel, Command, CommandContext
from pyschedd.daemon.service import machine_control, token_fetch, user_records
from pyschedd_protocol.ad_frame import Ad

_DRAIN, _CANCEL_DRAIN, _FETCH_TOKEN = 512, 513, 60046
_VACATE_ALL, _VACATE_ALL_FAST, _VACATE_SLOT, _VACATE_SLOT_FAST = 447, 474, 465, 475
_USER_ACTIONS = {541: "enable", 542: "disable", 543: "edit", 549: "remove"}
_SCHEDULES: dict[object, str] = {0: "graceful", 10: "quick", 20: "fast"}
_COMPLETION_ACTIONS: dict[object, str] = dict(enumerate(("nothing", "resume", "exit", "restart", "reconfig")))
_USER_OPTION_NAMES = ("user", "requirements", "targettype", "mytype", "disablereason", "create")
_USER_OPTION_PREFIX = "_userrec_opt_"
_FAILED, _NOT_FOUND = 1, 2


def _get_string(request: Ad, name: str) -> str | None:
    value = request.get(name)
    return value if isinstance(value, str) and value else None


async def handle_drain(context: CommandContext) -> None:
    request, reply = await context.channel.receive_ad(), dict[str, str]()
    try:
        if context.command == _CANCEL_DRAIN:
            await machine_control.cancel_drain(context.schedd, "", _get_string(request, "requestid"))
        elif request.get("deadline"):
            raise RefusedError("invalid", "a drain with a Deadline is not supported")
        else:
            drain_request = machine_control.DrainRequest(
                machine="",
                schedule=_SCHEDULES.get(request.get("howfast", 0), ""),
                on_completion=_COMPLETION_ACTIONS.get(request.get("resumeoncompletion", 0), ""),
                reason=_get_string(request, "drainreason"),
                check=request.get("checkexpr"),
                start=request.get("startexpr"),
            )
            reply["RequestID"] = await machine_control.start_drain(
                context.schedd, context.caller, drain_request
            )
    except RefusedError as error:
        code = int(str(error.details.get("error_code", _FAILED)))
        context.channel.send({"Result": False, "ErrorString": str(error), "ErrorCode": code})
    else:
        context.channel.send({"Result": True, **reply})


async def handle_vacate(context: CommandContext) -> None:
    is_for_slot = context.command in (_VACATE_SLOT, _VACATE_SLOT_FAST)
    name = (await context.channel.receive()).read_string() if is_for_slot else ""
    if name or not is_for_slot:
        is_fast = context.command in (_VACATE_ALL_FAST, _VACATE_SLOT_FAST)
        await machine_control.vacate_slots(context.schedd, name, is_fast)


async def handle_user_changes(context: CommandContext) -> None:
    message = await context.channel.receive()
    ads = [parse_ad_lines(message.read_ad_lines()) for _ in range(message.read_integer())]
    try:
        changes = [_parse_user_change(_USER_ACTIONS[context.command], ad) for ad in ads]
        count = await user_records.change_users(context.schedd, context.caller, changes)
    except PyscheddError as error:
        result = _NOT_FOUND if getattr(error, "code", "") == "not-found" else _FAILED
        context.channel.send({"Result": result, "NumAds": 0, "ErrorString": str(error)})
    else:
        context.channel.send({"Result": 0, "NumAds": count})


def _parse_user_change(action: str, ad: Ad) -> user_records.UserChange:
    options = to_lowercase_keys(ad)
    is_project = f"{_USER_OPTION_PREFIX}create_project" in options
    if is_project or str(options.get("targettype", "Owner")).lower() != "owner":
        raise RefusedError("invalid", "project records are not supported")
    if action == "enable" and (options.get(f"{_USER_OPTION_PREFIX}create") or options.get("create")):
        action = "add"
    attributes = {
        name: cell
        for name, cell in ad.items()
        if name.lower() not in _USER_OPTION_NAMES and not name.lower().startswith(_USER_OPTION_PREFIX)
    }
    name, reason = _get_string(options, "user") or "", _get_string(options, "disablereason")
    return user_records.UserChange(action, name, options.get("requirements"), attributes, reason)


async def handle_token_fetch(context: CommandContext) -> None:
    request = await context.channel.receive_ad()
    limit, lifetime = _get_string(request, "limitauthorization"), request.get("tokenlifetime")
    try:
        token = await token_fetch.fetch_token(
            context.schedd,
            context.peer,
            [limit] if limit else [],
            lifetime if isinstance(lifetime, int) else None,
            _get_string(request, "requestedkey"),
        )
    except PyscheddError as error:
        context.channel.send({"ErrorString": str(error), "ErrorCode": _FAILED})
    else:
        context.channel.send({"Token": token})


COMMANDS = {
    **dict.fromkeys((_DRAIN, _CANCEL_DRAIN), Command(handle_drain, AccessLevel.ADMINISTRATOR, "STARTD")),
    **dict.fromkeys(
        (_VACATE_ALL, _VACATE_ALL_FAST, _VACATE_SLOT, _VACATE_SLOT_FAST),
        Command(handle_vacate, AccessLevel.ADMINISTRATOR, "STARTD"),
    ),
    **dict.fromkeys(_USER_ACTIONS, Command(handle_user_changes, AccessLevel.ADMINISTRATOR)),
    _FETCH_TOKEN: Command(handle_token_fetch, AccessLevel.READ, carries_secret=True),
}
