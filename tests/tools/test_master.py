"""Starting, stopping and configuring a pool as HTCondor's tools do."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.polling import wait_until
from pyschedd.common.master_control import send_master_command
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.tools import run

PERSONAL_POOL_PROGRAM = """
import pathlib, htcondor2
from htcondor2.personal import PersonalPool

with PersonalPool(local_dir=pathlib.Path("pool")) as pool:
    assert pool.who()["MASTER_PID"] == pool.condor_master.pid
    description = {"executable": "/bin/echo", "arguments": "hello", "output": "job.out", "log": "job.log"}
    pool.schedd.submit(htcondor2.Submit(description))
    events = htcondor2.JobEventLog("job.log").events(stop_after=60)
    assert any(event.type == htcondor2.JobEventType.JOB_TERMINATED for event in events)
assert pool.condor_master.returncode == 0
assert not pool.who()
"""


@pytest.fixture
def run_shell(tmp_path):
    """Run a script in `tmp_path`, with the commands on PATH and a pool in `pool` that is not started."""
    commands = PoolDirectory(str(tmp_path / "commands"))
    os.close(commands.lock_and_prepare())
    (tmp_path / "pool").mkdir()
    (tmp_path / "pool/condor_config").write_text("NUM_CPUS = 1\n")
    environ = os.environ | commands.build_environment(os.environ)
    environ["CONDOR_CONFIG"] = str(tmp_path / "pool/condor_config")

    def run_script(script, check=True):
        result = subprocess.run(
            ["bash", "-ec", script], cwd=tmp_path, env=environ, capture_output=True, text=True, timeout=120
        )
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    yield run_script
    if send_master_command(str(tmp_path / "pool"), "ping"):
        run_script("condor_off -fast -master")


def read_ready_ad(run_shell, expression="IsReady"):
    output = run_shell(f"condor_who -wait:60 '{expression}'").stdout
    return dict(line.split(" = ") for line in output.splitlines())


def test_personal_pool_of_the_bindings_runs_a_job(run_shell, tmp_path):
    (tmp_path / "program.py").write_text(PERSONAL_POOL_PROGRAM)
    run_shell(f"{sys.executable} program.py")
    assert (tmp_path / "job.out").read_text() == "hello\n"


def test_master_survives_a_crash_and_a_peaceful_off(run_shell, tmp_path):
    (tmp_path / "job.sh").write_text(f"while ! test -e {tmp_path}/release; do sleep 0.05; done\n")
    run_shell("condor_master -pidfile master.pid")
    assert "already running" in run_shell("condor_master", check=False).stderr
    first_ad = read_ready_ad(run_shell)
    assert first_ad["MASTER_PID"] == (tmp_path / "master.pid").read_text().strip()
    run_shell(f"condor_submit executable=/bin/sh arguments={tmp_path}/job.sh log=job.log -queue 2")
    wait_until(lambda: "Job executing" in (tmp_path / "job.log").read_text())

    os.kill(int(first_ad["SCHEDD_PID"]), signal.SIGKILL)
    second_ad = read_ready_ad(run_shell, f"IsReady && SCHEDD_PID != {first_ad['SCHEDD_PID']}")
    assert second_ad["MASTER_PID"] == first_ad["MASTER_PID"]
    job = dict(zip(*map(str.split, run_shell("condor_who").stdout.strip().splitlines()), strict=True))
    assert job["JOB"] == "1.0"
    assert f"{tmp_path}/job.sh" in Path(f"/proc/{job['PID']}/cmdline").read_text()
    assert run_shell("condor_who -af JobId").stdout == "1.0\n"

    run_shell("condor_off -peaceful")
    assert run_shell("condor_q -af JobStatus").stdout == "2\n1\n"
    (tmp_path / "release").touch()
    assert read_ready_ad(run_shell, "!IsReady")["SCHEDD"] == '"Hold"'
    log_text = (tmp_path / "job.log").read_text()
    assert (log_text.count("Job executing"), log_text.count("Job terminated.")) == (1, 1)

    run_shell("condor_on && condor_wait job.log && condor_off -daemon master")
    wait_until(lambda: "Exited with code=0" in run_shell("condor_who -quick").stdout)
    assert "no condor_master is running" in run_shell("condor_on", check=False).stderr


def test_off_stops_a_master_whose_daemon_is_still_starting(run_shell):
    run_shell(
        "condor_master -f & while ! test -S pool/master.sock; do sleep 0.01; done\n"
        "condor_off -master; wait $!"
    )


def test_master_reports_a_configuration_that_the_daemon_refuses(run_shell, tmp_path):
    (tmp_path / "pool/condor_config").write_text("MAX_JOBS_RUNNING = (\n")
    result = run_shell("condor_master", check=False)
    assert result.returncode == 1
    assert "MAX_JOBS_RUNNING" in result.stderr
    assert "MAX_JOBS_RUNNING" in (tmp_path / "pool/log/MasterLog").read_text()
    assert "Exited with code=1" in run_shell("condor_who -quick").stdout


def test_reconfig_names_the_changes_that_need_a_restart(start_pool):
    pool = start_pool()
    assert pool.run_shell("condor_reconfig").stderr == ""
    with open(pool.directory.config_path, "a") as file:
        file.write("FLOCK_TO = 127.0.0.1:1\nPYSCHEDD_METRICS_ADDRESS = 127.0.0.2\nMAX_JOBS_RUNNING = 5\n")
    assert pool.run_shell("condor_reconfig").stderr.splitlines() == [
        f"WARNING: the new value of {knob} takes effect only after condor_restart"
        for knob in ("PYSCHEDD_METRICS_ADDRESS", "FLOCK_TO")
    ]


def test_set_and_rset_are_gated_validated_and_applied_at_reconfig(start_pool, tmp_path):
    pool = start_pool(f"PERSISTENT_CONFIG_DIR={tmp_path}", "SETTABLE_ATTRS_CONFIG=max_jobs_*, Color")

    def get_error(arguments):
        result = pool.run_shell(f"condor_config_val -schedd {arguments}", check=False)
        assert result.returncode == 1
        return result.stderr

    def get_values():
        entries = pool.client.request("config", names=["COLOR", "MAX_JOBS_RUNNING"])["entries"]
        return [entry and entry["value"] for entry in entries.values()]

    initial_values = get_values()
    assert "ENABLE_RUNTIME_CONFIG is false" in get_error("-rset 'COLOR = red'")
    assert "ENABLE_PERSISTENT_CONFIG is false" in get_error("-set 'COLOR = red'")
    with open(pool.directory.config_path, "a") as file:
        file.write("ENABLE_RUNTIME_CONFIG = true\nENABLE_PERSISTENT_CONFIG = true\n")
    pool.client.request("reconfig")
    assert "SETTABLE_ATTRS" in get_error("-rset 'ALLOW_WRITE = *'")
    assert "MAX_JOBS_RUNNING" in get_error("-set 'MAX_JOBS_RUNNING = ('")
    assert "not a knob name" in get_error("-set 'MAX_JOBS_/x = 1'")
    for line_break in ("\r", "\n@e\\\nnd\n"):
        assert "line break" in get_error(f"-set 'COLOR = red{line_break}QUEUE_SUPER_USERS = eve'")

    pool.run_shell("condor_config_val -schedd -set 'COLOR = red' 'MAX_JOBS_RUNNING = 7'")
    pool.run_shell("condor_config_val -schedd -rset 'COLOR = dark $(COLOR)'")
    assert get_values() == initial_values
    pool.client.request("reconfig")
    assert get_values() == ["dark red", "7"]
    pool.run_shell("condor_config_val -schedd -unset MAX_JOBS_RUNNING && condor_restart")
    assert get_values() == ["red", initial_values[1]]


@pytest.fixture
def config_file(tmp_path, monkeypatch):
    path = tmp_path / "condor_config"
    path.write_text("A = 1\nGRACEFULLY_REMOVE_JOBS = true\nB @=end\nx\ny\n@end\na = $(A) 2\n")
    monkeypatch.setenv("CONDOR_CONFIG", str(path))
    return path


def test_writeconfig_writes_the_last_definitions_in_order(config_file, tmp_path, capfd):
    expected = "B @=end\nx\ny\n@end\nA = 1 2\n"
    assert run("config_val", ["-write:up", str(tmp_path / "copy")]) == 0
    assert (tmp_path / "copy").read_text() == expected
    assert run("config_val", ["-writeconfig", "-"]) == 0
    assert capfd.readouterr().out == "#GRACEFULLY_REMOVE_JOBS = true\n" + expected


def test_trace_prints_the_replaced_definitions(config_file, capfd):
    assert run("config_val", ["-trace", "a"]) == 0
    assert capfd.readouterr().out == f" # trace: A\n  # was: 1\n  # set at: {config_file}, line 1\n1 2\n"
