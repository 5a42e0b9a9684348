"""What docs/guides/service.md tells an administrator. The tests share one machine, and its installation."""

import time
from pathlib import Path

import pytest

from harness.system_image import RELEASED_ENVIRONMENT, USERS, read_guide_commands
from harness.virtual_machine import TIMEOUT_SECONDS, VirtualMachine

SUBMIT, EXECUTE, EVICT, TERMINATE = "000", "001", "004", "005"
OVERRIDE_DIRECTORY = "/run/systemd/system/pyschedd.service.d"
SITE_CONFIG = "/etc/pyschedd/config.d/site"
# It records its process id in $1.pid, and exits with 7 once $1.finish exists.
JOB_SCRIPT = """#!/bin/sh
trap 'echo saved >"$1.saved"; exit 1' TERM
id -un
echo $$ >"$1.pid"
until [ -e "$1.finish" ]; do sleep 2 & wait; done
exit 7
"""


class Job:
    """A job of `user` that runs JOB_SCRIPT. Its files are in the home directory, and start with `name`."""

    def __init__(self, machine, name, user="alice", commands=""):
        self.machine, self.user, self.path = machine, user, f"/home/{user}/{name}"
        description = f"executable = /usr/local/bin/job\narguments = {self.path}\nrequest_memory = 64\n"
        description += f"log = {name}.log\noutput = {name}.out\n{commands}\nqueue"
        self.id = machine.run_shell(f"condor_submit -terse <<'END'\n{description}\nEND", user).split()[0]

    def wait_for_pid(self):
        wait_in_guest(self.machine, f"test -s {self.path}.pid")
        return self.machine.run_shell(f"cat {self.path}.pid")

    def read_events(self):
        events = self.machine.run_shell(f"grep -o '^0..' {self.path}.log").split()
        return [event for event in events if event not in ("006", "040")]

    def finish(self, expected_events=(SUBMIT, EXECUTE, TERMINATE)):
        """Let the job exit, and check its events, exit code and output."""
        self.machine.run_shell(f"touch {self.path}.finish")
        wait_in_guest(self.machine, f"grep -q 'return value 7' {self.path}.log")
        assert self.read_events() == list(expected_events)
        assert self.machine.run_shell(f"cat {self.path}.out") == self.user


def wait_in_guest(machine, condition):
    """Wait until the shell command `condition` succeeds in `machine`."""
    deadline = f"[ $SECONDS -lt {TIMEOUT_SECONDS // 2} ]"
    machine.run_shell(f"until {condition}; do {deadline}; sleep 1; done")


def get_property(machine, name, unit="pyschedd"):
    return machine.run_shell(f"systemctl show --value --property {name} {unit}")


def install_service(machine):
    """Run the guide's commands. The first of them, which runs pip, built the image."""
    machine.run_shell("\n".join(read_guide_commands("Running as a service")[1:]))
    machine.run_shell(f"printf 'NUM_CPUS = 4\nMEMORY = 800\n' >{SITE_CONFIG}; systemctl reload pyschedd")


def start_waiting_command(machine):
    """Start `condor_submit` in the background, and return when it is in the backlog of the socket."""
    command = "condor_submit executable=/bin/true requirements=false -queue 1"
    machine.run_shell(f"rm -f status; ({command} && echo 0 || echo 1) >status 2>&1 </dev/null &", "bob")
    # A connection that has not been accepted has state 02, and the path of the listener.
    wait_in_guest(machine, "grep -q ' 02 .*/schedd.sock' /proc/net/unix")


def check_waiting_command(machine):
    wait_in_guest(machine, "grep -qx '[01]' /home/bob/status")
    assert machine.run_shell("cat /home/bob/status").endswith("\n0")
    assert machine.run_shell("condor_q bob -af Owner; condor_rm bob >/dev/null", "bob") == "bob"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with VirtualMachine(tmp_path_factory.mktemp("service")) as machine:
        machine.power_on()
        machine.write_file("/usr/local/bin/job", JOB_SCRIPT)
        machine.run_shell("chmod 755 /usr/local/bin/job")
        install_service(machine)
        yield machine
    assert "Traceback" not in machine.console_log.read_text(errors="replace"), f"see {machine.console_log}"


