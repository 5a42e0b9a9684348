"""Concurrent clients.

Each client is a process, since threads would share the GIL, and the bindings would share one connection. It
is spawned, not forked, since the bindings' libraries may have threads. Messages are pickled over its standard
streams.
"""

import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pyschedd.bench import interrupts
from pyschedd.bench.drivers.interface import Driver, SubmitCommands
from pyschedd.bench.errors import BenchError
from pyschedd.bench.measurement import CallTimer
from pyschedd.bench.trial import Trial, check_event_count, check_same_items
from pyschedd.bench.workloads.job_generator import generate_labels
from pyschedd.common.errors import PyscheddError

CLIENT_COUNT = 8

type _ClientProcess = subprocess.Popen[bytes]


def run_concurrent_workload(trial: Trial) -> None:
    all_labels, commands = generate_labels(trial.rng, trial.size), trial.add_tag({"MY.Label": '"$(label)"'})
    with trial.measure_operation("submit_q_rm", trial.size) as timer, ExitStack() as stack:
        clients = [stack.enter_context(_spawn_client()) for _ in range(min(CLIENT_COUNT, trial.size))]
        for index, client in enumerate(clients):
            _send_to_client(client, (trial.target.connect, commands, all_labels[index::CLIENT_COUNT]))
        for client in clients:
            _receive_from_client(client)  # the ready message
        for client in clients:
            _send_to_client(client, "go")
        starts, ends, latencies = zip(*map(_receive_from_client, clients), strict=True)
        timer.wall_seconds = max(ends) - min(starts)
        timer.latencies = [seconds for client_latencies in latencies for seconds in client_latencies]
    trial.wait_until_drained()
    check_event_count("009", trial.size)


@contextmanager
def _spawn_client() -> Iterator[_ClientProcess]:
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as client:
        try:
            yield client
        finally:
            with interrupts.defer_signals():  # A surviving client could submit after cleanup.
                client.terminate()
                client.wait()


def _send_to_client(client: _ClientProcess, message: object) -> None:
    assert client.stdin
    with suppress(BrokenPipeError):  # The next receive reports the failure.
        pickle.dump(message, client.stdin)
        client.stdin.flush()


def _receive_from_client(client: _ClientProcess) -> Any:
    assert client.stdout
    try:
        message = pickle.load(client.stdout)
    except EOFError:
        message = "a client ended before its work was done"
    if isinstance(message, str):
        raise BenchError(message)
    return message


def _send_to_parent(message: object) -> None:
    pickle.dump(message, sys.stdout.buffer)
    sys.stdout.flush()


def _run_client(connect: Callable[[], Driver], commands: SubmitCommands, labels: list[str]) -> None:
    driver, timer = connect(), CallTimer()
    submissions = [
        driver.prepare_submission(commands, {"label": [label]}, one_cluster_per_job=False) for label in labels
    ]
    _send_to_parent(None)
    pickle.load(sys.stdin.buffer)
    start_time = time.monotonic()
    for submit, label in zip(submissions, labels, strict=True):
        job = [f"{timer(submit)[0]}.0"]
        check_same_items("q_one", timer(driver.query_jobs, job, ["Label"]), [label])
        timer(driver.act_on_jobs, "remove", job)
    _send_to_parent((start_time, time.monotonic(), timer.latencies))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, EOFError), interrupts.raise_on_signal():
        try:
            _run_client(*pickle.load(sys.stdin.buffer))
        except PyscheddError as error:
            _send_to_parent(str(error))
