"""condor_preen."""

import sys

from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command, Option, get_option_values
from pyschedd.tools.connection import connect_to_schedd

COMMAND = Command(
    "condor_preen [OPTIONS]",
    "Retry the pending deletions of checkpoints from their checkpoint_destination. Nothing else is deleted.",
    [
        Option("v|erbose", help="List the checkpoints that were deleted"),
        Option("d|ebug", help="Like -verbose, on standard error"),
        Option("m|ail", unsupported_reason="failures are printed, and are in the daemon's log"),
        Option("r|emove", unsupported_reason="only checkpoints are deleted, and that needs no option"),
        Option("l|og", unsupported_reason="redirect the output of -verbose"),
    ],
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    if words := get_option_values(parsed_options):
        raise UsageError(f"unrecognized argument {words[0]}")
    names = {option.name for option in parsed_options}
    streams = [stream for name, stream in (("verbose", sys.stdout), ("debug", sys.stderr)) if name in names]
    status = 0
    for result in connect_to_schedd([]).stream("preen"):
        checkpoint = f"checkpoint {result['number']} of job {result['job']}"
        if result["failure"]:
            print(f"Error: cannot delete {checkpoint}: {result['failure']}", file=sys.stderr)
            status = 1
            continue
        for stream in streams:
            print(f"Deleted {checkpoint}", file=stream)
    return status
