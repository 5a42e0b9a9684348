"""The matchmaker: the daemon's interface to slots and claims. It reads no clock."""

import math
from collections import deque
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field

from pyschedd.classad.ad import Ad
from pyschedd.classad.expression import evaluate_attribute
from pyschedd.classad.lazy_ad import LazyAd
from pyschedd.classad.values import is_true
from pyschedd.common.constants import HoldCode
from pyschedd.matchmaking import allocation, substitution
from pyschedd.matchmaking.accountant import Accountant
from pyschedd.matchmaking.claim_registry import ClaimRegistry
from pyschedd.matchmaking.concurrency_limits import LIMITS_EXPRESSION, evaluate_limit_usage
from pyschedd.matchmaking.config import MatchmakerConfig
from pyschedd.matchmaking.draining import DrainRegistry
from pyschedd.matchmaking.hardware import CPUS
from pyschedd.matchmaking.idle_job_index import IdleJobIndex
from pyschedd.matchmaking.idle_job_reader import IdleJobReader, SourceBlock
from pyschedd.matchmaking.machine import Machine
from pyschedd.matchmaking.negotiator import Negotiator, Placement
from pyschedd.matchmaking.slot_policy import SlotPolicyEvaluator
from pyschedd.matchmaking.slot_snapshot import SlotSnapshot, get_current_job_ad
from pyschedd.matchmaking.slots import Amounts, Claim, ClaimView, SlotView
from pyschedd.matchmaking.successors import SuccessorSelector
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Cell
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask
from pyschedd_storage.table import Table

_UNSPECIFIED_HOLD_CODE = 0  # HoldReasonCode
_SLICE_PAUSE_SECONDS = 0.001

MachineFactory = Callable[[Settings, float], Sequence[Machine]]


@dataclass(slots=True)
class Match:
    """A job matched to a slot. `attributes` are to be set on the job, and `run_overrides` apply only to the
    ad of this run.

    `job` and `run_overrides` have lower-case names. After a `failure`, hold the job and release its claim.
    """

    key: int
    job: Mapping[str, Cell]
    slot: Mapping[str, Cell]
    attributes: Mapping[str, Cell]
    run_overrides: dict[str, Cell]
    failure: tuple[str, int] | None = None
    predecessor: int | None = None  # for a prefetched job, the run whose slot it takes

    def expand_macros(
        self, names: Mapping[str, str], slot: Ad, now: float, private_names: Container[str]
    ) -> None:
        """Expand `$$()` in the attributes `names`, which maps lower-case names to original case.

        The values of `private_names` are quoted neither in a failure nor in a MATCH_* attribute.
        """
        try:
            expanded, match_attributes = substitution.expand_match_macros(
                self.job, names, slot, now, private_names
            )
        except substitution.SubstitutionError as error:
            self.failure = str(error), _UNSPECIFIED_HOLD_CODE
        else:
            self.run_overrides, self.attributes = (
                expanded | self.run_overrides,
                {**self.attributes, **match_attributes},
            )


@dataclass(slots=True)
class NegotiationResult:
    """The result of one cycle. `rejections` are jobs that match no slot and do not yet have the rejection
    reason.

    `holds` has a reason, code and subcode for each job that exceeded the CPU budget.
    """

    matches: list[Match]
    rejections: list[tuple[Block, Mask, str]]
    holds: dict[int, tuple[str, int, int]] = field(default_factory=dict)


def detect_local_machines(settings: Settings, now: float, address: str = "<127.0.0.1:0>") -> list[Machine]:
    return [Machine.detect_local(settings, now, address)]


