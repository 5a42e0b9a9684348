"""The write-ahead log (WAL): a small commit is one synchronous write to a file beside the store.

The file has a fixed size and is filled in advance, so a write changes no metadata. Each checkpoint stores a
new random *generation* in LMDB, and the WAL starts again at offset 0. A record counts only if it has that
generation, so old records, and those of another store, need no erasing.
"""

import os
import struct
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from pyschedd_storage.file_format import StorageError, get_wal_path, sync_parent_directory
from pyschedd_storage.locking import is_stale

WAL_BYTES = 1 << 20
_GENERATION_BYTES = 16
_HEADER = struct.Struct(f">{_GENERATION_BYTES}sII")  # generation, payload length, payload checksum
_FILL_BYTES = 4096  # A larger write gets a large folio in the page cache, which makes each sync slower.


class WalWriter:
    """Appends records to the WAL of the store at `store_path`. The caller holds the store's lock."""

    def __init__(self, store_path: str) -> None:
        self.used_bytes = 0
        self._path = get_wal_path(store_path)
        self._descriptor = -1
        self._generation: bytes | None = None

    def prepare_generation(self) -> bytes | None:
        """Return a new generation for a checkpoint to store, or None if the file cannot be created."""
        if self._descriptor < 0 or is_stale(self._path, self._descriptor):
            self.close()
            try:
                self._open_file()
            except OSError:
                self.close()
                return None
        return os.urandom(_GENERATION_BYTES)

    def start_generation(self, generation: bytes | None) -> None:
        """Start at offset 0, once `generation` is durable. With None, accept no records."""
        self._generation, self.used_bytes = generation, 0

    def can_append(self) -> bool:
        return self._generation is not None and not is_stale(self._path, self._descriptor)

    def append_record(self, payload: bytes) -> bool:
        """Write and sync `payload`. Return False if it does not fit, or the write fails."""
        record = _HEADER.pack(self._generation, len(payload), crc32(payload)) + payload
        if self.used_bytes + len(record) > WAL_BYTES:
            return False
        with suppress(OSError):
            if os.pwrite(self._descriptor, record, self.used_bytes) == len(record):
                os.fdatasync(self._descriptor)
                self.used_bytes += len(record)
                return True
        self._generation = None
        with suppress(OSError):  # The record may have reached the disk, and recovery must not apply it.
            os.pwrite(self._descriptor, bytes(_HEADER.size), self.used_bytes)
            os.fdatasync(self._descriptor)
        return False

    def delete_file(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor, self._generation = -1, None

    def _open_file(self) -> None:
        """Open the file and extend it to WAL_BYTES. Its records stay: they may await a checkpoint."""
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        offset = initial_size = os.fstat(self._descriptor).st_size
        try:
            while offset < WAL_BYTES:
                offset += os.pwrite(self._descriptor, bytes(min(_FILL_BYTES, WAL_BYTES - offset)), offset)
            os.fsync(self._descriptor)
        except OSError:
            os.ftruncate(self._descriptor, initial_size)
            raise
        sync_parent_directory(self._path)


class WalReader:
    """The content of the WAL of the store at `store_path`, which may be in use.

    Create it before the LMDB read transaction. A checkpoint between the two then only makes it redundant.
    """

    def __init__(self, store_path: str) -> None:
        self._path = Path(get_wal_path(store_path))
        self._content = self._read_file()

    def parse_records(self, generation: bytes) -> list[bytes]:
        """Return the payloads of `generation`, without a torn last one. Raise StorageError for corruption."""
        if not self._content or len(self._content) < WAL_BYTES:
            self._content = self._read_file()  # A writer may have been creating it.
        if (content := self._content) is None:
            raise StorageError(
                f"its write-ahead log {self._path} is missing; put it back, or create an empty file "
                "of that name to discard the commits since the last checkpoint"
            )
        if 0 < len(content) < WAL_BYTES:
            raise StorageError(f"it is damaged: {self._path} has {len(content)} bytes, not {WAL_BYTES}")
        payloads, offset = [], 0
        while content.startswith(generation, offset) and offset + _HEADER.size <= len(content):
            _, length, checksum = _HEADER.unpack_from(content, offset)
            payload = content[offset + _HEADER.size : offset + _HEADER.size + length]
            if not payload or crc32(payload) != checksum:
                break
            payloads.append(payload)
            offset += _HEADER.size + length
        # A record is synced before the next begins, so only the last can be torn, unless a writer was active.
        next_offset = content.find(generation, offset + 1)
        if next_offset >= 0 and (self._read_file() or b"").startswith(content[offset:next_offset], offset):
            raise StorageError(f"it is damaged: the record at offset {offset} of {self._path} is corrupt")
        return payloads

    def _read_file(self) -> bytes | None:
        try:
            return self._path.read_bytes()
        except FileNotFoundError:
            return None
