"""HISTORY: HTCondor's text file of finished jobs. A record is a job's ad, and then a banner line."""

import glob
import itertools
import math
import os
import re
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from pyschedd.classad.cells import cell_to_text
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Cell, Frame

_FILE_MODE = 0o640  # Ads hold jobs' environments.
_BANNER_DEFAULTS: dict[str, Cell] = {"ClusterId": -1, "ProcId": -1, "Owner": "?", "CompletionDate": -1}
_MAX_BANNER_BYTES = 4096
_ROTATION_TIME_FORMAT = "%Y%m%dT%H%M%S"
_ROTATION_SUFFIX_GLOB = f".{'[0-9]' * 8}T{'[0-9]' * 6}"


class HistoryRecord(NamedTuple):
    ad: bytes
    banner_end: bytes  # the part after the offset, which identifies the job


class FilePosition(NamedTuple):
    inode: int
    size: int


def format_ads(frame: Frame) -> Iterable[bytes]:
    """Return the text of each ad of `frame`. Attributes that the ads share are formatted once."""
    shared_lines = b"".join(_format_line(name, cell) for name, cell in frame.common.items())
    columns = [_format_column(name, cells) for name, cells in frame.columns.items()]
    return map(b"".join, zip(itertools.repeat(shared_lines, frame.size), *columns, strict=True))


def format_records(frame: Frame) -> list[HistoryRecord]:
    """Return a record for each job of `frame`."""
    banner_columns = []
    for name, default in _BANNER_DEFAULTS.items():
        cells = frame.columns.get(name) or [frame.common.get(name)] * frame.size
        banner_columns.append(
            _format_column(name, [c if type(c) is type(default) else default for c in cells])
        )
    banners = (b" ".join(line[:-1] for line in lines) + b"\n" for lines in zip(*banner_columns, strict=True))
    return list(map(HistoryRecord, format_ads(frame), banners))


def _format_column(name: str, cells: Sequence[Cell]) -> list[bytes]:
    keys = list(zip(map(type, cells), cells, strict=True))  # 1, 1.0 and true are equal.
    line_by_key = {key: _format_line(name, key[1]) for key in set(keys)}
    return list(map(line_by_key.__getitem__, keys))


def _format_line(name: str, cell: Cell) -> bytes:
    return b"" if cell is None else format_attribute_line(name, cell).encode(errors="surrogateescape")


def format_attribute_line(name: str, cell: Cell) -> str:
    """Return one line. A line break in `name` or `cell` would let a job forge attributes and records."""
    return f"{name} = {cell_to_text(cell)}".replace("\n", "\\n").replace("\r", "\\r") + "\n"


