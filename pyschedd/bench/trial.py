"""One repeat of one workload, and the only access to its jobs.

Each job has the trial's tag, each constraint is restricted to that tag, and ids come only from the trial's
own submissions. This makes a benchmark safe on a production schedd.
"""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random

from pyschedd.bench import interrupts
from pyschedd.bench.drivers.interface import ItemData, SubmitCommands
from pyschedd.bench.errors import BenchError
from pyschedd.bench.measurement import WorkloadProfiler
from pyschedd.bench.targets import Target
from pyschedd.common.errors import PyscheddError

TAG_ATTRIBUTE = "PyscheddBench"
_UNMATCHABLE_JOB_COMMANDS = {
    "executable": "/bin/true",
    "log": "jobs.log",
    "request_memory": "10",
    "requirements": "false",
}
_STALL_TIMEOUT_SECONDS = 300
_LOG_LAG_SECONDS = 10


class Trial:
    """Runs in the current directory. `max_calls` is the maximum number of jobs to process individually."""

    def __init__(
        self, target: Target, profiler: WorkloadProfiler, size: int, max_calls: int, rng: Random
    ) -> None:
        self.target = target
        self.driver = target.connect()
        self.measure_operation = profiler.measure_operation
        self.size = size
        self.max_calls = max_calls
        self.rng = rng
        self._tag = secrets.token_hex(8)  # Not seeded: two benchmarks must never share it.
        self.tag_constraint = f'{TAG_ATTRIBUTE} == "{self._tag}"'

    def restrict_constraint(self, constraint: str) -> str:
        return f"{self.tag_constraint} && ({constraint})"

    def time_call[**P, T](
        self, name: str, job_count: int, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `function`, and record it as the single-call operation `name`."""
        with self.measure_operation(name, job_count) as timer:
            return timer(function, *args, **kwargs)

    def prepare_submission(
        self, commands: SubmitCommands, items: ItemData, one_cluster_per_job: bool = False
    ) -> Callable[[], list[int]]:
        return self.driver.prepare_submission(self.add_tag(commands), items, one_cluster_per_job)

    def add_tag(self, commands: SubmitCommands) -> SubmitCommands:
        """Return `commands` with the tag and defaults.

        The jobs cannot run unless `commands` sets requirements.
        """
        return {**_UNMATCHABLE_JOB_COMMANDS, **commands, f"MY.{TAG_ATTRIBUTE}": f'"{self._tag}"'}

    def check_job_labels(self, label: str, constraint: str, labels: Iterable[str]) -> None:
        check_same_items(
            label, self.driver.query_jobs(self.restrict_constraint(constraint), ["Label"]), labels
        )

    def remove_all_jobs(self) -> None:
        self.driver.act_on_jobs("remove", self.tag_constraint)
        self.wait_until_drained()

    def wait_until_drained(self) -> None:
        """Wait until no tagged job is queued.

        Fail if the first job is unchanged for _STALL_TIMEOUT_SECONDS.
        """
        start = last_progress_time = time.monotonic()
        previous_head: list[str] = []
        while head := list(self.driver.query_jobs(self.tag_constraint, ["GlobalJobId"], limit=1)):
            now = time.monotonic()
            if head != previous_head:
                previous_head, last_progress_time = head, now
            elif now - last_progress_time > _STALL_TIMEOUT_SECONDS:
                raise BenchError(
                    f"job {previous_head[0]} has not left the queue in {_STALL_TIMEOUT_SECONDS} s"
                )
            time.sleep(min(0.25, (now - start) / 10))

    @contextmanager
    def ensure_cleanup(self) -> Iterator[None]:
        """Remove the trial's jobs when the block exits, for any reason."""
        try:
            yield
        finally:
            with interrupts.defer_signals():
                self._remove_remaining_jobs()

    def _remove_remaining_jobs(self) -> None:
        try:
            # The connection may have been interrupted during a request.
            self.driver.close()
            if list(self.driver.query_jobs(self.restrict_constraint("JobStatus != 3"), ["ProcId"], limit=1)):
                self.driver.act_on_jobs("remove", self.tag_constraint)
            self.wait_until_drained()
        except PyscheddError as error:
            raise BenchError(
                f"{error}\nIf jobs remain: condor_rm -constraint '{self.tag_constraint}'"
            ) from None
        finally:
            self.driver.close()


def check_same_items(label: str, actual: Iterable[str], expected: Iterable[str]) -> None:
    """Raise BenchError unless `actual` and `expected` have the same items, in any order."""
    actual_items, expected_items = sorted(actual), sorted(expected)
    if actual_items != expected_items:
        missing, extra = (
            Counter(expected_items) - Counter(actual_items),
            Counter(actual_items) - Counter(expected_items),
        )
        raise BenchError(
            f"{label}: of {len(expected_items)}, {missing.total()} are missing; {extra.total()} are extra"
        )


def check_count(label: str, actual: int, expected: int) -> None:
    if actual != expected:
        raise BenchError(f"{label}: found {actual}, expected {expected}")


def check_event_count(event_number: str, expected: int, logs: Sequence[str] = ("jobs.log",)) -> None:
    """Check the count of `event_number` in `logs`. HTCondor's logs may lag, so wait while the count grows."""
    prefix, previous_count, deadline = f"{event_number} (".encode(), -1, 0.0
    while (actual := sum(_count_lines(Path(log), prefix) for log in logs)) < expected:
        if actual > previous_count:
            previous_count, deadline = actual, time.monotonic() + _LOG_LAG_SECONDS
        elif time.monotonic() > deadline:
            break
        time.sleep(0.1)
    check_count(f"events {event_number} in the log", actual, expected)


def _count_lines(log: Path, prefix: bytes) -> int:
    if not log.exists():
        return 0
    with log.open("rb") as lines:
        return sum(line.startswith(prefix) for line in lines)
