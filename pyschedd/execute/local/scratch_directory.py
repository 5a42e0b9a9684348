"""A local starter's scratch directory, which the next job reuses if the last one did not change it.

Creating and deleting a directory and its ad files costs a short job more than starting its process.
"""

import contextlib
import os
from collections.abc import Mapping
from operator import attrgetter

from pyschedd.transfer import file_ops

# Before Linux 6.13, ctime alone would miss a change within one clock tick.
_get_metadata = attrgetter("st_ino", "st_mode", "st_nlink", "st_uid", "st_gid", "st_size", "st_ctime_ns")
_DEFAULT_XATTRS: tuple[list[str], ...] = ([], ["security.selinux"])


class ScratchDirectory:
    """`path` exists only from `create_files` to `remove_files`."""

    def __init__(self, slot_directory: str) -> None:
        self.path = f"{slot_directory}/scratch"
        self._spare_path = f"{slot_directory}/spare"
        self._has_spare = False
        self._initial_size = 0
        self._initial_metadata: dict[str, object] = {}  # by name, with "" for the directory itself

    def create_files(self, contents: Mapping[str, bytes]) -> None:
        """Create the directory, with a file for each name in `contents`. Every call passes the same names."""
        has_spare, self._has_spare, self._initial_metadata = self._has_spare, False, {}
        if not (has_spare and _try_rename(self._spare_path, self.path)):
            os.mkdir(self.path, 0o700)
        self._initial_size = sum(map(len, contents.values()))
        metadata = {name: _write_file(f"{self.path}/{name}", data) for name, data in contents.items()}
        self._initial_metadata = metadata | {"": _get_metadata(os.lstat(self.path))}

    def prevent_reuse(self) -> None:
        """Have `remove_files` delete the directory, because a process outside the job may have it open."""
        self._initial_metadata = {}

    def get_added_kib(self) -> int:
        """Return the size of the directory, less that of the files that `create_files` wrote."""
        return file_ops.get_tree_size_kib(self.path) - self._initial_size // 1024

    def remove_files(self) -> int:
        """Remove the directory, and return its last `get_added_kib`."""
        added_kib = 1  # as `get_added_kib` rounds
        if self._is_unchanged() and _try_rename(self.path, self._spare_path):
            self._has_spare = True
        else:
            added_kib = self.get_added_kib()
            file_ops.remove_tree(self.path)
        self._initial_metadata = {}
        return added_kib

    def _is_unchanged(self) -> bool:
        with contextlib.suppress(OSError):
            for name, metadata in self._initial_metadata.items():
                path = f"{self.path}/{name}" if name else self.path
                if _get_metadata(os.lstat(path)) != metadata or os.listxattr(path) not in _DEFAULT_XATTRS:
                    return False
            return len(os.listdir(self.path)) + 1 == len(self._initial_metadata)
        return False


def _try_rename(source: str, target: str) -> bool:
    try:
        os.rename(source, target)
    except OSError:
        return False
    return True


def _write_file(path: str, data: bytes) -> object:
    """Replace the contents of `path` with `data`, and return its metadata."""
    # With O_TRUNC, ext4 would start writing the file to disk when it is closed.
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        size = 0
        while size < len(data):
            size += os.write(descriptor, data[size:])
        if (status := os.fstat(descriptor)).st_size > size:
            os.ftruncate(descriptor, size)
            status = os.fstat(descriptor)
        return _get_metadata(status)
    finally:
        os.close(descriptor)
