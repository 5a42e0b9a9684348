"""The files that a job saves for its next run: where they are stored, and when they are replaced.

Self-checkpoints and the files of ON_EXIT_OR_EVICT share one directory for each job. It outlives
evictions, holds and retries, and is deleted only when the job leaves the queue. Local runs have it in
SPOOL and remote runs in PYSCHEDD_JOB_SPOOL, so each run first moves it from the other location.
"""

import enum
import errno
import os
import shutil
import signal
from collections.abc import Iterable, Mapping

from pyschedd.common.constants import HoldCode
from pyschedd.common.errors import RunError
from pyschedd.transfer import file_ops
from pyschedd.transfer.job import TransferJob
from pyschedd.transfer.manifest import MANIFEST_PREFIX
from pyschedd_protocol.ad_frame import Cell

CHECKPOINT_NAME = ".condor_kept"  # in a job's spool directory: the checkpoint of its runs on a real pool


class CheckpointDirectory:
    """The checkpoint at `path`. A crash at any instant leaves either the old files or the new ones.

    Methods block, need the job owner's privileges, and raise OSError.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.staging_path = f"{path}.partial"
        self._backup_path = f"{path}.old"  # the valid checkpoint between the two renames of a commit

    def find_committed_path(self) -> str | None:
        """Returns the directory that holds the last committed checkpoint, or None if there is none."""
        return next(filter(os.path.isdir, (self.path, self._backup_path)), None)

    def begin_staging(self) -> str:
        """Creates an empty staging directory for the next checkpoint's files, and returns its path."""
        self.abort_staging()
        os.makedirs(self.staging_path, 0o700)
        return self.staging_path

    def abort_staging(self) -> None:
        file_ops.remove_tree(self.staging_path)

    def commit(self, *, merge: bool = True, superseded: Iterable[str] = ()) -> None:
        """Makes the staged files the checkpoint, durably.

        With `merge`, top-level entries of the previous checkpoint that were not staged are retained,
        as in HTCondor's spool. A staged directory always replaces its predecessor as a whole. So do the
        `superseded` names, which are stored at a checkpoint_destination, and a staged manifest.
        """
        previous = self.find_committed_path()
        if previous and merge:
            replaced = {*os.listdir(self.staging_path), *(name.partition("/")[0] for name in superseded)}
            has_manifest = any(name.startswith(MANIFEST_PREFIX) for name in replaced)
            for name in set(os.listdir(previous)) - replaced:
                if not (has_manifest and name.startswith(MANIFEST_PREFIX)):
                    _link_tree(f"{previous}/{name}", f"{self.staging_path}/{name}")
        _sync_tree(self.staging_path)
        parent = os.path.dirname(self.path)
        if previous == self.path:
            file_ops.remove_tree(self._backup_path)
            os.rename(self.path, self._backup_path)
            file_ops.sync_path(parent)
        os.rename(self.staging_path, self.path)
        file_ops.sync_path(parent)
        file_ops.remove_tree(self._backup_path)

    def move_from(self, source: CheckpointDirectory) -> None:
        """Replaces the checkpoint with that of `source`, if it has one. Raises RunError."""
        if not (path := source.find_committed_path()):
            return
        try:
            self.delete()
            try:
                os.rename(path, self.path)
                file_ops.sync_path(os.path.dirname(self.path))
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                staging_path = self.begin_staging()
                for file_path, name, status in file_ops.walk_tree(path, ""):
                    file_ops.copy_file(file_path, f"{staging_path}/{name}", status.st_mode)
                self.commit(merge=False)
            source.delete()
        except (OSError, file_ops.CopyError) as error:
            reason = f"Cannot move the checkpoint between SPOOL and PYSCHEDD_JOB_SPOOL: {error}"
            raise RunError(HoldCode.TRANSFER_INPUT, 0, reason) from None

    def delete(self) -> None:
        """Removes the checkpoint. It is renamed first, so that a crash leaves no part of it valid."""
        for path in (self._backup_path, self.path):
            self.abort_staging()
            if os.path.isdir(path):
                os.rename(path, self.staging_path)
        self.abort_staging()


def _link_tree(source: str, target: str) -> None:
    if os.path.isdir(source):
        shutil.copytree(source, target, copy_function=os.link)
    else:
        os.link(source, target)


