"""Composes several executors into one."""

from collections.abc import Callable

import trio

from pyschedd.execute.chirp.requests import ChirpHandler
from pyschedd.execute.interface import Assignment, Executor, PeekError
from pyschedd.settings.settings import Settings


class ExecutorRouter(Executor):
    """Starts each run on the first of `executors` that accepts it, and sends later commands there."""

    def __init__(self, *executors: Executor) -> None:
        self._executors = executors

    async def serve(self, *, task_status: trio.TaskStatus[set[int]] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as nursery:
            known_runs: set[int] = set()
            for executor in self._executors:
                known_runs |= await nursery.start(executor.serve)
            task_status.started(known_runs)

    def has_lost_state(self) -> bool:
        return any(executor.has_lost_state() for executor in self._executors)

    def reconfigure(self, settings: Settings) -> None:
        for executor in self._executors:
            executor.reconfigure(settings)

    def set_chirp_handler(self, handler: ChirpHandler) -> None:
        for executor in self._executors:
            executor.set_chirp_handler(handler)

    def accepts_run(self, assignment: Assignment) -> bool:
        return any(executor.accepts_run(assignment) for executor in self._executors)

    def has_run(self, run: int) -> bool:
        return self._find_executor(run) is not None

    def start_run(self, assignment: Assignment) -> None:
        if self._find_executor(assignment.run):
            return
        for executor in self._executors:
            if executor.accepts_run(assignment):
                executor.start_run(assignment)
                return
        raise AssertionError(f"no executor accepts run {assignment.run}")

    def stop_run(self, run: int, signal: str, grace_seconds: float) -> None:
        if executor := self._find_executor(run):
            executor.stop_run(run, signal, grace_seconds)

    def suspend_run(self, run: int) -> None:
        if executor := self._find_executor(run):
            executor.suspend_run(run)

    def resume_run(self, run: int) -> None:
        if executor := self._find_executor(run):
            executor.resume_run(run)

    def revoke_prefetched_runs(self) -> None:
        for executor in self._executors:
            executor.revoke_prefetched_runs()

    def forget_run(self, run: int) -> None:
        if executor := self._find_executor(run):
            executor.forget_run(run)

    async def peek_file(self, run: int, name: str, offset: int, limit: int) -> tuple[int, bytes]:
        if not (executor := self._find_executor(run)):
            raise PeekError("the job is not running")
        return await executor.peek_file(run, name, offset, limit)

    async def prune_spool(self, is_queued: Callable[[int, int], bool]) -> None:
        for executor in self._executors:
            await executor.prune_spool(is_queued)

    async def shut_down(self) -> None:
        for executor in self._executors:
            await executor.shut_down()

    def _find_executor(self, run: int) -> Executor | None:
        for executor in self._executors:
            if executor.has_run(run):
                return executor
        return None
