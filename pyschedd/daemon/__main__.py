"""The entry point of a daemon that `pyschedd.daemon_launcher` starts."""

import os
import shutil
import sys

from pyschedd.common.daemon_launcher import READY_MESSAGE, build_daemon_command
from pyschedd.common.errors import PyscheddError
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.daemon import process


def main(path: str, config_path: str, lock: str, lifetime: str) -> int:
    def notify_ready() -> None:
        if not os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno()):  # as they are after a restart
            os.write(sys.stdout.fileno(), READY_MESSAGE)
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        else:
            pool_directory.refresh_commands()

    os.set_inheritable(int(lock), False)
    pool_directory = PoolDirectory(path, config_path)
    try:
        should_restart = process.run_daemon(
            pool_directory, notify_ready, None if lifetime == "detached" else sys.stdin.fileno()
        )
    except PyscheddError as error:
        os.write(sys.stdout.fileno(), os.fsencode(str(error)))
        return 1
    if should_restart:
        os.set_inheritable(int(lock), True)
        os.execv(sys.executable, build_daemon_command(pool_directory, int(lock), lifetime))
    if lifetime == "temporary":
        shutil.rmtree(path, ignore_errors=True)  # Its parent may have been killed.
    return 0


if __name__ == "__main__":
    # A thread that is blocked on an unresponsive file system must not keep the lock.
    os._exit(main(*sys.argv[1:]))
