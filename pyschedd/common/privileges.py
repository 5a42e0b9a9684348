"""File access with a user's privileges, in one thread of a root process.

Linux keeps credentials for each thread, and the C library copies a change to all threads, so this module
makes the system calls directly. It changes the effective ids, not just the file-system ids, because /proc/sys
and disk quotas check the former. The real id stays root, so the user cannot signal the thread.
"""

import contextlib
import ctypes
import errno
import functools
import os
import pwd
import time
from collections.abc import Iterator
from typing import NamedTuple

# The numbers of setgroups, setresgid and setresuid.
_SYSTEM_CALLS = {
    "x86_64": (116, 119, 117),
    "aarch64": (159, 149, 147),
    "riscv64": (159, 149, 147),
    "ppc64le": (81, 169, 164),
    "s390x": (206, 210, 208),
}
_CREDENTIALS_CACHE_SECONDS = 60
_UNCHANGED = -1
_NO_SWITCH = contextlib.nullcontext()
_libc = ctypes.CDLL(None, use_errno=True)


class _Credentials(NamedTuple):
    uid: int
    gid: int
    groups: list[int]


def switch_to_user(user: str) -> contextlib.AbstractContextManager[None]:
    """Give this thread the privileges of `user`, if the process is root. Otherwise change nothing.

    Inside the context, do not await, start a thread or import, and open files with `open_file`. The user
    lookup may block. An unknown user raises PermissionError.
    """
    return _switch_credentials(user) if os.geteuid() == 0 else _NO_SWITCH


@contextlib.contextmanager
def _switch_credentials(user: str) -> Iterator[None]:
    credentials = _look_up_credentials(user, time.monotonic() // _CREDENTIALS_CACHE_SECONDS)
    if credentials.uid == 0:
        yield
        return
    if os.uname().machine not in _SYSTEM_CALLS:
        raise PermissionError(errno.EPERM, f"cannot act for other users on {os.uname().machine}")
    setgroups, setresgid, setresuid = _SYSTEM_CALLS[os.uname().machine]
    gid, groups = os.getegid(), os.getgroups()
    with contextlib.ExitStack() as restore_stack:
        _set_groups(setgroups, credentials.groups)
        restore_stack.callback(_set_groups, setgroups, groups)
        _set_effective_id(setresgid, credentials.gid)
        restore_stack.callback(_set_effective_id, setresgid, gid)
        _set_effective_id(setresuid, credentials.uid)
        restore_stack.callback(_set_effective_id, setresuid, 0)
        yield


def open_file(path: str, flags: int, mode: int = 0o666) -> int:
    """Like `os.open`, but inside `switch_to_user` refuse a file that is reachable only through /proc/self."""
    descriptor = os.open(path, flags, mode)
    if os.geteuid() == os.getuid() or _is_reachable(descriptor):
        return descriptor
    os.close(descriptor)
    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)


@contextlib.contextmanager
def open_directory(path: str) -> Iterator[str]:
    """Yield a path to the directory `path` that works for a user who may not traverse its parents."""
    descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def _is_reachable(descriptor: int) -> bool:
    """Return whether the file is accessible by its real path.

    Links such as /proc/self/fd/3 skip the permission checks on its parent directories.
    """
    try:
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        return not path.startswith("/proc/") and os.path.samestat(os.stat(path), os.fstat(descriptor))
    except OSError:
        return False


@functools.lru_cache(maxsize=1024)
def _look_up_credentials(user: str, _period: float) -> _Credentials:
    try:
        account = pwd.getpwnam(user)
    except KeyError, ValueError:
        raise PermissionError(errno.EPERM, f"there is no user {user!r}") from None
    return _Credentials(account.pw_uid, account.pw_gid, os.getgrouplist(user, account.pw_gid))


def _set_groups(syscall_number: int, groups: list[int]) -> None:
    _invoke_syscall(syscall_number, ctypes.c_long(len(groups)), (ctypes.c_uint * len(groups))(*groups))


def _set_effective_id(syscall_number: int, effective_id: int) -> None:
    _invoke_syscall(syscall_number, *map(ctypes.c_long, (_UNCHANGED, effective_id, _UNCHANGED)))


def _invoke_syscall(syscall_number: int, *arguments: object) -> None:
    if _libc.syscall(ctypes.c_long(syscall_number), *arguments) != 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
