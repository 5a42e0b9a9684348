"""Simulated jobs that checkpoint or fail."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("interruption", [None, "evict", "restart"])
def test_a_checkpoint_exit_restarts_the_program(simulated_pool, make_description, interruption):
    simulated_pool.simulate(duration=100, exit_code="(CheckpointNumber ?: -1) < 2 ? 85 : 0")
    submitted = simulated_pool.submit(
        make_description(checkpoint_exit_code=85, should_transfer_files="yes", allowed_execute_duration=150)
    )
    simulated_pool.advance(250)
    ad = simulated_pool.job(submitted)
    assert (ad["CheckpointNumber"], ad["CommittedTime"]) == (1, 200)
    if interruption == "evict":
        simulated_pool.faults.evict(submitted)
    elif interruption == "restart":
        simulated_pool.restart()
    simulated_pool.advance(199 if interruption == "evict" else 149)
    assert simulated_pool.status(submitted) == "running"
    simulated_pool.advance(1)
    ad = simulated_pool.job(submitted)
    assert (ad["JobStatus"], ad["ExitCode"], ad["CheckpointNumber"]) == (4, 0, 2)
    assert (ad["CommittedTime"], ad["CommittedSlotTime"]) == (400, 400)


def test_a_failed_run_returns_only_its_failure_files(simulated_pool, make_description):
    Path("result").write_text("good")
    simulated_pool.simulate(exit_code=1, files={"result": "bad", "trace": "details"})
    commands = {"success_exit_code": 0, "max_retries": 0, "+FailureFiles": '"trace"'}
    simulated_pool.submit(make_description(should_transfer_files="yes", **commands))
    simulated_pool.advance(1)
    assert (Path("result").read_text(), Path("trace").read_text()) == ("good", "details")
