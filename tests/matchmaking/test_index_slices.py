"""A large submission is indexed over several cycles, without changing which jobs start."""

import pytest

from pyschedd.queue.cpu_budget import CpuBudget

JOB_COUNT = 12 * 1024


@pytest.fixture
def harness(make_harness, monkeypatch):
    monkeypatch.setattr(CpuBudget, "start_short_time_slice", lambda _: lambda: True)
    return make_harness()


def test_later_cycles_index_the_postponed_blocks(harness):
    harness.submit_jobs(JOB_COUNT, RequestMemory=[10**6] * (JOB_COUNT - 1) + [1])
    started = harness.run_cycle()
    assert started == []
    while harness.matchmaker.get_next_match_time() is not None:
        started += harness.run_cycle()
    assert started == [f"1.{JOB_COUNT - 1}"]


def test_another_submitter_gets_a_share_in_the_first_cycle(harness):
    harness.submit_jobs(JOB_COUNT)
    harness.submit_jobs(1024, user="bob")
    assert sorted(harness.run_cycle()) == ["1.0", "1.1", "2.0", "2.1"]


def test_postponed_jobs_with_a_higher_priority_start_first(harness):
    harness.submit_jobs(JOB_COUNT)
    harness.submit_jobs(1024, JobPrio=1)
    while not (started := harness.run_cycle()):
        assert harness.matchmaker.get_next_match_time() is not None
    assert started == ["2.0", "2.1", "2.2", "2.3"]