class Matchmaker:
    """Matches jobs to slots.

    `usage` is the last result of `serialize_usage`. `machines` builds the machines for each new
    configuration.
    """

    def __init__(
        self,
        settings: Settings,
        now: float,
        usage: object | None,
        machines: MachineFactory = detect_local_machines,
    ) -> None:
        self._make_machines, self._settings = machines, settings
        self.drain_registry = DrainRegistry()
        self._jobs = Table()
        self._now = now
        self._unpolled: deque[int] = deque()  # the keys that this pass of slot policy has yet to reach
        config = MatchmakerConfig(settings, machines(settings, now), now)
        self._accountant = Accountant(config.fair_share, usage)
        self._apply_config(config)

    def reconfigure(self, settings: Settings, now: float) -> None:
        """Apply `settings`, keeping the claims.

        Raises ConfigError, and changes nothing, if a knob is invalid.
        """
        machines = self.drain_registry.mark_machines(self._make_machines(settings, now))
        config, old_registry = MatchmakerConfig(settings, machines, now), self._claim_registry
        self._settings = settings
        self._accountant.set_config(config.fair_share, now)
        self._apply_config(config)
        self._claim_registry.migrate_claims(old_registry, now)

    def rebuild_slots(self, now: float) -> None:
        """Apply a change of `drain_registry` to the slots."""
        self.reconfigure(self._settings, now)

    @property
    def claims(self) -> Mapping[int, Claim]:
        return self._claim_registry.claims

    @property
    def running_count(self) -> int:
        """The number of jobs that have a slot."""
        return self._config.machine_slots.running_count

    def set_max_running_jobs(self, count: int) -> None:
        """Replace MAX_JOBS_RUNNING with `count`, until the next `reconfigure`."""
        if self._config.max_running_jobs < count:
            self._negotiator.mark_changed()
        self._config.max_running_jobs = count

    def get_machine_names(self) -> list[str]:
        return list(dict.fromkeys(str(slot.ad["Machine"]) for slot in self._config.machine_slots.slots))

    def get_retirement_deadline(self, key: int, jobs: Table, now: float) -> float:
        """Return when the MaxJobRetirementTime of the running job `key` ends."""
        return self._make_policy_evaluator(self.claims[key], jobs, now).get_retirement_deadline()

    def _apply_config(self, config: MatchmakerConfig) -> None:
        self._config = config
        self._claim_registry = ClaimRegistry(config, self._accountant)
        self._index = IdleJobIndex(
            config.get_slot_set, config.slot_sets, config.fair_share, config.cpu_budget
        )
        self._negotiator = Negotiator(config, self._index.idle_queue, self._claim_registry, self._accountant)
        self.successors = SuccessorSelector(config, self._index.idle_queue, self._claim_registry)

    def match_jobs(self, jobs: Table, now: float) -> NegotiationResult:
        """Claim slots for the jobs that can start at `now`."""
        self._jobs, self._now = jobs, now
        if self._index.update_index(jobs, self._claim_registry.claims, now):
            self._negotiator.mark_changed()
        self._job_reader = job_reader = IdleJobReader(jobs, self._config.machine_slots.requests)
        matches = [
            self._create_match(placement, job_reader, now)
            for placement in self._negotiator.iter_placements(now)
        ]
        rejections, self._index.rejections = self._index.rejections, []
        over_budget, self._index.idle_queue.over_budget_keys = self._index.idle_queue.over_budget_keys, []
        hold_reason = self._config.cpu_budget.format_hold_reason("the job's requirements, rank or requests")
        return NegotiationResult(
            matches, rejections, dict.fromkeys(over_budget, (hold_reason, HoldCode.POLICY_UNDEFINED, 0))
        )

    def get_next_match_time(self) -> float | None:
        """Return when `match_jobs` may find more matches even if nothing changes, or None."""
        if self._negotiator.is_interrupted:
            return self._now
        due = min(self._negotiator.retry_at, max(self._index.get_next_update_time(), self._now))
        return due if due < math.inf else None

    def shift_times(self, seconds: float) -> None:
        """Keep the intervals that are being measured after the calendar clock has stepped by `seconds`."""
        self._now += seconds
        self._negotiator.shift_times(seconds)
        self._accountant.shift_times(seconds)
        self.drain_registry.shift_times(seconds)
        for claim in self._claim_registry.claims.values():
            claim.start_time += seconds
            claim.activity_since += seconds
        for slot in self._config.machine_slots.slots:
            slot.idle_since += seconds

    def _create_match(self, placement: Placement, job_reader: IdleJobReader, now: float) -> Match:
        job_list, row, slot, request = placement
        group, key = job_list.group, job_list.job_rows.keys[row]
        (source, job), view = job_reader.read_job(key), SlotView(slot, now)
        limit_usage = evaluate_limit_usage(job, view, now) if LIMITS_EXPRESSION in job else group.limit_usage
        claim = Claim(key, job, group.submitter, limit_usage, now, now)
        slot_set, allocator = group.autocluster.slot_set, self._config.allocator
        if slot_set is not self._config.machine_slots:
            self._claim_registry.add_claim(claim, slot, (), now)
            return Match(key, job, {}, {}, {})
        request = (
            allocation.evaluate_requests(job, view)
            if group.autocluster.plan.has_dynamic_requests
            else request
        )
        if slot.free_devices:
            claim.devices = allocation.find_matching_devices(job, view)
        claim.match_key = placement.get_match_key()
        self._claim_registry.add_claim(claim, slot, allocator.compute_allocation(job, request, view), now)
        return self._build_match(claim, job, source, request, now)

    def match_successor(self, key: int, is_eligible: Callable[[Match], bool], now: float) -> Match | None:
        """Match the first idle job to the slot of the running job `key`, if possible and if `is_eligible`.

        Call this after `match_jobs`. The job gets no claim until `transfer_claim`.
        """
        claim = self._claim_registry.claims[key]
        if not (placement := self.successors.select_successor(claim)):
            return None
        job_list, row, _, request = placement
        source, job = self._job_reader.read_job(successor_key := job_list.job_rows.keys[row])
        match = self._build_match(claim.copy_for_job(successor_key, job, now), job, source, request, now)
        if not is_eligible(match):
            return None
        self._index.idle_queue.remove_jobs(job_list, [row])
        return match

    def transfer_claim(self, old_key: int, key: int, job: Ad | None, now: float) -> None:
        self._claim_registry.transfer_claim(old_key, key, job, now)
        self._index.record_release(old_key)

    def _build_match(
        self, claim: Claim, job: dict[str, Cell], source: SourceBlock, request: Amounts, now: float
    ) -> Match:
        # As in HTCondor, the running job sees numbers where its requests are expressions.
        evaluated_requests: dict[str, Cell] = {
            name: request[resource_index] if request[resource_index] % 1 else int(request[resource_index])
            for resource_index, name in source.requests
            if type(job.get(name)) is bytes
        }
        claim_view = ClaimView(claim)
        match = Match(
            claim.key,
            job,
            LazyAd(claim_view, claim_view.build_full_ad),
            self._config.allocator.build_job_attributes(claim, now),
            evaluated_requests,
        )
        if names := source.macro_attributes + substitution.find_macro_attributes(job, source.block.varying):
            original_names = {name: source.block.original_names[name] for name in names}
            match.expand_macros(original_names, claim_view, now, self._config.private_attributes)
        return match

    def release_claim(self, key: int, now: float) -> None:
        """Release the claim of job `key`, whose run has ended or never started."""
        self._index.record_release(key)  # A prefetched job has left the idle queue, but has no claim.
        if self._claim_registry.release_claim(key, now):
            self._negotiator.mark_slots_changed(now)

    def adopt_job(self, key: int, job: Ad, now: float) -> None:
        """Recreate the claim of an already running job, whose ad has the values from `Match.attributes`."""
        self._claim_registry.adopt_job(key, job, now)

    def set_activity(self, key: int, activity: str, now: float) -> None:
        """Set the activity of job `key` to "Busy", "Suspended" or "Vacating"."""
        if (claim := self._claim_registry.claims.get(key)) and claim.activity != activity:
            claim.activity, claim.activity_since = activity, now
            claim.is_suspended_by_slot &= activity == "Suspended"

    @property
    def policy_interval(self) -> float | None:
        """The interval between calls of `evaluate_slot_policy`, or None while no job runs under a policy."""
        config = self._config
        if not (config.has_policy and config.machine_slots.running_count):
            return None
        return _SLICE_PAUSE_SECONDS if self._unpolled else config.polling_interval

    def evaluate_slot_policy(self, jobs: Table, now: float) -> list[tuple[int, str]]:
        """The jobs to "suspend", "continue" or "preempt". A long pass is resumed by the next call."""
        actions, claims, is_over = (
            [],
            self._claim_registry.claims,
            self._config.cpu_budget.start_short_time_slice(),
        )
        if not self._unpolled and self._config.has_policy:
            self._unpolled.extend(claims)
        while self._unpolled:
            claim = claims.get(self._unpolled.popleft())
            if (
                claim
                and claim.is_in_slot
                and (action := self._make_policy_evaluator(claim, jobs, now).get_action())
            ):
                claim.is_suspended_by_slot |= action == "suspend"
                actions.append((claim.key, action))
            if is_over():
                break
        return actions

    def get_preemption_hold(self, key: int, jobs: Table, now: float) -> tuple[str, int, int] | None:
        """Return the reason, code and subcode with which WANT_HOLD holds the preempted job `key`, or None."""
        return self._make_policy_evaluator(self._claim_registry.claims[key], jobs, now).get_hold_reason()

    def _make_policy_evaluator(self, claim: Claim, jobs: Table, now: float) -> SlotPolicyEvaluator:
        return SlotPolicyEvaluator(
            claim, get_current_job_ad(claim, jobs), self._config.startd_job_attributes, now
        )

    def take_slot_snapshot(self, now: float) -> SlotSnapshot:
        config = self._config
        return SlotSnapshot(config.machine_slots.slots, self._jobs, config.startd_job_attributes, now)

    def build_slot_ads(self, now: float) -> list[dict[str, Cell]]:
        return list(self.take_slot_snapshot(now).iter_ads())

    def build_schedd_attributes(self) -> dict[str, Cell]:
        """Build the schedd ad attributes that condor_q needs to analyze local and scheduler universe jobs."""
        local, scheduler = self._config.local_slots, self._config.scheduler_slots
        return {
            "StartLocalUniverse": local.slots[0].ad["Start"],
            "StartSchedulerUniverse": scheduler.slots[0].ad["Start"],
            "TotalLocalJobsRunning": local.running_count,
            "TotalSchedulerJobsRunning": scheduler.running_count,
        }

    def build_accounting_ads(self, now: float) -> list[dict[str, Cell]]:
        return self._accountant.build_ads(now)

    def serialize_usage(self, now: float) -> object:
        return self._accountant.serialize_usage(now)

    def set_user(self, name: str, change: str, value: object, now: float) -> None:
        """Apply `change` to the accounting record of `name`. Raises AccountError if it is invalid."""
        self._accountant.apply_change(name, change, value, now)
        self._negotiator.mark_changed()

    def find_blocking_reason(self, key: int, job: Ad) -> str | None:
        """Describe the limit, if any, that prevents this idle job from starting regardless of free slots."""
        config, now = self._config, self._now
        slot_set, submitter = (
            config.get_slot_set(job.get("jobuniverse")),
            config.fair_share.get_submitter(job),
        )
        if key in self._claim_registry.claims or not slot_set.slots:
            return None
        slot, cores = (
            SlotView(slot_set.slots[0], now),
            self._claim_registry.get_remaining_cores(slot_set, submitter),
        )
        if self._claim_registry.is_full(slot_set):
            return (
                f"{slot_set.running_count} jobs are running, and MAX_JOBS_RUNNING "
                f"is {config.max_running_jobs}"
            )
        if slot_set is not config.machine_slots and not is_true(
            evaluate_attribute("start", slot, job, now=now)
        ):
            knob = "START_LOCAL_UNIVERSE" if slot_set is config.local_slots else "START_SCHEDULER_UNIVERSE"
            return f"{knob} is not true, with {slot_set.running_count} such jobs running"
        if slot_set is config.scheduler_slots and cores <= 0:
            return f"{submitter} has reached MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER"
        if cores < math.inf and cores < max(1, allocation.evaluate_requests(job, slot)[CPUS]):
            return f"the ceiling of {submitter}, set with condor_userprio, leaves {max(cores, 0):g} cores"
        return config.limits.find_blocking_reason(evaluate_limit_usage(job, slot, now))
