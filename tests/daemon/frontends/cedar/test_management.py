"""Fetched tokens, user records, generic ads and drains over TCP."""

import json
import os
import pwd
from pathlib import Path

import pytest

from harness.polling import wait_until
from pyschedd import Client
from pyschedd.classad.wire import ad_to_lines
from pyschedd.client.remote_client import RemoteClient
from pyschedd.common.errors import RefusedError
from pyschedd.daemon.service.token_fetch import MAX_TOKENS_PER_USER
from pyschedd.network.cedar_client import start_command
from pyschedd.network.keyring import Keyring, TokenError, create_secret_file
from pyschedd.settings.loader import from_text, load
from pyschedd_protocol.cedar.tokens import Token

USER = pwd.getpwuid(os.getuid()).pw_name
DRAIN, CANCEL_DRAIN, VACATE_ALL = 512, 513, 447


@pytest.fixture(scope="module")
def site(open_cedar_pool):
    knobs = ["SEC_ISSUED_TOKEN_EXPIRATION=3600", "SEC_TOKEN_FETCH_ALLOWED_SIGNING_KEYS=POOL, lab*"]
    knobs += ["ALLOW_WRITE=*", "COLLECTOR.DENY_ADVERTISE_SCHEDD=*"]
    with open_cedar_pool(*knobs) as site:
        yield site


def fetch_token(client, **fields):
    with client:
        return Token.parse(client.request("fetch_token", **fields)["token"])


def connect_with_token(site, token):
    site.install_token(token.serialize())
    return RemoteClient(
        site.address, load(site.environ | {"_condor_SEC_CLIENT_AUTHENTICATION_METHODS": "TOKEN"})
    )


def test_a_token_that_is_fetched_with_a_token_permits_no_more_and_is_revoked_with_it(site):
    parent = fetch_token(Client(site.directory.path), levels=["READ"])
    assert parent.claims["sub"] == f"{USER}@example.org"
    assert parent.claims["exp"] - parent.claims["iat"] == 3600
    child = fetch_token(connect_with_token(site, parent), lifetime=10**6)
    assert child.claims == parent.claims
    with pytest.raises(RefusedError, match="doesn't allow requested authorization levels"):
        fetch_token(connect_with_token(site, parent), levels=["WRITE"])
    Keyring(site.settings).revoke_token(parent.claims["jti"])
    with pytest.raises(RefusedError, match="refuses the token"):
        fetch_token(connect_with_token(site, child))


@pytest.mark.parametrize("fields", [{"levels": ["DAEMON"]}, {"levels": [""]}, {"key": "x"}, {"key": "lab/x"}])
def test_a_fetch_is_refused(site, fields):
    with pytest.raises(RefusedError):
        fetch_token(Client(site.directory.path), **fields)


def test_a_user_may_have_a_limited_number_of_tokens(site):
    claims = fetch_token(Client(site.directory.path)).claims
    path = Path(site.settings.get_text("LOCAL_DIR"), "tokens.issued")
    path.write_text(f"{json.dumps(claims)}\n" * MAX_TOKENS_PER_USER)
    with pytest.raises(RefusedError, match="has 10,000 tokens"):
        fetch_token(Client(site.directory.path))
    Keyring(site.settings).revoke_token(claims["jti"])
    assert fetch_token(Client(site.directory.path)).claims["sub"] == claims["sub"]


@pytest.mark.parametrize("operation", ["drain", "cancel_drain", "vacate", "change_users", "fetch_log"])
def test_write_access_does_not_administer(site, operation):
    token = fetch_token(Client(site.directory.path), levels=["WRITE"])
    with connect_with_token(site, token) as client, pytest.raises(RefusedError) as refusal:
        client.request(operation)
    assert refusal.value.details == {"level": "ADMINISTRATOR"}


def test_a_token_of_another_key_is_valid_while_the_key_exists(site):
    key_path = Path(site.settings.get_text("SEC_PASSWORD_DIRECTORY"), "lab1")
    create_secret_file(str(key_path), b"0123456789abcdef")
    token = fetch_token(Client(site.directory.path), key="lab1")
    assert fetch_token(connect_with_token(site, token)).header["kid"] == "lab1"
    key_path.unlink()
    with pytest.raises(RefusedError, match="Failed to authenticate"):
        fetch_token(connect_with_token(site, token))


