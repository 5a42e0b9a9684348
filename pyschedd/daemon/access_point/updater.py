"""Advertises the schedd to each pool, and calls the pool's negotiator when jobs wait for it."""

import logging
import math
from collections.abc import Sequence
from functools import partial

import trio

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.common.errors import PyscheddError
from pyschedd.daemon.access_point.job_counts import PoolJobCounts
from pyschedd.daemon.access_point.remote_pools import RemotePools
from pyschedd.daemon.frontends.cedar.collector_updates import AdUpdate, CollectorUpdater
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.execute.remote.claim_manager import ClaimManager
from pyschedd.execute.remote.negotiation import NegotiationHandler
from pyschedd.network.addresses import Address
from pyschedd.network.cedar_client import start_command
from pyschedd.network.collector_client import query_collector
from pyschedd.queue.flocking import HOME_POOL
from pyschedd.settings.settings import Settings
from pyschedd_protocol.cedar.constants import RESCHEDULE, UPDATE

logger = logging.getLogger(__name__)

_RESCHEDULE_INTERVAL_SECONDS = 10
_LEVEL_POLL_SECONDS = 0.1


class AccessPointUpdater(CollectorUpdater):
    """Each pool's submitter ads have its own session secret, which identifies its negotiator.

    Other collectors get no secret.
    """

    def __init__(self, schedd: Schedd, port: int, claim_manager: ClaimManager, pools: RemotePools) -> None:
        super().__init__(schedd, port)
        self.match_sessions = claim_manager.match_sessions
        self._claim_manager, self._pools = claim_manager, pools
        self._capabilities: dict[str, str] = {}  # by pool
        self._job_counts: PoolJobCounts | None = None
        # by collector: idle count, next RESCHEDULE time
        self._reschedule_states: dict[str, tuple[int, float]] = {}
        self.restart_updates()

    def restart_updates(self) -> None:
        pools = self._pools
        pools.reconfigure(self._schedd.settings)
        self._poll_seconds = _LEVEL_POLL_SECONDS if len(pools.collectors) > 1 else math.inf
        # If two pools have the same collector, the first has it.
        self._pool_by_collector = {
            str(collector): pool
            for pool, collectors in reversed(pools.collectors.items())
            for collector in collectors
        }
        for pool in pools.collectors.keys() - self._capabilities.keys():
            handler = NegotiationHandler(self._claim_manager, pool, partial(pools.record_negotiation, pool))
            self._capabilities[pool] = handler.capability.text
        super().restart_updates()

    def _list_collectors(self) -> list[Address]:
        groups = (super()._list_collectors(), *self._pools.collectors.values())
        return list({str(collector): collector for group in groups for collector in group}.values())

    def _get_ad_inputs(self, collector: Address) -> object:
        if (pool := self._pool_by_collector.get(str(collector))) is None:
            return self._schedd.jobs
        counts, levels = self._update_offers(), self._pools.levels
        return counts, [submitter for submitter in counts.idle_counts if levels.is_offered(submitter, pool)]

    def _update_offers(self) -> PoolJobCounts:
        """Update the flock levels, and return the current counts."""
        pools, jobs, counts = self._pools, self._schedd.jobs, self._job_counts
        if not counts or counts.jobs is not jobs or counts.config is not pools.flock_config:
            counts = PoolJobCounts(jobs, pools.flock_config, pools.collectors, self._schedd.clock.now())
            self._job_counts = counts
        pools.levels.update_offers(
            pools.flock_config.list_levels(), counts.idle_counts, pools.get_down_pools(), trio.current_time()
        )
        return counts

    async def _build_updates(self, collector: Address) -> list[AdUpdate]:
        all_updates = await super()._build_updates(collector)
        if (pool := self._pool_by_collector.get(str(collector))) is None:
            return all_updates
        counts, updates = self._update_offers(), []
        for command, ad in all_updates:
            if command == UPDATE["submitter"]:
                name = str(ad["Name"])
                ad |= counts.build_submitter_attributes(name, pool, self._pools.levels.is_offered(name, pool))
                ad |= {"Capability": self._capabilities[pool], "SubmitterTag": pool}
                if pool != HOME_POOL and not (ad["IdleJobs"] or ad["RunningJobs"]):
                    continue
            updates.append((command, ad))
        return updates

    async def _send_updates(self, collector: Address, updates: Sequence[AdUpdate]) -> str:
        state = self._pools.get_collector_state(collector)
        state.request_time = trio.current_time()
        try:
            state.update_error = await super()._send_updates(collector, updates)
            if not state.update_error and self._should_reschedule(str(collector), updates):
                error_message = await trio.to_thread.run_sync(
                    partial(_send_reschedule, collector, self._schedd.settings),
                    abandon_on_cancel=True,
                    limiter=self._thread_limiter,
                )
                if error_message not in ("", state.reschedule_error):
                    logger.warning(
                        "jobs wait for the negotiator's next cycle, since it cannot be called: %s",
                        error_message,
                    )
                state.reschedule_error = error_message
        finally:
            state.request_time = math.inf
        return state.update_error

    def _should_reschedule(self, collector: str, updates: Sequence[AdUpdate]) -> bool:
        """Return whether to send RESCHEDULE.

        Each costs a negotiation cycle, which a shrinking queue seldom needs.
        """
        idle_count = sum(count for _, ad in updates if isinstance(count := ad.get("IdleJobs"), int))
        previous_count, due_time = self._reschedule_states.get(collector, (0, 0))
        should_reschedule = collector in self._pool_by_collector and (
            idle_count > previous_count or (idle_count > 0 and trio.current_time() >= due_time)
        )
        self._reschedule_states[collector] = (
            idle_count,
            trio.current_time() + _RESCHEDULE_INTERVAL_SECONDS if should_reschedule else due_time,
        )
        return should_reschedule


def _send_reschedule(collector: Address, settings: Settings) -> str:
    """Send RESCHEDULE to the negotiators of `collector`. Return the error message, or "" on success."""
    try:
        ads = query_collector([collector], "negotiator", None, settings)
        for ad in map(to_lowercase_keys, ads):
            with start_command(Address(str(ad.get("myaddress"))), RESCHEDULE, settings):
                pass
    except PyscheddError as error:
        return str(error)
    return "" if ads else f"{collector} lists no negotiator"
