"""The action and pool commands against a daemon, for behaviour that the conformance cases cannot test."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from pyschedd import tools
from pyschedd.cli import status
from pyschedd.client import Client
from pyschedd.common import pool_paths

PYSCHEDD = [sys.executable, "-m", "pyschedd"]
CONDOR = [
    sys.executable,
    "-c",
    "import sys; from pyschedd.tools import run; sys.exit(run(sys.argv[1], sys.argv[2:]))",
]
IDLE_JOB = {"executable": "/bin/true", "requirements": "false"}
SLEEP_JOB = {"executable": "/bin/sleep", "arguments": 100}


@pytest.fixture(scope="module")
def pool_directory(tmp_path_factory):
    pool_directory = tmp_path_factory.mktemp("pool")
    knobs = ["--set", "NUM_CPUS=4", "--set", "MEMORY=4096", "--set", "UID_DOMAIN=example.org"]
    subprocess.run([*PYSCHEDD, "start", "--dir", pool_directory, *knobs], check=True)
    yield pool_directory
    subprocess.run([*PYSCHEDD, "stop", "--dir", pool_directory], check=True)


@pytest.fixture
def client(pool_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", f"{pool_directory}/{pool_paths.CONFIG_NAME}")
    monkeypatch.setenv("SHELL", "/bin/sh")
    monkeypatch.chdir(tmp_path)
    with Client() as client:
        yield client
        client.remove(constraint="true")
        assert client.wait(timeout=30)


@pytest.fixture
def condor(client, capfd):
    def run_command(name, *argv):
        status = tools.run(name, list(map(str, argv)))
        return status, *capfd.readouterr()

    return run_command


def start_command(*argv, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | streams
    return subprocess.Popen([*CONDOR, *map(str, argv)], **streams)


def submit_running_job(client, description=SLEEP_JOB):
    job = f"{client.submit(description)}.0"
    assert client.wait(job, until="JobStatus == 2", timeout=30)
    return job


def read_until(terminal, expected):
    text = ""
    while expected not in text:
        text += os.read(terminal, 4096).decode()
    return text


@pytest.fixture
def terminal():
    primary, secondary = pty.openpty()
    yield primary, secondary
    os.close(primary)
    os.close(secondary)


def test_hints_are_printed_only_to_a_terminal(client, condor, terminal):
    job = submit_running_job(client)
    assert condor("release", job) == (1, "", f"\nJob {job} not held to be released\n")
    with start_command("release", job, stderr=terminal[1]) as release:
        assert release.wait() == 1
    assert f"Job {job} is running, not held: condor_rm {job} removes it" in read_until(terminal[0], "pauses")


def test_ten_thousand_ids_are_one_request(client, condor, monkeypatch):
    cluster = client.submit(IDLE_JOB, 10_000)
    requests, request = [], Client.request
    monkeypatch.setattr(
        Client, "request", lambda *a, **fields: requests.append(a[1]) or request(*a, **fields)
    )
    status, out, _ = condor("rm", *(f"{cluster}.{proc}" for proc in range(10_000)))
    assert (status, out.count("marked for removal\n"), requests) == (0, 10_000, ["act"])


@pytest.mark.parametrize(
    "argv",
    [
        ["{}."],
        ["-constraint", ""],
        ["{}.0", "-constraint", " "],
        ["-all", "{}"],
        ["-{}"],
        ['x" || true || "'],
        [],
    ],
)
def test_malformed_arguments_remove_no_jobs(client, condor, argv):
    cluster = client.submit(IDLE_JOB)
    assert condor("rm", *(word.format(cluster) for word in argv))[0] == 1
    assert [job["JobStatus"] for job in client.query(attributes="JobStatus")] == [1]


def test_held_option_filters_every_selection(client, condor):
    cluster = client.submit(IDLE_JOB, 3)
    client.hold([f"{cluster}.1", f"{cluster}.2"])
    assert condor("rm", "-held", f"{cluster}.0", f"{cluster}.1")[0] == 0
    assert [job["ProcId"] for job in client.query(attributes="ProcId")] == [0, 2]
    assert condor("rm", "-held")[:2] == (0, "All held jobs have been marked for removal\n")
    assert [job["ProcId"] for job in client.query(attributes="ProcId")] == [0]


def test_outcomes_as_totals_and_as_an_ad(client, condor):
    cluster = client.submit(IDLE_JOB)
    out = condor("hold", "-totals", f"{cluster}.0", f"{cluster}.5")[1]
    assert out.startswith("1 Succeeded, 0 Failed, 1 Not Found, 0 Bad Status, 0 Already Done, 0 Permission")
    assert f"job_{cluster}_0 = 4\n\n" in condor("hold", "-long", f"{cluster}.0")[1]


def test_qedit_rejects_a_job_id_after_the_assignments(client, condor):
    first, second = client.submit(IDLE_JOB), client.submit(IDLE_JOB)
    assert condor("qedit", first, "A", 1, second)[0] == 1
    assert client.query(constraint="A =!= undefined") == []


def test_invalid_configuration_is_reported_with_its_line(pool_directory, condor):
    path = pool_directory / pool_paths.CONFIG_NAME
    original_text = path.read_text()
    path.write_text(original_text + "this is no knob\n")
    try:
        status, out, err = condor("reconfig")
    finally:
        path.write_text(original_text)
    assert (status, out) == (1, "")
    assert str(path) in err
    assert str(original_text.count("\n") + 1) in err.replace(str(path), "")


def test_version_needs_no_daemon_and_no_configuration(monkeypatch, capfd):
    monkeypatch.setenv("CONDOR_CONFIG", "/no/such/file")
    assert tools.run("version", []) == 0
    assert [line.split()[0] for line in capfd.readouterr().out.splitlines()] == [
        "$CondorVersion:",
        "$CondorPlatform:",
    ]


def test_userprio_updates_an_accounting_record(condor):
    user = "ada@example.org"
    confirmation = f"The priority factor of {user} was set to 20.000000\n"
    assert condor("userprio", "-setfactor", user, 20, "-setprio", user, 7)[1].startswith(confirmation)
    assert condor("userprio", "-setceiling", user, 3)[0] == 0
    assert condor("userprio", "ada", "-af", "round(Priority)", "Ceiling")[1] == "140 3\n"
    assert user not in condor("userprio")[1]
    assert user in condor("userprio", "-allusers")[1]
    for name, factor in [(user, 0.5), (user, "nan"), (user, "x"), ("ada", 2)]:
        assert condor("userprio", "-setfactor", name, factor)[:2] == (1, "")
    assert condor("userprio", "-delete", user)[0] == 0
    assert user not in condor("userprio", "-allusers")[1]


def test_status_command_summarizes_jobs_and_resources(client, capfd):
    submit_running_job(client, SLEEP_JOB | {"request_cpus": 3, "request_memory": 1024})
    client.submit(IDLE_JOB, 2)
    status.print_summary(client, as_json=True)
    summary = json.loads(capfd.readouterr().out)
    [user] = summary["users"].values()
    assert summary["resources"]["Cpus"] == {"total": 4, "used": 3, "free": 1}
    assert (user["jobs"]["idle"], user["jobs"]["running"], user["using"]["Memory"]) == (2, 1, 1024)
    lines = [" ".join(line.split()) for line in status.format_summary(summary).splitlines()]
    assert "3 jobs: 2 idle, 1 running, 0 held" in lines
    assert "Memory 4.0 GiB 1.0 GiB 3.0 GiB" in lines


def test_tail_follow_prints_all_final_output(client, tmp_path):
    os.mkfifo("gate")
    script = f"\"-c 'echo first; read line <{tmp_path}/gate; seq 100000'\""
    description = {"executable": "/bin/sh", "arguments": script, "output": "out"}
    job = client.submit(description | {"should_transfer_files": "yes"})
    with start_command("tail", "-f", job) as tail:
        assert tail.stdout.readline() == "first\n"
        (tmp_path / "gate").write_text("\n")
        assert tail.stdout.read().split() == [str(n) for n in range(1, 100_001)]
    assert tail.returncode == 0


@pytest.mark.parametrize(
    ("argv", "status", "out", "err"),
    [
        (["echo", "-n", "'$(a) \"b\"'"], 0, '$(a) "b"', ""),
        (["kill -9 $$"], 137, "", "killed by signal 9"),
        (["-a", "should_transfer_files=yes", "-a", "transfer_output_files=lost", "true"], 1, "", "lost"),
    ],
)
def test_condor_run_relays_output_and_exit_status(client, argv, status, out, err):
    with start_command("run", *argv) as run:
        outputs = run.communicate()
    assert (run.returncode, outputs[0]) == (status, out)
    assert err in outputs[1]
    assert (os.listdir(), client.query()) == ([], [])


def test_interrupting_run_removes_the_job_and_its_files(client):
    with start_command("run", "sleep 100") as run:
        next(job for job in client.watch() if job["JobStatus"] == 2)
        run.send_signal(signal.SIGINT)
        assert run.communicate() == ("", "Killed by SIGINT.\n")
    assert (run.returncode, os.listdir(), client.query()) == (130, [], [])


def test_watch_q_exit_condition_counts_jobs_in_history(client):
    cluster = client.submit(IDLE_JOB | {"batch_name": "sweep"}, 3)
    client.remove(f"{cluster}.0")
    exits = ["-exit", "any,held,3", "-exit", "none,active,7"]
    with start_command("watch_q", "-batches", "sweep", "-interval", 0, *exits) as top:
        assert "Total: 3 jobs; 1 removed, 2 idle\n" in top.stdout
        client.edit(cluster, {"Requirements": True})
        out = top.stdout.read()
    assert top.returncode == 7
    assert "Total: 3 jobs; 2 completed, 1 removed\n" in out
    assert 'Exiting with code 7 because of condition "none active"' in out
    assert "\x1b" not in out


def test_watch_q_on_a_terminal_waits_for_jobs_and_exits_on_key_press(client, terminal, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    with start_command("watch_q", "-interval", 0, stdin=terminal[1], stdout=terminal[1]) as top:
        read_until(terminal[0], "Total: 0 jobs")
        client.submit(IDLE_JOB, 2)
        read_until(terminal[0], "Total: 2 jobs; 2 idle")
        os.write(terminal[0], b"q")
        assert top.wait() == 0
