"""Rejects jobs that request unsupported features. condor_submit checks the commands, and this the
attributes.
"""

from collections.abc import Mapping

from pyschedd.common.constants import LOCAL, SCHEDULER, VANILLA, HoldCode
from pyschedd.common.errors import RefusedError
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell

_UNIVERSES: dict[Cell, str] = {9: "grid", 10: "java", 11: "parallel", 13: "vm"}
_COMMANDS = {
    "tooldaemoncmd": "tool_daemon_cmd",
    "ec2accesskeyid": "aws_access_key_id_file",
    "commoninputfiles": "transfer_common_input",
    "encryptexecutedirectory": "encrypt_execute_directory",
    "wantparallelscheduling": "WantParallelScheduling",
    "lastmatchlistlength": "match_list_length",
    "targetannexname": "annex_name",
    "publicinputfiles": "public_input_files",
}
# The starters of a real pool implement these additional commands.
_COMMANDS_WITHOUT_STARTERS = _COMMANDS | {
    "mountunderscratch": "mount_under_scratch",
    "primaryunixgroup": "primary_unix_group",
    "suspendjobatexec": "suspend_job_at_exec",
}

_ALTERNATIVES = {
    "jobuniverse": "use vanilla, container, docker, local or scheduler",
    "commoninputfiles": "use transfer_input_files",
    "publicinputfiles": "list a URL in transfer_input_files",
    "lastmatchlistlength": "use job_machine_attrs = Name",
    "mountunderscratch": "use $TMPDIR, or a container",
    "wantparallelscheduling": "use request_cpus for one job with several cores",
}


def find_unsupported_command(ad: Mapping[str, Cell], has_starters: bool = False) -> str:
    """Return the first unsupported submit command that `ad` uses, or ""."""
    commands = _COMMANDS if has_starters else _COMMANDS_WITHOUT_STARTERS
    for key in ("jobuniverse", *filter(ad.__contains__, commands)):
        if command := _get_unsupported_command(key, ad.get(key), commands):
            return command
    return ""


def get_hold_reason(ad: Mapping[str, Cell], has_starters: bool) -> tuple[str, int] | None:
    """A hold reason and code, if the job must not start. An import or an edit can bring in such a job."""
    if not (command := find_unsupported_command(ad, has_starters)):
        return None
    # No policy releases this code, so the job is not held and released in a loop.
    return f"The job cannot start, since {command} is not supported by this schedd", HoldCode.USER_REQUEST


def check_supported(block: Block, has_starters: bool) -> None:
    commands = _COMMANDS if has_starters else _COMMANDS_WITHOUT_STARTERS
    for key in filter(block.has_attribute, ("jobuniverse", *commands)):
        for cell in block.get_column(key).get_values():
            if command := _get_unsupported_command(key, cell, commands):
                alternative = _ALTERNATIVES.get(key, "submit without it, or to an HTCondor schedd")
                raise RefusedError("invalid", f"{command} is not supported by this schedd: {alternative}")


def _get_unsupported_command(key: str, cell: Cell, commands: Mapping[str, str]) -> str:
    if key == "jobuniverse":
        return (
            "" if cell in (None, VANILLA, LOCAL, SCHEDULER) else f"universe = {_UNIVERSES.get(cell, cell)!s}"
        )
    return "" if cell in (None, False, "", b"undefined") else commands[key]
