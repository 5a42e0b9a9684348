"""`pyschedd report` of finished jobs.

Running so many jobs would take minutes, so they are no-op jobs that are submitted with the attributes
of a run, each with its own times and usage.
"""

import json
import sys
import time

from pyschedd.bench.drivers.commands import run_command
from pyschedd.bench.trial import Trial, check_count

_FAILURE_RATE = 0.03
_RUN_COMMANDS = {
    "noop_job": "true",
    "noop_job_exit_code": "$(code)",
    "log": "",
    "request_memory": "2GB",
    "MY.JobRunCount": "1",
    "MY.JobStartDate": "$(start)",
    "MY.JobCurrentStartDate": "$(start)",
    "MY.LastRemoteWallClockTime": "$(seconds)",
    "MY.CommittedTime": "$(seconds)",
    "MY.LastRemoteHost": '"slot1@node$(machine)"',
    "MY.ResidentSetSize": "$(memory)",
    "MY.MemoryUsage": "((ResidentSetSize + 1023) / 1024)",
    "MY.CpusUsage": "$(cpus)",
}


def run_report_workload(trial: Trial) -> None:
    rng, rows, now = trial.rng, range(trial.size), int(time.time())
    items = {
        "code": [str(int(rng.random() < _FAILURE_RATE)) for _ in rows],
        "start": [str(now + row // 10) for row in rows],
        "seconds": [str(rng.randrange(3600)) for _ in rows],
        "machine": [str(rng.randrange(200)) for _ in rows],
        "memory": [str(rng.randrange(1, 2 << 20)) for _ in rows],
        "cpus": [f"{rng.random():.2f}" for _ in rows],
    }
    (cluster,) = trial.time_call("submit", trial.size, trial.prepare_submission(_RUN_COMMANDS, items))
    trial.wait_until_drained()
    if trial.target.description.name == "HTCondor":  # which has no such command
        return
    command = (sys.executable, "-m", "pyschedd", "report", str(cluster))
    report = json.loads(
        trial.time_call("report", trial.size, run_command, trial.target.environ, *command, "--json")
    )
    check_count("succeeded jobs", report["states"].get("succeeded", 0), items["code"].count("0"))
    seconds = sum(total["seconds"] for total in report["attempts"].values())
    check_count("seconds of running time", seconds, sum(map(int, items["seconds"])))
    trial.time_call(
        "report_html", trial.size, run_command, trial.target.environ, *command, "--html", "report.html"
    )
