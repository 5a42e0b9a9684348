"""Submit and remove many jobs in repeated rounds, and check that memory and the store stop growing.

    python benchmarks/growth.py --jobs 200000 --rounds 10

It exits with 1 if either is more than 5% larger in the last third of the rounds than at any time before.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from pathlib import Path

from pyschedd import Client
from pyschedd.common import daemon_launcher
from pyschedd.common.pool_directory import PoolDirectory

TOLERANCE = 1.05


def run_round(client: Client, job_count: int, single_job_count: int, log: Path) -> None:
    description = {"executable": "/bin/true", "arguments": "$(Cluster) $(Process)", "log": log}
    description |= {"requirements": "false"}
    cluster = client.submit(description | {"requirements": "Memory < -$(Cluster)"}, job_count).cluster
    for _ in range(single_job_count):
        client.submit(description)
    client.hold(constraint=f"(ProcId + {cluster}) % 3 == 0")
    client.remove(constraint="ProcId % 2 == 0")
    client.remove(constraint="true")
    client.history(constraint=f"ProcId == {cluster}", attributes=["Args"])
    time.sleep(2)  # Events stay in memory until their log has been synced, which is done each second.
    os.truncate(log, 0)


def get_anonymous_megabytes(pid: int) -> float:
    """Return the anonymous resident memory of `pid`. The store's mapped pages belong to the page cache."""
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=200_000, help="in one cluster, in each round")
    parser.add_argument("--singles", type=int, default=200, help="clusters of one job, in each round")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--history", type=int, default=20_000_000, help="bytes")
    options = parser.parse_args()
    sizes = []
    with tempfile.TemporaryDirectory() as work_directory:
        knobs = [f"MAX_HISTORY_LOG={options.history}", "MAX_HISTORY_ROTATIONS=0"]
        daemon = daemon_launcher.start_daemon(PoolDirectory(work_directory), knobs, "attached")
        try:
            client = Client(work_directory)
            print("round  memory MB  store MB")
            for round_number in range(1, options.rounds + 1):
                run_round(client, options.jobs, options.singles, Path(work_directory, "jobs.log"))
                store_megabytes = Path(work_directory, "spool/queue.lmdb").stat().st_size / 2**20
                sizes.append((get_anonymous_megabytes(daemon.pid), store_megabytes))
                print("{:5}  {:9.1f}  {:8.1f}".format(round_number, *sizes[-1]), flush=True)
        finally:
            daemon_launcher.stop_daemon(daemon)
    last_third_start = len(sizes) - max(1, len(sizes) // 3)
    return all(
        max(series[last_third_start:]) <= TOLERANCE * max(series[:last_third_start])
        for series in zip(*sizes, strict=True)
    )


if __name__ == "__main__":
    sys.exit(0 if main() else "Still growing.")
