"""Copies a job's files to and from a scratch directory on this machine, as its transfer plan says."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator

from pyschedd.common.urls import is_remote_url
from pyschedd.transfer import file_ops
from pyschedd.transfer.checkpoint import (
    CheckpointDirectory,
    CheckpointUploadError,
    get_checkpoint_attribute,
    is_self_checkpointing,
    make_checkpoint_error,
)
from pyschedd.transfer.file_ops import CopyError, FileEntry
from pyschedd.transfer.manifest import MANIFEST_PREFIX, Manifest, compute_digest, find_manifest
from pyschedd.transfer.names import JOB_AD, MACHINE_AD, STDERR, STDOUT, WRAPPER_FAILURE
from pyschedd.transfer.output_writer import RECORD_SUFFIX, OutputWriter
from pyschedd.transfer.plan import TransferItem, TransferPlan, get_manifest_directory
from pyschedd.transfer.plugins import PluginRunner, UrlError, UrlRequest, describe_open_failure
from pyschedd.transfer.upload_records import UploadRecord, find_last_number
from pyschedd_protocol import chirp

_INTERNAL_FILES = frozenset({STDOUT, STDERR, JOB_AD, MACHINE_AD, WRAPPER_FAILURE, chirp.CONFIG_FILE})


class LocalFileTransfer:
    """The transfers of one run in the directory `scratch`. A failure raises RunError."""

    def __init__(
        self, plan: TransferPlan, scratch: str, checkpoint: CheckpointDirectory, plugins: PluginRunner
    ) -> None:
        self.plugins = plugins
        self.plan = plan
        self._job = plan.job
        self._scratch = scratch
        self._checkpoint = checkpoint
        self._input_catalog: dict[str, tuple[int, ...]] = {}
        self.bytes_in = self.bytes_out = 0
        self.is_writing_fifo = False  # which blocks until another process reads it

    def transfer_inputs(self) -> None:
        try:
            entries = [entry for entry in self.plan.list_inputs() if entry[1] not in (JOB_AD, MACHINE_AD)]
            self.bytes_in += _copy_entries(entries, self._scratch)
            for name in self.plan.executables:
                os.chmod(f"{self._scratch}/{name}", 0o755)
            self._download_files(self.plan.list_input_urls())
            # Timestamps have tick granularity. A write within the current tick must still change the mtime.
            for name, (modified, *_) in self._build_catalog().items():
                os.utime(f"{self._scratch}/{name}", ns=(modified, modified - 1))
            self._input_catalog = self._build_catalog()  # files restored from an earlier run count as new
            if checkpoint_path := self._checkpoint.find_committed_path():
                self._restore_checkpoint(checkpoint_path)
        except (CopyError, UrlError) as error:
            raise self.plan.make_copy_error(error, is_output=False) from None

    def _download_files(self, items: Iterable[TransferItem]) -> None:
        requests = []
        for url, name in items:
            path = f"{self._scratch}/{name}"
            if is_remote_url(url):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                if os.path.isfile(path):  # which may be read-only
                    os.unlink(path)
                requests.append((url, path))
            else:
                self.bytes_in += file_ops.copy_file(self.plan.resolve_destination(url), path, 0o666)
        self.plugins.transfer_urls(requests, is_upload=False)

    def _restore_checkpoint(self, directory: str) -> None:
        if manifest := find_manifest(directory):
            self._download_files((manifest.get_url(self._job, name), name) for name in manifest.digests)
            for name, digest in manifest.digests.items():
                if compute_digest(f"{self._scratch}/{name}") != digest:
                    cause = "the file's SHA-256 differs from the checkpoint's manifest"
                    raise UrlError(manifest.get_url(self._job, name), cause, errno.EIO)
            self.plugins.download_statistics.manifest_name = manifest.name
        entries = (
            entry for entry in file_ops.walk_tree(directory, "") if not entry[1].startswith(MANIFEST_PREFIX)
        )
        self.bytes_in += _copy_entries(entries, self._scratch)

    def transfer_outputs(self, *, succeeded: bool, core_name: str | None = None) -> None:
        """Transfers every output that can be transferred, durably, and then raises the first error, if any.

        Unless the run `succeeded`, the FailureFiles that exist replace the output list. `core_name` is the
        job's core file.
        """
        if succeeded:
            output_names = self._list_outputs("TransferOutput")
        else:
            output_names = [*filter(self._exists_in_scratch, self._job.get_file_names("FailureFiles"))]
        for name in (core_name, get_manifest_directory(self._job)):
            if name and name not in output_names and self._exists_in_scratch(name):
                output_names.append(name)
        items = self._get_stream_items()
        errors: list[CopyError | UrlError] = []
        try:
            items[:0] = self._get_items(output_names)
        except CopyError as error:
            errors.append(error)
        self.plan.check_size((item for item in items if not self.plan.is_uploaded(item[1])), is_output=True)
        errors += self._write_outputs(items, self.plan.resolve_output_path)
        if errors:
            raise self.plan.make_copy_error(errors[0], is_output=True)

    def _write_outputs(
        self, items: list[TransferItem], resolve_target: Callable[[str], str]
    ) -> list[CopyError | UrlError]:
        """Copies or uploads `items` to the targets of their names, and returns the errors."""
        writer = OutputWriter(self.plan.job_key, self._checkpoint.path + RECORD_SUFFIX, may_block=True)
        errors: list[CopyError | UrlError] = []
        uploads: list[UrlRequest] = []
        missing_uploads: list[UrlRequest] = []  # last, since a plug-in stops at its first failure
        for item in items:
            try:
                if item[1] and self.plan.is_uploaded(item[1]) and not os.path.exists(item[0]):
                    # As in HTCondor, the plug-in decides whether a missing file is a failure.
                    missing_uploads.append((resolve_target(item[1]), item[0]))
                    continue
                if item[1] and not os.path.exists(item[0]) and (url := self.plan.get_output_url(item[1])):
                    errors.append(UrlError(url, describe_open_failure(item[0], errno.ENOENT), errno.ENOENT))
                    continue
                for path, name, status in _walk_outputs([item]):
                    if not is_remote_url(target := resolve_target(name)):
                        self.is_writing_fifo = _is_fifo(target)
                        self.bytes_out += writer.copy_file(path, target, status.st_mode)
                    elif not stat.S_ISDIR(status.st_mode):
                        uploads.append((target, path))
            except CopyError as error:
                errors.append(error)
        self.is_writing_fifo = False
        try:
            writer.sync()
            self.plugins.transfer_urls(uploads + missing_uploads, is_upload=True)
        except (CopyError, UrlError) as error:
            errors.append(error)
        return errors

    def save_checkpoint(self, number: int) -> int:
        """Saves the files of the job's checkpoint list: all of them, or else none.

        Returns the checkpoint's number, which is at least `number`. Raises CheckpointUploadError too.
        """
        try:
            items = self._get_items(self._list_outputs(get_checkpoint_attribute(self._job)))
            if self._job.get("CheckpointDestination", ""):
                return self._upload_checkpoint(items + self._get_stream_items(), number)
            self._save_items(items)
            return number
        except (CopyError, UrlError, OSError) as error:
            raise make_checkpoint_error(error, self._job.slot_name) from None

    def _upload_checkpoint(self, items: list[TransferItem], min_number: int) -> int:
        """Stores `items` under a new number, which it returns, so that the previous checkpoint is intact."""
        job, previous = self._job, find_manifest(self._checkpoint.find_committed_path())
        files = [
            (path, name) for path, name, status in _walk_outputs(items) if not stat.S_ISDIR(status.st_mode)
        ]
        owner_directory = os.path.dirname(self._checkpoint.path)
        last_number = max(previous.number if previous else -1, find_last_number(owner_directory, job))
        manifest = Manifest(
            max(min_number, last_number + 1),
            {name: compute_digest(path) for path, name in files},
        )
        # A destination that the configuration forbids holds the job, because no retry could succeed.
        targets = {name: self.plan.resolve_destination(manifest.get_url(job, name)) for _, name in files}
        if is_remote_url(destination := job.get("CheckpointDestination", "")):
            self.plugins.check_url(destination)
        record = UploadRecord(owner_directory, job, manifest)
        record.write_file(self.plugins.build_environment())
        if errors := self._write_outputs(files, targets.__getitem__):
            record.mark_failed()
            raise CheckpointUploadError(manifest.number, errors[0])
        self._commit_checkpoint([], manifest)
        record.mark_committed()
        return manifest.number

    def save_outputs(self, *, exclude_checkpoint: bool) -> None:
        """Saves an evicted job's output files. With `exclude_checkpoint`, TransferCheckpoint's stay as saved.

        A listed file that is missing holds the job, unless the job is self-checkpointing. The other files
        are saved first, provided that this does not pair them with an older version of the missing one.
        """
        try:
            items = self._get_items(self._list_outputs("TransferOutput"))
            if exclude_checkpoint:
                items = self._exclude_checkpoint_items(items)
            missing = [item for item in items if not os.path.exists(item[0])]
            previous = self._checkpoint.find_committed_path()
            if not (previous and any(os.path.exists(f"{previous}/{name}") for _, name in missing)):
                self._save_items([item for item in items if item not in missing])
            if missing and not is_self_checkpointing(self._job):
                raise CopyError(missing[0][0], errno.ENOENT)
        except CopyError as error:
            raise self.plan.make_copy_error(error, is_output=True) from None

    def _exclude_checkpoint_items(self, items: list[TransferItem]) -> list[TransferItem]:
        """Drops the `items` that would replace a top-level entry that TransferCheckpoint provides."""
        checkpoint_items = _split_directory_contents(
            self._get_items(self._job.get_file_names("TransferCheckpoint"))
        )
        protected = {name.partition("/")[0] for _, name in checkpoint_items}
        return [
            item for item in _split_directory_contents(items) if item[1].partition("/")[0] not in protected
        ]

    def _save_items(self, items: list[TransferItem]) -> None:
        """Commits `items` and the standard streams to the job's checkpoint directory. Raises CopyError."""
        items = items + self._get_stream_items()
        self.plan.check_size(items, is_output=True)
        self._commit_checkpoint(items, None)

    def _commit_checkpoint(self, items: list[TransferItem], manifest: Manifest | None) -> None:
        checkpoint = self._checkpoint
        # Without a list every restored file is saved again, so one that is not was deleted by the job.
        has_list = self._job.has_attribute("TransferCheckpoint") or self._job.has_attribute("TransferOutput")
        try:
            self.bytes_out += _copy_entries(_walk_outputs(items), checkpoint.begin_staging())
            if manifest:
                manifest.write_file(checkpoint.staging_path)
            checkpoint.commit(merge=has_list, superseded=manifest.digests if manifest else ())
        except OSError as error:
            raise CopyError(checkpoint.path, error.errno, writing=True) from None
        finally:
            checkpoint.abort_staging()

    def _exists_in_scratch(self, name: str) -> bool:
        return os.path.exists(os.path.join(self._scratch, name))

    def _get_items(self, names: Iterable[str]) -> list[TransferItem]:
        return [(os.path.join(self._scratch, name), self.plan.get_transfer_name(name)) for name in names]

    def _get_stream_items(self) -> list[TransferItem]:
        return self._get_items(filter(self._exists_in_scratch, self.plan.streams))

    def _build_catalog(self) -> dict[str, tuple[int, ...]]:
        with os.scandir(self._scratch) as entries:
            statuses = {entry.name: entry.stat() for entry in entries if entry.is_file()}
        return {
            name: (status.st_mtime_ns, status.st_size, status.st_ino) for name, status in statuses.items()
        }

    def _list_outputs(self, attribute: str) -> list[str]:
        if self._job.has_attribute(attribute):
            return self._job.get_file_names(attribute)
        changed = {
            name
            for name, file_state in self._build_catalog().items()
            if self._input_catalog.get(name) != file_state
        }
        proxy_name = os.path.basename(self._job.get("X509UserProxy", ""))
        return sorted(changed - _INTERNAL_FILES - {self.plan.executable, proxy_name})


def _walk_outputs(items: Iterable[TransferItem]) -> Iterator[FileEntry]:
    for item in items:
        yield from (entry for entry in file_ops.walk_tree(*item) if not file_ops.is_fifo_or_socket(entry[2]))


def _copy_entries(entries: Iterable[FileEntry], directory: str) -> int:
    return sum(
        file_ops.copy_file(path, f"{directory}/{name}", status.st_mode) for path, name, status in entries
    )


def _split_directory_contents(items: list[TransferItem]) -> list[TransferItem]:
    """Replaces each item such as "state/", whose name is empty, with the entries of its directory."""
    entries = [item for item in items if item[1]]
    for path, name in items:
        if not name and os.path.isdir(path):
            entries += [(os.path.join(path, entry), entry) for entry in os.listdir(path)]
    return entries


def _is_fifo(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except OSError:
        return False
