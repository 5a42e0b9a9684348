"""condor_chirp."""

import contextlib
import errno
import os
import socket
import sys
import time
from collections.abc import Iterator
from typing import BinaryIO

from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd_protocol import chirp

_FAILURE_STATUS = 255
_CHUNK_BYTES = 1 << 20
_SUBCOMMANDS = """\
fetch REMOTE_FILE LOCAL_FILE
put [-mode MODE] [-perm PERMISSIONS] LOCAL_FILE REMOTE_FILE
remove REMOTE_FILE
get_job_attr NAME
get_job_attr_delayed NAME
set_job_attr NAME EXPRESSION
set_job_attr_delayed NAME EXPRESSION
ulog TEXT
read [-offset OFFSET] [-stride LENGTH SKIP] REMOTE_FILE LENGTH
write [-offset OFFSET] [-stride LENGTH SKIP] REMOTE_FILE LOCAL_FILE [LENGTH]
rmdir [-r] REMOTE_PATH
getdir [-l] REMOTE_PATH
whoami
whoareyou HOST
link [-s] OLD_PATH NEW_PATH
readlink REMOTE_PATH [LENGTH]
stat|lstat|statfs REMOTE_PATH
access REMOTE_PATH [rwxf]...
chmod REMOTE_PATH MODE
chown|lchown REMOTE_PATH UID GID
truncate REMOTE_PATH LENGTH
utime REMOTE_PATH ACCESS_TIME MODIFICATION_TIME"""
_OPTION_ARITIES = {"-mode": 1, "-perm": 1, "-offset": 1, "-stride": 2}
# the words of a subcommand -> the protocol's command
_ALIASES = {"remove": "unlink", "rmdir -r": "rmall", "getdir -l": "getlongdir", "link -s": "symlink"}
_TEXT_COMMANDS = ("get_job_attr", "get_job_attr_delayed", "whoami", "whoareyou", "readlink")
_STATUS_LABELS = "device inode mode nlink uid gid rdevice size blksize blocks atime mtime ctime"
_FILE_SYSTEM_LABELS = "f_type f_bsize f_blocks f_bfree f_bavail f_files f_ffree"
_ACCESS_MODES = {"r": os.R_OK, "w": os.W_OK, "x": os.X_OK, "f": os.F_OK}


class ChirpClient:
    """A connection to the starter of the job that this process belongs to. Methods raise OSError."""

    def __init__(self) -> None:
        scratch = os.environ.get("_CONDOR_SCRATCH_DIR", ".")
        path = os.environ.get(chirp.CONFIG_VARIABLE) or f"{scratch}/{chirp.CONFIG_FILE}"
        try:
            with open(path) as file:
                host, port, cookie = file.read().split()
            self._socket = socket.create_connection((host, int(port)))
        except (OSError, ValueError) as error:
            raise PyscheddError(
                f"cannot connect to the starter in {path} ({error}); "
                "condor_chirp works only in a vanilla job with want_io_proxy = true"
            ) from None
        self.reader = self._socket.makefile("rb")
        self.send_request("cookie", cookie)

    def send_request(self, *words: int | str, data: bytes = b"") -> int:
        """Send the request `words` and then `data`, and return the result."""
        if len(line := chirp.encode_request(*words)) > chirp.MAX_LINE_BYTES:
            raise chirp.make_os_error(errno.EFBIG)
        self._socket.sendall(line + data)
        if not (reply := self.reader.readline()):
            raise chirp.make_os_error(errno.ECONNRESET)
        if (result := int(reply)) < 0:
            raise chirp.decode_error(result)
        return result

    def request_data(self, *words: int | str) -> bytes:
        return self.reader.read(self.send_request(*words))

    @contextlib.contextmanager
    def open_file(self, name: str, mode: str, permissions: int = 0) -> Iterator[int]:
        descriptor = self.send_request("open", name, mode, permissions)
        self.reader.readline()  # the file's status
        yield descriptor
        self.send_request("close", descriptor)

    def write_data(self, command: str, descriptor: int, data: bytes, *arguments: int) -> None:
        if data and self.send_request(command, descriptor, len(data), *arguments, data=data) < len(data):
            raise chirp.make_os_error(errno.ENOSPC)


def main(argv: list[str]) -> int:
    if argv[:1] in ([], ["-h"], ["-help"], ["--help"]):
        print("Usage, in a running job:", *_SUBCOMMANDS.splitlines(), sep="\n  condor_chirp ")
        return 0 if argv else _FAILURE_STATUS
    try:
        _run_subcommand(*argv)
    except ValueError:
        raise UsageError(f"invalid subcommand or arguments: {' '.join(argv)}") from None
    except OSError as error:
        subject = error.filename or " ".join(argv)
        print(f"Error: {subject}: {error.strerror} (errno {error.errno})", file=sys.stderr)
        return _FAILURE_STATUS
    return 0


