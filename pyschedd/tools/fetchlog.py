"""condor_fetchlog."""

import sys

from pyschedd.common.errors import RefusedError, UnknownScheddError, UsageError
from pyschedd.common.options import Command, Option, ParsedOption, get_option_values
from pyschedd.tools import version
from pyschedd.tools.connection import connect_to_schedd

COMMAND = Command(
    "condor_fetchlog [OPTIONS] MACHINE SUBSYSTEM[.EXTENSION]",
    "Print the file that the knob SUBSYSTEM_LOG names on a machine. Every daemon's log is SCHEDD's.",
    [
        Option("p|ool", "HOST[:PORT]", "Look for the machine in that pool"),
        *map(Option, ("master", "schedd", "startd", "collector", "negotiator", "d|ebug")),
        Option("v|ersion", help="Print the version"),
    ],
    "condor_fetchlog ap1.example.org SCHEDD\ncondor_fetchlog ap1.example.org EVENT.old",
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    if any(option.name == "version" for option in parsed_options):
        return version.main([])
    if len(words := get_option_values(parsed_options)) != 2:
        raise UsageError(f"give a machine and a log\nUsage: {COMMAND.usage}")
    machine, name = words
    try:
        client = connect_to_schedd([*parsed_options, ParsedOption("name", [machine])])
        for part in client.stream("fetch_log", name=name):
            sys.stdout.write(part["data"].decode("utf-8", "surrogateescape"))
    except UnknownScheddError:
        print(f"Couldn't locate daemon on {machine}", file=sys.stderr)
        return 1
    except RefusedError as error:
        print(f"Couldn't fetch log: {error}.", file=sys.stderr)
        return 1
    return 0
