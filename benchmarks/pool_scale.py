"""Hold many running jobs, kill pyschedd, and check that each job is reconnected and completes exactly once.

    harness/with-htcondor python -m benchmarks.pool_scale --jobs 10000

The collector, the negotiator and one startd are HTCondor's. The other slots are stand-ins in this process,
with a copy of the real slot's ad. Each job transfers its executable and its output. All exit at the same
moment. Memory is the daemon's peak resident set. It exits with 1 if a check fails.
"""

import argparse
import fcntl
import os
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

from harness.real_pool import AccessPoint, run_real_pool, wait_until
from harness.stand_in_startd import run_stand_in_startds
from pyschedd import Client
from pyschedd.classad.wire import parse_ad_lines
from pyschedd.eventlog.events import Event

MAX_MEMORY_BYTES = 10**9
CPUS_PER_STAND_IN = 64
# Real jobs wait for a lock that the benchmark holds.
JOB_SCRIPT = 'echo $1 >>"$2/real_runs"; flock --shared "$2/lock" echo $1'


class EventCounter:
    """Counts the events of each type in the growing log at `path`."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset, self._counts = path, 0, Counter()

    def count_events(self, event: Event) -> int:
        with self._path.open("rb") as log:
            log.seek(self._offset)
            complete_lines = b"".join(log.read().rpartition(b"\n")[:2])
        self._offset += len(complete_lines)
        self._counts.update(map(int, re.findall(rb"(?m)^(\d{3}) \(", complete_lines)))
        return self._counts[event]


class PhaseMeter:
    """Prints the duration of each phase, and the resources that the daemon of `access_point` has used."""

    def __init__(self, access_point: AccessPoint) -> None:
        self.peak_memory_bytes = 0
        self._access_point = access_point

    @contextmanager
    def measure_phase(self, name: str):
        start_time, daemon, cpu_seconds = (
            time.monotonic(),
            self._access_point.daemon,
            self._read_cpu_seconds(),
        )
        yield
        cpu_seconds = self._read_cpu_seconds() - (cpu_seconds if daemon is self._access_point.daemon else 0)
        status = self._get_proc_path("status").read_text()
        current_bytes, peak_bytes = (
            int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 for field in ("VmRSS", "VmHWM")
        )
        self.peak_memory_bytes = max(self.peak_memory_bytes, peak_bytes)
        print(
            f"{name}: {time.monotonic() - start_time:.1f} s, {cpu_seconds:.1f} s of daemon CPU time, "
            f"{current_bytes / 1e6:.0f} MB (peak {peak_bytes / 1e6:.0f} MB), "
            f"{len(os.listdir(self._get_proc_path('fd')))} descriptors",
            flush=True,
        )

    def _get_proc_path(self, name: str) -> Path:
        return Path(f"/proc/{self._access_point.daemon.pid}/{name}")

    def _read_cpu_seconds(self) -> float:
        user_ticks, system_ticks = self._get_proc_path("stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def run_jobs_with_crash(access_point: AccessPoint, end_stand_in_jobs, options: argparse.Namespace) -> dict:
    """Run the phases of the benchmark, and return its checks by description."""
    meter, counter, timeout = PhaseMeter(access_point), EventCounter(Path("log")), 300 + options.jobs / 5

    def wait_for_all_jobs(event: Event) -> None:
        wait_until(lambda: counter.count_events(event) >= options.jobs, timeout=timeout)

    with open("lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with meter.measure_phase("submit"):
            access_point.submit_script(
                JOB_SCRIPT,
                f"arguments = $(Cluster).$(Process) {os.getcwd()}",
                "output = out.$(Process)",
                "request_memory = 1",
                "request_disk = 1024",
                f"job_lease_duration = {options.lease}",
                count=options.jobs,
            )
        with meter.measure_phase("start all jobs"):
            wait_for_all_jobs(Event.EXECUTE)
        with meter.measure_phase("condor_q"):
            running_count = access_point.run_shell("condor_q -af JobStatus").split().count("2")
        crash_time = time.monotonic()
        with meter.measure_phase("SIGKILL, restart and reconnect"):
            access_point.kill_daemon()
            access_point.start()
            print(f"  ready after {time.monotonic() - crash_time:.1f} s", flush=True)
            wait_for_all_jobs(Event.RECONNECTED)
        reconnect_seconds = time.monotonic() - crash_time
    with meter.measure_phase("complete all jobs"):
        end_stand_in_jobs()
        wait_for_all_jobs(Event.TERMINATED)
    return {
        "all jobs ran at once": running_count == options.jobs,
        "all were reconnected within their lease": reconnect_seconds < options.lease,
        "the daemon needed less than 1 GB": meter.peak_memory_bytes < MAX_MEMORY_BYTES,
        "each has one event of each type": all(
            counter.count_events(event) == options.jobs
            for event in (Event.EXECUTE, Event.DISCONNECTED, Event.RECONNECTED, Event.TERMINATED)
        ),
    }


def check_results(access_point: AccessPoint, stand_in_runs: Counter, options: argparse.Namespace) -> dict:
    real_runs, job_ids = Path("real_runs").read_text().split(), [f"1.{proc}" for proc in range(options.jobs)]
    with Client(access_point.directory.path) as client:
        ads = client.history(attributes=["ProcId", "ExitCode", "NumJobStarts"])
        history = sorted((ad["ProcId"], ad["ExitCode"], ad["NumJobStarts"]) for ad in ads)
    return {
        "the real slots were used": len(real_runs) == options.real_slots,
        "the starters ran each job once": stand_in_runs + Counter(real_runs) == Counter(job_ids),
        "each is in the history once": history == [(proc, 0, 1) for proc in range(options.jobs)],
        "each has its output": all(
            Path(f"out.{proc}").read_text() == f"{job_id}\n" for proc, job_id in enumerate(job_ids)
        ),
        "the daemon logged no traceback": "Traceback" not in access_point.read_log(),
    }


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--real-slots", type=int, default=32)
    parser.add_argument("--lease", type=int, default=2400, help="job_lease_duration, in seconds")
    parser.add_argument("--keep", action="store_true", help="keep the directory with pyschedd's logs")
    options = parser.parse_args()
    if not 0 < options.real_slots < options.jobs:
        parser.error("--real-slots must be positive and less than --jobs")
    full_count, remainder = divmod(options.jobs - options.real_slots, CPUS_PER_STAND_IN)
    cpu_counts = [CPUS_PER_STAND_IN] * full_count + [remainder] * bool(remainder)
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="scale-", delete=not options.keep))
        print(f"in {directory}")
        stack.enter_context(chdir(directory))
        pool = stack.enter_context(
            run_real_pool(f"NUM_CPUS={options.real_slots}", f"MEMORY={options.real_slots * 128}")
        )
        template = parse_ad_lines(filter(None, pool.run_tool("condor_status", "-long").splitlines()))
        print(f"{len(cpu_counts)} stand-in startds, with {len(template)} attributes in each slot's ad")
        starters, end_jobs = stack.enter_context(run_stand_in_startds(pool, cpu_counts, template))
        knobs = [*pool.access_point_knobs, f"MAX_JOBS_RUNNING={options.jobs}"]
        access_point = AccessPoint(f"{directory}/pyschedd", knobs)
        stack.callback(access_point.stop)
        stack.callback(lambda: print(f"stand-in starters: {dict(starters.event_counts)}"))
        checks = run_jobs_with_crash(access_point, end_jobs, options)
        checks |= check_results(access_point, starters.start_counts, options)
        checks["no stand-in saw a failure"] = starters.event_counts.keys() == {"reconnected"}
    if failed := [description for description, is_satisfied in checks.items() if not is_satisfied]:
        return f"Failed checks: {'; '.join(failed)}."
    print("Each job was reconnected, and completed exactly once.")
    return None


if __name__ == "__main__":
    sys.exit(main())
