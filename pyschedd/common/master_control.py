"""The files through which commands reach a pool's condor_master."""

import socket
from typing import Literal

from pyschedd.common.errors import PyscheddError
from pyschedd.common.pool_paths import ShortSocketPath

MASTER_SOCKET_NAME = "master.sock"  # for datagrams, from the master's account only
MASTER_LOCK_NAME = "master.lock"  # holds the master's process id and, once it has exited, its exit status

# "on" starts the daemon once none is running, and "off" cancels that. "terminate" is "off" for a daemon
# that answers no request, as while it starts. "exit" applies when the daemon exits.
type MasterCommand = Literal["on", "off", "terminate", "exit", "ping"]


def send_master_command(directory: str, command: MasterCommand) -> bool:
    """Send `command` to the master of the pool in `directory`, and return whether there is one."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        try:
            with ShortSocketPath(f"{directory}/{MASTER_SOCKET_NAME}") as address:
                sender.connect(address)
            if command != "ping":
                sender.send(command.encode())
        except FileNotFoundError, ConnectionRefusedError:
            return False
        except PermissionError:
            if command == "ping":
                return False
            raise PyscheddError(f"only its owner may control the condor_master of {directory}") from None
    return True


def read_master_status(directory: str) -> tuple[int, int | None]:
    """Return the process id of the last master in `directory`, or 0, and its exit status, or None."""
    try:
        with open(f"{directory}/{MASTER_LOCK_NAME}") as file:
            numbers = list(map(int, file.read().split()))
    except FileNotFoundError:
        numbers = []
    return (numbers[0] if numbers else 0), (numbers[1] if len(numbers) > 1 else None)
