"""Copies imported jobs' spooled files and checkpoints from HTCondor's spool to this pool's."""

import errno
import os
import pwd
import stat
from collections.abc import Mapping
from contextlib import ExitStack

from pyschedd.common.privileges import open_directory, switch_to_user
from pyschedd.execute.local.switch_user import CHECKPOINT_DIRECTORY
from pyschedd.queue.flocking import uses_remote_pool
from pyschedd.queue.schema import Status
from pyschedd.settings.settings import Settings
from pyschedd.transfer import file_ops
from pyschedd.transfer.checkpoint import CHECKPOINT_NAME, CheckpointDirectory
from pyschedd.transfer.file_ops import CopyError
from pyschedd.transfer.job_spool import JobSpool
from pyschedd.transfer.spool_files import ORIGINAL_PREFIX
from pyschedd_storage.columns import Cell

_BUCKET_COUNT = 10_000  # HTCondor's spool has a directory level for each id modulo this
_COMMIT_MARKER = ".ccommit.con"  # in DIRECTORY.tmp: its files are complete, and replace DIRECTORY's

type JobAd = Mapping[str, Cell]  # by lower-case name


class JobFileImporter:
    """`source_spool` is HTCondor's SPOOL, which is only read. `settings` are those of the new pool."""

    def __init__(self, source_spool: str, settings: Settings) -> None:
        self._source_spool = os.path.abspath(source_spool)
        self._spool = JobSpool(settings)
        self._local_checkpoint_root = f"{settings.get_text('SPOOL')}/{CHECKPOINT_DIRECTORY}"
        self._has_starters = uses_remote_pool(settings)
        self._created_paths: list[str] = []
        self.job_count = 0  # of jobs whose files were copied

    def delete_copies(self) -> None:
        """Undoes a failed import, so that no later job with the same id finds these files."""
        for path in self._created_paths:
            file_ops.remove_tree(path)

    def get_source_directory(self, cluster: int, proc: int) -> str:
        buckets = f"{cluster % _BUCKET_COUNT}/{proc % _BUCKET_COUNT}"
        return f"{self._source_spool}/{buckets}/cluster{cluster}.proc{proc}.subproc0"

    def copy_job_files(self, job: JobAd, cluster: int, proc: int) -> dict[str, Cell]:
        """Returns the attributes that must change. Raises OSError, CopyError and RefusedError."""
        source = self.get_source_directory(cluster, proc)
        cluster_directory = source.rsplit("/", 2)[0]
        executable_name = f"cluster{cluster}.ickpt.subproc0"  # from copy_to_spool
        is_spooled = job.get(f"{ORIGINAL_PREFIX}iwd".lower()) is not None
        will_run = job["jobstatus"] not in (Status.COMPLETED, Status.REMOVED)
        has_executable = will_run and os.path.lexists(f"{cluster_directory}/{executable_name}")
        requires_source = is_spooled or (will_run and job.get("checkpointnumber") is not None)
        has_source = requires_source or (will_run and os.path.lexists(source))
        if not (has_source or has_executable):
            return {}

        owner, changes = str(job["owner"]), dict[str, Cell]()
        with ExitStack() as descriptors:
            entries = _list_entries(source, descriptors) if has_source else {}
            if is_spooled:
                changes["Iwd"] = directory = self._create_job_directory(owner, cluster, proc)
                with switch_to_user(owner):
                    _copy_entries(entries, directory)
                    input_names = _mark_inputs(job, directory)
                entries = {name: path for name, path in entries.items() if name not in input_names}
            if has_executable:
                name = os.path.basename(str(job.get("cmd")))
                directory = self._create_job_directory(owner, cluster, proc)
                with open_directory(cluster_directory) as parent_path, switch_to_user(owner):
                    _copy_entries({name: f"{parent_path}/{executable_name}"}, directory)
                changes["Cmd"] = f"{directory}/{name}"
            entries.pop(os.path.basename(str(job.get("userlog") or "")), None)
            if will_run and entries:
                self._save_checkpoint(entries, owner, cluster, proc)
        self.job_count += bool(changes or entries)
        return changes

    def _create_job_directory(self, owner: str, cluster: int, proc: int) -> str:
        self._created_paths.append(self._spool.create_job_directory(owner, cluster, proc))
        return self._created_paths[-1]

    def _save_checkpoint(self, entries: Mapping[str, str], owner: str, cluster: int, proc: int) -> None:
        if self._has_starters:
            parent, name = self._create_job_directory(owner, cluster, proc), CHECKPOINT_NAME
        else:
            parent, name = self._create_local_checkpoint_parent(owner), f"{cluster}.{proc}"
        self._created_paths.append(f"{parent}/{name}")
        with open_directory(parent) as parent_path, switch_to_user(owner):
            checkpoint = CheckpointDirectory(f"{parent_path}/{name}")
            try:
                _copy_entries(entries, checkpoint.begin_staging())
                checkpoint.commit(merge=False)
            finally:
                checkpoint.abort_staging()

    def _create_local_checkpoint_parent(self, owner: str) -> str:
        uid, gid = os.geteuid(), os.getegid()
        if uid == 0:
            try:
                account = pwd.getpwnam(owner)
            except KeyError:
                raise PermissionError(errno.EPERM, f"there is no user {owner!r}") from None
            uid, gid = account.pw_uid, account.pw_gid
        os.makedirs(path := f"{self._local_checkpoint_root}/{uid}", 0o700, exist_ok=True)
        os.chown(path, uid, gid)
        return path


def _list_entries(source: str, descriptors: ExitStack) -> dict[str, str]:
    """The path of each top-level entry of the job directory `source`, valid until `descriptors` closes."""
    is_committing = os.path.exists(f"{source}.tmp/{_COMMIT_MARKER}")
    entries: dict[str, str] = {}
    for directory in (source, f"{source}.tmp") if is_committing else (source,):
        path = descriptors.enter_context(open_directory(directory))
        entries |= {name: f"{path}/{name}" for name in os.listdir(path) if name != _COMMIT_MARKER}
    return entries


def _copy_entries(entries: Mapping[str, str], directory: str) -> None:
    """Copies each path of `entries` into `directory`, durably and with its modification time."""
    for entry_name, entry_path in entries.items():
        for path, name, status in file_ops.walk_tree(entry_path, entry_name):
            if os.path.islink(path) or not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
                raise CopyError(name, errno.EINVAL, note=": it is not a regular file or a directory")
            file_ops.copy_file(path, target := f"{directory}/{name}", status.st_mode)
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
            file_ops.sync_path(target)
    file_ops.sync_path(directory)


def _mark_inputs(job: JobAd, directory: str) -> set[str]:
    """Gives the spooled inputs in `directory` the time that tells them from outputs.

    Returns the top-level names that hold nothing but inputs.
    """
    start, finish = job.get("stageinstart"), job.get("stageinfinish")
    input_names = set(os.listdir(directory))
    if isinstance(start, int) and isinstance(finish, int):
        for path, name, status in file_ops.walk_tree(directory, ""):
            if stat.S_ISDIR(status.st_mode):
                continue
            if int(status.st_mtime) <= finish:
                os.utime(path, (start - 1, start - 1))
            else:
                input_names.discard(name.partition("/")[0])
    return input_names
