"""condor_ssh_to_job, for jobs on this machine. It starts the shell itself, so it needs no sshd."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence

from pyschedd.client import Client
from pyschedd.common.constants import IDLE, RUNNING
from pyschedd.common.errors import PyscheddError, RefusedError, UsageError
from pyschedd.common.options import Command, Option
from pyschedd.common.shell_session import FILE_PREFIX, REQUEST_NAME, SessionSpec
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd
from pyschedd.tools.job_selection import parse_job_id
from pyschedd.tools.stdio import print_hint

COMMAND = Command(
    "condor_ssh_to_job [OPTIONS] CLUSTER[.PROC] [COMMAND...]",
    "Start a shell, or run COMMAND, in the directory, environment and container of a job on this machine.\n"
    "The session ends when the job does.",
    [
        Option("auto-retry", help="Wait for an idle job to start"),
        Option("remove-on-interrupt", help="Remove the job if the wait is interrupted"),
        Option("X", help="Pass DISPLAY and XAUTHORITY to the shell"),
        *SCHEDD_OPTIONS,
        Option("ssh", "COMMAND", unsupported_reason="the shell is started without ssh"),
    ],
    "condor_ssh_to_job 12.3\ncondor_ssh_to_job 12.3 ls -l",
)

_POLL_INTERVAL_SECONDS = 0.1
_START_TIMEOUT_SECONDS = 5  # from the end of the input transfer until the starter has started the job
_HANGUP_TIMEOUT_SECONDS = 5
# Its arguments are NAME=VALUE..., `--`, and the shell's arguments. A container may lack any shell but sh.
_SHELL_SCRIPT = """
while [ "$1" != -- ]; do export "$1"; shift; done; shift
[ -x "$SHELL" ] || SHELL=$(command -v bash) || SHELL=/bin/sh
exec "$SHELL" "$@"
"""


def main(argv: list[str]) -> int:
    # As with ssh, the words after the job id belong to the command.
    job_index = next((index for index, word in enumerate(argv) if parse_job_id(word)), len(argv))
    parsed_options = list(COMMAND.parse_arguments(argv[:job_index]))
    if not (parts := job_index < len(argv) and parse_job_id(argv[job_index])):
        raise UsageError("Job ID not specified.")
    names = {option.name for option in parsed_options}
    return run_session(
        connect_to_schedd(parsed_options),
        f"{parts[0]}.{parts[1] or 0}",
        argv[job_index + 1 :],
        waits="auto-retry" in names,
        removes_on_interrupt="remove-on-interrupt" in names,
        forwards_display="X" in names,
    )


def run_session(
    client: Client,
    job: str,
    command: Sequence[str] = (),
    *,
    waits: bool = True,
    removes_on_interrupt: bool = True,
    forwards_display: bool = True,
) -> int:
    """Run `command`, or a shell, in `job`, and return its exit status. The defaults suit condor_submit -i."""
    try:
        spec = _request_session(client, job, waits)
    except KeyboardInterrupt:
        if removes_on_interrupt:
            client.remove(job)
        raise
    names = ("TERM", "DISPLAY", "XAUTHORITY") if forwards_display else ("TERM",)
    assignments = [f"{name}={os.environ[name]}" for name in names if name in os.environ]
    shell_arguments = ["-c", " ".join(command)] if command else []
    if not command:
        print(f"Welcome to {spec['slot_name']}!")
        print(f"Your condor job is running with pid(s) {spec['job_pid']}.", flush=True)
    return _run_shell(spec, ["/bin/sh", "-c", _SHELL_SCRIPT, "sh", *assignments, "--", *shell_arguments])


def _request_session(client: Client, job: str, waits: bool) -> SessionSpec:
    if waits and _get_status(client, job) == IDLE:
        print("Waiting for job to start...", flush=True)
        print_hint(f"pyschedd why {job} says what it is waiting for.")
        client.wait(job, until=f"JobStatus != {IDLE}")
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while True:
        if _get_status(client, job) != RUNNING:
            print_hint(f"pyschedd why {job} explains its state.")
            raise PyscheddError(f"Job {job} is not running.")
        try:
            reply = client.request("peek", job=job, name=REQUEST_NAME, offset=0, limit=4096)
            return _read_spec(job, os.fsdecode(reply["data"]))
        except RefusedError as error:
            # A job is marked running before its process exists.
            if client.query(job, attributes=["TransferringInput"]) == [{"TransferringInput": True}]:
                deadline = time.monotonic() + _START_TIMEOUT_SECONDS
            if "not running" not in str(error) or time.monotonic() > deadline:
                cause = str(error).removeprefix(f"cannot read {REQUEST_NAME}: ")
                raise PyscheddError(f"Cannot start a shell in job {job}: {cause}") from None
        time.sleep(_POLL_INTERVAL_SECONDS)


def _get_status(client: Client, job: str) -> object:
    if not (ads := client.query(job, attributes=["JobStatus"])):
        raise PyscheddError(f"Job {job} is not in the queue.")
    return ads[0]["JobStatus"]


def _read_spec(job: str, path: str) -> SessionSpec:
    """Read and delete the starter's file at `path`. Another user's file must never choose our command."""
    if not path:
        raise PyscheddError(f"Job {job} is simulated, so it has no process for a shell to join.")
    with contextlib.suppress(FileNotFoundError, PermissionError), open(path, encoding="ascii") as file:
        if os.path.basename(path).startswith(FILE_PREFIX) and os.fstat(file.fileno()).st_uid == os.geteuid():
            os.unlink(path)
            spec: SessionSpec = json.load(file)
            return spec
    raise PyscheddError(f"Job {job} is not a process of your user on this machine.")


def _run_shell(spec: SessionSpec, command: list[str]) -> int:
    """Run `command` until it exits or the job ends. The end of an interactive job's first shell ends it."""
    number, marker = _create_marker(spec["marker_prefix"])
    # The terminal sends these to the shell too, which decides what they do.
    for signal_number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(signal_number, lambda *_: None)
    for signal_number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(signal_number, lambda received, _: sys.exit(128 + received))
    shell = None
    try:
        shell = subprocess.Popen(
            [*spec["container_prefix"], *command], cwd=spec["cwd"], env=spec["environment"]
        )
        while os.path.isdir(marker):  # The starter deletes it with the scratch directory.
            with contextlib.suppress(subprocess.TimeoutExpired):
                code = shell.wait(_POLL_INTERVAL_SECONDS)
                return code if code >= 0 else 128 - code
        print("Connection to the job closed, because it has ended.", file=sys.stderr)
        return 255
    finally:
        if shell:
            _stop_shell(shell)
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            os.rmdir(marker)
            if spec["is_interactive"] and number == 1:
                os.kill(spec["job_pid"], signal.SIGTERM)


def _create_marker(prefix: str) -> tuple[int, str]:
    """Create the directory `prefix` + N for the lowest free N. Return N and the path."""
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            os.mkdir(marker := f"{prefix}{number}")
            break
    return number, marker


def _stop_shell(shell: subprocess.Popen[bytes]) -> None:
    shell.send_signal(signal.SIGHUP)
    try:
        shell.wait(_HANGUP_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        shell.kill()
