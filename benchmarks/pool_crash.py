"""Run jobs on two real startds while one is killed and pyschedd crashes, and check that each completes once.

    harness/with-htcondor python -m benchmarks.pool_crash --jobs 500

The central manager and pyschedd share one network namespace, and each startd has its own. The daemons
authenticate with tokens, and HTCondor's use its shared port. It needs unshare, nsenter and ip.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

from harness.real_pool import AccessPoint, CondorMachine, build_token_knobs, wait_until
from pyschedd import Client
from pyschedd.eventlog.events import Event
from pyschedd.eventlog.reader import LogReader

BRIDGE_ADDRESS = "192.0.2.1"
STARTD_ADDRESSES = {"stable": "192.0.2.2", "killed": "192.0.2.3"}
LEASE_SECONDS = 40
JOB_SCRIPT = """
echo $1 >>"$2/runs"
sleep $(($1 % 2)).$(($1 % 7))
cat in >made.$1
"""


def run_ip_commands(commands: str, *launcher: str) -> None:
    subprocess.run([*launcher, "ip", "-batch", "-"], input=commands, text=True, check=True)


@contextmanager
def create_network_namespace(name: str, address: str):
    """Create a namespace with a veth link to the bridge, and yield the command that enters it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; cat"], **pipes) as holder_process:
        holder_process.stdout.readline()
        run_ip_commands(
            f"link add name {name} up master hub type veth peer name cable netns {holder_process.pid}"
        )
        launcher = ("nsenter", f"--target={holder_process.pid}", "--net")
        run_ip_commands(f"link set lo up\naddress add {address}/24 dev cable\nlink set cable up", *launcher)
        yield launcher


def start_pool(stack: ExitStack, directory: Path, slots: int) -> dict[str, CondorMachine]:
    run_ip_commands(
        f"link set lo up\nlink add name hub up type bridge\naddress add {BRIDGE_ADDRESS}/24 dev hub"
    )

    def create_machine(name: str, address: str, daemons: str) -> CondorMachine:
        knobs = [f"DAEMON_LIST=MASTER {daemons}", f"NETWORK_INTERFACE={address}", f"NUM_CPUS={slots}"]
        return CondorMachine(
            directory / name, [*build_token_knobs(directory), *knobs], f"{BRIDGE_ADDRESS}:9618"
        )

    machines = {"manager": (manager := create_machine("manager", BRIDGE_ADDRESS, "COLLECTOR NEGOTIATOR"))}
    manager.issue_token(directory)
    stack.enter_context(manager.run_master())
    for name, address in STARTD_ADDRESSES.items():
        launcher = stack.enter_context(create_network_namespace(name, address))
        machines[name] = stack.enter_context(create_machine(name, address, "STARTD").run_master(*launcher))
    wait_until(lambda: len(manager.run_tool("condor_status", "-af", "Name").split()) == len(STARTD_ADDRESSES))
    return machines


def run_jobs_with_faults(
    access_point: AccessPoint, startd_to_kill: CondorMachine, jobs: int, crashes: int
) -> None:
    Path("in").write_text("whole\n")
    commands = [f"arguments = $(Process) {os.getcwd()}", "transfer_input_files = in"]
    access_point.submit_script(JOB_SCRIPT, *commands, f"job_lease_duration = {LEASE_SECONDS}", count=jobs)

    def crash_and_restart() -> None:
        access_point.kill_daemon()
        time.sleep(1)  # Jobs end meanwhile.
        access_point.start()

    faults = [("pyschedd crashes", crash_and_restart)] * crashes
    faults.insert(crashes // 2, ("a startd is killed", startd_to_kill.kill_all_processes))
    for number, (name, inject_fault) in enumerate(faults, 1):
        completion_threshold = jobs * number // (len(faults) + 1)
        wait_until(
            lambda completion_threshold=completion_threshold: (
                access_point.read_event_codes().count("005") >= completion_threshold
            ),
            timeout=300,
        )
        print(f"{access_point.read_event_codes().count('005'):5} done: {name}", flush=True)
        inject_fault()
    wait_until(lambda: not access_point.run_shell("condor_q -af ProcId"), timeout=300 + LEASE_SECONDS)


def find_failed_checks(access_point: AccessPoint, jobs: int) -> list[str]:
    events_by_proc, procs_with_output, rerun_procs = defaultdict(list), set(), set()
    for event in LogReader("log").feed(Path("log").read_bytes()):
        events_by_proc[event.job[1]].append(event.number)
        if "Finished transferring output files" in event.text:
            procs_with_output.add(event.job[1])
        elif event.number == Event.EXECUTE and event.job[1] in procs_with_output:
            rerun_procs.add(event.job[1])
    with Client(access_point.directory.path) as client:
        ads = list(client.history(attributes=["ProcId", "ExitCode", "NumJobCompletions", "LastRemoteHost"]))
    hosts = Counter(ad["LastRemoteHost"].partition("@")[2] for ad in ads)
    events = Counter(
        Event(number).name.lower() for job_events in events_by_proc.values() for number in job_events
    )
    runs = len(Path("runs").read_text().split())
    print(f"{runs} runs of {jobs} jobs\n{dict(hosts)}\n{dict(events)}")
    checks = {
        "each job is in the history once": sorted(ad["ProcId"] for ad in ads) == list(range(jobs)),
        "each completed once, with 0": all((ad["ExitCode"], ad["NumJobCompletions"]) == (0, 1) for ad in ads),
        "each job's log ends in its one termination": len(events_by_proc) == jobs
        and all(
            Event.TERMINATED not in rest and last == Event.TERMINATED
            for *rest, last in events_by_proc.values()
        ),
        "each output is complete": [path.read_text() for path in Path().glob("made.*")] == ["whole\n"] * jobs,
        "each logged the end of its output transfer": len(procs_with_output) == jobs,
        f"no job ran again after its output transfer, but {sorted(rerun_procs)} did": not rerun_procs,
        "both startds ran jobs": len(hosts) == len(STARTD_ADDRESSES),
        "running jobs were killed": runs > jobs,
        "runs reconnected after a crash": events["reconnected"] > 0,
        "the daemon logged no traceback": "Traceback" not in access_point.read_log(),
    }
    return [description for description, is_satisfied in checks.items() if not is_satisfied]


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--slots", type=int, default=8, help="of each startd")
    parser.add_argument("--crashes", type=int, default=3, help="of pyschedd")
    parser.add_argument("--keep", action="store_true", help="keep the directory with all the logs")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        os.execvp(
            "unshare", ["unshare", "--map-current-user", "--keep-caps", "--net", *sys.orig_argv, "--inside"]
        )
    with ExitStack() as stack:
        directory = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="pool-", delete=not options.keep))
        )
        print(f"in {directory}")
        machines = start_pool(stack, directory, options.slots)
        (directory / "work").mkdir()
        stack.enter_context(chdir(directory / "work"))
        knobs = [
            *machines["manager"].access_point_knobs,
            build_token_knobs(directory)[0],
            f"NETWORK_INTERFACE={BRIDGE_ADDRESS}",
        ]
        access_point = AccessPoint(str(directory / "pyschedd"), knobs)
        stack.callback(access_point.stop)
        run_jobs_with_faults(access_point, machines["killed"], options.jobs, options.crashes)
        if failed := find_failed_checks(access_point, options.jobs):
            return f"Failed checks: {'; '.join(failed)}."
    print("Each job completed exactly once.")
    return None


if __name__ == "__main__":
    sys.exit(main())
