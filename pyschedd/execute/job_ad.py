"""Typed access to a job ad for the local starter, and the errors that fail a run."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from pyschedd.classad.cells import cell_to_text, to_lowercase_keys
from pyschedd.classad.expression import compile_cell
from pyschedd.classad.lazy_ad import to_lowercase_ad
from pyschedd.classad.values import UNDEFINED, Value
from pyschedd.common.constants import MEMORY_RETRY_ATTRIBUTE, VANILLA, HoldCode
from pyschedd.common.errors import RunError
from pyschedd.execute import size_attributes
from pyschedd.execute.starter_options import StarterOptions
from pyschedd.transfer.names import EXECUTABLES_SUFFIX, has_remote_urls, split_file_list
from pyschedd_protocol.ad_frame import Cell

_MEMORY_SUBCODE = 102
_INDIRECT_INPUT_KEYS = ("_x_common_input_catalogs", "transferqueueinputlist", "spooledcmd")


def make_slot_error(slot_name: str, code: int, subcode: int | None, details: str) -> RunError:
    return RunError(code, subcode, f"Error from {slot_name}: {details}")


def make_memory_limit_error(slot_name: str, limit: int, used: int) -> RunError:
    """Return the error for a job that has `used` more memory than its slot's `limit`, both in megabytes."""
    details = (
        f"Job has gone over cgroup memory limit of {limit} megabytes. "
        f"Last measured usage: {used} megabytes.  Consider resubmitting with a higher request_memory."
    )
    error = make_slot_error(slot_name, HoldCode.OUT_OF_RESOURCES, _MEMORY_SUBCODE, details)
    error.attributes |= size_attributes.build_memory_attributes(
        used * 1024, None
    )  # Release policies read MemoryUsage.
    return error


class JobAd:
    """Typed access to a job's attributes, which are evaluated against its slot at the time `now`."""

    def __init__(self, payload: Mapping[str, Any], now: float) -> None:
        self.original_ad: Mapping[str, Cell] = payload["job"]
        self.original_slot: Mapping[str, Cell] = payload["slot"]
        self.options: StarterOptions = payload["options"]
        self.ad = to_lowercase_ad(self.original_ad)
        self.slot = to_lowercase_ad(self.original_slot)
        self._overrides: dict[str, Cell] = {}  # for this run only
        self.now = now
        self.universe = self.ad.get("jobuniverse") or VANILLA
        self.slot_name = str(self.slot.get("name") or self.options["host"])
        if any(map(self.ad.get, _INDIRECT_INPUT_KEYS)):
            self._resolve_indirect_inputs()

    @property
    def id(self) -> str:
        return f"{self.get('ClusterId', 0)}.{self.get('ProcId', 0)}"

    def make_error(self, code: int, subcode: int | None, details: str) -> RunError:
        return make_slot_error(self.slot_name, code, subcode, details)

    def evaluate_cell(self, cell: Cell) -> object:
        """The cell's value, or None if it is undefined."""
        if not isinstance(cell, bytes):
            return cell
        value = compile_cell(cell).evaluate(self.ad, self.slot, now=self.now)
        return None if value is UNDEFINED else value

    def evaluate_knob(self, cell: Cell) -> Value:
        """Evaluate an execution point's knob, in which MY is the slot and TARGET is the job."""
        return compile_cell(cell).evaluate(self.slot, self.ad, now=self.now)

    def has_attribute(self, name: str) -> bool:
        return self.evaluate_cell(self.ad.get(name.lower())) is not None

    def get[T](self, name: str, default: T) -> T:
        """Return attribute `name` as the type of `default`.

        As in HTCondor, numbers and booleans are interchangeable.
        """
        if (cell := self.ad.get(name.lower())) is None:
            return default
        if type(cell) is type(default) and not (isinstance(cell, str) and "\0" in cell):
            return cell  # type: ignore[return-value]
        value = self.evaluate_cell(cell)
        if value is None:
            return default
        expected_type: Any = type(default)
        is_valid = (
            isinstance(value, str) and "\0" not in value
            if expected_type is str
            else isinstance(value, int | float)
        )
        if not is_valid:
            expected = {str: "a string without NUL", bool: "true or false", int: "a number"}[expected_type]
            cell_text = cell_to_text(cell).replace("\0", "\\0")[:200]
            raise self.make_error(HoldCode.CREATE_PROCESS, 0, f"{name} must be {expected}, not {cell_text}")
        result: T = expected_type(value)
        return result

    def get_strings(self, *names: str) -> dict[str, Cell]:
        """Return an ad of those string attributes in `names` that are defined."""
        return {name.lower(): self.get(name, "") for name in names if self.has_attribute(name)}

    def get_file_names(self, name: str) -> list[str]:
        """Return the file names, which may contain spaces, in the comma-separated attribute `name`."""
        return split_file_list(self.get(name, ""))

    def set_input_files(self, names: Iterable[str]) -> None:
        """Replace TransferInput for this run. The job's .job.ad file keeps the original."""
        self._override_attributes({"transferinput": ",".join(names)})

    def _override_attributes(self, cells: Mapping[str, Cell]) -> None:
        self._overrides = {**self._overrides, **cells}
        self.ad = to_lowercase_keys(self.original_ad) | self._overrides

    def _resolve_indirect_inputs(self) -> None:
        """Add HTCondor's common files and protected URLs to TransferInput, and apply copy_to_spool."""
        catalogs, queues, spooled_path = map(self.ad.get, _INDIRECT_INPUT_KEYS)
        keys = [f"_x_catalog_{name.lower()}" for name in split_file_list(str(catalogs or ""))]
        keys += sorted(compile_cell(queues).references) if isinstance(queues, bytes) else []
        lists = map(self.ad.get, ["transferinput", *keys])
        if keys:
            self.set_input_files(names for names in lists if names and isinstance(names, str))
        # If Cmd was edited after submission, the copy is of another file.
        expected_suffix = EXECUTABLES_SUFFIX + os.path.normpath(str(self.ad.get("cmd")))
        if isinstance(spooled_path, str) and spooled_path.endswith(expected_suffix):
            self._override_attributes({"cmd": spooled_path})

    def resolve_submit_path(self, name: str) -> str:
        return os.path.join(self.get("Iwd", "/"), name)

    def enforces_memory_limit(self) -> bool:
        """A job with retry_request_memory is limited in any pool, or it would never be retried."""
        return self.options["enforce_memory"] or bool(self.ad.get(MEMORY_RETRY_ATTRIBUTE.lower()))

    def uses_file_transfer(self) -> bool:
        if self.universe != VANILLA:
            return False
        transfer_mode = self.get("ShouldTransferFiles", "NO").upper()
        if transfer_mode != "IF_NEEDED":
            return transfer_mode == "YES"
        if has_remote_urls(self.ad):  # No file system is shared with a URL.
            return True
        job_domain, slot_domain = (
            self.get("FileSystemDomain", ""),
            str(self.slot.get("filesystemdomain") or ""),
        )
        return bool(job_domain and slot_domain) and job_domain.lower() != slot_domain.lower()
