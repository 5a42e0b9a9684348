"""A slot's policy for its running job: SUSPEND, CONTINUE and PREEMPT."""

from pyschedd.classad.ad import Ad
from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.expression import evaluate_attribute
from pyschedd.classad.values import Value, is_true
from pyschedd.common.constants import HoldCode
from pyschedd.matchmaking.slots import TIME_DEPENDENT_ATTRIBUTES, Claim, Slot, SlotView, compute_claim_loads
from pyschedd.queue.url_secrets import redact_cell
from pyschedd_protocol.ad_frame import Cell

_PUBLISHED_JOB_ATTRIBUTES = (
    "ImageSize",
    "ExecutableSize",
    "NiceUser",
    "CpusUsage",
    "ResidentSetSize",
    "MemoryUsage",
    "DiskUsage",
)


def has_policy(slot: Slot) -> bool:
    def is_disabled(knob: str) -> bool:
        return knob not in slot.policy or slot.policy[knob].cell is False

    return not (is_disabled("PREEMPT") and (is_disabled("WANT_SUSPEND") or is_disabled("SUSPEND")))


def build_current_slot_ad(
    slot: Slot, claim: Claim, job: Ad, job_attribute_names: list[str], now: float
) -> dict[str, Cell]:
    """Build the full ad of `claim` on `slot`, with the job's usage attributes and its
    `job_attribute_names`.
    """
    view = SlotView(slot, now)
    ad = slot.build_claimed_ad(claim) | {
        name: compute(view) for name, compute in TIME_DEPENDENT_ATTRIBUTES.items()
    }
    if slot.is_partitionable:
        ad |= compute_claim_loads(claim, view)
    ad["TotalJobRunTime"] = ad["TotalClaimRunTime"] = int(now - claim.start_time)
    return ad | {
        name: redact_cell(name.lower(), cell)
        for name in (*_PUBLISHED_JOB_ATTRIBUTES, *job_attribute_names)
        if (cell := job.get(name.lower())) is not None
    }


class SlotPolicyEvaluator:
    """Evaluates a slot's policy for its job at the time `now`."""

    def __init__(self, claim: Claim, job: Ad, job_attribute_names: list[str], now: float) -> None:
        assert claim.slot
        self._claim = claim
        self._policy = claim.slot.policy
        self._job = job
        self._now = now
        expressions = {name: expression.cell for name, expression in self._policy.items()}
        self._ad = to_lowercase_keys(
            expressions | build_current_slot_ad(claim.slot, claim, job, job_attribute_names, now)
        )

    def get_action(self) -> str | None:
        """Return "suspend", "continue", "preempt" or None.

        As in HTCondor, a suspendable job is preempted only after it is suspended.
        """
        if self._claim.activity == "Busy":
            if self._is_true("WANT_SUSPEND"):
                return "suspend" if self._is_true("SUSPEND") else None
            return "preempt" if self._should_preempt() else None
        if self._claim.activity != "Suspended":
            return None
        if self._should_preempt():
            return "preempt"
        return "continue" if self._claim.is_suspended_by_slot and self._is_true("CONTINUE") else None

    def get_hold_reason(self) -> tuple[str, int, int] | None:
        """Return the reason, code and subcode with which to hold a preempted job, or None."""
        if not self._is_true("WANT_HOLD"):
            return None
        reason, subcode = (
            self._evaluate_attribute("WANT_HOLD_REASON"),
            self._evaluate_attribute("WANT_HOLD_SUBCODE"),
        )
        if type(reason) is not str or not reason:
            reason = "The startd WANT_HOLD policy expression evaluated to True."
        return (
            f"Error from {self._ad['name']!s}: {reason}",
            HoldCode.HELD_BY_SLOT,
            subcode if type(subcode) is int else 0,
        )

    def _should_preempt(self) -> bool:
        if not self._is_true("PREEMPT"):
            return False
        return self._now >= self.get_retirement_deadline() or self._is_true("WANT_HOLD")

    def get_retirement_deadline(self) -> float:
        slot_limit, job_limit = (
            self._evaluate_attribute("MaxJobRetirementTime"),
            evaluate_attribute("MaxJobRetirementTime", self._job, self._ad, now=self._now),
        )
        retirement_time = min(
            (limit for limit in (slot_limit, job_limit) if isinstance(limit, int | float)), default=0
        )
        return self._claim.start_time + retirement_time

    def _is_true(self, knob: str) -> bool:
        return is_true(self._evaluate_attribute(knob))

    def _evaluate_attribute(self, name: str) -> Value:
        return evaluate_attribute(name, self._ad, self._job, now=self._now)