class HistoryFile:
    """The file that `knob` names in `settings`. Its methods block, and raise OSError."""

    knob = "HISTORY"
    has_attempts = False  # instead of jobs
    _banner_pattern = re.compile(rb"\*\*\* Offset = \d+ (ClusterId = .*\n)")

    def __init__(self, settings: Settings) -> None:
        self.path = os.path.abspath(settings.get_text(self.knob))
        self._max_bytes, self._period_format = math.inf, ""
        self._read_rotation_settings(settings)

    def _read_rotation_settings(self, settings: Settings) -> None:
        self._max_rotations = max(1, settings.get_integer("MAX_HISTORY_ROTATIONS"))
        if settings.get_boolean("ENABLE_HISTORY_ROTATION"):
            self._max_bytes = settings.get_integer("MAX_HISTORY_LOG")
            if settings.get_boolean("ROTATE_HISTORY_DAILY"):
                self._period_format = "%Y%m%d"
            elif settings.get_boolean("ROTATE_HISTORY_MONTHLY"):
                self._period_format = "%Y%m"

    def format_records(self, frame: Frame) -> list[HistoryRecord]:
        return format_records(frame)

    def recover_records(
        self, start: FilePosition, records: Sequence[HistoryRecord]
    ) -> tuple[int, FilePosition]:
        """Return how many of `records` the file already has after `start`, and the position after them.

        An incomplete record at the end of the file is removed.
        """
        with open_for_append(self.path) as file:
            end = _get_position(file)
            if end.inode != start.inode or end.size <= start.size:
                return 0, end
            count, size = 0, file.seek(start.size)
            # A power cut can leave a hole of NULs.
            lines = itertools.takewhile(lambda line: b"\0" not in line, file)
            for banner in filter(None, map(self._banner_pattern.fullmatch, lines)):
                count, size = count + (banner[1] == records[count].banner_end), file.tell()
                if count == len(records):
                    break
            else:
                file.truncate(size)
            os.fsync(file.fileno())
            return count, FilePosition(end.inode, size)

    def rotate_if_due(self, next_record: HistoryRecord, now: float) -> FilePosition:
        """Start a new file if `next_record` does not fit or a new period has begun. Return the file's end."""
        status = os.stat(self.path)
        old_period, period = (
            time.strftime(self._period_format, time.localtime(date)) for date in (status.st_mtime, now)
        )
        is_full = status.st_size + len(next_record.ad) > self._max_bytes
        if status.st_size and (is_full or period > old_period):
            self._rotate_file(now)
        with open_for_append(self.path) as file:
            if not (position := _get_position(file)).size:
                sync_directory(os.path.dirname(self.path))
            return position

    def append_records(self, records: Iterable[HistoryRecord]) -> tuple[int, FilePosition]:
        """Append and sync the first of `records`, and those that fit. Return their count, and the new end."""
        with open_for_append(self.path) as file:
            size, count = _get_position(file).size, 0
            banner_offset = read_last_line(file)[0]
            for ad, banner_end in records:
                if count and size + len(ad) > self._max_bytes:
                    break
                banner = self._format_banner(banner_offset, banner_end)
                banner_offset = size + len(ad)
                size, count = size + file.write(ad + banner), count + 1
            file.flush()
            os.fsync(file.fileno())
            return count, _get_position(file)

    def _format_banner(self, previous_offset: int, banner_end: bytes) -> bytes:
        return b"*** Offset = %d %b" % (previous_offset, banner_end)

    def _rotate_file(self, now: float) -> None:
        old_paths = sorted(glob.glob(glob.escape(self.path) + _ROTATION_SUFFIX_GLOB))
        if old_paths:  # Names must be unique and ascending, even with several rotations in a second.
            with suppress(ValueError):
                suffix = old_paths[-1].rpartition(".")[2]
                now = max(now, time.mktime(time.strptime(suffix, _ROTATION_TIME_FORMAT)) + 1)
        old_paths.append(f"{self.path}.{time.strftime(_ROTATION_TIME_FORMAT, time.localtime(now))}")
        os.rename(self.path, old_paths[-1])
        for path in old_paths[: -self._max_rotations]:
            os.unlink(path)


def open_for_append(path: str) -> BinaryIO:
    return open(path, "a+b", buffering=1 << 20, opener=_open_private_file)


def _open_private_file(path: str, flags: int) -> int:
    """Open `path`, and revoke other users' access, which a file that HTCondor created grants."""
    descriptor = os.open(path, flags, _FILE_MODE)
    if stat.S_ISREG(mode := os.fstat(descriptor).st_mode) and mode & stat.S_IRWXO:
        with suppress(PermissionError):  # The file's owner has chosen its mode.
            os.fchmod(descriptor, stat.S_IMODE(mode) & ~stat.S_IRWXO)
    return descriptor


def read_last_line(file: BinaryIO) -> tuple[int, bytes]:
    """Return the offset and the text of the last line of `file`, which is normally a banner."""
    tail_offset = file.seek(max(0, _get_position(file).size - _MAX_BANNER_BYTES))
    tail = file.read()
    start = tail.rfind(b"\n", 0, -1) + 1
    return tail_offset + start, tail[start:]


def _get_position(file: BinaryIO) -> FilePosition:
    status = os.fstat(file.fileno())
    return FilePosition(status.st_ino, status.st_size)


def sync_directory(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
