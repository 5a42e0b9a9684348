"""The per-connection state that operation handlers receive."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.daemon.frontends.native.connection import Connection
from pyschedd.daemon.frontends.native.request_fields import RequestFields
from pyschedd.daemon.service.authorization import Peer
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.daemon.service.submission import Submission
from pyschedd.queue.access import Caller

Result = dict[str, Any]
type Operation = Callable[[Session, RequestFields], Awaitable[Result | None]]


@dataclass(slots=True)
class StagedSubmission:
    """A submission whose batches are arriving.

    `stage` has no reply, so its first `error` is reported at the commit.
    """

    submission: Submission
    batch_count: int = 0
    error: PyscheddError | None = None


@dataclass(slots=True)
class Session:
    schedd: Schedd
    connection: Connection
    caller: Caller
    peer: Peer
    staged_submissions: dict[int, StagedSubmission] = field(default_factory=dict)


def build_error_reply(error: Exception) -> dict[str, Any]:
    code, details = (error.code, error.details) if isinstance(error, RefusedError) else ("invalid", {})
    return {"error": code, "message": str(error), "details": details}
