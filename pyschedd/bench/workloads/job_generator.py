"""Random jobs, and the operations that many workloads perform on them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random

from pyschedd.bench.drivers.interface import ItemData, OutputFormat
from pyschedd.bench.trial import TAG_ATTRIBUTE, Trial, check_count, check_event_count, check_same_items

ECHO_COMMANDS = {
    "executable": "/bin/echo",
    "arguments": "$(label)",
    "output": "$(label).out",
    "requirements": "true",
}
_PER_JOB_COMMANDS = {
    "arguments": "--input $(label)",
    "output": "$(label).out",
    "MY.Label": '"$(label)"',
    "MY.Weight": "$(weight)",
}
_OPERATION_BY_FORMAT = {"batches": "q", "long": "q_long", "json": "q_json"}


class JobSet:
    """Jobs that each have a unique Label and a Weight below 1,000."""

    def __init__(self, trial: Trial, **commands: str) -> None:
        self.trial = trial
        self.size = trial.size
        self.commands = {**_PER_JOB_COMMANDS, **commands}
        self.labels = generate_labels(trial.rng, self.size)
        self.weights = trial.rng.choices(range(1000), k=self.size)
        self.items = {"label": self.labels, "weight": list(map(str, self.weights))}
        self.rare_weight = trial.rng.choice(self.weights)
        self.clusters: list[int] = []

    def select_labels_by_weight(self, predicate: Callable[[int], bool]) -> list[str]:
        return [label for label, weight in zip(self.labels, self.weights, strict=True) if predicate(weight)]

    def submit_jobs(
        self, jobs_per_call: int | None = None, one_cluster_per_job: bool = False, name: str = "submit"
    ) -> None:
        batch_size = jobs_per_call or self.size
        submissions = [
            self.trial.prepare_submission(
                self.commands, self._slice_items(start, start + batch_size), one_cluster_per_job
            )
            for start in range(0, self.size, batch_size)
        ]
        with self.trial.measure_operation(name, self.size) as timer:
            self.clusters = [cluster for submit in submissions for cluster in timer(submit)]
        check_count(
            "clusters", len(set(self.clusters)), self.size if one_cluster_per_job else len(submissions)
        )

    def list_in_format(self, output_format: OutputFormat) -> None:
        trial = self.trial
        if output_format in trial.driver.output_formats:
            count = trial.time_call(
                _OPERATION_BY_FORMAT[output_format],
                self.size,
                trial.driver.list_jobs,
                trial.tag_constraint,
                output_format,
            )
            check_count(_OPERATION_BY_FORMAT[output_format], count(), self.size)

    def list_attributes(self) -> None:
        trial, attributes = self.trial, ["ClusterId", "ProcId", "JobStatus", "Label"]
        check_same_items(
            "q_af",
            trial.time_call("q_af", self.size, trial.driver.query_jobs, trial.tag_constraint, attributes),
            self.labels,
        )

    def search_queue(self, name: str, constraint: str, expected: list[str]) -> None:
        trial = self.trial
        check_same_items(
            name,
            trial.time_call(
                name, self.size, trial.driver.query_jobs, trial.restrict_constraint(constraint), ["Label"]
            ),
            expected,
        )

    def search_rare_weight(self) -> None:
        expected = self.select_labels_by_weight(self.rare_weight.__eq__)
        self.search_queue("q_constraint", f"Weight == {self.rare_weight} && JobStatus > 0", expected)

    def hold_and_release(self) -> None:
        trial, limit = self.trial, max(300, min(self.weights) + 1)
        held_labels = self.select_labels_by_weight(limit.__gt__)
        trial.time_call(
            "hold_some",
            len(held_labels),
            trial.driver.act_on_jobs,
            "hold",
            trial.restrict_constraint(f"Weight < {limit}"),
        )
        trial.check_job_labels("held", "JobStatus == 5", held_labels)
        trial.time_call(
            "release", len(held_labels), trial.driver.act_on_jobs, "release", trial.tag_constraint
        )
        trial.check_job_labels("not released", "JobStatus != 1", [])

    def edit_jobs(self) -> None:
        trial, limit = self.trial, min(300, max(self.weights))
        edited_labels = self.select_labels_by_weight(limit.__le__)
        trial.time_call(
            "qedit",
            len(edited_labels),
            trial.driver.edit_jobs,
            trial.restrict_constraint(f"Weight >= {limit}"),
            "RequestMemory",
            20,
        )
        trial.check_job_labels("edited", "RequestMemory == 20", edited_labels)

    def remove_jobs(self, logs: Sequence[str] = ("jobs.log",)) -> None:
        self.trial.time_call("rm_all", self.size, self.trial.remove_all_jobs)
        check_event_count("009", self.size, logs)

    def search_history(self, name: str, constraint: str, expected: list[str]) -> None:
        trial = self.trial
        # Stop at the jobs of earlier trials, or each repeat would read more history.
        since = f"ClusterId < {self.clusters[0]} && {TAG_ATTRIBUTE} isnt undefined"
        actual = trial.time_call(
            name, self.size, trial.driver.query_history, trial.restrict_constraint(constraint), "Label", since
        )
        check_same_items(f"{name} (is MAX_HISTORY_LOG large enough for these jobs?)", actual, expected)

    def search_history_rare_weight(self) -> None:
        self.search_history(
            "history", f"Weight == {self.rare_weight}", self.select_labels_by_weight(self.rare_weight.__eq__)
        )

    def _slice_items(self, start: int, stop: int) -> ItemData:
        return {name: column[start:stop] for name, column in self.items.items()}


def generate_labels(rng: Random, count: int) -> list[str]:
    return [f"s{number:012x}" for number in rng.sample(range(1 << 48), count)]


def read_outputs() -> list[str]:
    """Return the labels that jobs with `ECHO_COMMANDS` have written in the current directory."""
    return [path.read_text().strip() for path in Path().glob("s*.out")]