@pytest.fixture
def override_unit(machine):
    """`override_unit(setting)` adds a setting to pyschedd.service, as `systemctl edit` does, for one test."""

    def write_override(setting):
        machine.run_shell(f"mkdir -p {OVERRIDE_DIRECTORY}")
        machine.write_file(f"{OVERRIDE_DIRECTORY}/override.conf", f"[Service]\n{setting}\n")
        machine.run_shell("systemctl daemon-reload")

    yield write_override
    machine.run_shell(f"rm -r {OVERRIDE_DIRECTORY}; systemctl daemon-reload")


def test_installation_gives_users_the_commands(machine):
    assert machine.run_shell("cat /etc/debian_version; ls /sys/class/net").split()[1:] == ["lo"]
    assert get_property(machine, "ActiveState") == "active"
    assert machine.run_shell("command -v condor_q", "bob") == "/var/lib/pyschedd/bin/condor_q"
    assert "0 jobs" in machine.run_shell("condor_q", "bob")
    assert "Permission denied" in machine.run_shell("ls /etc/pyschedd/private", "bob", check=False)


def test_two_users_are_isolated(machine):
    alice_job, bob_job = (Job(machine, "isolated", user, "environment = KEY=secret") for user in USERS)
    alice_job.wait_for_pid()
    listing = machine.run_shell("condor_q -allusers -af Owner Environment", "bob")
    assert listing.splitlines() == ["alice undefined", "bob KEY=secret"]
    machine.run_shell(f"condor_rm {alice_job.id}", "bob", check=False)
    machine.run_shell("condor_off", "bob", check=False)
    alice_job.finish()
    bob_job.finish()
    owners = machine.run_shell(f"stat --format %U {bob_job.path}.log {bob_job.path}.out")
    assert owners.split() == ["bob", "bob"]


def test_a_job_has_cgroup_limits_and_is_held_for_exceeding_its_memory(machine):
    job = Job(machine, "limited", commands="request_cpus = 2\nrequest_memory = 128")
    cgroup = "/sys/fs/cgroup" + machine.run_shell(f"cut -d: -f3 /proc/{job.wait_for_pid()}/cgroup")
    limits = machine.run_shell(f"cd {cgroup}; cat cpu.weight memory.max memory.swap.max pids.max")
    max_tasks = machine.run_shell("condor_config_val PYSCHEDD_MAX_TASKS_PER_JOB", "alice")
    assert limits.split() == ["200", str((128 + 16) << 20), "0", max_tasks]
    assert "Permission denied" in machine.run_shell(f"echo max >{cgroup}/memory.max", "alice", check=False)

    commands = "executable = /usr/bin/dd\narguments = if=/dev/zero of=/dev/null bs=400M count=1"
    oversized_job = Job(machine, "oversized", "bob", commands)
    wait_in_guest(machine, f"grep -qE '^(012|005)' {oversized_job.path}.log")
    assert machine.run_shell(f"condor_q {oversized_job.id} -af JobStatus HoldReasonCode", "bob") == "5 34"
    assert "Memory cgroup out of memory" in machine.run_shell("dmesg")
    machine.run_shell(f"condor_rm {oversized_job.id}", "bob")
    job.finish()


def test_reload_applies_a_valid_configuration_and_refuses_an_invalid_one(machine):
    job, daemon_pid = Job(machine, "reloaded"), get_property(machine, "MainPID")
    job.wait_for_pid()
    machine.run_shell(f"echo 'NUM_CPUS = 6' >>{SITE_CONFIG}; systemctl reload pyschedd")
    machine.run_shell(f"echo 'NUM_CPUS = many' >{SITE_CONFIG}-invalid")
    machine.run_shell("systemctl reload pyschedd", check=False)
    machine.run_shell(f"rm {SITE_CONFIG}-invalid")
    assert set(machine.run_shell("condor_status -af TotalCpus", "alice").split()) == {"6.0"}
    assert get_property(machine, "MainPID") == daemon_pid
    job.finish()


def test_commands_wait_and_jobs_run_through_a_restart(machine, override_unit):
    job = Job(machine, "restarted")
    job.wait_for_pid()
    # The restart pauses after the old daemon has exited, until /run/paused is deleted.
    override_unit("ExecStopPost=sh -c 'touch /run/paused; while [ -e /run/paused ]; do sleep 1; done'")
    machine.run_shell("systemctl restart --no-block pyschedd")
    wait_in_guest(machine, "test -e /run/paused")
    start_waiting_command(machine)
    machine.run_shell("rm /run/paused")
    check_waiting_command(machine)
    job.finish()


