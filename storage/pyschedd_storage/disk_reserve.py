"""Preallocated disk space. The file is larger than its content, so that removals succeed on a full disk."""

import errno
import os
from collections.abc import Callable, Iterable
from typing import Any

import lmdb

from pyschedd_storage.file_format import StorageError, get_used_bytes

MIN_RESERVE_BYTES = 4 << 20
MAX_RESERVE_BYTES = 256 << 20
_ALLOCATION_STEP_BYTES = 1 << 20


class DiskReserve:
    def __init__(self, path: str, env: lmdb.Environment, sections: Iterable[Any]) -> None:
        self._path = path
        self._env = env
        self._sections = list(sections)
        self._allocated_bytes = 0
        self._spare_bytes = 0  # allocated besides the reserve, as of the last check

    def ensure_capacity(self, incoming_bytes: int, is_urgent: Callable[[], bool]) -> None:
        """Allocate space for `incoming_bytes`.

        Raise StorageError if that needs the reserve, unless `is_urgent()`.
        """
        try:
            self._allocate_bytes(incoming_bytes)
        except OSError as error:
            reserve_bytes = _compute_reserve_bytes(get_used_bytes(self._env))
            if not is_urgent() and self._get_free_bytes() < incoming_bytes + reserve_bytes:
                raise StorageError(f"{error.strerror}; jobs can still be listed and removed") from None
        finally:
            self._spare_bytes = 0  # The caller's write will use some.

    def try_allocate(self, incoming_bytes: int) -> bool:
        """Return whether there is, or could be allocated, space for `incoming_bytes` besides the reserve."""
        try:
            if incoming_bytes > self._spare_bytes:
                self._allocate_bytes(incoming_bytes)
        except OSError:
            return False
        return True

    def _allocate_bytes(self, incoming_bytes: int) -> None:
        used_bytes = get_used_bytes(self._env)
        required_bytes = used_bytes + incoming_bytes + _compute_reserve_bytes(used_bytes)
        if required_bytes > self._allocated_bytes:
            self._env.reader_check()  # The stale reader of a killed backup would pin old pages.
            self._allocate_range(used_bytes, required_bytes + _ALLOCATION_STEP_BYTES)
        self._spare_bytes = self._allocated_bytes - required_bytes + incoming_bytes

    def _allocate_range(self, start: int, stop: int) -> None:
        if stop > self._env.info()["map_size"]:
            raise OSError(errno.ENOMEM, "The store has filled its memory map; see `ulimit -v`")
        with open(self._path, "r+b") as file:
            size = os.fstat(file.fileno()).st_size
            try:
                os.posix_fallocate(file.fileno(), start, stop - start)
            except OSError:
                file.truncate(size)  # Release a partial allocation, which would only fill the disk.
                raise
        self._allocated_bytes = stop

    def _get_free_bytes(self) -> int:
        """Return the size of the remaining reserve plus the freed pages."""
        with self._env.begin() as read_txn:
            stats = [read_txn.stat(section) for section in self._sections]
        page_count = sum(stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"] for stat in stats)
        live_bytes = page_count * stats[0]["psize"]
        return min(os.path.getsize(self._path), self._env.info()["map_size"]) - live_bytes


def _compute_reserve_bytes(used_bytes: int) -> int:
    return min(MIN_RESERVE_BYTES + used_bytes // 4, MAX_RESERVE_BYTES)
