"""The attributes that describe URL transfers: counters by scheme, and what the plug-ins reported."""

from collections import Counter, deque
from collections.abc import Mapping

from pyschedd.classad.cells import cell_from_text, cell_to_text, is_attribute_name
from pyschedd.classad.expression import compile_cell
from pyschedd.classad.values import Record
from pyschedd.common.urls import redact_urls
from pyschedd.transfer.job import TransferJob
from pyschedd_protocol.ad_frame import Cell

# These are for FILE_TRANSFER_STATS_LOG, whose writer removes them from a run's final attributes.
LOGGED_JOB, LOGGED_MANIFEST = "#logged_job", "#logged_manifest"
_MAX_COUNTERS = 100
_MAX_REPORTED_ADS = 10
_MAX_REPORTED_AD_CHARACTERS = 8000


class PluginStatistics:
    """What the plug-ins of one run did in one direction. Only the last ads of each list are retained."""

    def __init__(self) -> None:
        self.counters: Counter[str] = Counter()  # such as HTTPFilesCount
        self.manifest_name = ""  # of the checkpoint that was downloaded
        self._ads: dict[str, deque[str]] = {}

    def add_ad(self, list_name: str, ad: Mapping[str, Cell]) -> None:
        """Append `ad`, without the secrets of its URLs, to the list `list_name`, unless it is too large."""
        fields = [f"{name} = {cell_to_text(cell)}" for name, cell in ad.items() if is_attribute_name(name)]
        if len(text := redact_urls(f"[ {'; '.join(fields)} ]")) <= _MAX_REPORTED_AD_CHARACTERS:
            self._ads.setdefault(list_name, deque(maxlen=_MAX_REPORTED_ADS)).append(text)

    def build_attributes(self, job: TransferJob, direction: str) -> dict[str, Cell]:
        """Return the lists for `direction`, Input or Output. Those of an earlier run of `job` are deleted."""
        attributes: dict[str, Cell] = {}
        for list_name in ("PluginResultList", "PluginInvocations"):
            if list_name in self._ads:
                attributes[direction + list_name] = cell_from_text(f"{{{','.join(self._ads[list_name])}}}")
                if list_name == "PluginResultList":
                    attributes[LOGGED_JOB] = job.id
                    attributes |= {LOGGED_MANIFEST: self.manifest_name} if self.manifest_name else {}
            elif job.ad.get(f"{direction}{list_name}".lower()):
                attributes[direction + list_name] = None
        return attributes


def parse_counters(cell: Cell) -> dict[str, int]:
    """Returns the integer fields of the record `cell`."""
    record = compile_cell(cell).evaluate({}, now=0) if isinstance(cell, bytes) else None
    fields = list(record.cells.items())[:_MAX_COUNTERS] if isinstance(record, Record) else []
    return {name: value for name, value in fields if type(value) is int and is_attribute_name(name)}


def build_statistics_attributes(
    job: TransferJob, input_counters: Mapping[str, int], output_counters: Mapping[str, int]
) -> dict[str, Cell]:
    """Returns the attributes of `job` after a run with these counters, such as HTTPFilesCount."""
    attributes = {}
    for attribute, counters in (
        ("TransferInputStats", input_counters),
        ("TransferOutputStats", output_counters),
    ):
        if input_counters or output_counters:
            previous = parse_counters(job.ad.get(attribute.lower()))
            fields = {name: value for name, value in previous.items() if name.endswith("Total")}
            for name, value in counters.items():
                fields |= {f"{name}LastRun": value, f"{name}Total": fields.get(f"{name}Total", 0) + value}
            text = "; ".join(f"{name} = {value}" for name, value in fields.items())
            attributes[attribute] = cell_from_text(f"[ {text} ]")
    return attributes
