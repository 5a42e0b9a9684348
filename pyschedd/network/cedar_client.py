"""A blocking CEDAR client, for our commands and for the daemon's collector updates in a thread."""

import os
import socket
import time
from collections.abc import Iterator
from typing import Self

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import ad_to_lines, parse_literal_lines
from pyschedd.common.condor_version import CONDOR_VERSION
from pyschedd.common.errors import NoDaemonError, RefusedError
from pyschedd.network.addresses import Address, is_loopback
from pyschedd.network.keyring import KEY_NAME, Keyring, get_token_directory, has_expired, read_tokens
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Cell
from pyschedd_protocol.cedar import tokens
from pyschedd_protocol.cedar.constants import (
    AUTH_FAILED,
    AUTH_OK,
    AUTHENTICATE,
    CCB_REQUEST,
    FS,
    QUERY,
    RESCHEDULE,
    TOKEN,
    parse_auth_methods,
)
from pyschedd_protocol.cedar.key_exchange import KeyExchange
from pyschedd_protocol.cedar.packets import PacketCodec
from pyschedd_protocol.cedar.serialization import Message, Value
from pyschedd_protocol.native import MAX_MESSAGE_BYTES, ProtocolError

TIMEOUT_SECONDS = 20
_SHARED_PORT_CONNECT = 75


class CedarConnection:
    """A CEDAR connection. Its methods raise OSError and ProtocolError, which `with` converts to
    NoDaemonError.
    """

    def __init__(self, address: Address) -> None:
        self.address = address
        if address.ccb_contacts:  # Its reverse connection needs a listener.
            raise NoDaemonError(f"{address} can be reached only through CCB, which only jobs use")
        try:
            self.socket = socket.create_connection((address.host, address.port), TIMEOUT_SECONDS)
        except (OSError, UnicodeError) as error:
            raise NoDaemonError(f"Failed to connect to {address}: {_describe_error(error)}") from None
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        self.codec = PacketCodec(MAX_MESSAGE_BYTES)
        self.session: dict[str, Cell] = {}  # the server's session ad, after authentication
        self.policy: dict[str, Cell] = {}  # the server's security options
        self.auth_method, self.session_key = "", b""

    def send(self, *values: Value) -> None:
        self.socket.sendall(
            self.codec.encode_message(self.codec.encoding.encode_values(*values)), socket.MSG_NOSIGNAL
        )

    def receive(self) -> Message:
        while (message := self.codec.read_message()) is None:
            if not (data := self.socket.recv(1 << 18)):
                raise ConnectionResetError("it closed the connection")
            self.codec.feed(data)
        return message

    def receive_literal_ad(self) -> dict[str, Cell]:
        """Receive an ad of the handshake, and return it with lower-case names."""
        return to_lowercase_keys(parse_literal_lines(self.receive().read_ad_lines()))

    def wait_for_close(self) -> str:
        """Wait until the server has handled all messages. Return the reason that it sent for a refusal."""
        self.socket.shutdown(socket.SHUT_WR)
        return self.receive().read_string() if self.socket.recv(1, socket.MSG_PEEK) else ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self.socket.close()
        if isinstance(error, OSError | ProtocolError):
            raise NoDaemonError(f"Failed to talk to {self.address}: {_describe_error(error)}") from None


def _describe_error(error: BaseException) -> str:
    return str(getattr(error, "strerror", None) or error)


def start_command(
    address: Address, command: int, settings: Settings, queried_command: int | None = None
) -> CedarConnection:
    """Connect and start `command`, authenticated and encrypted. Raise NoDaemonError or RefusedError.

    SECURITY_QUERY needs a `queried_command`.
    """
    connection = CedarConnection(address.select_route(settings))
    try:
        _perform_handshake(connection, command, settings, queried_command)
    except BaseException:
        with connection:
            raise
    return connection


def build_shared_port_request(address: Address) -> tuple[Value, ...]:
    return _SHARED_PORT_CONNECT, address.shared_port_id, "pyschedd", TIMEOUT_SECONDS, 0


