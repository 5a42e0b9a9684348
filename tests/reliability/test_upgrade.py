"""Upgrading in place, from the first release and from another installation of this version."""

import io
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pytest

import pyschedd
import pyschedd_protocol
import pyschedd_storage
from harness.polling import wait_until
from pyschedd import Client
from pyschedd.execute.local import processes

FIRST_RELEASE = "167bc43"
JOB_SCRIPT = """\
#!/bin/sh
echo $$ $PPID >"$1.pids"
until [ -e "$1.finish" ]; do sleep 0.05; done
cat input >"$(basename "$1").result"
exit 3
"""


class Installation:
    """A directory of packages that can be replaced, and a pool that runs from it."""

    def __init__(self, root, cleanup):
        self.root, self.cleanup = root, cleanup
        self.site, self.pool_directory = root / "site", root / "pool"
        self.environ = os.environ | {"PYTHONPATH": str(self.site), "_CONDOR_NUM_CPUS": "8"}
        self.environ |= {"CONDOR_CONFIG": f"{self.pool_directory}/condor_config", "_CONDOR_MEMORY": "4096"}
        (root / "input").write_text("data")
        (root / "job.sh").write_text(JOB_SCRIPT)
        (root / "job.sh").chmod(0o755)

    def install_current_version(self):
        shutil.rmtree(self.site, ignore_errors=True)
        for package in (pyschedd, pyschedd_protocol, pyschedd_storage):
            shutil.copytree(package.__path__[0], self.site / package.__name__, dirs_exist_ok=True)
        (self.site / "pyschedd/__init__.py").touch()

    def install_first_release(self):
        command = ["git", "archive", FIRST_RELEASE, "pyschedd", "protocol", "storage"]
        result = shutil.which("git") and subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True
        )
        if not result or result.returncode:
            pytest.skip(f"needs the git history, with commit {FIRST_RELEASE}")
        with tarfile.open(fileobj=io.BytesIO(result.stdout)) as archive:
            archive.extractall(self.site)
        for name in ("protocol", "storage"):
            (self.site / name / f"pyschedd_{name}").rename(self.site / f"pyschedd_{name}")

    def run_command(self, *arguments):
        command = [sys.executable, "-P", "-m", "pyschedd", *arguments]
        return subprocess.run(command, env=self.environ, stdout=subprocess.PIPE, text=True, check=True).stdout

    def start_daemon(self):
        output = self.run_command("start", "--dir", self.pool_directory)
        self.daemon = processes.get_process(int(output.partition("(process ")[2].partition(")")[0]))
        self.client = self.cleanup.enter_context(Client(self.pool_directory))

    def kill_daemon(self):
        processes.send_signal(self.daemon, signal.SIGKILL)
        wait_until(lambda: has_exited(self.daemon))

    def restart_daemon(self):
        log = self.pool_directory / "log/SchedLog"
        start_count = log.read_text().count(" serving ")
        subprocess.run([self.pool_directory / "bin/condor_restart"], env=self.environ, check=True)
        wait_until(lambda: log.read_text().count(" serving ") > start_count)
        self.client = self.cleanup.enter_context(Client(self.pool_directory))

    def submit_job(self, name, **commands):
        description = {"executable": "job.sh", "arguments": f"{self.root}/{name}", "log": "job.log"}
        description |= {"should_transfer_files": "YES", "transfer_input_files": "input"}
        return self.client.submit(description | commands)

    def start_job(self, name, **commands):
        job = self.submit_job(name, **commands)
        self.get_job_processes(name)
        self.wait_for_job(job, "JobCurrentStartExecutingDate =!= undefined")
        return job

    def get_job_processes(self, name):
        """Return the job's process, and that of its runner."""
        path = self.root / f"{name}.pids"
        job, starter = map(int, wait_until(lambda: path.exists() and path.read_text()).split())
        return processes.get_process(job), processes.get_process(processes.get_process(starter).parent_pid)

    def wait_for_job(self, job, until):
        assert self.client.wait(job, until=until, timeout=30)

    def finish_job(self, name, job):
        """Let the job exit, check its output and exit code, and return its NumJobStarts."""
        (self.root / f"{name}.finish").touch()
        assert self.client.wait(job, timeout=30), self.client.query(job)[0].get("HoldReason")
        (ad,) = self.client.history(job)
        assert (ad["ExitCode"], (self.root / f"{name}.result").read_text()) == (3, "data")
        return ad["NumJobStarts"]

    def start_runner_service(self, socket_name):
        """Do what systemd does for a socket unit and its service."""
        listener = self.cleanup.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(socket_name)
        listener.listen()
        self.start_runner_process(listener)
        return listener

    def start_runner_process(self, listener):
        command = [sys.executable, "-P", "-m", "pyschedd.execute"]
        runner = self.cleanup.enter_context(subprocess.Popen(command, stdin=listener, env=self.environ))
        self.cleanup.callback(runner.kill)


