"""A cgroup (version 2) for each local starter and its jobs, below the one that systemd delegates to the
runner.

The kernel then apportions CPU and limits memory whatever a job does to its starter, and kills all of a job's
processes atomically. The runner owns the cgroups: another user's job can neither leave nor alter its own.
"""

import contextlib
import os
from typing import NamedTuple

_HIERARCHY = "/sys/fs/cgroup"
_CONTROLLERS = ("cpu", "memory", "pids")
_STARTER_MEGABYTES = 16  # in addition to the job's limit
_WEIGHT_PER_CPU, _MAX_WEIGHT = 100, 10_000


class CgroupLimits(NamedTuple):
    """Zero is no limit."""

    cpus: int = 0
    megabytes: int = 0
    tasks: int = 0


class Cgroup:
    def __init__(self, path: str) -> None:
        self.path = path

    @classmethod
    def get_current(cls) -> Cgroup | None:
        with open("/proc/self/cgroup") as file:
            lines = file.read().splitlines()
        return next((cls(_HIERARCHY + line[3:]) for line in lines if line.startswith("0::")), None)

    def enable_subtree(self, pid: int) -> None:
        """Prepare this cgroup, whose only process must be `pid`, to have child cgroups. Raises OSError."""
        if self._read_file("cgroup.procs") != [str(pid)]:
            raise OSError(f"{self.path} is shared with other processes")
        # A cgroup that enables controllers for its children may contain no process itself.
        self._create_child("runner")._write_file("cgroup.procs", pid)
        for name in set(_CONTROLLERS).intersection(self._read_file("cgroup.controllers")):
            self._write_file("cgroup.subtree_control", f"+{name}")

    def move_to_new_child(self, pid: int, name: str, limits: CgroupLimits) -> Cgroup:
        """Move `pid` into a new child cgroup `name` with `limits`. Raises OSError."""
        group = self._create_child(name)
        values = {}
        if limits.cpus:
            values["cpu.weight"] = min(limits.cpus * _WEIGHT_PER_CPU, _MAX_WEIGHT)
        if limits.megabytes:
            max_bytes = (limits.megabytes + _STARTER_MEGABYTES) << 20
            values |= {"memory.max": max_bytes, "memory.swap.max": 0, "memory.oom.group": 1}
        if limits.tasks:
            values["pids.max"] = limits.tasks
        for file, value in values.items():
            with contextlib.suppress(FileNotFoundError):  # That controller was not delegated.
                group._write_file(file, value)
        group._write_file("cgroup.procs", pid)
        return group

    def kill_processes(self) -> None:
        with contextlib.suppress(FileNotFoundError):  # before Linux 5.14
            self._write_file("cgroup.kill", 1)

    def get_exceeded_limit_megabytes(self) -> int:
        """Return the memory limit if it, and not a machine-wide shortage, caused an OOM kill; otherwise 0."""
        with contextlib.suppress(FileNotFoundError):
            words = self._read_file("memory.events")
            events = dict(zip(words[::2], words[1::2], strict=True))
            if events["oom"] != "0" and events["oom_kill"] != "0":
                return int(self._read_file("memory.max")[0]) >> 20
        return 0

    def remove(self) -> None:
        with contextlib.suppress(OSError):  # systemd removes what is left when the runner ends
            os.rmdir(self.path)

    def _create_child(self, name: str) -> Cgroup:
        os.makedirs(f"{self.path}/{name}", exist_ok=True)
        return Cgroup(f"{self.path}/{name}")

    def _read_file(self, name: str) -> list[str]:
        with open(f"{self.path}/{name}") as file:
            return file.read().split()

    def _write_file(self, name: str, value: object) -> None:
        with open(os.open(f"{self.path}/{name}", os.O_WRONLY), "wb", buffering=0) as file:
            file.write(f"{value}\n".encode())
