"""Compare pyschedd with the real schedd on one startd: time for short jobs, and memory for running ones.

    harness/with-htcondor python -m benchmarks.pool_speed --jobs 200 --running 200

Memory is the proportional set size of the daemon and its descendants, which for HTCondor are its shadows. The
memory per running job is the increase when idle jobs start, divided by their number. A starter sleeps for a
second after it fetches files, so with transfer and few slots both schedds mostly wait. It exits with 1 if
pyschedd is slower, or needs more than a tenth of the memory per running job.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness.real_pool import (
    RELEASE_DIRECTORY,
    AccessPoint,
    CondorMachine,
    run_real_pool,
    wait_until,
)
from pyschedd.execute.local import processes

SUBMIT_TEMPLATE = """
executable = program
arguments = {seconds}
should_transfer_files = {transfer}
output = out.$(Process)
log = log
request_cpus = {cpus}
request_memory = 1
request_disk = 1024
hold = {hold}
queue {count}
"""


class ScheddUnderTest(NamedTuple):
    pid: int
    environ: dict[str, str]

    def run_command(self, *command: str, text: str = "") -> str:
        pipes = {"input": text, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(command, env=self.environ, check=True, **pipes).stdout

    def measure_memory_kib(self) -> int:
        process_tree = [processes.get_process(self.pid), *processes.find_descendants([self.pid])]
        return sum(map(processes.get_pss_kib, process_tree))


@contextmanager
def enter_clean_directory(pool: CondorMachine):
    """Wait until the collector reports the startd as unclaimed, then run the block in an empty directory."""
    wait_until(lambda: pool.run_tool("condor_status", "-af", "State").split() == ["Unclaimed"], timeout=300)
    with tempfile.TemporaryDirectory(prefix="work-") as directory, chdir(directory):
        Path("program").write_text("#!/bin/sh\necho begun\nexec sleep $1\n")
        Path("program").chmod(0o755)
        yield


def count_logged_events(event: str) -> int:
    return f"\n{Path('log').read_text()}".count(f"\n{event} (")


def time_short_jobs(schedd: ScheddUnderTest, jobs: int, cpus: int, transfer: str) -> float:
    start_time = time.monotonic()
    schedd.run_command(
        "condor_submit",
        text=SUBMIT_TEMPLATE.format(seconds=0, cpus=cpus, hold=False, count=jobs, transfer=transfer),
    )
    wait_until(lambda: count_logged_events("005") == jobs, timeout=60 + jobs)
    return time.monotonic() - start_time


def measure_running_job_memory(schedd: ScheddUnderTest, jobs: int) -> tuple[int, int]:
    schedd.run_command(
        "condor_submit",
        text=SUBMIT_TEMPLATE.format(seconds=3600, cpus=1, hold=True, count=jobs, transfer="yes"),
    )
    before = schedd.measure_memory_kib()
    schedd.run_command("condor_release", "-all")
    wait_until(lambda: count_logged_events("001") == jobs, timeout=60 + jobs)
    after = schedd.measure_memory_kib()
    schedd.run_command("condor_rm", "-all")
    wait_until(lambda: count_logged_events("009") == jobs, timeout=60 + jobs)
    return before, after


def find_htcondor_schedd(pool: CondorMachine) -> ScheddUnderTest:
    wait_until(lambda: pool.run_tool("condor_status", "-schedd", "-af", "Name"))
    daemons = processes.find_descendants([pool.master.pid])
    (pid,) = (
        process.pid
        for process in daemons
        if processes.read_proc_file(process.pid, "comm") == b"condor_schedd\n"
    )
    return ScheddUnderTest(pid, pool.environ | {"PATH": f"{RELEASE_DIRECTORY}/bin:{os.environ['PATH']}"})


def compare_memory(pool: CondorMachine, schedds: dict[str, ScheddUnderTest], jobs: int) -> bool:
    kib_per_job = {}
    for name, schedd in schedds.items():
        with enter_clean_directory(pool):
            before, after = measure_running_job_memory(schedd, jobs)
        kib_per_job[name] = (after - before) / jobs
        sizes = f"{before / 1024:.1f} MB idle, {after / 1024:.1f} MB with {jobs} jobs running"
        print(f"  {name}: {sizes}, {kib_per_job[name]:.0f} KB for each", flush=True)
    ratio = kib_per_job["pyschedd"] / kib_per_job["HTCondor"]
    print(f"pyschedd needs {ratio:.1%} of the memory for a running job.")
    return ratio <= 0.1


def compare_speed(
    pool: CondorMachine, schedds: dict[str, ScheddUnderTest], options: argparse.Namespace, transfer: str
) -> bool:
    seconds = {name: [] for name in schedds}
    for _ in range(options.rounds):
        for name, schedd in schedds.items():
            with enter_clean_directory(pool):
                elapsed = time_short_jobs(schedd, options.jobs, options.running // options.slots, transfer)
            seconds[name].append(elapsed)
            print(f"  {name}: {elapsed:.1f} s for {options.jobs} short jobs", flush=True)
    speedup = median(seconds["HTCondor"]) / median(seconds["pyschedd"])
    print(f"pyschedd is {speedup:.2f} times as fast with should_transfer_files = {transfer}.")
    return speedup >= 1


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=200, help="short ones, in each round")
    parser.add_argument("--slots", type=int, default=20, help="how many of them run at once")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--running", type=int, default=200, help="long jobs, all at once")
    options = parser.parse_args()
    knobs = [f"NUM_CPUS={options.running}", f"MEMORY={options.running * 128}"]
    with (
        run_real_pool(
            "DAEMON_LIST=MASTER COLLECTOR NEGOTIATOR STARTD SCHEDD", "SCHEDD_MIN_INTERVAL=1", *knobs
        ) as pool,
        tempfile.TemporaryDirectory(prefix="pyschedd-") as directory,
    ):
        htcondor_schedd, access_point = (
            find_htcondor_schedd(pool),
            AccessPoint(directory, [*pool.knobs, "SCHEDD_NAME=pyschedd"]),
        )
        try:
            schedds = {
                "HTCondor": htcondor_schedd,
                "pyschedd": ScheddUnderTest(access_point.daemon.pid, access_point.environ),
            }
            # Memory first: a daemon that has run jobs before would reuse what they freed.
            goals_met = [compare_memory(pool, schedds, options.running)]
            goals_met += [compare_speed(pool, schedds, options, transfer) for transfer in ("no", "yes")]
            return all(goals_met)
        finally:
            access_point.stop()


if __name__ == "__main__":
    sys.exit(0 if main() else "A goal is missed.")
