"""Runs a benchmark plan: each workload at each size, on each target in sequence."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from random import Random
from tempfile import TemporaryDirectory

from pyschedd.bench import system_stats, targets
from pyschedd.bench.errors import BenchError
from pyschedd.bench.measurement import WorkloadProfiler
from pyschedd.bench.results import BASELINE_SIDE, PYSCHEDD_SIDE, Outcome, Report, Result
from pyschedd.bench.trial import Trial
from pyschedd.bench.workloads.catalog import Workload
from pyschedd.common.errors import PyscheddError


@dataclass
class BenchmarkPlan:
    """A benchmark's options. `baseline_environ` is the environment for the other schedd, if there is one."""

    cases: Sequence[tuple[Workload, int]]
    repeats: int
    max_calls: int
    seed: int
    directory: str | None
    knobs: Sequence[str]
    use_python_api: bool
    use_cedar: bool
    baseline_environ: Mapping[str, str] | None
    baseline_max_size: int | None
    permissions: Collection[str]

    def get_baseline_skip_reason(self, workload: Workload, size: int) -> str:
        if workload.required_permission and workload.required_permission not in self.permissions:
            return f"it needs --allow-{workload.required_permission}"
        return (
            "it is above --against-up-to" if self.baseline_max_size and size > self.baseline_max_size else ""
        )


class BenchmarkRunner:
    """Runs a plan. `on_progress` receives the current operation and the completed fraction of the plan."""

    def __init__(self, plan: BenchmarkPlan, on_progress: Callable[[str, float], None]) -> None:
        self._plan = plan
        self._on_progress = on_progress
        self._report = Report(system_stats.describe_hardware(), plan.seed, plan.repeats)
        self._baseline = (
            None
            if plan.baseline_environ is None
            else targets.get_external_target(plan.baseline_environ, plan.use_python_api)
        )
        self._measurement_count = 0

    def run(self) -> Report:
        plan = self._plan
        if self._baseline:
            self._baseline.connect().close()  # Missing bindings are reported before any time is spent.
        with _create_scratch_directory(plan.directory) as scratch:
            for workload, size in plan.cases:
                result = Result(workload.name, workload.summary, size)
                self._report.results.append(result)
                with targets.start_private_target(
                    scratch, plan.knobs, plan.use_python_api, plan.use_cedar
                ) as pool:
                    result.sides[PYSCHEDD_SIDE] = self._measure_workload(
                        PYSCHEDD_SIDE, pool, workload, size, scratch
                    )
                if self._baseline:
                    result.sides[BASELINE_SIDE] = self._measure_workload(
                        BASELINE_SIDE, self._baseline, workload, size, scratch
                    )
        return self._report

    def _measure_workload(
        self, side: str, target: targets.Target, workload: Workload, size: int, scratch: str
    ) -> Outcome:
        plan = self._plan
        self._report.sides[side] = target.description
        completed_count, self._measurement_count = self._measurement_count, self._measurement_count + 1
        if side == BASELINE_SIDE and (reason := plan.get_baseline_skip_reason(workload, size)):
            return Outcome(skipped=reason)

        def report_progress(operation: str) -> None:
            fraction = (
                (completed_count + repeat / plan.repeats) / len(plan.cases) / (2 if self._baseline else 1)
            )
            self._on_progress(f"{workload.name} on {target.description.name}: {operation}", fraction)

        profiler = WorkloadProfiler(target, report_progress)
        try:
            for repeat in range(plan.repeats):
                rng = Random(f"{plan.seed} {workload.name} {size} {repeat}")
                with _create_scratch_directory(scratch) as work_directory, chdir(work_directory):
                    trial = Trial(target, profiler, size, plan.max_calls, rng)
                    with trial.ensure_cleanup():
                        workload.run(trial)
        except PyscheddError as error:
            return Outcome(failure=str(error))
        return profiler.outcome


@contextmanager
def _create_scratch_directory(parent: str | None) -> Iterator[str]:
    try:
        directory = TemporaryDirectory(prefix="pyschedd-bench-", dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise BenchError(f"cannot create a directory in {parent}: {error.strerror}") from None
    with directory as path:
        yield os.path.abspath(path)
