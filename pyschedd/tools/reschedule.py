"""condor_reschedule."""

from pyschedd.common.options import Command, Option
from pyschedd.tools.daemon_command import TARGET_OPTIONS, send_command

COMMAND = Command(
    "condor_reschedule [OPTIONS] [NAME]",
    "Match idle jobs to slots now. The daemon does so by itself whenever jobs or slots change.",
    [*TARGET_OPTIONS, Option("sch|edd")],
)


def main(argv: list[str]) -> int:
    return send_command("reschedule", "schedd", list(COMMAND.parse_arguments(argv)))
