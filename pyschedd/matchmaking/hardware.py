"""A machine's resources, detected or configured."""

import math
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pyschedd.classad.cells import cell_from_text, is_attribute_name
from pyschedd.classad.values import ExpressionError
from pyschedd.matchmaking.analysis import build_device_list, format_device_key
from pyschedd.matchmaking.config_expressions import find_knob_suffixes
from pyschedd.settings.literals import split_list, to_real
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Cell

# Every list of resources or amounts starts with these three.
STANDARD_RESOURCES = ("Cpus", "Memory", "Disk")
CPUS, MEMORY, DISK = range(3)

CGROUP_ROOT = Path("/sys/fs/cgroup")
_INVENTORY_TIMEOUT_SECONDS = 20  # for a command that lists devices
_GPU_QUERY = ("--query-gpu=index,uuid,name,compute_cap,memory.total", "--format=csv,noheader,nounits")


@dataclass(frozen=True, slots=True)
class Resource:
    """An amount of one resource.

    `devices` names its units, if they have names, and `properties` holds their records.
    """

    name: str
    amount: float
    devices: tuple[str, ...] = ()
    properties: dict[str, Cell] = field(default_factory=dict)

    def build_attributes(self) -> dict[str, Cell]:
        """Build the attributes of a slot that has exactly this amount."""
        name = self.name
        total = float(self.amount) if name == "Disk" else self.amount
        ad: dict[str, Cell] = {name: self.amount, f"TotalSlot{name}": total}
        if self.devices:
            ad[f"Assigned{name}"] = ",".join(self.devices)
            ad[f"Available{name}"] = build_device_list(name, self.devices)
            for device in self.devices:
                ad[f"{name}_{format_device_key(device)}"] = self.properties.get(
                    device
                ) or build_device_record(device, [])
        return ad


def detect_resources(settings: Settings) -> list[Resource]:
    cpu_quota, memory_limit = read_cgroup_limits(CGROUP_ROOT, _read_text_or_empty(Path("/proc/self/cgroup")))
    cpus = min(
        _get_resource_amount(settings, "NUM_CPUS", cpu_quota),
        settings.get_integer("MAX_NUM_CPUS") or math.inf,
    )
    memory = _get_resource_amount(settings, "MEMORY", memory_limit) - settings.get_integer("RESERVED_MEMORY")
    if memory <= 0:
        raise settings.make_error("RESERVED_MEMORY", "RESERVED_MEMORY leaves no memory for jobs")
    disk = settings.get_integer("DISK") or _get_free_disk_kib(Path(settings.get_text("EXECUTE")))
    disk = max(0, disk - 1024 * settings.get_integer("RESERVED_DISK"))
    return [*map(Resource, STANDARD_RESOURCES, (cpus, memory, disk)), *_detect_custom_resources(settings)]


def _get_resource_amount(settings: Settings, knob: str, cgroup_limit: float) -> float:
    amount = settings.get_integer(knob)
    if amount <= 0:
        raise settings.make_error(knob, f"{knob} must be more than 0, not {amount}")
    return amount if settings.get_definition(knob) else min(amount, cgroup_limit)


