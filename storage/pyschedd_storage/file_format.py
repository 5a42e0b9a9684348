"""The file format: sections, format version and per-value checksums."""

import os
import resource
from collections.abc import Sequence
from typing import Any
from zlib import crc32

import lmdb

from pyschedd_storage.columns import pack_value, unpack_value

FORMAT_VERSION = 2
_FORMAT_WITHOUT_WAL = 1  # It differs in nothing else, so its first checkpoint migrates it.
SECTIONS = ("tables", "archive", "blobs", "records", "journal")
_FORMAT_KEY = b"format"
_WAL_STATE_KEY = b"wal"
_CHECKSUM_BYTES = 4
_MIN_MAP_BYTES = 1 << 30


class StorageError(Exception):
    """The store cannot be opened or written. The data on disk is unchanged."""


def add_checksum(key: bytes, value: bytes) -> bytes:
    """Prefix `value` with a checksum of `key` and `value`. LMDB itself does not detect corruption."""
    return crc32(value, crc32(key)).to_bytes(_CHECKSUM_BYTES) + value


def verify_checksum(key: bytes | memoryview, stored: bytes | memoryview | None) -> bytes:
    if stored is None:
        raise StorageError("it is damaged: a record is missing")
    value = bytes(stored[_CHECKSUM_BYTES:])
    if crc32(value, crc32(key)) != int.from_bytes(stored[:_CHECKSUM_BYTES]):
        raise StorageError("it is damaged: a record does not match its checksum")
    return value


def open_environment(path: str, *, readonly: bool = False, is_private: bool = False) -> lmdb.Environment:
    """Open the file at `path`. If it `is_private` to this process, no lock file is created."""
    # Address space costs nothing until it is used, unless `ulimit -v` counts it.
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    map_size = 1 << 40 if limit == resource.RLIM_INFINITY else limit // 4
    # A file without a lock file has no writer, and may be in a read-only directory.
    use_lock = os.path.exists(get_lock_path(path)) if readonly else not is_private
    while True:
        try:
            return lmdb.open(
                os.fsencode(path),
                subdir=False,
                map_size=map_size,
                max_dbs=8,
                mode=0o600,
                readonly=readonly,
                lock=use_lock,
            )
        except lmdb.MemoryError, lmdb.InvalidParameterError:
            # A kernel with 39-bit addresses gives a process 512 GiB in all.
            map_size //= 2
            if map_size < _MIN_MAP_BYTES:
                raise


def get_lock_path(path: str) -> str:
    return f"{path}-lock"


def get_wal_path(path: str) -> str:
    return f"{os.path.realpath(path)}-wal"


def read_wal_state(txn: lmdb.Transaction) -> tuple[bytes | None, list[bytes]]:
    """Return the generation of the WAL file's valid records, if any, and the payloads that a copy embeds."""
    stored = txn.get(_WAL_STATE_KEY)
    if stored is None and txn.get(_FORMAT_KEY) == pack_value(_FORMAT_WITHOUT_WAL):
        return None, []
    generation, payloads = unpack_value(verify_checksum(_WAL_STATE_KEY, stored))
    return generation, payloads


def write_wal_state(txn: lmdb.Transaction, generation: bytes | None, payloads: Sequence[bytes] = ()) -> None:
    """Store what `read_wal_state` returns, and the format version, which excludes readers without a WAL."""
    txn.put(_FORMAT_KEY, pack_value(FORMAT_VERSION))
    txn.put(_WAL_STATE_KEY, add_checksum(_WAL_STATE_KEY, pack_value([generation, payloads])))


def open_sections(env: lmdb.Environment) -> dict[str, Any]:
    with env.begin() as read_txn:
        packed_version = read_txn.get(_FORMAT_KEY)
    if packed_version is None:
        raise StorageError("it is damaged, or is not a pyschedd store")
    if packed_version not in map(pack_value, (_FORMAT_WITHOUT_WAL, FORMAT_VERSION)):
        raise StorageError(
            f"it has format {unpack_value(packed_version)!r:.20}, and this "
            f"version reads formats {_FORMAT_WITHOUT_WAL} and {FORMAT_VERSION}"
        )
    return {name: env.open_db(name.encode(), create=False) for name in SECTIONS}


def create_store_file(path: str) -> None:
    """Create the store at `path` atomically, so that an empty file is known to be corrupt."""
    temporary_path = f"{path}.new"
    remove_store_files(temporary_path)
    with (
        lmdb.open(os.fsencode(temporary_path), subdir=False, max_dbs=8, mode=0o600, lock=False) as env,
        env.begin(write=True) as txn,
    ):
        write_wal_state(txn, None)
        for name in SECTIONS:
            env.open_db(name.encode(), txn=txn)
    replace_and_sync(temporary_path, path)


def replace_and_sync(temporary_path: str, path: str) -> None:
    os.replace(temporary_path, path)
    sync_parent_directory(path)


def sync_parent_directory(path: str) -> None:
    directory_fd = os.open(os.path.dirname(os.path.abspath(path)), os.O_RDONLY)
    try:
        os.fsync(directory_fd)
    finally:
        os.close(directory_fd)


def remove_store_files(path: str) -> None:
    for name in (get_wal_path(path), path, get_lock_path(path)):
        if os.path.lexists(name):
            os.unlink(name)


def get_used_bytes(env: lmdb.Environment) -> int:
    """Return the offset of the end of the last page that was ever written."""
    return (env.info()["last_pgno"] + 1) * env.stat()["psize"]
