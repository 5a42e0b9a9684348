"""JOB_EPOCH_HISTORY and JOB_EPOCH_HISTORY_DIR: HTCondor's text files of attempts."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import override

from pyschedd.eventlog.history_file import (
    FilePosition,
    HistoryFile,
    HistoryRecord,
    format_ads,
    open_for_append,
    read_last_line,
    sync_directory,
)
from pyschedd.eventlog.per_job_history import HistoryDirectory
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Frame

_BANNER_PREFIX = b"*** EPOCH "
_IDS_PATTERN = re.compile(rb"ClusterId=(\d+) ProcId=(\d+) RunInstanceId=(\d+) ")
_BANNER_ATTRIBUTES = ("ClusterId", "ProcId", "RunInstanceID", "Owner", "EpochWriteDate")


class EpochFile(HistoryFile):
    knob = "JOB_EPOCH_HISTORY"
    has_attempts = True
    _banner_pattern = re.compile(re.escape(_BANNER_PREFIX) + rb"(ClusterId=.*\n)")

    @override
    def _read_rotation_settings(self, settings: Settings) -> None:
        self._max_bytes = settings.get_integer("MAX_EPOCH_HISTORY_LOG")
        self._max_rotations = max(1, settings.get_integer("MAX_EPOCH_HISTORY_ROTATIONS"))

    @override
    def format_records(self, frame: Frame) -> list[HistoryRecord]:
        banners = (
            f'ClusterId={cluster!r} ProcId={proc!r} RunInstanceId={run!r} Owner="{owner!s}" '
            f"CurrentTime={date if type(date) is int else 0}\n".encode(errors="surrogateescape")
            for cluster, proc, run, owner, date in zip(
                *map(frame.get_column, _BANNER_ATTRIBUTES), strict=True
            )
        )
        return list(map(HistoryRecord, format_ads(frame), banners))

    @override
    def _format_banner(self, previous_offset: int, banner_end: bytes) -> bytes:
        return _BANNER_PREFIX + banner_end


class EpochDirectory(HistoryDirectory, EpochFile):
    """After a crash, each file's last banner says which attempts it has."""

    knob = "JOB_EPOCH_HISTORY_DIR"

    @override
    def append_records(self, records: Iterable[HistoryRecord]) -> tuple[int, FilePosition]:
        records_by_name: defaultdict[str, list[tuple[int, bytes]]] = defaultdict(list)
        for ad, banner_end in records:
            cluster, proc, run = _parse_ids(banner_end)
            records_by_name[f"job.runs.{cluster}.{proc}.ads"].append((run, ad + _BANNER_PREFIX + banner_end))
        for name, job_records in records_by_name.items():
            with open_for_append(os.path.join(self.path, name)) as file:
                last_run = _parse_ids(read_last_line(file)[1].removeprefix(_BANNER_PREFIX))[2]
                file.writelines(text for run, text in job_records if run > last_run)
                file.flush()
                os.fsync(file.fileno())
        sync_directory(self.path)
        return sum(map(len, records_by_name.values())), FilePosition(0, 0)


def _parse_ids(banner_end: bytes) -> list[int]:
    """Return the cluster, proc and run in `banner_end`, or -1 for each if it is not a banner."""
    match = _IDS_PATTERN.match(banner_end)
    return list(map(int, match.groups())) if match else [-1, -1, -1]