@pytest.mark.parametrize("name", ["POOL.old", "POOL-2026", "old_POOL", "lab.BAK"])
def test_the_backup_of_a_replaced_key_signs_nothing_unless_it_is_configured(tmp_path, name):
    config = f"LOCAL_DIR = {tmp_path}\n"
    create_secret_file(f"{tmp_path}/passwords.d/{name}", b"0123456789abcdef")
    configured = Keyring(from_text(f"{config}SEC_TOKEN_ISSUER_KEY = {name}", "SCHEDD"))
    text = configured.sign_token("root", [], 0, None, name).serialize().rpartition(".")[0]
    assert configured.validate_and_sign(text, 0).claims["sub"] == "root"
    keyring = Keyring(from_text(config, "SCHEDD"))
    assert keyring.list_key_names() == ["POOL"]
    with pytest.raises(TokenError, match="named like a backup"):
        keyring.validate_and_sign(text, 0)


def test_a_token_with_extreme_options_is_listed(site):
    site.run_command(
        "condor_token_create", "-identity", "eve", "-lifetime", str(10**18), "-authz", "READ,READ"
    )
    last_row = site.run_command("pyschedd", "token", "list").stdout.splitlines()[-1]
    assert last_row.split()[-2:] == ["good", "READ"]


def test_the_bindings_advertise_ping_and_change_users(site):
    token = site.run_command("condor_token_create", "-identity", "guest@elsewhere").stdout
    output = site.run_bindings_script(f"""
import classad2, time
collector, schedd = htcondor.Collector(), htcondor.Schedd()
collector.advertise([classad2.ClassAd({{"MyType": "Printer", "Name": name}}) for name in "ab"])
while len(ads := collector.query(htcondor.AdType.Generic)) < 2:
    time.sleep(0.02)
schedd.addUserRec("bob")
schedd.disableUserRec("bob", "on leave")
print(*(ad["Name"] for ad in ads), *(ad["DisableReason"] for ad in schedd.queryUserAds()))
address = classad2.ClassAd({{"MyAddress": "<{site.address}>", "MyType": "Scheduler"}})
print(htcondor.ping(address, "WRITE")["MyRemoteUserName"])
""")
    assert output == f"a b on leave\n{USER}@example.org\n"
    site.install_token(token)
    ping = ["env", "_condor_SEC_CLIENT_AUTHENTICATION_METHODS=TOKEN", "condor_ping", "-table"]
    rows = site.run_command(*ping, "WRITE", "QMGMT_WRITE_CMD", "DAEMON", check=False).stdout.splitlines()
    assert [row.split()[4] for row in rows[1:]] == ["ALLOW", "FAIL", "FAIL"]


def test_a_drain_saves_the_evicted_files_and_a_vacate_restarts_the_job(site, tmp_path):
    def send_command(command, request=None):
        with start_command(site.address, command, site.settings) as connection:
            if request is None:
                return connection.wait_for_close()
            connection.send(ad_to_lines(request))
            return connection.receive_literal_ad()

    (tmp_path / "job").write_text(f"#!/bin/sh\necho 1 >state\necho >>{tmp_path}/starts\nexec sleep 300\n")
    (tmp_path / "job").chmod(0o755)
    starts = tmp_path / "starts"
    starts.touch()
    with Client(site.directory.path) as client:
        client.submit(
            f"executable = {tmp_path}/job\ninitialdir = {tmp_path}\nshould_transfer_files = YES\n"
            "when_to_transfer_output = ON_EXIT_OR_EVICT\nqueue"
        )
        wait_until(lambda: starts.stat().st_size == 1)
        assert send_command(DRAIN, {"HowFast": 10}) == {"result": True, "requestid": "1"}
        assert send_command(DRAIN, {"HowFast": 10})["errorcode"] == 10001
        assert client.wait(until="JobStatus == 1", timeout=30)
        assert "\tstate\n" in site.run_command("condor_evicted_files", "list", "1.0").stdout
        site.run_command("env", "-C", tmp_path, "condor_evicted_files", "get", "1.0")
        assert (tmp_path / "1.0/state").read_text() == "1\n"
        assert send_command(CANCEL_DRAIN, {}) == {"result": True}
        wait_until(lambda: starts.stat().st_size == 2)
        send_command(VACATE_ALL)
        wait_until(lambda: starts.stat().st_size == 3)
        client.remove(constraint="true")
