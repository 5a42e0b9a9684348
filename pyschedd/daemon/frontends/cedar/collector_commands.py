"""The collector's commands: queries for ads, and updates of ads."""

import math
from collections.abc import Iterable

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import parse_ad_lines
from pyschedd.common.errors import RefusedError
from pyschedd.daemon.frontends.cedar.ad_filters import build_ad_predicate, project_ad
from pyschedd.daemon.frontends.cedar.command_types import AccessLevel, Command, CommandContext
from pyschedd.daemon.frontends.cedar.jobs.derived_ads import build_claim_ads
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.network.served_daemons import format_daemon_address
from pyschedd.queue.secret_attributes import is_secret_attribute
from pyschedd_protocol.ad_frame import Ad
from pyschedd_protocol.cedar.constants import COLLECTOR_AD_TYPES, INVALIDATE, NO_OP, QUERY, QUERY_ANY, UPDATE
from pyschedd_protocol.native import ProtocolError

_QUERY_MULTIPLE = 53
_AD_TYPE_BY_QUERY = {number: ad_type for ad_type, number in QUERY.items()}
_AD_TYPE_BY_UPDATE = {number: ad_type for ad_type, number in UPDATE.items()}
_AD_TYPE_BY_INVALIDATION = {number: ad_type for ad_type, number in INVALIDATE.items()}
_MAX_AD_BYTES = 1 << 17

_AD_TYPE_BY_TARGET_TYPE = {"slot": "slot"} | {
    ad_type.my_type.lower(): name for name, ad_type in COLLECTOR_AD_TYPES.items()
}
_LOCAL_AD_TYPES = ("slot", "accounting")  # Jobs match only this daemon's own.
# This daemon also implements these, and clients need an ad for each to find its address.
_EMULATED_DAEMON_TYPES = {
    "startd": "StartD",
    "master": "DaemonMaster",
    "collector": "Collector",
    "negotiator": "Negotiator",
}
_COMMON_DAEMON_ATTRIBUTES = ("Machine", "CondorVersion", "CondorPlatform", "DaemonStartTime")


async def handle_ad_query(call: CommandContext) -> None:
    request = await call.channel.receive_ad()
    # A query for the schedd's claims has the command of one for slots, but is not a collector's query ad.
    is_claim_query = call.command == QUERY["slot"] and request.keys().isdisjoint(("mytype", "targettype"))
    if is_claim_query and request.get("requirements") == b"None":  # the bindings' default constraint
        del request["requirements"]
    for ad_type, prefix in _get_query_targets(call.command, request):
        # A query for several ad types may specify each of these per type.
        query_options = {
            name: request.get(prefix + name, request.get(name))
            for name in ("requirements", "projection", "limitresults")
        }
        now, limit = call.schedd.clock.now(), query_options["limitresults"]
        predicate = build_ad_predicate(request | query_options, now)
        remaining = limit if isinstance(limit, int) and limit > 0 else math.inf
        for ad in (
            build_claim_ads(call.schedd)
            if is_claim_query
            else await _get_ads(call.schedd, ad_type, "locationquery" in request)
        ):
            if remaining and predicate(ad):
                call.channel.send(1, project_ad(ad, query_options["projection"]), is_last=False)
                remaining -= 1
            await call.channel.flush_and_yield_if_due()
    call.channel.send(0)


def _get_query_targets(command: int, request: Ad) -> list[tuple[str, str]]:
    """Return the requested ad types, each with the prefix of its query options."""
    if command in _AD_TYPE_BY_QUERY and command != QUERY["generic"]:
        return [(_AD_TYPE_BY_QUERY[command], "")]
    default_type = "generic" if command == QUERY["generic"] else "any"
    types = str(request.get("targettype") or default_type).lower().replace(",", " ").split()
    if command == QUERY_ANY or "any" in types:
        return [(ad_type, "") for ad_type in (*QUERY, "startd")]
    return [(_AD_TYPE_BY_TARGET_TYPE.get(name, name), name) for name in dict.fromkeys(types)]


async def _get_ads(schedd: Schedd, ad_type: str, is_location_query: bool) -> Iterable[Ad]:
    if ad_type == "schedd" and is_location_query:  # Nearly every command sends this first.
        now = schedd.clock.now()
        return [
            schedd.ad_builder.build_location_ad(schedd.address, now),
            *schedd.peer_ads.get_ads(ad_type, now),
        ]
    if ad_type in ("schedd", "submitter", *_LOCAL_AD_TYPES):
        return await schedd.get_ads(ad_type)
    if ad_type not in QUERY and ad_type not in _EMULATED_DAEMON_TYPES:  # the MyType of generic ads
        ads = schedd.peer_ads.get_ads("generic", schedd.clock.now())
        return [ad for ad in ads if _get_my_type(ad) == ad_type]
    advertised_ads = schedd.peer_ads.get_ads(ad_type, schedd.clock.now())
    if ad_type not in _EMULATED_DAEMON_TYPES:
        return advertised_ads
    return [*await _build_daemon_ads(schedd, ad_type), *advertised_ads]


