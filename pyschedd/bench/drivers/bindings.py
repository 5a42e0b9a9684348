"""A driver that uses HTCondor's Python bindings, `htcondor2`."""

import importlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pyschedd.bench.drivers.interface import (
    Action,
    ItemData,
    JobSelector,
    OutputFormat,
    SubmitCommands,
    item_data_to_rows,
)
from pyschedd.bench.errors import BenchError


class BindingsDriver:
    output_formats: tuple[OutputFormat, ...] = ("long",)

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._htcondor = _import_bindings(environ.get("CONDOR_CONFIG"))
        self._schedd = self._call_bindings(self._htcondor.Schedd)

    def prepare_submission(
        self, commands: SubmitCommands, items: ItemData, one_cluster_per_job: bool
    ) -> Callable[[], list[int]]:
        rows = item_data_to_rows(items)
        clusters = [[row] for row in rows] if one_cluster_per_job else [rows]

        def submit_cluster(cluster: list[dict[str, str]]) -> int:
            description = self._htcondor.Submit(dict(commands))
            return int(
                self._call_bindings(self._schedd.submit, description, itemdata=iter(cluster)).cluster()
            )

        return lambda: list(map(submit_cluster, clusters))

    def query_jobs(
        self, jobs: JobSelector, attributes: Sequence[str], limit: int | None = None
    ) -> Iterable[str]:
        constraint = jobs if isinstance(jobs, str) else " || ".join(map(_make_job_constraint, jobs))
        ads = self._call_bindings(self._schedd.query, constraint, list(attributes), limit=limit or -1)
        return (str(ad.get(attributes[-1])) for ad in ads)

    def list_jobs(self, constraint: str, output_format: OutputFormat) -> Callable[[], int]:
        return list(self._call_bindings(self._schedd.query, constraint)).__len__

    def query_history(self, constraint: str, attribute: str, since: str) -> Iterable[str]:
        ads = self._call_bindings(self._schedd.history, constraint, [attribute], since=since)
        return (str(ad.get(attribute)) for ad in ads)

    def act_on_jobs(self, action: Action, jobs: JobSelector) -> None:
        self._call_bindings(self._schedd.act, getattr(self._htcondor.JobAction, action.title()), jobs)

    def edit_jobs(self, constraint: str, attribute: str, value: int) -> None:
        self._call_bindings(self._schedd.edit, constraint, attribute, str(value))

    def close(self) -> None:
        """Do nothing: the bindings open a new connection for each call."""

    def _call_bindings(self, function: Callable[..., Any], *args: object, **kwargs: object) -> Any:
        try:
            return function(*args, **kwargs)
        except (self._htcondor.HTCondorException, OSError, RuntimeError) as error:
            raise BenchError(f"htcondor2's {function.__name__} failed: {error}") from None


def _import_bindings(config: str | None) -> Any:
    """Import `htcondor2` and load `config`.

    Its configuration is process-wide, and found through CONDOR_CONFIG.
    """
    previous_config = os.environ.get("CONDOR_CONFIG")
    _set_config(config)
    try:
        htcondor = importlib.import_module("htcondor2")
        htcondor.reload_config()
    except ImportError as error:
        raise BenchError(f"HTCondor's bindings are needed ({error}): pip install htcondor") from None
    finally:
        _set_config(previous_config)
    return htcondor


def _set_config(config: str | None) -> None:
    if config is None:
        os.environ.pop("CONDOR_CONFIG", None)
    else:
        os.environ["CONDOR_CONFIG"] = config


def _make_job_constraint(job: str) -> str:
    return "ClusterId == {} && ProcId == {}".format(*job.split("."))
