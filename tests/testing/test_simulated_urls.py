"""Simulated jobs with URLs, which are never contacted."""

import os

import pytest

from pyschedd.testing import Pool

URL_COMMANDS = {
    "should_transfer_files": "yes",
    "transfer_input_files": "osdf:///site/in?token=secret, unusual://site/extra",
    "output_destination": "pelican://site/results",
    "output": "out",
}


def test_any_scheme_matches_and_nothing_is_uploaded(simulated_pool, make_description):
    simulated_pool.simulate(stdout="text", files={"result": "data"})
    submitted = simulated_pool.submit(make_description(**URL_COMMANDS))
    simulated_pool.advance(1)
    assert (simulated_pool.status(submitted), sorted(os.listdir())) == ("completed", ["log", "out"])


def test_a_machine_can_offer_fewer_schemes(make_description):
    machine = '[Cpus = 2; HasFileTransferPluginMethods = "https"]'
    with Pool(simulated=True, manual_clock=True, config={"PYSCHEDD_MACHINE_node": machine}) as pool:
        submissions = [
            pool.submit(make_description(should_transfer_files="yes", transfer_input_files=url))
            for url in ("osdf:///data", "https://site/data")
        ]
        pool.advance(1)
        assert [*map(pool.status, submissions)] == ["idle", "completed"]


@pytest.mark.parametrize("is_fault", [False, True])
@pytest.mark.parametrize(
    ("pattern", "expected_code", "expected_url"),
    [("osdf://*", 13, "osdf:///site/in?..."), ("*/results", 12, "pelican://site/results")],
)
def test_a_url_fails(simulated_pool, make_description, is_fault, pattern, expected_code, expected_url):
    if is_fault:
        simulated_pool.faults.fail_url(pattern)
    else:
        simulated_pool.simulate(fail_url=pattern)
    submitted, other = (
        simulated_pool.submit(make_description(**commands)) for commands in (URL_COMMANDS, {})
    )
    simulated_pool.advance(2)
    ad = simulated_pool.job(submitted)
    assert (ad["HoldReasonCode"], simulated_pool.status(other)) == (expected_code, "completed")
    assert ad["HoldReason"].endswith(f"( URL file = {expected_url} )")
    if is_fault:
        simulated_pool.faults.clear()
        simulated_pool.client.release(submitted)
        simulated_pool.advance(2)
        assert simulated_pool.status(submitted) == "completed"


def test_a_checkpoint_destination_fails(simulated_pool, make_description):
    simulated_pool.simulate(duration=10, exit_code=85, fail_url="osdf://*")
    submitted = simulated_pool.submit(
        make_description(checkpoint_exit_code=85, checkpoint_destination="osdf:///saved")
    )
    simulated_pool.advance(21)
    ad = simulated_pool.job(submitted)
    names = ("JobStatus", "CheckpointNumber", "NumCheckpointFailures", "CommittedTime")
    assert [ad[name] for name in names] == [2, 1, 2, 0]
    assert "osdf:///saved" in ad["LastCheckpointFailureReason"]


@pytest.mark.parametrize(("checkpoint_count", "expected"), [(0, [0, 10]), (2, [20, 30])])
def test_an_epoch_has_only_the_time_that_checkpoints_committed(
    simulated_pool, make_description, checkpoint_count, expected
):
    simulated_pool.simulate(
        duration=10, exit_code=f"(CheckpointNumber ?: -1) + 1 < {checkpoint_count} ? 85 : 0"
    )
    submitted = simulated_pool.submit(make_description(checkpoint_exit_code=85))
    simulated_pool.advance(31)
    (epoch,) = simulated_pool.client.attempts(submitted)
    assert [epoch["CommittedTime"], simulated_pool.job(submitted)["CommittedTime"]] == expected
