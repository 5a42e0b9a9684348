"""Crash recovery. The script in benchmarks/ makes its own checks, and exits with 1 if one fails."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from pyschedd import Client
from pyschedd.common.daemon_launcher import run_private_pool, start_daemon, stop_daemon
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.common.pool_paths import ShortSocketPath

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.parametrize("victims", [["daemon"], ["runner", "both", "everything"]], ids=" ".join)
def test_killing_processes_loses_no_data(victims):
    command = [sys.executable, BENCHMARKS / "crash.py", "--kills", "4", "--victims", *victims]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_start_that_the_runner_never_received_is_rolled_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pool_directory, path = PoolDirectory(str(tmp_path / "pool")), str(tmp_path / "mute.sock")
    daemon = start_daemon(pool_directory, [f"PYSCHEDD_RUNNER_SOCKET={path}"], "attached")
    with socket.socket(socket.AF_UNIX) as unresponsive_runner, Client(pool_directory.path) as client:
        try:
            with ShortSocketPath(path) as address:
                unresponsive_runner.bind(address)
            unresponsive_runner.listen()
            job = client.submit({"executable": "/bin/true", "log": "log"})
            assert client.wait(job, until="JobStatus == 2", timeout=30)
        finally:
            daemon.kill()
            stop_daemon(daemon)
    with (
        run_private_pool(pool_directory.path, ["PYSCHEDD_RUNNER_SOCKET="]),
        Client(pool_directory.path) as client,
    ):
        assert client.wait(job, timeout=30)
        (ad,) = client.history(job)
    events = [line[:3] for line in Path("log").read_text().splitlines() if line[:3].isdecimal()]
    assert [event for event in events if event != "006"] == ["000", "001", "005"]
    assert [ad[name] for name in ("JobRunCount", "NumShadowStarts", "NumJobStarts")] == [1, 1, 1]
    assert ad.keys().isdisjoint(["NumVacates", "NumShadowExceptions", "JobLastStartDate"])
