"""Chirp's file commands, confined to a job's initial directory. They block, and need the owner's rights."""

import errno
import os
import shutil
import stat
from collections.abc import Callable
from typing import Any

from pyschedd.common.privileges import open_file
from pyschedd.execute.chirp.confinement import open_entry, open_target, resolve_entry, resolve_target
from pyschedd.execute.job_ad import JobAd
from pyschedd_protocol import chirp
from pyschedd_protocol.chirp import make_os_error

MAX_DATA_BYTES = 128 << 20  # in one request or reply
_MAX_OPEN_FILES = 32
_MAX_STRIDES = 1 << 20
_PERMISSION_BITS = 0o777
_STATUS_FIELDS = "dev ino mode nlink uid gid rdev size blksize blocks atime mtime ctime"
_FILE_SYSTEM_FIELDS = "bsize blocks bfree bavail files ffree"

type Result = int | bytes | None
type Operation = Callable[..., Result]


def _format_status(status: os.stat_result) -> bytes:
    return b" ".join(b"%d" % getattr(status, f"st_{name}") for name in _STATUS_FIELDS.split()) + b"\n"


def _format_file_system_status(file: int | str) -> bytes:
    """The first number is the file system's type, which Python does not report."""
    status = os.statvfs(file)
    return b"0%s\n" % b"".join(b" %d" % getattr(status, f"f_{name}") for name in _FILE_SYSTEM_FIELDS.split())


def _list_directory(path: str, *, with_status: bool) -> bytes:
    return b"%s\n" % b"".join(
        b"%s\n%s" % (os.fsencode(name), _format_status(os.lstat(f"{path}/{name}")) if with_status else b"")
        for name in sorted(os.listdir(path))
    )


def _check_access(path: str, mode: int) -> None:
    os.stat(path)
    if not os.access(path, mode, effective_ids=True):
        raise make_os_error(errno.EACCES)


def check_data_length(length: int) -> int:
    """Return `length`, or raise OSError if one request or reply cannot have that many bytes."""
    if not 0 <= length <= MAX_DATA_BYTES:
        raise make_os_error(errno.EINVAL if length < 0 else errno.EFBIG)
    return length


def _list_strides(length: int, offset: int, stride_length: int, stride_skip: int) -> list[tuple[int, int]]:
    """Return each stride's index in a buffer of `length` bytes, and its offset in the file."""
    if stride_length <= 0 or check_data_length(length) > stride_length * _MAX_STRIDES:
        raise make_os_error(errno.EINVAL)
    return [(start, offset + i * stride_skip) for i, start in enumerate(range(0, length, stride_length))]


def _read_strides(descriptor: int, length: int, offset: int, stride_length: int, stride_skip: int) -> bytes:
    return b"".join(
        os.pread(descriptor, min(stride_length, length - start), file_offset)
        for start, file_offset in _list_strides(length, offset, stride_length, stride_skip)
    )


def _write_strides(descriptor: int, data: bytes, offset: int, stride_length: int, stride_skip: int) -> int:
    return sum(
        os.pwrite(descriptor, data[start : start + stride_length], file_offset)
        for start, file_offset in _list_strides(len(data), offset, stride_length, stride_skip)
    )


_DESCRIPTOR_OPERATIONS: dict[str, Operation] = {
    "read": lambda descriptor, length: os.read(descriptor, min(length, MAX_DATA_BYTES)),
    "pread": lambda descriptor, length, offset: os.pread(descriptor, min(length, MAX_DATA_BYTES), offset),
    "sread": _read_strides,
    "write": os.write,
    "pwrite": os.pwrite,
    "swrite": _write_strides,
    "lseek": os.lseek,
    "fsync": os.fsync,
    "fstat": lambda descriptor: _format_status(os.fstat(descriptor)),
    "fstatfs": _format_file_system_status,
    "fchown": os.fchown,
    "fchmod": lambda descriptor, mode: os.fchmod(descriptor, mode & _PERMISSION_BITS),
    "ftruncate": os.ftruncate,
}
# These act on the target of a symbolic link.
_TARGET_OPERATIONS: dict[str, Operation] = {
    "getdir": lambda path: _list_directory(path, with_status=False),
    "getlongdir": lambda path: _list_directory(path, with_status=True),
    "stat": lambda path: _format_status(os.stat(path)),
    "statfs": _format_file_system_status,
    "access": _check_access,
    "chmod": lambda path, mode: os.chmod(path, mode & _PERMISSION_BITS),
    "chown": os.chown,
    "truncate": os.truncate,
    "utime": lambda path, *times: os.utime(path, times),
}
# These act on a directory entry, even if it is a symbolic link.
_ENTRY_OPERATIONS: dict[str, Operation] = {
    "unlink": os.unlink,
    "mkdir": lambda path, mode: os.mkdir(path, mode & _PERMISSION_BITS),
    "rmdir": os.rmdir,
    "rmall": shutil.rmtree,
    "lstat": lambda path: _format_status(os.lstat(path)),
    "lchown": os.lchown,
    "readlink": lambda path, length: os.readlink(os.fsencode(path))[:length],
}
_CONSTANT_RESULTS: dict[str, Result] = {
    "version": chirp.VERSION,
    "whoami": b"CONDOR",
    "whoareyou": b"UNKNOWN",
}


