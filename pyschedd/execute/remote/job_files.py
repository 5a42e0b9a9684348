"""Transfers a run's files to and from a real starter, as the job's transfer plan says."""

import contextlib
import errno
import functools
import os
import pwd
from collections import Counter
from collections.abc import Callable

import trio

from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import RefusedError, RunError
from pyschedd.common.privileges import open_directory, switch_to_user
from pyschedd.common.urls import is_remote_url
from pyschedd.execute.local.switch_user import CHECKPOINT_DIRECTORY
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.file_stream import CedarFileTransfer, QueueTicket
from pyschedd.transfer import file_ops
from pyschedd.transfer.checkpoint import (
    CHECKPOINT_NAME,
    CheckpointDirectory,
    CheckpointUploadError,
    SaveMode,
    make_checkpoint_error,
    select_eviction_save_mode,
)
from pyschedd.transfer.file_ops import CopyError, FileEntry
from pyschedd.transfer.job import TransferJob
from pyschedd.transfer.job_spool import JobSpool
from pyschedd.transfer.manifest import Manifest, find_manifest
from pyschedd.transfer.names import STDERR, STDOUT, has_remote_urls
from pyschedd.transfer.output_writer import RECORD_SUFFIX, OutputWriter
from pyschedd.transfer.plan import TransferPlan, get_hold_code
from pyschedd.transfer.statistics import build_statistics_attributes, parse_counters
from pyschedd.transfer.upload_records import UploadRecord, find_last_number
from pyschedd_protocol.ad_frame import Ad


