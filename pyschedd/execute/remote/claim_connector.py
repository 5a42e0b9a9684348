"""Connects to the startd and starter of a claim, even after a broker has given them new CCB ids.

A broker that crashes loses its most recent registrations. The address in a claim's slot ad is then stale,
and only the collector has the current one. A broker that has lost its reconnect file also gives the old ids
to other daemons.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

import trio

from pyschedd.classad.cells import cell_to_text, to_lowercase_keys
from pyschedd.execute.remote.claims import Claim
from pyschedd.network.addresses import Address
from pyschedd.network.ccb_client import Connector
from pyschedd.network.collector_client import query_collector
from pyschedd.network.match_sessions import MatchSessions
from pyschedd.network.session_client import NETWORK_ERRORS, format_network_error
from pyschedd_protocol.ad_frame import Ad, Cell

logger = logging.getLogger(__name__)

_QUERY_INTERVAL_SECONDS = 5  # per pool, however many claims are unreachable
_QUERY_TIMEOUT_SECONDS = 5


@dataclass(slots=True)
class _RefreshBatch:
    """The `claims` of one pool whose addresses the next collector query refreshes."""

    claims: set[Claim] = field(default_factory=set)
    lock: trio.Lock = field(default_factory=trio.Lock)
    next_query_time: float = -math.inf


class ClaimConnector(Connector):
    """`get_collectors` returns the collectors of a claim's pool, or None if it is no longer configured."""

    def __init__(
        self,
        return_address: str,
        match_sessions: MatchSessions,
        get_collectors: Callable[[str], Sequence[Address] | None],
    ) -> None:
        super().__init__(return_address, match_sessions)
        self._get_collectors = get_collectors
        self._batches: defaultdict[str, _RefreshBatch] = defaultdict(_RefreshBatch)

    async def open_claim_stream(self, claim: Claim, address: Address) -> trio.SocketStream:
        """Like `open_stream`, for the `address` of the startd or starter of `claim`."""
        # A starter has the startd's CCB ids only behind the shared port. Otherwise the startd locates it.
        if not address.ccb_contacts or str(address) != str(claim.address):
            return await self.open_stream(address)
        address.ccb_contacts = claim.address.ccb_contacts
        try:
            return await self.open_stream(address)
        except NETWORK_ERRORS:
            await self.refresh_address(claim)
            if address.ccb_contacts == claim.address.ccb_contacts:
                raise
        address.ccb_contacts = claim.address.ccb_contacts
        return await self.open_stream(address)

    async def refresh_address(self, claim: Claim) -> None:
        """Update the address and `is_known_to_startd` of `claim`, if its collector lists its startd."""
        batch = self._batches[claim.pool]
        batch.claims.add(claim)
        async with batch.lock:
            if claim not in batch.claims:  # Another task's query included it.
                return
            await trio.sleep_until(batch.next_query_time)
            claims, batch.claims = batch.claims, set()
            for batched_claim in claims:
                batched_claim.is_known_to_startd = True  # An earlier answer is no evidence.
            try:
                with trio.fail_after(_QUERY_TIMEOUT_SECONDS):
                    await self._update_addresses(claim.pool, claims)
            except NETWORK_ERRORS as error:
                logger.debug("cannot query the address of %s: %s", claim.name, format_network_error(error))
            finally:
                batch.next_query_time = trio.current_time() + _QUERY_INTERVAL_SECONDS

    async def _update_addresses(self, pool: str, claims: Collection[Claim]) -> None:
        """Replace the MyAddress in each of `claims` with the one that its startd advertises in `pool`."""
        if not (collectors := self._get_collectors(pool)):
            return
        machines = ", ".join({cell_to_text(str(claim.slot.get("machine"))) for claim in claims})
        constraint = f"member(Machine, {{{machines}}}) && isString(MyAddress)"
        projection = "Machine MyAddress PublicClaimId"
        query = partial(query_collector, collectors, "slot", constraint, self.settings, projection)
        # An abandoned thread must not count against the default limiter.
        ads = await trio.to_thread.run_sync(query, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))
        slots = list(map(to_lowercase_keys, ads))
        addresses = {_get_startd_key(slot): slot["myaddress"] for slot in slots}
        claim_names = {str(slot.get("publicclaimid")).removesuffix("#...") for slot in slots}
        for claim in claims:
            address = addresses.get(_get_startd_key(claim.slot))
            claim.is_known_to_startd = address is None or claim.capability.name in claim_names
            if address not in (None, claim.slot["myaddress"]):
                logger.info("the address of %s has changed to %s", claim.name, address)
                claim.slot["myaddress"] = address


def _get_startd_key(slot: Ad) -> tuple[Cell, str, str]:
    """Return what identifies the startd of `slot` without CCB ids. A private address alone is not unique."""
    address = Address(str(slot.get("myaddress")))
    return slot.get("machine"), str(address), address.shared_port_id
