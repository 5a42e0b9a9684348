"""The components that the service layer uses. `pyschedd.daemon.assembly` builds them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from pyschedd.daemon.core.clock import Clock
from pyschedd.daemon.core.dispatch.dispatcher import Dispatcher
from pyschedd.daemon.core.outbox.outbox_relay import OutboxRelay
from pyschedd.daemon.core.writer import Writer
from pyschedd.execute.interface import Executor
from pyschedd.matchmaking.interface import JobMatcher
from pyschedd.matchmaking.matchmaker import Matchmaker
from pyschedd.settings.settings import Settings
from pyschedd_storage.columns import Cell

# The flag says whether to include dynamic slots.
type SlotAdQuery = Callable[[Settings, bool], Awaitable[Iterable[dict[str, Cell]]]]


class FlockDiagnostics(Protocol):
    """What `why` reports about the pools in FLOCK_TO."""

    async def query_slot_ads(self, settings: Settings) -> dict[str, list[dict[str, Cell]]]:
        """Return the slots, except dynamic ones, of each pool that answers."""

    def find_pool_error(self, pool: str) -> str:
        """Return why `pool` cannot be reached, or ""."""

    def describe_offer(self, pool: str, submitter: str) -> str:
        """Return a sentence on whether an idle job of `submitter` is offered to `pool`."""


class TransferQueueStatus(Protocol):
    def build_schedd_attributes(self) -> dict[str, Cell]: ...

    def find_match_limit(self, submitter: str) -> str:
        """Return why no slots are requested for `submitter`, or ""."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Components:
    clock: Clock
    outbox_relay: OutboxRelay
    writer: Writer
    matchmaker: Matchmaker  # of this machine
    job_matcher: JobMatcher  # `matchmaker`, with the remote claims if there are any
    executor: Executor
    dispatcher: Dispatcher
    get_slot_ads: SlotAdQuery
    # Raises ConfigError for settings that these components would reject.
    validate_settings: Callable[[Settings], None]
    flock_diagnostics: FlockDiagnostics | None = None
    transfer_queue: TransferQueueStatus | None = None
    # Only a pool for testing has these. The operations are the native protocol's, by name.
    inject_request_faults: Callable[[str], Awaitable[None]] | None = None
    test_operations: Mapping[str, Callable[..., Awaitable[dict[str, Any] | None]]] = field(
        default_factory=dict
    )