def _run_subcommand(name: str, *arguments: str) -> None:
    """Raises ValueError for invalid `arguments`."""
    words, options = list(arguments), {}
    while name in ("put", "read", "write") and words and words[0] in _OPTION_ARITIES:
        end = 1 + _OPTION_ARITIES[words[0]]
        options[words[0]], words = words[1:end], words[end:]
    if words and (alias := f"{name} {words[0]}") in _ALIASES:
        name, words = alias, words[1:]
    match name, words:
        case "fetch", [remote_name, local_name]:
            _fetch_file(ChirpClient(), remote_name, local_name)
        case "put", [local_name, remote_name]:
            _put_file(ChirpClient(), local_name, remote_name, options)
        case "read", [remote_name, length]:
            client, (prefix, position) = ChirpClient(), _parse_position(options)
            with client.open_file(remote_name, "r") as descriptor:
                data = client.request_data(f"{prefix}read", descriptor, int(length), *position)
            sys.stdout.buffer.write(data + b"\n")
        case "write", [remote_name, local_name, *lengths] if len(lengths) <= 1:
            client, (prefix, position) = ChirpClient(), _parse_position(options)
            with _open_local(local_name, "rb") as file, client.open_file(remote_name, "w") as descriptor:
                client.write_data(f"{prefix}write", descriptor, file.read(*map(int, lengths)), *position)
        case _:
            _run_simple_command(_ALIASES.get(name, name), words)


def _parse_position(options: dict[str, list[str]]) -> tuple[str, list[int]]:
    """Return the prefix of the read or write command for `options`, and its offset and stride."""
    numbers = [*map(int, options.get("-offset", ["0"]) + options.get("-stride", []))]
    return "s" if "-stride" in options else "p", numbers


def _open_local(name: str, mode: str) -> contextlib.AbstractContextManager[BinaryIO]:
    if name == "-":
        return contextlib.nullcontext(sys.stdin.buffer if mode == "rb" else sys.stdout.buffer)
    return open(name, "rb") if mode == "rb" else open(name, "wb")


def _fetch_file(client: ChirpClient, remote_name: str, local_name: str) -> None:
    with client.open_file(remote_name, "r") as descriptor:
        if _is_same_file(client, remote_name, local_name):
            return
        with _open_local(local_name, "wb") as file:
            while data := client.request_data("read", descriptor, _CHUNK_BYTES):
                file.write(data)


def _put_file(client: ChirpClient, local_name: str, remote_name: str, options: dict[str, list[str]]) -> None:
    [mode], [permissions] = options.get("-mode", ["wct"]), options.get("-perm", ["777"])
    if _is_same_file(client, remote_name, local_name):
        return
    with (
        _open_local(local_name, "rb") as file,
        client.open_file(remote_name, f"w{mode}", int(permissions, 8)) as descriptor,
    ):
        while data := file.read(_CHUNK_BYTES):
            client.write_data("write", descriptor, data)


def _is_same_file(client: ChirpClient, remote_name: str, local_name: str) -> bool:
    """A job on a shared file system may copy a file onto itself, which must not truncate it."""
    try:
        status = os.stat(local_name)
        client.send_request("stat", remote_name)
    except OSError:
        return False
    _, inode, *_, size, _, _, _, _, change_time = map(int, client.reader.readline().split())
    return (inode, size, change_time) == (status.st_ino, status.st_size, int(status.st_ctime))


def _run_simple_command(command: str, words: list[str]) -> None:
    if command in ("whoami", "whoareyou", "readlink") and len(words) < len(chirp.SIGNATURES[command]):
        words = [*words, "1024"]  # the longest reply
    elif command == "chmod":
        path, mode = words
        words = [path, str(int(mode, 8))]
    elif command == "access":
        path, mode = words
        if not _ACCESS_MODES.keys() >= set(mode):
            raise ValueError(mode)
        words = [path, str(sum(_ACCESS_MODES[letter] for letter in set(mode)))]
    chirp.decode_request(chirp.encode_request(command, *words))
    client = ChirpClient()
    length = client.send_request(command, *words)
    if command in chirp.STATUS_COMMANDS:
        _print_status(
            client.reader.readline(), _FILE_SYSTEM_LABELS if command == "statfs" else _STATUS_LABELS
        )
    elif command == "getlongdir":
        lines = client.reader.read(length).split(b"\n")[:-2]
        for name, status in zip(lines[::2], lines[1::2], strict=False):
            print(os.fsdecode(name))
            _print_status(status, _STATUS_LABELS, indent="\t")
    elif command == "getdir" or command in _TEXT_COMMANDS:
        sys.stdout.buffer.write(client.reader.read(length) + (b"" if command == "getdir" else b"\n"))


def _print_status(line: bytes, labels: str, indent: str = "") -> None:
    for label, number in zip(labels.split(), map(int, line.split()), strict=True):
        print(f"{indent}{label}: {time.ctime(number) if label.endswith('time') else number}")
