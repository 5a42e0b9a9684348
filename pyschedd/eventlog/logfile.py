"""The file operations on logs. All of them may block, so they run in threads."""

import ctypes
import errno
import logging
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile

from pyschedd.common.privileges import open_file, switch_to_user
from pyschedd.common.urls import redact_url_bytes
from pyschedd.eventlog.batch_renderer import SharedTextRenderer, render_entry
from pyschedd.eventlog.destinations import Destination
from pyschedd.eventlog.events import Entry, Event, estimate_weight
from pyschedd.eventlog.format_options import TEXT, LogFormatOptions
from pyschedd.eventlog.global_log import rotate_if_full
from pyschedd.eventlog.pending_entry import PendingEntry
from pyschedd.eventlog.recovery import Progress, build_continuation, find_progress

logger = logging.getLogger(__name__)

# Without O_NONBLOCK, a FIFO would block the thread.
_OPEN_FLAGS = os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC
_WRITE_SIZE = 256 << 10
_MAX_BATCH_WEIGHT = 120_000
_MAX_FSYNC_FILES = 32  # past this many logs, it is quicker to flush their whole file system
# The written file no longer exists, or is permanently inaccessible.
_UNREACHABLE_ERRORS = {
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.ELOOP,
    errno.EACCES,
    errno.ENXIO,
    errno.EINVAL,
}
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(slots=True, eq=False)
class PendingWrite:
    """The part of an entry that goes to one log. It is rendered only when it is written."""

    entry: Entry
    rows: list[int] | None
    destination: Destination
    format_options: LogFormatOptions
    pending_entry: PendingEntry
    on_complete: Callable[[], None] | None  # notifies the waiting request
    needs_recovery: bool  # some of it may be in the log already
    shared_renderer: SharedTextRenderer | None = None

    @property
    def weight(self) -> int:
        return self.entry.weight if self.rows is None else estimate_weight(len(self.rows))

    def render_events(self) -> bytes:
        events = self._render_unredacted_events()
        return redact_url_bytes(events) if self.destination.is_public else events

    def _render_unredacted_events(self) -> bytes:
        if self.shared_renderer and self.rows and self.destination.log_format == TEXT:
            return self.shared_renderer.render_rows(self.rows)
        return render_entry(
            self.entry,
            self.rows,
            self.format_options,
            self.destination.log_format,
            self.destination.allows_job_ad_info,
        )


