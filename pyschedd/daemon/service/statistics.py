"""The statistics in the daemon's ads.

No change of a job updates a counter: totals are derived from a snapshot when they are read. A `Recent` value
is the difference between a total and a sample of it from up to `_WINDOW_SECONDS` ago.
"""

import resource
import time
from collections import deque
from typing import NamedTuple

import trio

from pyschedd.daemon.core.clock import Clock
from pyschedd.daemon.core.writer import Writer
from pyschedd.queue.history_tail import iter_history_tail
from pyschedd.queue.job_counts import count_jobs, sum_counts
from pyschedd.queue.schema import JOBS_TABLE, RUN, UNMATERIALIZED_TABLE, Status, count_by_status
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell
from pyschedd_storage.store import Store

_WINDOW_SECONDS, _QUANTUM_SECONDS = 1200, 240  # HTCondor's defaults


class _Sample(NamedTuple):
    monotonic_seconds: float
    cpu_seconds: float
    job_totals: dict[str, int]  # Only their differences are meaningful.


class DaemonStatistics:
    def __init__(self, store: Store, writer: Writer, clock: Clock) -> None:
        self._store = store
        self._writer = writer
        self._clock = clock
        self._counted_rows = writer.snapshot.archive.count_appended_rows()
        self._history_counts = sum_counts([])  # of the jobs that have entered it since the start
        self._first_sample = self._take_sample()
        self._recent_samples = deque([self._first_sample], _WINDOW_SECONDS // _QUANTUM_SECONDS)

    async def sample_periodically(self) -> None:
        while True:
            await trio.sleep(_QUANTUM_SECONDS)
            self._recent_samples.append(self._take_sample())

    def build_attributes(self) -> dict[str, Cell]:
        sample, jobs = self._take_sample(), self._writer.jobs
        attributes: dict[str, Cell] = {}
        for prefix, start in (("", self._first_sample), ("Recent", self._recent_samples[0])):
            seconds = max(sample.monotonic_seconds - start.monotonic_seconds, 1)
            # One thread at a time runs Python, so the daemon is saturated when it uses one core.
            duty_cycle = min((sample.cpu_seconds - start.cpu_seconds) / seconds, 1.0)
            attributes |= {f"{prefix}StatsLifetime": int(seconds), f"{prefix}DaemonCoreDutyCycle": duty_cycle}
            attributes |= {
                prefix + name: max(total - start.job_totals[name], 0)
                for name, total in sample.job_totals.items()
            }
        virtual_kib, resident_kib = _read_memory_kib()
        return attributes | {
            "JobsRunning": sum(map(_count_runs, jobs.blocks)),
            "JobsUnmaterialized": self._writer.snapshot.tables[UNMATERIALIZED_TABLE].count_rows(),
            "MonitorSelfTime": int(self._clock.now()),
            "MonitorSelfAge": attributes["StatsLifetime"],
            "MonitorSelfCPUUsage": 100 * duty_cycle,
            "MonitorSelfImageSize": virtual_kib,
            "MonitorSelfResidentSetSize": resident_kib,
        }

    def _take_sample(self) -> _Sample:
        snapshot = self._writer.snapshot
        jobs, archive = snapshot.tables[JOBS_TABLE], snapshot.archive
        for _, block, mask in iter_history_tail(self._store, archive, self._counted_rows):
            if 1 in mask:
                self._history_counts = sum_counts([self._history_counts, count_by_status(block, mask)])
        self._counted_rows = archive.count_appended_rows()
        run_count = snapshot.records.get("run", 1)
        job_totals = {
            "JobsSubmitted": jobs.count_rows() + sum(self._history_counts),
            "JobsStarted": run_count,
            "JobsExited": run_count - sum(map(_count_runs, jobs.blocks)),
            "JobsCompleted": self._history_counts[Status.COMPLETED] + count_jobs(jobs)[Status.COMPLETED],
        }
        return _Sample(time.monotonic(), time.process_time(), job_totals)


def _count_runs(block: Block) -> int:
    return block.get_column(RUN).find_present_rows().count(1) if block.has_attribute(RUN) else 0


def _read_memory_kib() -> tuple[int, int]:
    """Return this process's virtual size and resident set size."""
    with open("/proc/self/statm", "rb") as file:
        virtual_pages, resident_pages = map(int, file.read().split()[:2])
    page_kib = resource.getpagesize() >> 10
    return virtual_pages * page_kib, resident_pages * page_kib
