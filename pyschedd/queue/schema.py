"""The schema of jobs in the store: keys, statuses, tables and hidden columns."""

import enum
import re
from collections.abc import Container

from pyschedd.common import constants
from pyschedd.common.errors import RefusedError
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask

SUBMITTER_EXPRESSION = (
    'isString(AccountingGroup) ? strcat(AccountingGroup, "@", splitUserName(User)[1]) : User'
)

# The store's tables. Unmaterialized jobs are those that max_idle or max_materialize has not yet admitted.
JOBS_TABLE = "jobs"
UNMATERIALIZED_TABLE = "latent"
TABLES = (JOBS_TABLE, UNMATERIALIZED_TABLE)

# No attribute name can start with this prefix, and full ads omit these columns.
HIDDEN_PREFIX = "#"
RUN = "#run"  # the run id, from the match until all of the run's processes have exited
PREFETCHED = "#prefetched"  # an idle job that the executor may start at any moment
STOP = "#stop"  # "soft" or "fast", once the run has been ordered to stop
DEFERRED_EVENTS = "#owed"  # the numbers of the events to log when it has ended
LOGGING_SUPPRESSED = "#silent"  # a later action has already logged the run's end, so it logs no more events
ATTEMPT_OUTCOME = "#attempt"  # marks a row of the history that is an earlier attempt, and not a job
PAUSED = "#paused"  # an unmaterialized job whose cluster is held

_PROC_BITS = 32
_JOB_ID_PATTERN = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?")

Selection = list[tuple[Block, Mask]]  # each block at most once, and no mask empty


class Status(enum.IntEnum):
    IDLE = constants.IDLE
    RUNNING = constants.RUNNING
    REMOVED = constants.REMOVED
    COMPLETED = constants.COMPLETED
    HELD = constants.HELD
    TRANSFERRING_OUTPUT = constants.TRANSFERRING_OUTPUT
    SUSPENDED = constants.SUSPENDED


ACTIVE = frozenset(map(Status, constants.ACTIVE))
FINISHED = frozenset({Status.REMOVED, Status.COMPLETED})


def encode_job_key(cluster: int, proc: int) -> int:
    return cluster << _PROC_BITS | proc


def format_job_id(key: int) -> str:
    return "{}.{}".format(*decode_job_key(key))


def decode_job_key(key: int) -> tuple[int, int]:
    return divmod(key, 1 << _PROC_BITS)


def get_cluster_key_range(cluster: int) -> tuple[int, int]:
    return encode_job_key(cluster, 0), encode_job_key(cluster + 1, 0)


def parse_id(text: str) -> tuple[int, int | None]:
    """Parse a job id such as "12.3", or a cluster id such as "12", into `(cluster, proc or None)`."""
    match = _JOB_ID_PATTERN.fullmatch(text)
    if not match:
        raise RefusedError("invalid", f"'{text}' is neither a job id, such as 12.0, nor a cluster id")
    return int(match[1]), int(match[2]) if match[2] else None


def get_status_mask(block: Block, statuses: Container[int]) -> Mask:
    return block.get_column("jobstatus").find_matching_rows(statuses.__contains__)


def count_by_status(block: Block, mask: Mask | None = None) -> list[int]:
    """Return the number of jobs in `mask` with each status, as a list indexed by status."""
    column = block.get_column("jobstatus")
    if mask is not None and 0 in mask:
        column = column.select_rows(mask)
    counts = [0] * (max(Status) + 1)
    for status in column.get_values():
        assert isinstance(status, int)
        counts[status] = column.find_matching_rows(status.__eq__).count(1)
    return counts
