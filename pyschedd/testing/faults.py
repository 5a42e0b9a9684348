"""Fault injection: `pool.faults`. Each call returns when its effect is in the queue and the logs."""

from __future__ import annotations

from signal import SIGKILL

from pyschedd.cli.fault import parse_signal_number
from pyschedd.client.operations import build_selector
from pyschedd.testing.control_client import ControlClient
from pyschedd.testing.job_ids import Job, Jobs, to_job_id, to_job_ids


class FaultInjector:
    def __init__(self, directory: str) -> None:
        self._directory = directory

    def evict(self, jobs: Jobs) -> None:
        """Evict running `jobs`, as when a machine's owner returns. They are matched again."""
        self._inject_fault("evict", jobs=build_selector(to_job_ids(jobs), None))

    def hold(self, jobs: Jobs, code: int, subcode: int = 0, reason: str = "") -> None:
        """Hold idle or running `jobs`, with `code` as their HoldReasonCode."""
        self._inject_fault(
            "hold", jobs=build_selector(to_job_ids(jobs), None), code=code, subcode=subcode, reason=reason
        )

    def kill(self, jobs: Jobs, signal: int | str = SIGKILL) -> None:
        """Kill running `jobs` with `signal`. Their exit policy then applies."""
        self._inject_fault(
            "kill", jobs=build_selector(to_job_ids(jobs), None), signal=parse_signal_number(signal)
        )

    def exceed_memory(self, jobs: Jobs) -> None:
        """End running `jobs` as out of memory. They are held, unless retry_request_memory applies."""
        self._inject_fault("exceed-memory", jobs=build_selector(to_job_ids(jobs), None))

    def fail_transfer(self, job: Job | None = None, *, input: bool = False) -> None:
        """Fail the next output transfer, or input transfer if `input`, and hold `job`, or any job if it is
        None.
        """
        self._inject_fault("fail-transfer", job=job and to_job_id(job), input=input)

    def fail_url(self, pattern: str) -> None:
        """Until `clear`, hold the jobs that start with a URL that matches the glob `pattern`."""
        self._inject_fault("fail-url", pattern=pattern)

    def lose_machine(self, name: str) -> None:
        """Remove the slots of the machine `name`, which may be a job's RemoteHost. Its jobs become idle."""
        self._inject_fault("lose-machine", machine=name)

    def restore_machine(self, name: str) -> None:
        self._inject_fault("restore-machine", machine=name)

    def refuse(self, count: int = 1) -> None:
        """Make the next `count` requests fail without changing anything."""
        self._inject_fault("refuse", count=count)

    def delay(self, seconds: float, count: int = 1) -> None:
        """Delay each of the next `count` requests by `seconds` of real time."""
        self._inject_fault("delay", seconds=seconds, count=count)

    def drop_reply(self, count: int = 1) -> None:
        """Commit the next `count` requests that change jobs, then close their connections without a reply."""
        self._inject_fault("drop-reply", count=count)

    def down(self) -> None:
        """Make the schedd disconnect all clients, start no jobs and log nothing. Running jobs continue."""
        self._inject_fault("down")

    def up(self) -> None:
        self._inject_fault("up")

    def clear(self) -> None:
        """Cancel all pending faults, and restore the schedd and the machines."""
        self._inject_fault("clear")

    def _inject_fault(self, kind: str, **fields: object) -> None:
        with ControlClient(self._directory) as client:
            client.request("fault", kind=kind, **fields)
