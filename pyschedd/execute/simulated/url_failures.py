"""The failure of a URL that a simulation rule or an injected fault names."""

from fnmatch import fnmatchcase

from pyschedd.classad.ad import Ad
from pyschedd.common.errors import RunError
from pyschedd.transfer.names import list_remote_urls
from pyschedd.transfer.plan import get_hold_code
from pyschedd.transfer.plugins import UrlError

_CAUSE = "simulated failure"


def find_transfer_failure(job: Ad, pattern: str, *, is_output: bool) -> RunError | None:
    """Returns the error for the first output, or else input, URL of `job` that matches the glob `pattern`."""
    for url in list_remote_urls(job, is_output=is_output):
        if fnmatchcase(url, pattern) and url != job.get("checkpointdestination"):
            error, direction = UrlError(url, _CAUSE), "output" if is_output else "input"
            reason = f"Transfer {direction} files failure at execution point. Details: {error}"
            return RunError(get_hold_code(is_output=is_output), error.subcode, reason)
    return None


def find_checkpoint_failure(job: Ad, pattern: str) -> UrlError | None:
    """Returns the error for a checkpoint of `job`, if its destination matches the glob `pattern`."""
    if isinstance(url := job.get("checkpointdestination"), str) and fnmatchcase(url, pattern):
        return UrlError(url, _CAUSE)
    return None
