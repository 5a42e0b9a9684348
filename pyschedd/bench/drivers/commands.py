"""A driver that runs the condor_* commands on a PATH. Timings include process start-up."""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from pyschedd.bench.drivers.interface import (
    Action,
    ItemData,
    JobSelector,
    OutputFormat,
    SubmitCommands,
    item_data_to_rows,
)
from pyschedd.bench.errors import BenchError

_COMMAND_BY_ACTION = {"hold": "condor_hold", "release": "condor_release", "remove": "condor_rm"}


def run_command(environ: Mapping[str, str], *command: str) -> bytes:
    """Run `command` in a new session, so that Ctrl-C does not reach it.

    It is killed if we are interrupted.
    """
    try:
        process = subprocess.run(
            command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True
        )
    except OSError as error:
        raise BenchError(f"cannot run {command[0]}: {error.strerror}") from None
    if process.returncode:
        output = (process.stderr.strip() or process.stdout.strip()).decode(errors="replace")
        raise BenchError(f"{command[0]} exited with {process.returncode}: {output[:500]}")
    return process.stdout


class CommandDriver:
    output_formats: tuple[OutputFormat, ...] = ("batches", "long", "json")

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    def prepare_submission(
        self, commands: SubmitCommands, items: ItemData, one_cluster_per_job: bool
    ) -> Callable[[], list[int]]:
        queue_lines = (
            _make_per_job_statements(commands["executable"], items)
            if one_cluster_per_job
            else [_make_single_cluster_statement(items)]
        )
        path = _write_input_file([*(f"{name} = {value}" for name, value in commands.items()), *queue_lines])

        def run_condor_submit() -> list[int]:
            ranges = run_command(self._environ, "condor_submit", "-terse", path)
            return [int(cluster) for cluster in re.findall(rb"(?m)^(\d+)\.\d+ - ", ranges)]

        return run_condor_submit

    def query_jobs(
        self, jobs: JobSelector, attributes: Sequence[str], limit: int | None = None
    ) -> Iterable[str]:
        limit_arguments = ["-limit", str(limit)] if limit else []
        return _iter_last_fields(
            run_command(
                self._environ, "condor_q", *_selector_to_arguments(jobs), *limit_arguments, "-af", *attributes
            )
        )

    def list_jobs(self, constraint: str, output_format: OutputFormat) -> Callable[[], int]:
        option = "-batch" if output_format == "batches" else f"-{output_format}"
        output = run_command(self._environ, "condor_q", *_selector_to_arguments(constraint), option)
        if output_format == "batches":
            return lambda: sum(map(int, re.findall(rb"(?m)^Total for query: (\d+) jobs", output)))
        return lambda: output.count(b'"ProcId": ' if output_format == "json" else b"\nProcId = ")

    def query_history(self, constraint: str, attribute: str, since: str) -> Iterable[str]:
        options = [*_selector_to_arguments(constraint), "-since", since, "-af", attribute]
        return _iter_last_fields(run_command(self._environ, "condor_history", *options))

    def act_on_jobs(self, action: Action, jobs: JobSelector) -> None:
        run_command(self._environ, _COMMAND_BY_ACTION[action], *_selector_to_arguments(jobs))

    def edit_jobs(self, constraint: str, attribute: str, value: int) -> None:
        run_command(self._environ, "condor_qedit", *_selector_to_arguments(constraint), attribute, str(value))

    def close(self) -> None:
        """Do nothing: each command closes its own connection."""


def _selector_to_arguments(jobs: JobSelector) -> list[str]:
    return ["-constraint", jobs] if isinstance(jobs, str) else jobs


def _iter_last_fields(output: bytes) -> Iterator[str]:
    for line in output.decode(errors="replace").splitlines():
        yield line.rpartition(" ")[2]


def _write_input_file(lines: Iterable[str]) -> str:
    with tempfile.NamedTemporaryFile("w", dir=".", prefix="input-", delete=False) as file:
        file.writelines(f"{line}\n" for line in lines)
    return file.name.rpartition("/")[2]


def _make_single_cluster_statement(items: ItemData) -> str:
    return (
        f"queue {','.join(items)} from {_write_input_file(map(' '.join, zip(*items.values(), strict=True)))}"
    )


def _make_per_job_statements(executable: str, items: ItemData) -> Iterator[str]:
    """Yield one cluster for each job: condor_submit starts a new cluster whenever the executable's path
    changes.
    """
    for index, row in enumerate(item_data_to_rows(items)):
        yield f"executable = {'/.' * (index % 2)}{executable}"
        yield from (f"{name} = {value}" for name, value in row.items())
        yield "queue"
