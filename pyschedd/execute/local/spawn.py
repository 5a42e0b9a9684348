"""Starts a job's executable, and diagnoses failures to start it."""

import contextlib
import errno
import functools
import os
import resource
import shutil
import subprocess

from pyschedd.classad.job_arguments import get_job_arguments
from pyschedd.common.constants import SCHEDULER, HoldCode
from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.local.container import Container, has_image
from pyschedd.execute.local.sandbox import Sandbox

_FIRST_LINE_BYTES = 256
_MAX_REPORTED_ARGUMENT_LENGTH = 1000


def prevent_descriptor_inheritance() -> None:
    """Make the open descriptors close on exec, as Python's own are. A user lookup may have opened others."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            with contextlib.suppress(OSError):  # The listing's own descriptor is closed.
                os.set_inheritable(descriptor, False)


def spawn_job(
    job: JobAd, sandbox: Sandbox, environment: dict[str, str], streams: list[int], container: Container | None
) -> subprocess.Popen[bytes]:
    command = _build_command(job, sandbox, container)
    _set_soft_limit(resource.RLIMIT_CORE, job.get("CoreSize", 0))
    _set_soft_limit(resource.RLIMIT_STACK, -1)  # As in HTCondor; programs with large local arrays rely on it.
    niceness, stack_size = _get_niceness(job), job.get("StackSize", 0)
    directory = get_working_directory(job, sandbox)
    if directory != sandbox.cwd and (container or not os.path.isdir(directory)):
        cause = "a container job cannot have one" if container else "it is not a directory"
        raise job.make_error(
            HoldCode.INITIAL_DIRECTORY, 0, f"Cannot use remote_initialdir {directory}: {cause}"
        )
    try:
        return subprocess.Popen(
            command,
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            cwd=directory,
            env=container.build_environment(environment) if container else environment,
            start_new_session=True,
            close_fds=False,  # It would list /proc for each job. See `prevent_descriptor_inheritance`.
            # Only without this function can the much faster vfork be used.
            preexec_fn=functools.partial(_configure_child, niceness, stack_size)
            if niceness or stack_size
            else None,
        )
    except OSError as error:
        arguments = " ".join(command[1:])[:_MAX_REPORTED_ARGUMENT_LENGTH]
        command_text = f"'{command[0]}'" + (f" with arguments {arguments}" if arguments else "")
        cause = f"{_diagnose_exec_error(command[0], error.errno)}(errno={error.errno}: '{error.strerror}')"
        raise job.make_error(
            HoldCode.CREATE_PROCESS, error.errno, f"Failed to execute {command_text}: {cause}"
        ) from None


def get_working_directory(job: JobAd, sandbox: Sandbox) -> str:
    directory = job.get("RemoteIwd", "")
    return os.path.join(sandbox.cwd, directory) if directory else sandbox.cwd


def _configure_child(niceness: int, stack_size: int) -> None:
    """Run after the fork, since a small `stack_size` would crash the starter."""
    os.nice(niceness)
    _set_soft_limit(resource.RLIMIT_STACK, stack_size or -1)


def _build_command(job: JobAd, sandbox: Sandbox, container: Container | None) -> list[str]:
    name = (sandbox.transfer and sandbox.transfer.plan.executable) or job.get("Cmd", "")
    if not name and not container:
        raise job.make_error(HoldCode.CREATE_PROCESS, 0, "The job has no Cmd to execute")
    arguments = get_job_arguments(job.get_strings("Arguments", "Args"))
    wrapper = job.options["wrapper"] if job.universe != SCHEDULER else ""
    if container:
        command = container.build_job_command(name, arguments)
    else:
        command = [_resolve_executable(job, sandbox, name), *arguments]
    return [wrapper, *command] if wrapper else command


def _resolve_executable(job: JobAd, sandbox: Sandbox, name: str) -> str:
    path = os.path.join(sandbox.cwd, name)
    # A container job that runs on the host may name a program on its image's PATH.
    if "/" not in name and has_image(job) and not os.path.exists(path):
        return shutil.which(name) or path
    return path


def _set_soft_limit(resource_id: int, size: int) -> None:
    """Set our soft limit, which the job inherits and which we can raise again.

    A `size` of -1 means the hard limit.
    """
    hard = resource.getrlimit(resource_id)[1]
    exceeds_hard_limit = size < 0 or (hard != resource.RLIM_INFINITY and size > hard)
    resource.setrlimit(resource_id, (hard if exceeds_hard_limit else size, hard))


def _get_niceness(job: JobAd) -> int:
    cell = job.options["scheduler_renice"] if job.universe == SCHEDULER else job.options["renice"]
    value = job.evaluate_cell(cell or 0)
    # HTCondor uses 10 if the expression is not numeric.
    return int(min(max(value, 0), 19)) if isinstance(value, int | float) else 10


def _diagnose_exec_error(path: str, error_number: int | None) -> str:
    """Explain a script's misleading exec error: "No such file" refers to its interpreter."""
    if error_number not in (errno.ENOENT, errno.ENOEXEC):
        return ""
    try:
        with open(path, "rb") as file:
            line = file.readline(_FIRST_LINE_BYTES)
    except OSError:
        return ""
    if line.startswith(b"\xef\xbb\xbf#!"):
        return "the script has a byte-order mark before its #! line "
    if not line.startswith(b"#!"):
        return "" if b"\0" in line else "the script's first line names no interpreter, such as #!/bin/sh "
    crlf_hint = ", which has CRLF (DOS/Windows) line endings" if line.endswith(b"\r\n") else ""
    return (
        f"invalid interpreter ({os.fsdecode(line[2:].strip())}) specified on first line of script{crlf_hint} "
    )
