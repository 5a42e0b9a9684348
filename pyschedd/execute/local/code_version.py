"""Identifies the installed code, so that a daemon recognizes a runner that has outlived an upgrade."""

import hashlib
import os
import sys
from collections.abc import Iterator

import pyschedd_protocol
from pyschedd.common.pool_paths import PACKAGE_DIRECTORY


def compute_code_version() -> str:
    """Return a digest that changes when Python's version or any installed source file changes."""
    digest = hashlib.sha256(sys.version.encode())
    for path in sorted([*_find_sources(PACKAGE_DIRECTORY), *_find_sources(pyschedd_protocol.__path__[0])]):
        try:
            status = os.stat(path)
        except FileNotFoundError:  # An installation is in progress.
            continue
        digest.update(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}\n"))
    return digest.hexdigest()


def _find_sources(root: str) -> Iterator[str]:
    for directory, subdirectories, names in os.walk(os.path.realpath(root)):
        subdirectories[:] = [name for name in subdirectories if name != "__pycache__"]
        yield from (f"{directory}/{name}" for name in names if name.endswith(".py"))
