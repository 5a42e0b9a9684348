"""condor_evicted_files."""

import errno
import os
import pwd
import shutil
import sys
from contextlib import suppress

from pyschedd.client import Client
from pyschedd.common.options import Command, get_option_values
from pyschedd.execute.local.switch_user import CHECKPOINT_DIRECTORY
from pyschedd.settings.loader import load
from pyschedd.tools.job_selection import parse_job_id
from pyschedd.transfer.checkpoint import CHECKPOINT_NAME, CheckpointDirectory
from pyschedd.transfer.job_spool import JobSpool
from pyschedd_protocol.ad_frame import Frame

_ACTIONS = {"dir": "dir", "find": "dir", "list": "list", "ls": "list", "get": "get", "fetch": "get"}
_FAILURE_STATUS = 255

COMMAND = Command(
    "condor_evicted_files [dir | list | get] CLUSTER.PROC...",
    "Print the directory of a job's checkpoint files, list them, or copy them to ./CLUSTER.PROC.",
    [],
)


def main(argv: list[str]) -> int:
    words = get_option_values(COMMAND.parse_arguments(argv))
    action = words.pop(0) if words and not words[0][:1].isdigit() else "dir"
    if action.lower() not in _ACTIONS:
        print(f"Unknown command '{action}', aborting.")
        return _FAILURE_STATUS
    if not words:
        print(COMMAND.format_help())
        return _FAILURE_STATUS
    jobs = []
    for word in words:
        if not (job := parse_job_id(word)) or job[1] is None:
            print(f"'{word}' is not a job ID, aborting.", file=sys.stderr)
            return _FAILURE_STATUS
        jobs.append((job[0], job[1]))
    status = 0
    for cluster, proc in jobs:
        if len(jobs) > 1:
            print(f"{cluster}.{proc} ", end="")
        status = _apply_action(_ACTIONS[action.lower()], cluster, proc, len(jobs) > 1)
    return status if len(jobs) == 1 else 0


def _find_checkpoint(cluster: int, proc: int) -> str | None:
    """Return the directory of the job's checkpoint. Raises PermissionError if it may be hidden."""
    settings, job_id = load(os.environ, "SCHEDD"), f"{cluster}.{proc}"
    parts = Client().stream("query", jobs={"ids": [job_id]}, values=["Owner"])
    for owner in [str(owner) for part in parts for owner in Frame.from_message(part).get_column("Owner")]:
        try:
            uid = pwd.getpwnam(owner).pw_uid
        except KeyError:  # as in a container
            uid = os.geteuid()
        for path in (
            f"{JobSpool(settings).get_job_directory(owner, cluster, proc)}/{CHECKPOINT_NAME}",
            f"{settings.get_text('SPOOL')}/{CHECKPOINT_DIRECTORY}/{uid}/{job_id}",
        ):
            if committed_path := CheckpointDirectory(path).find_committed_path():
                return committed_path
            with suppress(FileNotFoundError):
                os.stat(path)
    return None


def _apply_action(action: str, cluster: int, proc: int, is_one_of_many: bool) -> int:
    try:
        path = _find_checkpoint(cluster, proc)
    except PermissionError as error:
        print(f"[error {errno.EACCES}: '{error.strerror}' while looking for '{error.filename}']")
        return errno.EACCES
    destination = f"{cluster}.{proc}"
    if not path:
        print("No directory; job was never evicted.")
        return errno.ENOENT
    if action == "dir":
        print(path)
    elif action == "list":
        print("\n" * is_one_of_many, *(f"\t{name}\n" for name in sorted(os.listdir(path))), sep="", end="")
    elif os.path.lexists(destination):
        print(f"Destination directory '{destination}' exists, not modifying.")
        return _FAILURE_STATUS
    else:
        shutil.copytree(path, destination, symlinks=True)
        print(f"Copied to '{destination}'.")
    return 0