def test_the_watchdog_replaces_a_stalled_daemon(machine, override_unit):
    assert get_property(machine, "WatchdogUSec") == "2min"
    job, watchdog_seconds = Job(machine, "watched"), 30
    job.wait_for_pid()
    override_unit(f"WatchdogSec={watchdog_seconds}")
    machine.run_shell("systemctl restart pyschedd")
    daemon_pid = get_property(machine, "MainPID")
    time.sleep(watchdog_seconds + 2)  # A responsive daemon must outlive the timeout.
    assert get_property(machine, "MainPID") == daemon_pid
    machine.run_shell(f"kill -STOP {daemon_pid}")
    start_waiting_command(machine)
    check_waiting_command(machine)
    assert get_property(machine, "MainPID") != daemon_pid
    assert "Watchdog timeout" in machine.run_shell("journalctl -u 'pyschedd*'")
    job.finish()


@pytest.mark.parametrize("stop_command", ["systemctl stop pyschedd", "/var/lib/pyschedd/bin/condor_off"])
def test_a_stop_evicts_jobs_and_socket_activation_resumes_them(machine, stop_command):
    job = Job(machine, Path(stop_command.split()[0]).name)
    job.wait_for_pid()
    machine.run_shell(stop_command)
    wait_in_guest(machine, "! systemctl is-active --quiet pyschedd.socket")
    assert machine.run_shell(f"cat {job.path}.saved") == "saved"
    machine.run_shell("condor_q", "bob", check=False)
    assert get_property(machine, "ActiveState") == "inactive"

    machine.run_shell("systemctl enable --now pyschedd.socket")
    assert get_property(machine, "ActiveState") == "inactive"
    assert machine.run_shell("condor_q -af Owner", "alice") == "alice"
    machine.run_shell("systemctl disable pyschedd.socket")
    job.finish([SUBMIT, EXECUTE, EVICT, EXECUTE, TERMINATE])


def test_a_reboot_evicts_jobs_and_runs_them_again(machine):
    job, held_job = Job(machine, "rebooted"), Job(machine, "held", "bob", "hold = true")
    job.wait_for_pid()
    machine.reboot()
    assert machine.run_shell(f"cat {job.path}.saved") == "saved"
    job.finish([SUBMIT, EXECUTE, EVICT, EXECUTE, TERMINATE])
    assert machine.run_shell("condor_q -af JobStatus", "bob") == "5"
    machine.run_shell(f"condor_rm {held_job.id}", "bob")


def test_running_jobs_survive_an_upgrade_from_the_released_version(machine):
    machine.run_shell(
        "systemctl disable --now pyschedd; systemctl stop 'pyschedd*';"
        "rm -r /etc/systemd/system/pyschedd* /etc/pyschedd /var/lib/pyschedd;"
        f"mv /opt/pyschedd /opt/pyschedd-new; mv {RELEASED_ENVIRONMENT} /opt/pyschedd"
    )
    install_service(machine)
    old_job = Job(machine, "old", commands="should_transfer_files = yes")
    removed_job, held_job = Job(machine, "removed", "bob"), Job(machine, "old-held", commands="hold = true")
    old_job.wait_for_pid()
    removed_pid = removed_job.wait_for_pid()

    # This is the result of creating the virtual environment again with the new Python, and running pip.
    machine.run_shell("rm -r /opt/pyschedd; mv /opt/pyschedd-new /opt/pyschedd")
    machine.run_shell("\n".join(read_guide_commands("Upgrading")))
    new_job = Job(machine, "new", "bob")
    assert "pyschedd-runner@2.service" in machine.run_shell(f"cat /proc/{new_job.wait_for_pid()}/cgroup")
    machine.run_shell(f"condor_rm {removed_job.id}", "bob")
    wait_in_guest(machine, f"! test -e /proc/{removed_pid}")
    old_job.finish()
    wait_in_guest(machine, "! systemctl is-active --quiet pyschedd-runner")
    new_job.finish()
    machine.run_shell(f"condor_release {held_job.id}", "alice")
    held_job.finish([SUBMIT, "013", EXECUTE, TERMINATE])
    assert len(machine.run_shell("condor_history -af ClusterId", "alice").split()) == 4
