from pathlib import Path

import pytest

from harness.real_pool import build_token_knobs
from pyschedd.common.daemon_launcher import run_private_pool
from pyschedd.common.errors import PyscheddError


def test_the_pool_executor_requires_collector_host():
    with (
        pytest.raises(PyscheddError, match="COLLECTOR_HOST"),
        run_private_pool(knobs=["PYSCHEDD_EXECUTOR=pool"]),
    ):
        pass


def test_tokens_and_the_shared_port(real_pool, join_pool, tmp_path):
    knobs = build_token_knobs(tmp_path)
    with real_pool(*knobs, prepare=lambda pool: pool.issue_token(tmp_path)) as pool:
        access_point = join_pool(pool, knobs[0])
        access_point.submit_script("true")
        (line,) = access_point.wait_for_history("ExitCode StartdIpAddr")
        assert line.startswith("0 <127.0.0.1:")
        assert "sock=startd" in line
        access_point.stop()


def test_a_negotiator_without_our_secret_is_refused(real_pool, join_pool):
    with real_pool("NEGOTIATOR.SEC_ENABLE_MATCH_PASSWORD_AUTHENTICATION=false") as pool:
        access_point = join_pool(pool)
        access_point.submit_script("true")
        access_point.wait_until(lambda: "command 416" in access_point.read_log())
        assert access_point.run_shell("condor_q -af JobStatus NumJobMatches") == "1 undefined\n"
        access_point.stop()


def test_want_hold_on_a_machine_holds_the_job(real_pool, join_pool):
    knobs = [
        'PREEMPT=Activity == "Busy"',
        "WANT_HOLD=true",
        'WANT_HOLD_REASON="too greedy"',
        "POLLING_INTERVAL=1",
    ]
    with real_pool(*knobs, "WANT_SUSPEND=false") as pool:
        access_point = join_pool(pool)
        access_point.submit_script("sleep 100")
        hold_output = access_point.wait_until(
            lambda: access_point.run_shell("condor_q -hold -af HoldReasonCode HoldReason")
        )
        assert hold_output.startswith("21 Error from slot1_1@")
        assert hold_output.endswith(": too greedy\n")
        access_point.stop()


def test_static_slots(real_pool, join_pool, tmp_path):
    with real_pool("NUM_SLOTS_TYPE_1=2", "SLOT_TYPE_1=50%", "SLOT_TYPE_1_PARTITIONABLE=false") as pool:
        access_point = join_pool(pool)
        script = f"cd {tmp_path}; echo >>starts; until [ $(wc -l <starts) -ge 2 ]; do sleep 0.1; done"
        access_point.submit_script(script, count=4)
        assert {line.partition("@")[0] for line in access_point.wait_for_history("LastRemoteHost")} == {
            "slot1",
            "slot2",
        }
        access_point.stop()


def test_the_job_status_reflects_suspension_by_the_machine(real_pool, join_pool):
    with real_pool("WANT_SUSPEND=true", "POLLING_INTERVAL=1") as pool:

        def set_suspend_policy(should_suspend):
            with open(pool.directory / "config", "a") as config:
                print(f"SUSPEND={should_suspend}\nCONTINUE={not should_suspend}", file=config)
            pool.run_tool("../sbin/condor_reconfig", "-startd")

        access_point = join_pool(pool)
        access_point.submit_script("sleep 100")
        access_point.wait_until(lambda: "001" in access_point.read_event_codes())
        set_suspend_policy(True)
        access_point.wait_until(lambda: access_point.run_shell("condor_q -af JobStatus") == "7\n")
        access_point.kill_daemon()
        access_point.start()
        access_point.wait_until(lambda: "023" in access_point.read_event_codes())
        set_suspend_policy(False)
        access_point.wait_until(
            lambda: access_point.run_shell("condor_q -af JobStatus TotalSuspensions") == "2 1\n"
        )
        assert [event for event in access_point.read_event_codes() if event in ("010", "011", "023")] == [
            "010",
            "023",
            "011",
        ]
        assert (pool.directory / "StartLog").read_text().count("Busy -> Suspended") == 1
        access_point.stop()


def test_the_job_of_a_lost_machine_is_idle_after_its_lease_expires(real_pool, join_pool):
    with real_pool() as pool:
        access_point = join_pool(pool)
        access_point.submit_script("sleep 100", "job_lease_duration = 20")
        access_point.wait_until(lambda: "001" in access_point.read_event_codes())
        pool.kill_all_processes()
        access_point.wait_until(lambda: "004" in access_point.read_event_codes())
        assert access_point.read_event_codes()[-3:] == ["022", "024", "004"]
        assert (
            "    Job disconnected too long: JobLeaseDuration (20 seconds) expired\n"
            in Path("log").read_text()
        )
        assert access_point.run_shell("condor_q -af JobStatus JobDisconnectedDate") == "1 undefined\n"


def test_idle_jobs_trigger_a_negotiation_cycle(real_pool, join_pool):
    with real_pool("NEGOTIATOR_INTERVAL=3600") as pool:
        access_point = join_pool(pool)
        log_path = pool.directory / "NegotiatorLog"
        access_point.wait_until(lambda: log_path.exists() and "Finished Negotiation" in log_path.read_text())
        access_point.submit_script("true")
        access_point.wait_until(lambda: "005" in access_point.read_event_codes())
        access_point.stop()
