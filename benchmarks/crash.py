"""Kill the daemon at random times under mixed load, and check that nothing is lost or duplicated.

    python benchmarks/crash.py --kills 500
    python benchmarks/crash.py --kills 100 --victims daemon runner both everything
    python benchmarks/crash.py --kills 100 --short-jobs

Each client keeps a model of its own jobs. After every kill the queue must match that model, with the
in-flight request applied either completely or not at all. At the end the event logs must match it too. The
seed determines the requests and delays, but not the daemon's state when the signal arrives.
"""

import argparse
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from pyschedd import Client
from pyschedd.common.errors import NoDaemonError
from pyschedd.execute.local import orphan_cleanup, processes

IDLE, RUNNING, REMOVED, COMPLETED, HELD = 1, 2, 3, 4, 5
SUBMIT, EXECUTE, EVICT, TERMINATE, ABORT, HOLD, RELEASE = "000", "001", "004", "005", "009", "012", "013"
TRANSITIONS = {
    "hold": ({IDLE}, HELD, HOLD),
    "release": ({HELD}, IDLE, RELEASE),
    "remove": ({IDLE, HELD}, REMOVED, ABORT),
}
EVENT_PATTERN = re.compile(r"(\d{3}) \((\d+)\.(\d+)\.000\) [-\d]{10} [:\d]{8} [^\n]+\n(?:[\t ][^\n]*\n)*")
# The lock is held while any process of the run exists.
JOB_SCRIPT = """#!/bin/sh
exec 9>>"$1.runs"
flock -n 9 || echo "$1" >>"$(dirname "$1")/overlaps"
echo run >&9
sleep "$2"
exit "$3"
"""
KNOBS = ["NUM_CPUS=8", "MEMORY=8192"]
TIMEOUT_SECONDS = 120


class JobModel(NamedTuple):
    status: int = IDLE
    note: int = 0
    events: tuple[str, ...] = (SUBMIT,)


