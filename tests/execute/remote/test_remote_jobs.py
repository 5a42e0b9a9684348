import os
import re
from contextlib import suppress
from pathlib import Path

import pytest

STARTED, EVICTED, TERMINATED = "001", "004", "005"
DISCONNECTED, RECONNECTED = "022", "023"


@pytest.fixture(scope="module")
def pool(real_pool):
    with real_pool("STARTD_ATTRS=Colour", 'Colour="green"') as pool:
        yield pool


def build_blocking_script():
    return f"echo run >>{os.getcwd()}/runs; until [ -e {os.getcwd()}/go ]; do sleep 0.1; done; echo done"


def is_unclaimed(pool):
    return pool.run_tool("condor_status", "-af", "State").split() == ["Unclaimed"]


def test_claims_are_reused_and_then_released(pool, join_pool):
    access_point = join_pool(pool)
    initial_claim_count = (pool.directory / "StartLog").read_text().count("Request accepted")
    access_point.submit_script("echo $1 >made.$1", "arguments = $(Process)", count=12)
    assert access_point.wait_for_history("ExitCode") == ["0"] * 12
    assert [Path(f"made.{proc}").read_text() for proc in range(12)] == [f"{proc}\n" for proc in range(12)]
    assert (pool.directory / "StartLog").read_text().count("Request accepted") - initial_claim_count <= 4
    assert "REQUEST_CLAIM while in Claimed" not in (pool.directory / "StartLog").read_text()
    access_point.wait_until(lambda: is_unclaimed(pool))


def test_large_files_are_transferred_intact(pool, join_pool):
    access_point = join_pool(pool)
    Path("large").write_bytes(data := os.urandom(3_000_001))
    access_point.submit_script("cp large copy", "transfer_input_files = large")
    assert access_point.wait_for_history("BytesSent") == ["3000001.0"]
    assert Path("copy").read_bytes() == data


def test_streams_arrive_while_the_job_runs(pool, join_pool):
    access_point = join_pool(pool)
    Path("in").write_text("early\n")
    access_point.submit_script(
        f"cat; {build_blocking_script()}", "input = in", "stream_input = true", "stream_output = true"
    )
    access_point.wait_until(lambda: Path("out").exists() and Path("out").read_text() == "early\n")
    Path("go").touch()
    assert access_point.wait_for_history("ExitCode") == ["0"]
    assert Path("out").read_text() == "early\ndone\n"


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_job_survives_a_daemon_crash(pool, join_pool, ends_meanwhile):
    access_point = join_pool(pool)
    access_point.submit_script(f"{build_blocking_script()}; touch {os.getcwd()}/ended; exit 7")
    access_point.wait_until(lambda: STARTED in access_point.read_event_codes())
    access_point.kill_daemon()
    if ends_meanwhile:
        Path("go").touch()
        access_point.wait_until(Path("ended").exists)
    access_point.start()
    Path("go").touch()
    assert access_point.wait_for_history("ExitCode NumJobStarts NumJobReconnects") == ["7 1 1"]
    assert (Path("runs").read_text(), Path("out").read_text()) == ("run\n", "done\n")
    assert [event for event in access_point.read_event_codes() if event not in ("000", "006", "040")] == [
        STARTED,
        DISCONNECTED,
        RECONNECTED,
        TERMINATED,
    ]


def test_the_lease_of_a_running_job_is_renewed(pool, join_pool):
    access_point = join_pool(pool)
    access_point.submit_script("sleep 26", "job_lease_duration = 20")
    assert access_point.wait_for_history("ExitCode NumJobStarts") == ["0 1"]


def test_a_job_that_the_machine_evicts_runs_again(pool, join_pool):
    access_point = join_pool(pool)
    access_point.submit_script(build_blocking_script())
    access_point.wait_until(lambda: STARTED in access_point.read_event_codes())
    pool.run_tool("condor_vacate")
    access_point.wait_until(lambda: EVICTED in access_point.read_event_codes())
    Path("go").touch()
    assert access_point.wait_for_history("ExitCode NumJobStarts") == ["0 2"]


def test_a_run_that_is_killed_while_saving_does_not_replace_the_checkpoint(pool, join_pool):
    access_point = join_pool(pool)
    script = f"""
    [ -e state ] || {{ echo complete >state; exit 85; }}
    [ -e {os.getcwd()}/go ] && exec cat state
    trap 'echo torn >state; kill -KILL $$' TERM
    {build_blocking_script()}"""
    access_point.submit_script(
        script, "checkpoint_exit_code = 85", "when_to_transfer_output = ON_EXIT_OR_EVICT"
    )
    access_point.wait_until(Path("runs").exists)
    access_point.run_shell("condor_vacate_job 1")
    access_point.wait_until(lambda: EVICTED in access_point.read_event_codes())
    Path("go").touch()
    assert access_point.wait_for_history("ExitCode CheckpointNumber") == ["0 0"]
    assert Path("out").read_text().splitlines()[-1] == "complete"


def test_stopping_lets_a_finished_jobs_output_transfer_complete(pool, join_pool):
    access_point, output_bytes = join_pool(pool), 100 << 20
    access_point.submit_script(f"truncate --size {output_bytes} result")
    access_point.wait_until(Path("result").exists)
    access_point.run_shell("condor_off -schedd")
    access_point.daemon.wait(60)
    assert Path("result").stat().st_size == output_bytes
    Path("result").unlink()
    assert TERMINATED in access_point.read_event_codes()
    assert EVICTED not in access_point.read_event_codes()


