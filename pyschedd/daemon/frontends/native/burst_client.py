"""Serves a local client that makes many changes in quick succession from a thread. See `core/burst.py`."""

from collections.abc import Callable

from pyschedd.classad.budget import EvaluationBudget
from pyschedd.common.errors import PyscheddError
from pyschedd.daemon.frontends.native import write_ops
from pyschedd.daemon.frontends.native.request_fields import RequestFields
from pyschedd.daemon.frontends.native.session import Result, Session, build_error_reply
from pyschedd.daemon.service.changes import WriteRequest, serve_burst

_IDLE_TIMEOUT_MILLISECONDS = 5  # It delays the start of the last job that a burst submits.
_MAX_MESSAGES_PER_CHANGE = 4  # A thread cannot be cancelled. A submission takes three.
_MIN_REPLIES = 3  # Concurrent clients interrupt each other sooner, and do better to share commits.
_MAX_BACKOFF_EXPONENT = 5


class BurstClient:
    """`authorize_request` returns the name of a request's operation, or raises PyscheddError."""

    def __init__(self, session: Session, authorize_request: Callable[[Session, RequestFields], str]) -> None:
        self._session = session
        self._connection = session.connection
        self._authorize_request = authorize_request
        self._evaluation_seconds = 0.0
        self._reply_count = 0  # in the current burst
        self._failure_count = 0  # of consecutive bursts that answered too few changes to save time
        self._changes_to_skip = 1  # before the next burst; most commands make only one

    async def serve_bursts(self) -> None:
        """Serve the requests that follow a change, for as long as they arrive promptly and are changes."""
        while not self._changes_to_skip:
            self._changes_to_skip = 2 ** min(self._failure_count, _MAX_BACKOFF_EXPONENT) - 1
            self._failure_count, self._reply_count = self._failure_count + 1, 0
            self._evaluation_seconds = self._session.schedd.settings.get_real("PYSCHEDD_MAX_EVALUATION_TIME")
            request = await serve_burst(self._session.schedd, self)
            await self._connection.flush()
            if not request:
                return
            await self._connection.send_final_message(_build_reply(request))
        self._changes_to_skip -= 1

    def receive_request(self) -> WriteRequest[Result] | None:
        session, connection = self._session, self._connection
        for _ in range(_MAX_MESSAGES_PER_CHANGE):
            if (message := connection.receive_briefly(_IDLE_TIMEOUT_MILLISECONDS)) is None:
                break
            fields = RequestFields(message)
            try:
                name = self._authorize_request(session, fields)
                if not (operation := write_ops.find_blocking_operation(session, name, fields)):
                    connection.unread_message(message)
                    break
                with EvaluationBudget(self._evaluation_seconds):
                    if isinstance(outcome := operation(session, fields), WriteRequest):
                        return outcome
                if outcome is not None:
                    connection.send_without_waiting({"result": outcome})
            except PyscheddError as error:
                connection.send_without_waiting(build_error_reply(error))
        return None

    def send_reply(self, request: WriteRequest[Result]) -> None:
        self._reply_count += 1
        if self._reply_count == _MIN_REPLIES:
            self._failure_count = self._changes_to_skip = 0
        self._connection.send_without_waiting(_build_reply(request))


def _build_reply(request: WriteRequest[Result]) -> Result:
    return build_error_reply(request.error) if request.error else {"result": request.result}
