"""The units, and the daemon and the runner as systemd starts them."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from pyschedd import Client
from pyschedd.common import pool_paths
from pyschedd.execute.local.cgroups import Cgroup, CgroupLimits

PYSCHEDD = [sys.executable, "-m", "pyschedd"]
SLEEP_JOB = {"executable": "/bin/sleep", "arguments": "60", "log": "job.log"}
EXECUTING = "JobCurrentStartExecutingDate =!= undefined"
# As systemd does it: the socket becomes descriptor 3, for this very process.
SOCKET_ACTIVATION_WRAPPER = ["sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh"]


@pytest.mark.parametrize("flags", [[], ["--user"]])
def test_the_installed_units_pass_systemd_verification(tmp_path, flags):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd")
    subprocess.run([*PYSCHEDD, "service", "install", "--root", tmp_path, *flags], check=True)
    units = [*tmp_path.rglob("*.service"), *tmp_path.rglob("*.socket")]
    command = ["systemd-analyze", "verify", "--recursive-errors=no", *units]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (len(units), result.returncode) == (6, 0), result.stderr
    assert sys.executable in next(tmp_path.rglob("pyschedd.service")).read_text()


def test_installing_again_keeps_the_configuration(tmp_path):
    config = tmp_path / "etc/pyschedd/condor_config"
    config.parent.mkdir(parents=True)
    config.write_text("MINE = 1\n")
    subprocess.run([*PYSCHEDD, "service", "install", "--root", tmp_path], check=True)
    assert config.read_text() == "MINE = 1\n"


def open_listening_socket(path):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen()
    return listener


def test_commands_use_the_system_pool_unless_a_personal_pool_is_running(tmp_path, monkeypatch):
    monkeypatch.setattr(pool_paths, "SYSTEM_CONFIG_DIRECTORY", str(tmp_path))
    environ, personal = {"XDG_STATE_HOME": str(tmp_path)}, tmp_path / "pyschedd"
    personal.mkdir()
    monkeypatch.chdir(tmp_path)
    assert pool_paths.get_default_directory(environ) == str(personal)
    (tmp_path / "condor_config").touch()
    with open_listening_socket("pyschedd/schedd.sock"):
        assert pool_paths.get_default_directory(environ) == str(personal)
    assert pool_paths.get_default_directory(environ) == str(tmp_path)


def test_the_system_pool_directory_selects_the_system_configuration(tmp_path, monkeypatch):
    pool = tmp_path / "pool"
    pool.mkdir()
    monkeypatch.setattr(pool_paths, "SYSTEM_CONFIG_DIRECTORY", str(tmp_path))
    monkeypatch.setattr(pool_paths, "SYSTEM_POOL_DIRECTORY", str(pool))
    assert pool_paths.get_config_path(str(pool)) == f"{pool}/condor_config"
    (tmp_path / "condor_config").touch()
    assert pool_paths.get_config_path(str(pool)) == f"{tmp_path}/condor_config"
    (pool / "condor_config").touch()
    assert pool_paths.get_config_path(str(pool)) == f"{pool}/condor_config"


def test_a_restart_leaves_jobs_running_and_a_stop_makes_them_idle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        notify_socket = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        notify_socket.bind("")
        notify_socket.settimeout(60)
        environ = os.environ | {
            "NOTIFY_SOCKET": f"@{notify_socket.getsockname()[1:].decode()}",
            "WATCHDOG_USEC": "60000000",
            "_CONDOR_PYSCHEDD_RUNNER_SOCKET": "on-demand.sock",
        }
        schedd_socket, runner_socket = (
            stack.enter_context(open_listening_socket(name)) for name in ("schedd.sock", "on-demand.sock")
        )

        def start_process(command, listener):
            process = stack.enter_context(subprocess.Popen(command, stdin=listener, env=environ))
            stack.callback(process.terminate)
            return process

        def wait_for_notification(expected):
            while expected not in (notification := notify_socket.recv(4096).decode()):
                pass
            return notification

        runner = start_process([sys.executable, "-m", "pyschedd.execute"], runner_socket)
        daemon = start_process(
            serve := [*SOCKET_ACTIVATION_WRAPPER, *PYSCHEDD, "serve", "--dir", tmp_path], schedd_socket
        )
        wait_for_notification("WATCHDOG=1"), wait_for_notification("READY=1")
        client = stack.enter_context(Client(tmp_path))
        job = client.submit(SLEEP_JOB)
        assert client.request("wait", until=EXECUTING, timeout=30)["reached"]
        daemon.send_signal(signal.SIGHUP)
        wait_for_notification("RELOADING=1"), wait_for_notification("READY=1")
        daemon.send_signal(signal.SIGUSR2)
        assert daemon.wait(30) == 0
        daemon = start_process(serve, schedd_socket)
        assert "STATUS=1 jobs: 1 running" in wait_for_notification("READY=1")
        assert client.query(job)[0]["NumJobStarts"] == 1
        assert "evicted" not in (tmp_path / "job.log").read_text()
        daemon.terminate()
        wait_for_notification("STOPPING=1")
        assert daemon.wait(30) == runner.wait(30) == 0
        assert "evicted" in (tmp_path / "job.log").read_text()


def test_condor_restart_and_condor_off(start_pool):
    pool = start_pool()
    job = pool.client.submit(SLEEP_JOB)
    pool.client.request("wait", until=EXECUTING, timeout=30)
    assert pool.run_shell("condor_restart").stdout == 'Sent "Restart" command to local master\n'
    assert pool.client.query(job, constraint="JobStatus == 2 && NumJobStarts == 1")
    assert pool.run_shell("condor_off").stdout == 'Sent "Kill-All-Daemons" command to local master\n'
    pool.run_shell("until grep -q evicted job.log; do sleep 0.05; done")


def test_a_cgroup_gets_the_limits_that_its_controllers_have(tmp_path):
    directory = tmp_path / "job"
    directory.mkdir()
    for name in ("cgroup.procs", "cpu.weight", "memory.max", "memory.events"):
        (directory / name).touch()
    group = Cgroup(str(tmp_path)).move_to_new_child(7, "job", CgroupLimits(cpus=2, megabytes=112, tasks=9))
    written = [(directory / name).read_text() for name in ("cgroup.procs", "cpu.weight", "memory.max")]
    assert written == ["7\n", "200\n", f"{128 << 20}\n"]
    for events, expected_megabytes in (("oom 0\noom_kill 1\n", 0), ("oom 1\noom_kill 2\n", 128)):
        (directory / "memory.events").write_text(events)
        assert group.get_exceeded_limit_megabytes() == expected_megabytes