def read_cgroup_limits(root: Path, membership: str) -> tuple[float, float]:
    """Return the cores and MiB that a process may use. `membership` is the text of its /proc/PID/cgroup."""
    cpus = memory = math.inf
    for directory in _iter_cgroup_directories(root, membership):
        quota = _read_words(directory, "cpu.max") or _read_words(
            directory, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if quota and quota[0].isdecimal():
            cpus = min(cpus, math.ceil(int(quota[0]) / int(quota[1])))
        limit = _read_words(directory, "memory.max", "memory.limit_in_bytes")
        if limit and limit[0].isdecimal():
            memory = min(memory, int(limit[0]) >> 20)
    return cpus, memory


def _iter_cgroup_directories(root: Path, membership: str) -> Iterator[Path]:
    for membership_line in membership.splitlines():
        _, controllers, path = membership_line.split(":", 2)
        cgroup_path = Path(path.lstrip("/"))
        yield from (root / controllers / directory for directory in (cgroup_path, *cgroup_path.parents))


def _read_words(directory: Path, *files: str) -> list[str]:
    return [word for file in files for word in _read_text_or_empty(directory / file).split()]


def _read_text_or_empty(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _get_free_disk_kib(directory: Path) -> int:
    """Return the free disk space in KiB at `directory`, which need not exist yet."""
    return shutil.disk_usage(next(filter(os.path.exists, (directory, *directory.parents)))).free >> 10


def _detect_custom_resources(settings: Settings) -> list[Resource]:
    names = {
        name.lower(): name for name in find_knob_suffixes(settings, r"MACHINE_RESOURCE_(?:INVENTORY_)?(\w+)")
    }
    names.pop("names", None)
    if selected_names := settings.get_list("MACHINE_RESOURCE_NAMES"):
        names = {name.lower(): name for name in selected_names if name.lower() in names}
    resources = [_load_custom_resource(settings, name) for name in names.values()]
    if "gpus" not in names and settings.get_text("STARTD_DETECT_GPUS").lower() not in ("", "false"):
        gpus = _detect_nvidia_gpus(settings, "GPUs")
        resources += [gpus] if gpus.amount else []
    return [_remove_offline_devices(settings, resource) for resource in resources]


def _load_custom_resource(settings: Settings, name: str) -> Resource:
    knob = f"MACHINE_RESOURCE_{name}"
    if not is_attribute_name(name) or name.title() in (*STANDARD_RESOURCES, "Swap"):
        raise settings.make_error(knob, f"{knob}: a custom resource cannot be called {name}")
    if text := settings.get_text(knob).strip():
        return _parse_resource(settings, knob, name, text)
    return _run_inventory_command(settings, f"MACHINE_RESOURCE_INVENTORY_{name}", name)


def _parse_resource(settings: Settings, knob: str, name: str, text: str) -> Resource:
    """Parse `text`, which is an amount or a list of device names."""
    amount = to_real(text, 0)
    if amount is None:
        devices = tuple(sorted(split_list(text.strip('"'))))
        return Resource(name, len(devices), devices)
    if not 0 <= amount < math.inf:
        raise settings.make_error(knob, f"{knob} must be 0 or more, not {text}")
    return Resource(name, int(amount) if amount.is_integer() else amount)


def _run_inventory_command(settings: Settings, knob: str, name: str) -> Resource:
    """Run the command in `knob`.

    It prints `Detected<name> = ...`, and optionally a record for each device.
    """
    try:
        command = shlex.split(settings.get_text(knob))
        if os.path.basename(command[0]) == "condor_gpu_discovery" and not os.path.exists(command[0]):
            return _detect_nvidia_gpus(settings, name)
        pairs = [
            output_line.partition("=")
            for output_line in _run_command(settings, command)
            if "=" in output_line
        ]
        output_attributes = {key.strip().lower(): cell_from_text(value) for key, _, value in pairs}
    except (OSError, ValueError, subprocess.SubprocessError, ExpressionError) as error:
        raise settings.make_error(knob, f"{knob}: {error}") from None
    detected = output_attributes.get(f"detected{name.lower()}")
    if detected is None or isinstance(detected, bytes):
        raise settings.make_error(knob, f"{knob}: the command printed no number or string Detected{name}")
    resource = _parse_resource(settings, knob, name, str(detected))
    for device in resource.devices:
        records = [output_attributes.get(key) for key in ("common", format_device_key(device).lower())]
        fields = [record.strip(b"[]; ") for record in records if isinstance(record, bytes)]
        resource.properties[device] = build_device_record(
            device, [os.fsdecode(text) for text in fields if text]
        )
    return resource


def _detect_nvidia_gpus(settings: Settings, name: str) -> Resource:
    """Detect GPUs with nvidia-smi. Without that program or a working driver, there are none."""
    environ = settings.configuration.environ
    program = shutil.which("nvidia-smi", path=environ.get("PATH", ""))
    try:
        lines = _run_command(settings, [program, *_GPU_QUERY]) if program else []
    except OSError, subprocess.SubprocessError:
        lines = []
    visible = environ.get("CUDA_VISIBLE_DEVICES")
    properties = {}
    for index, uuid, model, capability, memory in (
        output_line.split(", ") for output_line in lines if output_line.count(", ") == 4
    ):
        if visible is None or any(word in (index, uuid[: len(word)]) for word in split_list(visible)):
            numbers = {"Capability": capability, "GlobalMemoryMb": memory}
            fields = [f"{key} = {text}" for key, text in numbers.items() if text[0].isdigit()]
            fields += [f'DeviceName = "{model}"', f'DeviceUuid = "{uuid.removeprefix("GPU-")}"']
            properties[uuid[:12]] = build_device_record(uuid[:12], fields)
    return Resource(name, len(properties), tuple(properties), properties)


def _run_command(settings: Settings, command: list[str]) -> list[str]:
    environ = settings.configuration.environ
    process = subprocess.run(
        command, env=environ, capture_output=True, check=True, timeout=_INVENTORY_TIMEOUT_SECONDS
    )
    return os.fsdecode(process.stdout).splitlines()


def build_device_record(device: str, fields: list[str]) -> Cell:
    return cell_from_text("[" + "; ".join([*fields, f'Id = "{device}"']) + "]")


def _remove_offline_devices(settings: Settings, resource: Resource) -> Resource:
    offline = split_list(settings.get_text(f"OFFLINE_MACHINE_RESOURCE_{resource.name}").replace('"', ""))
    devices = tuple(device for device in resource.devices if device not in offline)
    return (
        Resource(resource.name, len(devices), devices, resource.properties) if resource.devices else resource
    )


def get_load_average() -> float:
    return round(os.getloadavg()[0], 2)


def get_last_keystroke_time() -> float:
    """Return the time of the last input on any terminal, or 0."""
    latest = 0.0
    for terminal in (*Path("/dev/pts").glob("[0-9]*"), *Path("/dev").glob("tty[1-9]*")):
        try:
            latest = max(latest, terminal.stat().st_atime)
        except OSError:  # the terminal was closed after the listing
            continue
    return latest
