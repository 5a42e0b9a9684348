"""Finding and signalling trees of processes, through /proc."""

import ctypes
import errno
import os
import signal
import time
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

_PR_SET_CHILD_SUBREAPER = 36
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_KIB = os.sysconf("SC_PAGE_SIZE") // 1024
_FREEZE_TIMEOUT = 2.0
POLL_INTERVAL = 0.002  # seconds between checks of processes that have been signalled


class Process(NamedTuple):
    pid: int
    start_time: int  # with the pid, this identifies a process uniquely
    parent_pid: int
    state: str
    user_cpu: float  # these two include the children that it has reaped
    system_cpu: float
    image_kib: int
    resident_kib: int


def become_subreaper() -> None:
    """Make orphaned descendants our children, so that none escapes by setsid or a double fork."""
    arguments = map(ctypes.c_ulong, (1, 0, 0, 0))
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, *arguments):
        raise OSError(ctypes.get_errno(), "cannot become a child subreaper")


def read_proc_file(pid: int, name: str) -> bytes:
    """Return /proc/`pid`/`name`, or b"" if the process has exited or the file is unreadable."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def get_process(pid: int) -> Process | None:
    fields = read_proc_file(pid, "stat").rpartition(b")")[2].split()
    if not fields:
        return None
    return Process(
        pid=pid,
        start_time=int(fields[19]),
        parent_pid=int(fields[1]),
        state=fields[0].decode(),
        user_cpu=(int(fields[11]) + int(fields[13])) / _TICKS_PER_SECOND,
        system_cpu=(int(fields[12]) + int(fields[14])) / _TICKS_PER_SECOND,
        image_kib=int(fields[20]) // 1024,
        resident_kib=int(fields[21]) * _PAGE_KIB,
    )


def list_processes() -> list[Process]:
    return [process for name in os.listdir("/proc") if name.isdigit() and (process := get_process(int(name)))]


def find_descendants(roots: Iterable[int], excluded_pids: Container[int] = ()) -> list[Process]:
    """Return the descendants of `roots`, parents first, without `excluded_pids` and their descendants."""
    has_children_files = os.path.exists("/proc/thread-self/children")  # a kernel option
    get_children = _read_children if has_children_files else _build_children_lookup()
    parents = list(roots)
    seen = set(parents)
    result = []
    for parent in parents:
        for child in get_children(parent):
            if child.pid not in seen and child.pid not in excluded_pids:
                seen.add(child.pid)
                parents.append(child.pid)
                result.append(child)
    return result


def _read_children(parent: int) -> list[Process]:
    try:
        threads = os.listdir(f"/proc/{parent}/task")
    except OSError:
        return []
    pids = [
        int(word) for thread in threads for word in read_proc_file(parent, f"task/{thread}/children").split()
    ]
    return [child for pid in pids if (child := get_process(pid)) and child.parent_pid == parent]


def _build_children_lookup() -> Callable[[int], list[Process]]:
    children: dict[int, list[Process]] = {}
    for process in list_processes():
        children.setdefault(process.parent_pid, []).append(process)
    return lambda parent: children.get(parent, [])


def send_signal(process: Process, signal_number: int) -> None:
    """Signal `process` if it still exists, and never another process that has reused its pid."""
    try:
        handle = os.open(f"/proc/{process.pid}", os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return
    try:
        current = get_process(process.pid)
        if current and current.start_time == process.start_time:
            _send_by_handle(handle, process.pid, signal_number)
    except ProcessLookupError, PermissionError:
        pass
    finally:
        os.close(handle)


def _send_by_handle(handle: int, pid: int, signal_number: int) -> None:
    try:
        signal.pidfd_send_signal(handle, signal_number)
    except AttributeError:  # a Python that was built for kernels before 5.1
        os.kill(pid, signal_number)
    except OSError as error:
        if error.errno == errno.ESRCH:
            raise
        os.kill(pid, signal_number)  # such a kernel, or a sandbox


def freeze_processes(find_processes: Callable[[], list[Process]]) -> list[Process]:
    """Send SIGSTOP to the result of `find_processes` until all are stopped and no new one appears."""
    deadline = time.monotonic() + _FREEZE_TIMEOUT
    signalled: set[tuple[int, int]] = set()
    while True:
        current_processes = find_processes()
        # A process in state D may be waiting for a vfork child that we have stopped.
        unstopped = [
            candidate
            for candidate in current_processes
            if (candidate.pid, candidate.start_time) not in signalled or candidate.state in "RS"
        ]
        if not unstopped or time.monotonic() > deadline:
            return current_processes
        for process in unstopped:
            send_signal(process, signal.SIGSTOP)
            signalled.add((process.pid, process.start_time))
        time.sleep(POLL_INTERVAL)


def get_pss_kib(process: Process) -> int:
    """Return the proportional set size: resident memory, with each shared page divided among its users."""
    _, separator, rest = read_proc_file(process.pid, "smaps_rollup").partition(b"\nPss:")
    return int(rest.split(None, 1)[0]) if separator else process.resident_kib
