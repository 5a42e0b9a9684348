"""Allocates resources to a matched job, and builds the job attributes that record the allocation."""

from collections.abc import Iterable
from itertools import compress

from pyschedd.classad.ad import Ad
from pyschedd.classad.cells import cell_from_value, cell_to_text, is_attribute_name
from pyschedd.classad.expression import Expression, compile_text, evaluate_attribute
from pyschedd.classad.values import UNDEFINED, is_true
from pyschedd.eventlog.events import EXECUTE_ATTRIBUTES
from pyschedd.matchmaking.config_expressions import compile_knob
from pyschedd.matchmaking.hardware import CPUS, STANDARD_RESOURCES
from pyschedd.matchmaking.job_classifier import parse_request_amount
from pyschedd.matchmaking.slots import (
    Amounts,
    Claim,
    ClaimView,
    Slot,
    SlotView,
    references_only_my_ad,
    request_fits,
)
from pyschedd.settings.literals import split_list
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Cell

_LOGGED_NAMES = "userlogexecuteeventattrs"
_MAX_HISTORY_LENGTH = 100
_MAX_CACHE_SIZE = 1000
_REQUEST_ATTRIBUTES = frozenset(f"request{name.lower()}" for name in STANDARD_RESOURCES)


def evaluate_requests(job: Ad, slot: SlotView) -> Amounts:
    values = (
        evaluate_attribute(f"request{resource.name}", job, slot, now=slot.now)
        for resource in slot.slot.resources
    )
    return tuple(
        parse_request_amount(None if value is UNDEFINED else value, resource_index)
        for resource_index, value in enumerate(values)
    )


def find_matching_devices(job: Ad, slot: SlotView) -> dict[int, tuple[str, ...]]:
    """Return the free devices of `slot` that satisfy RequireGPUs and the like, by resource index."""
    matching_devices = {}
    for resource_index, free_devices in slot.slot.free_devices.items():
        name = slot.slot.resources[resource_index].name
        if job.get(f"require{name.lower()}") is not None:
            test = compile_text(f"evalInEachContext(MY.Require{name}, TARGET.Available{name})")
            if isinstance(results := test.evaluate(job, slot, now=slot.now), list):
                matching_devices[resource_index] = tuple(compress(free_devices, map(is_true, results)))
    return matching_devices