class LogFile:
    """A log and its pending writes. Other threads may add to `pending_writes` during `append`."""

    __slots__ = (
        "_bytes_written",
        "_inode",
        "_start_offset",
        "_was_missing",
        "device",
        "owner",
        "path",
        "pending_writes",
    )

    def __init__(self, owner: str, path: str) -> None:
        self.owner = owner
        self.path = path
        self.pending_writes: list[PendingWrite] = []
        self.device: int | None = None  # None unless it is a regular file
        self._inode = self._start_offset = 0  # where the writes that need recovery began
        self._bytes_written = 0  # how many of their bytes the kernel accepted
        self._was_missing = False  # The last attempt found no directory.

    def append(self) -> int:
        """Write a batch of the first pending writes, and return their count.

        After an OSError, call it again.
        """
        pending_writes = self._get_next_batch()
        if not pending_writes[0].needs_recovery:
            self._bytes_written = 0
        if "\0" in self.path:
            raise OSError(errno.EINVAL, "the name has a NUL character")
        try:
            with switch_to_user(self.owner):
                if (rotation := pending_writes[0].destination.rotation) and not pending_writes[
                    0
                ].needs_recovery:
                    rotate_if_full(self.path, rotation)
                descriptor = open_file(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | _OPEN_FLAGS, 0o664)
            try:
                if orphan_count := self._count_orphaned_writes(descriptor):
                    logger.warning("Dropped the events for the log %r: it was deleted and reused", self.path)
                    return orphan_count
                self._write_batch(descriptor, pending_writes)
            finally:
                os.close(descriptor)  # NFS reports a full disk only here.
        except OSError as error:
            self._was_missing = error.errno == errno.ENOENT
            if self._bytes_written:
                for pending_write in pending_writes:
                    pending_write.needs_recovery = True
            raise
        return len(pending_writes)

    def _count_orphaned_writes(self, descriptor: int) -> int:
        """Return how many of the first pending writes belong to a deleted log, and not to `descriptor`.

        A log that comes back with its directory is not empty. An empty one for which a submit event is
        pending was created for that submission.
        """
        was_missing, self._was_missing = self._was_missing, False
        is_user_log = self.pending_writes[0].destination.allows_job_ad_info
        if not (was_missing and is_user_log) or os.fstat(descriptor).st_size:
            return 0
        events = [pending_write.entry.event for pending_write in self.pending_writes]
        return events.index(Event.SUBMIT) if Event.SUBMIT in events else 0

    def _get_next_batch(self) -> list[PendingWrite]:
        if self.pending_writes[0].needs_recovery:
            return list(takewhile(lambda pending_write: pending_write.needs_recovery, self.pending_writes))
        batch, weight = [], 0
        for pending_write in self.pending_writes:
            batch.append(pending_write)
            weight += pending_write.weight
            if weight >= _MAX_BATCH_WEIGHT:
                break
        return batch

    def _write_batch(self, descriptor: int, pending_writes: list[PendingWrite]) -> None:
        status = os.fstat(descriptor)
        self.device = status.st_dev if stat.S_ISREG(status.st_mode) else None
        chunks = _render_chunks(pending_writes)
        if not pending_writes[0].needs_recovery:
            self._inode, self._start_offset = status.st_ino, status.st_size
        elif self.device is None:
            chunks = _skip_written_bytes(chunks, self._bytes_written, b"")
        else:
            progress = self._find_write_progress(status, pending_writes)
            if progress.hole_offset is not None:
                with switch_to_user(self.owner):
                    os.ftruncate(descriptor, progress.hole_offset)
            chunks = _skip_written_bytes(chunks, progress.written_length, progress.partial_event)
        for chunk in chunks:
            with switch_to_user(self.owner):  # Root could write past a quota, or leave a file setuid.
                while chunk:
                    written = os.write(descriptor, chunk)
                    self._bytes_written += written
                    chunk = chunk[written:]

    def _find_write_progress(self, status: os.stat_result, pending_writes: list[PendingWrite]) -> Progress:
        if status.st_ino != self._inode or status.st_size < self._start_offset:
            self._start_offset = 0
        with switch_to_user(self.owner):
            descriptor = open_file(self.path, os.O_RDONLY | _OPEN_FLAGS)
        try:
            return find_progress(descriptor, self._start_offset, _render_chunks(pending_writes))
        finally:
            os.close(descriptor)


def _render_chunks(pending_writes: list[PendingWrite]) -> Iterator[bytes]:
    """Yield chunks of complete events: one write of a chunk cannot interleave with another program's."""
    pending, size = [], 0
    for pending_write in pending_writes:
        pending.append(pending_write.render_events())
        size += len(pending[-1])
        if size >= _WRITE_SIZE:
            yield b"".join(pending)
            pending, size = [], 0
    yield b"".join(pending)


def _skip_written_bytes(
    chunks: Iterator[bytes], written_length: int, partial_event: bytes
) -> Iterator[bytes]:
    for chunk in chunks:
        if written_length < len(chunk):
            yield build_continuation(partial_event, chunk[written_length:])
            break
        written_length -= len(chunk)
    yield from chunks


def flush_files(owner: str, files: Iterable[tuple[int, str]]) -> dict[tuple[int, str], OSError]:
    """Sync each (device, path) in `files` to disk as `owner`, and return the failures."""
    files = list(files)
    use_syncfs = len(files) > _MAX_FSYNC_FILES
    flushed_devices = set()
    failures = {}
    for device, path in files:
        if device in flushed_devices:
            continue
        try:
            if _flush_file(owner, path, use_syncfs) == device and use_syncfs:
                flushed_devices.add(device)
        except OSError as error:
            if error.errno not in _UNREACHABLE_ERRORS:
                failures[device, path] = error
    return failures


def _flush_file(owner: str, path: str, use_syncfs: bool) -> int:
    with switch_to_user(owner):
        # Read-only, because closing a file that is open for writing wakes programs that watch it.
        descriptor = open_file(path, os.O_RDONLY | _OPEN_FLAGS)
        try:
            if not use_syncfs:
                os.fsync(descriptor)
            elif _libc.syncfs(descriptor) != 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            return os.fstat(descriptor).st_dev
        finally:
            os.close(descriptor)
