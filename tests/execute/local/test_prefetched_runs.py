"""The runner starts a prefetched run when its predecessor exits, and at no other time."""

import os
import signal

import pytest

from pyschedd.execute.interface import DropReport, EndReason
from pyschedd.execute.local import executor, processes

WAITING_SCRIPT = "echo $PPID >starter; touch up; until [ -e go ]; do sleep 0.01; done"


@pytest.fixture
def start_chain(harness, monkeypatch):
    async def start_with_lease(lease_seconds=60):
        monkeypatch.setattr(executor, "PREFETCH_LEASE_SECONDS", lease_seconds)
        head = await harness.start_and_wait(WAITING_SCRIPT, until="up")
        second = harness.start_job("echo second >>ran", predecessor=head)
        third = harness.start_job("echo third >>ran", predecessor=second)
        await harness.executor.peek_file(head, "stdout", 0, 0)  # The runner has the commands.
        return head, second, third

    return start_with_lease


async def test_chain_runs_in_order(harness, start_chain):
    runs = await start_chain()
    harness.write_file("go")
    assert [(await harness.wait_for_end(run)).successor for run in runs] == [*runs[1:], None]
    assert harness.read_file("ran") == "second\nthird\n"
    await harness.wait_for_report(DropReport, harness.start_job("true", predecessor=runs[-1]))


@pytest.mark.parametrize("cause", ["revocation", "lease", "stop", "restart"])
async def test_chain_is_dropped(harness, start_chain, cause):
    head, second, _ = await start_chain(0 if cause == "lease" else 60)
    if cause == "revocation":
        harness.executor.revoke_prefetched_runs()
        await harness.wait_for_report(DropReport, second)
    elif cause == "stop":
        harness.executor.stop_run(head, "SIGKILL", 0)
        await harness.wait_for_end(head)
    elif cause == "restart":
        await harness.disconnect_executor()
        assert await harness.connect_executor() == {head}
        assert not harness.executor.has_lost_state()
    harness.write_file("go")
    assert (await harness.wait_for_end(head)).successor is None
    await harness.run_job("echo other >>ran")
    assert harness.read_file("ran") == "other\n"
    assert (DropReport(second) in harness.reports) == (cause != "restart")


async def test_chain_is_lost_with_the_runner(harness, start_chain):
    runs = await start_chain()
    (starter,) = harness.read_processes("starter")
    os.kill(processes.get_process(starter.pid).parent_pid, signal.SIGKILL)
    reports = [await harness.wait_for_end(run) for run in runs]
    assert [(report.reason, report.successor) for report in reports] == [
        (EndReason.LOST, successor) for successor in (*runs[1:], None)
    ]


async def test_new_daemon_knows_that_the_runner_was_killed(harness, start_chain):
    await start_chain()
    await harness.disconnect_executor()
    runner = processes.get_process(harness.read_processes("starter")[0].parent_pid)
    os.kill(runner.pid, signal.SIGKILL)
    await harness.wait_until(lambda: harness.get_process_state(runner) == "gone")
    assert await harness.connect_executor() == set()
    assert harness.executor.has_lost_state()
