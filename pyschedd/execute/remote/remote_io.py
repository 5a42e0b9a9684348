"""The remote file calls with which a starter streams a job's standard files, and serves Chirp.

A job without WantIOProxy can access no file but its streams.
"""

import errno
import os
from typing import Any

import trio

from pyschedd.common.privileges import switch_to_user
from pyschedd.execute.chirp.files import MAX_DATA_BYTES, ChirpFiles, check_data_length
from pyschedd.execute.chirp.requests import get_allowed_commands
from pyschedd.execute.job_ad import JobAd
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.session_client import MAX_MESSAGE_BYTES
from pyschedd.transfer.directory_limits import DirectoryLimits
from pyschedd_protocol import chirp
from pyschedd_protocol.cedar.serialization import Message

# call number -> Chirp's command, which has the same arguments
_STREAM_CALLS = {10: "close", 26: "fsync", 54: "lseek", 66: "open", 71: "read", 120: "write"}
_CHIRP_CALLS = _STREAM_CALLS | {
    1: "access",
    7: "chmod",
    8: "chown",
    19: "fchmod",
    20: "fchown",
    24: "fstat",
    25: "fstatfs",
    27: "ftruncate",
    52: "link",
    55: "lstat",
    58: "mkdir",
    72: "readlink",
    78: "rename",
    79: "rmdir",
    108: "stat",
    109: "statfs",
    111: "symlink",
    113: "truncate",
    115: "unlink",
    242: "utime",
    251: "lchown",
    289: "pread",
    290: "pwrite",
    291: "swrite",
    292: "rmall",
    293: "getfile",
    295: "getlongdir",
    296: "getdir",
    297: "whoami",
    298: "whoareyou",
    299: "sread",
}
PUT_FILE_CALL = 294
_MAP_FILE_CALL = -74  # Some starters ask where a file is before they open it.
_OPEN_FLAGS = {0x100: os.O_CREAT, 0x200: os.O_TRUNC, 0x400: os.O_EXCL, 0x1000: os.O_APPEND}  # CEDAR's numbers
_MAX_STREAM_READ_BYTES = 1 << 20
_STATUS_BYTES = 1024

Reply = tuple[int | bytes | str, ...]


class RemoteIoHandler:
    def __init__(self, job: JobAd) -> None:
        self._job = job
        self._files = ChirpFiles(job)
        self._allows_chirp = "open" in get_allowed_commands(job)
        self.max_message_bytes = MAX_MESSAGE_BYTES + (MAX_DATA_BYTES if self._allows_chirp else 0)

    async def handle_call(self, number: int, call: Message) -> Reply | None:
        """Handle the file call `number` and return its reply, or None if it is not an allowed file call."""
        if number == _MAP_FILE_CALL and self._allows_chirp:
            return 0, f"remote:{call.read_string()}"
        if not (command := (_CHIRP_CALLS if self._allows_chirp else _STREAM_CALLS).get(number)):
            return None
        return await self._execute_command(command, *_read_arguments(command, call))

    async def receive_file(self, channel: Channel, call: Message) -> None:
        """Handle PUT_FILE_CALL, whose data follows in a second message if the file could be opened."""
        name, mode, length = _read_arguments("putfile", call)
        if not self._allows_chirp or length > MAX_DATA_BYTES:
            channel.send(-1, errno.EFBIG if self._allows_chirp else errno.EACCES)
            return
        descriptor, *error = await self._execute_command(
            "open", name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode
        )
        channel.send(descriptor, *error)
        if error:
            return
        data = (await channel.receive()).read_bytes(length) if length > 0 else b""
        write_reply = await self._execute_command("write", descriptor, data)
        close_reply = await self._execute_command("close", descriptor)
        if data:
            channel.send(write_reply[0] if close_reply == (0,) else -1)

    def close(self) -> None:
        self._files.close()

    async def _execute_command(self, command: str, *arguments: Any) -> Reply:
        try:
            result, data = await trio.to_thread.run_sync(self._execute_as_owner, command, *arguments)
        except OSError as error:
            return -1, error.errno or errno.EIO
        if command in chirp.STATUS_COMMANDS:
            return result, data.ljust(_STATUS_BYTES, b"\0")
        if command in ("getdir", "getlongdir"):
            return result, os.fsdecode(data)
        return (result, data) if data else (result,)

    def _execute_as_owner(self, command: str, *arguments: Any) -> tuple[int, bytes]:
        with switch_to_user(self._job.get("Owner", "")):
            if command == "open" and (descriptor := self._open_stream(*arguments[:2])) is not None:
                return descriptor, b""
            if command == "open" and not self._allows_chirp:
                raise chirp.make_os_error(errno.EACCES)
            if command == "read" and not self._allows_chirp:
                arguments = arguments[0], check_data_length(min(arguments[1], _MAX_STREAM_READ_BYTES))
            return self._files.execute_command(command, *arguments)

    def _open_stream(self, name: str, flags: int) -> int | None:
        """Open the file `name`, or return None if it is not a stream of the job in that direction."""
        job, path = self._job, self._job.resolve_submit_path(name)
        is_write = bool(flags & os.O_ACCMODE)
        if not any(
            job.get(f"Stream{stream}", False) and path == job.resolve_submit_path(job.get(stream, ""))
            for stream in (("Out", "Err") if is_write else ("In",))
        ):
            return None
        DirectoryLimits(job).check_stream(path)
        return self._files.open_unconfined(path, flags & ~os.O_ACCMODE | os.O_WRONLY if is_write else 0)


def _read_arguments(command: str, call: Message) -> list[Any]:
    if command == "open":
        flags, mode, name = call.read_integer(), call.read_integer(), call.read_string()
        return [
            name,
            flags & os.O_ACCMODE | sum(flag for bit, flag in _OPEN_FLAGS.items() if flags & bit),
            mode,
        ]
    arguments: list[Any] = [
        call.read_integer() if letter == "i" else call.read_string() for letter in chirp.SIGNATURES[command]
    ]
    if command in chirp.WRITE_COMMANDS:
        arguments[1] = call.read_bytes(arguments[1])
    return arguments
