"""Limits the number of simultaneous file transfers, and shares them fairly between users.

Inputs (uploads) and outputs (downloads) are limited separately. As in HTCondor, a small sandbox never waits
for large ones. Small sandboxes have a queue of their own with the same limit, so that a burst of them cannot
use up the daemon's memory and descriptors either.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from itertools import chain

import trio

from pyschedd.classad.cells import cell_from_text
from pyschedd.execute.job_ad import JobAd
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Ad

_REPORT_DELAY_SECONDS = 1  # A shorter wait is not worth an event.
_KEEPALIVE_SECONDS = 60  # A starter waits at least 300 seconds for each message.


class _FairQueue:
    """Starts the oldest transfer of the user with the fewest active ones. Ties go round-robin."""

    def __init__(self) -> None:
        self.max_active_count = self.max_age_seconds = math.inf
        self._start_times: dict[TransferTicket, float] = {}  # of the active transfers, oldest first
        self._active_counts: Counter[str] = Counter()
        # by user, the least recently served first
        self._waiting_tickets: dict[str, OrderedDict[TransferTicket, None]] = {}

    def iter_tickets(self) -> Iterator[TransferTicket]:
        return chain(self._start_times, *self._waiting_tickets.values())

    def add_ticket(self, ticket: TransferTicket) -> None:
        self._waiting_tickets.setdefault(ticket.user, OrderedDict())[ticket] = None
        self.start_transfers()

    def remove_ticket(self, ticket: TransferTicket) -> None:
        if ticket in self._start_times:
            self._remove_active_ticket(ticket)
        elif ticket in (tickets := self._waiting_tickets.get(ticket.user, OrderedDict())):
            del tickets[ticket]
            if not tickets:
                del self._waiting_tickets[ticket.user]
        self.start_transfers()

    def start_transfers(self) -> None:
        while self._waiting_tickets:
            if len(self._start_times) >= self.max_active_count:
                oldest, start_time = next(iter(self._start_times.items()))
                if trio.current_time() - start_time <= self.max_age_seconds:
                    return
                self._remove_active_ticket(oldest)  # It may be stalled. It goes on, but no longer counts.
                continue
            user = min(self._waiting_tickets, key=self._active_counts.__getitem__)
            tickets = self._waiting_tickets.pop(user)
            ticket, _ = tickets.popitem(last=False)
            if tickets:
                self._waiting_tickets[user] = tickets
            self._start_times[ticket] = trio.current_time()
            self._active_counts[user] += 1
            ticket.granted_event.set()

    def _remove_active_ticket(self, ticket: TransferTicket) -> None:
        del self._start_times[ticket]
        self._active_counts[ticket.user] -= 1
        if not self._active_counts[ticket.user]:
            del self._active_counts[ticket.user]


class TransferQueue:
    """The transfer queues of an access point."""

    def __init__(self) -> None:
        # by (is_output, is_small)
        self._queues = {(output, small): _FairQueue() for output in (False, True) for small in (False, True)}

    def reconfigure(self, settings: Settings) -> None:
        self.max_small_bytes = settings.get_integer("BYTES_REQUIRED_TO_QUEUE_FOR_TRANSFER")
        self._max_submitter_uploads = _get_limit(settings, "MAX_CONCURRENT_UPLOADS_PER_USER")
        if not settings.get_boolean("SCHEDD_ENABLE_PER_USER_MATCH_LIMITS"):
            self._max_submitter_uploads = math.inf
        self._user_expression = settings.get_parsed("TRANSFER_QUEUE_USER_EXPR", cell_from_text)
        for (is_output, _), queue in self._queues.items():
            limit_knob = "MAX_CONCURRENT_DOWNLOADS" if is_output else "MAX_CONCURRENT_UPLOADS"
            queue.max_active_count = _get_limit(settings, limit_knob)
            queue.max_age_seconds = _get_limit(settings, "MAX_TRANSFER_QUEUE_AGE")
            queue.start_transfers()

    def get_user(self, job: JobAd) -> str:
        """Return the name under which `job` shares the queues, from TRANSFER_QUEUE_USER_EXPR."""
        return user if isinstance(user := job.evaluate_cell(self._user_expression), str) else ""

    def create_ticket(
        self,
        job: JobAd,
        submitter: str,
        is_output: bool,
        on_queued: Callable[[], None],
        on_started: Callable[[int | None], None],
    ) -> TransferTicket:
        return TransferTicket(self, self.get_user(job), submitter, is_output, on_queued, on_started)

    def find_match_limit(self, submitter: str) -> str:
        """Return why `submitter` should get no more slots, which would only wait for their inputs, or ""."""
        count = sum(ticket.submitter == submitter for ticket in self._queues[False, False].iter_tickets())
        if count < self._max_submitter_uploads:
            return ""
        return (
            "the submitter's large input transfers have reached "
            f"MAX_CONCURRENT_UPLOADS_PER_USER ({self._max_submitter_uploads})"
        )

    def build_schedd_attributes(self) -> Ad:
        """Return HTCondor's TransferQueue* statistics, for small and large transfers together."""
        attributes: Ad = {}
        for is_output, direction in ((False, "Upload"), (True, "Download")):
            queues = [self._queues[is_output, is_small] for is_small in (False, True)]
            tickets = [ticket for queue in queues for ticket in queue.iter_tickets()]
            wait_seconds = [
                trio.current_time() - ticket.entry_time for ticket in tickets if ticket.is_waiting
            ]
            limit = queues[0].max_active_count
            attributes |= {
                f"TransferQueueMax{direction}ing": 0 if limit == math.inf else limit,
                f"TransferQueueNum{direction}ing": len(tickets) - len(wait_seconds),
                f"TransferQueueNumWaitingTo{direction}": len(wait_seconds),
                f"TransferQueue{direction}WaitTime": int(max(wait_seconds, default=0)),
            }
        return attributes

    def get_queue(self, is_output: bool, is_small: bool) -> _FairQueue:
        return self._queues[is_output, is_small]


