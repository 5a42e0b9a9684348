"""A slot, the claims on it, and the ads that describe them."""

import copy
import heapq
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from operator import add, le, sub

from pyschedd.classad.ad import Ad
from pyschedd.classad.cells import cell_from_value, to_lowercase_keys
from pyschedd.classad.expression import Expression, compile_cell, evaluate_attribute
from pyschedd.classad.lazy_ad import LayeredAd, Layers
from pyschedd.matchmaking.analysis import build_device_list
from pyschedd.matchmaking.concurrency_limits import LimitUsage
from pyschedd.matchmaking.hardware import CPUS, DISK, MEMORY, STANDARD_RESOURCES, Resource
from pyschedd.queue.schema import format_job_id
from pyschedd_protocol.ad_frame import Cell

Amounts = tuple[float, ...]  # of each of a machine's resources
# A job's group in the idle queue, its request and its priority. Jobs with equal keys match alike.
type MatchKey = tuple[Hashable, Amounts, int]


def references_only_my_ad(expression: Expression) -> bool:
    is_pure = not (expression.uses_time or expression.is_random or expression.is_opaque)
    return is_pure and not expression.target_references


def request_fits(request: Amounts, free: Amounts) -> bool:
    return all(map(le, request, free))


@dataclass(frozen=True, slots=True)
class HostSensors:
    """Host measurements, read only when an expression or a query needs them."""

    get_load_average: Callable[[], float] = float
    get_last_keystroke_time: Callable[[], float] = float


@dataclass(slots=True, eq=False)
class ClaimedSlot:
    """The job-independent data of a claimed slot, cached for the next job with the same allocation.

    `ad` has lower-case names. `weight` and `attributes` are cached once they are known not to depend on the
    job.
    """

    amounts: Amounts
    devices: dict[int, tuple[str, ...]]
    ad: dict[str, Cell]
    weight: float | None = None
    attributes: dict[str, Cell] | None = None
    original_case_ad: dict[str, Cell] | None = None  # cached once a starter has needed it

    def is_constant_attribute(self, name: str) -> bool:
        """Return whether attribute `name` has the same value for every job, at any time."""
        cell = self.ad.get(name)
        if type(cell) is not bytes:
            return name not in _LOWERCASE_CLAIM_GETTERS
        expression = compile_cell(cell)
        return references_only_my_ad(expression) and all(
            reference not in _LOWERCASE_CLAIM_GETTERS
            and isinstance(self.ad.get(reference), int | float | str)
            for reference in expression.references
        )


@dataclass(slots=True, eq=False)
class Claim:
    """A job's claim on a slot, or on part of one. `job` is its ad at the start of the claim."""

    key: int
    job: Ad
    submitter: str
    limit_usage: LimitUsage
    start_time: float
    activity_since: float
    activity: str = "Busy"
    is_suspended_by_slot: bool = False
    slot: Slot | None = None  # None: no slot of the current configuration can take it
    dynamic_slot_id: int = 0
    amounts: Amounts = ()
    devices: dict[int, tuple[str, ...]] = field(default_factory=dict)  # by resource index
    weight: float = 0
    match_key: MatchKey | None = None  # None unless the current negotiator has matched it
    claimed_slot: ClaimedSlot = field(init=False)  # while it is in a slot

    def copy_for_job(self, key: int, job: Ad, now: float) -> Claim:
        """Return an unregistered claim of job `key` on the same resources."""
        claim = Claim(key, job, self.submitter, self.limit_usage, now, now, match_key=self.match_key)
        claim.slot, claim.dynamic_slot_id, claim.claimed_slot = (
            self.slot,
            self.dynamic_slot_id,
            self.claimed_slot,
        )
        claim.amounts, claim.devices = self.amounts, self.devices
        return claim

    @property
    def is_in_slot(self) -> bool:
        """False for jobs of the local and scheduler universes."""
        return bool(self.slot and self.slot.resources)


