"""Cleanup after a runner was killed, possibly together with its local starters.

A runner, its starters and their jobs all have the runner's token in their environment. The token file exists
for as long as any of them may.
"""

import contextlib
import glob
import itertools
import os
import signal
import time

from pyschedd.execute.local import processes
from pyschedd.execute.local.processes import Process
from pyschedd.transfer import file_ops

TOKEN_VARIABLE = "_PYSCHEDD_RUNNER"
SOCKET_NAME = "runner.sock"
TOKEN_FILE_NAME = "runner.token"
LOG_NAME = "runner.log"
_KILL_TIMEOUT = 30


def get_slot_prefix(execute: str, token: str) -> str:
    """Return the path prefix of a runner's slot directories.

    It is short, since jobs create sockets in TMPDIR.
    """
    return f"{execute}/dir_{token[:6]}_"


def get_runner_directory(root: str, number: int) -> str:
    """Return the directory of runner `number`. Numbers above 1 are used while earlier runners drain."""
    return root if number == 1 else f"{root}/{number}"


def list_runner_numbers(root: str) -> list[int]:
    """Return 1, and the number of every other runner that has a token file below `root`."""
    paths = glob.glob(f"[0-9]*/{TOKEN_FILE_NAME}", root_dir=root)
    return sorted({1, *(int(name) for path in paths if (name := os.path.dirname(path)).isdecimal())})


def write_token(directory: str, token: str) -> None:
    os.makedirs(directory, 0o700, exist_ok=True)
    os.chmod(directory, 0o700)
    with open(f"{directory}/{TOKEN_FILE_NAME}", "w") as file:
        file.write(token)


def read_token(directory: str) -> str:
    try:
        with open(f"{directory}/{TOKEN_FILE_NAME}") as file:
            return file.read()
    except FileNotFoundError, NotADirectoryError:
        return ""


def remove_runner_files(directory: str) -> None:
    """Remove the runner's token file and socket.

    The socket is last, since it prevents a successor from starting.
    """
    for name in (TOKEN_FILE_NAME, SOCKET_NAME):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{directory}/{name}")


def clean_up_runners(root: str, execute: str) -> None:
    """Call `clean_up_runner` for every runner that has a token file in or below `root`."""
    for number in list_runner_numbers(root):
        directory = get_runner_directory(root, number)
        clean_up_runner(directory, execute, read_token(directory))


def clean_up_runner(directory: str, execute: str, token: str) -> None:
    """Kill the processes that carry `token`, and remove their scratch directories from `execute`."""
    if token:
        _kill_marked_processes(f"{TOKEN_VARIABLE}={token}".encode())
        for path in glob.glob(glob.escape(get_slot_prefix(execute, token)) + "*"):
            file_ops.remove_tree(path)
    # If the pool was deleted and created again, the directory belongs to another runner.
    if read_token(directory) in (token, ""):
        remove_runner_files(directory)


def find_runner_directory(token: str) -> str | None:
    """Return the directory that the live runner with `token` has on its command line, if there is one."""
    marker = f"{TOKEN_VARIABLE}={token}".encode()
    for process in processes.list_processes():
        if marker in processes.read_proc_file(process.pid, "environ").split(b"\0"):
            for code, argument in itertools.pairwise(
                processes.read_proc_file(process.pid, "cmdline").split(b"\0")
            ):
                if f"os.environ['{TOKEN_VARIABLE}']".encode() in code:
                    return os.fsdecode(argument)
    return None


def _kill_marked_processes(marker: bytes) -> None:
    seen_ids: set[tuple[int, int]] = set()

    def find_marked_processes() -> list[Process]:
        others = [candidate for candidate in processes.list_processes() if candidate.pid != os.getpid()]
        marked = [
            candidate
            for candidate in others
            if (candidate.pid, candidate.start_time) in seen_ids
            or marker in processes.read_proc_file(candidate.pid, "environ").split(b"\0")
        ]
        targets = marked + processes.find_descendants([candidate.pid for candidate in marked], {os.getpid()})
        seen_ids.update((candidate.pid, candidate.start_time) for candidate in targets)
        return targets

    # Stop them first: a dying starter would orphan processes that have cleared the marker.
    targets = processes.freeze_processes(find_marked_processes)
    deadline = time.monotonic() + _KILL_TIMEOUT
    while True:
        for process in targets:
            processes.send_signal(process, signal.SIGKILL)
        if all(process.state in "ZX" for process in targets) or time.monotonic() > deadline:
            return
        time.sleep(processes.POLL_INTERVAL)
        targets = find_marked_processes()
