"""Runs in the virtual machine, and answers the host's pickled calls on the virtio ports.

Root serves the first port. A process of CLIENT_USER serves the others, each with its own `Client`.
"""

import os
import pickle
import pwd
import threading
from pathlib import Path

from pyschedd import Client

CLIENT_USER = "alice"

_thread_state = threading.local()


def call_client(method_name, /, *args, **kwargs):
    """Call the method `method_name` of this port's client, which is connected to the system pool."""
    if not hasattr(_thread_state, "client"):
        _thread_state.client = Client()
    return getattr(_thread_state.client, method_name)(*args, **kwargs)


def serve_calls(descriptor):
    """Read (function, args, kwargs) from `descriptor`, and write (result, exception), indefinitely."""
    with open(descriptor, "rb") as reader, open(os.dup(descriptor), "wb") as writer:
        while True:
            function, args, kwargs = pickle.load(reader)
            try:
                reply = function(*args, **kwargs), None
            except Exception as error:
                reply = None, error
            writer.write(pickle.dumps(reply))
            writer.flush()


def main():
    root_port, *client_ports = (os.open(path, os.O_RDWR) for path in sorted(Path("/dev").glob("vport*")))
    if os.fork():
        serve_calls(root_port)
    account = pwd.getpwnam(CLIENT_USER)
    os.initgroups(CLIENT_USER, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.chdir(account.pw_dir)
    threads = [threading.Thread(target=serve_calls, args=[port]) for port in client_ports]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    main()