def test_a_stalled_output_transfer_does_not_delay_a_removal(pool, join_pool):
    access_point = join_pool(pool)
    script = f"mkfifo result; ln -s $PWD/result {os.getcwd()}/fifo"  # The starter blocks when it opens this.
    access_point.submit_script(script, "transfer_output_files = result")
    access_point.wait_until(lambda: access_point.run_shell("condor_q -af TransferringOutput") == "true\n")
    access_point.run_shell("condor_rm 1")
    assert access_point.wait_for_history("JobStatus") == ["3"]
    with suppress(OSError):  # The startd would kill the starter after 30 seconds.
        os.close(os.open("fifo", os.O_WRONLY | os.O_NONBLOCK))
    access_point.wait_until(lambda: is_unclaimed(pool))


def test_stopping_ends_the_jobs_and_frees_the_slots(pool, join_pool):
    access_point = join_pool(pool)
    access_point.submit_script(build_blocking_script())
    access_point.wait_until(lambda: STARTED in access_point.read_event_codes())
    access_point.stop()
    assert EVICTED in access_point.read_event_codes()
    access_point.wait_until(lambda: is_unclaimed(pool))


def test_secrets_are_in_no_query_log_or_job(pool, join_pool):
    access_point = join_pool(pool)
    access_point.submit_script(
        build_blocking_script(), '+Stolen = "$$(ClaimId:none) $$(Capability:none) $$(Colour)"'
    )
    access_point.wait_until(lambda: STARTED in access_point.read_event_codes())
    (claim,) = Path(access_point.directory.path).glob("**/claims/*")
    secret = re.search(rb"#\[[^\]]*\]([0-9a-f]{32})", claim.read_bytes())[1].decode()
    output = access_point.run_shell(
        "condor_q -long; condor_status -long; condor_status -submitters -long; cat log"
    )
    output += pool.run_tool("condor_status", "-any", "-long") + access_point.read_log()
    assert '"none none green"' in output
    assert secret not in output
    assert not re.search(r"#\[Encryption", output)
    assert claim.stat().st_mode & 0o077 == 0


def test_tools_query_the_real_machines(pool, join_pool):
    access_point = join_pool(pool)
    access_point.submit_script("true", 'requirements = Colour == "red"')
    assert set(access_point.run_shell("condor_status -af Colour").split()) == {"green"}
    access_point.wait_until(
        lambda: access_point.run_shell("condor_q -af LastRejMatchReason") == "no match found\n"
    )
    assert re.search(
        r"[1-9] (slots )?are rejected by your job", access_point.run_shell("condor_q -better-analyze 1.0")
    )
    assert "green" in access_point.run_shell("pyschedd why 1.0")


def test_local_universe_jobs_run_on_the_access_point(pool, join_pool):
    access_point = join_pool(pool)
    with open("job.sub", "w") as file:
        file.write("universe = local\nexecutable = /bin/pwd\noutput = out\nlog = log\nqueue")
    access_point.run_shell("condor_submit job.sub")
    assert access_point.wait_for_history("ExitCode LastRemoteHost") == ["0 undefined"]
    assert Path("out").read_text() == f"{os.getcwd()}\n"


def test_a_job_edited_to_use_an_unsupported_feature_is_held(pool, join_pool):
    access_point = join_pool(pool)
    access_point.submit_script("true", "hold = true")
    access_point.run_shell("condor_qedit 1 RemoveKillSig 2; condor_release 1")
    hold_output = access_point.wait_until(lambda: access_point.run_shell("condor_q -hold -af HoldReason"))
    assert "remove_kill_sig other than kill_sig is not supported" in hold_output


@pytest.mark.parametrize(
    ("command", "code", "expected_text"),
    [
        ("remove_kill_sig = SIGUSR1", 6, "a remove_kill_sig other than kill_sig is not supported"),
        ("hold_kill_sig = SIGUSR1", 6, "a hold_kill_sig other than kill_sig is not supported"),
        ("max_transfer_output_mb = 1", 33, "max total"),
        ("transfer_output_files = absent", 12, "absent: (errno 2)"),
        ('transfer_output_remaps = "large = /dev/null/large"', 12, "writing to file /dev/null/large"),
    ],
)
def test_failures_hold_the_job(pool, join_pool, command, code, expected_text):
    access_point = join_pool(pool)
    access_point.submit_script("head -c 2000000 /dev/zero >large", command)
    hold_output = access_point.wait_until(
        lambda: access_point.run_shell("condor_q -hold -af HoldReasonCode HoldReason")
    )
    assert hold_output.startswith(f"{code} ")
    assert expected_text in hold_output


def test_a_remove_kill_sig_equal_to_kill_sig_is_supported(pool, join_pool):
    access_point = join_pool(pool)
    script = f"trap 'touch {os.getcwd()}/signaled; exit' USR1; touch {os.getcwd()}/ready; sleep 100 & wait"
    access_point.submit_script(script, "kill_sig = SIGUSR1", "remove_kill_sig = SIGUSR1")
    access_point.wait_until(Path("ready").exists)
    access_point.run_shell("condor_rm 1")
    access_point.wait_until(Path("signaled").exists)
