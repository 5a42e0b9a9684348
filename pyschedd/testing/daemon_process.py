"""Daemon processes for tests. Imports dominate start-up, so each daemon is forked from a fork server."""

import atexit
import functools
import json
import os
import socket
import subprocess
import sys
import tempfile

from pyschedd.common.daemon_launcher import READY_MESSAGE, make_startup_error
from pyschedd.common.pool_directory import PoolDirectory


class DaemonProcess:
    """A test daemon. On `stop`, or when this process dies, it kills its jobs, removes its directory and
    exits.
    """

    def __init__(self, directory: PoolDirectory, lock_fd: int) -> None:
        self._control_socket, child_socket = socket.socketpair()
        read_fd, write_fd = os.pipe()
        with open(read_fd, "rb") as status_pipe:
            with (
                child_socket,
                open(write_fd, "wb"),
                open(directory.log_path, "ab") as log,
                tempfile.TemporaryFile("w+") as arguments_file,
            ):
                json.dump([directory.path, directory.config_path, dict(os.environ)], arguments_file)
                arguments_file.seek(0)
                descriptors = [
                    arguments_file.fileno(),
                    lock_fd,
                    child_socket.fileno(),
                    write_fd,
                    log.fileno(),
                ]
                socket.send_fds(_get_fork_server(os.getpid()), [b"!"], descriptors)
            status = status_pipe.read()
        if status != READY_MESSAGE:
            self.stop()
            raise make_startup_error(directory, status)

    def stop(self) -> None:
        """Stop the daemon, and wait until its process has exited."""
        with self._control_socket:
            self._control_socket.shutdown(socket.SHUT_WR)
            self._control_socket.recv(1)


@functools.cache
def _get_fork_server(owner_pid: int) -> socket.socket:
    """Return the fork server's socket.

    Each `owner_pid` has its own, so a forked test cannot stop its parent's.
    """
    parent_socket, child_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with child_socket:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pyschedd.daemon.fork_server"],
            stdin=child_socket.fileno(),
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    @atexit.register
    def stop_fork_server() -> None:
        if os.getpid() == owner_pid:
            parent_socket.shutdown(socket.SHUT_WR)
            process.wait()
        parent_socket.close()

    return parent_socket
