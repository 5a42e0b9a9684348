"""Keeps requests from changing a job that the executor may start at any moment."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial

from pyschedd.common.errors import PyscheddError
from pyschedd.daemon.core.burst import RequestSource
from pyschedd.daemon.core.commit import WriteRequest
from pyschedd.daemon.core.writer import Writer
from pyschedd.queue import prefetch
from pyschedd.queue.transaction import Transaction


class _PrefetchConflictError(PyscheddError):
    """A transaction has changed a prefetched job."""


class PrefetchGuardedWriter(Writer):
    """Rolls back a request that changes a prefetched job, and repeats it inside `suspend_prefetch`.

    The request then finds each job either running or plainly idle.
    """

    suspend_prefetch: Callable[[], AbstractAsyncContextManager[None]]

    async def _submit_request[T](self, request: WriteRequest[T]) -> T:
        if request.may_change_prefetched_jobs:
            return await super()._submit_request(request)
        operation = request.operation
        request.operation = partial(_run_guarded, operation)
        with suppress(_PrefetchConflictError):
            return await super()._submit_request(request)
        request.operation, request.error, request.completion_event = operation, None, None
        async with self.suspend_prefetch():
            return await super()._submit_request(request)

    async def run_burst[T](self, source: RequestSource[T]) -> WriteRequest[T] | None:
        """A burst's requests are not guarded. No job is prefetched during one, since a cycle ends it."""
        return None if prefetch.has_chains(self.snapshot.records) else await super().run_burst(source)


def _run_guarded[T](operation: Callable[[Transaction], T], txn: Transaction) -> T:
    change_count = len(txn.job_changes)
    result = operation(txn)
    if prefetch.has_chains(txn.draft.records) and prefetch.has_prefetched_jobs(
        txn.job_changes[change_count:]
    ):
        raise _PrefetchConflictError
    return result