def _get_my_type(ad: Ad) -> str:
    return str(to_lowercase_keys(ad).get("mytype")).lower()


async def _build_daemon_ads(schedd: Schedd, ad_type: str) -> list[Ad]:
    schedd_ad = next(iter(await schedd.get_ads("schedd")))
    common_attributes = {
        name: schedd_ad[name] for name in (*_COMMON_DAEMON_ATTRIBUTES, "MyCurrentTime", "LastHeardFrom")
    }
    common_attributes |= {
        name: cell
        for name, cell in schedd_ad.items()
        if name.startswith("MonitorSelf") or name.endswith("DutyCycle")
    }
    common_attributes |= {
        f"Detected{name}": schedd.settings.get_integer(f"DETECTED_{name}") for name in ("Cpus", "Memory")
    }
    return [
        common_attributes
        | {
            "MyType": _EMULATED_DAEMON_TYPES[ad_type],
            "Name": schedd_ad["Machine"],
            "MyAddress": format_daemon_address(schedd.address, ad_type),
            f"{ad_type.title()}IpAddr": schedd.address,
        }
    ]


async def handle_ad_updates(call: CommandContext) -> None:
    """Receive updates until the client disconnects. A command number precedes each ad after the first."""
    call.channel.codec.limit = _MAX_AD_BYTES
    command, message = call.command, await call.channel.receive()
    while command != NO_OP:
        if not (update := _UPDATE_COMMANDS.get(command)):
            raise ProtocolError(f"command {command} cannot follow an update")
        try:
            # The connection may be older than the policy.
            call.schedd.user_access.policy.require_level(
                update.get_effective_peer(call.peer), "COLLECTOR", update.access_level, "advertise"
            )
            _apply_update(call.schedd, command, parse_ad_lines(message.read_ad_lines()))
        except RefusedError as error:
            call.channel.send(str(error))  # Only our condor_advertise reads this.
            raise
        message = await call.channel.receive()
        command = message.read_integer()


def _apply_update(schedd: Schedd, command: int, ad: Ad) -> None:
    cells, now = to_lowercase_keys(ad), schedd.clock.now()
    ad_type = _AD_TYPE_BY_UPDATE.get(command) or _AD_TYPE_BY_INVALIDATION[command]
    if ad_type in _LOCAL_AD_TYPES:
        raise RefusedError("invalid", f"this collector has only its own {ad_type} ads")
    if command in _AD_TYPE_BY_INVALIDATION:
        predicate, name = build_ad_predicate(cells, now), cells.get("name")
        if name is None and "requirements" not in cells:
            raise RefusedError("invalid", "an invalidation needs a Name or Requirements")
        target_type = str(cells.get("targettype", "any")).lower() if ad_type == "generic" else "any"
        schedd.peer_ads.invalidate_ads(
            ad_type,
            lambda old: (
                predicate(old)
                and name in (None, to_lowercase_keys(old)["name"])
                and target_type in ("any", "generic", _get_my_type(old))
            ),
        )
        return
    name, schedd_name = cells.get("name"), cells.get("scheddname", cells.get("name"))
    is_from_schedd = ad_type in ("schedd", "submitter")
    if not (isinstance(name, str) and isinstance(schedd_name, str)):
        raise RefusedError("invalid", "an ad needs a Name")
    if is_from_schedd and not isinstance(cells.get("myaddress"), str):
        raise RefusedError("invalid", "a schedd's ad needs a MyAddress")
    if is_from_schedd and schedd_name.lower() == schedd.ad_builder.name.lower():
        if cells["myaddress"] == schedd.address:
            return  # COLLECTOR_HOST is this pool, under a name that it did not recognize.
        raise RefusedError("invalid", f"another schedd calls itself {schedd_name} too; give it a SCHEDD_NAME")
    lifetime = cells.get("classadlifetime")
    if not isinstance(lifetime, int | float):
        lifetime = schedd.settings.get_real("CLASSAD_LIFETIME")
    ad = {
        attribute_name: cell
        for attribute_name, cell in ad.items()
        if not is_secret_attribute(attribute_name.lower())
    }
    schedd.peer_ads.update_ad(
        ad_type, schedd_name if is_from_schedd else _get_my_type(ad), name, ad, now, lifetime
    )


_UPDATE_COMMANDS = {
    number: Command(handle_ad_updates, AccessLevel(ad_type.level), "COLLECTOR", needs_account=False)
    for ad_type in COLLECTOR_AD_TYPES.values()
    for number in (ad_type.update, ad_type.invalidate)
}
COMMANDS = _UPDATE_COMMANDS | dict.fromkeys(
    (*_AD_TYPE_BY_QUERY, QUERY_ANY, _QUERY_MULTIPLE),
    Command(handle_ad_query, AccessLevel.READ, "COLLECTOR"),
)
