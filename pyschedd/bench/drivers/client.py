"""A driver that uses `pyschedd.Client`."""

from collections.abc import Callable, Iterable, Sequence

from pyschedd.bench.drivers.interface import (
    Action,
    ItemData,
    JobSelector,
    OutputFormat,
    SubmitCommands,
    item_data_to_rows,
)
from pyschedd.client import Client
from pyschedd_protocol.ad_frame import Frame


class ClientDriver:
    output_formats: tuple[OutputFormat, ...] = ("long",)

    def __init__(self, directory: str) -> None:
        self._client = Client(directory)

    def prepare_submission(
        self, commands: SubmitCommands, items: ItemData, one_cluster_per_job: bool
    ) -> Callable[[], list[int]]:
        rows = item_data_to_rows(items)
        clusters = [[row] for row in rows] if one_cluster_per_job else [rows]
        return lambda: [self._client.submit(commands, items=cluster).cluster for cluster in clusters]

    def query_jobs(
        self, jobs: JobSelector, attributes: Sequence[str], limit: int | None = None
    ) -> Iterable[str]:
        ids, constraint = _split_selector(jobs)
        ads = self._client.query(ids, constraint=constraint, attributes=attributes, limit=limit)
        return (str(ad.get(attributes[-1])) for ad in ads)

    def list_jobs(self, constraint: str, output_format: OutputFormat) -> Callable[[], int]:
        return self._client.query(constraint=constraint).__len__

    def query_history(self, constraint: str, attribute: str, since: str) -> Iterable[str]:
        parts = self._client.stream(
            "history", jobs={"constraint": constraint}, values=[attribute], since=since
        )
        return [str(cell) for part in parts for cell in Frame.from_message(part).get_column(attribute)]

    def act_on_jobs(self, action: Action, jobs: JobSelector) -> None:
        ids, constraint = _split_selector(jobs)
        getattr(self._client, action)(ids, constraint=constraint)

    def edit_jobs(self, constraint: str, attribute: str, value: int) -> None:
        self._client.edit(values={attribute: value}, constraint=constraint)

    def close(self) -> None:
        self._client.close()


def _split_selector(jobs: JobSelector) -> tuple[list[str] | None, str | None]:
    return (None, jobs) if isinstance(jobs, str) else (jobs, None)