def _get_limit(settings: Settings, knob: str) -> float:
    return limit if (limit := settings.get_integer(knob)) > 0 else math.inf


class TransferTicket:
    """One transfer's position in `transfer_queue`.

    `on_queued` is called if the wait is long. `on_started` then receives its seconds, and otherwise None.
    """

    def __init__(
        self,
        transfer_queue: TransferQueue,
        user: str,
        submitter: str,
        is_output: bool,
        on_queued: Callable[[], None],
        on_started: Callable[[int | None], None],
    ) -> None:
        self.user, self.granted_event, self.is_small = user, trio.Event(), False
        self.submitter, self.entry_time = submitter, trio.current_time()
        self._transfer_queue, self._is_output = transfer_queue, is_output
        self._on_queued, self._on_started = on_queued, on_started
        self._queue: _FairQueue | None = None

    @property
    def has_entered_queue(self) -> bool:
        return self._queue is not None

    @property
    def is_waiting(self) -> bool:
        return self.has_entered_queue and not self.granted_event.is_set()

    async def acquire(self, sandbox_bytes: int, send_keepalive: Callable[[], Awaitable[None]]) -> None:
        """Wait until a transfer of `sandbox_bytes` may start, and call `send_keepalive` meanwhile."""
        self.is_small = sandbox_bytes <= self._transfer_queue.max_small_bytes
        queue = self._queue = self._transfer_queue.get_queue(self._is_output, self.is_small)
        queue.add_ticket(self)
        if await self._wait_for_grant(_REPORT_DELAY_SECONDS):
            self._on_started(None)
            return
        self._on_queued()
        while not await self._wait_for_grant(min(_KEEPALIVE_SECONDS, queue.max_age_seconds)):
            await send_keepalive()
            queue.start_transfers()
        self._on_started(round(trio.current_time() - self.entry_time))

    def release(self) -> None:
        """Leave the queue, whether waiting or active. It may be called repeatedly."""
        if self._queue:
            self._queue.remove_ticket(self)

    async def _wait_for_grant(self, timeout_seconds: float) -> bool:
        if self.is_waiting:
            with trio.move_on_after(timeout_seconds):
                await self.granted_event.wait()
        return not self.is_waiting
