"""Builds the daemon's components and passes them their dependencies.

There is one function for each type of pool. The modules of an access point and of a test pool are imported
only when the configuration selects them.
"""

# A daemon loads these only if its configuration selects them.
__lazy_modules__ = [
    "pyschedd.daemon.access_point.remote_pools",
    "pyschedd.daemon.access_point.updater",
    "pyschedd.daemon.testbed",
    "pyschedd.daemon.testbed.controller",
    "pyschedd.daemon.testbed.fast_forward",
    "pyschedd.daemon.testbed.request_faults",
    "pyschedd.daemon.testbed.run_faults",
    "pyschedd.daemon.testbed.simulated_machines",
    "pyschedd.execute.remote.claim_manager",
    "pyschedd.execute.remote.executor",
    "pyschedd.execute.remote.matchmaker",
    "pyschedd.execute.remote.overflow",
    "pyschedd.execute.simulated.executor",
    "pyschedd.execute.simulated.rules",
]

import os
import random
import resource
from collections.abc import Iterator, Mapping
from functools import partial

from pyschedd.daemon.access_point.remote_pools import RemotePools, parse_collectors, query_home_slot_ads
from pyschedd.daemon.access_point.updater import AccessPointUpdater
from pyschedd.daemon.core.clock import Clock, ManualClock
from pyschedd.daemon.core.components import Components
from pyschedd.daemon.core.dispatch.cycle import USAGE_RECORD, Cycle
from pyschedd.daemon.core.dispatch.dispatcher import Dispatcher
from pyschedd.daemon.core.dispatch.guarded_writer import PrefetchGuardedWriter
from pyschedd.daemon.core.dispatch.inbox import Inbox
from pyschedd.daemon.core.dispatch.prefetcher import Prefetcher
from pyschedd.daemon.core.dispatch.run_tracker import RunTracker
from pyschedd.daemon.core.dispatch.schedule import Schedule
from pyschedd.daemon.core.kill_policy import KillPolicy
from pyschedd.daemon.core.outbox.outbox_relay import OutboxRelay
from pyschedd.daemon.core.writer import Writer
from pyschedd.daemon.frontends.cedar.collector_updates import CollectorUpdater
from pyschedd.daemon.frontends.cedar.listener import TcpListener
from pyschedd.daemon.pool_mode import PoolMode, parse_pool_mode
from pyschedd.daemon.service.authorization import load_policy
from pyschedd.daemon.service.chirp import handle_chirp_request
from pyschedd.daemon.service.daemon_ads import DaemonAdBuilder
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.daemon.testbed import native_ops
from pyschedd.daemon.testbed.controller import AwaitableOutboxRelay, TestbedController
from pyschedd.daemon.testbed.fast_forward import CLOCK_RECORD, FastForwarder
from pyschedd.daemon.testbed.request_faults import FaultInjectingWriter, RequestFaults
from pyschedd.daemon.testbed.run_faults import FaultInjectingExecutor, RunFaults, replace_dates
from pyschedd.daemon.testbed.simulated_machines import TestMachines, build_simulated_machines
from pyschedd.execute.interface import Executor, ReportSink
from pyschedd.execute.local.executor import LocalExecutor
from pyschedd.execute.remote.claim_manager import ClaimManager
from pyschedd.execute.remote.executor import RemoteExecutor
from pyschedd.execute.remote.matchmaker import RemoteMatchmaker
from pyschedd.execute.remote.overflow import OverflowMatcher
from pyschedd.execute.router import ExecutorRouter
from pyschedd.execute.simulated.executor import SimulatedExecutor
from pyschedd.execute.simulated.rules import SimulationRules
from pyschedd.matchmaking.interface import JobMatcher
from pyschedd.matchmaking.machine import Machine
from pyschedd.matchmaking.matchmaker import Matchmaker, detect_local_machines
from pyschedd.network.addresses import NetworkConfig
from pyschedd.queue import run_updates
from pyschedd.queue.config import QueueConfig
from pyschedd.settings.settings import Settings
from pyschedd_storage.columns import Cell
from pyschedd_storage.store import Store

_PLACEHOLDER_ADDRESS = "<127.0.0.1:0>"


def check_settings(settings: Settings) -> None:
    """Raise ConfigError for any `settings` that the daemon would reject, beyond each knob's type."""
    settings = settings.as_subsystem("SCHEDD")
    QueueConfig(settings), DaemonAdBuilder(settings), KillPolicy(settings), NetworkConfig(settings)
    load_policy(settings)
    Matchmaker(settings, 0, None)
    _validate_settings(parse_pool_mode(settings), settings)