def _perform_handshake(
    connection: CedarConnection, command: int, settings: Settings, queried_command: int | None
) -> None:
    if connection.address.shared_port_id:
        connection.send(*build_shared_port_request(connection.address))
        connection.codec = PacketCodec(MAX_MESSAGE_BYTES)  # The target daemon starts a new stream.
    key_exchange, peer = KeyExchange(), connection.socket.getpeername()[0]
    is_local = is_loopback(peer) or peer == connection.socket.getsockname()[0]
    method_names = settings.get_text("SEC_CLIENT_AUTHENTICATION_METHODS") or settings.get_text(
        "SEC_DEFAULT_AUTHENTICATION_METHODS"
    )
    methods = parse_auth_methods(method_names or "FS, TOKEN") & (FS | TOKEN if is_local else TOKEN)
    request_ad: dict[str, Cell] = {
        "Command": command,
        "RemoteVersion": CONDOR_VERSION,
        "NewSession": "YES",
        "Enact": "NO",
        "AuthMethods": "FS,TOKEN" if methods & FS else "TOKEN",
        "CryptoMethods": "AES",
        "ECDHPublicKey": key_exchange.public_key,
        "SessionDuration": "60",
        **dict.fromkeys(("OutgoingNegotiation", "Authentication", "Encryption", "Integrity"), "REQUIRED"),
    }
    if queried_command is not None:
        request_ad["AuthCommand"] = queried_command
    connection.send(AUTHENTICATE, ad_to_lines(request_ad))
    policy_ad = connection.policy = connection.receive_literal_ad()
    if (policy_ad.get("authentication"), policy_ad.get("encryption")) != ("YES", "YES"):
        raise ProtocolError("it will not authenticate and encrypt")
    connection.session_key = key_exchange.derive_shared_key(str(policy_ad.get("ecdhpublickey", "")))
    server_methods = parse_auth_methods(str(policy_ad.get("authmethodslist", ""))) & methods
    is_read = command in QUERY.values() or queried_command == CCB_REQUEST
    level = "READ" if is_read else "DAEMON" if command == RESCHEDULE else "ADVERTISE_SCHEDD"
    _authenticate_client(connection, server_methods, str(policy_ad.get("trustdomain", "")), level, settings)
    connection.receive()
    connection.codec.enable_encryption(connection.session_key)
    session = connection.session = connection.receive_literal_ad()
    if session.get("returncode") != "AUTHORIZED":
        raise RefusedError("denied", f"{connection.address} denies {session.get('user')!s} the permission")


def _authenticate_client(
    connection: CedarConnection, server_methods: int, issuer: str, level: str, settings: Settings
) -> None:
    key_names = str(connection.policy.get("issuerkeys") or KEY_NAME).replace(",", " ").split()
    usable_tokens = _iter_usable_tokens(issuer, key_names, level, settings)
    token = next(usable_tokens, None) if server_methods & TOKEN else None
    remaining_methods = server_methods if token else server_methods & ~TOKEN
    while True:
        connection.send(remaining_methods)
        if not (method := connection.receive().read_integer() & remaining_methods):
            break
        if (
            _authenticate_with_token(connection, token)
            if token and method == TOKEN
            else _authenticate_with_fs(connection)
        ):
            connection.auth_method = "IDTOKENS" if method == TOKEN else "FS"
            return
        remaining_methods &= ~method
    if token:
        reason = f"it refuses the token {token.claims.get('jti')} of {token.claims.get('sub')}"
    elif server_methods & TOKEN:
        reason = f"{_get_client_token_directory(settings)} has no current token issued by {issuer}"
    else:
        reason = "it accepts no tokens yet"
    hint = "On that host, `pyschedd token create` makes one."
    raise RefusedError("denied", f"Failed to authenticate with {connection.address}: {reason}. {hint}")


def _get_client_token_directory(settings: Settings) -> str:
    is_daemon = settings.subsystem == "SCHEDD"
    return settings.get_text("SEC_TOKEN_SYSTEM_DIRECTORY") if is_daemon else get_token_directory(settings)


def _iter_usable_tokens(
    issuer: str, key_names: list[str], level: str, settings: Settings
) -> Iterator[tokens.Token]:
    """Yield the valid tokens of `issuer`, newest first. A daemon may also sign its own for `level`."""
    now, keyring = time.time(), Keyring(settings)
    candidates = [
        token
        for token in read_tokens(_get_client_token_directory(settings))
        if token.claims.get("iss") == issuer
        and token.header.get("kid", KEY_NAME) in key_names
        and not has_expired(token.claims, now)
    ]
    yield from sorted(candidates, key=lambda token: str(token.claims.get("iat", "")), reverse=True)
    if settings.subsystem == "SCHEDD" and keyring.issuer == issuer and keyring.has_key:
        yield keyring.sign_token(f"condor@{issuer}", [level], now, 600)


def _authenticate_with_token(connection: CedarConnection, token: tokens.Token) -> bool:
    client, nonce = str(token.claims.get("sub")), os.urandom(tokens.NONCE_BYTES)
    connection.send(AUTH_OK, tokens.encode_name(client), token.text, tokens.encode_blob(nonce))
    reply = connection.receive()
    status, _, server = reply.read_integer(), tokens.read_name(reply), tokens.read_name(reply)
    _, server_nonce, proof = (tokens.read_blob(reply) for _ in range(3))
    if status != AUTH_OK or proof != token.compute_server_proof(client, server, nonce, server_nonce):
        connection.send(AUTH_FAILED, tokens.encode_name(""), tokens.encode_blob(b"") * 2)
        return False
    proof = token.compute_client_proof(client, server_nonce)
    connection.send(
        AUTH_OK, tokens.encode_name(client), tokens.encode_blob(server_nonce), tokens.encode_blob(proof)
    )
    return True


def _authenticate_with_fs(connection: CedarConnection) -> bool:
    path = connection.receive().read_string()
    # Prevent a relay attack: an address in the directory name must be this server's.
    host, port = connection.socket.getpeername()[:2]
    name = os.path.basename(path)
    is_created = name.startswith((f"FS_{host}_{port}_", "FS_XXX")) and _try_create_directory(path)
    try:
        connection.send(AUTH_OK if is_created else AUTH_FAILED)
        return connection.receive().read_integer() == AUTH_OK
    finally:
        if is_created:
            os.rmdir(path)


def _try_create_directory(path: str) -> bool:
    try:
        os.mkdir(path, 0o700)
    except OSError:
        return False
    return True