class Slot:
    """A static or partitionable slot.

    `ad` has the constant attributes, and `dynamic_attributes` computes the others.
    """

    def __init__(
        self,
        ad: dict[str, Cell],
        resources: Sequence[Resource],
        is_partitionable: bool,
        policy: dict[str, Expression],
        sensors: HostSensors,
        now: float,
    ) -> None:
        self.ad = ad
        self.lowercase_ad = to_lowercase_keys(ad)
        if not is_partitionable:  # as in HTCondor, though requests are still checked
            self.ad["Requirements"] = b"START"
            del self.ad["WithinResourceLimits"]
        self.name = str(ad["Name"])
        self.resources = resources
        self.is_partitionable = is_partitionable
        self.policy = policy
        self.sensors = sensors
        self.totals = tuple(resource.amount for resource in resources)
        self._set_free(self.totals)
        self.free_devices = {
            resource_index: list(resource.devices)
            for resource_index, resource in enumerate(resources)
            if resource.devices
        }
        self.claims: dict[int, Claim] = {}
        self.idle_since = now
        self.start_count = 0
        self._free_slot_ids: list[int] = []
        self._claimed_slot_cache: dict[int, ClaimedSlot] = {}
        self.dynamic_attributes = _get_dynamic_attributes(
            tuple(resource.name for resource in resources), is_partitionable
        )
        if is_partitionable and self.free_devices:
            self.dynamic_attributes = self.dynamic_attributes | {
                f"available{resources[resource_index].name.lower()}": _make_available_devices_attribute(
                    self, resource_index
                )
                for resource_index in self.free_devices
            }

    def copy(self) -> Slot:
        """Return a read-only copy that later claims and releases do not affect."""
        slot = copy.copy(self)
        slot.claims = self.claims.copy()
        slot.free_devices = {index: devices.copy() for index, devices in self.free_devices.items()}
        return slot

    def _set_free(self, free: Amounts) -> None:
        self.free = free
        self.is_open = not free or (free[CPUS] > 0 and free[MEMORY] > 0 and free[DISK] > 0)

    def add_claim(self, claim: Claim, amounts: Amounts, dynamic_slot_id: int = 0) -> None:
        """Allocate `amounts` to `claim`.

        `claim.devices` and `dynamic_slot_id` are preferences, used if they are free.
        """
        claim.slot = self
        claim.dynamic_slot_id = (
            dynamic_slot_id
            if dynamic_slot_id and dynamic_slot_id not in self.claims
            else self._allocate_slot_id()
        )
        if dynamic_slot_id and dynamic_slot_id in self._free_slot_ids:
            self._free_slot_ids.remove(dynamic_slot_id)
            heapq.heapify(self._free_slot_ids)
        claim.amounts = amounts if self.is_partitionable else self.totals
        if self.free_devices or claim.devices:
            self._assign_devices(claim)
        self.claims[claim.dynamic_slot_id] = claim
        if self.resources:
            claim.claimed_slot = self._get_claimed_slot(claim)
        self._set_free(tuple(map(sub, self.free, claim.amounts)))
        self.start_count += 1

    def _assign_devices(self, claim: Claim) -> None:
        requested_devices, claim.devices = claim.devices, {}
        for resource_index, free_devices in self.free_devices.items():
            preferred = [
                device for device in requested_devices.get(resource_index, ()) if device in free_devices
            ]
            claim.devices[resource_index] = tuple(dict.fromkeys(preferred + free_devices))[
                : int(claim.amounts[resource_index])
            ]
            free_devices[:] = [
                device for device in free_devices if device not in claim.devices[resource_index]
            ]

    def _allocate_slot_id(self) -> int:
        while self._free_slot_ids:
            if (dynamic_slot_id := heapq.heappop(self._free_slot_ids)) not in self.claims:
                return dynamic_slot_id
        dynamic_slot_id = len(self.claims) + 1
        while dynamic_slot_id in self.claims:
            dynamic_slot_id += 1
        return dynamic_slot_id

    def release_claim(self, claim: Claim, now: float) -> None:
        del self.claims[claim.dynamic_slot_id]
        heapq.heappush(self._free_slot_ids, claim.dynamic_slot_id)
        for resource_index, devices in claim.devices.items():
            free_devices = {*self.free_devices[resource_index], *devices}
            self.free_devices[resource_index] = [
                device for device in self.resources[resource_index].devices if device in free_devices
            ]
        # Floating-point sums drift, so an empty slot is reset to its totals.
        self._set_free(tuple(map(add, self.free, claim.amounts)) if self.claims else self.totals)
        if not self.is_partitionable:
            self.idle_since = now

    def build_ad(self, now: float) -> dict[str, Cell]:
        """Build the ad of a partitionable slot, or of an unclaimed static slot."""
        view = SlotView(self, now)
        return self.ad | {name: compute(view) for name, compute in self.dynamic_attributes.values()}

    def build_claimed_ad(self, claim: Claim) -> dict[str, Cell]:
        """Build the ad of the dynamic or static slot of `claim`, without the time-dependent attributes."""
        allocation_ad = claim.claimed_slot.original_case_ad or self.build_allocation_ad(claim)
        return allocation_ad | _build_claim_attributes(claim)

    def _get_claimed_slot(self, claim: Claim) -> ClaimedSlot:
        claimed_slot = self._claimed_slot_cache.get(claim.dynamic_slot_id)
        if (
            claimed_slot is None
            or claimed_slot.amounts != claim.amounts
            or claimed_slot.devices != claim.devices
        ):
            ad = to_lowercase_keys(self.build_allocation_ad(claim))
            claimed_slot = self._claimed_slot_cache[claim.dynamic_slot_id] = ClaimedSlot(
                claim.amounts, claim.devices, ad
            )
        return claimed_slot

    def build_allocation_ad(self, claim: Claim) -> dict[str, Cell]:
        """Build the attributes of the slot of `claim` that depend only on its allocation."""
        ad = self.ad | {
            "ClientMachine": self.ad["Machine"],
            "RemoteAutoregroup": False,
            "RemoteNegotiatingGroup": "<none>",
        }
        if self.is_partitionable:
            self._make_dynamic(ad, claim)
        return ad

    def _make_dynamic(self, ad: dict[str, Cell], claim: Claim) -> None:
        del ad["PartitionableSlot"]
        ad["Name"] = self.name.replace("@", f"_{claim.dynamic_slot_id}@", 1)
        ad |= {
            "SlotType": "Dynamic",
            "DynamicSlot": True,
            "DSlotId": claim.dynamic_slot_id,
            "ParentSlotId": ad["SlotID"],
        }
        ad["VirtualMemory"] = 0
        for resource_index, resource in enumerate(self.resources):
            if resource.devices:
                for name in resource.build_attributes():
                    del ad[name]
                ad[f"Available{resource.name}"] = build_device_list(resource.name, ())
            ad |= Resource(
                resource.name,
                claim.amounts[resource_index],
                claim.devices.get(resource_index, ()),
                resource.properties,
            ).build_attributes()


