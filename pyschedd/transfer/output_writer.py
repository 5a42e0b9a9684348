"""Writes a job's files at their final destinations, atomically and durably.

A file has no name until it is complete (O_TMPFILE), so a killed transfer leaves nothing behind. Where the
file system cannot do that, as on NFS, it has a temporary name, which is recorded for `remove_job_state`.
"""

import contextlib
import errno
import os
import pwd
import stat
from collections.abc import Iterable

from pyschedd.common.privileges import open_file, switch_to_user
from pyschedd.transfer import file_ops
from pyschedd.transfer.file_ops import CopyError

RECORD_SUFFIX = ".temporary"
_TEMPORARY_PREFIX = ".condor_partial_"
# Another process has moved the file, we may not read it, or its file system has no fsync.
_UNSYNCABLE_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EINVAL, errno.EROFS)


class OutputFile:
    """A file that is written in place. Methods raise OSError. Always call `close`."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def write(self, data: bytes) -> int:
        """Writes all of `data`, and returns its length."""
        remaining = memoryview(data)
        while remaining:
            remaining = remaining[os.write(self.descriptor, remaining) :]
        return len(data)

    def commit(self) -> None:
        """Gives the complete file its name."""

    def close(self) -> None:
        """Closes the file, and discards it if possible unless it was committed."""
        os.close(self.descriptor)


class _AtomicFile(OutputFile):
    """A file that replaces `path`, whose status is `old_status`, at `commit`."""

    def __init__(
        self, path: str, mode: int, old_status: os.stat_result | None, temporary_name: str, record_path: str
    ) -> None:
        parent, self._name = os.path.split(path)
        self._temporary_name, self._record_path = temporary_name, ""
        self._replaces_data = bool(old_status and old_status.st_size)
        self._has_temporary_name = False
        self._directory = open_file(parent, os.O_PATH | os.O_DIRECTORY)
        try:
            try:
                descriptor = os.open(".", os.O_TMPFILE | os.O_WRONLY, mode, dir_fd=self._directory)
            except OSError as error:
                if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR):
                    raise
                self._record_path = record_path
                descriptor = self._create_named_file(f"{parent}/{temporary_name}", mode)
        except BaseException:
            self._clean_up()
            raise
        super().__init__(descriptor)

    def _create_named_file(self, temporary_path: str, mode: int) -> int:
        if self._record_path:
            with contextlib.suppress(OSError):  # A full spool must not fail the transfer.
                if os.path.islink(self._record_path):
                    _remove_temporary_file(os.readlink(self._record_path))
                    os.unlink(self._record_path)
                os.symlink(temporary_path, self._record_path)
        self._remove_temporary_name()
        self._has_temporary_name = True
        return os.open(
            self._temporary_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=self._directory
        )

    def commit(self) -> None:
        # If the power fails now, the job runs again, and may read the file that it has replaced.
        # NFS reports a failed write no sooner than fsync.
        if self._replaces_data or self._has_temporary_name:
            os.fsync(self.descriptor)
        if not self._has_temporary_name:
            with contextlib.suppress(FileExistsError):
                self._link_as(self._name)
                return
            self._remove_temporary_name()
            self._has_temporary_name = True
            self._link_as(self._temporary_name)
        os.rename(self._temporary_name, self._name, src_dir_fd=self._directory, dst_dir_fd=self._directory)
        self._has_temporary_name = False

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._clean_up()

    def _link_as(self, name: str) -> None:
        os.link(f"/proc/self/fd/{self.descriptor}", name, dst_dir_fd=self._directory, follow_symlinks=True)

    def _remove_temporary_name(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._temporary_name, dir_fd=self._directory)

    def _clean_up(self) -> None:
        with contextlib.suppress(OSError):
            if self._has_temporary_name:
                self._remove_temporary_name()
            if self._record_path:
                os.unlink(self._record_path)
        os.close(self._directory)


class OutputWriter:
    """Writes the files of one transfer. Methods block, and need the privileges of the job's owner.

    `job_key` names the temporary file, and `record_path`, if any, is a link to it while it exists. Unless
    `may_block`, a FIFO that has no reader is an error.
    """

    def __init__(self, job_key: str, record_path: str = "", *, may_block: bool = False) -> None:
        self._temporary_name = f"{_TEMPORARY_PREFIX}{job_key}"
        self._record_path = record_path
        self._open_flags = (
            os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOCTTY | (0 if may_block else os.O_NONBLOCK)
        )
        self._written_paths: list[str] = []
        self._changed_directories: set[str] = set()

    def create_directory(self, path: str, mode: int = 0o777) -> None:
        """Creates the directory `path` and its missing parents. Raises OSError."""
        path = path.rstrip("/") or "/"
        if not os.path.isdir(path):
            if not os.path.exists(parent := os.path.dirname(path) or "."):
                self.create_directory(parent)
            os.makedirs(path, mode & 0o777 | stat.S_IRWXU, exist_ok=True)
            self._changed_directories.add(parent)

    def open_file(self, path: str, mode: int) -> OutputFile:
        """Opens `path`, for atomic replacement if that loses no link or ownership. Raises OSError."""
        parent, mode = os.path.dirname(path), mode & 0o777
        self._written_paths.append(path)
        old_status = None
        with contextlib.suppress(FileNotFoundError):
            old_status = os.lstat(path)
        if old_status is None:
            self.create_directory(parent)
        else:
            is_own_file = stat.S_ISREG(old_status.st_mode) and old_status.st_uid == os.geteuid()
            if not (
                is_own_file and old_status.st_nlink == 1 and os.access(parent, os.W_OK, effective_ids=True)
            ):
                return OutputFile(open_file(path, self._open_flags, mode))
            mode &= old_status.st_mode | stat.S_IRWXU  # A file that its owner has made private stays so.
        self._changed_directories.add(parent)
        return _AtomicFile(path, mode, old_status, self._temporary_name, self._record_path)

    def copy_file(self, source: str, target: str, mode: int) -> int:
        """Copies a file, or creates a directory, by its `mode`. Returns the size. Raises CopyError."""
        try:
            if stat.S_ISDIR(mode):
                self.create_directory(target, mode)
                return 0
            with (
                file_ops.open_source(source) as reader,
                contextlib.closing(self.open_file(target, mode)) as file,
            ):
                size = file_ops.copy_data(reader, file.write)
                file.commit()
                return size
        except OSError as error:
            raise CopyError(target, error.errno, writing=True) from None

    def sync(self) -> None:
        """Makes what has been written durable. Raises CopyError."""
        sync_files(self._written_paths, self._changed_directories)


def sync_files(paths: Iterable[str], directories: Iterable[str] = ()) -> None:
    """Flushes the non-empty regular files among `paths`, and then `directories`. Raises CopyError."""
    files = [path for path in dict.fromkeys(paths) if file_ops.has_data(path)]
    # With the writes of all the files under way, the first fsync's journal commit covers the rest.
    for path in files[1:]:
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    for path in (*files, *directories):
        try:
            file_ops.sync_path(path)
        except OSError as error:
            if error.errno not in _UNSYNCABLE_ERRORS:
                raise CopyError(path, error.errno, writing=True) from None


def remove_job_state(path: str) -> None:
    """Removes `path`, which a job that has left the queue had in its owner's directory of the spool.

    If it is the record of a killed transfer, the temporary file is removed too, with the owner's privileges.
    """
    if path.endswith(RECORD_SUFFIX):
        with contextlib.suppress(OSError, KeyError):
            temporary_path, uid = os.readlink(path), os.stat(os.path.dirname(path)).st_uid
            with (
                switch_to_user(pwd.getpwuid(uid).pw_name) if uid != os.geteuid() else contextlib.nullcontext()
            ):
                _remove_temporary_file(temporary_path)
    file_ops.remove_tree(path)


def _remove_temporary_file(path: str) -> None:
    if os.path.basename(path).startswith(_TEMPORARY_PREFIX):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