def build_schedd(
    settings: Settings, environ: Mapping[str, str], store: Store, tcp_listener: TcpListener
) -> tuple[Schedd, CollectorUpdater]:
    """Raises ConfigError."""
    mode, address, port = parse_pool_mode(settings), tcp_listener.address, tcp_listener.port
    _validate_settings(mode, settings)
    # Jobs that flocked before FLOCK_TO was emptied must still be reconnected.
    if mode.is_remote or mode.is_flocking or (not mode.is_test and _has_stored_claims(store)):
        pools = RemotePools(settings, address)
        components, claim_manager = _build_access_point(mode, settings, store, address, pools)
        schedd = _create_schedd(settings, environ, store, address, components)
        return schedd, AccessPointUpdater(schedd, port, claim_manager, pools)
    build_components = _build_test_pool if mode.is_test else _build_local_pool
    schedd = _create_schedd(
        settings, environ, store, address, build_components(mode, settings, store, address)
    )
    return schedd, CollectorUpdater(schedd, port)


def _get_claim_directory(store: Store) -> str:
    return os.path.join(os.path.dirname(store.path), "claims")


def _has_stored_claims(store: Store) -> bool:
    return os.path.isdir(directory := _get_claim_directory(store)) and bool(os.listdir(directory))


def _create_schedd(
    settings: Settings, environ: Mapping[str, str], store: Store, address: str, components: Components
) -> Schedd:
    schedd = Schedd(settings, environ, store, address, components)
    components.executor.set_chirp_handler(partial(handle_chirp_request, schedd))
    return schedd


def _build_local_pool(mode: PoolMode, settings: Settings, store: Store, address: str) -> Components:
    clock, inbox, outbox_relay = Clock(), Inbox(), OutboxRelay(settings)
    writer = PrefetchGuardedWriter(store, outbox_relay, clock)
    writer.address = address
    create_machines = partial(detect_local_machines, address=address)
    matchmaker = Matchmaker(settings, clock.now(), store.snapshot.records.get(USAGE_RECORD), create_machines)
    executor = _build_local_executor(settings, store, inbox.add_report)
    dispatcher = _build_dispatcher(settings, writer, inbox, matchmaker, executor, Schedule(), clock)
    writer.suspend_prefetch = dispatcher.suspend_prefetch
    return Components(
        clock=clock,
        outbox_relay=outbox_relay,
        writer=writer,
        matchmaker=matchmaker,
        job_matcher=matchmaker,
        executor=executor,
        dispatcher=dispatcher,
        get_slot_ads=partial(_build_slot_ads, writer, matchmaker),
        validate_settings=partial(_validate_settings, mode),
    )


def _build_access_point(
    mode: PoolMode, settings: Settings, store: Store, address: str, pools: RemotePools
) -> tuple[Components, ClaimManager]:
    """Build a daemon that runs jobs in `pools`, and in local slots too unless `mode` is remote."""
    # Each running job holds a connection.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    clock, inbox, outbox_relay = Clock(), Inbox(), OutboxRelay(settings)
    writer = PrefetchGuardedWriter(store, outbox_relay, clock)
    writer.address = address
    create_machines = partial(
        _create_slotless_machines if mode.is_remote else detect_local_machines, address=address
    )
    matchmaker = Matchmaker(settings, clock.now(), store.snapshot.records.get(USAGE_RECORD), create_machines)
    remote_matchmaker = RemoteMatchmaker(settings, has_local_slots=not mode.is_remote)
    claim_manager = ClaimManager(
        remote_matchmaker,
        writer,
        inbox.request_cycle,
        _get_claim_directory(store),
        address,
        pools.get_collectors,
    )
    remote_executor = RemoteExecutor(settings, claim_manager, inbox.add_report)
    executor = ExecutorRouter(remote_executor, _build_local_executor(settings, store, inbox.add_report))
    job_matcher = OverflowMatcher(matchmaker, remote_matchmaker, remote_executor.has_run)
    dispatcher = _build_dispatcher(
        settings, writer, inbox, matchmaker, executor, Schedule(), clock, job_matcher
    )
    writer.suspend_prefetch = dispatcher.suspend_prefetch
    components = Components(
        clock=clock,
        outbox_relay=outbox_relay,
        writer=writer,
        matchmaker=matchmaker,
        job_matcher=job_matcher,
        executor=executor,
        dispatcher=dispatcher,
        get_slot_ads=query_home_slot_ads if mode.is_remote else partial(_build_slot_ads, writer, matchmaker),
        validate_settings=partial(_validate_settings, mode),
        flock_diagnostics=pools,
        transfer_queue=claim_manager.transfer_queue,
    )
    return components, claim_manager


def _create_slotless_machines(settings: Settings, now: float, address: str) -> list[Machine]:
    """Return the local machine without slots, so that it runs only local and scheduler universe jobs."""
    machines = detect_local_machines(settings, now, address)
    for machine in machines:
        machine.slots.clear()
    return machines


