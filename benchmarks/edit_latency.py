"""Measure the latency of one-job edits in a large pool, during indexing, policy passes and read commands.

python benchmarks/edit_latency.py [QUEUED] [RUNNING]
"""

import os
import statistics
import subprocess
import sys
import time

from pyschedd import Client
from pyschedd.common.daemon_launcher import run_private_pool

CPUS_PER_MACHINE = 100
PAUSE_SECONDS = 0.005
POLICY_SECONDS = 10
INDEXING_SECONDS = 2
JOB = {"executable": "/bin/true"}
POLICY = {"periodic_remove": "JobStatus == 2 && time() - EnteredCurrentStatus > 86400 + $(Process)"}
READ_COMMANDS = [
    "condor_status -total",
    "pyschedd why 3.0",
    "condor_q -better-analyze 3.0",
    "condor_q -run -nobatch",
    "condor_q -af ProcId JobStatus",
]


def build_knobs(running):
    machines = (
        f"Count={-(-running // CPUS_PER_MACHINE)};Cpus={CPUS_PER_MACHINE};Memory=100000;Disk=1000000000"
    )
    return [
        "PYSCHEDD_EXECUTOR=simulated",
        "PYSCHEDD_SIMULATE_all=[Duration=100000]",
        f"PYSCHEDD_MACHINE_node=[{machines}]",
        f"MAX_JOBS_RUNNING={running}",
        "PERIODIC_EXPR_INTERVAL=3",
    ]


def report_edit_latency(label, client, job, is_finished):
    """Edit `job` until `is_finished()`. Other load inflates the latency, but not the daemon's CPU time."""
    cpu_clock = ~client.request("identify")["pid"] << 3 | 2  # what clock_getcpuclockid() returns on Linux
    latencies, cpu_times = [], []
    while len(latencies) < 2 or not is_finished():
        start_time, start_cpu_time = time.perf_counter(), time.clock_gettime(cpu_clock)
        client.edit(job, {"Count": len(latencies)})
        latencies.append(1000 * (time.perf_counter() - start_time))
        cpu_times.append(1000 * (time.clock_gettime(cpu_clock) - start_cpu_time))
        time.sleep(PAUSE_SECONDS)
    print(f"{label:32}{len(latencies):8}{format_percentiles(latencies)}{format_percentiles(cpu_times)}")


def format_percentiles(samples):
    percentiles = statistics.quantiles(samples, n=100, method="inclusive")
    return f"{percentiles[49]:12.1f}{percentiles[98]:8.1f}{max(samples):8.1f}"


def main(queued=1_000_000, running=10_000):
    with run_private_pool(knobs=build_knobs(running)) as directory, Client(directory.path) as client:
        job = client.submit(JOB | {"hold": "true"})
        client.wait(client.submit(JOB, count=running), until="JobStatus == 2")
        client.submit(JOB | POLICY, count=queued)
        environ = os.environ | directory.build_environment(os.environ)
        print(f"{queued:,} jobs queued and {running:,} running")
        print(f"{'':40}{'latency of an edit, ms':>28}{'daemon CPU time, ms':>28}")
        print(f"{'during':32}{'edits':>8}" + 2 * f"{'median':>12}{'99%':>8}{'max':>8}")
        deadline = time.monotonic() + INDEXING_SECONDS
        report_edit_latency("indexing", client, job, lambda: time.monotonic() > deadline)
        deadline = time.monotonic() + POLICY_SECONDS
        report_edit_latency("policy passes", client, job, lambda: time.monotonic() > deadline)
        for command in READ_COMMANDS:
            with subprocess.Popen(command.split(), env=environ, stdout=subprocess.DEVNULL) as reader:
                report_edit_latency(command, client, job, lambda: reader.poll() is not None)
            if reader.returncode:
                sys.exit(f"{command} exited with status {reader.returncode}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
