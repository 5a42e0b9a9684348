"""The schedd, which connects the daemon's components.

Every front end translates requests into calls on it.
"""

import logging
from collections.abc import Callable, Iterable, Mapping

import trio

from pyschedd.common.errors import RefusedError
from pyschedd.daemon.core.cluster_ids import ClusterIdAllocator
from pyschedd.daemon.core.components import Components
from pyschedd.daemon.core.history_exporter import HistoryExporter
from pyschedd.daemon.core.kill_policy import KillPolicy
from pyschedd.daemon.core.watchers import WatcherRegistry
from pyschedd.daemon.service import config_overrides
from pyschedd.daemon.service.authorization import Peer, load_policy
from pyschedd.daemon.service.checkpoint_destinations import CheckpointCleaner
from pyschedd.daemon.service.daemon_ads import DaemonAdBuilder, precompute_job_counts
from pyschedd.daemon.service.peer_ads import PeerAdCache
from pyschedd.daemon.service.startup_knobs import StartupKnobs
from pyschedd.daemon.service.statistics import DaemonStatistics
from pyschedd.daemon.service.user_access import UserAccess
from pyschedd.matchmaking.matchmaker import Matchmaker
from pyschedd.network.addresses import NetworkConfig
from pyschedd.queue.access import Caller
from pyschedd.queue.config import QueueConfig, get_max_history_bytes
from pyschedd.queue.schema import encode_job_key
from pyschedd.queue.transaction import Transaction
from pyschedd.settings.errors import ConfigError
from pyschedd.settings.loader import load
from pyschedd.settings.settings import Settings
from pyschedd.settings.validation import collect_findings, validate_settings
from pyschedd_storage.columns import Cell
from pyschedd_storage.store import Snapshot, Store
from pyschedd_storage.table import Table

logger = logging.getLogger(__name__)

_MIN_PRUNE_INTERVAL_SECONDS = 1
_MAX_PRUNE_INTERVAL_SECONDS = 600
_PRUNE_IDLE_FACTOR = 100  # With many checkpoints, pruning takes about 1% of the time.
_STARTUP_SECONDS = 1


def read_settings(
    environ: Mapping[str, str],
    runtime: config_overrides.Statements | None = None,
    persistent_changes: config_overrides.Statements | None = None,
) -> Settings:
    settings = load(environ, "SCHEDD")
    config_overrides.apply_overrides(settings, runtime or {}, persistent_changes or {})
    validate_settings(settings)
    KillPolicy(settings), NetworkConfig(settings), load_policy(settings)
    return settings


