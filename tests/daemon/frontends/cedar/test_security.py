import os
import pwd
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest
import trio

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.classad.wire import ad_to_lines, parse_ad_lines
from pyschedd.cli import token as token_command
from pyschedd.client.remote_client import RemoteClient
from pyschedd.common.errors import NoDaemonError, RefusedError
from pyschedd.daemon.frontends.cedar import connection
from pyschedd.daemon.frontends.cedar.listener import MAX_PENDING_CONNECTIONS
from pyschedd.network.addresses import Address
from pyschedd.network.cedar_client import CedarConnection, start_command
from pyschedd.network.collector_client import query_collector
from pyschedd.network.keyring import Keyring
from pyschedd_protocol.cedar import tokens
from pyschedd_protocol.cedar.constants import AUTHENTICATE, FS, NATIVE, QUERY, TOKEN, UPDATE
from pyschedd_protocol.cedar.key_exchange import KeyExchange
from pyschedd_protocol.cedar.serialization import PLAINTEXT_ENCODING
from pyschedd_protocol.cedar.tokens import Token

USER_NAME = pwd.getpwuid(os.getuid()).pw_name
RECONFIG = 60012


@pytest.fixture(scope="module")
def local_pool(open_cedar_pool):
    with open_cedar_pool() as pool:
        yield pool


@pytest.fixture(scope="module")
def token_pool(open_cedar_pool):
    """A pool that accepts only tokens, as a pool on another host would."""
    knobs = "SEC_DEFAULT_AUTHENTICATION_METHODS=IDTOKENS", "SEC_TOKEN_REVOCATION_EXPR=iat < 1000"
    with open_cedar_pool(*knobs) as pool:
        pool.submit_idle_jobs(1)
        yield pool


def issue_token(pool, identity=f"{USER_NAME}@example.org", levels=(), now=None, lifetime=None):
    token = Keyring(pool.settings).issue_token(identity, levels, now or time.time(), lifetime)
    pool.install_token(token.serialize())
    return token


def query_jobs(pool, address=None):
    with RemoteClient(address or pool.address, pool.settings) as client:
        return client.query()


def start_handshake(pool, **options):
    """Connect and send the security `options`. Return the connection and the server's reply."""
    client_connection = CedarConnection(pool.address)
    client_connection.send(AUTHENTICATE, ad_to_lines({"Command": QUERY["schedd"], **options}))
    return client_connection, receive_ad(client_connection)


def receive_ad(client_connection):
    return to_lowercase_keys(parse_ad_lines(client_connection.receive().read_ad_lines()))


def assert_connection_closed(client_connection):
    with client_connection.socket, pytest.raises(ConnectionError):
        client_connection.receive()


def test_a_token_made_by_the_command_lasts_until_it_is_revoked(token_pool, capsys):
    def run_token_command(*arguments):
        token_command.main([*arguments, "--dir", token_pool.directory.path])
        return capsys.readouterr().out

    token_pool.install_token(
        f"\ufeff# from far\r\n\r\n {run_token_command('create', '--lifetime', '2h').strip()} \r\n"
    )
    assert len(query_jobs(token_pool)) == 1
    token_id, identity, _, _, state, limits = run_token_command("list").splitlines()[-1].split()
    assert (identity, state, limits) == (f"{USER_NAME}@example.org", "good", "none")
    assert run_token_command("revoke", token_id[:12]) == f"Revoked the token {token_id}.\n"
    assert "revoked" in run_token_command("list")
    with pytest.raises(RefusedError, match=f"refuses the token {token_id}"):
        query_jobs(token_pool)
    assert os.stat(Keyring(token_pool.settings).key_file).st_mode & 0o777 == 0o600


def test_a_token_that_matches_the_revocation_expression_is_refused(token_pool):
    issue_token(token_pool, now=999)
    with pytest.raises(RefusedError, match="refuses the token"):
        query_jobs(token_pool)


