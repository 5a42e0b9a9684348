"""PER_JOB_HISTORY_DIR: a file with the ad of each job that leaves the queue, for a collector to consume."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import override

from pyschedd.eventlog.history_file import (
    FilePosition,
    HistoryFile,
    HistoryRecord,
    format_ads,
    open_for_append,
    sync_directory,
)
from pyschedd_protocol.ad_frame import Frame

_TEMPORARY_NAME = ".history.partial"  # A reader of history.* never sees an incomplete ad.


class HistoryDirectory(HistoryFile):
    """A destination with a file for each job. Nothing is rotated, and positions are unused."""

    @override
    def recover_records(
        self, start: FilePosition, records: Sequence[HistoryRecord]
    ) -> tuple[int, FilePosition]:
        return 0, start

    @override
    def rotate_if_due(self, next_record: HistoryRecord, now: float) -> FilePosition:
        return FilePosition(0, 0)


class PerJobDirectory(HistoryDirectory):
    """After a crash, the files of the last batch may be written again."""

    knob = "PER_JOB_HISTORY_DIR"

    @override
    def format_records(self, frame: Frame) -> list[HistoryRecord]:
        """Return records whose `banner_end` is the name of the job's file."""
        ids = zip(frame.get_column("ClusterId"), frame.get_column("ProcId"), strict=True)
        names = (f"history.{cluster!r}.{proc!r}".encode() for cluster, proc in ids)
        return list(map(HistoryRecord, format_ads(frame), names))

    @override
    def append_records(self, records: Iterable[HistoryRecord]) -> tuple[int, FilePosition]:
        temporary_path, count = os.path.join(self.path, _TEMPORARY_NAME), 0
        with suppress(FileNotFoundError):
            os.unlink(temporary_path)
        for ad, name in records:
            with open_for_append(temporary_path) as file:
                file.write(ad)
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary_path, os.path.join(self.path, name.decode()))
            count += 1
        sync_directory(self.path)
        return count, FilePosition(0, 0)
