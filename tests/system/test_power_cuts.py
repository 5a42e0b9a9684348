"""Power cuts under load, checked against the models of benchmarks/crash.py, which stay on the host."""

import io
import os
import random
import shutil
import subprocess
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from benchmarks import crash
from harness.guest_agent import CLIENT_USER
from harness.polling import wait_until
from harness.system_image import read_guide_commands
from harness.virtual_machine import TIMEOUT_SECONDS, VirtualMachine

POWER_CUT_COUNT = int(os.environ.get("PYSCHEDD_TEST_POWER_CUTS", "30"))
OUTPUT_LINE_COUNT = 3000
JOB_SCRIPT = f"""#!/bin/sh
seq -f "$1 %g" {OUTPUT_LINE_COUNT} | tee "$1.result"
exit "$2"
"""


class OutputWorkload(crash.ExecutionWorkload):
    """Jobs that write their standard output and a file. Clusters alternately use file transfer."""

    def __init__(self, work_directory, seed):
        super().__init__(work_directory, seed, runner_survives=False, has_short_jobs=False)
        (work_directory / "job.sh").write_text(JOB_SCRIPT)
        self.description |= {
            "initialdir": work_directory / "runs",
            "arguments": "$(Cluster).$(Process) $(Process)",
            "output": "$(Cluster).$(Process).out",
            "transfer_output_files": "$(Cluster).$(Process).result",
        }

    def run_step(self, client):
        self.description["should_transfer_files"] = "yes" if len(self.cluster_ids) % 2 else "if_needed"
        super().run_step(client)

    def verify_final_state(self, client, logged_events):
        super().verify_final_state(client, logged_events)
        for cluster in self.cluster_ids:
            for job_id in (f"{cluster}.{proc}" for proc in range(self.cluster_size)):
                expected = "".join(f"{job_id} {line}\n" for line in range(1, OUTPUT_LINE_COUNT + 1))
                for name in (f"runs/{job_id}.out", f"runs/{job_id}.result"):
                    crash.check_invariant(
                        (self.work_directory / name).read_text() == expected, f"{name} is torn"
                    )


@pytest.fixture(scope="module")
def work_directory():
    """A directory that has the same path on the host and in the guest, where it is a mount point."""
    with tempfile.TemporaryDirectory(prefix="pyschedd-power-", dir="/var/tmp") as path:
        yield Path(path)


@pytest.fixture(scope="module")
def machine(tmp_path_factory, work_directory):
    """A machine that resumes from a snapshot in which the service is installed, and has not started."""
    with VirtualMachine(tmp_path_factory.mktemp("power"), data_disk_count=2) as machine:
        machine.power_on()
        machine.run_shell(read_guide_commands("Running as a service")[1])
        machine.write_file("/etc/pyschedd/config.d/site", "\n".join(crash.KNOBS).replace("CPUS=8", "CPUS=3"))
        machine.run_shell(f"mkdir /var/lib/pyschedd {work_directory}; systemctl daemon-reload")
        machine.save_snapshot()
        yield machine
    assert "Traceback" not in machine.console_log.read_text(errors="replace"), f"see {machine.console_log}"


def restore_power(machine, work_directory):
    """The users' files have their own disk, so that no sync of the queue makes them durable by accident."""
    machine.cut_power()
    machine.power_on()
    machine.run_shell(f"mount /dev/vdb /var/lib/pyschedd; mount /dev/vdc {work_directory}")


def upload_directory(machine, directory):
    archive = subprocess.check_output(["tar", "--create", "--directory", directory, "."])
    command = ["tar", "--extract", "--directory", directory]
    machine.root_port.call_function(subprocess.run, command, input=archive, check=True)
    machine.run_shell(f"chown -R {CLIENT_USER}: {directory}; sync")


def download_directory(machine, directory):
    command = ["tar", "--create", "--directory", directory, "."]
    archive = machine.root_port.call_function(subprocess.check_output, command)
    shutil.rmtree(directory)
    with tarfile.open(fileobj=io.BytesIO(archive)) as file:
        file.extractall(directory)


def run_workload(workload, client):
    with suppress(ConnectionError):
        while True:
            workload.run_step(client)


def cut_power_under_load(machine, workloads, rng):
    """Cut the power at a random time, after a job has terminated and each workload has had a reply."""
    initial_counts = {workload: workload.acknowledged_count for workload in workloads}
    log = workloads[0].work_directory / "shared.log"

    def count_terminations():
        return machine.run_shell(f"grep -sc '^{crash.TERMINATE}' {log} || true") or "0"

    def has_progressed():
        if any(future.done() for future in futures):
            return True  # Its exception is raised below.
        time.sleep(0.5)
        is_answered = all(workload.acknowledged_count > count for workload, count in initial_counts.items())
        return is_answered and count_terminations() != initial_termination_count

    initial_termination_count = count_terminations()
    with ThreadPoolExecutor(len(workloads)) as executor:
        futures = [
            executor.submit(run_workload, *pair) for pair in zip(workloads, machine.client_ports, strict=True)
        ]
        try:
            wait_until(has_progressed, TIMEOUT_SECONDS)
            time.sleep(rng.uniform(0, 8))
        finally:
            machine.cut_power()
    for future in futures:
        future.result()


def test_a_power_cut_loses_exactly_the_writes_that_were_not_synced(machine, work_directory):
    """The control. O_DIRECT bypasses the guest's page cache, so the second write is lost by the disk."""
    for path in (f"{work_directory}/control", "/var/lib/pyschedd/control"):
        restore_power(machine, work_directory)
        write_block = f"dd of={path} bs=4096 count=1 iflag=fullblock oflag=direct status=none"
        machine.run_shell(f"yes synced | {write_block} conv=fsync; sync")
        assert machine.run_shell(f"yes unsynced | {write_block} conv=notrunc; head -n 1 {path}") == "unsynced"
        restore_power(machine, work_directory)
        assert machine.run_shell(f"head -n 1 {path}; rm {path}; sync") == "synced"


def test_power_cuts_lose_nothing_that_was_acknowledged(machine, work_directory):
    rng = random.Random(1)
    worker = OutputWorkload(work_directory, rng.random())
    workloads = [worker, *(crash.QueueWorkload(f"client{n}", work_directory, rng.random()) for n in range(2))]
    restore_power(machine, work_directory)
    upload_directory(machine, work_directory)
    for cut_index in range(POWER_CUT_COUNT):
        start_time = time.monotonic()
        machine.run_shell("systemctl start pyschedd")
        start_seconds = time.monotonic() - start_time
        for workload in workloads:
            workload.verify_state(machine.client_ports[0])
        cut_power_under_load(machine, workloads, rng)
        restore_power(machine, work_directory)
        if cut_index % 6 == 1:  # An additional cut, during the recovery at the end of the start.
            machine.run_shell("systemctl start --no-block pyschedd")
            time.sleep(start_seconds * rng.uniform(0.7, 1.2))
            restore_power(machine, work_directory)
        print(f"Power cut {cut_index + 1}: {time.monotonic() - start_time:.0f} s")

    client = machine.client_ports[0]
    machine.run_shell("systemctl start pyschedd")
    worker.drain_jobs(client)
    machine.run_shell("systemctl restart pyschedd")  # A daemon that stops writes all pending events.
    download_directory(machine, work_directory)
    summary = crash.verify_workloads(client, workloads, crash.read_logs(work_directory))
    print(f"{POWER_CUT_COUNT} power cuts under load, {summary}")