def send_token(pool, token):
    """Run the exchange for `token` without client-side checks, and return the connection."""
    client_connection, _ = start_handshake(pool, AuthMethods="TOKEN")
    client_connection.send(TOKEN)
    assert client_connection.receive().read_integer() == TOKEN
    client_connection.send(0, tokens.encode_name("me"), token.text, tokens.encode_blob(bytes(256)))
    reply = client_connection.receive()
    reply.read_integer(), tokens.read_name(reply), tokens.read_name(reply), tokens.read_blob(reply)
    nonce = tokens.read_blob(reply)
    client_connection.send(
        0,
        tokens.encode_name("me"),
        tokens.encode_blob(nonce),
        tokens.encode_blob(token.compute_client_proof("me", nonce)),
    )
    client_connection.send(TOKEN)
    return client_connection


def test_a_valid_token_is_authorized(token_pool):
    with send_token(token_pool, issue_token(token_pool)) as client_connection:
        client_connection.receive()
        assert receive_ad(client_connection)["returncode"] == "AUTHORIZED"


@pytest.mark.parametrize("flaw", ["expired", "other key", "no signature", "other claims", "other issuer"])
def test_an_invalid_token_is_refused(token_pool, flaw):
    valid_token = issue_token(token_pool, levels=["READ"])
    foreign_keyring = Keyring(token_pool.settings)
    foreign_keyring.issuer = "elsewhere"
    token = {
        "expired": issue_token(token_pool, now=time.time() - 100, lifetime=99),
        "other key": valid_token.sign(b"another secret"),
        "no signature": Token(valid_token.text),
        "other claims": Token(issue_token(token_pool).text, valid_token.signature),
        "other issuer": foreign_keyring.sign_token(USER_NAME, (), time.time(), None),
    }[flaw]
    client_connection = send_token(token_pool, token)
    assert client_connection.receive().read_integer() == 0
    assert_connection_closed(client_connection)


@pytest.mark.parametrize("identity", ["somebody-else@example.org", f"{USER_NAME}@example.com"])
def test_a_personal_pool_denies_other_identities(token_pool, identity):
    issue_token(token_pool, identity)
    with pytest.raises(RefusedError, match=f"denies {identity}"):
        query_jobs(token_pool)


def test_a_scoped_token_is_limited_to_its_levels(token_pool):
    issue_token(token_pool, levels=["READ"])
    with RemoteClient(token_pool.address, token_pool.settings) as client:
        assert client.query()[0]["JobStatus"] == 1
        with pytest.raises(RefusedError, match="with this token"):
            client.hold("1.0")
    issue_token(token_pool, levels=["WRITE"])
    with (
        RemoteClient(token_pool.address, token_pool.settings) as client,
        pytest.raises(RefusedError, match="this token"),
    ):
        client.request("stop")
    for command in (RECONFIG, UPDATE["schedd"]):
        with pytest.raises(RefusedError, match="denies"):
            start_command(token_pool.address, command, token_pool.settings)
    issue_token(token_pool, levels=["ADVERTISE_SCHEDD"])
    with pytest.raises(RefusedError, match="denies"):
        query_jobs(token_pool)


def test_without_a_token_the_message_says_what_to_do(token_pool):
    token_pool.install_token("")
    with pytest.raises(RefusedError, match=r"has no current token issued by example\.org.*token create"):
        query_jobs(token_pool)


def test_reads_need_authentication(local_pool):
    client_connection, policy_ad = start_handshake(
        local_pool, AuthMethods="CLAIMTOBE,ANONYMOUS", Authentication="NEVER"
    )
    assert (policy_ad["authentication"], policy_ad["authmethodslist"]) == ("YES", "")
    client_connection.send(2 | 128)
    assert client_connection.receive().read_integer() == 0
    assert_connection_closed(client_connection)
    client_connection = CedarConnection(local_pool.address)
    client_connection.send(QUERY["schedd"], [])
    assert_connection_closed(client_connection)


def attempt_fs_authentication(pool, create_path):
    client_connection, policy_ad = start_handshake(pool, AuthMethods="FS")
    assert policy_ad["encryption"] == "NO"
    client_connection.send(FS)
    client_connection.receive()
    path = client_connection.receive().read_string()
    assert os.path.basename(path).startswith(f"FS_127.0.0.1_{pool.address.port}_")
    create_path(path)
    client_connection.send(0)
    status = client_connection.receive().read_integer()
    if os.path.lexists(path):
        (os.unlink if os.path.islink(path) else os.rmdir)(path)
    return client_connection, status


