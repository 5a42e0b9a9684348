"""condor_reconfig."""

from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command, Option
from pyschedd.tools.daemon_command import TARGET_OPTIONS, get_daemon_name, send_command

_DAEMONS = ("master", "schedd", "startd", "collector", "negotiator")

COMMAND = Command(
    "condor_reconfig [OPTIONS] [NAME]",
    "Make the daemon read its configuration again. If that is broken, it says where, and keeps the old one.",
    [
        *TARGET_OPTIONS,
        Option("da|emon su|bsystem", "NAME", f"One of {', '.join(_DAEMONS)}: pyschedd is all of them"),
        *(Option(f"{daemon[:3]}|{daemon[3:]}") for daemon in _DAEMONS),
        Option("full"),
        Option("dr|ain", unsupported_reason="running jobs are left alone, so there is nothing to drain"),
    ],
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    daemon = get_daemon_name(parsed_options, _DAEMONS) or "master"
    if daemon not in _DAEMONS:
        raise UsageError(f"there is no daemon called {daemon}")
    return send_command("reconfig", daemon, parsed_options)
