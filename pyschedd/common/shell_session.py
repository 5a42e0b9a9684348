"""The handoff between a local starter and condor_ssh_to_job, which starts a shell in the starter's job.

The command peeks at `REQUEST_NAME`. The starter writes a `SessionSpec` to a private file, and replies with
its path. The file's owner proves that the job is on this machine and runs as the command's user.
"""

from typing import TypedDict

REQUEST_NAME = "//shell-session"  # not the name of any file in a scratch directory
PID_REQUEST_NAME = "//pid"  # for condor_who: the reply is the process id of the job
FILE_PREFIX = "shell-session-"


class SessionSpec(TypedDict):
    cwd: str
    environment: dict[str, str]
    container_prefix: list[str]  # the words that run a command in the job's container
    marker_prefix: str  # with a number, the directory that exists during a session
    slot_name: str
    job_pid: int
    is_interactive: bool