def check_invariant(condition: object, message: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {message}")


class QueueWorkload:
    """Submits, holds, releases, edits and removes clusters that never run."""

    def __init__(self, name: str, work_directory: Path, seed: float) -> None:
        self.name, self.work_directory, self.rng = name, work_directory, random.Random(seed)
        self.clusters: dict[int, list[JobModel]] = {}
        self.cluster_ids: list[int] = []
        self.in_flight: tuple[int | None, list[JobModel]] | None = None
        self.acknowledged_count = 0

    def run_step(self, client: Client) -> None:
        queued_clusters = [cluster for cluster, jobs in self.clusters.items() if _get_queued_jobs(jobs)]
        if self.rng.random() < 0.1:
            self.cluster_ids.append(client.new_cluster())
        elif len(queued_clusters) < 3:
            self._submit_cluster(client, self.rng.choice([1, 1, 1, 5, 5, 40, 40, 1500]))
        else:
            self._modify_cluster(client, self.rng.choice(queued_clusters))
        self.in_flight = None
        self.acknowledged_count += 1
        time.sleep(self.rng.random() * 0.02)

    def _submit_cluster(self, client: Client, size: int) -> None:
        log = self.work_directory / f"{self.rng.choice([self.name, 'shared'])}.log"
        description = {"executable": "/bin/true", "requirements": "false", "log": log}
        description |= {"+Client": f'"{self.name}"', "+Note": 0, "arguments": "$(Process)"}
        self.in_flight = None, [JobModel()] * size
        cluster = client.submit(description, size).cluster
        self.cluster_ids.append(cluster)
        self.clusters[cluster] = [JobModel()] * size

    def _modify_cluster(self, client: Client, cluster: int) -> None:
        action, stride = self.rng.choice([*TRANSITIONS, "edit"]), self.rng.choice([1, 1, 2, 3])
        jobs, note = self.clusters[cluster].copy(), self.acknowledged_count + 1
        for proc in range(0, len(jobs), stride):
            job = jobs[proc]
            if action == "edit":
                jobs[proc] = job._replace(note=note)
            elif job.status in TRANSITIONS[action][0]:
                jobs[proc] = JobModel(TRANSITIONS[action][1], job.note, (*job.events, TRANSITIONS[action][2]))
        self.in_flight = cluster, jobs
        values = [{"Note": note}] if action == "edit" else []
        getattr(client, action)(cluster, *values, constraint=f"ProcId % {stride} == 0")
        self.clusters[cluster] = jobs

    def verify_state(self, client: Client) -> None:
        actual: defaultdict[int, dict[int, tuple[int, int]]] = defaultdict(dict)
        for ad in client.query(constraint=f'Client == "{self.name}"', attributes=["JobStatus", "Note"]):
            actual[ad["ClusterId"]][ad["ProcId"]] = ad["JobStatus"], ad["Note"]
        if self.in_flight:
            (cluster, jobs), self.in_flight = self.in_flight, None
            if cluster is None and (cluster := min(actual.keys() - self.clusters.keys(), default=None)):
                self.cluster_ids.append(cluster)
            if cluster and actual.get(cluster, {}) == _get_queued_jobs(jobs):
                self.clusters[cluster] = jobs
        for cluster in actual.keys() | self.clusters.keys():
            expected = _get_queued_jobs(self.clusters.get(cluster, []))
            check_invariant(
                actual.get(cluster, {}) == expected, f"cluster {cluster} was lost or partially changed"
            )

    def verify_final_state(self, client: Client, logged_events: dict[tuple[int, int], list[str]]) -> None:
        jobs = {
            (cluster, proc): job
            for cluster, cluster_jobs in self.clusters.items()
            for proc, job in enumerate(cluster_jobs)
        }
        for key, job in jobs.items():
            events = tuple(logged_events.pop(key, ()))
            check_invariant(
                events == job.events, f"job {key} should have the events {job.events}, not {events}"
            )
        history_ads = client.history(constraint=f'Client == "{self.name}"', attributes=["JobStatus"])
        removed = sorted(key for key, job in jobs.items() if job.status == REMOVED)
        check_invariant(
            sorted(map(_get_job_id, history_ads)) == removed, f"the history of {self.name} is wrong"
        )


class ExecutionWorkload:
    """Keeps real jobs running. Those with an odd ProcId are held, released and vacated while they run."""

    def __init__(
        self, work_directory: Path, seed: float, runner_survives: bool, has_short_jobs: bool
    ) -> None:
        self.work_directory, self.rng, self.runner_survives = (
            work_directory,
            random.Random(seed),
            runner_survives,
        )
        self.cluster_ids: list[int] = []
        self.acknowledged_count = 0
        self.cluster_size, seconds = (50, "0") if has_short_jobs else (4, "0.$RANDOM_INTEGER(0,9)")
        self.description = {
            "executable": work_directory / "job.sh",
            "arguments": f"{work_directory}/runs/$(Cluster).$(Process) {seconds} $(Process)",
            "log": work_directory / "shared.log",
            "+Real": "true",
        }
        (work_directory / "runs").mkdir()
        (work_directory / "job.sh").write_text(JOB_SCRIPT)
        (work_directory / "job.sh").chmod(0o755)

    def run_step(self, client: Client) -> None:
        queued = client.query(constraint="Real", attributes=["JobStatus"])
        odd = [ad for ad in queued if ad["ProcId"] % 2]
        if len(queued) < 3 * self.cluster_size:
            self.cluster_ids.append(client.submit(self.description, self.cluster_size).cluster)
        elif odd:
            ad = self.rng.choice(odd)
            action = "release" if ad["JobStatus"] == HELD else self.rng.choice(["hold", "vacate"])
            getattr(client, action)("{}.{}".format(*_get_job_id(ad)))
        self.acknowledged_count += 1
        time.sleep(self.rng.random() * 0.1)

    def verify_state(self, client: Client) -> None:
        check_invariant(not (self.work_directory / "runs/overlaps").exists(), "a job ran twice at once")

    def drain_jobs(self, client: Client) -> None:
        client.release(constraint="Real")
        check_invariant(client.wait(constraint="Real", timeout=TIMEOUT_SECONDS), "some jobs never finish")

    def verify_final_state(self, client: Client, logged_events: dict[tuple[int, int], list[str]]) -> None:
        names = ["JobStatus", "ExitCode", "NumJobStarts", "NumHolds", "JobRunCount"]
        history_ads = client.history(constraint="Real", attributes=names)
        sizes = Counter(ad["ClusterId"] for ad in history_ads)
        check_invariant(
            sizes.keys() >= set(self.cluster_ids) and set(sizes.values()) <= {self.cluster_size},
            "real jobs were lost",
        )
        for ad in history_ads:
            key = _get_job_id(ad)
            events = [event for event in logged_events.pop(key, []) if event not in ("006", "040")]
            event_sequence, hold_count = " ".join(events), ad.get("NumHolds") or 0
            check_invariant(
                (ad["JobStatus"], ad["ExitCode"]) == (COMPLETED, key[1]), f"the exit of {key} was lost"
            )
            is_valid_sequence = re.fullmatch(r"000(( 001)?( 004)| 012 013)* 001 005", event_sequence)
            counts = events.count(HOLD), events.count(EXECUTE)
            check_invariant(
                is_valid_sequence and counts == (hold_count, ad["NumJobStarts"]),
                f"{ad} has the events {event_sequence}",
            )
            if self.runner_survives and key[1] % 2 == 0:
                runs = (self.work_directory / "runs/{}.{}.runs".format(*key)).read_text()
                is_undisturbed = event_sequence == "000 001 005" and ad["JobRunCount"] == 1
                check_invariant(
                    runs == "run\n" and is_undisturbed, f"job {key} was not adopted: {event_sequence}"
                )
        self.cluster_ids = list(sizes)


def _get_queued_jobs(jobs: list[JobModel]) -> dict[int, tuple[int, int]]:
    return {proc: (job.status, job.note) for proc, job in enumerate(jobs) if job.status != REMOVED}


def _get_job_id(ad: dict[str, int]) -> tuple[int, int]:
    return ad["ClusterId"], ad["ProcId"]


class PoolUnderTest:
    """The pool under test."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.log = directory.with_suffix(".err")
        self.daemon: subprocess.Popen[bytes] | None = None

    def start_daemon(self) -> None:
        command = [sys.executable, "-m", "pyschedd", "serve", "--dir", str(self.directory)]
        with self.log.open("ab") as log:
            self.daemon = subprocess.Popen(command + [f"--set={knob}" for knob in KNOBS], stderr=log)

    def connect_client(self) -> closing[Client]:
        if not self.daemon:
            self.start_daemon()
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.daemon and self.daemon.poll() is None and time.monotonic() < deadline:
            with suppress(NoDaemonError):
                client = Client(str(self.directory))
                client.query(limit=0)
                return closing(client)
            time.sleep(0.02)
        raise SystemExit(f"FAILED: the daemon does not answer; see {self.log}")

    def kill_processes(self, victim: str) -> None:
        runner_processes = [] if victim == "daemon" else self._find_runner_processes()
        if victim != "runner":
            self.stop_daemon(signal.SIGKILL)
        pids = {process.pid for process in runner_processes}
        for process in runner_processes:
            if victim == "everything" or process.parent_pid not in pids:
                processes.send_signal(process, signal.SIGKILL)

    def stop_daemon(self, signal_number: int) -> None:
        if daemon := self.daemon:
            self.daemon = None
            check_invariant(daemon.poll() is None, f"the daemon exited unexpectedly; see {self.log}")
            daemon.send_signal(signal_number)
            daemon.wait()

    def _find_runner_processes(self) -> list[processes.Process]:
        """Return this pool's runner and all its descendants."""
        with suppress(StopIteration, FileNotFoundError):
            token = next(self.directory.glob(f"*/runner/{orphan_cleanup.TOKEN_FILE_NAME}")).read_text()
            marker = f"{orphan_cleanup.TOKEN_VARIABLE}={token}".encode()
            return [
                process
                for process in processes.list_processes()
                if marker in processes.read_proc_file(process.pid, "environ").split(b"\0")
            ]
        return []


def read_logs(work_directory: Path) -> dict[tuple[int, int], list[str]]:
    logged_events = defaultdict(list)
    for path in work_directory.glob("*.log"):
        *events, rest = path.read_text().split("...\n")
        check_invariant(not rest, f"{path} ends within an event")
        for event in events:
            match = EVENT_PATTERN.fullmatch(re.sub(r"\n+", "\n", event))
            check_invariant(match, f"{path} has a torn event: {event!r}")
            assert match
            logged_events[int(match[2]), int(match[3])].append(match[1])
    return logged_events


def verify_workloads(
    client: Client,
    workloads: list[QueueWorkload | ExecutionWorkload],
    logged_events: dict[tuple[int, int], list[str]],
) -> str:
    """Check the drained pool and `logged_events` against the models of `workloads`, and return a summary."""
    jobs, events = len(logged_events), sum(map(len, logged_events.values()))
    for workload in workloads:
        workload.verify_state(client)
        workload.verify_final_state(client, logged_events)
    cluster_ids = [cluster for workload in workloads for cluster in workload.cluster_ids]
    check_invariant(len(cluster_ids) == len(set(cluster_ids)), "a cluster id was assigned twice")
    check_invariant(not logged_events, f"nonexistent jobs have events: {list(logged_events)[:5]}")
    requests = sum(workload.acknowledged_count for workload in workloads)
    executed_count = sum(
        workload.cluster_size * len(workload.cluster_ids)
        for workload in workloads
        if isinstance(workload, ExecutionWorkload)
    )
    return f"{requests:,} requests, {jobs:,} jobs ({executed_count:,} ran), {events:,} events: all in order"


def run_workload(
    target: PoolUnderTest, workload: QueueWorkload | ExecutionWorkload, stop_event: threading.Event
) -> None:
    with suppress(NoDaemonError), closing(Client(str(target.directory))) as client:
        while not stop_event.is_set():
            workload.run_step(client)


def run_kill_round(
    target: PoolUnderTest, workloads: list[QueueWorkload | ExecutionWorkload], victim: str, rng: random.Random
) -> None:
    if not target.daemon and victim != "runner" and rng.random() < 0.15:
        target.start_daemon()  # Kill it again during start-up or recovery.
        time.sleep(rng.uniform(0.2, 0.8))
        target.kill_processes(victim)
        return
    with target.connect_client() as client:
        for workload in workloads:
            workload.verify_state(client)
    stop_event = threading.Event()
    with ThreadPoolExecutor(len(workloads)) as executor:
        futures = [executor.submit(run_workload, target, workload, stop_event) for workload in workloads]
        try:
            time.sleep(rng.choice([0.1, 0.3, 0.3, 1.5]) * rng.random())  # The outbox is emptied each second.
            target.kill_processes(victim)
        finally:
            stop_event.set()
    for future in futures:
        future.result()


def run_crash_test(
    work_directory: Path, kills: int, victims: list[str], seed: int, has_short_jobs: bool = False
) -> str:
    rng, target = random.Random(seed), PoolUnderTest(work_directory / "pool")
    worker = ExecutionWorkload(work_directory, rng.random(), victims == ["daemon"], has_short_jobs)
    workloads = [worker, *(QueueWorkload(f"client{n}", work_directory, rng.random()) for n in range(3))]
    try:
        for round_index in range(kills):
            run_kill_round(target, workloads, victims[round_index % len(victims)], rng)
        while not any(workload.acknowledged_count for workload in workloads):
            kills += 1  # On a slow machine every kill may come before the first reply, which checks nothing.
            run_kill_round(target, workloads, victims[0], rng)
        with target.connect_client() as client:
            worker.drain_jobs(client)
        target.stop_daemon(signal.SIGTERM)
        logged_events = read_logs(work_directory)
        with target.connect_client() as client:
            summary = verify_workloads(client, workloads, logged_events)
    finally:
        target.kill_processes("everything")
    check_invariant(
        "Traceback" not in target.log.read_text(), f"the daemon logged a traceback; see {target.log}"
    )
    return f"{kills} kills, {summary}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    victims = ["daemon", "runner", "both", "everything"]
    parser.add_argument("--victims", nargs="+", choices=victims, default=["daemon"], help="used in rotation")
    parser.add_argument(
        "--short-jobs", action="store_true", help="run jobs so short that they are prefetched"
    )
    options = parser.parse_args()
    work_directory = Path(tempfile.mkdtemp(prefix="pyschedd-crash-"))
    print(f"Working in {work_directory}, which is kept if a check fails.", flush=True)
    os.chdir(work_directory)
    print(run_crash_test(work_directory, options.kills, options.victims, options.seed, options.short_jobs))
    shutil.rmtree(work_directory)


if __name__ == "__main__":
    main()
