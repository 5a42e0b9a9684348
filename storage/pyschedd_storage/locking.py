"""Excluding other writers from a store, and finding the file systems on which that is unreliable."""

import fcntl
import os
from pathlib import Path

from pyschedd_storage.file_format import StorageError

# LMDB needs coherent mappings and locks. 9p and virtiofs are absent: sandboxes use them as local disks.
_NETWORK_FILE_SYSTEMS = frozenset(
    {
        *("afs", "beegfs", "ceph", "cifs", "glusterfs", "gpfs", "lustre", "nfs", "nfs4", "panfs", "smb3"),
        *("ceph-fuse", "gcsfuse", "juicefs", "rclone", "s3fs", "sshfs", "wekafs"),
    }
)


class StoreLockedError(StorageError):
    """Another process holds the lock."""


class PathLock:
    """An exclusive lock on the file or directory at `path`, by whichever name others reach it."""

    def __init__(self, path: str) -> None:
        """Raises StoreLockedError, or OSError."""
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise StoreLockedError(f"{path} is in use by another process") from None

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def is_stale(self) -> bool:
        return is_stale(self._path, self._descriptor)


def is_stale(path: str, descriptor: int) -> bool:
    """Return whether `path` no longer names the file that is open as `descriptor`."""
    try:
        return not os.path.samestat(os.stat(path), os.fstat(descriptor))
    except FileNotFoundError, NotADirectoryError:
        return True
    except OSError:  # It may be temporary, and says nothing about the file.
        return False


def find_network_file_system(path: str, mountinfo_path: str = "/proc/self/mountinfo") -> str | None:
    """Return the type of the file system that holds `path`, if it is a network file system."""
    device = os.stat(path).st_dev
    for line in os.fsdecode(Path(mountinfo_path).read_bytes()).split("\n"):
        mount, separator, source = line.partition(" - ")
        if separator and mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
            type_name = source.split()[0]
            return type_name if type_name.removeprefix("fuse.") in _NETWORK_FILE_SYSTEMS else None
    return None
