"""Measure one-job query latency during the removal of a large cluster, with idle clients and a stalled one.

python benchmarks/responsiveness.py [JOBS] [ROUNDS]
"""

import contextlib
import socket
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from pyschedd import Client
from pyschedd.common.daemon_launcher import run_private_pool
from pyschedd_protocol import native

IDLE_CONNECTIONS = 500
PAUSE_SECONDS = 0.002
JOB = {"executable": "/bin/true", "arguments": "$(Process)", "hold": "true"}


def measure_latencies_during_removal(directory, jobs):
    with (
        contextlib.ExitStack() as stack,
        Client(directory.path) as query_client,
        Client(directory.path) as removal_client,
    ):
        single = query_client.submit(JOB)
        cluster = removal_client.submit(JOB | {"log": f"{directory.path}/events.log"}, count=jobs)
        for _ in range(IDLE_CONNECTIONS):
            stack.enter_context(Client(directory.path)).request("identify")
        stalled = stack.enter_context(socket.socket(socket.AF_UNIX))
        stalled.connect(directory.socket_path)
        stalled.sendall(native.encode({"version": native.VERSION, "op": "query"}))
        stalled.recv(1)
        latencies = []
        removal = stack.enter_context(ThreadPoolExecutor(1)).submit(removal_client.remove, cluster)
        while not removal.done():
            start_time = time.perf_counter()
            assert len(query_client.query(single, attributes=["JobStatus"])) == 1
            latencies.append(1000 * (time.perf_counter() - start_time))
            time.sleep(PAUSE_SECONDS)
        assert removal.result() == {"done": jobs}
        return latencies


def main(jobs=1_000_000, rounds=3):
    with run_private_pool() as directory:
        latencies = [
            latency for _ in range(rounds) for latency in measure_latencies_during_removal(directory, jobs)
        ]
    percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
    print(f"{len(latencies):,} queries during {rounds} removals of {jobs:,} jobs, in ms:")
    print(
        f"median {percentiles[49]:.1f}, 99th percentile {percentiles[98]:.1f}, longest {max(latencies):.1f}"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
