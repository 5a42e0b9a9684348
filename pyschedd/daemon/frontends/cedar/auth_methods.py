"""The FS and IDTOKENS authentication methods. Each returns None if authentication fails."""

import hmac
import logging
import os
import stat
import time

from pyschedd.common.errors import PyscheddError
from pyschedd.daemon.frontends.cedar.identities import Identity
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.network.cedar_channel import Channel
from pyschedd.network.keyring import Keyring
from pyschedd_protocol.cedar.constants import AUTH_FAILED, AUTH_OK
from pyschedd_protocol.cedar.tokens import NONCE_BYTES, encode_blob, encode_name, read_blob, read_name
from pyschedd_protocol.native import ProtocolError

logger = logging.getLogger(__name__)


async def authenticate_fs(schedd: Schedd, channel: Channel, require_pool_user: bool) -> Identity | None:
    """Authenticate by FS: the client creates a directory that the server names, and its owner is the
    identity.

    With `require_pool_user`, a client that is not a user of the pool fails, and so tries a token next.
    """
    parent = schedd.settings.get_text("FS_LOCAL_DIR") or "/tmp"
    host, port = channel.stream.socket.getsockname()[:2]
    # A client checks that the name matches the server's address, which prevents relaying.
    path = f"{parent}/FS_{host}_{port}_{os.urandom(12).hex()}"
    channel.send(path)
    uid = _get_directory_owner(path) if (await channel.receive()).read_integer() == AUTH_OK else None
    identity = None if uid is None else Identity(uid)
    if identity and require_pool_user and not identity.resolve_caller_and_peer(schedd)[1].max_levels:
        identity = None
    channel.send(AUTH_OK if identity else AUTH_FAILED)
    return identity


def _get_directory_owner(path: str) -> int | None:
    try:
        parent_status, status = os.stat(os.path.dirname(path)), os.lstat(path)
    except OSError:
        return None
    if parent_status.st_mode & 0o022 and not parent_status.st_mode & stat.S_ISVTX:
        logger.warning("FS_LOCAL_DIR is not sticky, so users could impersonate each other")
        return None
    return status.st_uid if status.st_mode == stat.S_IFDIR | 0o700 and status.st_nlink <= 2 else None


async def authenticate_token(schedd: Schedd, channel: Channel) -> Identity | None:
    keyring, request = Keyring(schedd.settings), await channel.receive()
    status, client, text = request.read_integer(), read_name(request), request.read_string()
    client_nonce, nonce = read_blob(request), os.urandom(NONCE_BYTES)
    server, token = f"condor@{keyring.issuer}", None
    if status == AUTH_OK and len(client_nonce) == NONCE_BYTES:
        try:
            token = keyring.validate_and_sign(text, time.time())
        except (PyscheddError, ProtocolError) as error:
            logger.warning("refused a token from %s: %s", channel.peer_address, error)
    if token:
        proof = token.compute_server_proof(client, server, client_nonce, nonce)
        channel.send(
            AUTH_OK, encode_name(client), encode_name(server), *map(encode_blob, (client_nonce, nonce, proof))
        )
    else:
        channel.send(AUTH_FAILED, encode_name(""), encode_name(""), encode_blob(b"") * 3)
    response = await channel.receive()
    status, _, _, proof = (
        response.read_integer(),
        read_name(response),
        read_blob(response),
        read_blob(response),
    )
    if not token:
        return None
    if status != AUTH_OK or not hmac.compare_digest(proof, token.compute_client_proof(client, nonce)):
        logger.warning("refused a token from %s: another key signed it", channel.peer_address)
        return None
    scope = token.claims.get("scope")
    return Identity(None, token.claims["sub"], None if scope is None else str(scope), token.serialize())
