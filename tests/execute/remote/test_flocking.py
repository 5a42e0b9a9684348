"""Jobs that overflow from local slots to real pools."""

import os
import socket
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.real_pool import DOMAIN_KNOBS, AccessPoint

JOB_COUNT = int(os.environ.get("PYSCHEDD_TEST_FLOCK_JOBS", "16"))


@pytest.fixture
def flock_to(tmp_path, monkeypatch):
    """`flock_to([NAME, ...], "KNOB=VALUE", ...)` starts a flocking pyschedd with two slots."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def start_schedd(names, *knobs):
            path = stack.enter_context(tempfile.TemporaryDirectory(prefix="pyschedd-"))
            knobs = [f"FLOCK_TO={', '.join(names)}", "NUM_CPUS=2", *DOMAIN_KNOBS, *knobs]
            stack.callback((schedd := AccessPoint(path, knobs)).stop)
            return schedd

        yield start_schedd


@pytest.fixture
def down_pools():
    """The names of a pool that accepts connections and never answers, and of one that refuses them."""
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        yield [f"127.0.0.1:{server.getsockname()[1]}" for server in (silent, refusing)]


def get_pool_name(pool):
    return pool.collector_knob.partition("=")[2]


def count_running_jobs(schedd):
    """Return the number of jobs that are executing, by RemotePool."""
    query = "condor_q -run -constraint 'JobCurrentStartExecutingDate >= JobCurrentStartDate' -af RemotePool"
    return Counter(schedd.run_shell(query).split())


def test_each_job_completes_once_through_a_restart_and_the_loss_of_the_pool(real_pool, flock_to, tmp_path):
    with real_pool() as pool:
        name = get_pool_name(pool)
        schedd = flock_to([name])
        # A job waits while a `gate` file has a number that is not above its own.
        script = f'while [ "$1" -ge "$(cat {tmp_path}/gate)" ]; do sleep 0.1; done; echo $1 >result.$1'

        def open_gate(count):
            Path("gate.new").write_text(str(count))
            Path("gate.new").replace("gate")

        def wait_for_six_jobs(completed_count):
            schedd.wait_until(lambda: schedd.read_event_codes().count("005") == completed_count)
            schedd.wait_until(lambda: count_running_jobs(schedd) == {"undefined": 2, name: 4})

        open_gate(0)
        schedd.submit_script(script, "arguments = $(ProcId)", count=JOB_COUNT)
        wait_for_six_jobs(0)
        assert schedd.run_shell("condor_q 1.0 1.1 -af RemotePool") == "undefined\nundefined\n"
        assert schedd.run_shell("condor_status -schedd -af TotalFlockedJobs") == "4\n"

        schedd.kill_daemon()
        schedd.start()
        schedd.wait_until(lambda: schedd.read_event_codes().count("023") == 4)
        schedd.run_shell(f"condor_qedit -constraint 'ProcId >= {JOB_COUNT // 2}' JobLeaseDuration 15")
        open_gate(JOB_COUNT // 2)
        wait_for_six_jobs(JOB_COUNT // 2)
        assert "004" not in schedd.read_event_codes()

        pool.kill_all_processes()
        open_gate(JOB_COUNT)
        history = [
            line.split() for line in schedd.wait_for_history("ProcId ExitCode NumJobStarts LastRemotePool")
        ]
    assert sorted(int(job[0]) for job in history) == list(range(JOB_COUNT))
    assert Counter((code, starts) for _, code, starts, _ in history) == {
        ("0", "1"): JOB_COUNT - 4,
        ("0", "2"): 4,
    }
    assert {job[3] for job in history} == {"undefined", name}
    assert schedd.read_event_codes().count("005") == JOB_COUNT
    assert all(Path(f"result.{index}").read_text() == f"{index}\n" for index in range(JOB_COUNT))
    assert "Traceback" not in schedd.read_log()


def test_pools_that_are_down_delay_no_other_and_why_describes_each(real_pool, flock_to, down_pools):
    with real_pool('Color="green"', "STARTD_ATTRS=Color") as pool:
        name = get_pool_name(pool)
        schedd = flock_to([*down_pools, name])
        schedd.submit_script("sleep 100", 'requirements = Color == "green"', "request_cpus = 4", count=2)
        schedd.wait_until(lambda: count_running_jobs(schedd) == {name: 1})
        assert f"in the pool {name}" in schedd.run_shell("pyschedd why 1.0")
        expected_texts = [
            "slots are busy",
            "This pool: No slot matches the job.",
            *(f"Pool {name}: The job may run there, but the pool is unavailable" for name in down_pools),
            "once resources are free. The job is offered to its negotiator.",
        ]

        def has_expected_texts():
            text = " ".join(schedd.run_shell("pyschedd why 1.1").split())
            return all(expected_text in text for expected_text in expected_texts)

        schedd.wait_until(has_expected_texts)  # While the working pool is slow, it is unavailable too.

        schedd.run_shell(f"echo FLOCK_TO= >>{schedd.directory.config_path}; condor_reconfig")
        schedd.wait_until(lambda: not pool.run_tool("condor_status", "-submitters", "-af", "Name"))
        assert count_running_jobs(schedd) == {name: 1}
        schedd.stop()


def test_a_checkpoint_follows_its_job_between_local_and_remote_slots(real_pool, flock_to, tmp_path):
    with real_pool() as pool:
        schedd = flock_to([get_pool_name(pool)])
        # Each run adds its machine to the checkpoint, and then waits to be held.
        script = f"""
        [ -e saved ] && {{ cp state {tmp_path}/new; mv {tmp_path}/new {tmp_path}/state.$(wc -l <state)
            exec sleep 100; }}
        grep '^Machine ' $_CONDOR_MACHINE_AD >>state; touch saved; exit 85"""
        machine = schedd.run_shell("condor_status -af Machine").strip()
        commands = ["checkpoint_exit_code = 85", "transfer_checkpoint_files = state", "hold = true"]
        schedd.submit_script(script, *commands)
        for run_count, operator in enumerate(("==", "!=", "=="), 1):
            schedd.run_shell(
                f"""condor_qedit 1 Requirements 'Machine {operator} "{machine}"'; condor_release 1"""
            )
            schedd.wait_until(Path(f"state.{run_count}").exists)
            schedd.run_shell("condor_hold 1")
        schedd.stop()
    assert [f'"{machine}"' in line for line in Path("state.3").read_text().splitlines()] == [
        True,
        False,
        True,
    ]


def test_local_jobs_run_while_every_pool_is_down(flock_to, down_pools):
    schedd = flock_to(down_pools)
    schedd.submit_script("true", count=50)
    assert schedd.wait_for_history("ExitCode NumJobStarts") == ["0 1"] * 50
