"""Sends resource requests to the pool's negotiator, and receives its matches and rejections.

The negotiator authenticates with a secret from our submitter ads, which a collector shows only to its
negotiators and administrators. No other session can negotiate, not even a queue super user's.
"""

import logging
import os
from collections import deque
from collections.abc import Callable

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import parse_ad_lines
from pyschedd.execute.remote.claim_manager import ClaimManager
from pyschedd.execute.remote.claims import Claim, parse_slot_ad
from pyschedd.execute.remote.matchmaker import ResourceRequest
from pyschedd.execute.remote.resource_requests import RemoteAutocluster
from pyschedd.execute.remote.startd_client import get_condor_version_number
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.match_sessions import MatchSession
from pyschedd.queue.schema import decode_job_key
from pyschedd.queue.transaction import Transaction
from pyschedd.settings.literals import split_list
from pyschedd_protocol.ad_frame import Ad
from pyschedd_protocol.cedar.capabilities import Capability
from pyschedd_protocol.cedar.serialization import Message
from pyschedd_protocol.native import ProtocolError

logger = logging.getLogger(__name__)

_NEGOTIATE, _SEND_ONE, _NO_MORE, _JOB, _END, _REJECTED = 416, 417, 418, 419, 425, 426
_MATCH, _REJECTED_WITH_REASON, _SEND_MANY = 472, 476, 518


class NegotiationHandler:
    """Serves the negotiator of `pool`. `on_round_end` receives the submitter of each round."""

    def __init__(self, claim_manager: ClaimManager, pool: str, on_round_end: Callable[[str], None]) -> None:
        self._pool = pool
        self._on_round_end = on_round_end
        self._claim_manager = claim_manager
        # The negotiator may fetch requests in one round, and answer them in the next.
        self._requested_autoclusters: dict[str, dict[tuple[object, object], RemoteAutocluster]] = {}
        name = f"{claim_manager.address}#{os.urandom(8).hex()}"
        self.capability = Capability.create(name, os.urandom(32), get_condor_version_number())
        claim_manager.match_sessions[name] = MatchSession(
            self.capability.key, {_NEGOTIATE: self._handle_connection}
        )

    async def _handle_connection(self, channel: Channel, message: Message) -> None:
        """The negotiator keeps the connection for all its rounds."""
        while True:
            message = await self._run_round(
                channel, to_lowercase_keys(parse_ad_lines(message.read_ad_lines()))
            )

    async def _run_round(self, channel: Channel, negotiation_ad: Ad) -> Message:
        """Run one negotiation round, and return the first message of the next."""
        submitter, unsent_requests = str(negotiation_ad.get("owner")), None
        while (command := (message := await channel.receive()).read_integer()) != _NEGOTIATE:
            if command in (_SEND_ONE, _SEND_MANY):
                unsent_requests = (
                    await self._build_requests(submitter, negotiation_ad)
                    if unsent_requests is None
                    else unsent_requests
                )
                self._send_requests(
                    channel, unsent_requests, message.read_integer() if command == _SEND_MANY else 1
                )
            elif command == _MATCH:
                await self._handle_match(
                    submitter,
                    message.read_string(),
                    parse_slot_ad(message.read_ad_lines()),
                )
            elif command == _REJECTED_WITH_REASON:
                await self._handle_rejection(submitter, message.read_string())
            elif command not in (_END, _REJECTED):
                raise ProtocolError(f"there is no step {command} in a negotiation")
            if command in (_END, _REJECTED, _REJECTED_WITH_REASON):
                self._on_round_end(submitter)
        return message

    async def _build_requests(self, submitter: str, negotiation_ad: Ad) -> deque[ResourceRequest]:
        matchmaker, names = (
            self._claim_manager.matchmaker,
            split_list(str(negotiation_ad.get("autoclusterattrs") or "")),
        )
        requests = await self._claim_manager.writer.run_transaction(
            lambda txn: matchmaker.build_resource_requests(txn.jobs, self._pool, submitter, names, txn.now)
        )
        if requests and (reason := self._claim_manager.transfer_queue.find_match_limit(submitter)):
            await self._record_rejections([request.autocluster for request in requests], reason)
            return deque()
        if requests:
            self._requested_autoclusters[submitter] = {
                decode_job_key(request.key): request.autocluster for request in requests
            }
        return deque(requests)

    def _send_requests(
        self, channel: Channel, unsent_requests: deque[ResourceRequest], max_count: int
    ) -> None:
        for _ in range(max_count):
            if not unsent_requests:
                channel.send(_NO_MORE)
                return
            channel.send(
                _JOB, self._build_request_ad(unsent_requests.popleft(), number=len(unsent_requests) + 1)
            )

    def _build_request_ad(self, request: ResourceRequest, number: int) -> Ad:
        ad, (cluster, proc) = dict(request.autocluster.attributes), decode_job_key(request.key)
        ids: Ad = {"clusterid": cluster, "procid": proc, "autoclusterid": number}
        return ad | ids | {"_condor_RESOURCE_COUNT": request.size, "WantMatchDiagnostics": 2}

    async def _handle_match(self, submitter: str, claim_ids: str, slot: Ad) -> None:
        job = slot.get("_condor_resource_cluster"), slot.get("_condor_resource_proc")
        autocluster = self._requested_autoclusters.get(submitter, {}).get(job)
        if not autocluster or slot.get("offline") is True:
            return
        try:
            claim = Claim(Capability(claim_ids.partition(" ")[0]), slot, submitter, pool=self._pool)
        except ProtocolError as error:
            logger.warning("cannot use %s: %s", slot.get("name"), error)
            return
        await self._claim_manager.accept_match(claim, autocluster)

    async def _handle_rejection(self, submitter: str, text: str) -> None:
        """Record the rejection in `text`, which is REASON|GROUP|CLUSTER.PROC|."""
        reason, _, job, *_ = f"{text}||".split("|")
        ids = tuple(int(part) for part in job.split(".") if part.isdecimal())
        if len(ids) == 2 and (autocluster := self._requested_autoclusters.get(submitter, {}).get(ids)):
            await self._record_rejections([autocluster], reason.strip())

    async def _record_rejections(self, autoclusters: list[RemoteAutocluster], reason: str) -> None:
        def record_rejections(_txn: Transaction) -> None:
            for autocluster in autoclusters:
                self._claim_manager.matchmaker.record_rejection(autocluster, reason)

        await self._claim_manager.writer.run_transaction(record_rejections)
        self._claim_manager.wake_dispatcher()
