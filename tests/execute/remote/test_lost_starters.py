"""A machine that dies while its job ends. The starters are stand-ins, which die at an exact point."""

from pathlib import Path

import pytest

from harness.stand_in_startd import run_stand_in_startds
from pyschedd import Client

# Each job's submit commands, and how often it must run
CASES = [
    (['+StandInKillPoint = "after_output"'], 1),
    (['+StandInKillPoint = "before_result"'], 1),
    (['+StandInKillPoint = "during_output"'], 2),
    (['+StandInKillPoint = "before_output"'], 2),
    # Such a job also sends final outputs and an exit code when it is evicted.
    (['+StandInKillPoint = "after_output"', "+SpoolOnEvict = false"], 2),
]


@pytest.mark.real_pool
def test_a_job_runs_again_only_if_its_result_is_incomplete(real_pool, join_pool):
    with (
        real_pool("NUM_CPUS=1", "START=false") as pool,
        run_stand_in_startds(pool, [2 * len(CASES)]) as (starters, end_jobs),
    ):
        end_jobs()
        access_point = join_pool(pool, "JOB_DEFAULT_LEASE_DURATION=1")
        for commands, _ in CASES:
            access_point.submit_script("", "output = out.$(Cluster)", *commands)
        access_point.wait_until(lambda: access_point.read_event_codes().count("005") == len(CASES))
    with Client(access_point.directory.path) as client:
        ads = list(client.history(attributes=["ClusterId", "ExitCode", "NumJobStarts"]))
    expected_counts = {cluster: run_count for cluster, (_, run_count) in enumerate(CASES, 1)}
    assert starters.start_counts == {f"{cluster}.0": count for cluster, count in expected_counts.items()}
    assert {ad["ClusterId"]: ad["NumJobStarts"] for ad in ads} == expected_counts
    assert [ad["ExitCode"] for ad in ads] == [0] * len(CASES)
    for cluster in expected_counts:
        assert Path(f"out.{cluster}").read_text() == f"{cluster}.0\n"
    assert "Traceback" not in access_point.read_log()
