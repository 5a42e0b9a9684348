"""Scheduler universe jobs start one after another, by priority."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack

from harness.polling import wait_until
from pyschedd import Client
from pyschedd.common.daemon_launcher import run_private_pool

SUBMIT_TEXT = "universe = scheduler\nexecutable = /bin/sh\nlog = log\npriority = $(Process)\n"
# With the default timeout, a job may overtake one whose start is delayed by load.
RUNNER_PROGRAM = """
from pyschedd.execute import runner
assert runner._ORDERED_START_TIMEOUT < 600
runner._ORDERED_START_TIMEOUT = 600
runner.main(None, "0123456789abcdef")
"""


def test_jobs_start_by_priority(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server("runner.sock", family=socket.AF_UNIX))
        runner = stack.enter_context(subprocess.Popen([sys.executable, "-c", RUNNER_PROGRAM], stdin=listener))
        stack.callback(runner.kill)
        pool = stack.enter_context(run_private_pool(knobs=[f"PYSCHEDD_RUNNER_SOCKET={tmp_path}/runner.sock"]))
        client = stack.enter_context(Client(pool.path))
        assert client.wait(
            client.submit(SUBMIT_TEXT + "arguments = \"-c 'sleep 0.3'\"\nqueue 8\n"), timeout=40
        )
    started = re.findall(r"^001 \(001\.(\d+)", (tmp_path / "log").read_text(), re.MULTILINE)
    assert list(map(int, started)) == [7, 6, 5, 4, 3, 2, 1, 0]


def test_a_blocked_start_delays_the_next_briefly(start_pool, tmp_path):
    pool = start_pool()
    os.mkfifo(tmp_path / "in.1")  # Opening it blocks.
    (tmp_path / "in.0").write_text("touch done\n")
    (tmp_path / "x.sub").write_text(SUBMIT_TEXT + "input = in.$(Process)\nqueue 2\n")
    pool.run_shell("condor_submit -disable x.sub")
    wait_until((tmp_path / "done").exists)
    pool.client.remove(1)
    assert pool.client.wait(1, timeout=40)
