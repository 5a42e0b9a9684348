"""Resolves the names in Chirp requests to files below a job's initial directory."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from pyschedd.execute.job_ad import JobAd
from pyschedd.transfer.directory_limits import DirectoryLimits
from pyschedd_protocol.chirp import make_os_error


def resolve_target(job: JobAd, name: str) -> str:
    """Return the real path of `name`. Raise PermissionError if it is not one of the files of `job`."""
    root = os.path.realpath(job.resolve_submit_path(""))
    path = os.path.realpath(os.path.join(root, name))
    if (
        os.path.commonpath([root, path]) != root
        or f"{path}/".startswith("/proc/")
        or not DirectoryLimits(job).allows_real_path(path)
    ):
        raise make_os_error(errno.EACCES)
    return path


def resolve_entry(job: JobAd, name: str) -> str:
    """Like `resolve_target`, but do not follow a symbolic link in the last component of `name`."""
    directory, basename = os.path.split(name.rstrip("/"))
    if basename in ("", ".", ".."):
        raise make_os_error(errno.EACCES)
    return os.path.join(resolve_target(job, directory), basename)


@contextlib.contextmanager
def open_target(real_path: str) -> Iterator[str]:
    """Yield a path that denotes the file at `real_path`, even if one of its components is replaced.

    Each component is opened relative to its parent's descriptor. A symbolic link raises PermissionError,
    because it was created after `real_path` was checked.
    """
    descriptor = os.open("/", os.O_PATH)
    try:
        for component in filter(None, real_path.split("/")):
            parent, descriptor = descriptor, os.open(component, os.O_PATH | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(parent)
            if stat.S_ISLNK(os.fstat(descriptor).st_mode):
                raise make_os_error(errno.EACCES)
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def open_entry(real_path: str) -> Iterator[str]:
    """Like `open_target` for the parent directory, for calls that do not follow the last component."""
    directory, basename = os.path.split(real_path)
    with open_target(directory) as parent:
        yield f"{parent}/{basename}"
