"""A fork server that has imported the daemon, and forks one for each request of
`pyschedd.testing.daemon_process`.

A request, on standard input, is five descriptors: a JSON file of arguments, the pool directory's lock, and
the new daemon's three standard streams. The server exits when its parent does.
"""

import gc
import json
import os
import signal
import socket
import sys
import time
import traceback

import pyschedd.daemon.testbed.native_ops  # noqa: F401 (preloaded, because the daemon imports it lazily)
from pyschedd.daemon.__main__ import main as run_daemon


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Children are reaped automatically.
    gc.freeze()
    with socket.socket(fileno=os.dup(sys.stdin.fileno())) as parent:
        while descriptors := socket.recv_fds(parent, 1, 5)[1]:
            if os.fork() == 0:
                parent.close()
                try:
                    os._exit(_run_forked_daemon(*descriptors))
                finally:
                    traceback.print_exc()
                    os._exit(1)
            for descriptor in descriptors:
                os.close(descriptor)


def _run_forked_daemon(arguments_descriptor: int, lock: int, *streams: int) -> int:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    with open(arguments_descriptor) as file:
        path, config_path, environ = json.load(file)
    os.environ.clear()
    os.environ.update(environ)
    time.tzset()
    return run_daemon(path, config_path, str(lock), "temporary")


if __name__ == "__main__":
    main()
    os._exit(0)
