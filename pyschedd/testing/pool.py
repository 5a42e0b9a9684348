"""A private pool for a test."""

from __future__ import annotations

import os
import shutil
import signal
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from datetime import timedelta
from typing import Any, Self

from pyschedd.client.blocking import Client
from pyschedd.client.conversion import Expr, to_cell
from pyschedd.client.operations import Submitted
from pyschedd.common.errors import RefusedError, UsageError
from pyschedd.common.pool_directory import PoolDirectory, format_knob_definition
from pyschedd.testing import environment, job_queries, wait
from pyschedd.testing.control_client import ControlClient
from pyschedd.testing.daemon_process import DaemonProcess
from pyschedd.testing.faults import FaultInjector
from pyschedd.testing.job_ids import Job, Jobs, to_job_id
from pyschedd.testing.job_queries import Ad, Event

# A test should behave the same on a laptop and on a CI runner.
_DEFAULT_KNOBS = {"PYSCHEDD_TESTING": True, "NUM_CPUS": 4, "MEMORY": 16384, "STARTD_DETECT_GPUS": False}
_DEFAULT_TIMEOUT_SECONDS = 30


class Pool:
    """`with Pool() as pool:` starts a pool, and configures the environment to use it until the block ends.

    `config` has knobs. With `simulated` no job starts a process, and with `manual_clock` time advances only
    through `advance`. `keep_path` leaves PATH unchanged, for HTCondor's own commands. A pool is thread-safe,
    and its methods are exempt from injected faults.
    """

    def __init__(
        self,
        config: Mapping[str, object] = {},
        *,
        simulated: bool = False,
        manual_clock: bool = False,
        keep_path: bool = False,
    ) -> None:
        modes = {"PYSCHEDD_EXECUTOR": "simulated" if simulated else "local"}
        modes["PYSCHEDD_CLOCK"] = "manual" if manual_clock else "real"
        self._knobs = {**_DEFAULT_KNOBS, **modes, **config}
        self._keeps_path = keep_path
        self._rule_count = 0
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        self.start()
        self._exit_stack.enter_context(self.activated())
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> Self:
        """Start the daemon, without changing the environment."""
        with ExitStack() as exit_stack:
            self.folder = tempfile.mkdtemp(prefix="pyschedd-")
            exit_stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self._pool_directory = PoolDirectory(self.folder)
            self._start_daemon(self._knobs)
            exit_stack.callback(lambda: self._daemon.stop())
            self.client = exit_stack.enter_context(Client(self.folder))  # subject to injected faults
            self.faults = FaultInjector(self.folder)
            self._exit_stack = exit_stack.pop_all()
        return self

    def stop(self) -> None:
        """Kill the jobs, stop the daemon and remove the pool's directory."""
        self._exit_stack.close()

    def restart(self) -> None:
        """Kill the daemon to simulate a crash, and start a new one. Running jobs continue."""
        os.kill(self._send_request("identify")["pid"], signal.SIGKILL)
        self._daemon.stop()
        self._start_daemon({})
        environment.reload_bindings()

    @property
    def environment(self) -> dict[str, str]:
        """The environment variables that select this pool."""
        return self._pool_directory.build_environment(os.environ, self._keeps_path)

    def activated(self) -> AbstractContextManager[None]:
        """Return a context manager in which child processes and an imported `htcondor2` use this pool."""
        return environment.use_pool_environment(self.environment)

    # Setup

    def configure(self, **knobs: object) -> None:
        """Set `knobs`, as condor_reconfig would. If one is rejected, none is applied."""
        size = os.path.getsize(self._pool_directory.config_path)
        self._append_knobs(knobs)
        try:
            self._send_request("reconfig")
        except RefusedError:
            os.truncate(self._pool_directory.config_path, size)
            raise
        self._send_request("observe", settle=True)
        environment.reload_bindings()

    def simulate(
        self,
        constraint: str = "true",
        *,
        duration: float | timedelta | str | None = None,
        exit_code: int | str | None = None,
        signal: int | str | None = None,
        memory: float | str | None = None,
        stdout: str | None = None,
        stderr: str | None = None,
        files: Mapping[str, str] | None = None,
        fail_url: str | None = None,
    ) -> None:
        """Define the behaviour of jobs that match `constraint`, from their next start. Later rules override.

        `duration` is in seconds and `memory` in MiB. For a numeric argument, a string is an expression over
        the job; for text or a file name, an `Expr` is. `fail_url` is a glob pattern for URLs that fail.
        """
        seconds = _to_seconds(duration)
        numbers = {"Duration": seconds, "ExitCode": exit_code, "Signal": signal, "Memory": memory}
        rule: dict[str, object] = {k: Expr(v) if isinstance(v, str) else v for k, v in numbers.items()}
        rule |= {"Where": Expr(constraint), "FailUrl": fail_url}
        rule |= {"Stdout": stdout, "Stderr": stderr, "Files": None if files is None else [*files.items()]}
        self._rule_count += 1
        self.configure(**{f"PYSCHEDD_SIMULATE_RULE{self._rule_count}": _format_record_knob(rule)})

    def add_machines(self, name: str, count: int = 1, **attributes: object) -> None:
        """Replace the real machine with simulated ones: `name`, or `name1` and so on if `count` exceeds 1.

        Cpus, Memory, Disk, GPUs and a dictionary of other Resources are partitioned among jobs.
        """
        self.configure(**{f"PYSCHEDD_MACHINE_{name}": _format_record_knob({"Count": count, **attributes})})

    def submit(
        self,
        description: str | os.PathLike[str] | Mapping[str, object],
        count: int | None = None,
        items: Iterable[Mapping[str, object] | str] | None = None,
    ) -> Submitted:
        with ControlClient(self.folder) as client:
            return client.submit(description, count, items)

    # Time

    @property
    def now(self) -> float:
        return float(self._send_request("observe")["time"])

    def advance(
        self, seconds: float | timedelta = 0, *, minutes: float = 0, hours: float = 0, days: float = 0
    ) -> None:
        """Advance a manual clock, running everything that becomes due in order."""
        self._send_request(
            "advance", seconds=_to_seconds(seconds) + 60 * (minutes + 60 * (hours + 24 * days))
        )

    def wait_for(
        self, jobs: Jobs = None, status: str | int = "done", *, timeout: float = _DEFAULT_TIMEOUT_SECONDS
    ) -> list[Ad]:
        """Wait until each job is idle, running, suspended, held, completed, removed or done (the last two).

        Return their ads, or raise WaitError with the reason. If `jobs` is None, wait for the entire queue.
        """
        return wait.wait_for_status(self.folder, jobs, status, timeout)

    def wait_until(
        self, jobs: Jobs, expression: str, *, timeout: float = _DEFAULT_TIMEOUT_SECONDS
    ) -> list[Ad]:
        """Like `wait_for`, but wait until `expression` is true for each job."""
        return wait.wait_for_condition(self.folder, jobs, expression, f"meet {expression}", timeout)

    def wait_for_submission(
        self, count: int = 1, *, constraint: str | None = None, timeout: float = _DEFAULT_TIMEOUT_SECONDS
    ) -> list[Ad]:
        """Wait until `count` jobs have been submitted in total, and return their ads."""
        return wait.wait_for_submission(self.folder, count, constraint, timeout)

    # Inspection

    def jobs(
        self, jobs: Jobs = None, *, constraint: str | None = None, attributes: Sequence[str] = ()
    ) -> list[Ad]:
        """Return the submitted jobs from the queue and the history, in id order.

        `attributes` are evaluated.
        """
        with ControlClient(self.folder) as client:
            return job_queries.query_queue_and_history(client, jobs, constraint, attributes)

    def job(self, job: Job, attributes: Sequence[str] = ()) -> Ad:
        if len(ads := self.jobs(job, attributes=attributes)) != 1:
            raise UsageError(f"{to_job_id(job)} names {len(ads)} jobs, not one")
        return ads[0]

    def status(self, job: Job) -> str:
        """Return the status name of `job`, as `wait_for` accepts it."""
        return job_queries.get_status_name(self.job(job, ["JobStatus"]))

    def events(self, jobs: Jobs = None) -> list[Event]:
        """Return the events in the logs of `jobs`, in order. A job without a `log` has none."""
        self._send_request("observe", settle=True)
        return job_queries.read_job_events(self.jobs(jobs, attributes=["Iwd", "UserLog"]))

    def report(self) -> str:
        """Describe the state of the pool, for a failed test."""
        with ControlClient(self.folder) as client:
            return job_queries.build_failure_report(client, self._pool_directory.log_path)

    def clear(self) -> None:
        """Clear all faults, and remove all jobs."""
        self.faults.clear()
        with ControlClient(self.folder) as client:
            client.vacate(constraint="true", fast=True)
            client.remove(constraint="true")
            client.remove(constraint="true", force=True)

    def _start_daemon(self, knobs: Mapping[str, object]) -> None:
        with open(self._pool_directory.lock_and_prepare()) as lock:
            self._append_knobs(knobs)
            self._daemon = DaemonProcess(self._pool_directory, lock.fileno())

    def _append_knobs(self, knobs: Mapping[str, object]) -> None:
        with open(self._pool_directory.config_path, "a", encoding="utf-8", errors="surrogateescape") as file:
            file.write("".join(format_knob_definition(f"{name}={value}") for name, value in knobs.items()))

    def _send_request(self, op: str, **fields: object) -> dict[str, Any]:
        with ControlClient(self.folder) as client:
            return client.request(op, **fields)


def _to_seconds[T](duration: T | timedelta) -> T | float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def _format_record_knob(fields: Mapping[str, object]) -> str:
    """Format `fields` as a ClassAd record, escaping $ so that the configuration parser expands no macros."""
    cell = to_cell({name: value for name, value in fields.items() if value is not None})
    assert isinstance(cell, bytes)
    return os.fsdecode(cell).replace("$", "$(DOLLAR)")
