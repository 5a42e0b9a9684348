"""One long advance, in which many ticks share a commit, is equivalent to many short advances."""

import resource
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pyschedd.testing import Pool

TICK_SECONDS, TICK_COUNT = 20, 60
KNOBS = {"PYSCHEDD_CLOCK_TICK": TICK_SECONDS, "PRIORITY_HALFLIFE": 300, "DB_LIMIT": 2}
CLUSTERS = [
    {"accounting_group": "ann", "priority": "$(Process) % 3"},
    {"accounting_group": "bob", "max_retries": 2, "request_cpus": 2, "should_transfer_files": "YES"},
    {"accounting_group": "bob", "max_idle": 3, "concurrency_limits": "db"},
    {"periodic_hold": "JobStatus == 2 && NumHolds =?= undefined", "periodic_release": "random(2) == 0"},
    {"allowed_job_duration": 70, "on_exit_hold": "ExitCode != 0", "leave_in_queue": "ProcId == 3"},
    {"deferral_time": "time() + 300", "deferral_window": 200, "arguments": "$$(Name)"},
]


def run_simulation(make_description, advance, knobs=()):
    Path("log").unlink(missing_ok=True)
    with Pool(KNOBS | dict(knobs), simulated=True, manual_clock=True) as pool:
        pool.add_machines("node", 6, Cpus=4)
        pool.simulate(duration="5 + (ProcId * 7919 + ClusterId) % 170", memory="ProcId % 2 * 50")
        pool.simulate("(ProcId + NumJobStarts) % 4 == 0", exit_code=1)
        for commands in CLUSTERS:
            pool.submit(make_description(**commands), 20)
        advance(pool)
        return Path("log").read_text(), pool.jobs()


def advance_tick_by_tick(pool):
    for _ in range(TICK_COUNT):
        pool.advance(TICK_SECONDS)


@pytest.mark.parametrize("knobs", [{}, {"PREEMPT": "time() - JobStart > 130", "POLLING_INTERVAL": 30}])
def test_fast_forward_produces_same_events_and_ads(make_description, knobs):
    events, ads = run_simulation(
        make_description, lambda pool: pool.advance(TICK_SECONDS * TICK_COUNT), knobs
    )
    assert (events, ads) == run_simulation(make_description, advance_tick_by_tick, knobs)
    for expected_text in (
        "terminated.",
        "was evicted",
        "was held",
        "was released",
        "transferring",
        "Image size",
    ):
        assert expected_text in events


def test_fast_forward_is_rolled_back_when_commit_fails(simulated_pool, make_description):
    simulated_pool.simulate(duration="200 + ProcId")
    jobs, start_time = simulated_pool.submit(make_description(), 8), simulated_pool.now
    simulated_pool.advance(5)
    pid, limits = simulated_pool._send_request("identify")["pid"], resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (8192, limits[1]))
    with ThreadPoolExecutor() as executor:
        future = executor.submit(simulated_pool.advance, 1000)
        while not any(
            "cannot record" in log.read_text() for log in Path(str(simulated_pool.folder), "log").iterdir()
        ):
            assert not future.done()
            time.sleep(0.01)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
        future.result()
    end_times = [ad["CompletionDate"] - start_time for ad in simulated_pool.jobs(jobs)]
    assert end_times == [200, 201, 202, 203, 404, 406, 408, 410]
    assert [event.name for event in simulated_pool.events(f"{jobs}.7")] == [
        "submit",
        "execute",
        "job_terminated",
    ]
