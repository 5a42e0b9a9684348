"""The parts of a test pool that a test controls."""

import math
from dataclasses import dataclass

import trio

from pyschedd.daemon.core.clock import Clock
from pyschedd.daemon.core.dispatch.dispatcher import Dispatcher
from pyschedd.daemon.core.outbox.outbox_relay import OutboxRelay
from pyschedd.daemon.core.writer import Writer
from pyschedd.daemon.testbed.fast_forward import FastForwarder
from pyschedd.daemon.testbed.request_faults import RequestFaults
from pyschedd.daemon.testbed.run_faults import FaultInjectingExecutor, RunFaults
from pyschedd.daemon.testbed.simulated_machines import TestMachines
from pyschedd.matchmaking.matchmaker import Matchmaker

_IDLE_TIMEOUT_SECONDS = 1


class AwaitableOutboxRelay(OutboxRelay):
    async def wait_for_deliveries(self) -> None:
        for delivery_future in list(self._open_futures):
            await delivery_future.wait()


@dataclass(frozen=True, slots=True, kw_only=True)
class TestbedController:
    clock: Clock
    outbox_relay: AwaitableOutboxRelay
    writer: Writer
    matchmaker: Matchmaker
    executor: FaultInjectingExecutor
    dispatcher: Dispatcher
    machines: TestMachines
    request_faults: RequestFaults
    run_faults: RunFaults
    fast_forwarder: FastForwarder | None  # None with a real clock

    async def wait_until_idle(self) -> None:
        """Return when all due work is done and logged.

        With a real clock the wait is bounded, because work may never stop.
        """
        with trio.move_on_after(math.inf if self.fast_forwarder else _IDLE_TIMEOUT_SECONDS):
            await self.dispatcher.wait_until_idle()
        await self.outbox_relay.wait_for_deliveries()