class Schedd:
    def __init__(
        self,
        settings: Settings,
        environ: Mapping[str, str],
        store: Store,
        address: str,
        components: Components,
    ) -> None:
        self.components = components
        self.clock, self.matchmaker, self.executor = (
            components.clock,
            components.matchmaker,
            components.executor,
        )
        self.writer, self.dispatcher, self._outbox_relay = (
            components.writer,
            components.dispatcher,
            components.outbox_relay,
        )
        self.store = store
        self.cluster_ids = ClusterIdAllocator(self.writer)
        self.start_time = self.clock.now()
        self.address = address
        self.stop_requested = trio.Event()
        self.peaceful_stop_requested = trio.Event()
        self.grace_seconds = 0.0  # for running jobs, once a stop is requested
        self.keeps_jobs = False
        self._graceful_stop_scope = trio.CancelScope()
        self.watchers = WatcherRegistry(self.writer.stop_burst)
        self._history_exporter = HistoryExporter(store, self.writer, self.clock)
        self._statistics = DaemonStatistics(store, self.writer, self.clock)
        self.peer_ads = PeerAdCache(self.clock.get_offset)
        self.user_access = UserAccess(settings)
        self.checkpoint_cleaner = CheckpointCleaner(lambda: self.settings)
        self.reconfigure_callbacks: list[Callable[[], None]] = [self._log_findings]
        self._environ = environ
        self._startup_knobs = StartupKnobs(settings, can_flock=components.flock_diagnostics is not None)
        self._runtime_statements: config_overrides.Statements = {}  # from condor_config_val -rset
        self._override_lock = trio.Lock()
        self.writer.commit_listeners.append(self.watchers.on_commit)
        self._apply_settings(settings, QueueConfig(settings), DaemonAdBuilder(settings))

    @property
    def snapshot(self) -> Snapshot:
        """The last committed state of the queue and the history. Any thread may read it."""
        return self.writer.snapshot

    @property
    def jobs(self) -> Table:
        """The queue of `snapshot`."""
        return self.writer.jobs

    def add_commit_listener(self, listener: Callable[[], None]) -> None:
        """Call `listener` after each commit."""
        self.writer.commit_listeners.append(lambda txn: listener())

    def request_cycle(self) -> None:
        self.dispatcher.request_cycle()

    def retry_logs(self, caller: Caller, names: set[str]) -> dict[str, str]:
        """Retry the failed event logs of `caller` that `names` selects, and return their errors by path."""
        return self._outbox_relay.retry_logs(None if caller.is_super else caller.name, names)

    async def request_restart(self, fast: bool) -> None:
        """Stop for a restart. Jobs keep running, unless `fast`."""
        await self.reconfigure()  # With an invalid configuration, the restart would fail.
        if fast:
            await self.dispatcher.end_all_runs(0)
        self.request_stop(keep_jobs=True)

    async def start_tasks(self, nursery: trio.Nursery) -> None:
        """Start the background tasks in `nursery`. Return once the previous daemon's state is recovered."""
        self.dispatcher.set_checkpoint_failure_listener(self.checkpoint_cleaner.request_scan)
        await nursery.start(self._outbox_relay.serve)
        await nursery.start(self.writer.serve)
        await nursery.start(self.dispatcher.serve, await nursery.start(self.executor.serve))
        await self._history_exporter.save_state()
        nursery.start_soon(self._history_exporter.serve)
        nursery.start_soon(self._statistics.sample_periodically)
        nursery.start_soon(self._prune_checkpoints_periodically)
        nursery.start_soon(self._log_findings_later)
        nursery.start_soon(self._stop_peacefully_on_request)

    async def request_peaceful_stop(self) -> None:
        """Request a shutdown once the running jobs have ended. After this returns, no job starts."""
        await self.dispatcher.stop_matching()
        self.peaceful_stop_requested.set()

    async def change_matchmaking(self, operation: Callable[[Transaction], None]) -> None:
        """Commit `operation`, which changes what may start. Prefetched runs are revoked first."""
        async with self.dispatcher.suspend_prefetch():
            await self.writer.run_transaction(operation)

    async def _stop_peacefully_on_request(self) -> None:
        await self.peaceful_stop_requested.wait()
        logger.info("starting no more jobs, and stopping once the running ones have ended")
        await self.dispatcher.wait_for_jobs_to_end()
        self.request_stop()

    def request_stop(self, fast: bool = False, keep_jobs: bool = False) -> None:
        """Request a shutdown. With `keep_jobs`, jobs keep running under the runner, for the next daemon to
        adopt.

        Once a stop is ending the jobs, a later request has no effect unless it is `fast`.
        """
        if self.stop_requested.is_set() and not self.keeps_jobs:
            if fast:
                self._graceful_stop_scope.cancel()
            return
        self.keeps_jobs = keep_jobs
        self.grace_seconds = 0 if fast else self.settings.get_real("SHUTDOWN_GRACEFUL_TIMEOUT")
        self.stop_requested.set()

    async def shut_down(self) -> None:
        await self.dispatcher.save_usage_now()
        await self._history_exporter.shut_down()
        await self.writer.drain_outbox()

    async def end_jobs(self) -> None:
        """End all runs within `grace_seconds`, or immediately when a fast stop is requested."""
        try:
            with self._graceful_stop_scope:
                await self.dispatcher.end_all_runs(self.grace_seconds)
            if self._graceful_stop_scope.cancelled_caught:
                await self.dispatcher.end_all_runs(0)
        except RefusedError as error:
            logger.error("jobs are killed without notice, and will be idle at the next start: %s", error)
        await self.executor.shut_down()

    def get_caller(self, uid: int) -> Caller:
        return self.user_access.get_caller_by_uid(uid)

    async def inject_request_faults(self, operation: str = "") -> None:
        """Apply a test's injected faults to `operation`.

        Front ends call this before each request, in its task.
        """
        if self.components.inject_request_faults:
            await self.components.inject_request_faults(operation)

    async def reconfigure(self) -> list[str]:
        """Reload the configuration, and return warnings. If any of it is invalid, none of it applies."""
        try:
            settings = await trio.to_thread.run_sync(read_settings, self._environ, self._runtime_statements)
            queue_config, ad_builder = QueueConfig(settings), DaemonAdBuilder(settings)
            self.components.validate_settings(settings)
            await self.change_matchmaking(
                lambda txn: self.components.job_matcher.reconfigure(settings, txn.now)
            )
        except ConfigError as error:
            logger.error("the previous configuration remains in effect: %s", error)
            raise RefusedError("config", str(error)) from None
        self._outbox_relay.reconfigure(settings)
        self.executor.reconfigure(settings)
        self._apply_settings(settings, queue_config, ad_builder)
        await self._history_exporter.save_state()
        logger.info("read the configuration again")
        for callback in self.reconfigure_callbacks:
            callback()
        for warning in (warnings := self._startup_knobs.list_warnings(settings)):
            logger.warning("%s", warning)
        return warnings

    async def override_knob(self, peer: Peer, key: str, statement: str, is_persistent: bool) -> None:
        """Record `statement` under `key` for the next reconfiguration, unless that would then fail."""
        config_overrides.require_settable(self.settings, peer, key, is_persistent)
        async with self._override_lock:
            runtime_changes, persistent_changes = (
                ({}, {key: statement}) if is_persistent else ({key: statement}, {})
            )
            runtime = {**self._runtime_statements, **runtime_changes}
            try:
                # A persistent value must be valid without the runtime ones too, which a restart drops.
                for statements in (runtime, *[{}] * is_persistent):
                    settings = await trio.to_thread.run_sync(
                        read_settings, self._environ, statements, persistent_changes
                    )
                    QueueConfig(settings), DaemonAdBuilder(settings), Matchmaker(settings, 0, None)
                    self.components.validate_settings(settings)
            except ConfigError as error:
                raise RefusedError("config", str(error)) from None
            if is_persistent:
                config_overrides.save_persistent_statement(self.settings, key, statement)
            self._runtime_statements = runtime
        logger.info("%s %s %s", peer.user_names[0], "sets" if statement else "unsets", key)

    async def get_ads(self, ad_type: str, includes_dynamic_slots: bool = True) -> Iterable[dict[str, Cell]]:
        """Return the ads of `ad_type`. Each slot's is built when it is read, so iterate in time slices.

        Collecting or freeing a list of all of a large pool's slots would block the event loop.
        """
        if ad_type == "slot":
            return await self.components.get_slot_ads(self.settings, includes_dynamic_slots)
        if ad_type == "accounting":
            return await self.writer.run_transaction(
                lambda txn: self.matchmaker.build_accounting_ads(txn.now)
            )
        await precompute_job_counts(self.jobs)
        if ad_type == "schedd":
            transfer_queue = self.components.transfer_queue
            return [
                self._statistics.build_attributes()
                | self._build_schedd_ad()
                | (transfer_queue.build_schedd_attributes() if transfer_queue else {})
                | self.matchmaker.build_schedd_attributes(),
                *self.peer_ads.get_ads(ad_type, self.clock.now()),
            ]
        if ad_type == "submitter":
            local_ads = self.ad_builder.build_submitter_ads(self.writer.jobs, self.address, self.clock.now())
            return local_ads + self.peer_ads.get_ads(ad_type, self.clock.now())
        raise RefusedError(
            "invalid", f"there are slot, schedd, submitter and accounting ads, not '{ad_type}'"
        )

    async def update_user_priority(self, caller: Caller, name: str, change: str, value: float | None) -> None:
        def update_account(txn: Transaction) -> None:
            self.matchmaker.set_user(name, change, value, txn.now)
            self.dispatcher.save_usage(txn)

        logger.info("%s changes priorities: %s %.200r", caller.name, change, name)
        await self.change_matchmaking(update_account)
        self.dispatcher.request_cycle()

    def _build_schedd_ad(self) -> dict[str, Cell]:
        return self.ad_builder.build_schedd_ad(
            self.writer.jobs, self.address, self.start_time, self.clock.now()
        )

    async def _log_findings_later(self) -> None:
        await trio.sleep(_STARTUP_SECONDS)
        self._log_findings()

    def _log_findings(self) -> None:
        for finding in collect_findings(self.settings):
            logger.log(logging.INFO if finding.level == "note" else logging.WARNING, "%s", finding)

    async def _prune_checkpoints_periodically(self) -> None:
        """Deletes the checkpoints of jobs that have left the queue, soon after each commit."""
        commit_event = trio.Event()
        self.writer.commit_listeners.append(lambda txn: commit_event.set())
        while True:
            start_time = trio.current_time()
            await self.executor.prune_spool(
                lambda *job: bool(self.writer.jobs.find_row(encode_job_key(*job)))
            )
            duration = trio.current_time() - start_time
            interval = max(_MIN_PRUNE_INTERVAL_SECONDS, duration * _PRUNE_IDLE_FACTOR)
            await trio.sleep(min(interval, _MAX_PRUNE_INTERVAL_SECONDS))
            await commit_event.wait()
            commit_event = trio.Event()

    def _apply_settings(
        self, settings: Settings, queue_config: QueueConfig, ad_builder: DaemonAdBuilder
    ) -> None:
        self.settings, self.queue_config, self.ad_builder = settings, queue_config, ad_builder
        queue_config.get_schedd_ad = self._build_schedd_ad
        self.user_access.apply_settings(settings)
        self._history_exporter.apply_settings(settings)
        self.writer.history_bytes = get_max_history_bytes(settings)
        self.writer.logs_every_job = bool(settings.get_text("EVENT_LOG"))
        self.dispatcher.apply_settings(settings, queue_config.policy)