_CLAIM_ATTRIBUTE_GETTERS: dict[str, Callable[[Claim], Cell]] = {
    "State": lambda claim: "Preempting" if claim.activity == "Vacating" else "Claimed",
    "Activity": lambda claim: claim.activity,
    "EnteredCurrentState": lambda claim: int(claim.start_time),
    "EnteredCurrentActivity": lambda claim: int(claim.activity_since),
    "JobStart": lambda claim: int(claim.start_time),
    "MyCurrentTime": lambda claim: int(claim.start_time),
    "JobId": lambda claim: format_job_id(claim.key),
    "RemoteOwner": lambda claim: claim.job.get("user") or claim.submitter,
    "RemoteUser": lambda claim: claim.job.get("user") or claim.submitter,
    "GlobalJobId": lambda claim: claim.job.get("globaljobid"),
    "JobUniverse": lambda claim: claim.job.get("jobuniverse"),
    "ConcurrencyLimits": lambda claim: claim.job.get("concurrencylimits"),
    "AccountingGroup": lambda claim: claim.submitter if claim.job.get("accountinggroup") else None,
}
_LOWERCASE_CLAIM_GETTERS = {name.lower(): getter for name, getter in _CLAIM_ATTRIBUTE_GETTERS.items()}


def _build_claim_attributes(claim: Claim) -> dict[str, Cell]:
    return {
        name: cell for name, getter in _CLAIM_ATTRIBUTE_GETTERS.items() if (cell := getter(claim)) is not None
    }


class ClaimView(LayeredAd):
    """A claimed slot as an ad."""

    __slots__ = ("_cells", "_claim", "_slot")

    def __init__(self, claim: Claim) -> None:
        assert claim.slot
        self._claim, self._slot, self._cells = claim, claim.slot, claim.claimed_slot.ad

    def get(self, name: str) -> Cell:
        if (
            name in _LOWERCASE_CLAIM_GETTERS
            and (cell := _LOWERCASE_CLAIM_GETTERS[name](self._claim)) is not None
        ):
            return cell
        return self._cells.get(name)

    def get_layers(self) -> Layers:
        if not (claimed_slot := self._claim.claimed_slot).original_case_ad:
            claimed_slot.original_case_ad = self._slot.build_allocation_ad(self._claim)
        return claimed_slot.original_case_ad, _build_claim_attributes(self._claim)

    def build_full_ad(self) -> dict[str, Cell]:
        allocation_ad, claim_attributes = self.get_layers()
        return allocation_ad | claim_attributes


class SlotView:
    """An open slot as an ad: in its current state, or with `as_if_empty` as if it had no claims."""

    __slots__ = ("claims", "free", "now", "slot")

    def __init__(self, slot: Slot, now: float, *, as_if_empty: bool = False) -> None:
        self.slot = slot
        self.now = now
        self.free = slot.totals if as_if_empty else slot.free
        self.claims = {} if as_if_empty else slot.claims

    def get(self, name: str) -> Cell:
        dynamic_attribute = self.slot.dynamic_attributes.get(name)
        return dynamic_attribute[1](self) if dynamic_attribute else self.slot.lowercase_ad.get(name)


