"""A client for a remote pyschedd."""

from pyschedd.client import Client
from pyschedd.client.connection_state import Reply, Request
from pyschedd.common.errors import NoDaemonError
from pyschedd.network.addresses import Address
from pyschedd.network.cedar_client import CedarConnection, start_command
from pyschedd.settings.settings import Settings
from pyschedd_protocol.cedar.constants import NATIVE
from pyschedd_protocol.native import ProtocolError

_CHUNK_BYTES = 1 << 18


class RemoteClient(Client):
    """The native protocol, inside an authenticated and encrypted CEDAR connection."""

    def __init__(self, address: Address, settings: Settings) -> None:
        super().__init__()
        self.address = address
        self._settings = settings
        self._connection: CedarConnection | None = None

    def clone(self) -> RemoteClient:
        return RemoteClient(self.address, self._settings)

    def get_unprivileged_user(self) -> str:
        """Return the user name that the schedd authenticated, or "" if it is a queue super user."""
        self.request("identify")
        assert self._connection
        session = self._connection.session
        return "" if session.get("isqueuesuperuser") else str(session.get("user")).partition("@")[0]

    def close(self) -> None:
        if self._connection:
            self._connection.socket.close()
            self._connection = None

    def _send_request(self, request: Request) -> Reply:
        if not self._connection:
            self._state.reset_decoder()
            self._connection = start_command(self.address, NATIVE, self._settings)
            self._connection.socket.settimeout(None)  # Some requests wait for jobs.
        try:
            for start in range(0, len(request.data), _CHUNK_BYTES):
                self._connection.send(request.data[start : start + _CHUNK_BYTES])
        except OSError as error:
            raise self._make_disconnect_error(error) from None
        return Reply(request)

    def _receive_reply(self, reply: Reply) -> None:
        assert self._connection
        try:
            self._state.process_data(self._connection.receive().read_remaining(), reply)
        except (OSError, ProtocolError) as error:
            raise self._make_disconnect_error(error) from None

    def _make_disconnect_error(self, error: Exception) -> NoDaemonError:
        return NoDaemonError(
            f"the schedd at {self.address} did not answer ({error}). "
            "The request was applied either completely or not at all."
        )
