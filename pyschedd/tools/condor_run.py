"""condor_run."""

import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Mapping
from typing import Any

from pyschedd.classad.cells import quote
from pyschedd.client import Client
from pyschedd.client.operations import Submitted
from pyschedd.common.constants import HELD, REMOVED
from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd.common.options import Command, Option, ParsedOption, get_option_values
from pyschedd.tools.stdio import print_hint

COMMAND = Command(
    "condor_run [OPTIONS] 'SHELL COMMAND'",
    "Run a command as a job, in this directory and with this environment. When it ends, print its\n"
    "output and exit with its status. CONDOR_REQUIREMENTS, CONDOR_ARCH and CONDOR_OPSYS choose the slot.",
    [
        Option("a|ppend", "COMMAND", "Add this line to the submit description; may be repeated"),
        Option("u|niverse", "NAME", "Run in that universe; the default is vanilla"),
        Option("getenv"),
    ],
    "condor_run -a request_cpus=4 'make -j 4'",
)

_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_RESULT_ATTRIBUTES = ["JobStatus", "ExitBySignal", "ExitCode", "ExitSignal", "HoldReason", "RemoveReason"]
# A user who holds the job can release it. Any other hold would block this command forever.
_FINISHED_CONSTRAINT = "JobStatus == 3 || JobStatus == 4 || (JobStatus == 5 && HoldReasonCode =!= 1)"
_TIMEOUT_SECONDS = 5


class _SignalError(PyscheddError):
    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Killed by {signal.Signals(signal_number).name}.")
        self.signal_number = signal_number


def main(argv: list[str]) -> int:
    options, words = _split_arguments(argv)
    if not words:
        raise UsageError("there is no command to run")
    for signal_number in _SIGNALS:
        signal.signal(signal_number, _raise_signal_error)
    try:
        # The job may have a different /tmp, as under a system service, but it must see this directory.
        scratch = tempfile.TemporaryDirectory(prefix=".condor_run.", dir=".", ignore_cleanup_errors=True)
    except OSError as error:
        raise PyscheddError(
            f"Can't create temporary files in the current directory: {error.strerror}"
        ) from None
    try:
        with scratch as path:
            directory = os.path.basename(path)
            _write_script(f"{directory}/command", os.environ.get("SHELL") or "/bin/sh", words)
            job = _run_job(Client(), _build_description(directory, options, os.environ))
            _print_job_output(directory)
    except _SignalError as signal_error:
        print(signal_error, file=sys.stderr)
        return 128 + signal_error.signal_number
    return _get_exit_status(job)


def _raise_signal_error(signal_number: int, _: object) -> None:
    raise _SignalError(signal_number)


def _split_arguments(argv: list[str]) -> tuple[list[ParsedOption], list[str]]:
    """Split `argv` into options and the shell command.

    After the command's first word, only -a and -u are options.
    """
    options: list[ParsedOption] = []
    words: list[str] = []
    position = 0
    while position < len(argv):
        word = argv[position]
        if word in ("-a", "-u") or (word.startswith("-") and not words):
            options.append(next(COMMAND.parse_arguments(argv[position : position + 2])))
            position += len(options[-1].values)
        else:
            words.append(word)
        position += 1
    return options, words


def _write_script(path: str, shell: str, words: list[str]) -> None:
    with open(path, "wb") as script:
        script.write(os.fsencode(f"#!{shell}\n{' '.join(words)}\n"))
    os.chmod(path, 0o700)


def _build_description(directory: str, options: list[ParsedOption], environ: Mapping[str, str]) -> str:
    lines = [f"executable = {directory}/command", f"output = {directory}/out", f"error = {directory}/err"]
    lines += ["getenv = true", "notification = never"]
    terms = [f"({environ['CONDOR_REQUIREMENTS']})"] if environ.get("CONDOR_REQUIREMENTS") else []
    for attribute in ("Arch", "OpSys"):
        if required_value := environ.get(f"CONDOR_{attribute.upper()}"):
            terms.append(f"{attribute} == {quote(required_value)}")
    lines.append(f"requirements = {' && '.join(terms)}")
    lines += [f"universe = {option.value}" for option in options if option.name == "universe"]
    lines += get_option_values(options, "append")
    return "\n".join([*lines, "queue", ""])


def _run_job(client: Client, description: str) -> dict[str, Any]:
    """Submit the job and return its final ad. The job is always removed from the queue."""
    # A signal during submission would leave a job with an unknown id.
    saved_signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    job = client.submit(description)
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, saved_signal_mask)
        for warning in job.warnings:
            print(f"WARNING: {warning}", file=sys.stderr, flush=True)
        return _wait_for_final_ad(client, job)
    finally:
        if client.remove(job, reason="via condor_run").get("done"):
            client.wait(job, timeout=_TIMEOUT_SECONDS)


def _wait_for_final_ad(client: Client, job: Submitted) -> dict[str, Any]:
    if not client.wait(job, until="JobStatus != 1", timeout=_TIMEOUT_SECONDS):
        print_hint(f"Job {job}.0 has not started yet; condor_q -analyze {job}.0 says why.")
    client.wait(job, until=_FINISHED_CONSTRAINT)
    ads = client.query(job, attributes=_RESULT_ATTRIBUTES) or client.history(
        job, attributes=_RESULT_ATTRIBUTES, limit=1
    )
    if not ads:
        raise PyscheddError(f"job {job}.0 has ended, but the history has no record of how")
    return ads[0]


def _print_job_output(directory: str) -> None:
    for name, stream in (("out", sys.stdout), ("err", sys.stderr)):
        if os.path.exists(f"{directory}/{name}"):
            with open(f"{directory}/{name}", "rb") as file:
                shutil.copyfileobj(file, stream.buffer)
            stream.flush()


def _get_exit_status(job: dict[str, Any]) -> int:
    if job["JobStatus"] == HELD:
        raise PyscheddError(f"the job was held, and has been removed: {job['HoldReason']}")
    if job["JobStatus"] == REMOVED:
        print("The job was aborted", file=sys.stderr)
        return 1
    if job.get("ExitBySignal"):
        print(f"Condor job killed by signal {job['ExitSignal']}.", file=sys.stderr)
        return 128 + int(job["ExitSignal"])
    return int(job["ExitCode"])
