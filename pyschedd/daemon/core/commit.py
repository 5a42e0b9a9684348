"""A request to the writer, and the commit of a batch of requests."""

from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any

import trio

from pyschedd.common.errors import PyscheddError
from pyschedd.common.threads import ThreadCall
from pyschedd.daemon.core.outbox.early_write import EarlyWrite
from pyschedd.daemon.core.outbox.outbox_relay import DeliveryFuture
from pyschedd.queue.transaction import Transaction


@dataclass(slots=True)
class WriteRequest[T]:
    operation: Callable[[Transaction], T]
    awaits_logs: bool = True
    may_change_prefetched_jobs: bool = False
    context: Context = field(default_factory=copy_context)  # It carries the caller's CPU budget.
    completion_event: trio.Event | None = None  # None unless a task waits for the commit
    result: Any = None
    error: PyscheddError | None = None
    has_events: bool = False
    delivery_future: DeliveryFuture | None = None

    def get_result(self) -> T:
        """Return the result of the committed operation, or raise its error."""
        if self.error:
            raise self.error
        return self.result  # type: ignore[no-any-return]


@dataclass(slots=True)
class Commit:
    """The commit of `batch`. The thread of `call` syncs it, and then does the `early_write`."""

    batch: list[WriteRequest[Any]]
    early_write: EarlyWrite | None
    txn: Transaction | None = None  # None until it is on disk, and if it failed
    call: ThreadCall[None] = field(init=False)

    def is_writing_log(self) -> bool:
        """Return whether the early write has started, which may block. If it has not, cancel it."""
        return bool(self.early_write and not self.early_write.try_cancel())

    def wait_briefly(self) -> bool:
        """Block briefly, and return whether the commit has finished. Its log may still be blocked."""
        return self.call.wait_briefly() or self.is_writing_log()

    async def wait_until_done(self) -> None:
        if not self.is_writing_log():
            with trio.CancelScope(shield=True):  # The store must not be closed under a commit.
                await self.call.wait_until_done()
