"""The connection through which a test inspects its pool."""

import time

from pyschedd.client.blocking import Client
from pyschedd.client.connection_state import Reply


class ControlClient(Client):
    """A client that is exempt from faults, so that it does not consume those meant for the code under test.

    After `deadline`, on the monotonic clock, waiting for the daemon raises TimeoutError.
    """

    def __init__(self, directory: str, deadline: float | None = None) -> None:
        super().__init__(directory)
        self._deadline = deadline
        self.request("observe")

    def clone(self) -> Client:
        return ControlClient(self.folder, self._deadline)

    def _receive_reply(self, reply: Reply) -> None:
        if self._socket and self._deadline is not None:
            self._socket.settimeout(max(self._deadline - time.monotonic(), 0.001))
        super()._receive_reply(reply)
