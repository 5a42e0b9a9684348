"""A checkpointing job in a real pool, under random evictions, holds, retries, stops and crashes."""

import random
import signal
import time

import pytest

from pyschedd import Client
from pyschedd.common import daemon_launcher
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.daemon.core.kill_policy import KillPolicy
from pyschedd.execute.local import processes
from pyschedd.settings.loader import from_text

TIMEOUT_SECONDS = 60

# Each start appends the state that it finds to the trace. The two state files differ for most of the
# time, so a save at the wrong moment shows. The program restarts only after its checkpoint is committed,
# so the traced step must never decrease.
CHECKPOINTING_SCRIPT = """#!/bin/sh
first=$(cat first 2>/dev/null || echo 0)
echo "$first $(cat state/second 2>/dev/null || echo 0) $PPID" >>$1/trace
mkdir -p state
echo $((first + 1)) >first
sleep 0.02
if rm $1/fail 2>/dev/null; then exit 1; fi
if [ -e $1/finish ]; then exit 0; fi
echo $((first + 1)) >state/second
exit 85
"""
SLOW_SCRIPT = "#!/bin/sh\ntrap 'touch signalled' TERM\ntouch started\nwhile :; do sleep 0.05; done\n"


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class PoolDriver:
    def __init__(self, directory):
        self.directory = directory
        self.pool_path = directory / "pool"
        self.trace_path = directory / "trace"
        self.trace_path.touch()
        self.start_daemon()

    def start_daemon(self):
        self.daemon = daemon_launcher.start_daemon(PoolDirectory(str(self.pool_path)), [], "attached")
        self.client = Client(self.pool_path)

    def stop_daemon(self):
        self.client.close()
        daemon_launcher.stop_daemon(self.daemon)

    def submit_script(self, script, **commands):
        executable = self.directory / "job.sh"
        executable.write_text(script)
        executable.chmod(0o755)
        self.client.submit({"executable": str(executable), "initialdir": str(self.directory), **commands})

    def read_trace(self):
        return [tuple(map(int, line.split())) for line in self.trace_path.read_text().splitlines()]

    def wait_for_new_run(self, inject_fault):
        """Calls `inject_fault`, and waits until the job has been started again."""
        start_count = self.client.query(1, attributes=["NumJobStarts"])[0]["NumJobStarts"]
        inject_fault()
        assert self.client.wait(1, until=f"NumJobStarts > {start_count}", timeout=TIMEOUT_SECONDS)

    def wait_for_checkpoint(self):
        line_count = len(self.read_trace())
        wait_until(lambda: len(self.read_trace()) >= line_count + 2)

    def restart_daemon(self, signal_number):
        self.daemon.send_signal(signal_number)
        self.daemon.wait(TIMEOUT_SECONDS)
        self.stop_daemon()
        self.start_daemon()

    def hold_and_release(self):
        self.client.hold(1)
        self.client.release(1)

    def kill_starter(self):
        processes.send_signal(processes.get_process(self.read_trace()[-1][2]), signal.SIGKILL)

    def kill_everything(self):
        starter = processes.get_process(self.read_trace()[-1][2])
        for process in (
            processes.get_process(self.daemon.pid),
            processes.get_process(starter.parent_pid),
            starter,
        ):
            processes.send_signal(process, signal.SIGKILL)
        self.restart_daemon(signal.SIGKILL)


@pytest.fixture
def driver(tmp_path):
    driver = PoolDriver(tmp_path)
    yield driver
    driver.stop_daemon()


@pytest.mark.parametrize(("seed", "when"), [(1, "ON_EXIT"), (2, "ON_EXIT_OR_EVICT")])
def test_progress_never_goes_backwards(driver, seed, when):
    generator = random.Random(seed)
    driver.submit_script(
        CHECKPOINTING_SCRIPT,
        arguments=str(driver.directory),
        should_transfer_files="YES",
        when_to_transfer_output=when,
        checkpoint_exit_code=85,
        transfer_checkpoint_files="first, state",
        max_retries=100,
    )
    assert driver.client.wait(1, until="CheckpointNumber >= 0", timeout=TIMEOUT_SECONDS)
    faults = [
        lambda: driver.client.vacate(1),
        lambda: driver.client.vacate(1, fast=True),
        driver.hold_and_release,
        (driver.directory / "fail").touch,
        driver.kill_starter,
    ] * 3 + [
        lambda: driver.restart_daemon(signal.SIGTERM),
        lambda: driver.restart_daemon(signal.SIGQUIT),
        driver.kill_everything,
        None,  # a crash of the daemon alone, which the run survives
    ]
    generator.shuffle(faults)
    for inject_fault in faults:
        driver.wait_for_checkpoint()
        time.sleep(generator.uniform(0, 0.04))  # chooses the phase of the job's cycle
        if inject_fault:
            driver.wait_for_new_run(inject_fault)
        else:
            driver.restart_daemon(signal.SIGKILL)
    driver.wait_for_checkpoint()
    (driver.directory / "finish").touch()
    assert driver.client.wait(1, timeout=TIMEOUT_SECONDS)

    steps, second_steps, _ = map(list, zip(*driver.read_trace(), strict=True))
    assert steps == second_steps == sorted(steps)
    assert steps[-1] >= len(faults)
    wait_until(lambda: not list(driver.pool_path.glob("spool/sandboxes/*/*")))


def test_a_fast_stop_cuts_a_graceful_stop_short(driver):
    driver.submit_script(SLOW_SCRIPT)
    wait_until((driver.directory / "started").exists)
    driver.client.request("stop", fast=False)
    wait_until((driver.directory / "signalled").exists)
    assert driver.client.query(1, attributes=["JobStatus"])[0]["JobStatus"] == 2
    driver.client.request("stop", fast=True)
    assert driver.daemon.wait(TIMEOUT_SECONDS) == 0


@pytest.mark.parametrize(
    ("configuration", "job", "expected"),
    [
        ("", {"jobstatus": 2}, 600),
        ("", {"jobstatus": 5}, 600),
        ("", {"jobstatus": 3}, 10),
        ("", {"jobstatus": 3, "wantgracefulremoval": True}, 600),
        ("", {"jobstatus": 3, "jobmaxvacatetime": 3600}, 3600),
        ("MaxVacateTime = 60", {"jobstatus": 2, "jobmaxvacatetime": 3600}, 60),
        ("MachineMaxVacateTime = 2 * $(MaxVacateTime)", {"jobstatus": 2}, 1200),
    ],
)
def test_grace_period(configuration, job, expected):
    assert KillPolicy(from_text(configuration)).get_signal_and_timeout(job, 0) == ("SIGTERM", expected)
