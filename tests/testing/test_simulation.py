"""Simulated jobs and machines, and the manual clock."""

import os
from pathlib import Path

import pytest

from pyschedd import Expr, PyscheddError, RefusedError
from pyschedd.testing import Pool


def get_event_timeline(pool, jobs):
    events = pool.events(jobs)
    return [(event.name, event.time - events[0].time) for event in events]


def test_job_runs_for_its_duration_and_writes_outputs(simulated_pool, make_description):
    files = {"result": "$(HOME) costs $5\n", Expr('strcat("part", ProcId)'): 'a "b" \\'}
    simulated_pool.simulate(
        duration=3600, exit_code=3, memory=100, stdout="out\n", stderr="err\n", files=files
    )
    submitted = simulated_pool.submit(make_description(output="o", error="e"))
    simulated_pool.advance(3599)
    assert simulated_pool.status(submitted) == "running"
    simulated_pool.advance(1)
    ad = simulated_pool.job(submitted, ["ExitCode", "RemoteWallClockTime", "MemoryUsage", "CompletionDate"])
    assert [*ad.values()].count(simulated_pool.now) == 1
    assert (ad["ExitCode"], ad["RemoteWallClockTime"], ad["MemoryUsage"]) == (3, 3600, 100)
    assert get_event_timeline(simulated_pool, submitted) == [
        ("submit", 0),
        ("execute", 0),
        ("image_size", 0),
        ("job_terminated", 3600),
    ]
    texts = [Path(name).read_text() for name in ("o", "e", "result", "part0")]
    assert texts == ["out\n", "err\n", *files.values()]
    assert not os.path.exists(f"{simulated_pool.folder}/spool/runner/runner.sock")


def test_later_rules_override_and_may_be_expressions(simulated_pool, make_description):
    simulated_pool.simulate(duration="10 * (ProcId + 1)", signal=11)
    simulated_pool.simulate("ProcId == 1", exit_code=0)
    jobs = simulated_pool.submit(make_description(), 2)
    simulated_pool.advance(minutes=1)
    ads = simulated_pool.jobs(jobs, attributes=["ExitCode", "ExitSignal", "RemoteWallClockTime"])
    assert [(ad.get("ExitCode"), ad.get("ExitSignal"), ad["RemoteWallClockTime"]) for ad in ads] == [
        (None, 11, 10),
        (0, None, 20),
    ]


def test_retries_and_time_limits_come_from_the_real_policy(simulated_pool, make_description):
    simulated_pool.simulate(duration=100, exit_code="NumJobStarts < 2 ? 1 : 0")
    simulated_pool.simulate('JobBatchName == "slow"', duration=86400)
    retried = simulated_pool.submit(make_description(max_retries=5))
    slow = simulated_pool.submit(make_description(batch_name="slow", allowed_job_duration=7200))
    simulated_pool.advance(hours=3)
    assert simulated_pool.job(retried)["NumJobStarts"] == 3
    assert get_event_timeline(simulated_pool, slow)[-1] == ("job_held", 7200)
    assert simulated_pool.job(slow)["HoldReasonCode"] == 46


def test_duration_limits_apply_at_their_deadlines_between_periodic_passes(simulated_pool, make_description):
    simulated_pool.simulate(duration=45)
    limits = [
        ({"allowed_execute_duration": 30}, ("job_held", 31)),
        ({"allowed_execute_duration": "4 * 2.6"}, ("job_held", 11)),
        ({"allowed_job_duration": 20}, ("job_held", 20)),
        ({"allowed_job_duration": 46}, ("job_terminated", 45)),
    ]
    for commands, expected in limits:
        submitted = simulated_pool.submit(make_description(**commands))
        simulated_pool.advance(60)
        assert get_event_timeline(simulated_pool, submitted)[-1] == expected


def test_a_job_over_its_memory_is_held_if_limits_are_enforced(simulated_pool, make_description):
    simulated_pool.configure(PYSCHEDD_ENFORCE_MEMORY=True)
    simulated_pool.simulate(duration=100, memory=300)
    small, big = (simulated_pool.submit(make_description(request_memory=memory)) for memory in (128, 512))
    simulated_pool.advance(100)
    assert (simulated_pool.job(small)["HoldReasonCode"], simulated_pool.status(big)) == (34, "completed")


def test_a_suspended_job_makes_no_progress(simulated_pool, make_description):
    simulated_pool.simulate(duration=100)
    submitted = simulated_pool.submit(make_description())
    simulated_pool.advance(40)
    simulated_pool.client.suspend(submitted)
    simulated_pool.advance(1000)
    simulated_pool.client.resume(submitted)
    simulated_pool.advance(1000)
    assert get_event_timeline(simulated_pool, submitted)[-1] == ("job_terminated", 1100)


def test_transfers_are_logged_and_outputs_remapped(simulated_pool, make_description):
    simulated_pool.simulate(files={"a": "text"})
    submitted = simulated_pool.submit(
        make_description(should_transfer_files="yes", transfer_output_remaps='"a = b"')
    )
    simulated_pool.advance(1)
    assert [event.name for event in simulated_pool.events(submitted)].count("file_transfer") == 4
    assert Path("b").read_text() == "text"


