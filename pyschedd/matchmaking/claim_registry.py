"""The claims of running jobs, and what they count against: slots, concurrency limits and accounts."""

import copy
import math
import re
from collections import Counter

from pyschedd.classad.ad import Ad
from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.expression import evaluate_attribute
from pyschedd.matchmaking import allocation
from pyschedd.matchmaking.accountant import Accountant
from pyschedd.matchmaking.concurrency_limits import evaluate_limit_usage
from pyschedd.matchmaking.config import MatchmakerConfig
from pyschedd.matchmaking.slot_set import SlotSet
from pyschedd.matchmaking.slots import Amounts, Claim, ClaimView, Slot, SlotView

_DYNAMIC_NAME = re.compile(r"([^@]*\d)_(\d+)(@.*)")


def _evaluate_slot_weight(claim: Claim, now: float) -> float:
    value = evaluate_attribute("slotweight", ClaimView(claim), claim.job, now=now)
    weight = value if isinstance(value, int | float) and 0 <= value < math.inf else 1
    if claim.claimed_slot.is_constant_attribute("slotweight"):
        claim.claimed_slot.weight = weight
    return weight


class ClaimRegistry:
    def __init__(self, config: MatchmakerConfig, accountant: Accountant) -> None:
        self.claims: dict[int, Claim] = {}
        self._config = config
        self._accountant = accountant
        self._scheduler_jobs = Counter[str]()
        self._unplaced_claims: dict[int, Claim] = {}  # running jobs that have no slot after a reconfiguration

    def is_full(self, slot_set: SlotSet) -> bool:
        return (
            slot_set is self._config.machine_slots and slot_set.running_count >= self._config.max_running_jobs
        )

    def get_remaining_cores(self, slot_set: SlotSet, submitter: str) -> float:
        """Return how many more cores `submitter` may use before it reaches a per-submitter limit."""
        if slot_set is self._config.scheduler_slots:
            return math.inf if self._scheduler_jobs[submitter] < self._config.max_scheduler_jobs else 0
        account = self._accountant.find_account(submitter)
        if slot_set is self._config.machine_slots and account and account.ceiling >= 0:
            return account.ceiling - account.weight
        return math.inf

    def add_claim(
        self, claim: Claim, slot: Slot, amounts: Amounts, now: float, dynamic_slot_id: int = 0
    ) -> None:
        slot_set = self._get_slot_set(claim)
        slot_set.add_claim(slot, claim, amounts, dynamic_slot_id)
        if slot_set is self._config.machine_slots:
            claim.weight = claim.claimed_slot.weight or _evaluate_slot_weight(claim, now)
        self.claims[claim.key] = claim
        self._update_usage(claim, slot_set, 1, now)

    def release_claim(self, key: int, now: float) -> bool:
        """Release the claim of job `key`, and return whether it had one."""
        if not self._remove_claim(key, now):
            return False
        while self._unplaced_claims and self._config.machine_slots.open_slots:
            claim = next(iter(self._unplaced_claims.values()))
            self._remove_claim(claim.key, now)
            self._restore_claim(claim, claim.job, now)
        return True

    def transfer_claim(self, old_key: int, key: int, job: Ad | None, now: float) -> None:
        """Give the slot of job `old_key` to job `key`, whose ad is `job`, or None if it is no longer idle."""
        old_claim = self.claims.get(old_key)
        self._remove_claim(old_key, now)
        if key in self.claims:  # A failed commit is being repeated.
            return
        if old_claim and (slot := old_claim.slot):
            claim = old_claim.copy_for_job(key, job or old_claim.job, now)
            self.add_claim(claim, slot, old_claim.amounts, now, old_claim.dynamic_slot_id)
        elif job:
            self.adopt_job(key, job, now)

    def _remove_claim(self, key: int, now: float) -> bool:
        if claim := self.claims.pop(key, None):
            slot_set = self._get_slot_set(claim)
            if claim.slot:
                slot_set.release_claim(claim.slot, claim, now)
            self._unplaced_claims.pop(key, None)
            self._update_usage(claim, slot_set, -1, now)
        return claim is not None

    def _update_usage(self, claim: Claim, slot_set: SlotSet, sign: int, now: float) -> None:
        slot_set.running_count += sign
        if claim.limit_usage:
            self._config.limits.update_usage(claim.limit_usage, sign)
        if slot_set is self._config.machine_slots:
            self._accountant.charge_usage(claim.submitter, sign, sign * claim.weight, now)
        elif slot_set is self._config.scheduler_slots:
            self._scheduler_jobs[claim.submitter] += sign

    def _get_slot_set(self, claim: Claim) -> SlotSet:
        return self._config.get_slot_set(claim.job.get("jobuniverse"))

    def adopt_job(self, key: int, job: Ad, now: float) -> None:
        self._remove_claim(key, now)
        start_time = job.get("lastmatchtime")
        start_time = start_time if isinstance(start_time, int | float) else now
        claim = Claim(key, job, self._config.fair_share.get_submitter(job), (), start_time, start_time)
        slot = self._find_slot(claim, job)[0]
        claim.limit_usage = evaluate_limit_usage(job, SlotView(slot, now) if slot else None, now)
        self._restore_claim(claim, job, now)

    def migrate_claims(self, old_registry: ClaimRegistry, now: float) -> None:
        """Move each claim from `old_registry`, which has the slots of the previous configuration."""
        allocations = [
            (claim, old_registry._get_allocation_ad(claim, now)) for claim in old_registry.claims.values()
        ]
        for claim, allocation_ad in allocations:
            old_registry._remove_claim(claim.key, now)
            # A snapshot of the previous slots may still refer to the original.
            new_claim = copy.copy(claim)
            new_claim.match_key = None
            self._restore_claim(new_claim, allocation_ad, now)

    def _get_allocation_ad(self, claim: Claim, now: float) -> Ad:
        if not claim.is_in_slot:
            return claim.job
        return to_lowercase_keys(self._config.allocator.build_job_attributes(claim, now))

    def _find_slot(self, claim: Claim, allocation_ad: Ad) -> tuple[Slot | None, int]:
        """Return the job's previous slot, or an open slot if that no longer exists, and its dynamic
        slot id.
        """
        slot_set, name, dynamic_slot_id = self._get_slot_set(claim), str(allocation_ad.get("remotehost")), 0
        if dynamic := _DYNAMIC_NAME.fullmatch(name):
            name, dynamic_slot_id = dynamic[1] + dynamic[3], int(dynamic[2])
        slot = slot_set.by_name.get(name)
        if slot and (slot.is_partitionable or not slot.claims):
            return slot, dynamic_slot_id
        return next((slot_set.get_first_slot(slots) for slots in slot_set.open_slots.values()), None), 0

    def _restore_claim(self, claim: Claim, allocation_ad: Ad, now: float) -> None:
        slot, dynamic_slot_id = self._find_slot(claim, allocation_ad)
        if slot:
            self.add_claim(
                claim,
                slot,
                allocation.restore_allocation(claim, slot, allocation_ad, now),
                now,
                dynamic_slot_id,
            )
            return
        claim.slot, claim.weight = None, claim.weight or 1
        self.claims[claim.key] = self._unplaced_claims[claim.key] = claim
        self._update_usage(claim, self._get_slot_set(claim), 1, now)
