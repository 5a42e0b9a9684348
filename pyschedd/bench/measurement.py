"""Times operations, and samples the schedd's resource usage."""

import resource
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pyschedd.bench import system_stats
from pyschedd.bench.results import Outcome, Timing
from pyschedd.bench.targets import Target


class CallTimer:
    """Times the calls of one operation: `timer(function, ...)` makes and times one call."""

    def __init__(self) -> None:
        self.latencies: list[float] = []
        self.wall_seconds: float | None = None  # for concurrent calls; otherwise latencies are summed

    def __call__[**P, T](self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        self.latencies.append(time.perf_counter() - start)
        return result


class WorkloadProfiler:
    """Collects the `outcome` of a workload's repeats on one target."""

    def __init__(self, target: Target, on_progress: Callable[[str], None]) -> None:
        self.outcome = Outcome()
        self._target = target
        self._on_progress = on_progress
        self._initial_peak_memory = system_stats.get_resident_bytes(target.pid)[0]
        self._initial_disk_bytes = system_stats.get_spool_disk_bytes(target.spool)

    @contextmanager
    def measure_operation(self, name: str, job_count: int) -> Iterator[CallTimer]:
        self._on_progress(name)
        timer, pid = CallTimer(), self._target.pid
        daemon_before, client_before = system_stats.get_cpu_seconds(pid), _get_client_cpu_seconds()
        yield timer
        client_after, daemon_after = _get_client_cpu_seconds(), system_stats.get_cpu_seconds(self._target.pid)
        timing = self.outcome.timings.setdefault(name, Timing(job_count))
        timing.runs.append(timer.wall_seconds or sum(timer.latencies))
        timing.latencies += timer.latencies
        timing.client_cpu.append(client_after - client_before)
        if daemon_after is not None and daemon_before is not None:
            timing.daemon_cpu.append(daemon_after - (daemon_before if pid == self._target.pid else 0))
        self._sample_footprint()

    def _sample_footprint(self) -> None:
        peak, current = system_stats.get_resident_bytes(self._target.pid)
        # A long-running schedd may have reached its peak before the benchmark.
        memory = peak if peak > self._initial_peak_memory else current
        self.outcome.peak_memory = max(self.outcome.peak_memory or 0, memory) or None
        disk = system_stats.get_spool_disk_bytes(self._target.spool)
        if disk is not None and self._initial_disk_bytes is not None:
            self.outcome.disk_growth = max(self.outcome.disk_growth or 0, disk - self._initial_disk_bytes)


def _get_client_cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