def test_fs_authentication_requires_a_private_directory(local_pool, tmp_path):
    def create_public_directory(path):
        os.mkdir(path)
        os.chmod(path, 0o755)

    tmp_path.chmod(0o700)
    path_creators = [
        lambda path: os.mkdir(path, 0o700),
        len,
        create_public_directory,
        lambda path: os.symlink(tmp_path, path),
    ]
    outcomes = [attempt_fs_authentication(local_pool, create_path) for create_path in path_creators]
    assert [status for _, status in outcomes] == [0, -1, -1, -1]
    for client_connection, _ in outcomes:
        client_connection.socket.close()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can make another user's directory")
def test_another_local_user_is_denied(local_pool):
    client_connection, status = attempt_fs_authentication(
        local_pool, lambda path: (os.mkdir(path, 0o700), os.chown(path, 65534, 65534))
    )
    assert (
        status,
        client_connection.receive().read_integer(),
        receive_ad(client_connection)["returncode"],
    ) == (0, 0, "DENIED")
    client_connection.send([])
    assert_connection_closed(client_connection)


def begin_session(pool, monkeypatch):
    keys, derive = [], KeyExchange.derive_shared_key
    monkeypatch.setattr(
        KeyExchange, "derive_shared_key", lambda *pair: keys.append(derive(*pair)) or keys[-1]
    )
    with start_command(pool.address, QUERY["schedd"], pool.settings) as client_connection:
        return client_connection.session["sid"], keys[0]


def resume_session(pool, sid, **options):
    return start_handshake(pool, **{"UseSession": "YES", "Sid": sid, "ResumeResponse": True} | options)


def test_a_resumed_connection_cannot_be_replayed(local_pool, monkeypatch):
    sid, key = begin_session(local_pool, monkeypatch)
    client_connection, status = resume_session(local_pool, sid)
    with client_connection:
        client_connection.codec.enable_encryption(key)
        client_connection.socket.sendall(
            recorded := client_connection.codec.encode_message(client_connection.codec.encoding.encode_ad([]))
        )
        assert (status["returncode"], client_connection.receive().read_integer()) == ("AUTHORIZED", 1)
    client_connection, _ = resume_session(local_pool, sid)
    client_connection.socket.sendall(recorded)
    assert_connection_closed(client_connection)


def test_sessions_that_cannot_be_resumed(token_pool, monkeypatch):
    token = issue_token(token_pool)
    sid, _ = begin_session(token_pool, monkeypatch)

    def get_return_code(sid, **options):
        client_connection, reply = resume_session(token_pool, sid, **options)
        client_connection.socket.close()
        return reply["returncode"]

    assert get_return_code(sid) == "AUTHORIZED"
    altered = sid[:40] + "01"[sid[40] == "0"] + sid[41:]
    refusals = [get_return_code("none"), get_return_code(altered), get_return_code(sid, ResumeResponse=False)]
    refusals.append(get_return_code(sid, Command=RECONFIG))
    Keyring(token_pool.settings).revoke_token(token.claims["jti"])
    assert [*refusals, get_return_code(sid)] == ["SID_NOT_FOUND"] * 5


def proxy_connection(server_socket, target, alter):
    """Proxy one connection to `target`, applying `alter` to the data that the client sends."""

    def copy(source, sink, change):
        try:
            while data := source.recv(1 << 16):
                sink.sendall(change(data))
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            pass

    with (
        server_socket.accept()[0] as near_socket,
        socket.create_connection((target.host, target.port)) as far_socket,
    ):
        reply_thread = threading.Thread(target=copy, args=(far_socket, near_socket, bytes))
        reply_thread.start()
        copy(near_socket, far_socket, alter)
        reply_thread.join()


def test_an_altered_request_does_nothing(token_pool):
    issue_token(token_pool)
    handshake_results = []

    def flip_last_bit(data):
        return data[:-1] + bytes([data[-1] ^ 1]) if handshake_results else data

    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        thread = threading.Thread(
            target=proxy_connection, args=(server_socket, token_pool.address, flip_last_bit)
        )
        thread.start()
        with RemoteClient(
            Address(f"127.0.0.1:{server_socket.getsockname()[1]}"), token_pool.settings
        ) as client:
            handshake_results.append(client.query())
            with pytest.raises(RefusedError, match="a packet was altered"):
                client.remove("1.0")
        thread.join()
    assert query_jobs(token_pool)[0]["JobStatus"] == 1


