"""Read-only integrity check and hot copy of a store that may be in use.

LMDB does not validate its file, and a corrupt page can crash the reader, so a child process does the reading.
"""

import os
import resource
import subprocess
import sys
from typing import Any

import lmdb

from pyschedd_storage import block_header, file_format
from pyschedd_storage.file_format import StorageError
from pyschedd_storage.wal import WalReader


def verify_store(path: str) -> None:
    """Read every record of the store at `path`. Raise StorageError if it is corrupt."""
    _run_in_subprocess(path)


def copy_store(path: str, destination: str) -> None:
    """Copy one commit of `path` to `destination`, as one file without free pages.

    The copy appears only when it is complete, verified and synced.
    """
    temporary_path = f"{destination}.{os.getpid()}.part"
    try:
        wal_reader = WalReader(path)
        with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            _run_in_subprocess(path, file.fileno())
            os.fsync(file.fileno())
        verify_store(temporary_path)
        _embed_wal(path, temporary_path, wal_reader)
        file_format.replace_and_sync(temporary_path, destination)
    except OSError as error:
        raise StorageError(f"cannot write {destination}: {error.strerror}") from None
    finally:
        file_format.remove_store_files(temporary_path)


def _embed_wal(path: str, copy_path: str, wal_reader: WalReader) -> None:
    """Put the commits that `path` has only in its WAL into the copy at `copy_path`."""
    try:
        with file_format.open_environment(copy_path, is_private=True) as env, env.begin(write=True) as txn:
            if generation := file_format.read_wal_state(txn)[0]:
                file_format.write_wal_state(txn, None, wal_reader.parse_records(generation))
    except (lmdb.Error, StorageError) as error:
        raise StorageError(f"cannot copy {path}: {error}") from None


def _run_in_subprocess(path: str, output_fd: int = subprocess.DEVNULL) -> None:
    # Pass on the caller's sys.path, however it was set.
    environ = os.environ | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
    command = [sys.executable, "-SP", "-m", __spec__.name, path]
    process = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=output_fd, stderr=subprocess.PIPE, env=environ
    )
    if process.returncode:
        error_message = (
            os.fsdecode(process.stderr).strip()
            if process.returncode > 0
            else "it is damaged, or was truncated"
        )
        raise StorageError(f"cannot use {path}: {error_message}")


def _verify_and_copy(path: str, output_fd: int) -> None:
    if not os.path.getsize(path):
        raise StorageError("it is damaged: the file is empty")
    with file_format.open_environment(path, readonly=True) as env:
        sections = file_format.open_sections(env)
        with env.begin(buffers=True) as read_txn:
            file_format.read_wal_state(read_txn)
            _verify_records(read_txn, sections)
        try:
            env.copyfd(output_fd, compact=True)  # This accounts for each page, the free ones too.
        except (lmdb.DiskError, lmdb.InvalidParameterError) as error:
            raise StorageError(f"its copy cannot be written: {str(error).partition(': ')[2]}") from None


def _verify_records(read_txn: lmdb.Transaction, sections: dict[str, Any]) -> None:
    referenced_blobs: list[int] = []
    stored_blobs: list[int] = []
    for name, section in sections.items():
        count, previous_key = 0, b""
        for key_view, stored_value in read_txn.cursor(section):
            key = bytes(key_view)
            value = file_format.verify_checksum(key, stored_value)
            if key <= previous_key:
                raise StorageError("it is damaged: its records are out of order")
            count, previous_key = count + 1, key
            if name == "blobs":
                stored_blobs.append(int.from_bytes(key))
            elif name in ("tables", "archive"):
                referenced_blobs += block_header.get_blob_ids(value).values()
        if count != read_txn.stat(section)["entries"]:
            raise StorageError("it is damaged: records are missing")
    if sorted(referenced_blobs) != stored_blobs:
        raise StorageError("it is damaged: its blocks and their columns do not agree")


def _run_verification(path: str) -> str | None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        _verify_and_copy(path, sys.stdout.fileno())
    except StorageError as error:
        return str(error)
    except OSError as error:
        return error.strerror
    except (lmdb.Error, ValueError, MemoryError) as error:
        detail = str(error).removeprefix(f"{path}: ")
        # MDB_ error codes concern the file's content. The rest are system errors.
        return (
            f"it is damaged ({detail})" if "MDB_" in detail or not isinstance(error, lmdb.Error) else detail
        )
    return None


if __name__ == "__main__":
    sys.exit(_run_verification(sys.argv[1]))
