"""Chirp's confinement to the job's directory, and its limits on clients that do not authenticate."""

import contextlib
import os
import socket
import threading

import pytest

from pyschedd.execute.chirp import files
from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.local.chirp_listener import MAX_UNAUTHENTICATED_CONNECTIONS, ChirpListener
from pyschedd_protocol import chirp


@pytest.mark.parametrize(
    "request_words",
    [
        ("getfile", "data/file"),
        ("open", "data/new", os.O_WRONLY | os.O_CREAT, 0o600),
        ("truncate", "data/file", 0),
        ("getdir", "data"),
        ("unlink", "data/file"),
        ("rename", "data/file", "moved"),
        ("link", "data/file", "linked"),
    ],
    ids=lambda words: words[0],
)
def test_a_directory_that_becomes_a_link_after_the_check_is_refused(tmp_path, monkeypatch, request_words):
    (directory := tmp_path / "job/data").mkdir(parents=True)
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_text("private")

    def replace_directory_after(resolve):
        def resolve_and_replace(job, name):
            path = resolve(job, name)
            directory.rmdir()
            directory.symlink_to(outside)
            return path

        return resolve_and_replace

    for name in ("resolve_target", "resolve_entry"):
        monkeypatch.setattr(files, name, replace_directory_after(getattr(files, name)))
    options = {"host": "host", "allowed_directories": []}
    job = JobAd({"job": {"Iwd": str(directory.parent)}, "slot": {}, "options": options}, 0)
    with pytest.raises(PermissionError):
        files.ChirpFiles(job).execute_command(*request_words)
    assert [path.read_text() for path in outside.iterdir()] == ["private"]


@contextlib.contextmanager
def run_listener(timeout):
    """Yield a function that connects to a listener, which echoes one request of each authenticated client."""

    def serve_clients():
        with contextlib.suppress(OSError):
            for connection in ChirpListener(listener, "secret", timeout).iter_connections():
                with connection:
                    connection.sendall(connection.recv(100))

    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener, contextlib.ExitStack() as clients:
        (thread := threading.Thread(target=serve_clients)).start()
        try:
            yield lambda: clients.enter_context(socket.create_connection(listener.getsockname(), 30))
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def test_idle_connections_do_not_exclude_the_job():
    with run_listener(timeout=600) as connect:
        idle_clients = [connect() for _ in range(MAX_UNAUTHENTICATED_CONNECTIONS + 1)]
        assert idle_clients[0].recv(1) == b""
        (client := connect()).sendall(b"cookie secret\nversion\n")
        assert client.recv(100) == b"version\n"
        (client := connect()).sendall(b"cookie wrong\n")
        assert int(client.recv(100)) == chirp.NOT_AUTHENTICATED


def test_an_incomplete_cookie_times_out():
    with run_listener(timeout=0.05) as connect:
        (client := connect()).sendall(b"cookie sec")
        assert client.recv(1) == b""