def build_packet(*values):
    body = PLAINTEXT_ENCODING.encode_values(*values)
    return b"\x01" + len(body).to_bytes(4) + body


@pytest.mark.parametrize(
    "data",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x01\x00\x0f\x00\x00",
        build_packet(AUTHENTICATE),
        build_packet(AUTHENTICATE, 1 << 40),
        build_packet(AUTHENTICATE, ["Command = 123456"]),
        build_packet(AUTHENTICATE, ["Command = 60040", 'AuthCommand = "x"', "= 1"]),
        build_packet(AUTHENTICATE, [f"Command = {NATIVE}", "X = " + "(" * 30000])
        + build_packet("no integer"[:3]),
    ],
    ids=range(7),
)
def test_malformed_data_closes_only_its_connection(local_pool, data):
    with RemoteClient(local_pool.address, local_pool.settings) as other_client:
        other_client.query()
        with socket.create_connection((local_pool.address.host, local_pool.address.port), 10) as raw:
            raw.sendall(data)
            while raw.recv(1 << 16):
                pass
        assert other_client.query() == []
    assert "Traceback" not in local_pool.read_log()


def test_a_bad_query_closes_that_connection_only(local_pool):
    with (
        pytest.raises(NoDaemonError),
        start_command(local_pool.address, QUERY["slot"], local_pool.settings) as client_connection,
    ):
        client_connection.send(["Requirements = ("])
        client_connection.receive()
    assert query_collector([local_pool.address], "slot", None, local_pool.settings)
    assert "Traceback" not in local_pool.read_log()


async def test_an_idle_client_is_closed_at_the_handshake_timeout(autojump_clock):
    near_socket, far_socket = trio.socket.socketpair()
    with near_socket, far_socket:
        near_socket.getpeername = lambda: ("127.0.0.1", 1)
        await connection.handle_connection(
            None, {}, trio.SocketStream(near_socket), trio.CancelScope(), is_exposed=False
        )
    assert trio.current_time() == connection.HANDSHAKE_TIMEOUT_SECONDS


def test_idle_connections_do_not_block_other_clients(local_pool):
    with ExitStack() as stack:
        address = local_pool.address.host, local_pool.address.port
        oldest, *_, newest = [
            stack.enter_context(socket.create_connection(address)) for _ in range(MAX_PENDING_CONNECTIONS)
        ]
        with RemoteClient(local_pool.address, local_pool.settings) as client:
            assert client.request("identify")["pid"]
        oldest.settimeout(connection.HANDSHAKE_TIMEOUT_SECONDS / 2)
        assert oldest.recv(1) == b""
        with pytest.raises(BlockingIOError):
            newest.recv(1, socket.MSG_DONTWAIT)


EXPOSED_POOL_SCRIPT = """
import fcntl, socket, struct
from pyschedd.classad.wire import ad_to_lines
from pyschedd.common.daemon_launcher import run_private_pool
from pyschedd.network.addresses import Address
from pyschedd.network.cedar_client import CedarConnection

SET_INTERFACE_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", UP))
knobs = ["NETWORK_INTERFACE=*", "NETWORK_HOSTNAME=localhost"]
request = {"Command": 6, "AuthMethods": "FS", "Encryption": "NEVER", "Integrity": "NEVER"}
with run_private_pool(knobs=knobs), CedarConnection(Address("127.0.0.1:9618")) as connection:
    connection.send(60010, ad_to_lines(request))
    print(*connection.receive().read_ad_lines(), connection.socket.recv(1), sep="\\n")
"""


def test_encryption_is_required_on_non_loopback_interfaces():
    unshare_command = ["unshare", "--map-root-user", "--net"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*unshare_command, "true"], capture_output=True).returncode
    ):
        pytest.skip("no network namespace can be made here")
    output = subprocess.check_output(
        [*unshare_command, sys.executable, "-c", EXPOSED_POOL_SCRIPT], text=True, timeout=60
    ).splitlines()
    assert 'Encryption = "YES"' in output
    assert output[-1] == "b''"
