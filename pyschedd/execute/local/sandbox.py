"""One run's files: its scratch directory, its standard streams, and what condor_tail may read."""

import contextlib
import os
import stat
from collections.abc import Mapping

from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import RunError
from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.local.credentials import copy_credential, install_credentials
from pyschedd.execute.local.scratch_directory import ScratchDirectory
from pyschedd.execute.local.switch_user import StarterDirectories
from pyschedd.execute.size_attributes import build_size_attributes
from pyschedd.transfer import file_ops
from pyschedd.transfer.checkpoint import CHECKPOINT_NAME, CheckpointDirectory
from pyschedd.transfer.directory_limits import DirectoryLimits
from pyschedd.transfer.file_ops import CopyError
from pyschedd.transfer.local_transfer import LocalFileTransfer
from pyschedd.transfer.names import STDERR, STDOUT, WRAPPER_FAILURE, get_transfer_name
from pyschedd.transfer.output_writer import sync_files
from pyschedd.transfer.plan import TransferPlan
from pyschedd.transfer.plugins import PluginRunner
from pyschedd.transfer.statistics import build_statistics_attributes
from pyschedd_protocol.ad_frame import Cell

MAX_PEEK_BYTES = 16 << 20
_ERROR_FILE_BYTES = 4096


class Sandbox:
    """`transfer` is None for a job that runs in its initial directory."""

    def __init__(
        self,
        job: JobAd,
        directories: StarterDirectories,
        scratch_directory: ScratchDirectory,
        ad_files: Mapping[str, bytes],
    ) -> None:
        self._job = job
        self._ad_files = ad_files
        self.scratch_directory = scratch_directory
        self.scratch = scratch_directory.path
        self.transfer: LocalFileTransfer | None = None
        self._credential_files: list[tuple[str, str]] = []
        self.cwd = job.get("Iwd", "/")
        if job.uses_file_transfer():
            self._checkpoint = checkpoint = CheckpointDirectory(f"{directories.checkpoints}/{job.id}")
            plugins = PluginRunner(job, self.scratch)
            self.transfer = LocalFileTransfer(TransferPlan(job), self.scratch, checkpoint, plugins)
            self.cwd = self.scratch
        self._stdin = self._resolve_stream_path("In", "")
        self._stdout = self._resolve_stream_path("Out", STDOUT)
        is_shared = job.get("Err", "") == job.get("Out", "")
        self._stderr = self._stdout if is_shared else self._resolve_stream_path("Err", STDERR)

    def _resolve_stream_path(self, attribute: str, sandbox_name: str) -> str:
        """Return the path at which the standard stream in `attribute` is opened."""
        job = self._job
        name = job.get(attribute, "")
        if name in ("", os.devnull):
            return os.devnull
        if not self.transfer or job.get(f"Stream{attribute}", False):
            return job.resolve_submit_path(name)
        if not job.get(f"Transfer{attribute}", True):
            return os.path.join(self.scratch, name)
        return f"{self.scratch}/{sandbox_name or get_transfer_name(name, preserves_paths=False)}"

    def prepare_files(self, environment: Mapping[str, str]) -> None:
        """Creates the scratch directory and its files. Transfer plug-ins get the job's `environment`."""
        job = self._job
        initial_directory = job.get("Iwd", "/")
        try:
            os.stat(f"{initial_directory}/.")
        except OSError as error:
            reason = f"Cannot access initial working directory {initial_directory}: {error.strerror}"
            raise RunError(HoldCode.INITIAL_DIRECTORY, error.errno, reason) from None
        self.scratch_directory.create_files(self._ad_files)
        self._credential_files = install_credentials(job, self.scratch)  # Plug-ins need them.
        if self.transfer:
            self.transfer.plugins.job_environment = environment
            if job.get("JobRunCount", 0) > 1 and (spool := job.options["job_spool"]):
                remote_path = f"{spool}/{job.get('Owner', '')}/{job.id}/{CHECKPOINT_NAME}"
                self._checkpoint.move_from(CheckpointDirectory(remote_path))
            self.transfer.transfer_inputs()
            for _, path in self._credential_files:  # The proxy is an input too.
                os.chmod(path, 0o600)

    def refresh_credentials(self) -> None:
        """Copies the credentials that have been renewed. The job keeps one that is unreadable now."""
        for source, target in self._credential_files:
            with contextlib.suppress(OSError):
                if os.stat(source).st_ctime_ns >= os.stat(target).st_mtime_ns:
                    copy_credential(source, target)

    def open_streams(self, descriptors: list[int], *, is_restart: bool) -> None:
        """Append three descriptors to `descriptors`. The caller closes them, even if this is interrupted."""
        job = self._job
        erase = not is_restart and not job.get("WantFTOnCheckpoint", False)
        erase = erase and job.get("EraseOutputAndErrorOnRestart", True)
        # O_APPEND prevents jobs and streams that share a file from overwriting each other.
        writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (os.O_TRUNC if erase else 0)
        failures = []  # The other streams' files are still made, as in HTCondor.
        limits = DirectoryLimits(job)
        for attribute, path, flags, role, code in (
            ("In", self._stdin, os.O_RDONLY, "input", HoldCode.OPEN_INPUT),
            ("Out", self._stdout, writing, "output", HoldCode.OPEN_OUTPUT),
            ("Err", self._stderr, writing, "error", HoldCode.OPEN_OUTPUT),
        ):
            try:
                if job.get(f"Stream{attribute}", False) and path == job.resolve_submit_path(
                    job.get(attribute, "")
                ):
                    limits.check_stream(path)
                descriptors.append(os.open(path, flags | os.O_NOCTTY, 0o666))
            except OSError as error:
                cause = f"{error.strerror} (errno {error.errno})"
                details = f"Failed to open '{path}' as standard {role}: {cause}"
                failures.append(job.make_error(code, error.errno, details))
        if failures:
            raise failures[0]

    def sync_direct_outputs(self) -> None:
        """Makes durable the outputs that are not transferred: standard streams, and the listed files."""
        job = self._job
        paths = [
            path
            for path in (self._stdout, self._stderr)
            if path != os.devnull and not path.startswith(f"{self.scratch}/")
        ]
        if not self.transfer:
            paths += map(job.resolve_submit_path, job.get_file_names("TransferOutput"))
        if paths := [*filter(file_ops.has_data, paths)]:
            try:
                sync_files(paths, {*map(os.path.dirname, paths)})
            except CopyError as error:
                raise job.make_error(HoldCode.TRANSFER_OUTPUT, error.errno, str(error)) from None

    def rename_core_file(self, pid: int) -> str | None:
        """Renames the core dump of process `pid` to core.CLUSTER.PROC. Returns that name if there is one."""
        core_name = f"core.{self._job.id}"
        for name in (f"core.{pid}", "core"):
            if os.path.isfile(path := f"{self.cwd}/{name}"):
                with contextlib.suppress(OSError):
                    os.rename(path, f"{self.cwd}/{core_name}")
                    return core_name
        return None

    def read_wrapper_failure(self) -> str | None:
        """Return the message that USER_JOB_WRAPPER wrote if it could not start the job, or None."""
        try:
            return self.peek_file(WRAPPER_FAILURE, 0, _ERROR_FILE_BYTES)[1].decode(errors="replace").strip()
        except OSError:
            return None

    def peek_file(self, name: str, offset: int, limit: int) -> tuple[int, bytes]:
        """Raises OSError."""
        path = {"stdout": self._stdout, "stderr": self._stderr}.get(name)
        if path == os.devnull:
            return 0, b""
        # O_PATH only resolves the file, so its real path can be checked before it is opened.
        handle = os.open(path or os.path.join(self.scratch, name), os.O_PATH)
        try:
            fd_path = f"/proc/self/fd/{handle}"
            if not path and not os.readlink(fd_path).startswith(f"{os.path.realpath(self.scratch)}/"):
                raise PermissionError(0, "it is outside the job's scratch directory")
            status = os.fstat(handle)
            if not stat.S_ISREG(status.st_mode):
                raise PermissionError(0, "it is not a regular file")
            start = min(offset, status.st_size) if offset >= 0 else max(status.st_size + offset, 0)
            with open(fd_path, "rb") as file:
                file.seek(start)
                return start, file.read(max(0, min(limit, MAX_PEEK_BYTES)))
        finally:
            os.close(handle)

    def get_usage_attributes(self, disk_kib: int) -> dict[str, Cell]:
        transfer = self.transfer
        previous_usage = self._job.evaluate_cell(self._job.ad.get("diskusage"))
        return {
            **(
                {}
                if isinstance(previous_usage, int | float) and previous_usage >= disk_kib
                else build_size_attributes("DiskUsage", disk_kib)
            ),
            "BytesRecvd": float(transfer.bytes_in if transfer else 0),
            "BytesSent": float(transfer.bytes_out if transfer else 0),
        }

    def get_transfer_statistics(self) -> dict[str, Cell]:
        if not self.transfer:
            return {}
        downloads, uploads = (
            self.transfer.plugins.download_statistics,
            self.transfer.plugins.upload_statistics,
        )
        return (
            build_statistics_attributes(self._job, downloads.counters, uploads.counters)
            | downloads.build_attributes(self._job, "Input")
            | uploads.build_attributes(self._job, "Output")
        )
