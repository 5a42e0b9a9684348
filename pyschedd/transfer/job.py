"""What a file transfer needs to know of a job and of the configuration."""

from collections.abc import Mapping
from typing import Protocol, TypedDict

from pyschedd.classad.ad import Ad
from pyschedd.common.errors import RunError
from pyschedd.settings.transfer_plugins import PluginOptions
from pyschedd_protocol.ad_frame import Cell


class TransferOptions(TypedDict):
    """The keys are part of the protocol between daemon and runner, and must not be renamed."""

    host: str
    spool: str
    job_spool: str
    max_input: Cell
    max_output: Cell
    allowed_directories: list[str]
    plugins: PluginOptions


class TransferJob(Protocol):
    """A job that is matched to a slot. Executors pass their `JobAd`, which documents these members."""

    slot_name: str

    @property
    def id(self) -> str: ...

    @property
    def ad(self) -> Ad: ...

    @property
    def original_ad(self) -> Mapping[str, Cell]: ...

    @property
    def options(self) -> TransferOptions: ...

    def get[T](self, name: str, default: T) -> T: ...

    def has_attribute(self, name: str) -> bool: ...

    def get_file_names(self, name: str) -> list[str]: ...

    def evaluate_cell(self, cell: Cell) -> object: ...

    def resolve_submit_path(self, name: str) -> str: ...

    def make_error(self, code: int, subcode: int | None, details: str) -> RunError: ...