class RemoteFileTransfer:
    """The transfers of one run. A failure that should hold the job raises RunError.

    Synchronous methods block, and need the owner's privileges.
    """

    def __init__(self, plan: TransferPlan, spool: JobSpool) -> None:
        self._plan, self._job, self._spool = plan, plan.job, spool
        self._job_id = plan.job.get("ClusterId", 0), plan.job.get("ProcId", 0)
        self.owner = plan.job.get("Owner", "")
        directory = spool.get_job_directory(self.owner, *self._job_id)
        self.checkpoint = CheckpointDirectory(f"{directory}/{CHECKPOINT_NAME}")
        self.bytes_in = self.bytes_out = 0
        self._input_counters: Counter[str] = Counter()
        self._output_counters: Counter[str] = Counter()
        self.has_final_outputs = False  # All are on disk.
        self.core_path: str | None = None  # set if the starter returns a core file

    @property
    def job(self) -> TransferJob:
        return self._job

    def take_local_checkpoint(self) -> None:
        """Moves any checkpoint of a local run to the job spool. This needs the daemon's privileges."""
        try:
            uid = pwd.getpwnam(self.owner).pw_uid if os.geteuid() == 0 else os.geteuid()
            directory = f"{self._job.options['spool']}/{CHECKPOINT_DIRECTORY}/{uid}"
            if not CheckpointDirectory(f"{directory}/{self._job.id}").find_committed_path():
                return
            self._spool.create_job_directory(self.owner, *self._job_id)
            with open_directory(directory) as path, switch_to_user(self.owner):
                self.checkpoint.move_from(CheckpointDirectory(f"{path}/{self._job.id}"))
        except (KeyError, OSError, RefusedError) as error:
            raise RunError(HoldCode.TRANSFER_INPUT, 0, f"Cannot read the job's checkpoint: {error}") from None

    def _locate_checkpoint(self) -> str | None:
        return self.checkpoint.find_committed_path() if self._spool.root else None

    def list_checkpoint_names(self) -> list[str]:
        """Returns the top-level names that the checkpoint restores. Raises CopyError and OSError."""
        if not (path := self._locate_checkpoint()):
            return []
        names = set(os.listdir(path))
        if manifest := find_manifest(path):
            names = names - {manifest.name} | {name.partition("/")[0] for name in manifest.digests}
        return sorted(names)

    def build_url_attributes(self) -> Ad:
        """Returns the attributes that make a starter transfer the job's URLs, and rename no other file."""
        destination = self._job.get("OutputDestination", "")
        attributes: Ad = {
            "TransferOutputRemaps": self._plan.format_url_remaps(),
            "OutputDestination": destination if is_remote_url(destination) else None,
        }
        # Neither a URL nor the spool is on a shared file system.
        needs_transfer = has_remote_urls(self._job.ad) or self._job.has_attribute("SpooledCmd")
        if needs_transfer and self._job.get("ShouldTransferFiles", "").upper() == "IF_NEEDED":
            attributes["ShouldTransferFiles"] = "YES"
        return attributes

    def build_statistics_attributes(self) -> Ad:
        return build_statistics_attributes(self._job, self._input_counters, self._output_counters)

    def _list_input_urls(self) -> list[tuple[str, str]]:
        """Returns the URLs and names that the starter downloads. Files in the spool are newer than these."""
        url_by_name = {name: url for url, name in self._plan.list_input_urls()}
        if path := self._locate_checkpoint():
            if manifest := find_manifest(path):
                url_by_name |= {name: manifest.get_url(self._job, name) for name in manifest.digests}
            url_by_name = {
                name: url for name, url in url_by_name.items() if not os.path.exists(f"{path}/{name}")
            }
        return [(url, name) for name, url in url_by_name.items()]

    def list_inputs(self) -> list[FileEntry]:
        """Returns the inputs and the checkpoint's files, each after its parents. Raises CopyError too."""
        files = self._plan.list_inputs()
        if checkpoint_path := self._locate_checkpoint():
            files += file_ops.walk_tree(checkpoint_path, "")
        entries = {name: (path, status) for path, name, status in files if name}
        for _, name in self._list_input_urls():
            entries.pop(name, None)
            if (parent := os.path.dirname(name)) and checkpoint_path:
                entries.setdefault(parent, (checkpoint_path, os.stat(checkpoint_path)))
        for name, (path, _) in list(entries.items()):
            while (name := os.path.dirname(name)) and name not in entries:
                entries[name] = (path := os.path.dirname(path.rstrip("/"))), os.stat(path)
        return [(path, name, status) for name, (path, status) in sorted(entries.items())]

    async def send_inputs(self, channel: Channel, ticket: QueueTicket | None = None) -> None:
        stream = CedarFileTransfer(channel, self.owner, ticket)
        try:
            files, urls = await stream.call_as_owner(lambda: (self.list_inputs(), self._list_input_urls()))
            await stream.send_files(files, is_final=False, urls=urls)
        except CopyError as error:
            raise self._plan.make_copy_error(error, is_output=False) from None
        except RefusedError as error:
            raise self._find_run_error(stream, is_output=False) or error from None
        self.bytes_in += stream.total_bytes
        self._input_counters.update(_get_url_counters(stream))

    async def receive_outputs(
        self, channel: Channel, get_exit_code: Callable[[], int | None], ticket: QueueTicket | None = None
    ) -> None:
        """Receives final outputs, or else a checkpoint, which is committed whole or not at all.

        `get_exit_code` returns the last exit that the starter has reported, negative for a signal.
        Raises CheckpointUploadError too.
        """
        plan, stream = self._plan, CedarFileTransfer(channel, self.owner, ticket)
        writer = await trio.to_thread.run_sync(self._create_writer)
        max_bytes, is_final = plan.get_max_bytes(is_output=True), True
        try:
            if is_final := await stream.receive_header():
                await stream.receive_files(self._resolve_output_path, writer, max_bytes=max_bytes)
            else:
                await trio.to_thread.run_sync(self._create_staging_directory)
                resolve_path = functools.partial(file_ops.join_untrusted_name, self.checkpoint.staging_path)
                await stream.receive_files(resolve_path, writer, max_bytes=max_bytes)
        except RefusedError as error:
            if stream.error and stream.total_bytes > max_bytes:
                raise plan.make_size_error(stream.error.path, is_output=True) from None
            if (cause := stream.checkpoint_upload_error) and not (is_final or stream.error):
                raise CheckpointUploadError(await stream.call_as_owner(self._discard_upload), cause) from None
            run_error = self._find_run_error(stream, is_output=True)
            if run_error and not is_final and get_exit_code() is None:
                raise make_checkpoint_error(run_error, self._job.slot_name) from None
            raise run_error or error from None
        self.bytes_out += stream.total_bytes
        self._output_counters.update(_get_url_counters(stream))
        self.has_final_outputs = is_final
        if not is_final:
            await stream.call_as_owner(self._commit_checkpoint, get_exit_code())

    def _create_writer(self) -> OutputWriter:
        record_path = ""
        if self._spool.root:
            with contextlib.suppress(OSError, KeyError):  # Final outputs do not depend on the spool.
                self._spool.create_owner_directory(self.owner)
                record_path = self._spool.get_job_directory(self.owner, *self._job_id) + RECORD_SUFFIX
        return OutputWriter(self._plan.job_key, record_path)

    def _resolve_output_path(self, name: str) -> str:
        """Returns the destination of `name`, which the starter chose. Raises CopyError."""
        plan = self._plan
        file_ops.join_untrusted_name("", name)
        if name in (STDOUT, STDERR):
            if name not in plan.streams:
                return os.devnull
        elif not plan.is_permitted_output(name, self.list_checkpoint_names()):
            raise CopyError(name, errno.EPERM, writing=True, note=": it is not one of the job's output files")
        path = plan.resolve_output_path(name)
        if is_remote_url(path):
            raise CopyError(
                name, errno.EPERM, writing=True, note=f": the starter did not upload it to {path}"
            )
        if name == plan.core_name:
            self.core_path = path
        return path

    def _create_staging_directory(self) -> None:
        self._spool.create_job_directory(self.owner, *self._job_id)
        with switch_to_user(self.owner):
            self.checkpoint.begin_staging()

    def _commit_checkpoint(self, exit_code: int | None) -> None:
        """Commits the staged files that may be trusted after the job ended with `exit_code`.

        A starter also sends the files of a job that was killed while writing them. It reports no
        `exit_code` before a checkpoint after which the job goes on.
        """
        mode = SaveMode.CHECKPOINT if exit_code is None else select_eviction_save_mode(self._job, exit_code)
        try:
            if mode is SaveMode.OUTPUT_EXCEPT_CHECKPOINT:
                protected = {
                    self._plan.get_transfer_name(name).partition("/")[0]
                    for name in self._job.get_file_names("TransferCheckpoint")
                }
                if not protected.isdisjoint(("", ".")):
                    return  # The files of a list item such as "state/" look like the others.
                for name in protected:
                    file_ops.remove_tree(f"{self.checkpoint.staging_path}/{name}")
            if mode is not SaveMode.NOTHING:
                manifest = find_manifest(self.checkpoint.staging_path)
                self.checkpoint.commit(superseded=manifest.digests if manifest else ())
                if manifest:
                    self._record_upload(manifest).mark_committed()
        except CopyError as error:
            raise self._plan.make_copy_error(error, is_output=True) from None
        except OSError as error:
            copy_error = CopyError(self.checkpoint.path, error.errno, writing=True)
            raise self._plan.make_copy_error(copy_error, is_output=True) from None
        finally:
            self.checkpoint.abort_staging()

    def _record_upload(self, manifest: Manifest) -> UploadRecord:
        record = UploadRecord(f"{self._spool.root}/{self.owner}", self._job, manifest)
        record.write_file(self._job.options["plugins"]["environment"])
        return record

    def _discard_upload(self) -> int:
        """Records the failed upload of the staged manifest for deletion, and returns its number."""
        try:
            if not (manifest := find_manifest(self.checkpoint.staging_path)):
                raise CopyError(self.checkpoint.staging_path, errno.ENOENT, note=": it has no manifest")
            self._record_upload(manifest).mark_failed()
            return manifest.number
        except (CopyError, OSError) as error:
            raise make_checkpoint_error(error, self._job.slot_name) from None
        finally:
            self.checkpoint.abort_staging()

    def build_checkpoint_attributes(self) -> Ad:
        """Returns the attributes that keep a starter from reusing a checkpoint's number. Raises OSError."""
        if not (self._job.get("CheckpointDestination", "") and self._spool.root):
            return {}
        number = find_last_number(f"{self._spool.root}/{self.owner}", self._job)
        return {"CheckpointNumber": number} if number >= 0 else {}

    def _find_run_error(self, stream: CedarFileTransfer, *, is_output: bool) -> RunError | None:
        """Returns the error with which the failed transfer `stream` holds the job, or None for a retry."""
        if stream.error:
            return self._plan.make_copy_error(stream.error, is_output=is_output)
        peer_result = stream.peer_result
        if not isinstance(result := peer_result.get("result"), int) or result >= 0:
            return None
        code, subcode = peer_result.get("holdreasoncode"), peer_result.get("holdreasonsubcode")
        details = str(peer_result.get("holdreason")).split("; ", 1)[-1]
        _, separator, rest = details.partition(" reading from file " if is_output else " writing to file ")
        reason = self._plan.format_hold_reason(
            f"{separator[1:]}{rest}" or details, is_output=is_output, is_writing=not is_output
        )
        if not isinstance(code, int) or code not in (HoldCode.INPUT_TOO_BIG, HoldCode.OUTPUT_TOO_BIG):
            code = get_hold_code(is_output=is_output)
        return RunError(code, subcode if isinstance(subcode, int) else 0, reason)


def _get_url_counters(stream: CedarFileTransfer) -> dict[str, int]:
    counters = parse_counters(stream.peer_result.get("transferstats"))
    return {name: value for name, value in counters.items() if not name.startswith("Cedar")}