def has_exited(process):
    current = processes.get_process(process.pid)
    return not current or current.start_time != process.start_time or current.state in "ZX"


@pytest.fixture
def installation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as cleanup:
        installation = Installation(tmp_path, cleanup)
        yield installation
        if installation.pool_directory.exists():
            installation.run_command("stop", "--fast", "--dir", installation.pool_directory)


@pytest.mark.parametrize("is_killed", [False, True], ids=["condor_restart", "kill"])
def test_runner_of_first_release_is_drained(installation, is_killed):
    installation.install_first_release()
    installation.start_daemon()
    jobs = {name: installation.start_job(name) for name in ("finished", "held", "removed", "meanwhile")}
    job_processes = {name: installation.get_job_processes(name)[0] for name in jobs}
    old_runner = installation.get_job_processes("finished")[1]
    installation.install_current_version()
    if is_killed:
        installation.kill_daemon()
        (installation.root / "meanwhile.finish").touch()
        wait_until(lambda: has_exited(job_processes["meanwhile"]))
        installation.start_daemon()
    else:
        installation.restart_daemon()
    new_job = installation.start_job("new")
    new_runner = installation.get_job_processes("new")[1]
    assert new_runner.pid != old_runner.pid
    installation.restart_daemon()  # This adopts both runners.
    assert installation.finish_job("meanwhile", jobs["meanwhile"]) == 1

    client = installation.client
    client.suspend(jobs["finished"])
    wait_until(lambda: processes.get_process(job_processes["finished"].pid).state in "TD")
    client.resume(jobs["finished"])
    client.hold(jobs["held"])
    client.remove(jobs["removed"])
    wait_until(lambda: has_exited(job_processes["held"]) and has_exited(job_processes["removed"]))
    (installation.root / "held.pids").unlink()
    client.release(jobs["held"])
    assert installation.get_job_processes("held")[1].pid == new_runner.pid
    assert installation.finish_job("finished", jobs["finished"]) == 1
    wait_until(lambda: has_exited(old_runner))
    assert installation.finish_job("new", new_job) == 1


def test_stop_ends_every_runner(installation):
    installation.install_current_version()
    installation.start_daemon()
    old_job = installation.start_job("old")
    installation.install_current_version()
    installation.restart_daemon()
    installation.start_job("new")
    started = [*installation.get_job_processes("old"), *installation.get_job_processes("new")]
    assert len({process.pid for process in started}) == 4
    installation.run_command("stop")
    assert all(map(has_exited, started))
    installation.start_daemon()
    assert installation.finish_job("old", old_job) == 2


def test_daemon_of_first_release_is_stopped_and_started(installation):
    installation.install_first_release()
    installation.start_daemon()
    job = installation.start_job("old")
    started = installation.get_job_processes("old")
    installation.install_current_version()
    installation.run_command("stop")
    assert all(map(has_exited, started))
    installation.start_daemon()
    assert installation.finish_job("old", job) == 2


