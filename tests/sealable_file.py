"""A file that can be made to refuse appends, even by root, as on a full disk."""

import ctypes
import fcntl
import os
from contextlib import contextmanager

# From the kernel's headers. Portable builds of Python omit these constants and os.memfd_create.
MFD_CLOEXEC, MFD_ALLOW_SEALING, F_ADD_SEALS, F_SEAL_GROW = 1, 2, 1033, 4


@contextmanager
def create_sealable_file(path):
    """Make `path` a link to an in-memory file. Yields a function that stops the file from growing."""
    with open(ctypes.CDLL(None).memfd_create(b"log", MFD_ALLOW_SEALING | MFD_CLOEXEC), "rb") as file:
        path.symlink_to(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        yield lambda: fcntl.fcntl(file, F_ADD_SEALS, F_SEAL_GROW)
