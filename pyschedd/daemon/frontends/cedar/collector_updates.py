"""Sends the schedd ad and the submitter ads to other collectors."""

import logging
import math
from collections.abc import Sequence

import trio

from pyschedd.classad.cells import quote
from pyschedd.classad.wire import ad_to_lines
from pyschedd.common.errors import PyscheddError
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.network.addresses import Address, NetworkConfig
from pyschedd.network.cedar_client import start_command
from pyschedd.network.match_sessions import MatchSessions
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Ad
from pyschedd_protocol.cedar.constants import INVALIDATE, UPDATE

logger = logging.getLogger(__name__)

_MIN_UPDATE_INTERVAL_SECONDS = 1  # while the queue keeps changing
_RETRY_SECONDS = 5
_MAX_UPDATE_INTERVAL_SECONDS = 60  # A restarted collector lacks the ads until the next update.
_INVALIDATE_TIMEOUT_SECONDS = 2
_TIMESTAMP_ATTRIBUTES = ("MyCurrentTime", "LastHeardFrom")

AdUpdate = tuple[int, Ad]


class CollectorUpdater:
    """Sends the ads soon after they change, and otherwise periodically."""

    def __init__(self, schedd: Schedd, port: int) -> None:
        self._schedd = schedd
        self._port = port
        self.match_sessions: MatchSessions = {}  # sessions of the daemons that the ads authorize
        self._restart_scope = trio.CancelScope()
        self._commit_waiters = trio.lowlevel.ParkingLot()
        self._poll_seconds = math.inf  # between calls of `_get_ad_inputs`, while there is no commit
        # A collector that does not answer blocks a thread, which must not count against trio's limit.
        self._thread_limiter = trio.CapacityLimiter(math.inf)
        self._sent_updates: dict[str, tuple[Address, list[AdUpdate]]] = {}

    def restart_updates(self) -> None:
        self._restart_scope.cancel()

    async def run_update_loop(self) -> None:
        self._schedd.add_commit_listener(self._on_commit)
        while True:
            with trio.CancelScope() as self._restart_scope:
                async with trio.open_nursery() as nursery:
                    for collector in (collectors := self._list_collectors()):
                        nursery.start_soon(self._update_collector_periodically, collector)
                    await trio.sleep(_INVALIDATE_TIMEOUT_SECONDS)  # An abandoned update must arrive first.
                    for name in self._sent_updates.keys() - set(map(str, collectors)):
                        nursery.start_soon(self._invalidate_collector, name)
                    await trio.sleep_forever()

    async def invalidate_ads(self) -> None:
        with trio.move_on_after(_INVALIDATE_TIMEOUT_SECONDS):
            async with trio.open_nursery() as nursery:
                for name in self._sent_updates:
                    nursery.start_soon(self._invalidate_collector, name)

    async def _invalidate_collector(self, name: str) -> None:
        """Remove the ads that the collector `name` has. If that fails, they expire."""
        collector, updates = self._sent_updates[name]
        await self._send_updates(collector, list(map(_build_invalidation, updates)))
        self._sent_updates.pop(name, None)

    def _list_collectors(self) -> list[Address]:
        return NetworkConfig(self._schedd.settings).get_remote_collectors(self._port)

    def _get_ad_inputs(self, collector: Address) -> object:
        """Return a value that changes whenever the ads for `collector` should be built again."""
        return self._schedd.jobs

    def _on_commit(self) -> None:
        self._commit_waiters.unpark_all()

    async def _update_collector_periodically(self, collector: Address) -> None:
        inputs, due_time, error_message = None, 0.0, ""
        while True:
            is_due = trio.current_time() >= due_time
            if is_due or (not error_message and inputs != self._get_ad_inputs(collector)):
                inputs, updates = self._get_ad_inputs(collector), await self._build_updates(collector)
                _, sent_updates = self._sent_updates.get(str(collector), (collector, []))
                if is_due or updates != sent_updates:
                    names = {(command, ad["Name"]) for command, ad in updates}
                    invalidations = [
                        _build_invalidation(old)
                        for old in sent_updates
                        if (old[0], old[1]["Name"]) not in names
                    ]
                    error_message, previous_error = (
                        await self._send_updates(collector, updates + invalidations),
                        error_message,
                    )
                    interval = min(
                        self._schedd.settings.get_integer("SCHEDD_INTERVAL"), _MAX_UPDATE_INTERVAL_SECONDS
                    )
                    due_time = trio.current_time() + (
                        min(interval, _RETRY_SECONDS) if error_message else interval
                    )
                    if not error_message:
                        self._sent_updates[str(collector)] = collector, updates
                    elif error_message != previous_error:
                        logger.warning("cannot advertise to the collector: %s", error_message)
            await trio.sleep(_MIN_UPDATE_INTERVAL_SECONDS)
            with trio.move_on_at(min(due_time, trio.current_time() + self._poll_seconds)):
                while inputs == self._get_ad_inputs(collector):
                    await self._commit_waiters.park()

    async def _build_updates(self, collector: Address) -> list[AdUpdate]:
        schedd = self._schedd
        return [
            (UPDATE[ad_type], {name: cell for name, cell in ad.items() if name not in _TIMESTAMP_ATTRIBUTES})
            for ad_type in ("schedd", "submitter")
            for ad in await schedd.get_ads(ad_type)
            if ad.get("MyAddress") == schedd.address
        ]

    async def _send_updates(self, collector: Address, updates: Sequence[AdUpdate]) -> str:
        """Send `updates` to `collector`. Return the error message, or "" on success."""
        try:
            settings = self._schedd.settings
            await trio.to_thread.run_sync(
                _send_updates_blocking,
                collector,
                updates,
                settings,
                abandon_on_cancel=True,
                limiter=self._thread_limiter,
            )
        except PyscheddError as error:
            return str(error)
        return ""


def _build_invalidation(update: AdUpdate) -> AdUpdate:
    ad = update[1]
    ad_type = "schedd" if update[0] == UPDATE["schedd"] else "submitter"
    constraint = (
        f"TARGET.MyAddress == {quote(str(ad['MyAddress']))} && TARGET.Name == {quote(str(ad['Name']))}"
    )
    keys = {name: ad.get(name) for name in ("Name", "ScheddName", "MyAddress", "ScheddIpAddr")}
    query: Ad = {"MyType": "Query", "TargetType": ad["MyType"], "Requirements": constraint.encode()}
    return INVALIDATE[ad_type], keys | query


def _send_updates_blocking(collector: Address, updates: Sequence[AdUpdate], settings: Settings) -> None:
    with start_command(collector, updates[0][0], settings) as connection:
        connection.send(ad_to_lines(updates[0][1]))
        for command, ad in updates[1:]:
            connection.send(command, ad_to_lines(ad))
