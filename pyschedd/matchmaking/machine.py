"""A machine, and the slot attributes that do not depend on running jobs."""

from collections.abc import Callable, Sequence

from pyschedd.classad.cells import cell_from_text, is_attribute_name, override_attributes
from pyschedd.common.condor_version import CONDOR_VERSION
from pyschedd.matchmaking import hardware
from pyschedd.matchmaking.config_expressions import compile_knob
from pyschedd.matchmaking.hardware import CPUS, DISK, MEMORY, STANDARD_RESOURCES, Resource
from pyschedd.matchmaking.slot_layout import SlotSpec, build_slot_specs
from pyschedd.matchmaking.slots import HostSensors, Slot
from pyschedd.settings.condor_platform import format_condor_platform
from pyschedd.settings.container_runtime import build_container_attributes
from pyschedd.settings.settings import Settings
from pyschedd.settings.transfer_plugins import build_plugin_attributes
from pyschedd_protocol.ad_frame import Cell

# Slot attributes that are knobs
POLICY_KNOBS = (
    "WANT_SUSPEND",
    "SUSPEND",
    "CONTINUE",
    "PREEMPT",
    "WANT_HOLD",
    "WANT_HOLD_REASON",
    "WANT_HOLD_SUBCODE",
)
_ATTRIBUTE_KNOBS = {
    "Start": "START",
    "Rank": "RANK",
    "SlotWeight": "SLOT_WEIGHT",
    "MaxJobRetirementTime": "MAXJOBRETIREMENTTIME",
}
_PLATFORM_ATTRIBUTES = (
    "Arch",
    "OpSys",
    "OpSysAndVer",
    "OpSysLegacy",
    "OpSysLongName",
    "OpSysName",
    "OpSysShortName",
)
_UTSNAME = ("Machine", "Nodename", "Release", "Sysname", "Version")
_STARTER_ABILITIES = (
    "HasFileTransfer",
    "HasJobDeferral",
    "HasReconnect",
    "HasSelfCheckpointTransfers",
    "HasTransferInputRemaps",
)


class Machine:
    """A machine called `name`, whose `resources` are divided into slots according to `settings`.

    `attributes` are added to every slot's ad, and `sensors` report the load and the keyboard activity.
    """

    def __init__(
        self,
        settings: Settings,
        name: str,
        resources: Sequence[Resource],
        now: float,
        attributes: dict[str, Cell] | None = None,
        sensors: HostSensors | None = None,
    ) -> None:
        self.name = name
        self.resources = resources
        self.attributes = _build_platform_attributes(settings) | _build_total_attributes(resources)
        self.attributes |= {"Machine": name, "DaemonStartTime": int(now), **(attributes or {})}
        self.slots: list[Slot] = []
        unassigned = [list(resource.devices) for resource in resources]
        specs = build_slot_specs(settings, resources)
        for slot_id, spec in enumerate(specs, 1):
            slot_resources = []
            for resource, amount, devices in zip(resources, spec.amounts, unassigned, strict=True):
                slot_resources.append(
                    Resource(resource.name, amount, tuple(devices[: int(amount)]), resource.properties)
                )
                del devices[: int(amount)]
            resolve_knob = _make_knob_resolver(settings, slot_id, spec)
            ad = self.attributes | self._build_slot_attributes(settings, slot_id, spec, slot_resources)
            ad["TotalSlots"] = len(specs)
            ad = override_attributes(ad, _build_configured_attributes(settings, resolve_knob, slot_id, spec))
            policy = {
                name: expression
                for name in POLICY_KNOBS
                if (expression := compile_knob(settings, resolve_knob(name)))
            }
            self.slots.append(
                Slot(ad, slot_resources, spec.is_partitionable, policy, sensors or HostSensors(), now)
            )

    @classmethod
    def detect_local(cls, settings: Settings, now: float, address: str) -> Machine:
        """Detect the machine on which the daemon runs and listens at `address`."""
        addresses: dict[str, Cell] = {"MyAddress": address, "StartdIpAddr": address}
        sensors = HostSensors(hardware.get_load_average, hardware.get_last_keystroke_time)
        return cls(
            settings,
            settings.get_text("FULL_HOSTNAME"),
            hardware.detect_resources(settings),
            now,
            addresses,
            sensors,
        )

    def _build_slot_attributes(
        self, settings: Settings, slot_id: int, spec: SlotSpec, slot_resources: list[Resource]
    ) -> dict[str, Cell]:
        host = settings.get_text("STARTD_NAME") or self.name
        host = host if host == self.name or "@" in host else f"{host}@{self.name}"
        ad: dict[str, Cell] = {
            "Name": f"{settings.get_text('STARTD_RESOURCE_PREFIX') or 'slot'}{slot_id}@{host}",
            "SlotID": slot_id,
            "SlotTypeID": spec.type_id,
            "SlotType": "Partitionable" if spec.is_partitionable else "Static",
            "Requirements": b"START && (WithinResourceLimits)",
            "WithinResourceLimits": _build_within_resource_limits(slot_resources),
        }
        if spec.is_partitionable:
            ad["PartitionableSlot"] = True
        for slot_resource in slot_resources:
            ad |= slot_resource.build_attributes()
        return ad


