"""condor_prio."""

import sys

from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command, Option, ParsedOption, get_option_values
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd
from pyschedd.tools.job_selection import build_selector
from pyschedd.tools.stdio import print_hint

COMMAND = Command(
    "condor_prio {-p PRIORITY | +STEP | -STEP} [OPTIONS] {CLUSTER.PROC | CLUSTER | USER | -a}...",
    "Set or shift JobPrio. Of one user's idle jobs, those with a higher priority start first.",
    [
        Option("p", "PRIORITY", "Set the priority to this integer"),
        *SCHEDD_OPTIONS,
        Option("a|ll", help="Select all the jobs that you may change"),
    ],
    "condor_prio -p 10 12.3\ncondor_prio -5 12",
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    words = get_option_values(parsed_options)
    increments = [_parse_priority(ParsedOption("p", [word])) for word in words if word.startswith(("+", "-"))]
    priorities = [_parse_priority(option) for option in parsed_options if option.name == "p"]
    if not (priorities or increments):
        raise UsageError("You must specify a new priority or priority adjustment.")
    if any(option.name == "all" for option in parsed_options):
        jobs = {"mine": True}
    else:
        jobs = build_selector(word for word in words if not word.startswith(("+", "-")))
    if not jobs:
        raise UsageError("You did not specify any jobs")
    priority = priorities[-1] if priorities else f"JobPrio + {increments[-1]}".encode()
    result = connect_to_schedd(parsed_options).request(
        "edit", jobs=jobs, set={"JobPrio": priority}, evaluate=True, log_updates=True
    )
    for job in result["missing"]:
        if "." in job:
            print(f"Couldn't retrieve current priority for {job}.", file=sys.stderr)
    if not result["count"]:
        print_hint("No job in the queue matches, so nothing was changed.")
    return 0


def _parse_priority(option: ParsedOption) -> int:
    if abs(option.parse_integer()) >= 1 << 31:
        raise UsageError(f"{option.value} is too large for a priority")
    return option.parse_integer()
