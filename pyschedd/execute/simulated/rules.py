"""The rules that say what simulated jobs do: PYSCHEDD_SIMULATE_*."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pyschedd.classad.cells import cell_to_text
from pyschedd.classad.values import is_true
from pyschedd.common.constants import HoldCode
from pyschedd.execute.job_ad import JobAd
from pyschedd.settings.record_knobs import parse_record_knobs
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Cell


@dataclass(slots=True)
class SimulatedOutcome:
    """What one simulated run does. The field names are those of the knob's record, in lower case."""

    duration: float = 0
    exitcode: int = 0
    signal: int = 0
    memory: float = 0  # MiB
    stdout: str = ""
    stderr: str = ""
    files: Sequence[list[str]] = ()
    failurl: str = ""  # a glob pattern


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e12


def _is_file_list(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(pair, list) and [*map(type, pair)] == [str, str] for pair in value
    )


_FIELDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "duration": (_is_amount, "a number of seconds"),
    "exitcode": (lambda value: type(value) is int and 0 <= value <= 255, "from 0 to 255"),
    "signal": (lambda value: type(value) is int and 0 <= value <= 64, "a signal's number"),
    "memory": (_is_amount, "a number of MiB"),
    "stdout": (lambda value: type(value) is str, "a string"),
    "stderr": (lambda value: type(value) is str, "a string"),
    "files": (_is_file_list, 'a list of {"name", "text"}'),
    "failurl": (lambda value: type(value) is str, "a string"),
}
_FIELD_NAMES_TEXT = "Where, Duration, ExitCode, Signal, Memory, Stdout, Stderr, Files and FailUrl"


class SimulationRules:
    """Every rule whose Where is true applies, and a later one overrides the fields that it has."""

    def __init__(self, settings: Settings) -> None:
        self._rules: list[tuple[str, Cell, dict[str, Cell]]] = []
        for knob, record in parse_record_knobs(settings, "PYSCHEDD_SIMULATE_").items():
            fields = {}
            for name, cell in record.items():
                if name.lower() not in (*_FIELDS, "where"):
                    raise settings.make_error(
                        knob, f"{knob} has no field {name}; there are {_FIELD_NAMES_TEXT}"
                    )
                if (
                    name.lower() != "where"
                    and type(cell) is not bytes
                    and (error_message := _check_field_value(name, cell, cell))
                ):
                    raise settings.make_error(knob, f"{knob}: {error_message}")
                fields[name.lower()] = cell
            if "exitcode" in fields:
                fields.setdefault("signal", 0)
            self._rules.append((knob, fields.pop("where", True), fields))

    def compute_outcome(self, job: JobAd) -> SimulatedOutcome:
        """Return the outcome of `job`. Raises RunError if an expression evaluates to an invalid value."""
        outcome = SimulatedOutcome()
        for knob, where, fields in self._rules:
            if where is not True and not is_true(job.evaluate_cell(where)):  # type: ignore[arg-type]
                continue
            for name, cell in fields.items():
                if (value := job.evaluate_cell(cell)) is None:
                    continue
                if type(cell) is bytes and not _FIELDS[name][0](value):
                    error_message = _check_field_value(name, value, cell)
                    raise job.make_error(HoldCode.CREATE_PROCESS, 0, f"{knob}: {error_message}")
                setattr(outcome, name, value)
        return outcome


def _check_field_value(name: str, value: object, cell: Cell) -> str | None:
    is_valid, expected = _FIELDS[name.lower()]
    return None if is_valid(value) else f"{name} must be {expected}, which {cell_to_text(cell)} is not"