def test_machines_have_any_attributes_and_resources(simulated_pool, make_description):
    simulated_pool.simulate(duration=60)
    simulated_pool.add_machines("cpu", 3, Cpus=2, Site="north")
    simulated_pool.add_machines(
        "gpu", Cpus=8, Memory=64000, GPUs=2, Resources={"Licences": 1}, OpSys="WINDOWS"
    )
    plain = simulated_pool.submit(make_description(requirements='TARGET.Site == "north"'), 7)
    gpus = simulated_pool.submit(make_description(request_gpus=1, requirements='OpSys == "WINDOWS"'), 3)
    licensed = simulated_pool.submit(
        make_description(request_licences=1, requirements='OpSys == "WINDOWS"'), 2
    )
    hosts = [ad.get("RemoteHost", "@").partition("@")[2] for ad in simulated_pool.jobs(plain)]
    assert sorted(hosts) == ["", "cpu1", "cpu1", "cpu2", "cpu2", "cpu3", "cpu3"]
    assert [ad.get("AssignedGPUs") for ad in simulated_pool.jobs(gpus)] == ["GPU-0", "GPU-1", None]
    assert [ad["JobStatus"] for ad in simulated_pool.jobs(licensed)] == [2, 1]


def test_fair_share_follows_the_manual_clock(simulated_pool, make_description):
    simulated_pool.simulate(duration=3600)
    simulated_pool.submit(make_description(accounting_group="early"), 200)
    simulated_pool.advance(hours=8)
    late = simulated_pool.submit(make_description(accounting_group="late"), 20)
    simulated_pool.advance(hours=1)
    assert len(simulated_pool.jobs(late, constraint="JobStatus == 2")) >= 3


def test_simulation_is_deterministic(make_description):
    def run_simulation():
        Path("log").unlink(missing_ok=True)
        with Pool(simulated=True, manual_clock=True) as pool:
            pool.add_machines("node", 5, Cpus=2)
            pool.simulate(duration="1 + random(500)", exit_code="random(2)")
            for group in "abc":
                pool.submit(make_description(accounting_group=group, max_retries=1, max_idle=5), 15)
            pool.advance(300)
            pool.faults.lose_machine("node2")
            pool.advance(days=1)
        return Path("log").read_text()

    first = run_simulation()
    assert first.count("Job terminated.") == 45
    assert run_simulation() == first


def test_a_coarse_tick_rounds_times_up(make_description):
    with Pool({"PYSCHEDD_CLOCK_TICK": 60}, simulated=True, manual_clock=True) as pool:
        pool.simulate(duration=61)
        submitted = pool.submit(make_description())
        pool.advance(hours=1)
        assert get_event_timeline(pool, submitted)[-1] == ("job_terminated", 120)


def test_simulated_jobs_work_with_real_clock(make_description):
    with Pool(simulated=True) as pool:
        pool.simulate(duration=0.05)
        assert len(pool.wait_for(pool.submit(make_description(), 10), "completed")) == 10
        with pytest.raises(RefusedError, match="the clock is real"):
            pool.advance(1)


def test_real_jobs_work_with_manual_clock(make_description):
    with Pool(manual_clock=True) as pool:
        submitted = pool.submit(make_description(allowed_execute_duration=90))
        pool.wait_for(submitted, "running")
        pool.advance(minutes=2)
        assert pool.wait_for(submitted, "held")[0]["HoldReasonCode"] == 47


def test_scheduler_universe_jobs_are_not_simulated(simulated_pool, make_description):
    submitted = simulated_pool.submit(
        make_description(universe="scheduler", executable="/bin/echo", arguments="real", output="o")
    )
    simulated_pool.wait_for(submitted, "completed")
    assert Path("o").read_text() == "real\n"


def test_clock_and_simulated_runs_persist_across_crash(simulated_pool, make_description):
    simulated_pool.simulate(duration=100)
    submitted = simulated_pool.submit(make_description())
    simulated_pool.advance(50)
    simulated_pool.restart()
    simulated_pool.advance(500)
    assert get_event_timeline(simulated_pool, submitted) == [
        ("submit", 0),
        ("execute", 0),
        ("job_terminated", 100),
    ]


@pytest.mark.parametrize(
    ("knob", "value", "message"),
    [
        ("PYSCHEDD_SIMULATE_x", "[Durration = 1]", "has no field Durration"),
        ("PYSCHEDD_SIMULATE_x", "[ExitCode = 256]", "ExitCode must be from 0 to 255"),
        ("PYSCHEDD_SIMULATE_x", "5", "must be a record"),
        ("PYSCHEDD_MACHINE_x", "[Cpus = 0]", "Cpus must be an integer, 1 or more"),
        ("PYSCHEDD_MACHINE_x", "[Count = 1000000]", "at most 20,000"),
        ("PYSCHEDD_CLOCK", "fast", "must be real or manual"),
    ],
)
@pytest.mark.condor_pool(simulated=True)
def test_invalid_knob_is_rejected_with_its_name(shared_condor_pool, knob, value, message):
    with pytest.raises(RefusedError, match=f"{knob}.*{message}"):
        shared_condor_pool.configure(**{knob: value})
    shared_condor_pool.configure(NUM_CPUS=2)


def test_rules_need_the_simulated_executor():
    with pytest.raises(PyscheddError, match="needs PYSCHEDD_EXECUTOR = simulated"):
        Pool({"PYSCHEDD_SIMULATE_x": "[Duration = 1]"}).start()


def test_invalid_rule_value_holds_job(simulated_pool, make_description):
    simulated_pool.simulate(duration="Cmd")
    assert (
        "must be a number of seconds"
        in simulated_pool.job(simulated_pool.submit(make_description()))["HoldReason"]
    )
