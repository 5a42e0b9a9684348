"""A job's transfer plan: which files move, under which names, within which limits, and why a failure holds
the job. It moves no data: local copies and transfers to a real starter both follow it.
"""

import errno
import functools
import math
import os
import zlib
from collections.abc import Iterable

from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import RunError
from pyschedd.common.urls import get_url_scheme, is_remote_url, join_url, parse_job_plugins, redact_urls
from pyschedd.transfer import file_ops, names
from pyschedd.transfer.directory_limits import DirectoryLimits
from pyschedd.transfer.file_ops import CopyError, FileEntry
from pyschedd.transfer.job import TransferJob
from pyschedd.transfer.plugins import UrlError

_MIB = 1 << 20

# A source path and its destination name. The name is "" for a directory of which only the contents are sent.
type TransferItem = tuple[str, str]


class TransferPlan:
    """The plan for one run of `job`. Methods that access files block, and need the owner's privileges."""

    def __init__(self, job: TransferJob) -> None:
        self.job = job
        self.executable = os.path.basename(job.get("Cmd", "")) if job.get("TransferExecutable", True) else ""
        # The submitted path of each output stream that is written in the sandbox, by its name there.
        self.streams = {
            name: path
            for name, attribute in ((names.STDOUT, "Out"), (names.STDERR, "Err"))
            if (path := self._get_stream_path(attribute))
        }
        self._directory_limits = DirectoryLimits(job)
        self._preserves_paths = job.get("PreserveRelativePaths", False)

    @property
    def core_name(self) -> str:
        return f"core.{self.job.id}"

    @property
    def job_key(self) -> str:
        """The same for all runs of the job, and unique among pools that share an output directory."""
        options = self.job.options
        return f"{self.job.id}_{zlib.crc32(os.fsencode(options['host'] + options['spool'])):08x}"

    @functools.cached_property
    def _remaps(self) -> dict[str, str]:
        return names.parse_remaps(self.job.get("TransferOutputRemaps", ""))

    def _get_stream_path(self, attribute: str) -> str:
        """Returns the path in `attribute` (In, Out or Err) if that stream is transferred, or else ""."""
        job, path = self.job, self.job.get(attribute, "")
        is_sent = job.get(f"Transfer{attribute}", True) and not job.get(f"Stream{attribute}", False)
        return path if is_sent and path != os.devnull else ""

    def get_transfer_name(self, listed_path: str) -> str:
        """Returns the name under which `listed_path` arrives. Raises CopyError if it leaves the sandbox."""
        name = names.get_transfer_name(listed_path, preserves_paths=self._preserves_paths)
        if name.partition("/")[0] == "..":
            note = ": a preserved relative path must not escape through '..'"
            raise CopyError(listed_path, errno.EPERM, note=note)
        return name

    # Inputs

    @property
    def executables(self) -> list[str]:
        """The names of the inputs that are made executable."""
        return [os.path.basename(path) for path in (self.executable, *self._list_job_plugins()) if path]

    def _list_job_plugins(self) -> list[str]:
        return [*dict.fromkeys(parse_job_plugins(self.job.get("TransferPlugins", "")).values())]

    @functools.cached_property
    def _input_items(self) -> list[TransferItem]:
        job = self.job
        items = [(path, self.get_transfer_name(path)) for path in job.get_file_names("TransferInput")]
        paths = [self._get_stream_path("In"), job.get("X509UserProxy", ""), *self._list_job_plugins()]
        paths.append(self.executable and job.get("Cmd", ""))
        return items + [
            (path, names.get_transfer_name(path, preserves_paths=False)) for path in paths if path
        ]

    def list_input_urls(self) -> list[TransferItem]:
        """Returns the inputs that the execution point downloads. Raises CopyError and RunError."""
        items = [item for item in self._input_items if is_remote_url(item[0])]
        for url, name in items:
            if not name:
                raise self.make_copy_error(
                    UrlError(url, "the URL names no file", errno.EISDIR), is_output=False
                )
        return items

    def list_inputs(self) -> list[FileEntry]:
        """Returns the other inputs, each directory before its contents. Raises CopyError and RunError."""
        items = [
            (self._resolve_local_path(path), name)
            for path, name in self._input_items
            if not is_remote_url(path)
        ]
        entries = [entry for item in items for entry in file_ops.walk_tree(*item)]
        for path, _, status in entries:
            self._directory_limits.check_path(path, writing=False)
            if file_ops.is_fifo_or_socket(status):
                raise CopyError(path, errno.EINVAL, note=": it is not a regular file")
        self.check_size(items, is_output=False)
        return entries

    # Outputs

    def is_permitted_output(self, name: str, checkpoint_names: Iterable[str]) -> bool:
        """Whether a starter may return `name`. `checkpoint_names` were restored, and so may come back."""
        job = self.job
        if not job.has_attribute("TransferOutput") or name.partition(".")[0] == "core":
            return True
        listed_paths = (
            *job.get_file_names("TransferOutput"),
            *job.get_file_names("FailureFiles"),
            *filter(None, [get_manifest_directory(job)]),
        )
        listed_names = {*map(self.get_transfer_name, listed_paths)}
        listed_names |= {*checkpoint_names, *map(os.path.basename, self.streams.values())} - {""}
        return any(
            not listed_name or f"{name}/".startswith(f"{listed_name}/") or listed_name.startswith(f"{name}/")
            for listed_name in listed_names
        )

    def resolve_output_path(self, name: str) -> str:
        """Returns the path, or the URL for a plug-in, to which the output `name` goes. Raises CopyError."""
        return self.resolve_destination(self._get_output_target(self.streams.get(name, name)))

    def resolve_destination(self, target: str) -> str:
        """Returns the path, or the URL for a plug-in, that `target` denotes. Raises CopyError."""
        if is_remote_url(target):
            return target
        path = self._resolve_local_path(target)
        self._directory_limits.check_path(path, writing=True)
        return path

    def is_uploaded(self, name: str) -> bool:
        return is_remote_url(self.get_output_url(name))

    def get_output_url(self, name: str) -> str:
        """Returns the URL to which the output `name` goes, which may be file://, or "" for a plain path."""
        target = self._get_output_target(self.streams.get(name, name))
        return target if get_url_scheme(target) else ""

    def format_url_remaps(self) -> str | None:
        """Returns the remaps that a real starter must apply, since it uploads the files."""
        stream_remaps = {name: self._get_output_target(path) for name, path in self.streams.items()}
        return names.format_url_remaps(self._remaps | stream_remaps)

    def _get_output_target(self, name: str) -> str:
        base = self.job.get("OutputDestination", "") or self.job.get("OutputDirectory", "")
        if target := names.remap_name(name, self._remaps):
            return target
        if get_url_scheme(name):
            return name
        if not is_remote_url(base):
            return os.path.join(base, name)
        is_stream = name in (self.job.get("Out", ""), self.job.get("Err", ""))  # as in HTCondor
        return name if is_stream else join_url(base, os.path.normpath(name))

    def _resolve_local_path(self, name: str) -> str:
        return self.job.resolve_submit_path(name.partition("://")[2] if get_url_scheme(name) else name)

    # Limits

    def get_max_bytes(self, *, is_output: bool) -> float:
        return self._get_max_megabytes(is_output) * _MIB

    def _get_max_megabytes(self, is_output: bool) -> float:
        job = self.job
        attribute = "MaxTransferOutputMB" if is_output else "MaxTransferInputMB"
        configured = job.options["max_output"] if is_output else job.options["max_input"]
        limit = job.get(attribute, 0) if job.has_attribute(attribute) else job.evaluate_cell(configured)
        return limit if isinstance(limit, int | float) and limit >= 0 else math.inf

    def check_size(self, items: Iterable[TransferItem], *, is_output: bool) -> None:
        """Raises RunError if `items` together exceed the job's limit."""
        total_bytes, max_bytes = 0, self.get_max_bytes(is_output=is_output)
        for path, _ in items if max_bytes < math.inf else ():
            total_bytes += file_ops.get_path_size(path)
            if total_bytes > max_bytes:
                raise self.make_size_error(path, is_output=is_output)

    # Hold reasons

    def make_size_error(self, path: str, *, is_output: bool) -> RunError:
        """Returns the error for a transfer that exceeds its limit with the file at `path`."""
        code = HoldCode.OUTPUT_TOO_BIG if is_output else HoldCode.INPUT_TOO_BIG
        limit = self._get_max_megabytes(is_output)
        details = f"sending file {path}: max total upload bytes exceeded (max={limit} MB)"
        return RunError(code, 0, self.format_hold_reason(details, is_output=is_output, is_writing=False))

    def make_copy_error(self, error: CopyError | UrlError, *, is_output: bool) -> RunError:
        # It is the execution point that transfers URLs.
        is_writing, subcode = (
            (not is_output, error.subcode) if isinstance(error, UrlError) else (error.writing, error.errno)
        )
        reason = self.format_hold_reason(str(error), is_output=is_output, is_writing=is_writing)
        return RunError(get_hold_code(is_output=is_output), subcode, reason)

    def format_hold_reason(self, details: str, *, is_output: bool, is_writing: bool) -> str:
        """`is_writing` means that the receiver failed, and otherwise the sender did."""
        details = redact_urls(details)
        sides = [f"access point {self.job.options['host']}", f"execution point {self.job.slot_name}"]
        sender, receiver = reversed(sides) if is_output else sides
        if is_writing:
            location = f"{receiver} while receiving files from {sender}"
        else:
            location = f"{sender} while sending files to {receiver}"
        return (
            f"Transfer {'output' if is_output else 'input'} files failure at {location}. Details: {details}"
        )


def get_manifest_directory(job: TransferJob) -> str:
    """Return the name of the directory that the `manifest` command adds to the outputs of `job`, or ""."""
    if not (job.has_attribute("ManifestDesired") or job.has_attribute("ManifestDir")):
        return ""
    default_name = f"{job.get('ClusterId', 0)}_{job.get('ProcId', 0)}_manifest"
    return job.get("ManifestDir", default_name if job.get("ManifestDesired", False) else "")


def get_hold_code(*, is_output: bool) -> int:
    return HoldCode.TRANSFER_OUTPUT if is_output else HoldCode.TRANSFER_INPUT
