"""Compares what jobs used with what they requested, and suggests the next request."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

from pyschedd.common.constants import HELD, REMOVED
from pyschedd.report.distribution import CPU_STEPS, SIZE_STEPS, Distribution, compute_distribution
from pyschedd.report.formatting import format_submit_size
from pyschedd.report.reader import Columns, JobData, select_rows

type _PairCounts = list[tuple[float, float, int]]  # usage, request and number of jobs

_MAX_GROUPS = 8
_OTHER_EXECUTABLES = "other executables"
_HEADROOM = 1.1
_STOPPED_HEADROOM = 1.5  # A job that was stopped at its limit might have grown further.
_MIN_OUTLIER_RATIO = 2  # of the peak to the 95th percentile, above which only a retry requests the peak
_MIN_SIZE_MB = 128  # Usage is sampled, so a short job's may be too low.
_CPU_TOLERANCE = 0.2
_USED_ATTRIBUTES = (
    *("id", "Cmd", "JobStatus", "CommittedTime", "JobRunCount", "MemoryUsage", "DiskUsage", "CpusUsage"),
    *(
        "RequestMemory",
        "RequestDisk",
        "RequestCpus",
        "MemoryProvisioned",
        "DiskProvisioned",
        "CpusProvisioned",
    ),
)


@dataclass(frozen=True, slots=True)
class ResourceUsage:
    """Each job's latest measurement and request, in MB or CPUs."""

    used: Distribution
    min_requested: float | None
    max_requested: float | None
    exceeded_count: int  # jobs that used more than they requested


@dataclass(frozen=True, slots=True)
class ResourceGroup:
    """The jobs of one executable that have run. `usage` has each resource that was measured."""

    executable: str
    job_count: int
    usage: dict[str, ResourceUsage]
    suggested_lines: list[str]  # for a submit file
    stopped_count: int  # jobs that are held or removed, and had reached their memory request


def group_resources(data: JobData) -> list[ResourceGroup]:
    """Return a group for each executable, most frequent first. The last may combine the rarest."""
    has_run = data.jobs["JobRunCount"]
    jobs = select_rows({name: data.jobs[name] for name in _USED_ATTRIBUTES}, has_run)
    counts = Counter(jobs["Cmd"])
    executables = [name for name, _ in counts.most_common(_MAX_GROUPS - (len(counts) > _MAX_GROUPS))]
    if (
        len(counts) > _MAX_GROUPS and counts[executables[0]] == 1
    ):  # Workflow tools write a script for each job.
        return [_build_group(f"{len(counts):,} executables", jobs, data.attempts)]
    base_names = Counter(os.path.basename(name or "") for name in executables)
    groups = [
        _build_group(
            base_name if base_names[base_name := os.path.basename(name or "")] == 1 else name or "",
            jobs if len(counts) == 1 else select_rows(jobs, [cell == name for cell in jobs["Cmd"]]),
            data.attempts,
        )
        for name in executables
    ]
    if len(executables) < len(counts):
        others = select_rows(jobs, [cell not in executables for cell in jobs["Cmd"]])
        groups.append(_build_group(_OTHER_EXECUTABLES, others, data.attempts))
    return groups


def _build_group(executable: str, jobs: Columns, attempts: Columns) -> ResourceGroup:
    memory_requests = _get_requests(jobs, "Memory")
    # A run that was too short to measure reports no memory, and a CPU usage of 0.
    memory = _count_pairs([used or None for used in jobs["MemoryUsage"]], memory_requests)
    cpu_usage = zip(jobs["CpusUsage"], jobs["CommittedTime"], strict=True)
    cpus = [used if used or (seconds or 0) > 1 else None for used, seconds in cpu_usage]
    measurements = {
        "memory": _measure_usage(memory, SIZE_STEPS),
        "disk": _measure_usage(
            _count_pairs(jobs["DiskUsage"], _get_requests(jobs, "Disk"), 1024), SIZE_STEPS
        ),
        "cpus": _measure_usage(_count_pairs(cpus, _get_requests(jobs, "Cpus")), CPU_STEPS, _CPU_TOLERANCE),
    }
    usage = {name: measurement for name, measurement in measurements.items() if measurement}
    is_stopped = map({HELD, REMOVED}.__contains__, jobs["JobStatus"])
    stopped_jobs = compress(zip(jobs["MemoryUsage"], memory_requests, strict=True), is_stopped)
    stopped_usage = [used for used, limit in stopped_jobs if used and limit and used >= limit]
    peak_memory = _STOPPED_HEADROOM * max(stopped_usage, default=0)
    if max(jobs["JobRunCount"]) > 1:  # An earlier attempt may have used more than the last.
        is_member = map(set(jobs["id"]).__contains__, attempts["id"])
        earlier_usage = filter(None, compress(attempts["MemoryUsage"], is_member))
        peak_memory = max(peak_memory, _HEADROOM * max(earlier_usage, default=0))
    lines = list(_suggest_requests(usage, peak_memory))
    return ResourceGroup(executable, len(jobs["id"]), usage, lines, len(stopped_usage))


def _get_requests(jobs: Columns, resource: str) -> list[float | None]:
    """Return each job's request for `resource`, or what its slot had if the request is an expression."""
    requests = jobs[f"Request{resource}"]
    if None not in requests:
        return requests
    provisioned = jobs[f"{resource}Provisioned"]
    return [request or amount for request, amount in zip(requests, provisioned, strict=True)]


def _count_pairs(
    used: Sequence[float | None], requested: Sequence[float | None], unit: int = 1
) -> _PairCounts:
    """Count the measured jobs with each usage and request, both divided by `unit`. No request is 0."""
    return [
        (value / unit, (request or 0) / unit, count)
        for (value, request), count in Counter(zip(used, requested, strict=True)).items()
        if value is not None
    ]


def _measure_usage(pairs: _PairCounts, steps: Sequence[float], tolerance: float = 0) -> ResourceUsage | None:
    requests = {request for _, request, _ in pairs if request}
    counts: Counter[float] = Counter()
    for value, _, count in pairs:
        counts[value] += count
    if not (distribution := compute_distribution(counts, steps, max(requests, default=0))):
        return None
    exceeded_count = sum(count for value, request, count in pairs if request and value > request + tolerance)
    return ResourceUsage(
        distribution, min(requests, default=None), max(requests, default=None), exceeded_count
    )


def _suggest_requests(usage: dict[str, ResourceUsage], min_peak_memory: float) -> Iterator[str]:
    if "cpus" in usage:
        yield f"request_cpus = {max(1, math.ceil(usage['cpus'].used.p95 - _CPU_TOLERANCE))}"
    if "memory" in usage:
        used = usage["memory"].used
        typical, peak = map(
            _round_up_size, (_HEADROOM * used.p95, max(_HEADROOM * used.max, min_peak_memory))
        )
        has_outliers = peak > _MIN_OUTLIER_RATIO * typical
        yield f"request_memory = {format_submit_size(typical if has_outliers else peak)}"
        if has_outliers:
            yield f"retry_request_memory = {format_submit_size(peak)}"
    if "disk" in usage:
        yield f"request_disk = {format_submit_size(_round_up_size(_HEADROOM * usage['disk'].used.max))}"


def _round_up_size(megabytes: float) -> int:
    """Round `megabytes` up to a multiple of an eighth of the power of two below it."""
    megabytes = max(_MIN_SIZE_MB, megabytes)
    step = 1 << (int(megabytes).bit_length() - 4)
    return math.ceil(megabytes / step) * step
