"""Manages claims, from the negotiator's match until their release."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

import trio

from pyschedd.common.errors import RefusedError
from pyschedd.execute.remote import startd_client
from pyschedd.execute.remote.claim_connector import ClaimConnector
from pyschedd.execute.remote.claims import Claim, ClaimStore
from pyschedd.execute.remote.matchmaker import ClaimRequest, RemoteMatchmaker
from pyschedd.execute.remote.resource_requests import RemoteAutocluster
from pyschedd.execute.remote.transfer_queue import TransferQueue
from pyschedd.network.addresses import Address
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.match_sessions import MatchSession, MatchSessions
from pyschedd.network.session_client import NETWORK_ERRORS, format_network_error
from pyschedd.queue.transaction import Transaction
from pyschedd_protocol.cedar.serialization import Message
from pyschedd_storage.table import Table

logger = logging.getLogger(__name__)

DEFAULT_LEASE_SECONDS = 2400
_ALIVE = 441
_RELEASE_TIMEOUT_SECONDS = 3
_MAX_BACKOFF_SECONDS = 60  # between attempts to release a claim


class TransactionRunner(Protocol):
    @property
    def jobs(self) -> Table: ...

    async def run_transaction[T](self, operation: Callable[[Transaction], T]) -> T: ...


class ClaimManager:
    nursery: trio.Nursery  # opened by the executor

    def __init__(
        self,
        matchmaker: RemoteMatchmaker,
        writer: TransactionRunner,
        wake_dispatcher: Callable[[], None],
        directory: str,
        address: str,
        get_collectors: Callable[[str], Sequence[Address] | None],
    ) -> None:
        self.matchmaker = matchmaker
        self.writer = writer
        self.wake_dispatcher = wake_dispatcher
        self.address = address
        self.claim_store = ClaimStore(directory)
        self.match_sessions: MatchSessions = {}
        self.connector = ClaimConnector(address, self.match_sessions, get_collectors)
        self.transfer_queue = TransferQueue()
        self._claims: set[Claim] = set()
        self._requested_claim_names: set[str] = set()  # claims whose startd has not yet replied
        token = trio.lowlevel.current_trio_token()
        matchmaker.on_claim_unused = lambda claim: token.run_sync_soon(self.schedule_release, claim)

    def register_claim(self, claim: Claim) -> None:
        self._claims.add(claim)
        self.match_sessions[claim.capability.name] = MatchSession(
            claim.capability.key, {_ALIVE: _renew_lease}
        )

    def offer_claim(self, claim: Claim) -> None:
        """Make the idle `claim` available for matching."""
        self.matchmaker.offer_claim(claim)
        self.wake_dispatcher()

    def schedule_release(
        self, claim: Claim, *, may_have_job: bool = False, retry_seconds: float = DEFAULT_LEASE_SECONDS
    ) -> None:
        """Release `claim`, after killing its job if it `may_have_job`.

        If its startd is unreachable, retry for `retry_seconds`, after which the lease has expired.
        """
        self.nursery.start_soon(self._release_claim, claim, may_have_job, retry_seconds)

    async def release_all_claims(self) -> None:
        """Try once for each claim. The next daemon releases those whose startds are unreachable."""

        async def release_claim(claim: Claim) -> None:
            if await self._send_release(claim, may_have_job=False):
                await self._remove_claim(claim)

        with trio.move_on_after(_RELEASE_TIMEOUT_SECONDS):
            async with trio.open_nursery() as nursery:
                for claim in list(self._claims):
                    nursery.start_soon(release_claim, claim)

    async def accept_match(self, claim: Claim, autocluster: RemoteAutocluster) -> None:
        """Reserve a job of `autocluster` for `claim`, and request the claim in the background."""
        if claim_request := await self._reserve_job(claim, autocluster.__eq__):
            self.nursery.start_soon(self._claim_with_leftovers, claim, claim_request)

    async def _claim_with_leftovers(self, claim: Claim, claim_request: ClaimRequest | None) -> None:
        """Request `claim`, and then the leftovers of a partitionable slot for jobs without concurrency
        limits.
        """
        with suppress(RefusedError):  # The writer has logged why.
            while claim_request and (leftover_claim := await self._request_claim(claim, claim_request)):
                leftover_claim.pool, claim = claim.pool, leftover_claim
                claim_request = await self._reserve_job(
                    leftover_claim, partial(self._may_use_leftover, leftover_claim)
                )

    def _may_use_leftover(self, leftover_claim: Claim, autocluster: RemoteAutocluster) -> bool:
        is_allowed = autocluster.submitter == leftover_claim.submitter and not autocluster.limits
        return is_allowed and autocluster.matches_slot(leftover_claim.slot, time.time())

    async def _reserve_job(
        self, claim: Claim, predicate: Callable[[RemoteAutocluster], bool]
    ) -> ClaimRequest | None:
        """Reserve a job for `claim`, or return None for a duplicate.

        A collector's ads lag, so the negotiator may grant a claim that the startd has already given us.
        """
        name, claim_request = claim.capability.name, None
        if name in self.match_sessions or name in self._requested_claim_names:
            return None
        self._requested_claim_names.add(name)
        try:
            claim_request = await self.writer.run_transaction(
                lambda txn: self.matchmaker.reserve_job(txn.jobs, claim.pool, predicate, txn.now)
            )
        finally:
            if not claim_request:
                self._requested_claim_names.remove(name)
        return claim_request

    async def _request_claim(self, claim: Claim, claim_request: ClaimRequest) -> Claim | None:
        claim.limits, claim.reserved_job_key = claim_request.autocluster.limits, claim_request.key
        name = claim.capability.name
        try:
            leftover_claim = await startd_client.request_claim(self.connector, claim, claim_request.job)
            self.register_claim(claim)
            await trio.to_thread.run_sync(self.claim_store.save_claim, claim, None)
        except NETWORK_ERRORS as error:
            logger.info("cannot claim %s: %s", claim.name, format_network_error(error))
            self.schedule_release(claim)
            await self.writer.run_transaction(lambda _: self.matchmaker.cancel_reservation(claim_request.key))
            return None
        finally:
            self._requested_claim_names.remove(name)
        self.offer_claim(claim)
        return leftover_claim

    async def _release_claim(self, claim: Claim, may_have_job: bool, retry_seconds: float) -> None:
        if claim not in self._claims:
            return
        self.match_sessions.pop(claim.capability.name, None)
        deadline, backoff_seconds = trio.current_time() + retry_seconds, 1
        while not await self._send_release(claim, may_have_job) and trio.current_time() < deadline:
            if backoff_seconds == 1:
                logger.info("cannot release %s, and will retry for %d seconds", claim.name, retry_seconds)
                with suppress(OSError):  # The run has ended, so the next daemon must not reconnect to it.
                    await trio.to_thread.run_sync(self.claim_store.save_claim, claim, None)
            await trio.sleep(backoff_seconds)
            backoff_seconds = min(backoff_seconds * 2, _MAX_BACKOFF_SECONDS)
        # Only now, so that `release_all_claims` repeats a release that a shutdown would cancel.
        await self._remove_claim(claim)

    async def _send_release(self, claim: Claim, may_have_job: bool) -> bool:
        """Return whether the startd of `claim` was reached."""
        try:
            if may_have_job:  # RELEASE alone would give it the machine's whole vacate time.
                with suppress(trio.BrokenResourceError):  # A startd that is preempting does not reply.
                    await startd_client.send_claim_command(self.connector, claim, startd_client.KILL)
            await startd_client.send_claim_command(self.connector, claim, startd_client.RELEASE)
        except NETWORK_ERRORS as error:
            return isinstance(error, startd_client.DeclinedError)
        return True

    async def _remove_claim(self, claim: Claim) -> None:
        self._claims.discard(claim)
        await trio.to_thread.run_sync(self.claim_store.remove_claim, claim)


async def _renew_lease(channel: Channel, _claim_id: Message) -> None:
    channel.send(startd_client.ALIVE_INTERVAL_SECONDS)
