"""A job's process tree, which is all the descendants of its local starter, and its resource usage."""

import os
import resource
import signal
import subprocess
import time

from pyschedd.execute import size_attributes
from pyschedd.execute.local import processes
from pyschedd.execute.local.processes import Process
from pyschedd_protocol.ad_frame import Cell

_MAX_POLL_INTERVAL = 0.5


class ProcFamily:
    """Outlives its main process: a job that restarts after a checkpoint continues to accumulate usage."""

    def __init__(self) -> None:
        # Until it is reaped, no other process can get the main one's pid, or its group's.
        self._main: subprocess.Popen[bytes] | None = None
        self._is_suspended = False
        self._reaped_user_cpu = self._reaped_system_cpu = 0.0
        self._user_cpu = self._system_cpu = 0.0
        self._resident_kib = self._image_kib = 0
        self.main_pid = 0
        self.wait_status = 0  # of the main process, as wait() gives it

    def set_main_process(self, main: subprocess.Popen[bytes]) -> None:
        self._main = main
        self.main_pid = main.pid
        self._is_suspended = False

    def reap_children(self) -> bool:
        """Reap the children that have exited. Return whether the main process is still running."""
        while self._main and (exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            if exited.si_pid == self._main.pid:
                self._signal_group(signal.SIGKILL)
            self._wait_for_child(exited.si_pid, 0)
        return self._main is not None

    def _wait_for_child(self, target_pid: int, flags: int) -> int:
        pid, status, usage = os.wait4(target_pid, flags)
        if not pid:
            return 0
        if self._main and pid == self._main.pid:
            self._main.returncode = self.wait_status = status
            self._main = None
        self._reaped_user_cpu += usage.ru_utime
        self._reaped_system_cpu += usage.ru_stime
        # A child's peak includes the time before exec, when it was a copy of this process.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024:
            self._resident_kib = max(self._resident_kib, usage.ru_maxrss)
        return pid

    def _list_members(self) -> list[Process]:
        return processes.find_descendants([os.getpid()])

    def _signal_group(self, signal_number: int) -> None:
        """Signal the main process's group, which reaches most jobs' processes atomically, however fast they
        fork.
        """
        if self._main:
            try:
                os.killpg(self._main.pid, signal_number)
            except ProcessLookupError, PermissionError:
                pass

    def signal_main_process(self, signal_number: int) -> None:
        if self._main and (main := processes.get_process(self._main.pid)):
            processes.send_signal(main, signal_number)

    def set_suspended(self, is_suspended: bool) -> None:
        if is_suspended and not self._is_suspended:
            self._signal_group(signal.SIGSTOP)
            processes.freeze_processes(self._list_members)
        elif self._is_suspended and not is_suspended:
            for process in reversed(self._list_members()):
                processes.send_signal(process, signal.SIGCONT)
        self._is_suspended = is_suspended

    def kill_all(self) -> None:
        """Kill every process. Return when the kernel reports no child, which implies no descendant."""
        self._signal_group(signal.SIGKILL)
        poll_interval = processes.POLL_INTERVAL
        try:
            while True:
                while self._wait_for_child(-1, os.WNOHANG):
                    pass
                for process in self._list_members():
                    processes.send_signal(process, signal.SIGKILL)
                time.sleep(poll_interval)
                poll_interval = min(poll_interval * 1.2, _MAX_POLL_INTERVAL)
        except ChildProcessError:
            return

    def sample_usage(self) -> int:
        """Measure the live processes, and return their current resident memory in KiB."""
        members = self._list_members()
        self._user_cpu = max(
            self._user_cpu, self._reaped_user_cpu + sum(process.user_cpu for process in members)
        )
        self._system_cpu = max(
            self._system_cpu, self._reaped_system_cpu + sum(process.system_cpu for process in members)
        )
        self._image_kib = max(self._image_kib, sum(process.image_kib for process in members))
        resident = sum(process.resident_kib for process in members)
        if len(members) > 1 and resident > self._resident_kib:
            # Forked workers share most of their pages. Counting those properly is slow.
            resident = sum(map(processes.get_pss_kib, members))
        self._resident_kib = max(self._resident_kib, resident)
        return resident

    @property
    def exit_code(self) -> int:
        """The main process's exit code, or the negated number of the signal that killed it."""
        return os.waitstatus_to_exitcode(self.wait_status)

    def get_exit_attributes(self) -> dict[str, Cell]:
        """Describe how the main process ended."""
        code = self.exit_code
        if code >= 0:
            return {"ExitBySignal": False, "ExitCode": code, "ExitSignal": None, "ExitReason": None}
        return {
            "ExitBySignal": True,
            "ExitCode": None,
            "ExitSignal": -code,
            "ExitReason": f"died on signal {-code} ({signal.strsignal(-code)})",
            "JobCoreDumped": os.WCOREDUMP(self.wait_status) or None,
        }

    def get_usage_attributes(self, seconds: float) -> dict[str, Cell]:
        user, system = (
            max(self._user_cpu, self._reaped_user_cpu),
            max(self._system_cpu, self._reaped_system_cpu),
        )
        attributes: dict[str, Cell] = {
            # HTCondor reports integer seconds.
            "RemoteUserCpu": float(int(user)),
            "RemoteSysCpu": float(int(system)),
            "CpusUsage": round((user + system) / seconds, 2) if seconds >= 1 else 0.0,
        }
        return attributes | self.get_memory_attributes()

    def get_memory_attributes(self) -> dict[str, Cell]:
        """Return the peak memory usage so far."""
        return size_attributes.build_memory_attributes(
            self._resident_kib, max(self._image_kib, self._resident_kib)
        )
