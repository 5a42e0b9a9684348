"""`pyschedd why` of a queue with five causes, in which each job has its own reason or Requirements."""

import json
import sys

from pyschedd.bench.drivers.commands import run_command
from pyschedd.bench.trial import Trial, check_same_items
from pyschedd.bench.workloads.job_generator import JobSet

_HELD = {"hold": "true", "MY.HoldReasonCode": "13"}
# The submit commands that give each cause
_CAUSES = (
    _HELD | {"MY.HoldReason": '"Reading from file /data/$(label).dat: (errno 2) No such file or directory"'},
    _HELD | {"MY.HoldReason": '"Reading from file /data/$(label).dat: (errno 13) Permission denied"'},
    {"requirements": 'TARGET.Dataset =?= "$(label)"'},
    {"requirements": "TARGET.FreeScratch > $(weight)"},
    {"requirements": "true", "request_memory": "1$(weight)000000000"},
)


def run_why_workload(trial: Trial) -> None:
    jobs = JobSet(trial)
    expected_counts = []
    with trial.measure_operation("submit", jobs.size) as timer:
        for index, commands in enumerate(_CAUSES[: jobs.size]):
            items = {name: column[index :: len(_CAUSES)] for name, column in jobs.items.items()}
            timer(trial.prepare_submission(jobs.commands | commands, items))
            expected_counts.append(str(len(items["label"])))
    if trial.target.description.name != "HTCondor":  # which has no such command
        command = (sys.executable, "-m", "pyschedd", "why", "--json", "--constraint", trial.tag_constraint)
        output = trial.time_call("why", jobs.size, run_command, trial.target.environ, *command)
        counts = [str(group["count"]) for group in json.loads(output)["groups"]]
        check_same_items("why", counts, expected_counts)