class ResourceAllocator:
    def __init__(self, settings: Settings) -> None:
        self._rounding_expressions = [
            compile_knob(settings, f"MODIFY_REQUEST_EXPR_REQUEST{name}") for name in STANDARD_RESOURCES
        ]
        self.is_rounding_cacheable = all(
            map(_references_only_requests, filter(None, self._rounding_expressions))
        )
        self._rounding_cache: dict[Amounts, tuple[Amounts, Amounts]] = {}
        self._machine_attributes = settings.get_list("SYSTEM_JOB_MACHINE_ATTRS")
        self._history_length = settings.get_integer("SYSTEM_JOB_MACHINE_ATTRS_HISTORY_LENGTH")

    def compute_allocation(self, job: Ad, request: Amounts, slot: SlotView) -> Amounts:
        """Return `request` rounded up if `slot` has that much free, and otherwise unrounded."""
        if not self.is_rounding_cacheable or slot.slot.free_devices:
            rounded, allocation = self._round_request(job, request, slot)
        elif cached := self._rounding_cache.get(request):
            rounded, allocation = cached
        else:
            if len(self._rounding_cache) >= _MAX_CACHE_SIZE:
                self._rounding_cache.clear()
            rounded, allocation = self._rounding_cache[request] = self._round_request(job, request, slot)
        return (
            allocation
            if request_fits(rounded, slot.free)
            else _round_to_allocation_units(map(min, request, slot.free), slot.slot)
        )

    def _round_request(self, job: Ad, request: Amounts, slot: SlotView) -> tuple[Amounts, Amounts]:
        """Return `request` as the knobs round it, and the same in allocation units."""
        rounded = list(request)
        for resource_index, rounding in enumerate(self._rounding_expressions):
            value = rounding.evaluate(job, slot, now=slot.now) if rounding else None
            if isinstance(value, int | float) and value >= 0:
                rounded[resource_index] = value
        return tuple(rounded), _round_to_allocation_units(rounded, slot.slot)

    def build_job_attributes(self, claim: Claim, now: float) -> dict[str, Cell]:
        """Build the job attributes for `claim`. The result is shared between jobs and must not be mutated."""
        job, claimed_slot = claim.job, claim.claimed_slot
        uses_defaults = (
            job.get("jobmachineattrs") is None
            and job.get("jobmachineattrshistorylength") is None
            and job.get(_LOGGED_NAMES) is None
        )
        if uses_defaults and claimed_slot.attributes:
            return claimed_slot.attributes
        attributes = self._build_slot_attributes(claim) | self.build_machine_history(
            job, ClaimView(claim), now
        )
        recorded_names = map(str.lower, self._machine_attributes)
        if (
            uses_defaults
            and self._history_length <= 1
            and all(map(claimed_slot.is_constant_attribute, recorded_names))
        ):
            claimed_slot.attributes = attributes
        return attributes

    @staticmethod
    def _build_slot_attributes(claim: Claim) -> dict[str, Cell]:
        assert claim.slot
        slot = claim.claimed_slot.ad
        attributes: dict[str, Cell] = {
            "RemoteHost": slot.get("name"),
            "RemoteSlotID": slot.get("slotid"),
            "StartdIpAddr": slot.get("startdipaddr"),
        }
        names = [resource.name[0].upper() + resource.name[1:] for resource in claim.slot.resources]
        if len(names) > len(STANDARD_RESOURCES):
            attributes["ProvisionedResources"] = " ".join(names)  # for the job's events
        for resource_index, resource in enumerate(claim.slot.resources):
            attributes[f"{names[resource_index]}Provisioned"] = claim.amounts[resource_index]
            if resource_index in claim.devices:
                attributes[f"Assigned{resource.name}"] = ",".join(claim.devices[resource_index]) or None
        return attributes

    def build_machine_history(self, job: Ad, slot: Ad, now: float) -> dict[str, Cell]:
        """Build the MachineAttr attributes: MachineAttrName0 is for this run, and MachineAttrName1 for the
        previous one.
        """
        names, length = job.get("jobmachineattrs"), job.get("jobmachineattrshistorylength")
        length = min(max(self._history_length, length if type(length) is int else 0), _MAX_HISTORY_LENGTH)
        history: dict[str, Cell] = {}
        job_names = filter(is_attribute_name, split_list(names)) if type(names) is str else ()
        for name in (*self._machine_attributes, *job_names) if length > 0 else ():
            for age in range(1, length):
                if (previous_value := job.get(f"machineattr{name.lower()}{age - 1}")) is not None:
                    history[f"MachineAttr{name}{age}"] = previous_value
            history[f"MachineAttr{name}0"] = cell_from_value(evaluate_attribute(name, slot, job, now=now))
        if type(logged_names := job.get(_LOGGED_NAMES)) is str:
            history[EXECUTE_ATTRIBUTES] = _format_slot_attributes(logged_names, slot, job, now)
        return history


def _format_slot_attributes(names: str, slot: Ad, job: Ad, now: float) -> str | None:
    """Return a line `Name = value` for each of the comma-separated `names` that `slot` has."""
    cells = {
        name: cell_from_value(evaluate_attribute(name, slot, job, now=now))
        for name in filter(is_attribute_name, split_list(names))
        if slot.get(name.lower()) is not None
    }
    return (
        "\n".join(f"{name} = {cell_to_text(cell)}".replace("\n", "|") for name, cell in cells.items()) or None
    )


def _references_only_requests(expression: Expression) -> bool:
    return references_only_my_ad(expression) and expression.references <= _REQUEST_ATTRIBUTES


def _round_to_allocation_units(amounts: Iterable[float], slot: Slot) -> Amounts:
    """Round `amounts` up to integers. Only custom resources without devices may be fractional."""
    return tuple(
        amount
        if resource_index >= len(STANDARD_RESOURCES)
        and resource_index not in slot.free_devices
        and amount != int(amount)
        else max(int(-(-amount // 1)), 1 if resource_index == CPUS else 0)
        for resource_index, amount in enumerate(amounts)
    )


def restore_allocation(claim: Claim, slot: Slot, attributes: Ad, now: float) -> Amounts:
    """Return the amounts allocated to an already running job, and record its devices in `claim`."""
    requests = evaluate_requests(claim.job, SlotView(slot, now))
    amounts = []
    claim.devices = {}
    for resource_index, resource in enumerate(slot.resources):
        amount = attributes.get(f"{resource.name.lower()}provisioned")
        amounts.append(
            amount if isinstance(amount, int | float) else min(requests[resource_index], resource.amount)
        )
        if type(devices := attributes.get(f"assigned{resource.name.lower()}")) is str:
            claim.devices[resource_index] = tuple(split_list(devices))
    return tuple(amounts)
