"""Hardware, process and disk statistics from Linux."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

from pyschedd.execute.local import processes


def describe_hardware() -> str:
    model = re.search(r"(?m)^model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory / 2**30:.0f} GiB, Linux {platform.release()}, Python {platform.python_version()}"
    )


def get_file_system_type(directory: str) -> str:
    """Return the type of the file system that contains `directory`."""
    path = Path(directory).resolve()
    mounts = [line.split() for line in os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines()]
    types = {
        Path(mount_point.replace("\\040", " ")): file_system_type
        for _, mount_point, file_system_type, *_ in mounts
    }
    return next((types[ancestor] for ancestor in (path, *path.parents) if ancestor in types), "unknown")


def is_schedd(pid: int) -> bool:
    """Return whether `pid` is a local schedd. A pid from another host or a container is meaningless here."""
    return "schedd" in _read_proc_file(pid, "cmdline")


def get_cpu_seconds(pid: int | None) -> float | None:
    """Return the CPU time of `pid` and its reaped children, since HTCondor's schedd forks to answer
    a query.
    """
    ticks = _read_proc_file(pid, "stat").rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") if ticks else None


def get_resident_bytes(pid: int | None) -> tuple[int, int]:
    """Return the peak and current resident set size of `pid`, or zeros if the process is not visible."""
    sizes = re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", _read_proc_file(pid, "status")) or [0, 0]
    return int(sizes[0]) << 10, int(sizes[1]) << 10


def get_spool_disk_bytes(spool: str) -> int | None:
    """Return the disk usage of the queue and history.

    Numbered directories hold job files, and are skipped.
    """
    if not os.access(spool, os.R_OK):
        return None
    total = 0
    for directory, directories, files in os.walk(spool):
        directories[:] = [name for name in directories if not name.isdigit()]
        for name in files:
            with suppress(OSError):  # The schedd renames and deletes files concurrently.
                total += os.lstat(f"{directory}/{name}").st_blocks * 512
    return total


def _read_proc_file(pid: int | None, name: str) -> str:
    return os.fsdecode(processes.read_proc_file(pid, name)) if pid else ""