def _build_test_pool(mode: PoolMode, settings: Settings, store: Store, address: str) -> Components:
    records, clock = store.snapshot.records, Clock()
    if mode.has_manual_clock:
        clock = ManualClock(records.get(CLOCK_RECORD, settings.get_integer("PYSCHEDD_CLOCK_START")))
        address = _PLACEHOLDER_ADDRESS  # The same inputs must give the same events, which name the address.
        random.seed(0)
    inbox, schedule, outbox_relay = Inbox(), Schedule(), AwaitableOutboxRelay(settings)
    request_faults, machines = RequestFaults(), TestMachines(address)
    writer = FaultInjectingWriter(store, outbox_relay, clock, request_faults)
    writer.address = address
    matchmaker = Matchmaker(settings, clock.now(), records.get(USAGE_RECORD), machines.create_machines)

    run_faults = RunFaults(inbox.add_report)
    send_report: ReportSink = run_faults.send_report
    # A zero-duration job that reruns indefinitely would keep a manual clock from advancing.
    min_run_seconds = 1 if mode.has_manual_clock else 0
    simulator = SimulatedExecutor(settings, clock, send_report, min_run_seconds, is_enabled=mode.is_simulated)
    if mode.has_manual_clock:
        send_report = partial(replace_dates, clock, send_report)
    local_executor = _build_local_executor(settings, store, send_report)
    executor = FaultInjectingExecutor(run_faults, simulator, local_executor)
    simulator.adopt_runs(run_updates.get_run_commands(writer.jobs))
    run_faults.adopt_runs(run_updates.get_run_commands(writer.jobs))
    dispatcher = _build_dispatcher(settings, writer, inbox, matchmaker, executor, schedule, clock)

    fast_forwarder = None
    if isinstance(clock, ManualClock):
        fast_forwarder = FastForwarder(
            settings, clock, writer, dispatcher, inbox, schedule, simulator, local_executor, run_faults
        )
    controller = TestbedController(
        clock=clock,
        outbox_relay=outbox_relay,
        writer=writer,
        matchmaker=matchmaker,
        executor=executor,
        dispatcher=dispatcher,
        machines=machines,
        request_faults=request_faults,
        run_faults=run_faults,
        fast_forwarder=fast_forwarder,
    )
    if mode.has_manual_clock:  # The order of events must not depend on the timing of requests.
        writer.request_listeners.append(controller.wait_until_idle)
    return Components(
        clock=clock,
        outbox_relay=outbox_relay,
        writer=writer,
        matchmaker=matchmaker,
        job_matcher=matchmaker,
        executor=executor,
        dispatcher=dispatcher,
        get_slot_ads=partial(_build_slot_ads, writer, matchmaker),
        validate_settings=partial(_validate_settings, mode),
        inject_request_faults=request_faults.inject_faults,
        test_operations=native_ops.bind_operations(controller),
    )


def _build_local_executor(settings: Settings, store: Store, send_report: ReportSink) -> Executor:
    return LocalExecutor(settings, os.path.join(os.path.dirname(store.path), "runner"), send_report)


def _build_dispatcher(
    settings: Settings,
    writer: Writer,
    inbox: Inbox,
    matchmaker: Matchmaker,
    executor: Executor,
    schedule: Schedule,
    clock: Clock,
    job_matcher: JobMatcher | None = None,
) -> Dispatcher:
    """`job_matcher` defaults to `matchmaker`."""
    job_matcher = job_matcher or matchmaker
    runs = RunTracker(settings, job_matcher, executor)
    prefetcher = Prefetcher(matchmaker, runs, is_enabled=isinstance(writer, PrefetchGuardedWriter))
    cycle = Cycle(matchmaker, job_matcher, runs, prefetcher, schedule, clock)
    return Dispatcher(writer, inbox, runs, prefetcher, cycle, schedule, clock)


async def _build_slot_ads(
    writer: Writer, matchmaker: Matchmaker, _settings: Settings, includes_dynamic_slots: bool
) -> Iterator[dict[str, Cell]]:
    snapshot = await writer.run_transaction(lambda txn: matchmaker.take_slot_snapshot(txn.now))
    return snapshot.iter_ads(includes_dynamic_slots)


def _validate_settings(mode: PoolMode, settings: Settings) -> None:
    """Raise ConfigError if the components of `mode` would reject `settings`."""
    if parse_pool_mode(settings).is_flocking or mode.is_remote:
        parse_collectors(settings)
    if mode.is_test:
        SimulationRules(settings), build_simulated_machines(settings, 0, _PLACEHOLDER_ADDRESS)
