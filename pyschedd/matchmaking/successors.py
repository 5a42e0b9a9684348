"""Selects the idle jobs that may take over a claim without a negotiation cycle.

A job may succeed a claim's job only if the negotiator would make the same choice once that job exits: it is
first in the queue, no other submitter is waiting, and it has the same `match_key` as the claim.
"""

from collections.abc import Iterator
from itertools import takewhile

from pyschedd.matchmaking.claim_registry import ClaimRegistry
from pyschedd.matchmaking.config import MatchmakerConfig
from pyschedd.matchmaking.idle_queue import IdleJobList, IdleQueue
from pyschedd.matchmaking.negotiator import Placement
from pyschedd.matchmaking.slots import Claim


class SuccessorSelector:
    def __init__(
        self, config: MatchmakerConfig, idle_queue: IdleQueue, claim_registry: ClaimRegistry
    ) -> None:
        self._config = config
        self._idle_queue = idle_queue
        self._claim_registry = claim_registry

    def iter_recent_claims(self, min_start_time: float) -> Iterator[Claim]:
        claims = reversed(self._claim_registry.claims.values())
        return takewhile(lambda claim: claim.start_time >= min_start_time, claims)

    def is_contested(self, claim: Claim) -> bool:
        """Return whether the slot of `claim` should not go to a job like its own."""
        config, slot_set = self._config, self._config.machine_slots
        job_list = self._get_first_job_list(claim.submitter)
        return (
            claim.match_key is None
            or claim.activity != "Busy"
            or config.has_policy
            or slot_set.running_count > config.max_running_jobs
            or self._claim_registry.get_remaining_cores(slot_set, claim.submitter) < 0
            or bool(self._idle_queue.priority_floors)
            or any(submitter != claim.submitter for submitter in self._idle_queue.queues[slot_set])
            or bool(job_list and job_list.job_rows.priorities[job_list.rows[0]] > claim.match_key[-1])
        )

    def select_successor(self, claim: Claim) -> Placement | None:
        """Return the first idle job, if it may succeed the job of `claim`, which must not be contested."""
        if not (job_list := self._get_first_job_list(claim.submitter)) or not claim.slot:
            return None
        row, plan = job_list.rows[0], job_list.group.autocluster.plan
        placement = Placement(job_list, row, claim.slot, job_list.job_rows.get_request(row))
        is_interchangeable = (
            plan.is_static
            and not (plan.has_dynamic_requests or claim.limit_usage or any(claim.devices.values()))
            and self._config.allocator.is_rounding_cacheable
        )
        return placement if is_interchangeable and placement.get_match_key() == claim.match_key else None

    def _get_first_job_list(self, submitter: str) -> IdleJobList | None:
        queue = self._idle_queue.queues[self._config.machine_slots].get(submitter)
        groups = queue.iter_groups(self._config.limits.has_capacity) if queue else ()
        return next((group.job_lists[0] for group in groups), None)