class ChirpFiles:
    """The files that one client of `job` has open."""

    def __init__(self, job: JobAd) -> None:
        self._job = job
        self._descriptors: set[int] = set()
        self._durable_descriptors: set[int] = set()  # synced when they are closed

    def execute_command(self, command: str, *arguments: Any) -> tuple[int, bytes]:
        """Return the result of `command`, and the data that follows it. Raise OSError.

        A write takes its data instead of the length, and "open" takes the flags of `os.open`.
        """
        try:
            result = self._call_operation(command, *arguments)
        except OverflowError, ValueError:
            raise make_os_error(errno.EINVAL) from None
        if isinstance(result, bytes):
            return 0 if command in chirp.STATUS_COMMANDS else len(result), result
        return result or 0, b""

    def open_unconfined(self, path: str, flags: int, mode: int = 0o666) -> int:
        """Open `path`, which the caller has checked, and return a descriptor for later commands."""
        if len(self._descriptors) >= _MAX_OPEN_FILES:
            raise make_os_error(errno.EMFILE)
        descriptor = open_file(path, flags | os.O_NONBLOCK | os.O_NOCTTY, mode & _PERMISSION_BITS)
        self._descriptors.add(descriptor)
        return descriptor

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _call_operation(self, command: str, first: Any = None, *others: Any) -> Result:
        if command in _DESCRIPTOR_OPERATIONS or command == "close":
            if first not in self._descriptors:
                raise make_os_error(errno.EBADF)
            return _DESCRIPTOR_OPERATIONS.get(command, self._close_file)(first, *others)
        job = self._job
        if command in _TARGET_OPERATIONS:
            with open_target(resolve_target(job, first)) as path:
                return _TARGET_OPERATIONS[command](path, *others)
        if command in _ENTRY_OPERATIONS:
            with open_entry(resolve_entry(job, first)) as path:
                return _ENTRY_OPERATIONS[command](path, *others)
        match command:
            case "open":
                return self._open_file(first, *others)
            case "getfile":
                return self._read_file(first)
            case "rename":
                with (
                    open_entry(resolve_entry(job, first)) as old,
                    open_entry(resolve_entry(job, *others)) as new,
                ):
                    os.rename(old, new)
            case "link":
                with (
                    open_entry(resolve_target(job, first)) as old,
                    open_entry(resolve_entry(job, *others)) as new,
                ):
                    os.link(old, new, follow_symlinks=False)
            case "symlink":
                # Other programs follow the link too, such as the transfer of this job's files.
                real_path = resolve_entry(job, *others)
                resolve_target(job, os.path.join(os.path.dirname(real_path), first))
                with open_entry(real_path) as path:
                    os.symlink(first, path)
        return _CONSTANT_RESULTS.get(command)

    def _open_file(self, name: str, flags: int, mode: int) -> int:
        with open_entry(resolve_target(self._job, name)) as path:
            descriptor = self.open_unconfined(path, flags | os.O_NOFOLLOW, mode)
        if not stat.S_ISREG(file_mode := os.fstat(descriptor).st_mode):
            self._close_file(descriptor)
            raise make_os_error(errno.EISDIR if stat.S_ISDIR(file_mode) else errno.EACCES)
        if flags & os.O_ACCMODE:
            self._durable_descriptors.add(descriptor)
        return descriptor

    def _close_file(self, descriptor: int) -> None:
        try:
            if descriptor in self._durable_descriptors:
                self._durable_descriptors.remove(descriptor)
                os.fsync(descriptor)
        finally:
            self._descriptors.remove(descriptor)
            os.close(descriptor)

    def _read_file(self, name: str) -> bytes:
        descriptor = self._open_file(name, os.O_RDONLY, 0)
        try:
            return os.read(descriptor, check_data_length(os.fstat(descriptor).st_size))
        finally:
            self._close_file(descriptor)
