"""Run with: pytest examples/testing"""

import subprocess

import pytest

from pyschedd import NoDaemonError


@pytest.fixture(autouse=True)
def _work_in_a_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_real_job(condor_pool, tmp_path):
    description = "executable = /bin/echo\narguments = hello\noutput = out\nqueue\n"
    subprocess.run(["condor_submit"], input=description, text=True, check=True)  # your code goes here

    [job] = condor_pool.wait_for("1.0", "completed")
    assert job["ExitCode"] == 0
    assert (tmp_path / "out").read_text() == "hello\n"


@pytest.mark.condor_pool(simulated=True, manual_clock=True)
def test_a_day_on_a_hundred_cores(condor_pool):
    condor_pool.add_machines("node", 25, Cpus=4, Memory=16384)
    condor_pool.simulate(duration=3600)
    condor_pool.simulate("ProcId == 7", duration=86400)
    jobs = condor_pool.submit({"executable": "/bin/true", "allowed_job_duration": 7200}, count=200)

    condor_pool.advance(hours=3)

    assert len(condor_pool.jobs(jobs, constraint="ExitCode == 0")) == 199
    assert condor_pool.status("1.7") == "held"


@pytest.mark.condor_pool(simulated=True, manual_clock=True)
def test_an_eviction(condor_pool):
    job = condor_pool.submit({"executable": "/bin/true", "log": "log"})
    condor_pool.faults.evict(job)
    condor_pool.advance(minutes=1)

    names = [event.name for event in condor_pool.events(job)]
    assert names == ["submit", "execute", "job_evicted", "execute", "job_terminated"]


def test_a_submission_whose_reply_is_lost(condor_pool):
    condor_pool.faults.drop_reply()
    with pytest.raises(NoDaemonError):
        condor_pool.client.submit({"executable": "/bin/true"})

    assert len(condor_pool.jobs()) == 1  # so a blind retry would run it twice
