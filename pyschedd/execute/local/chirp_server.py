"""The Chirp server of one local run. Its threads live in the starter, and so have the owner's privileges."""

import contextlib
import errno
import itertools
import os
import queue
import signal
import socket
import threading
import time
from collections.abc import Sequence
from io import BufferedReader

from pyschedd.execute.chirp.files import ChirpFiles, check_data_length
from pyschedd.execute.chirp.requests import QUEUE_COMMANDS, ChirpReply, get_allowed_commands
from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.local.chirp_listener import ChirpListener
from pyschedd.execute.local.control_channel import ControlChannel
from pyschedd.execute.local.message_socket import Message
from pyschedd_protocol import chirp
from pyschedd_protocol.chirp import make_os_error

_HOST = "127.0.0.1"
_MAX_CONNECTIONS = 256  # that have authenticated
_DRAIN_TIMEOUT = 5
_DAEMON_TIMEOUT = 600
_RESEND_SECONDS = 2  # The runner drops a request while the daemon restarts.
_CHUNK_BYTES = 1 << 20
_OPEN_FLAGS = {"c": os.O_CREAT, "t": os.O_TRUNC, "x": os.O_EXCL, "a": os.O_APPEND}


class ChirpServer:
    """Serves `job` on a loopback port, which it announces in a file in `scratch`, with a secret cookie."""

    def __init__(self, job: JobAd, channel: ControlChannel, scratch: str) -> None:
        self._job, self._channel = job, channel
        self._allowed_commands = get_allowed_commands(job)
        self._cookie = os.urandom(16).hex()
        self._threads: dict[socket.socket, threading.Thread] = {}
        self._request_ids = itertools.count()
        self._request_lock = threading.Lock()
        self._replies: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._is_closing = False
        self._listener = socket.create_server((_HOST, 0))
        config_path = f"{scratch}/{chirp.CONFIG_FILE}"
        with open(config_path, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(f"{_HOST} {self._listener.getsockname()[1]} {self._cookie}\n")
        channel.chirp_reply_handler = self._replies.put
        self._accept_thread = threading.Thread(target=self._accept_connections, daemon=True)
        self._accept_thread.start()

    def close(self) -> None:
        """Finish the requests of clients that have exited: HTCondor's does not wait for a file's reply."""
        self._is_closing = True
        self._replies.put(None)
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accept_thread.join()
        self._listener.close()
        deadline = time.monotonic() + _DRAIN_TIMEOUT
        for connection, thread in list(self._threads.items()):
            thread.join(max(deadline - time.monotonic(), 0))
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _accept_connections(self) -> None:
        # Signals must interrupt the main thread. The other threads inherit this mask.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with contextlib.suppress(OSError):
            for connection in ChirpListener(self._listener, self._cookie).iter_connections():
                if len(self._threads) >= _MAX_CONNECTIONS:
                    connection.close()
                    continue
                thread = threading.Thread(target=self._serve_connection, args=(connection,), daemon=True)
                self._threads[connection] = thread
                thread.start()

    def _serve_connection(self, connection: socket.socket) -> None:
        files = ChirpFiles(self._job)
        try:
            with contextlib.suppress(OSError), connection, connection.makefile("rb") as reader:
                connection.sendall(b"0\n")
                while line := _read_line(reader):
                    try:
                        result, data = self._handle_request(line, connection, reader, files)
                    except OSError as error:
                        result, data = chirp.encode_error(error.errno), b""
                    connection.sendall(b"%d\n%s" % (result, data))
                    if not chirp.is_line_complete(line):
                        return
        finally:
            files.close()
            del self._threads[connection]

    def _handle_request(
        self, line: bytes, connection: socket.socket, reader: BufferedReader, files: ChirpFiles
    ) -> tuple[int, bytes]:
        if not chirp.is_line_complete(line):
            raise make_os_error(errno.EFBIG)
        try:
            command, arguments = chirp.decode_request(line)
        except ValueError:
            raise make_os_error(errno.EINVAL) from None
        if command in chirp.WRITE_COMMANDS:
            arguments[1] = _read_data(reader, arguments[1])
        if command not in self._allowed_commands:
            raise make_os_error(errno.EACCES)
        if command in QUEUE_COMMANDS:
            data = os.fsencode(self._call_daemon(command, arguments))
            return len(data), data
        if command == "open":
            name, letters, mode = arguments
            descriptor, _ = files.execute_command("open", name, _parse_open_flags(letters), mode)
            return descriptor, files.execute_command("fstat", descriptor)[1]
        if command == "putfile":
            return _receive_file(connection, reader, files, *arguments), b""
        return files.execute_command(command, *arguments)

    def _call_daemon(self, command: str, arguments: Sequence[str]) -> str:
        """Return the text of the daemon's reply, which follows its commit. Raise OSError."""
        with self._request_lock:
            request_id, deadline = next(self._request_ids), time.monotonic() + _DAEMON_TIMEOUT
            request = {"id": request_id, "job": self._job.id, "command": command, "arguments": arguments}
            while not self._is_closing and time.monotonic() < deadline:
                self._channel.send_report_from_thread("chirp", **request)
                with contextlib.suppress(queue.Empty):
                    message = self._replies.get(timeout=_RESEND_SECONDS)
                    if message and message["id"] == request_id:
                        if (reply := ChirpReply(*message["reply"])).error_number:
                            raise make_os_error(reply.error_number)
                        return reply.text
        raise make_os_error(errno.ETIMEDOUT)


def _read_line(reader: BufferedReader) -> bytes:
    """Return the next request, which is incomplete if it is too long or the client has disconnected."""
    line = b""
    while not chirp.is_line_complete(line) and (part := reader.readline(chirp.MAX_LINE_BYTES - len(line))):
        line += part
    return line


def _read_data(reader: BufferedReader, length: int) -> bytes:
    """Return the next `length` bytes. Too many are consumed too, so that they are not read as requests."""
    try:
        return reader.read(check_data_length(length))
    except OSError:
        while length > 0 and (data := reader.read(min(length, _CHUNK_BYTES))):
            length -= len(data)
        raise


def _parse_open_flags(letters: str) -> int:
    access_mode = os.O_RDONLY if "w" not in letters else os.O_RDWR if "r" in letters else os.O_WRONLY
    return access_mode | sum(flag for letter, flag in _OPEN_FLAGS.items() if letter in letters)


def _receive_file(
    connection: socket.socket, reader: BufferedReader, files: ChirpFiles, name: str, mode: int, length: int
) -> int:
    """Serve a putfile request, and return the number of bytes that were written."""
    descriptor, _ = files.execute_command("open", name, _parse_open_flags("wct"), mode)
    connection.sendall(b"0\n")
    remaining_bytes, written_bytes = length, 0
    try:
        while remaining_bytes > 0 and (data := reader.read(min(remaining_bytes, _CHUNK_BYTES))):
            remaining_bytes -= len(data)
            written_bytes += files.execute_command("write", descriptor, data)[0]
    finally:
        files.execute_command("close", descriptor)
        _read_data(reader, max(remaining_bytes, 0))
    return written_bytes
