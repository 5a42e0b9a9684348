"""Returns memory to the kernel after large commits and scans."""

import ctypes
import mmap
import os
from contextlib import suppress

_ACCESSES_PER_CHECK = 32  # Accessing one value maps about 64 KB around it.
_MAX_GROWTH_BYTES = 6 << 20


class MemoryTrimmer:
    def __init__(self, path: str) -> None:
        self._maps_line_suffix = b" " + os.fsencode(os.path.realpath(path)) + b"\n"
        self._access_count = 0
        self._baseline_bytes = _read_resident_bytes()

    def record_accesses(self, count: int) -> None:
        """Record that `count` values were read or written, and trim memory if the process has grown."""
        self._access_count += count
        if self._access_count < _ACCESSES_PER_CHECK:
            return
        self._access_count, resident_bytes = 0, _read_resident_bytes()
        self._baseline_bytes = min(self._baseline_bytes, resident_bytes)
        if resident_bytes > self._baseline_bytes + _MAX_GROWTH_BYTES:
            self._trim_memory()
            self._baseline_bytes = _read_resident_bytes()

    def _trim_memory(self) -> None:
        """Unmap resident pages.

        The map is read-only, so they stay in the page cache and readers are unaffected.
        """
        libc = ctypes.CDLL(None)
        try:
            with open("/proc/self/maps", "rb") as maps:
                address_ranges = [line.split()[0] for line in maps if line.endswith(self._maps_line_suffix)]
        except OSError:  # such as EMFILE, which must not fail a commit that is already on disk
            address_ranges = []
        for address_range in address_ranges:
            start, stop = (int(address, 16) for address in address_range.split(b"-"))
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED)
        if hasattr(libc, "malloc_trim"):  # musl has none
            libc.malloc_trim(0)


def _read_resident_bytes() -> int:
    """Return the resident set size of this process, or 0 if it cannot be read."""
    with suppress(OSError), open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read().split()[1]) * mmap.PAGESIZE
    return 0
