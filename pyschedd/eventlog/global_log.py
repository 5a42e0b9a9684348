"""EVENT_LOG: the global log of every job's events, which is rotated as it grows."""

import contextlib
import os
from typing import NamedTuple

from pyschedd.eventlog.destinations import Destination, Rotation
from pyschedd.eventlog.format_options import LogFormatOptions
from pyschedd.settings.settings import Settings

_DAEMON_OWNER = "root"  # Switching to root is a no-op, whichever user runs the daemon.


class GlobalLog(NamedTuple):
    destination: Destination
    format_options: LogFormatOptions


def parse_global_log(settings: Settings) -> GlobalLog | None:
    if not (path := settings.get_text("EVENT_LOG")):
        return None
    format_options = LogFormatOptions(
        settings.get_text("EVENT_LOG_FORMAT_OPTIONS") + " XML" * settings.get_boolean("EVENT_LOG_USE_XML")
    )
    rotation = Rotation(
        settings.get_integer("EVENT_LOG_MAX_SIZE"), settings.get_integer("EVENT_LOG_MAX_ROTATIONS")
    )
    destination = Destination(
        _DAEMON_OWNER,
        os.path.abspath(path),
        format_options.log_format,
        allows_job_ad_info=False,
        is_public=True,
    )
    return GlobalLog(
        destination._replace(rotation=rotation) if min(rotation) > 0 else destination, format_options
    )


def rotate_if_full(path: str, rotation: Rotation) -> None:
    """One old log is PATH.old. Several are PATH.1, the newest, to PATH.N."""
    if not os.path.isfile(path) or os.path.getsize(path) < rotation.max_bytes:
        return
    with open(path, "rb") as file:
        os.fsync(file.fileno())  # Later flushes open the path, and will get the new file.
    if rotation.old_file_count == 1:
        os.replace(path, f"{path}.old")
        return
    for age in range(rotation.old_file_count - 1, 0, -1):
        with contextlib.suppress(FileNotFoundError):
            os.replace(f"{path}.{age}", f"{path}.{age + 1}")
    os.replace(path, f"{path}.1")
