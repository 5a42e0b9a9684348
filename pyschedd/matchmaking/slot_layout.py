"""Divides a machine into slots, by NUM_SLOTS, NUM_SLOTS_TYPE_n and SLOT_TYPE_n."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pyschedd.matchmaking.config_expressions import find_knob_suffixes
from pyschedd.matchmaking.hardware import CPUS, DISK, MEMORY, STANDARD_RESOURCES, Resource
from pyschedd.settings.settings import Settings

MAX_SLOTS = 20_000

_NUMBER = r"\d+\.?\d*|\.\d+"
_SHARE = re.compile(rf"({_NUMBER})\s*(?:(%)|/\s*({_NUMBER})|([kmgtp])(?:i?b)?)?")
_ALIASES = {"cpus": CPUS, "ram": MEMORY, "memory": MEMORY, "swap": None, "virtualmemory": None, "disk": DISK}
_MIN_AMOUNTS = {CPUS: 1, MEMORY: 1, DISK: 1024}
_UNITS = {MEMORY: "m", DISK: "k"}


@dataclass(frozen=True, slots=True)
class SlotSpec:
    """The type and resource amounts of a slot to create."""

    type_id: int
    is_partitionable: bool
    amounts: tuple[float, ...]


def build_slot_specs(settings: Settings, resources: Sequence[Resource]) -> list[SlotSpec]:
    counts = _count_slots_by_type(settings, resources)
    shares = {type_id: _parse_shares(settings, f"SLOT_TYPE_{type_id}", resources) for type_id in counts}
    auto_shares = [
        _compute_auto_share(settings, resource, resource_index, counts, shares)
        for resource_index, resource in enumerate(resources)
    ]
    specs = []
    for type_id, count in counts.items():
        is_partitionable = settings.get_boolean(f"SLOT_TYPE_{type_id}_PARTITIONABLE")
        for _ in range(count):
            amounts = tuple(
                next(auto_shares[index]) if share is None else share
                for index, share in enumerate(shares[type_id])
            )
            specs.append(SlotSpec(type_id, is_partitionable, amounts))
    return specs


def _get_count_knob_name(type_id: int) -> str:
    return f"NUM_SLOTS_TYPE_{type_id}" if type_id else "NUM_SLOTS"


def _count_slots_by_type(settings: Settings, resources: Sequence[Resource]) -> dict[int, int]:
    """Return the number of slots of each type. Type 0 is the default type."""
    type_ids = sorted(
        {int(type_id) for type_id in find_knob_suffixes(settings, r"NUM_SLOTS_TYPE_([1-9]\d*)")}
    )
    counts = {
        type_id: count
        for type_id in type_ids
        if (count := settings.get_integer(_get_count_knob_name(type_id)))
    }
    if not counts and settings.get_text("NUM_SLOTS").strip():
        counts = {0: settings.get_integer("NUM_SLOTS")}
    for type_id, count in counts.items():
        if not 0 <= count <= MAX_SLOTS:
            knob = _get_count_knob_name(type_id)
            raise settings.make_error(knob, f"{knob} must be from 0 to {MAX_SLOTS}, not {count}")
    return counts or {
        0: 1 if settings.get_boolean("SLOT_TYPE_0_PARTITIONABLE") else int(resources[CPUS].amount)
    }


def _parse_shares(settings: Settings, knob: str, resources: Sequence[Resource]) -> list[float | None]:
    """Parse `knob` into a slot's amount of each resource. None means an equal share of the remainder."""
    text = re.sub(r"\s*=\s*", "=", settings.get_text(knob).strip())
    items = text.split("\n" if "\n" in text else "," if "," in text else None)
    default, shares_by_index = "auto", {}
    try:
        for item in filter(None, (item.strip(" \t\r,").lower() for item in items)):
            name, equals, share = item.partition("=")
            if equals:
                shares_by_index[_find_resource_index(name, resources)] = share
            elif "%" in item or "/" in item or item.startswith(("auto", "min")):
                default = item
            else:
                raise ValueError(f"'{item}' is not a fraction, a percentage or `name = amount`")
        return [
            _parse_share(shares_by_index.get(resource_index, default), resource_index, resource)
            for resource_index, resource in enumerate(resources)
        ]
    except ValueError as error:
        raise settings.make_error(knob, f"{knob}: {error}") from None


def _find_resource_index(name: str, resources: Sequence[Resource]) -> int | None:
    """Return the index of resource `name`; standard names may be abbreviated.

    None means swap, which is not allocated.
    """
    indexes = {resource.name.lower(): resource_index for resource_index, resource in enumerate(resources)}
    if name in indexes:
        return indexes[name]
    for alias, resource_index in _ALIASES.items():
        if name and alias.startswith(name):
            return resource_index
    if name == "gpus":  # one configuration may serve machines with and without GPUs
        return None
    raise ValueError(f"this machine has no resource called '{name}'")


def _parse_share(share: str, resource_index: int, resource: Resource) -> float | None:
    if share in ("auto", "automatic"):
        return None
    parsed = _SHARE.fullmatch("1/128" if share in ("min", "minimal") else share)
    if not parsed or (parsed[3] and not float(parsed[3])):
        raise ValueError(f"'{share}' is not a number, a fraction, a percentage or auto")
    amount, percent, denominator, unit = float(parsed[1]), parsed[2], parsed[3], parsed[4]
    if percent or denominator:
        amount = amount * resource.amount / (100 if percent else float(denominator))
    elif unit and resource_index in _UNITS:
        amount *= 1024 ** ("kmgtp".index(unit) - "kmgtp".index(_UNITS[resource_index]))
    return max(int(amount), _MIN_AMOUNTS.get(resource_index, 0))


def _compute_auto_share(
    settings: Settings,
    resource: Resource,
    resource_index: int,
    counts: dict[int, int],
    shares: dict[int, list[float | None]],
) -> Iterator[float]:
    """The amount for each slot without a stated share. Raises ConfigError if there is too little."""
    remaining, auto_slot_count = resource.amount, 0
    for type_id, count in counts.items():
        share = shares[type_id][resource_index]
        remaining -= count * (share or 0)
        auto_slot_count += count if share is None else 0
        if remaining < (auto_slot_count if resource_index in (CPUS, MEMORY) else 0):
            knob = _get_count_knob_name(type_id)
            reason = f"{knob}: the slots need more {resource.name} than the machine's {resource.amount}"
            raise settings.make_error(knob, reason)
    if resource_index < len(STANDARD_RESOURCES):
        return itertools.repeat(remaining if auto_slot_count <= 1 else int(remaining // auto_slot_count))
    return _distribute_amount(remaining, auto_slot_count)


def _distribute_amount(remaining: float, slot_count: int) -> Iterator[float]:
    """Yield `slot_count` amounts that sum to `remaining`. As in HTCondor, the first slots get the excess."""
    for remaining_slots in range(slot_count, 0, -1):
        amount = min(math.ceil(remaining / remaining_slots), remaining)
        remaining -= amount
        yield amount
