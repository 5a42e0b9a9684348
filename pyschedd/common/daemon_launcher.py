"""Starts a daemon in the background, and waits until it is ready."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from tempfile import TemporaryDirectory
from typing import Literal

from pyschedd.common.errors import PyscheddError
from pyschedd.common.pool_directory import PoolDirectory

READY_MESSAGE = b"ready"

# A daemon that is not detached stops when its standard input is closed, as it is when its parent dies.
Lifetime = Literal["detached", "attached", "temporary"]


def build_daemon_command(pool_directory: PoolDirectory, lock: int, lifetime: str) -> list[str]:
    return [
        sys.executable,
        "-P",
        "-m",
        "pyschedd.daemon",
        pool_directory.path,
        pool_directory.config_path,
        str(lock),
        lifetime,
    ]


def start_daemon(
    pool_directory: PoolDirectory, knobs: Sequence[str], lifetime: Lifetime
) -> subprocess.Popen[bytes]:
    with open(pool_directory.lock_and_prepare(knobs)) as lock, open(pool_directory.log_path, "ab") as log:
        daemon = subprocess.Popen(
            build_daemon_command(pool_directory, lock.fileno(), lifetime),
            stdin=subprocess.DEVNULL if lifetime == "detached" else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
    assert daemon.stdout
    with daemon.stdout:
        startup_output = daemon.stdout.read()
    if startup_output != READY_MESSAGE:
        stop_daemon(daemon)
        raise make_startup_error(pool_directory, startup_output)
    return daemon


def make_startup_error(pool_directory: PoolDirectory, startup_output: bytes) -> PyscheddError:
    """Return the error for a daemon that wrote `startup_output` instead of READY_MESSAGE."""
    with open(pool_directory.log_path, errors="replace") as log:
        return PyscheddError(
            os.fsdecode(startup_output) or f"the daemon exited during startup:\n{log.read()[-2000:]}"
        )


def stop_daemon(daemon: subprocess.Popen[bytes]) -> None:
    if daemon.stdin:
        daemon.stdin.close()
    daemon.wait()


@contextmanager
def run_private_pool(path: str | None = None, knobs: Sequence[str] = ()) -> Iterator[PoolDirectory]:
    """Run a pool, and stop it and its jobs when the context exits.

    Without `path`, its directory is temporary.
    """
    with (
        nullcontext(path)
        if path
        else TemporaryDirectory(prefix="pyschedd-", ignore_cleanup_errors=True) as pool_path
    ):
        pool_directory = PoolDirectory(pool_path)
        daemon = start_daemon(pool_directory, knobs, "attached" if path else "temporary")
        try:
            yield pool_directory
        finally:
            stop_daemon(daemon)