@pytest.mark.parametrize(("is_first_release", "expected_starts"), [(True, 2), (False, 1)])
def test_jobs_finish_after_the_runners_files_are_deleted(installation, is_first_release, expected_starts):
    """A starter of the first release cannot load the evaluator then, so a job that needs it is run again."""
    if is_first_release:
        installation.install_first_release()
    else:
        installation.install_current_version()
    installation.start_daemon()
    plain_job = installation.start_job("plain", success_exit_code="3", transfer_output_files="plain.result")
    limit = 'regexp("a", "a") && isAbsTime(absTime("2020-01-01")) ? pow(2, 10) : 0'
    evaluating_job = installation.start_job("evaluating", max_transfer_output_mb=limit)
    shutil.rmtree(installation.site)  # The daemon restarts from the installation that runs this test.
    installation.restart_daemon()
    assert str(installation.site) not in (installation.pool_directory / "bin/pyschedd").read_text()
    assert installation.finish_job("plain", plain_job) == 1
    assert installation.finish_job("evaluating", evaluating_job) == expected_starts


@pytest.mark.parametrize("has_spare_socket", [True, False])
def test_runner_service_of_first_release_is_drained(installation, has_spare_socket):
    installation.install_first_release()
    installation.environ["_CONDOR_PYSCHEDD_RUNNER_SOCKET"] = f"{installation.root}/runner.sock"
    listener = installation.start_runner_service("runner.sock")
    installation.start_daemon()
    old_job = installation.start_job("old")
    old_runner = installation.get_job_processes("old")[1]
    installation.install_current_version()
    if has_spare_socket:
        installation.start_runner_service("runner.sock.2")
    installation.restart_daemon()
    if has_spare_socket:
        new_job = installation.start_job("new")
        assert installation.get_job_processes("new")[1].pid != old_runner.pid
    else:
        new_job, removed_job = installation.submit_job("new"), installation.submit_job("removed")
        installation.wait_for_job(removed_job, "JobStatus == 2")
        installation.client.remove(removed_job)
        wait_until(lambda: not installation.client.query(removed_job))
        assert not (installation.root / "new.pids").exists()
    assert installation.finish_job("old", old_job) == 1
    wait_until(lambda: has_exited(old_runner))
    installation.start_runner_process(listener)
    assert installation.finish_job("new", new_job) == 1
    assert not (installation.root / "removed.pids").exists()


def test_copy_of_a_first_release_pool_leaves_the_original_alone(installation):
    installation.install_first_release()
    installation.start_daemon()
    job = installation.start_job("old")
    installation.client.suspend(job)
    copy = installation.root / "copy"
    subprocess.run(["cp", "-a", installation.pool_directory, copy], check=True)
    installation.install_current_version()
    installation.run_command("run", "--dir", copy, "--set", "START=false", "true")
    installation.client.resume(job)
    assert installation.finish_job("old", job) == 1


def test_daemon_of_first_release_runs_jobs_under_a_current_runner(installation):
    installation.install_first_release()
    installation.start_daemon()
    old_job = installation.start_job("old")
    old_runner = installation.get_job_processes("old")[1]
    installation.finish_job("old", old_job)  # That daemon imports modules for its first job.
    installation.install_current_version()
    processes.send_signal(old_runner, signal.SIGKILL)
    wait_until(lambda: not processes.get_process(old_runner.pid))
    assert installation.finish_job("new", installation.submit_job("new")) == 1


def test_jobs_wait_for_a_restart_if_the_installed_runner_is_older(installation):
    installation.install_current_version()
    installation.start_daemon()
    shutil.rmtree(installation.site)
    installation.install_first_release()
    job, removed_job = installation.submit_job("new"), installation.submit_job("removed")
    wait_until(lambda: "older than the daemon" in (installation.pool_directory / "log/SchedLog").read_text())
    installation.client.remove(removed_job)
    wait_until(lambda: not installation.client.query(removed_job))
    installation.install_current_version()
    installation.restart_daemon()
    assert installation.finish_job("new", job) == 1
    assert "NumShadowExceptions" not in installation.client.history(job)[0]
