import contextlib
import itertools
import math
import os
import pwd
import tempfile
from pathlib import Path

import pytest
import trio

from pyschedd.classad.job_arguments import format_arguments
from pyschedd.execute.interface import Assignment, EndReport, StartReport, UsageReport
from pyschedd.execute.local import processes
from pyschedd.execute.local.executor import LocalExecutor
from pyschedd.settings.loader import from_text

TIMEOUT = 30
SLOT = {"Name": "slot1_1@here", "Cpus": 2, "Memory": 128, "FileSystemDomain": "here"}


class RunnerHarness:
    """Acts as the daemon for a real runner."""

    def __init__(self, root, nursery):
        self.root = root
        self.work_directory = root / "work"
        self.work_directory.mkdir()
        self.runner_directory = root / ("long" * 30) / "runner"
        self.reports = []
        self._nursery = nursery
        self._run_ids = itertools.count(1)

    def build_settings(self, text=""):
        return from_text(f"LOCAL_DIR = {self.root}\nFULL_HOSTNAME = here\n{text}")

    def load_config(self, text):
        self.executor.reconfigure(self.build_settings(text))

    async def connect_executor(self):
        sender, self.report_receiver = trio.open_memory_channel(math.inf)
        self.executor = LocalExecutor(self.build_settings(), str(self.runner_directory), sender.send_nowait)
        self._scope, self._disconnected = trio.CancelScope(), trio.Event()

        async def serve_executor(task_status):
            with self._scope:
                await self.executor.serve(task_status=task_status)
            self._disconnected.set()

        return await self._nursery.start(serve_executor)

    async def disconnect_executor(self):
        self._scope.cancel()
        await self._disconnected.wait()

    def start_job(self, script=None, slot=SLOT, predecessor=None, **attributes):
        run = next(self._run_ids)
        job = {
            "ClusterId": 1,
            "ProcId": 0,
            "JobUniverse": 5,
            "Iwd": str(self.work_directory),
            "Cmd": "/bin/sh",
        }
        job |= {"Owner": pwd.getpwuid(os.geteuid()).pw_name, "Out": "out", "Err": "err"}
        if script is not None:
            job["Arguments"] = format_arguments(["-c", script])
        self.executor.start_run(Assignment(run, job | attributes, slot, predecessor))
        return run

    async def wait_for_report(self, report_type, run):
        with trio.fail_after(TIMEOUT):
            while not (
                matches := [
                    report for report in self.reports if type(report) is report_type and report.run == run
                ]
            ):
                self.reports.append(await self.report_receiver.receive())
        return matches[0]

    async def start_and_wait(self, script, *, until=None, **attributes):
        run = self.start_job(script, **attributes)
        await self.wait_for_report(StartReport, run)
        if until:
            await self.wait_until((self.work_directory / until).exists)
        return run

    async def wait_for_end(self, run):
        return await self.wait_for_report(EndReport, run)

    def list_report_types(self):
        """Return the types of the received reports, except UsageReport: a job that load delays is sampled."""
        return [type(report) for report in self.reports if type(report) is not UsageReport]

    async def run_job(self, script=None, **attributes):
        return await self.wait_for_end(self.start_job(script, **attributes))

    async def wait_until(self, condition):
        with trio.fail_after(TIMEOUT):
            while not condition():  # noqa: ASYNC110 (other processes cannot set an event)
                await trio.sleep(0.005)

    def write_file(self, name, text="", mode=0o644):
        path = self.work_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        path.chmod(mode)
        return path

    def read_file(self, name):
        return (self.work_directory / name).read_text()

    def list_files(self):
        return {
            str(path.relative_to(self.work_directory))
            for path in self.work_directory.rglob("*")
            if not path.is_dir()
        }

    def read_processes(self, name):
        """Return the processes whose pids a job has written to the file `name`."""
        return [processes.get_process(int(pid)) for pid in self.read_file(name).split()]

    @staticmethod
    def get_process_state(process):
        current = processes.get_process(process.pid)
        return (
            current.state
            if current and current.start_time == process.start_time and current.state not in "ZX"
            else "gone"
        )


@contextlib.asynccontextmanager
async def open_harness(root, nursery):
    runner_harness = RunnerHarness(root, nursery)
    assert await runner_harness.connect_executor() == set()
    try:
        yield runner_harness
    finally:
        with trio.CancelScope(shield=True):
            await runner_harness.executor.shut_down()
    log = runner_harness.runner_directory / "runner.log"
    assert not log.exists() or log.read_text() == ""
    assert not list(root.glob("execute/*"))


@pytest.fixture
async def harness(tmp_path, nursery):
    async with open_harness(tmp_path, nursery) as runner_harness:
        yield runner_harness


@pytest.fixture
def public_directory():
    """Unlike tmp_path, this is accessible to other users."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture
async def shared_harness(public_directory, nursery):
    async with open_harness(public_directory, nursery) as runner_harness:
        runner_harness.work_directory.chmod(0o777)
        yield runner_harness
