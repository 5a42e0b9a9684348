"""Measure the daemon's overhead from job rules, many unmatchable jobs, and periodic policy.

python benchmarks/overheads.py [JOBS]
"""

import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from pyschedd import Client
from pyschedd.common.daemon_launcher import run_private_pool

ROUNDS = 5
SHORT_JOBS = 1000
POLICY = "JobStatus == 1 && time() - EnteredCurrentStatus > 3600 + Weight"
RULES = """
JOB_TRANSFORM_NAMES = Site, Group, Floor, Old, Heavy
JOB_TRANSFORM_Site = SET Site "north"
JOB_TRANSFORM_Group = EVALSET Team strcat("team-", Owner)
JOB_TRANSFORM_Floor = DEFAULT MaxHours 24
JOB_TRANSFORM_Old = COPY RequestMemory AskedMemory
JOB_TRANSFORM_Heavy @=end
    REQUIREMENTS Weight > 500
    EVALSET RequestMemory 10 + Weight
@end
SUBMIT_REQUIREMENT_NAMES = Cores, Kind, Light
SUBMIT_REQUIREMENT_Cores = RequestCpus <= 64
SUBMIT_REQUIREMENT_Kind = JobUniverse == 5
SUBMIT_REQUIREMENT_Light = Weight < 1000
"""


@contextmanager
def start_configured_pool(configuration):
    with run_private_pool(None, ["NUM_CPUS=4"]) as directory, Client(directory.path) as client:
        with open(directory.config_path, "a") as file:
            file.write(configuration)
        client.request("reconfig")
        yield client, Path(directory.path)


def time_unmatchable_submission(client, directory, jobs):
    job = {"executable": "/bin/true", "requirements": "false", "log": directory / "parked.log"}
    job |= {"arguments": "--input $(name)", "MY.Weight": "$(weight)"}
    items = [{"name": f"s{number:x}", "weight": number * 7919 % 1000} for number in range(jobs)]
    start_time = time.perf_counter()
    client.submit(job, items=items)
    return time.perf_counter() - start_time


def time_short_jobs(client, directory):
    job = {"executable": "/bin/true", "request_memory": 10, "log": directory / "short.log"}
    start_time = time.perf_counter()
    client.wait(client.submit(job, SHORT_JOBS))
    return time.perf_counter() - start_time


def measure_daemon_cpu_share(client, seconds):
    """Return the daemon's CPU utilization over `seconds`, after post-submission work has finished."""
    stat_path = Path(f"/proc/{client.request('identify')['pid']}/stat")
    time.sleep(4)
    before = sum(map(int, stat_path.read_text().split()[13:15]))
    time.sleep(seconds)
    return (sum(map(int, stat_path.read_text().split()[13:15])) - before) / 100 / seconds


def main(jobs=100_000):
    with start_configured_pool("") as pool_without_rules, start_configured_pool(RULES) as pool_with_rules:
        times = [
            (
                time_unmatchable_submission(*pool_without_rules, jobs),
                time_unmatchable_submission(*pool_with_rules, jobs),
            )
            for _ in range(ROUNDS)
        ]
    seconds_without_rules, seconds_with_rules = map(median, zip(*times, strict=True))
    print(
        f"Submitting {jobs:,} jobs: {seconds_without_rules:.3f} s; with the "
        f"site's rules {seconds_with_rules:.3f} s"
    )

    with start_configured_pool("") as empty_pool, start_configured_pool("") as full_pool:
        time_unmatchable_submission(*full_pool, 5 * jobs)
        print(
            f"Idle with {5 * jobs:,} unmatchable jobs: "
            f"{measure_daemon_cpu_share(full_pool[0], 5):.1%} of a core"
        )
        times = [(time_short_jobs(*empty_pool), time_short_jobs(*full_pool)) for _ in range(ROUNDS)]
    empty_rate, full_rate = (SHORT_JOBS / median(series) for series in zip(*times, strict=True))
    print(f"Short jobs: {empty_rate:.0f} a second; beside those jobs {full_rate:.0f}")

    with start_configured_pool(f"PERIODIC_EXPR_INTERVAL = 1\nSYSTEM_PERIODIC_HOLD = {POLICY}\n") as (
        client,
        directory,
    ):
        time_unmatchable_submission(client, directory, jobs)
        print(f"One pass of {POLICY} over {jobs:,} jobs: {measure_daemon_cpu_share(client, 10):.3f} s of CPU")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
