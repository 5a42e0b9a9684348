"""The dispatcher's time-dependent behaviour."""

import pytest

from pyschedd import Client
from pyschedd.common.daemon_launcher import run_private_pool
from pyschedd.daemon.core.dispatch.cycle import USAGE_RECORD
from pyschedd.matchmaking.hardware import Resource
from pyschedd.matchmaking.machine import Machine
from pyschedd.matchmaking.matchmaker import Matchmaker
from pyschedd.matchmaking.slots import HostSensors
from pyschedd.queue.schema import TABLES
from pyschedd.settings.loader import from_text
from pyschedd_storage.store import Store


def test_a_relative_deferral_time_counts_from_when_the_job_became_idle(simulated_pool, make_description):
    simulated_pool.simulate(duration=100)
    on_time = simulated_pool.submit(make_description(deferral_time="time() + 10"))
    simulated_pool.advance(20)
    simulated_pool.submit(make_description(), 3)
    late, within_window = (
        simulated_pool.submit(make_description(deferral_time="time() + 10", deferral_window=window))
        for window in (0, 500)
    )
    simulated_pool.advance(200)
    ad = simulated_pool.job(on_time)
    assert ad["JobStartDate"] - ad["QDate"] == 10
    assert simulated_pool.job(late)["HoldReason"] == "Job missed deferred execution time by 80 seconds"
    assert simulated_pool.status(within_window) == "completed"


@pytest.mark.parametrize(
    ("commands", "expected_text"),
    [
        ({}, "Normal termination (return value 0)"),
        ({"noop_job_exit_signal": 9}, "Abnormal termination (signal 9)"),
        ({"noop_job_exit_signal": 9, "noop_job_exit_code": 4}, "Normal termination (return value 4)"),
        ({"hold": True, "max_idle": 1}, "Normal termination (return value 0)"),
    ],
)
@pytest.mark.condor_pool({"START": False})
def test_noop_jobs_need_no_slot(shared_condor_pool, make_description, commands, expected_text):
    pool = shared_condor_pool
    jobs = pool.submit(make_description(noop_job="ProcId < 3", **commands), 4)
    assert pool.wait_for(f"{jobs}.2", "completed")[0]["NumJobStarts"] == 0
    submit, end = pool.events(f"{jobs}.2")
    assert (submit.name, end.name) == ("submit", "job_terminated") and expected_text in end.text
    assert pool.status(f"{jobs}.3") != "completed"


def test_usage_is_saved_on_shutdown(tmp_path):
    knobs = ["PYSCHEDD_EXECUTOR=simulated", "PYSCHEDD_CLOCK=manual"]
    with run_private_pool(str(tmp_path), knobs) as directory, Client(directory.path) as client:
        client.submit({"executable": "/bin/true", "accounting_group": "lab"})
    store = Store(f"{tmp_path}/spool/queue.lmdb", TABLES)
    store.close()
    assert [name.partition("@")[0][:3] for name in store.snapshot.records[USAGE_RECORD]] == ["lab"]


def test_usage_persists_across_crash(simulated_pool, make_description):
    simulated_pool.simulate(duration=100)
    simulated_pool.submit(make_description())
    simulated_pool.advance(102)
    simulated_pool.restart()
    parts = simulated_pool.client.stream("ads", type="accounting", values=["AccumulatedUsage"])
    # the total, and the single user
    assert [part["common"]["AccumulatedUsage"] for part in parts] == [100, 100]


def test_dynamic_slots_share_the_load():
    def create_machines(settings, now):
        resources = [Resource("Cpus", 8), Resource("Memory", 4096), Resource("Disk", 10**6)]
        return [Machine(settings, "host", resources, now, sensors=HostSensors(lambda: 2.0))]

    pool = Matchmaker(from_text(""), 0, None, create_machines)
    for key, cpus in enumerate((1, 3)):
        pool.adopt_job(key, {"cpusprovisioned": cpus, "memoryprovisioned": 1, "diskprovisioned": 1}, 0)
    assert [(ad["LoadAvg"], ad["TotalLoadAvg"]) for ad in pool.build_slot_ads(0)[1:]] == [(0.5, 2), (1.5, 2)]
