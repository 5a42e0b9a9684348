"""LIMIT_DIRECTORY_ACCESS: the directories on the access point that transfers and streams may reach."""

import errno
import os
from collections.abc import Iterable
from fnmatch import fnmatchcase

from pyschedd.transfer.file_ops import CopyError
from pyschedd.transfer.job import TransferJob
from pyschedd.transfer.names import EXECUTABLES_SUFFIX

DENIAL_REASON = "it is outside LIMIT_DIRECTORY_ACCESS"


def is_in_directories(real_path: str, directories: Iterable[str]) -> bool:
    """Whether `real_path` is in one of the resolved `directories`, in which only * is a wildcard."""
    patterns = (f"{name.rstrip('/').replace('[', '[[]').replace('?', '[?]')}/*" for name in directories)
    return any(fnmatchcase(f"{real_path}/", pattern) for pattern in patterns)


class DirectoryLimits:
    """The limits of `job`: the knob's or, if that is empty, those in its LimitDirectoryAccess attribute."""

    def __init__(self, job: TransferJob) -> None:
        self._directories = job.options["allowed_directories"] or job.get_file_names("LimitDirectoryAccess")
        self.is_enabled = bool(self._directories)
        self._job = job
        self._real_directories: list[str] = []

    def allows_path(self, path: str) -> bool:
        """Whether `path`, with symbolic links and `..` resolved, is in an allowed directory. It blocks."""
        return not self.is_enabled or path == os.devnull or self.allows_real_path(os.path.realpath(path))

    def allows_real_path(self, path: str) -> bool:
        """Like `allows_path`, for a `path` that is already resolved."""
        if not self.is_enabled:
            return True
        self._real_directories = self._real_directories or self._resolve_directories()
        return is_in_directories(path, self._real_directories)

    def check_path(self, path: str, *, writing: bool) -> None:
        """Raise CopyError unless `path` is allowed."""
        if not self.allows_path(path):
            raise CopyError(path, errno.EACCES, writing=writing, note=f": {DENIAL_REASON}")

    def check_stream(self, path: str) -> None:
        """Raise PermissionError unless the streamed standard file `path` is allowed."""
        if not self.allows_path(path):
            raise PermissionError(errno.EACCES, DENIAL_REASON, path)

    def _resolve_directories(self) -> list[str]:
        """The job's own spool directory is always allowed."""
        job = self._job
        directories = [os.path.realpath(job.resolve_submit_path(name)) for name in self._directories]
        if spool := job.options["job_spool"]:
            # The owner can replace the job's directory with a link, so only the root is resolved.
            owner_directory = f"{os.path.realpath(spool)}/{job.get('Owner', '')}"
            names = job.id, f"{job.get('ClusterId', 0)}{EXECUTABLES_SUFFIX}"
            directories += [f"{owner_directory}/{name}" for name in names]
        return directories
