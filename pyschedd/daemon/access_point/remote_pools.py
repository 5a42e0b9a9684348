"""The configured HTCondor pools: their collectors, whether they answer, and their slots."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import trio

from pyschedd.common.errors import PyscheddError, RefusedError, UsageError
from pyschedd.daemon.access_point.flock_levels import FlockLevels
from pyschedd.daemon.core.components import FlockDiagnostics
from pyschedd.network.addresses import Address, NetworkConfig
from pyschedd.network.collector_client import query_collector
from pyschedd.queue.flocking import HOME_POOL, FlockConfig, uses_remote_pool
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Ad

_ANSWER_TIMEOUT_SECONDS = 1  # A pool that is slower counts as down until it answers.
_QUERY_TIMEOUT_SECONDS = 5


def parse_collectors(settings: Settings) -> dict[str, list[Address]]:
    """Return the collectors of each pool in `settings`. Raises ConfigError."""
    network_config, flock_config = NetworkConfig(settings), FlockConfig(settings)
    collectors: dict[str, list[Address]] = {}
    if uses_remote_pool(settings):
        collectors[HOME_POOL] = network_config.get_remote_collectors(0)
        if not collectors[HOME_POOL]:
            reason = (
                "PYSCHEDD_EXECUTOR = pool needs the pool's central manager in COLLECTOR_HOST, as HOST:PORT"
            )
            raise settings.make_error("PYSCHEDD_EXECUTOR", reason)
    addresses = _parse_addresses(settings, flock_config.knob, flock_config.pools)
    for pool, address in zip(flock_config.pools, addresses, strict=True):
        collectors[pool] = [network_config.apply_default_port(address)]
    if addresses:
        _check_flock_knobs(settings, flock_config.knob, addresses)
    return collectors


def _parse_addresses(settings: Settings, knob: str, entries: list[str]) -> list[Address]:
    try:
        return list(map(Address, entries))
    except UsageError as error:
        raise settings.make_error(knob, f"{knob}: {error}") from None


def _check_flock_knobs(settings: Settings, collector_knob: str, collectors: list[Address]) -> None:
    if settings.get_boolean(knob := "SCHEDDS_ARE_SUBMITTERS_FOR_FLOCKERS"):
        raise settings.make_error(knob, f"{knob} is not supported: each user is a submitter in every pool")
    if settings.get_definition(knob := "FLOCK_NEGOTIATOR_HOSTS"):
        hosts = {
            address.host.lower() for address in _parse_addresses(settings, knob, settings.get_list(knob))
        }
        if hosts and hosts != {address.host.lower() for address in collectors}:
            reason = (
                f"{knob} is not supported with other hosts than those of {collector_knob}: "
                "each collector says where its negotiator is, so remove the knob"
            )
            raise settings.make_error(knob, reason)


async def query_home_slot_ads(settings: Settings, includes_dynamic_slots: bool) -> list[Ad]:
    try:
        return await _query_slot_ads(parse_collectors(settings)[HOME_POOL], settings, includes_dynamic_slots)
    except PyscheddError as error:
        raise RefusedError("invalid", f"cannot ask the pool for its machines: {error}") from None


async def _query_slot_ads(
    collectors: list[Address], settings: Settings, includes_dynamic_slots: bool
) -> list[Ad]:
    constraint = None if includes_dynamic_slots else "DynamicSlot =!= true"
    query = partial(query_collector, collectors, "slot", constraint, settings)
    # An abandoned thread must not count against the default limiter.
    return await trio.to_thread.run_sync(query, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))


@dataclass(slots=True)
class CollectorState:
    """Each error is that of the last attempt, or ""."""

    request_time: float = math.inf  # when the unanswered request, if any, was sent
    update_error: str = ""
    reschedule_error: str = ""

    def get_error(self) -> str:
        is_late = trio.current_time() - self.request_time > _ANSWER_TIMEOUT_SECONDS
        return self.update_error or ("it does not answer" if is_late else "")


class RemotePools(FlockDiagnostics):
    """`address` is where the pools' daemons reach this schedd. Methods run in trio's thread."""

    def __init__(self, settings: Settings, address: str) -> None:
        self.levels = FlockLevels()
        self._address = address
        self._collector_states: defaultdict[str, CollectorState] = defaultdict(CollectorState)
        self._negotiating_pools: set[str] = set()
        self._query_errors: dict[str, str] = {}
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self.flock_config, self.collectors = FlockConfig(settings), parse_collectors(settings)

    def get_collectors(self, pool: str) -> list[Address] | None:
        return self.collectors.get(pool)

    def get_collector_state(self, collector: Address) -> CollectorState:
        return self._collector_states[str(collector)]

    def record_negotiation(self, pool: str, submitter: str) -> None:
        self._negotiating_pools.add(pool)
        self.levels.record_negotiation(submitter, pool, trio.current_time())

    def get_down_pools(self) -> set[str]:
        """Return the pools from which no negotiation can be expected soon."""
        return {
            pool
            for pool, collectors in self.collectors.items()
            if all(
                state.get_error() or state.reschedule_error
                for state in map(self.get_collector_state, collectors)
            )
        }

    async def query_slot_ads(self, settings: Settings) -> dict[str, list[Ad]]:
        ads_by_pool: dict[str, list[Ad]] = {}

        async def query_pool(pool: str) -> None:
            try:
                with trio.fail_after(_QUERY_TIMEOUT_SECONDS):
                    ads_by_pool[pool] = await _query_slot_ads(
                        self.collectors[pool], settings, includes_dynamic_slots=False
                    )
                self._query_errors.pop(pool, None)
            except (PyscheddError, trio.TooSlowError) as error:
                self._query_errors[pool] = str(error) or "it does not answer"

        async with trio.open_nursery() as nursery:
            for pool in self.flock_config.pools:
                if not self.get_collector_state(self.collectors[pool][0]).get_error():
                    nursery.start_soon(query_pool, pool)
        return ads_by_pool

    def find_pool_error(self, pool: str) -> str:
        state = self.get_collector_state(self.collectors[pool][0]) if pool in self.collectors else None
        return (state and state.get_error()) or self._query_errors.get(pool, "")

    def describe_offer(self, pool: str, submitter: str) -> str:
        if not self.levels.is_offered(submitter, pool):
            return "The job is not offered to it yet: earlier pools and this machine are tried first."
        if pool not in self._negotiating_pools:
            return f"The job is offered to it, but its negotiator has not connected to {self._address} yet."
        return "The job is offered to its negotiator."
