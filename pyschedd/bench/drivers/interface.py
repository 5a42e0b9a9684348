"""The operations that a workload may perform on a schedd."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, Protocol

# A constraint, or a list of job ids. There is deliberately no selector for all jobs.
type JobSelector = str | list[str]
type Action = Literal["hold", "release", "remove"]
type OutputFormat = Literal["batches", "long", "json"]
type SubmitCommands = Mapping[str, str]
# For each variable of the queue statement, its value in each job
type ItemData = Mapping[str, Sequence[str]]


class Driver(Protocol):
    """A schedd client. Only the schedd and its client should be timed.

    A submission is therefore prepared in advance, and a reply may be parsed lazily during iteration. Every
    failure is a `PyscheddError`.
    """

    output_formats: tuple[OutputFormat, ...]

    def prepare_submission(
        self, commands: SubmitCommands, items: ItemData, one_cluster_per_job: bool
    ) -> Callable[[], list[int]]:
        """Return a function that submits the jobs and returns their cluster ids."""

    def query_jobs(
        self, jobs: JobSelector, attributes: Sequence[str], limit: int | None = None
    ) -> Iterable[str]:
        """Fetch `attributes`, and return the value of the last one for each job."""

    def list_jobs(self, constraint: str, output_format: OutputFormat) -> Callable[[], int]:
        """Fetch the jobs in one of `output_formats`, and return a function that counts them."""

    def query_history(self, constraint: str, attribute: str, since: str) -> Iterable[str]:
        """Search from the newest job back to the first for which `since` is true."""

    def act_on_jobs(self, action: Action, jobs: JobSelector) -> None: ...

    def edit_jobs(self, constraint: str, attribute: str, value: int) -> None: ...

    def close(self) -> None: ...


def item_data_to_rows(items: ItemData) -> list[dict[str, str]]:
    return [dict(zip(items, row, strict=True)) for row in zip(*items.values(), strict=True)]
