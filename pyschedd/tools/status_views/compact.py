"""condor_status -compact: one line for each slot type of each machine."""

from collections.abc import Sequence

from pyschedd.tools.output.table import Column, Table
from pyschedd.tools.status_views import totals
from pyschedd.tools.status_views.ads import Row, get_number
from pyschedd.tools.status_views.status_tables import build_number_column, build_text_column
from pyschedd_protocol.ad_frame import Frame

_PLATFORM = 'strcat(Arch =?= "X86_64" ? "x64" : Arch, "/", OpSysAndVer ?: OpSys)'
_STATES, _ACTIVITIES = 'join(" ", ChildState ?: {})', 'join(" ", ChildActivity ?: {})'
_MAX_CHILD_MEMORY = "max(ChildMemory)"
_LOAD = "TotalLoadAvg * 1.0 / TotalCpus"
_TOTALS = ("TotalSlotCpus", "TotalSlotGpus", "TotalSlotMemory")
GROUP_KEYS = ("Machine", "SlotTypeID")
INPUTS = [
    *(_PLATFORM, _STATES, _ACTIVITIES, _MAX_CHILD_MEMORY, _LOAD, *_TOTALS),
    *(*GROUP_KEYS, "PartitionableSlot", "State", "Activity", "Cpus", "Memory", "RecentJobStarts"),
]


def group_slots(slots: Sequence[Row]) -> list[list[int]]:
    """Return the indexes of the slots that share each line. `slots` must have the values of GROUP_KEYS."""
    groups: dict[object, list[int]] = {}
    for position, slot in enumerate(slots):
        groups.setdefault(tuple(map(slot.get, GROUP_KEYS)), []).append(position)
    return list(groups.values())


def format_compact_view(slots: Sequence[Row], *, is_wide: bool) -> str:
    """Format the table and totals. `slots` are partitionable and static slots, with the values of INPUTS."""
    lines = [_summarize_slots([slots[position] for position in group]) for group in group_slots(slots)]
    table = _build_table()
    frame = Frame(len(lines), {}, {name: [line[name] for line in lines] for name in lines[0]})
    headings, *rows = table.render([frame])
    parts = [
        {_PLATFORM: slot.get(_PLATFORM), "State": state}
        for slot in slots
        for state, _ in _get_slot_states(slot)
    ]
    return "".join(
        [
            headings,
            "\n",
            *rows,
            totals.build_state_totals(_PLATFORM).format_text(parts, fits_key_width=is_wide),
        ]
    )


def _build_table() -> Table:
    return Table(
        [
            build_text_column("Machine"),
            build_text_column("Platform"),
            Column("Slots", "slots", width=5),
            build_number_column("Cpus", "TotalSlotCpus", "%4d"),
            build_number_column("Gpus", "TotalSlotGpus", "%4d"),
            build_number_column(" TotalGb", "TotalSlotMemory", "%8.2f"),
            build_number_column("FreCpu", "cpus", "%6d"),
            build_number_column(" FreeGb ", "memory", "%8.2f"),
            build_number_column("CpuLoad", "load", "%7.2f"),
            build_text_column("ST"),
            build_number_column("Jobs/Min", "starts", "%8.2f", "_".ljust(8)),
            build_number_column("MaxSlotGb", "largest", "%9.2f", "*".ljust(9)),
        ]
    )


def _has_free_resources(slot: Row) -> bool:
    return (
        slot.get("State") == "Unclaimed" and get_number(slot, "Cpus") > 0 and get_number(slot, "Memory") > 0
    )


def _get_child_states(slot: Row) -> list[tuple[str, str]]:
    states, activities = (str(slot.get(name, "")).split() for name in (_STATES, _ACTIVITIES))
    return list(zip(states, activities, strict=False))


def _get_slot_states(slot: Row) -> list[tuple[str, str]]:
    """Return the state and activity of `slot` and its children.

    A fully allocated partitionable slot is itself omitted.
    """
    parent_state = [(str(slot.get("State", "?")), str(slot.get("Activity", "?")))]
    return (
        _get_child_states(slot) + parent_state
        if _has_free_resources(slot)
        else _get_child_states(slot) or parent_state
    )


def _summarize_slots(slots: Sequence[Row]) -> Row:
    is_static = slots[0].get("PartitionableSlot") is not True
    unclaimed = [slot for slot in slots if slot.get("State") == "Unclaimed"]
    # Static slots of one type are identical, and the line shows the size of one.
    sums = {
        name: sum(get_number(slot, name) for slot in (slots[:1] if is_static else slots)) for name in _TOTALS
    }
    starts = sum(get_number(slot, "RecentJobStarts") for slot in slots)
    max_memory = max(get_number(slot, "Memory" if is_static else _MAX_CHILD_MEMORY) for slot in slots)
    states, activities = zip(*(part for slot in slots for part in _get_slot_states(slot)), strict=True)
    return {
        "Machine": slots[0].get("Machine"),
        "Platform": slots[0].get(_PLATFORM),
        "slots": f"{len(slots):4}S"
        if is_static
        else f"{sum(len(_get_child_states(slot)) for slot in slots):4} ",
        "TotalSlotCpus": sums["TotalSlotCpus"],
        "TotalSlotGpus": sums["TotalSlotGpus"] if "TotalSlotGpus" in slots[0] else None,
        "TotalSlotMemory": sums["TotalSlotMemory"] / 1024,
        "cpus": sum(get_number(slot, "Cpus") for slot in unclaimed),
        "memory": sum(get_number(slot, "Memory") for slot in unclaimed) / 1024,
        "load": slots[0].get(_LOAD),
        "ST": _get_common_initial(states) + _get_common_initial(activities).lower(),
        "starts": starts / 20 if "RecentJobStarts" in slots[0] else None,
        "largest": max_memory / 1024 or None,
    }


def _get_common_initial(words: Sequence[str]) -> str:
    return words[0][:1] if len(set(words)) == 1 else "*"
