"""Shared code of the tools that send a command to a daemon: target options and HTCondor's
confirmation line.
"""

import sys
from collections.abc import Sequence

from pyschedd.client import Client
from pyschedd.common.errors import UsageError
from pyschedd.common.options import Option, ParsedOption, get_option_values
from pyschedd.tools import version
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd

TARGET_OPTIONS = [
    *SCHEDD_OPTIONS,
    Option("a|ll", help="Send it to every machine of the pool, which is this one"),
    Option("c|onstraint", unsupported_reason="the pool is one machine"),
    Option("v|ersion", help="Print the version"),
]


def get_daemon_name(parsed_options: Sequence[ParsedOption], flags: Sequence[str]) -> str:
    """Return the daemon that -daemon or one of `flags` names, or ""."""
    daemons = [name.lower() for name in get_option_values(parsed_options, "daemon")]
    daemons += [option.name for option in parsed_options if option.name in flags]
    if len(daemons) > 1:
        raise UsageError("can only specify one daemon flag.")
    return daemons[0] if daemons else ""


def connect_to_daemon(daemon: str, parsed_options: Sequence[ParsedOption]) -> tuple[Client, str]:
    """Return a client, and the name of the target for the confirmation line."""
    client = connect_to_schedd(
        [option if option.name else ParsedOption("name", option.values) for option in parsed_options]
    )
    is_named = any(option.name in ("", "name", "all") for option in parsed_options)
    return client, f"{daemon} {client.request('identify')['name']}" if is_named else f"local {daemon}"


def send_command(op: str, daemon: str, parsed_options: Sequence[ParsedOption]) -> int:
    if any(option.name == "version" for option in parsed_options):
        return version.main([])
    client, target = connect_to_daemon(daemon, parsed_options)
    for warning in client.request(op).get("warnings", ()):
        print(f"WARNING: {warning}", file=sys.stderr)
    print(f'Sent "{op.capitalize()}" command to {target}')
    return 0
