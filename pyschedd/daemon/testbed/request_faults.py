"""Fault injection for the requests of both front ends."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar

import trio

from pyschedd.common.errors import RefusedError
from pyschedd.daemon.core.clock import Clock
from pyschedd.daemon.core.outbox.outbox_relay import OutboxRelay
from pyschedd.daemon.core.writer import Writer
from pyschedd.queue.transaction import Transaction
from pyschedd_storage.store import Store

# `stage` has no reply to carry a refusal, and the others control the test itself.
_EXEMPT_OPERATIONS = frozenset({"stage", "observe", "fault", "advance", "stop"})

# Each connection has a task of its own. It is "client" or "observer" there, and "" in the daemon's own.
_role = ContextVar("role", default="")


class RequestFaults:
    """The number of upcoming requests that each fault applies to."""

    def __init__(self) -> None:
        self.refusal_count = 0
        self.delay_count = 0
        self.delay_seconds = 0.0
        self.dropped_reply_count = 0
        self.is_down = False

    async def inject_faults(self, operation: str) -> None:
        if operation == "observe" or _role.get() == "observer":
            _role.set("observer")
            return
        _role.set("client")
        if operation in _EXEMPT_OPERATIONS:
            return
        if self.is_down:
            raise trio.BrokenResourceError
        if self.delay_count:
            self.delay_count -= 1
            await trio.sleep(self.delay_seconds)
        if self.refusal_count:
            self.refusal_count -= 1
            raise RefusedError("fault", "the schedd refused the request, as a test told it to")


class FaultInjectingWriter(Writer):
    """Awaits `request_listeners` after a request's transaction, and then may drop the reply."""

    def __init__(self, store: Store, outbox_relay: OutboxRelay, clock: Clock, faults: RequestFaults) -> None:
        super().__init__(store, outbox_relay, clock)
        self.request_listeners: list[Callable[[], Awaitable[None]]] = []
        self._faults = faults

    async def run_transaction[T](self, operation: Callable[[Transaction], T]) -> T:
        def run_and_detect_changes(txn: Transaction) -> tuple[T, bool]:
            initial_counts = len(txn.job_changes), txn.unmaterialized.count_rows()
            return operation(txn), initial_counts != (len(txn.job_changes), txn.unmaterialized.count_rows())

        if not _role.get():
            return await super().run_transaction(operation)
        result, has_changed_jobs = await super().run_transaction(run_and_detect_changes)
        for listener in self.request_listeners:
            await listener()
        if has_changed_jobs and self._faults.dropped_reply_count and _role.get() == "client":
            self._faults.dropped_reply_count -= 1
            raise trio.BrokenResourceError
        return result
