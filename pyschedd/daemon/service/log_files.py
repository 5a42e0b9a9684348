"""Opens the log files that an administrator may fetch."""

import os
import stat
from typing import BinaryIO

from pyschedd.common.errors import RefusedError
from pyschedd.queue.access import Caller
from pyschedd.settings.settings import Settings

# The one daemon writes all that these would log to SCHEDD_LOG.
_EMULATED_SUBSYSTEMS = ("MASTER", "COLLECTOR", "NEGOTIATOR", "STARTD", "STARTER", "SHADOW")
# Any other file may have job attributes that only their owner and super users may read.
_REDACTED_LOGS = (*_EMULATED_SUBSYSTEMS, "SCHEDD", "EVENT", "FILE_TRANSFER_STATS")


def open_log(settings: Settings, caller: Caller, name: str) -> BinaryIO:
    """Open for `caller` the log `name`, which is SUBSYSTEM or SUBSYSTEM.EXTENSION."""
    subsystem, dot, extension = name.partition(".")
    subsystem = subsystem.upper()
    path = settings.get_text(subsystem if subsystem == "HISTORY" else f"{subsystem}_LOG")
    if subsystem in _EMULATED_SUBSYSTEMS and not os.path.exists(path):
        path = settings.get_text("SCHEDD_LOG")
    if not path or "/" in name:
        raise RefusedError("not-found", "no log file by that name")
    if subsystem not in _REDACTED_LOGS:
        caller.require_super_user(f"fetch {subsystem}")
    try:
        if stat.S_ISREG(os.stat(path + dot + extension).st_mode):
            return open(path + dot + extension, "rb")
    except OSError, ValueError:
        pass
    raise RefusedError("storage", "server was unable to access it")
