"""Taking exclusive ownership of SPOOL, for a daemon or a maintenance command."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from pyschedd.common.errors import PyscheddError
from pyschedd.common.pool_directory import replace_file
from pyschedd.execute.local import orphan_cleanup
from pyschedd_storage.locking import PathLock, StoreLockedError, find_network_file_system

_LOCATION_NAME = "location"  # holds the path at which the directory was last used


@contextmanager
def lock_spool(spool: str) -> Iterator[None]:
    """Create and lock the directory `spool`. Raises PyscheddError if it is in use or not on a local disk."""
    try:
        os.makedirs(spool, 0o700, exist_ok=True)
        if type_name := find_network_file_system(spool):
            raise PyscheddError(
                f"{spool} is on a network file system ({type_name}), which can corrupt the queue. "
                "Set SPOOL to a directory on a local disk, and move any files there"
            )
        lock = PathLock(spool)
    except StoreLockedError:
        raise PyscheddError(
            f"{spool} is in use by another daemon or maintenance command; each pool needs its own SPOOL"
        ) from None
    except OSError as error:
        raise PyscheddError(str(error)) from None
    with closing(lock):
        _detach_from_original(spool)
        yield


def _detach_from_original(spool: str) -> None:
    """If `spool` is a copy, delete its runner tokens and claims, which name the original's jobs."""
    location_path, runner_root = Path(spool, _LOCATION_NAME), f"{spool}/runner"
    try:
        original = os.fsdecode(location_path.read_bytes())
    except FileNotFoundError:  # Version 0.1.0 does not write it.
        token = orphan_cleanup.read_token(runner_root)
        original = os.path.dirname((token and orphan_cleanup.find_runner_directory(token)) or "")
    if os.path.isdir(original) and not os.path.samefile(original, spool):
        for number in orphan_cleanup.list_runner_numbers(runner_root):
            orphan_cleanup.remove_runner_files(orphan_cleanup.get_runner_directory(runner_root, number))
        shutil.rmtree(f"{spool}/claims", ignore_errors=True)
        location_path.unlink(missing_ok=True)
    with suppress(OSError):  # A daemon must start on a full disk.
        replace_file(str(location_path), os.path.realpath(spool), 0o600)
