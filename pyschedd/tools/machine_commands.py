"""condor_drain and condor_vacate."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from pyschedd.client import Client
from pyschedd.common.errors import RefusedError, UnknownScheddError, UsageError
from pyschedd.common.options import Command, Option, ParsedOption, get_option_values
from pyschedd.tools import version
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_pool, connect_to_schedd
from pyschedd.tools.job_selection import join_constraints
from pyschedd.tools.status_views.ads import fetch_ads

_COMPLETION_SUFFIX = "-on-completion"

DRAIN_COMMAND = Command(
    "condor_drain [OPTIONS] MACHINE",
    "Start no more jobs on a machine, and evict those that run there.",
    [
        Option("p|ool", "HOST[:PORT]", "Look for the machine in that pool"),
        Option("n|ame", "NAME", "Look for the machine in the daemon of that name"),
        Option("addr|ess", "ADDRESS", "Look for the machine in the daemon at that address"),
        Option("g|raceful", help="Evict jobs once the longest MaxJobRetirementTime has passed (default)"),
        Option("q|uick", help="Send jobs their soft signal now"),
        Option("f|ast", help="Kill jobs now"),
        Option("r|esume-on-completion", help="Start jobs again once the machine is empty"),
        Option("rec|onfig-on-completion", help="Reconfigure once it is empty, and then start jobs again"),
        Option("rest|art-on-completion"),
        Option("ex|it-on-completion"),
        Option("rea|son", "TEXT", "The DrainReason of its slots"),
        Option("c|ancel", help="End the drain"),
        Option("req|uest-id", "ID", "With -cancel: only if the drain has this id"),
        Option("ch|eck", "EXPRESSION", "Do nothing unless it is true in every slot"),
        Option("start", "EXPRESSION", "Use it as START while the running jobs retire"),
        Option("verb|ose", help="Print the id of the drain"),
        Option("v|ersion", help="Print the version"),
        Option("deb|ug"),
    ],
    "condor_drain -quick $(hostname)\ncondor_drain -cancel $(hostname)",
)
VACATE_COMMAND = Command(
    "condor_vacate [OPTIONS] [MACHINE | SLOT]...",
    "Evict the jobs that run on a machine, by default on this one. They become idle.",
    [
        *SCHEDD_OPTIONS,
        Option("g|raceful", help="Send jobs their soft signal after their MaxJobRetirementTime (default)"),
        Option("f|ast", help="Kill jobs now"),
        Option("c|onstraint", "EXPRESSION", "The machines that have a slot in which it is true"),
        Option("a|ll", help="Every machine of the pool"),
        Option("v|ersion", help="Print the version"),
    ],
)


class _Target(NamedTuple):
    """A machine, or one of its slots, and a client of the daemon that has it."""

    client: Client
    machine: str
    slot: str = ""


def _list_slots(client: Client, constraint: str | None = None) -> list[tuple[str, str]]:
    """Return the machine and the name of each slot that matches `constraint`."""
    ads = fetch_ads(client, "slot", constraint, values=["Machine", "Name"]).iter_ads()
    return [(str(ad["Machine"]), str(ad["Name"])) for ad in ads]


def _find_target(name: str, parsed_options: Sequence[ParsedOption]) -> _Target | None:
    """Find the machine or slot `name` in the pool's daemon, or else in the daemon of that name."""
    pool_options = [option for option in parsed_options if option.name in ("pool", "address", "name")]
    client = connect_to_pool(pool_options)
    for machine, slot in _list_slots(client):
        if name.lower() in (machine.lower(), machine.lower().partition(".")[0], slot.lower()):
            return _Target(client, machine, slot if name.lower() == slot.lower() else "")
    try:
        client = connect_to_schedd([*pool_options, ParsedOption("name", [name])])
    except UnknownScheddError:
        return None
    machines = {machine for machine, _ in _list_slots(client)}
    return _Target(client, machines.pop()) if len(machines) == 1 else None


def drain_machine(argv: list[str]) -> int:
    parsed_options = list(DRAIN_COMMAND.parse_arguments(argv))
    values = {option.name: "".join(option.values) for option in parsed_options}
    if "version" in values:
        return version.main([])
    names = get_option_values(parsed_options)
    if len(names) != 1:
        print("ERROR: must specify one target machine", file=sys.stderr)
        return 2
    actions = [name for name in values if name.endswith(_COMPLETION_SUFFIX)]
    if len(actions) > 1:
        raise UsageError(f"-{actions[1]} conflicts with -{actions[0]}")
    if not (target := _find_target(names[0], parsed_options)):
        print(f"ERROR: Can't find address for startd {names[0]}", file=sys.stderr)
        return 1
    address = target.client.request("identify")["address"]
    try:
        if "cancel" in values:
            target.client.request("cancel_drain", machine=target.machine, request_id=values.get("request-id"))
            print(f"Sent request to cancel draining on {target.machine}")
            return 0
        schedules = [option.name for option in parsed_options if option.name in ("graceful", "quick", "fast")]
        result = target.client.request(
            "drain",
            machine=target.machine,
            schedule=schedules[-1] if schedules else None,
            on_completion=actions[0].removesuffix(_COMPLETION_SUFFIX) if actions else None,
            **{name: values.get(name) for name in ("reason", "check", "start")},
        )
    except RefusedError as error:
        command = "CANCEL_DRAIN_JOBS" if "cancel" in values else "DRAIN_JOBS"
        print(
            f"Attempt to send {command} to startd {address} failed\n"
            f"Received failure from {target.machine} in response to {command} request: "
            f"error code {error.details.get('error_code', 1)}: {error}",
            file=sys.stderr,
        )
        return 1
    print(
        f"Sent request to drain the startd {address} with {target.machine}. This only affects the single "
        "startd; any other startds running on the same host will not be drained."
    )
    if "verbose" in values:
        print(f"\tRequest id: {result['request_id']}")
    return 0


def vacate_machines(argv: list[str]) -> int:
    parsed_options = list(VACATE_COMMAND.parse_arguments(argv))
    flags = {option.name for option in parsed_options}
    if "version" in flags:
        return version.main([])
    names = [option.value for option in parsed_options if option.name in ("", "name")]
    constraint = join_constraints(get_option_values(parsed_options, "constraint"))
    if names and (constraint or "all" in flags):
        raise UsageError("a name cannot be combined with -constraint or -all")
    targets, status = [], 0
    for name in names:
        if target := _find_target(name, [option for option in parsed_options if option.name != "name"]):
            targets.append(target)
        else:
            print(f"Can't find address for startd {name}", file=sys.stderr)
            status = 1
    if not names:
        client = connect_to_pool(parsed_options)
        machines = dict.fromkeys(machine for machine, _ in _list_slots(client, constraint))
        if not machines:
            raise UsageError(f"no slot matches {constraint}" if constraint else "the pool has no slots")
        is_local = flags.isdisjoint(("all", "constraint", "pool", "address"))
        targets = [_Target(client, machine) for machine in ([""] if is_local else machines)]
    for client, machine, slot in targets:
        client.request("vacate", name=slot or machine, fast="fast" in flags)
        command = ("Vacate-Claim" if slot else "Vacate-All-Claims") + "-Fast" * ("fast" in flags)
        print(f'Sent "{command}" command to', f"startd {slot or machine}" if machine else "local startd")
    return status
