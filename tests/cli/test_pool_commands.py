"""`pyschedd run`, `start`, `stop` and related commands, and the state that survives a daemon restart."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pyschedd import Client
from pyschedd.common.pool_directory import PoolDirectory

SUBMIT_SLEEP_JOB_COMMAND = (
    "printf 'executable=/bin/sleep\\narguments=600\\nlog=job.log\\nqueue' | condor_submit -terse"
)


def run_pyschedd(*arguments, **options):
    command = [sys.executable, "-m", "pyschedd", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


@pytest.fixture
def pool(tmp_path, monkeypatch):
    """A pool path that contains a space and is too long for a socket address."""
    monkeypatch.chdir(tmp_path)
    path = tmp_path / ("my pool " + "x" * 110)
    yield path
    run_pyschedd("stop", "--fast", "--dir", path)


def test_run_prints_nothing_and_returns_the_exit_status_of_the_command(tmp_path):
    script = 'condor_config_val Colour; dirname "$CONDOR_CONFIG"; exit 7'
    result = run_pyschedd("run", "--set", "Colour=dark red", "--", "sh", "-c", script, cwd=tmp_path)
    colour, directory = result.stdout.splitlines()
    assert (result.returncode, result.stderr, colour) == (7, "", "dark red")
    assert not os.path.exists(directory)


def test_run_needs_no_dashes_before_the_command():
    result = run_pyschedd(
        "run", "--set", "Colour=red", "sh", "-c", 'condor_config_val Colour; echo "$0"', "--"
    )
    assert (result.returncode, result.stdout) == (0, "red\n--\n")


def test_run_ends_its_jobs(tmp_path):
    job = tmp_path / "job"
    job.write_text("#!/bin/sh\ntrap '' TERM\necho $$ >pid\nexec sleep 600\n")
    job.chmod(0o755)
    script = "printf 'executable=job\\nqueue' | condor_submit; until [ -s pid ]; do sleep 0.02; done"
    assert run_pyschedd("run", "--", "sh", "-c", script, cwd=tmp_path).returncode == 0
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()


def test_an_invalid_configuration_reports_its_file_and_line(pool):
    pool.mkdir()
    (pool / "condor_config").write_text("NUM_CPUS = 2\nMAX_JOBS_PER_OWNER = many\n")
    result = run_pyschedd("start", "--dir", pool)
    assert result.returncode == 1
    assert f"{pool}/condor_config:2" in result.stderr


def test_start_status_env_stop(pool):
    assert run_pyschedd("status", "--dir", pool).returncode == 1
    assert run_pyschedd("start", "--dir", pool, "--set", "NUM_CPUS=3").returncode == 0
    second = run_pyschedd("serve", "--dir", pool)
    assert (second.returncode, "already running" in second.stderr) == (1, True)
    assert run_pyschedd("status", "--dir", pool).returncode == 0
    script = (
        f"{run_pyschedd('env', '--dir', pool).stdout}\ncondor_status -af Cpus; {SUBMIT_SLEEP_JOB_COMMAND}"
    )
    assert subprocess.check_output(["sh", "-c", script], text=True) == "3\n1.0 - 1.0\n"
    with Client(pool) as client:
        assert client.wait(1, until="NumJobStarts == 1", timeout=30)
        assert run_pyschedd("stop", "--dir", pool).returncode == 0
        assert run_pyschedd("status", "--dir", pool).returncode == 1
        run_pyschedd("start", "--dir", pool, "--set", "START=false")
        assert client.query(1, attributes=["JobStatus"])[0]["JobStatus"] == 1


def test_after_sigkill_the_queue_is_intact_and_the_job_still_runs(pool):
    run_pyschedd("start", "--dir", pool)
    with Client(pool) as client:
        running = client.submit({"executable": "/bin/sleep", "arguments": "600", "log": "job.log"})
        held = client.submit({"executable": "/bin/true", "hold": "true"}, count=2000)
        reserved = client.new_cluster()
        assert client.wait(running, until="NumJobStarts == 1", timeout=30)
        os.kill(client.request("identify")["pid"], signal.SIGKILL)
        PoolDirectory(str(pool)).wait_until_unlocked()
        run_pyschedd("start", "--dir", pool)
        assert len(client.query(held, attributes=["JobStatus"])) == 2000
        assert client.new_cluster() > reserved
        client.remove(running)
        assert client.wait(running, timeout=30)
        assert client.history(running, attributes=["NumJobStarts"])[0]["NumJobStarts"] == 1
    run_pyschedd("stop", "--dir", pool)
    events = [line[:3] for line in Path("job.log").read_text().splitlines() if line[:3].isdigit()]
    assert [event for event in events if event != "006"] == ["000", "001", "004", "009"]


def test_a_submission_marks_its_tentative_id_as_used(condor_pool):
    job = {"executable": "/bin/true", "hold": "true"}
    unused = condor_pool.client.request("new_cluster", tentative=True)["cluster"]
    first = condor_pool.submit(job)
    condor_pool.client.remove(first)
    condor_pool.restart()
    assert unused < first.cluster < condor_pool.submit(job).cluster


def test_an_invalid_reconfiguration_changes_nothing(start_pool):
    pool = start_pool("Colour=red")
    result = pool.run_shell(
        'printf "Colour = blue\\nSTART = (\\n" >>"$CONDOR_CONFIG"; condor_reconfig', check=False
    )
    assert result.returncode == 1
    assert "condor_config:" in result.stderr
    assert pool.client.request("config", names=["Colour"])["entries"]["Colour"]["value"] == "red"
