"""condor_ping."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyschedd.classad.cells import quote, to_lowercase_keys
from pyschedd.common.condor_version import CONDOR_VERSION
from pyschedd.common.errors import NoDaemonError, RefusedError, UsageError
from pyschedd.common.options import Command, Option, ParsedOption, get_option_values
from pyschedd.network.addresses import Address, read_schedd_address
from pyschedd.network.cedar_client import start_command
from pyschedd.network.collector_client import query_collector
from pyschedd.settings.loader import load
from pyschedd.settings.settings import Settings
from pyschedd.tools import version
from pyschedd.tools.connection import SCHEDD_OPTIONS, get_schedd_locator
from pyschedd.tools.output.long_format import AdPrinter
from pyschedd.tools.output.output_options import OUTPUT_OPTIONS, select_printer
from pyschedd.tools.output.table import Table
from pyschedd.tools.queue_views.local_ads import project_ads
from pyschedd_protocol.ad_frame import Ad
from pyschedd_protocol.cedar.constants import COLLECTOR_AD_TYPES, PING_COMMANDS, SECURITY_QUERY

_AD_TYPES = {"startd": "slot"} | {name: name for name in ("schedd", "master", "collector", "negotiator")}
_NUMBERS_BY_NAME = {
    **PING_COMMANDS,
    **{f"DC_NOP_{level}": number for level, number in PING_COMMANDS.items()},
    **{
        name: number
        for ad_type in COLLECTOR_AD_TYPES.values()
        for name, number in (
            *zip(ad_type.command_names, (ad_type.update, ad_type.invalidate), strict=True),
            (f"QUERY_{ad_type.keyword}_ADS", ad_type.query),
        )
    },
    "QUERY_JOB_ADS": 516,
    "ACT_ON_JOBS": 478,
    "QMGMT_READ_CMD": 1111,
    "QMGMT_WRITE_CMD": 1112,
}
_TABLE_HEADING = "         Instruction Authentication Encryption Integrity Decision Identity"
_TABLE_FAILURE = "           FAIL       FAIL      FAIL     FAIL FAIL  (use -verbose for more info)"

COMMAND = Command(
    "condor_ping [OPTIONS] [LEVEL | COMMAND | ALL]...",
    "Authenticate with a daemon over TCP, and report whether it grants each level (default: WRITE).",
    [
        *SCHEDD_OPTIONS,
        Option("ty|pe sub|system", "DAEMON", f"One of {', '.join(_AD_TYPES)} (default: schedd)"),
        Option("c|onfig", "FILE", "Use this configuration file"),
        Option("q|uiet", help="Print nothing"),
        Option("ta|ble", help="Print a table"),
        Option("verb|ose", help="Print the details of each session, or the cause of its failure"),
        *OUTPUT_OPTIONS,
        Option("v|ersion", help="Print the version"),
    ],
    "condor_ping -table ALL\ncondor_ping -verbose -address '<192.0.2.7:9618>' WRITE",
)


class _PingResult(NamedTuple):
    instruction: str
    ad: Ad  # describes the session, unless there is an `error`
    error: str = ""


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    values = {option.name: "".join(option.values) for option in parsed_options}
    if "version" in values:
        return version.main([])
    if "config" in values:
        os.environ["CONDOR_CONFIG"] = os.path.abspath(values["config"])
    words = get_option_values(parsed_options) or ["WRITE"]
    instructions = [name for word in words for name in (PING_COMMANDS if word.upper() == "ALL" else [word])]
    numbers, output = list(map(_parse_instruction, instructions)), select_printer(parsed_options)
    settings = load(os.environ)
    address, destination = _locate_daemon(parsed_options, values, settings)
    results = [
        _ping_daemon(address, instruction, number, settings)
        for instruction, number in zip(instructions, numbers, strict=True)
    ]
    if "quiet" in values:
        pass
    elif output:
        sys.stdout.writelines(_render_ads(output, results, destination))
    else:
        lines = [
            _format_result(result, destination, "table" in values, "verbose" in values) for result in results
        ]
        print(*[_TABLE_HEADING] * ("table" in values), *lines, sep="\n")
    return int(any(result.error for result in results))


def _parse_instruction(word: str) -> int:
    if word.isdecimal() and len(word) < 10:
        return int(word)
    if word.upper() not in _NUMBERS_BY_NAME:
        raise UsageError(f"unknown level {word}", f'ERROR: Could not understand TOKEN "{word}".')
    return _NUMBERS_BY_NAME[word.upper()]


def _locate_daemon(
    parsed_options: Sequence[ParsedOption], values: dict[str, str], settings: Settings
) -> tuple[Address, str]:
    """Return the address of the daemon that the options select, and its description."""
    daemon, name = values.get("type", "schedd").lower(), values.get("name")
    if daemon not in _AD_TYPES:
        raise UsageError(f"there is no daemon called {daemon}")
    if "address" in values:
        return Address(values["address"]), f"daemon at {values['address']}"
    if daemon == "collector":
        address = get_schedd_locator(parsed_options).get_collector_addresses()[0]
        return address, f"collector {address}"
    if not name and "pool" not in values:
        if local_address := read_schedd_address(settings):
            return local_address, f"local {daemon}"
        raise NoDaemonError(f"couldn't locate the local {daemon}")
    host = quote(name or settings.get_text("FULL_HOSTNAME"))
    constraint = f'Name == {host} || Machine == {host} || split(Machine, ".")[0] == {host}'
    collectors = get_schedd_locator(parsed_options).get_collector_addresses()
    for ad in map(to_lowercase_keys, query_collector(collectors, _AD_TYPES[daemon], constraint, settings)):
        return Address(str(ad.get("myaddress"))), f"{daemon} {ad.get('name')!s}"
    raise UsageError(f"there is no {daemon} {host}", f"ERROR: couldn't locate {name}!")


def _ping_daemon(address: Address, instruction: str, number: int, settings: Settings) -> _PingResult:
    ad: Ad = {"AuthCommand": number, "Command": SECURITY_QUERY, "AuthorizationSucceeded": False}
    try:
        with start_command(address, SECURITY_QUERY, settings, queried_command=number) as connection:
            reply, session = connection.receive_literal_ad(), connection.session
    except (NoDaemonError, RefusedError) as error:
        return _PingResult(instruction, ad, str(error))
    if reply.get("authorizationsucceeded") is not True:
        return _PingResult(instruction, ad, f"{address} denies {session.get('user')!s} the permission")
    ad |= dict.fromkeys(("Authentication", "Encryption", "Integrity"), "YES") | {
        "AuthorizationSucceeded": True,
        "AuthMethods": connection.auth_method,
        "CryptoMethods": "AES",
        "MyRemoteUserName": session.get("user"),
        "Sid": str(session.get("sid"))[:32],  # Our own session ids are long tickets.
    }
    names = ("AuthMethodsList", "RemoteVersion", "TrustDomain")
    return _PingResult(instruction, ad | {name: connection.policy.get(name.lower()) for name in names})


def _render_ads(output: Table | AdPrinter, results: list[_PingResult], destination: str) -> Iterator[str]:
    def render_results(selected_results: list[_PingResult]) -> Iterator[str]:
        ads = [result.ad for result in selected_results]
        return output.render([project_ads(ads, output.projection, time.time())])

    if getattr(output, "format_name", "") != "long":
        yield from render_results(results)
        return
    for result in results:
        decision = "DENIED" if result.error else "ALLOWED"
        yield f"# {result.instruction} command to {destination} is {decision}\n"
        yield from render_results([result])


def _format_result(result: _PingResult, destination: str, is_table: bool, is_verbose: bool) -> str:
    instruction, ad, error = result
    method, user = str(ad.get("AuthMethods")), str(ad.get("MyRemoteUserName"))
    if is_table:
        return f"{instruction:>20}" + (
            _TABLE_FAILURE if error else f"{method:>15}{'AES':>11}{'AES':>10}    ALLOW {user}"
        )
    if error:
        return f"{instruction} failed!" + (
            f"\n{error}\n" if is_verbose else "  Use -verbose for more information."
        )
    if not is_verbose:
        return f"{instruction} command using (AES, AES, and {method}) succeeded as {user} to {destination}."
    details = {
        "Destination": destination,
        "Remote Version": ad["RemoteVersion"],
        "Local  Version": CONDOR_VERSION,
        "Session ID": ad["Sid"],
        "Instruction": instruction,
        "Command": ad["AuthCommand"],
        "Encryption": "AES",
        "Integrity": "AES",
        "Authenticated using": method,
        "All authentication methods": ad["AuthMethodsList"],
        "Remote Mapping": user,
        "Authorized": "TRUE",
    }
    return "".join(f"{label + ':':29}{value!s}\n" for label, value in details.items())