def _build_platform_attributes(settings: Settings) -> dict[str, Cell]:
    ad: dict[str, Cell] = {name: settings.get_text(name) for name in _PLATFORM_ATTRIBUTES}
    ad |= {f"Utsname{name}": settings.get_text(f"UTSNAME_{name}") for name in _UTSNAME}
    ad |= dict.fromkeys(_STARTER_ABILITIES, True) | build_plugin_attributes(settings)
    ad |= build_container_attributes(settings)
    return ad | {
        "MyType": "Machine",
        "TargetType": "Job",
        "OpSysMajorVer": settings.get_integer("OPSYSMAJORVER"),
        "OpSysVer": settings.get_integer("OPSYSVER"),
        "CondorVersion": CONDOR_VERSION,
        "CondorPlatform": format_condor_platform(settings),
        "CondorScratchDir": "#CoNdOrScRaTcHdIr#",
        "DetectedCpus": settings.get_integer("DETECTED_CPUS"),
        "DetectedMemory": settings.get_integer("DETECTED_MEMORY"),
        "FileSystemDomain": settings.get_text("FILESYSTEM_DOMAIN"),
        "UidDomain": settings.get_text("UID_DOMAIN"),
        "StarterAbilityList": ",".join(_STARTER_ABILITIES),
        "HasVM": False,
        "CpuBusy": False,
        "CurrentRank": 0.0,
        "State": "Unclaimed",
        "Activity": "Idle",
    }


def _build_total_attributes(resources: Sequence[Resource]) -> dict[str, Cell]:
    custom = resources[len(STANDARD_RESOURCES) :]
    ad: dict[str, Cell] = {
        "TotalCpus": float(resources[CPUS].amount),
        "TotalMemory": resources[MEMORY].amount,
        "TotalDisk": resources[DISK].amount,
        "TotalVirtualMemory": 1024 * resources[MEMORY].amount,
        "VirtualMemory": 1024 * resources[MEMORY].amount,
        "MachineResources": " ".join([*STANDARD_RESOURCES, "Swap", *(resource.name for resource in custom)]),
    }
    for resource in custom:
        ad[f"Total{resource.name}"] = resource.amount
        ad[f"Detected{resource.name}"] = ", ".join(resource.properties) or resource.amount
    return ad


def _build_within_resource_limits(resources: Sequence[Resource]) -> Cell:
    clauses = [f"MY.{name} > 0 && TARGET.Request{name} <= MY.{name}" for name in STANDARD_RESOURCES]
    for name in (resource.name for resource in resources[len(STANDARD_RESOURCES) :]):
        clauses.append(f"(TARGET.Request{name} is undefined || MY.{name} >= TARGET.Request{name})")
    return cell_from_text(f"({' && '.join(clauses)})")


def _get_knob_prefixes(slot_id: int, spec: SlotSpec) -> tuple[str, str, str]:
    return f"SLOT{slot_id}_", f"SLOT_TYPE_{spec.type_id}_", ""


def _make_knob_resolver(settings: Settings, slot_id: int, spec: SlotSpec) -> Callable[[str], str]:
    """Return a function that resolves a knob name: SLOT2_START overrides SLOT_TYPE_1_START, which overrides
    START.
    """
    prefixes = _get_knob_prefixes(slot_id, spec)
    return lambda name: next(
        (prefix + name for prefix in prefixes if settings.get_definition(prefix + name)), name
    )


def _build_configured_attributes(
    settings: Settings, resolve_knob: Callable[[str], str], slot_id: int, spec: SlotSpec
) -> dict[str, Cell]:
    list_knobs = [
        "SYSTEM_STARTD_ATTRS",
        "STARTD_EXPRS",
        *(f"{prefix}STARTD_ATTRS" for prefix in _get_knob_prefixes(slot_id, spec)),
    ]
    knobs = {}
    for list_knob in list_knobs:
        for name in settings.get_list(list_knob):
            if not is_attribute_name(name):
                raise settings.make_error(list_knob, f"{list_knob}: '{name}' is not the name of an attribute")
            knobs[name] = name
    expressions = {
        name: compile_knob(settings, resolve_knob(source))
        for name, source in (knobs | _ATTRIBUTE_KNOBS).items()
    }
    return {name: expression.cell for name, expression in expressions.items() if expression}


def build_schedd_slot(settings: Settings, machine: Machine, start_knob: str, now: float) -> Slot:
    """Build the slot for local or scheduler universe jobs.

    It runs any number of jobs while `start_knob` is true.
    """
    start = compile_knob(settings, start_knob)
    ad = machine.attributes.copy()
    ad |= {"MyType": "Scheduler", "Name": machine.name, "Start": start.cell if start else True}
    ad |= {resource.name: resource.amount for resource in machine.resources[: len(STANDARD_RESOURCES)]}
    return Slot(ad, (), True, {}, HostSensors(), now)
