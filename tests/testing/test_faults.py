"""Faults, on real and on simulated jobs, through both front ends."""

import subprocess
import time

import pytest

from pyschedd import NoDaemonError, RefusedError
from pyschedd.testing import Pool


@pytest.fixture(params=["real", "simulated"])
def pool(request):
    is_simulated = request.param == "simulated"
    with Pool(simulated=is_simulated, manual_clock=is_simulated) as pool:
        if is_simulated:
            pool.simulate(duration="real(Args)")
        yield pool


@pytest.fixture
def running_job(pool, make_description):
    submitted = pool.submit(make_description())
    pool.wait_for(submitted, "running")
    return submitted


def get_event_names(pool, jobs):
    return [event.name for event in pool.events(jobs) if event.name != "image_size"]


def run_shell(script):
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=60)


def test_evict_then_hold_then_kill(pool, running_job):
    pool.faults.evict(running_job)
    pool.wait_until(running_job, "NumJobStarts == 2")
    pool.faults.hold(running_job, code=34, subcode=102, reason="too big")
    ad = pool.job(running_job)
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"], ad["HoldReason"]) == (34, 102, "too big")
    pool.client.release(running_job)
    pool.wait_until(running_job, "NumJobStarts == 3")
    pool.faults.kill(running_job, "SEGV")
    assert pool.job(running_job)["ExitSignal"] == 11
    assert " ".join(get_event_names(pool, running_job)) == (
        "submit execute job_evicted execute job_evicted job_held job_released execute job_terminated"
    )
    with pytest.raises(RefusedError, match="none of these jobs is running"):
        pool.faults.evict(running_job)


def test_a_transfer_fails_once(pool, make_description):
    pool.faults.fail_transfer(input=True)
    pool.faults.fail_transfer("1.0")
    submitted = pool.submit(make_description(arguments="0"))
    for status, code in (("held", 13), ("held", 12), ("completed", None)):
        if pool.now < time.time() - 60:
            pool.advance(1)
        assert pool.wait_for(submitted, status)[0].get("HoldReasonCode") == code
        pool.client.release(submitted)


def test_lost_machine_runs_no_job_until_restored(pool, running_job):
    host = pool.job(running_job)["RemoteHost"]
    pool.faults.lose_machine(host)
    assert pool.status(running_job) == "idle"
    assert run_shell("condor_status -af Name").stdout == ""
    pool.faults.restore_machine(host)
    pool.wait_until(running_job, "NumJobStarts == 2")
    with pytest.raises(RefusedError, match="no machine 'elsewhere'"):
        pool.faults.lose_machine("elsewhere")


def test_request_faults_affect_clients_but_not_pool_methods(simulated_pool):
    simulated_pool.faults.refuse(2)
    assert simulated_pool.jobs() == []
    for _ in range(2):
        with pytest.raises(RefusedError, match="as a test told it to"):
            simulated_pool.client.query()
    simulated_pool.faults.delay(0.1)
    start_time = time.monotonic()
    assert simulated_pool.client.query() == []
    assert time.monotonic() - start_time >= 0.1


def test_request_with_dropped_reply_is_committed(simulated_pool, make_description):
    simulated_pool.faults.drop_reply()
    assert simulated_pool.client.query() == []
    with pytest.raises(NoDaemonError):
        simulated_pool.client.submit(make_description())
    assert len(simulated_pool.client.query()) == 1
    assert simulated_pool.client.remove(1) == {"done": 1}


def test_job_exits_during_outage_are_recorded_after_recovery(simulated_pool, make_description):
    simulated_pool.simulate(duration=10)
    submitted = simulated_pool.submit(make_description())
    simulated_pool.faults.down()
    assert run_shell("condor_q").returncode == 1
    simulated_pool.advance(100)
    assert get_event_names(simulated_pool, submitted) == ["submit", "execute"]
    simulated_pool.faults.up()
    assert simulated_pool.client.history(submitted)[0]["ExitCode"] == 0


def test_faults_affect_htcondor_bindings(simulated_pool):
    htcondor = pytest.importorskip("htcondor2")
    schedd, description = htcondor.Schedd(), htcondor.Submit(executable="/bin/true")
    for inject, clear in (
        (simulated_pool.faults.refuse, simulated_pool.faults.clear),
        (simulated_pool.faults.down, simulated_pool.faults.up),
    ):
        inject()
        with pytest.raises(htcondor.HTCondorException):
            schedd.query()
        clear()
    simulated_pool.faults.drop_reply()
    with pytest.raises(htcondor.HTCondorException):
        schedd.submit(description)
    assert len(schedd.query()) == 1


def test_fault_command_injects_faults(simulated_pool, make_description):
    simulated_pool.simulate(duration=7200)
    simulated_pool.submit(make_description(), 3)
    script = """set -e
        pyschedd fault hold 1.0 --code 21 --reason 'the owner is back'
        pyschedd fault kill 1.1 --signal term
        pyschedd fault advance 2h
        pyschedd fault refuse
        ! condor_q
        condor_q -af HoldReasonCode HoldReason
        condor_history -af ProcId ExitSignal
    """
    assert run_shell(script).stdout == "21 the owner is back\n2 undefined\n1 15\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("explode", "name one of these"),
        ("evict", "evict needs its jobs"),
        ("hold 1.0", "hold needs --code"),
        ("down --code 1", "down does not take --code"),
        ("delay soon", "'soon' is not a valid value for seconds"),
        ("kill 1.0 --signal 99", "there is no signal 99"),
        ("refuse -1", "0 or more"),
    ],
)
def test_fault_command_reports_usage_errors(shared_condor_pool, arguments, message):
    process = run_shell(f"pyschedd fault {arguments}")
    assert process.returncode == 1 and message in process.stderr


def test_faults_require_testing_mode(start_pool):
    process = start_pool().run_shell("pyschedd fault down", check=False)
    assert process.returncode == 1 and "PYSCHEDD_TESTING" in process.stderr
