"""Updates the DAGMan job ad and status files, at a CPU share that is independent of the DAG's size."""

import itertools
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyschedd.dag import status_formats, status_records
from pyschedd.dag.schedd_client import ScheddClient
from pyschedd.dag.state_machine import DagStateMachine
from pyschedd.settings.errors import MacroError
from pyschedd.settings.sources import read_text_file, write_text_file

_MIN_INTERVAL_SECONDS = 0.25
_INTERVAL_PER_CPU_SECOND = 20  # A report uses at most 5% of the time.


@dataclass(slots=True)
class _Report:
    write: Callable[[bool], None]
    interval: float
    is_periodic: bool = False  # written even if nothing has changed
    is_stale: bool = True
    not_before: float = 0


class StatusPublisher:
    def __init__(
        self, machine: DagStateMachine, files: Sequence[str], schedd: ScheddClient, log: Callable[[str], None]
    ) -> None:
        self._machine = machine
        self._files = files
        self._schedd = schedd
        self._log = log
        self._counts: dict[str, int] = {}
        self._dot_numbers = itertools.count()
        dag = machine.dag
        self._reports = [_Report(self._write_counts, _MIN_INTERVAL_SECONDS)]
        if dag.status_file:
            interval = max(dag.status_seconds, _MIN_INTERVAL_SECONDS)
            self._reports.append(_Report(self._write_status, interval, dag.always_updates_status))
        if dag.dot_file and dag.updates_dot:
            self._reports.append(_Report(self._write_dot, _MIN_INTERVAL_SECONDS))
        elif dag.dot_file:
            self._write_report(_Report(self._write_dot, 0), is_finished=False)

    @property
    def next_deadline(self) -> float:
        return min((report.not_before for report in self._reports if report.is_stale), default=math.inf)

    def mark_stale(self) -> None:
        for report in self._reports:
            report.is_stale = True

    def publish_reports(self, is_finished: bool = False) -> None:
        for report in self._reports:
            if is_finished or (report.is_stale and report.not_before <= time.monotonic()):
                self._write_report(report, is_finished)

    def _write_report(self, report: _Report, is_finished: bool) -> None:
        start = time.thread_time()
        try:
            report.write(is_finished)
        except MacroError as error:
            self._log(f"Warning: {error}")
        report.is_stale = report.is_periodic
        report.not_before = time.monotonic() + max(
            report.interval, (time.thread_time() - start) * _INTERVAL_PER_CPU_SECOND
        )

    def _write_counts(self, is_finished: bool) -> None:
        counts = status_formats.build_status_attributes(self._machine)
        if counts != self._counts or is_finished:
            self._counts = counts
            self._log(status_formats.format_status_table(self._machine))
            self._schedd.update_dagman_ad(
                {**counts, "DAG_InRecovery": 0, "DAG_AdUpdateTime": int(time.time())}
            )

    def _write_status(self, is_finished: bool) -> None:
        dag = self._machine.dag
        has_format_option = dag.is_status_json or dag.is_status_compact or dag.groups_status
        format_ads = (
            status_records.format_status_records
            if has_format_option
            else status_formats.format_node_status_ads
        )
        write_text_file(
            dag.status_file, "".join(format_ads(self._machine, self._files, time.time(), is_finished))
        )

    def _write_dot(self, is_finished: bool) -> None:
        dag = self._machine.dag
        candidate_paths = (f"{dag.dot_file}.{number}" for number in self._dot_numbers)
        file = (
            dag.dot_file
            if dag.overwrites_dot
            else next(itertools.filterfalse(os.path.exists, candidate_paths))
        )
        header = read_text_file(dag.dot_header) if dag.dot_header else ""
        write_text_file(file, "".join(status_formats.format_dot_graph(self._machine, header, time.time())))