def _sync_tree(root: str) -> None:
    for directory, _, names in os.walk(root, topdown=False):
        for name in names:
            file_ops.sync_path(f"{directory}/{name}")
        file_ops.sync_path(directory)


class SaveMode(enum.Enum):
    """What is saved from a sandbox. Each mode but NOTHING includes the transferred standard streams."""

    NOTHING = enum.auto()
    CHECKPOINT = enum.auto()  # the list that `get_checkpoint_attribute` names
    OUTPUT = enum.auto()  # TransferOutput
    OUTPUT_EXCEPT_CHECKPOINT = enum.auto()  # TransferOutput, without the files of the checkpoint list


def make_checkpoint_error(cause: Exception, slot_name: str = "") -> RunError:
    """Returns the error that holds a job whose checkpoint failed with `cause`, in the slot `slot_name`."""
    prefix = f"Error from {slot_name}: " if slot_name else ""
    return RunError(
        HoldCode.FAILED_TO_CHECKPOINT, -1, f"{prefix}Starter failed to upload checkpoint: {cause}"
    )


class CheckpointUploadError(Exception):
    """The upload of checkpoint `number` to a checkpoint_destination failed with `cause`. The job goes on."""

    def __init__(self, number: int, cause: object) -> None:
        super().__init__(f"Failed to upload checkpoint {number}: {cause}")
        self.number = number

    def build_attributes(self, job: TransferJob, reported: Mapping[str, Cell], now: float) -> dict[str, Cell]:
        """Returns the attributes of `job` after this failure. Its run has `reported` others before."""
        if not isinstance(failure_count := reported.get("NumCheckpointFailures"), int):
            failure_count = job.get("NumCheckpointFailures", 0)
        return {
            "CheckpointNumber": self.number,
            "NumCheckpointFailures": failure_count + 1,
            "LastCheckpointFailureReason": str(self),
            "LastCheckpointFailureTime": int(now),
        }


def is_self_checkpointing(job: TransferJob) -> bool:
    return job.has_attribute("SuccessCheckpointExitCode") or job.get("SuccessCheckpointExitBySignal", False)


def is_checkpoint_exit(job: TransferJob, exit_code: int) -> bool:
    """Whether `exit_code`, which is negative for a signal, announces a complete checkpoint."""
    if job.get("SuccessCheckpointExitBySignal", False):
        return exit_code < 0 and -exit_code == job.get("SuccessCheckpointExitSignal", 0)
    return exit_code >= 0 and exit_code == job.get("SuccessCheckpointExitCode", -1)


def get_checkpoint_attribute(job: TransferJob) -> str:
    """Returns the attribute that lists a checkpoint's files. If it is undefined, new files are saved."""
    return "TransferCheckpoint" if job.has_attribute("TransferCheckpoint") else "TransferOutput"


def select_eviction_save_mode(job: TransferJob, exit_code: int) -> SaveMode:
    """Decides what to save from a run that was told to stop, and then ended with `exit_code`."""
    if exit_code == -signal.SIGKILL:
        return SaveMode.NOTHING
    if is_checkpoint_exit(job, exit_code):
        return SaveMode.CHECKPOINT
    # A job that did not handle the signal may have been writing its checkpoint files.
    return select_output_save_mode(
        job, may_replace_checkpoint=exit_code >= 0 or not is_self_checkpointing(job)
    )


def select_output_save_mode(job: TransferJob, *, may_replace_checkpoint: bool) -> SaveMode:
    """Decides which output files ON_EXIT_OR_EVICT saves at an eviction."""
    if job.get("WhenToTransferOutput", "ON_EXIT").upper() != "ON_EXIT_OR_EVICT":
        return SaveMode.NOTHING
    if may_replace_checkpoint:
        return SaveMode.OUTPUT
    return SaveMode.OUTPUT_EXCEPT_CHECKPOINT if job.has_attribute("TransferCheckpoint") else SaveMode.NOTHING


def is_failure_exit(job: TransferJob, exit_code: int) -> bool:
    """Whether only FailureFiles and the standard streams are returned after an exit with `exit_code`.

    As in HTCondor, a job that defines no successful exit cannot fail, and a failure file that cannot
    be transferred is no error.
    """
    if job.get("JobSuccessExitBySignal", False):
        return -exit_code != job.get("JobSuccessExitSignal", 0)
    return exit_code != job.get("JobSuccessExitCode", exit_code)