# the name in original case, and the function that computes the value
DynamicAttribute = tuple[str, Callable[[SlotView], Cell]]


def _get_keyboard_idle_time(view: SlotView) -> int:
    return max(0, int(view.now - view.slot.sensors.get_last_keystroke_time()))


def _compute_job_load(view: SlotView) -> float:
    """Return the load that is attributed to jobs, which is at most the number of claimed cores."""
    return min(view.slot.sensors.get_load_average(), float(view.slot.totals[0] - view.free[0]))


def compute_claim_loads(claim: Claim, view: SlotView) -> dict[str, Cell]:
    """Return the share of the job load that belongs to the dynamic slot of `claim`, in proportion to its
    cores.
    """
    cores = view.slot.totals[0] - view.free[0]
    share = round(_compute_job_load(view) * claim.amounts[0] / cores, 2) if cores else 0.0
    return {"LoadAvg": share, "CondorLoadAvg": share}


TIME_DEPENDENT_ATTRIBUTES: dict[str, Callable[[SlotView], Cell]] = {
    "ClockDay": lambda view: (time.localtime(view.now).tm_wday + 1) % 7,
    "ClockMin": lambda view: 60 * time.localtime(view.now).tm_hour + time.localtime(view.now).tm_min,
    "MyCurrentTime": lambda view: int(view.now),
    "LastHeardFrom": lambda view: int(view.now),
    "KeyboardIdle": _get_keyboard_idle_time,
    "ConsoleIdle": _get_keyboard_idle_time,
    "LoadAvg": lambda view: view.slot.sensors.get_load_average(),
    "TotalLoadAvg": lambda view: view.slot.sensors.get_load_average(),
    "CondorLoadAvg": _compute_job_load,
    "TotalCondorLoadAvg": _compute_job_load,
}
TIME_DEPENDENT_NAMES = frozenset(map(str.lower, TIME_DEPENDENT_ATTRIBUTES))

_CHILD_NAMES = (
    *STANDARD_RESOURCES,
    "AccountingGroup",
    "Activity",
    "DSlotId",
    "EnteredCurrentState",
    "Name",
    "State",
)
_dynamic_attribute_cache: dict[tuple[tuple[str, ...], bool], dict[str, DynamicAttribute]] = {}


def _get_dynamic_attributes(
    resources: tuple[str, ...], is_partitionable: bool
) -> dict[str, DynamicAttribute]:
    """Return the dynamic attributes by lower-case name. Slots with the same arguments share the table."""
    if (resources, is_partitionable) in _dynamic_attribute_cache:
        return _dynamic_attribute_cache[resources, is_partitionable]
    getters = TIME_DEPENDENT_ATTRIBUTES | dict.fromkeys(
        ("EnteredCurrentState", "EnteredCurrentActivity"), _get_idle_since
    )
    getters["JobStarts"] = lambda view: view.slot.start_count
    if not resources:
        getters = dict.fromkeys(("TotalLocalJobsRunning", "TotalSchedulerJobsRunning"), _count_claims)
    elif is_partitionable:
        getters |= {
            name: _make_free_amount_getter(resource_index) for resource_index, name in enumerate(resources)
        }
        getters |= {
            f"Child{name}": _make_child_list_getter(name)
            for name in (*_CHILD_NAMES, "RemoteOwner", "RemoteUser")
        }
        getters["NumDynamicSlots"] = _count_claims
    table = _dynamic_attribute_cache[resources, is_partitionable] = {
        name.lower(): (name, compute) for name, compute in getters.items()
    }
    return table


def _get_idle_since(view: SlotView) -> Cell:
    return int(view.slot.idle_since)


def _count_claims(view: SlotView) -> Cell:
    return len(view.claims)


def _make_free_amount_getter(resource_index: int) -> Callable[[SlotView], Cell]:
    return lambda view: max(0, view.free[resource_index])


def _make_child_list_getter(name: str) -> Callable[[SlotView], Cell]:
    def get_child_values(view: SlotView) -> Cell:
        cells = [ClaimView(claim).get(name.lower()) for claim in view.claims.values()]
        return cell_from_value([evaluate_attribute("x", {"x": cell}, now=view.now) for cell in cells])

    return get_child_values


def _make_available_devices_attribute(slot: Slot, resource_index: int) -> DynamicAttribute:
    resource = slot.resources[resource_index]
    return f"Available{resource.name}", lambda view: build_device_list(
        resource.name, view.slot.free_devices[resource_index] if view.claims else resource.devices
    )
