"""Machines that exist only in the configuration: PYSCHEDD_MACHINE_*."""

from pyschedd.classad.cells import cell_to_text, override_attributes
from pyschedd.classad.expression import compile_cell
from pyschedd.classad.values import Record
from pyschedd.matchmaking.hardware import STANDARD_RESOURCES, Resource, build_device_record
from pyschedd.matchmaking.machine import Machine
from pyschedd.matchmaking.matchmaker import detect_local_machines
from pyschedd.settings.record_knobs import parse_record_knobs
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Cell

_KNOB_PREFIX = "PYSCHEDD_MACHINE_"
_MAX_MACHINES = 20_000
_DEFAULT_AMOUNTS = {"count": 1, "cpus": 1, "memory": 4096, "disk": 100 << 20}
_FIELDS = (*_DEFAULT_AMOUNTS, "gpus", "gpuproperties", "resources")
# A data-center GPU that satisfies common gpus_minimum_* bounds. MaxSupportedVersion 13000 is CUDA 13.0.
_DEFAULT_GPU_PROPERTIES: dict[str, Cell] = {
    "DeviceName": "Simulated GPU",
    "Capability": 9.0,
    "GlobalMemoryMb": 81920,
    "DriverVersion": 13.0,
    "MaxSupportedVersion": 13000,
}


class TestMachines:
    """The simulated machines, or else the local one. Those in `lost_names` have no slots."""

    def __init__(self, address: str) -> None:
        self.names: set[str] = set()
        self.lost_names: set[str] = set()
        self._address = address

    def create_machines(self, settings: Settings, now: float) -> list[Machine]:
        machines = build_simulated_machines(settings, now, self._address) or detect_local_machines(
            settings, now, self._address
        )
        self.names = {machine.name for machine in machines}
        for machine in machines:
            if machine.name in self.lost_names:
                machine.slots.clear()
        return machines


def build_simulated_machines(settings: Settings, now: float, address: str) -> list[Machine]:
    machine_records = parse_record_knobs(settings, _KNOB_PREFIX)
    amounts = {knob: _parse_amounts(settings, knob, record) for knob, record in machine_records.items()}
    # The matchmaker requires every machine to list the same resources, even with an amount of 0.
    custom_resources = {
        key: name
        for knob_amounts in amounts.values()
        for key, (name, _) in knob_amounts.items()
        if key not in _DEFAULT_AMOUNTS
    }
    machines: list[Machine] = []
    for knob, record in machine_records.items():
        machine_amounts = {key: amount for key, (_, amount) in amounts[knob].items()}
        if len(machines) + machine_amounts["count"] > _MAX_MACHINES:
            raise settings.make_error(knob, f"{knob}: a pool may have at most {_MAX_MACHINES:,} machines")
        resources = [Resource(name, machine_amounts[name.lower()]) for name in STANDARD_RESOURCES]
        gpu_properties = override_attributes(
            _DEFAULT_GPU_PROPERTIES,
            _parse_record_field(settings, knob, record, "gpuproperties", "Capability = 7.5"),
        )
        resources += [
            _make_custom_resource(name, machine_amounts.get(key, 0), gpu_properties)
            for key, name in custom_resources.items()
        ]
        attributes: dict[str, Cell] = {"MyAddress": address, "StartdIpAddr": address}
        if machine_amounts.get("gpus"):
            attributes |= {f"GPUs_{name}": cell for name, cell in gpu_properties.items()}
        attributes |= {name: cell for name, cell in record.items() if name.lower() not in _FIELDS}
        base_name = knob[len(_KNOB_PREFIX) :]
        names = (
            [base_name]
            if machine_amounts["count"] == 1
            else [f"{base_name}{number + 1}" for number in range(machine_amounts["count"])]
        )
        if duplicate_names := {machine.name for machine in machines}.intersection(names):
            raise settings.make_error(
                knob, f"{knob}: there is a machine called {min(duplicate_names)} already"
            )
        machines += [Machine(settings, name, resources, now, attributes) for name in names]
    return machines


def _parse_amounts(settings: Settings, knob: str, record: dict[str, Cell]) -> dict[str, tuple[str, int]]:
    """Return the original-case name and the amount of each resource in `record`, by lower-case name."""
    specified_amounts = {
        name: cell for name, cell in record.items() if name.lower() in (*_DEFAULT_AMOUNTS, "gpus")
    }
    specified_amounts |= _parse_record_field(settings, knob, record, "resources", "Licences = 2")
    amounts = {key: (key, amount) for key, amount in _DEFAULT_AMOUNTS.items()}
    for name, amount in specified_amounts.items():
        minimum = 1 if name.lower() in _DEFAULT_AMOUNTS else 0
        if type(amount) is not int or amount < minimum:
            raise settings.make_error(knob, f"{knob}: {name} must be an integer, {minimum} or more")
        amounts[name.lower()] = "GPUs" if name.lower() == "gpus" else name, amount
    return amounts


def _parse_record_field(
    settings: Settings, knob: str, record: dict[str, Cell], key: str, example: str
) -> dict[str, Cell]:
    """Return the attributes of the nested record whose lower-case name is `key`, if `record` has it."""
    for name, cell in record.items():
        if name.lower() == key:
            if not isinstance(nested := compile_cell(cell).evaluate({}, now=0), Record):
                raise settings.make_error(knob, f"{knob}: {name} must be a record, such as [{example}]")
            return dict(nested.cells)
    return {}


def _make_custom_resource(name: str, amount: int, gpu_properties: dict[str, Cell]) -> Resource:
    devices = tuple(f"GPU-{number}" for number in range(amount)) if name == "GPUs" else ()
    fields = [f"{key} = {cell_to_text(cell)}" for key, cell in gpu_properties.items()]
    return Resource(
        name, amount, devices, {device: build_device_record(device, fields) for device in devices}
    )
