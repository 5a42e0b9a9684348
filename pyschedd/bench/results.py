"""Benchmark results."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any

PYSCHEDD_SIDE, BASELINE_SIDE = "pyschedd", "against"
PERCENTILES = (50, 95, 99)


@dataclass
class Timing:
    """The timings of one operation over all repeats. `job_count` is the number of jobs in each repeat."""

    job_count: int
    runs: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    client_cpu: list[float] = field(default_factory=list)
    daemon_cpu: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return median(self.runs)

    @property
    def has_multiple_calls(self) -> bool:
        return len(self.latencies) > len(self.runs)

    def compute_percentiles(self) -> list[float]:
        """Return the nearest-rank latency percentiles, so that each is an observed value."""
        sorted_latencies = sorted(self.latencies)
        return [
            sorted_latencies[math.ceil(len(sorted_latencies) * percent / 100) - 1] for percent in PERCENTILES
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "jobs": self.job_count,
            "seconds": self.seconds,
            "runs": self.runs,
            "jobs_per_second": self.job_count / self.seconds,
            "calls": len(self.latencies),
            "latency": {
                f"p{n}": value for n, value in zip(PERCENTILES, self.compute_percentiles(), strict=True)
            },
            "client_cpu": median(self.client_cpu),
            "daemon_cpu": median(self.daemon_cpu) if self.daemon_cpu else None,
        }


@dataclass
class Outcome:
    """One workload at one size on one side. If it failed or was skipped, it has no timings."""

    timings: dict[str, Timing] = field(default_factory=dict)
    peak_memory: int | None = None
    disk_growth: int | None = None
    failure: str = ""
    skipped: str = ""

    def to_json(self) -> dict[str, Any]:
        return {
            "operations": {name: timing.to_json() for name, timing in self.timings.items()},
            "peak_memory": self.peak_memory,
            "disk_growth": self.disk_growth,
            "failure": self.failure or None,
            "skipped": self.skipped or None,
        }


@dataclass
class Result:
    workload: str
    summary: str
    size: int
    sides: dict[str, Outcome] = field(default_factory=dict)

    def get_operation_names(self) -> list[str]:
        return list(dict.fromkeys(name for outcome in self.sides.values() for name in outcome.timings))

    def get_timing(self, side: str, operation: str) -> Timing | None:
        return self.sides.get(side, Outcome()).timings.get(operation)

    def compute_speedup(self, operation: str) -> float | None:
        """Return the baseline's time divided by pyschedd's. Above 1, pyschedd is faster."""
        pyschedd_timing, baseline_timing = (
            self.get_timing(PYSCHEDD_SIDE, operation),
            self.get_timing(BASELINE_SIDE, operation),
        )
        return (
            baseline_timing.seconds / pyschedd_timing.seconds if pyschedd_timing and baseline_timing else None
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "workload": self.workload,
            "size": self.size,
            "sides": {side: outcome.to_json() for side, outcome in self.sides.items()},
            "ratios": {
                name: ratio for name in self.get_operation_names() if (ratio := self.compute_speedup(name))
            },
        }


@dataclass
class TargetInfo:
    """The properties of a target that affect its results. The field names are keys of the JSON report."""

    name: str
    version: str
    driver: str
    syncs: bool
    file_system: str


@dataclass
class Report:
    hardware: str
    seed: int
    repeats: int
    sides: dict[str, TargetInfo] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)

    def iter_failures(self) -> Iterator[str]:
        for result in self.results:
            for side, outcome in result.sides.items():
                if outcome.failure:
                    name = self.sides[side].name if side in self.sides else side
                    yield f"{result.workload}={result.size} on {name}: {outcome.failure}"

    def to_json(self) -> dict[str, Any]:
        return {
            "hardware": self.hardware,
            "seed": self.seed,
            "repeats": self.repeats,
            "sides": {side: asdict(description) for side, description in self.sides.items()},
            "results": [result.to_json() for result in self.results],
        }
