"""Which Chirp commands a job may use, and the requests that only the daemon can serve."""

from collections.abc import Awaitable, Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from pyschedd.common.constants import VANILLA
from pyschedd.execute.job_ad import JobAd
from pyschedd_protocol import chirp

_UPDATE_COMMANDS = frozenset({"get_job_attr", "set_job_attr", "constrain", "ulog"})
_DELAYED_COMMANDS = frozenset({"get_job_attr_delayed", "set_job_attr_delayed", "ulog"})
QUEUE_COMMANDS = _UPDATE_COMMANDS | _DELAYED_COMMANDS
_FILE_COMMANDS = frozenset(chirp.SIGNATURES) - QUEUE_COMMANDS - {"cookie"}
_CHECKPOINT_KEY = "successcheckpointexitcode"
CHIRP_REQUEST_KEYS = frozenset({"wantioproxy", "wantremoteupdates", "wantdelayedupdates", _CHECKPOINT_KEY})


class ChirpRequest(NamedTuple):
    """One of `QUEUE_COMMANDS`, from the `run` of the job with `job_id`."""

    run: int
    job_id: str
    command: str
    arguments: Sequence[str]


class ChirpReply(NamedTuple):
    error_number: int = 0  # an errno
    text: str = ""


type ChirpHandler = Callable[[ChirpRequest], Awaitable[ChirpReply]]


def requests_chirp(job: JobAd) -> bool:
    """Return whether `job` has an attribute that turns Chirp on.

    A server for every job would slow short ones. A job that checkpoints is long, and has progress to report.
    """
    keys = filter(job.ad.get, CHIRP_REQUEST_KEYS)
    is_requested = job.ad.get(_CHECKPOINT_KEY) is not None or any(job.get(key, False) for key in keys)
    return job.universe == VANILLA and is_requested


def get_allowed_commands(job: JobAd) -> frozenset[str]:
    """Return the commands that both `job` and the ENABLE_CHIRP knobs allow."""
    wants_files = job.get("WantIOProxy", False)
    command_sets = (
        ("IO", wants_files, _FILE_COMMANDS),
        ("UPDATES", job.get("WantRemoteUpdates", wants_files), _UPDATE_COMMANDS),
        ("DELAYED", job.get("WantDelayedUpdates", True), _DELAYED_COMMANDS),
    )
    disabled = job.options["disabled_chirp"]
    return frozenset().union(
        *(commands for name, is_requested, commands in command_sets if is_requested and name not in disabled)
    )


def is_delayed_attribute(name: str, patterns: Sequence[str]) -> bool:
    """Return whether the attribute `name` matches `patterns`, which are CHIRP_DELAYED_UPDATE_PREFIX."""
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)
