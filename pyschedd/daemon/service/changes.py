"""Changes of the queue that the service has prepared, and that a front end commits singly or in a burst."""

from collections.abc import Callable

from pyschedd.daemon.core.burst import RequestSource
from pyschedd.daemon.core.commit import WriteRequest
from pyschedd.daemon.service.schedd import Schedd

__all__ = ["WriteRequest", "commit_change", "convert_result", "serve_burst"]


def convert_result[T, U](change: WriteRequest[T], convert: Callable[[T], U]) -> WriteRequest[U]:
    """Return `change` with `convert` applied to its result."""
    return WriteRequest(lambda txn: convert(change.operation(txn)))


async def commit_change[T](schedd: Schedd, change: WriteRequest[T]) -> T:
    return await schedd.writer.run_transaction(change.operation)


async def serve_burst[T](schedd: Schedd, source: RequestSource[T]) -> WriteRequest[T] | None:
    """Commit the changes of `source` in a thread. Return the last if it is complete but unanswered."""
    return await schedd.writer.run_burst(source)
