"""Access rules on a running daemon, over the Unix socket and over TCP."""

import json
import os
import pwd
import shutil
import time
from pathlib import Path

import pytest

from pyschedd import Client
from pyschedd.client.remote_client import RemoteClient
from pyschedd.common.errors import RefusedError
from pyschedd.network.keyring import Keyring
from pyschedd.settings.loader import from_text

USER = pwd.getpwuid(os.getuid()).pw_name
HELD_JOB = "executable = /bin/true\nhold = true\n{}\nqueue"
SUBMIT_BY_BINDINGS = """
try:
    htcondor.Schedd().submit(htcondor.Submit({"executable": "/bin/true", "hold": "true"}))
    print("accepted")
except Exception:
    print("refused")
"""


@pytest.fixture(scope="module")
def running_site(open_cedar_pool, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pool")
    (directory / "condor_config").write_text(f"include ifexist : {directory}/rules\n")
    with open_cedar_pool(path=str(directory)) as site:
        site.submit_idle_jobs(1)
        yield site


@pytest.fixture
def site(running_site):
    yield running_site
    running_site.install_token("")
    apply_rules(running_site, "")


def apply_rules(site, text):
    Path(site.directory.path, "rules").write_text(text)
    with Client(site.directory.path) as client:
        client.request("reconfig")


def issue_token(site, identity=f"{USER}@example.org", age=0):
    site.install_token(Keyring(site.settings).issue_token(identity, (), time.time() - age, None).serialize())


def test_deny_write_applies_to_both_protocols_and_to_open_connections(site):
    with Client(site.directory.path) as local, RemoteClient(site.address, site.settings) as remote:
        local.query()
        apply_rules(site, f"DENY_WRITE = {USER}@*")
        for client in (local, remote):
            job_count = len(client.query())
            with pytest.raises(RefusedError, match="DENY_WRITE denies"):
                client.submit(HELD_JOB.format(""))
            with pytest.raises(RefusedError, match="DENY_WRITE denies"):
                client.hold("1.0")
            assert len(client.query()) == job_count
    assert site.run_bindings_script(SUBMIT_BY_BINDINGS) == "refused\n"


def test_deny_read_applies_to_both_protocols(site):
    apply_rules(site, "DENY_READ = 127.0.0.0/8")
    with Client(site.directory.path) as client:
        for call in (client.query, client.history, lambda: client.request("why", job="1.0")):
            with pytest.raises(RefusedError, match="DENY_READ denies"):
                call()
    with pytest.raises(RefusedError, match="denies"):
        RemoteClient(site.address, site.settings).query()


def test_the_recommended_template_admits_the_owner_on_both_protocols(site):
    apply_rules(site, "use SECURITY : recommended")
    site.submit_idle_jobs(1)
    assert site.run_bindings_script(SUBMIT_BY_BINDINGS) == "accepted\n"


def test_a_level_has_its_own_authentication_methods(site):
    apply_rules(site, "SEC_WRITE_AUTHENTICATION_METHODS = IDTOKENS")
    with RemoteClient(site.address, site.settings) as client:
        assert client.query()
        with pytest.raises(RefusedError, match="SEC_WRITE_AUTHENTICATION_METHODS"):
            client.request("reschedule")
    assert site.run_bindings_script(SUBMIT_BY_BINDINGS) == "refused\n"
    issue_token(site)
    with RemoteClient(site.address, site.settings) as client:
        client.request("reschedule")


def test_a_token_of_the_trust_domain_is_denied_as_the_account_that_it_stands_for(site):
    apply_rules(site, f"SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS\nDENY_WRITE = {USER}@example.org")
    issue_token(site, identity=USER)
    with RemoteClient(site.address, site.settings) as client, pytest.raises(RefusedError, match="DENY_WRITE"):
        client.request("reschedule")


def test_a_token_older_than_the_maximum_age_is_refused(site):
    apply_rules(site, "SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS\nSEC_TOKEN_MAX_AGE = 1000")
    issue_token(site, age=10)
    with RemoteClient(site.address, site.settings) as client:
        assert client.query()
    issue_token(site, age=2000)
    with pytest.raises(RefusedError, match="refuses the token"):
        RemoteClient(site.address, site.settings).query()


def test_a_refused_reconfiguration_keeps_the_old_rules(site):
    apply_rules(site, "DENY_WRITE = *")
    with pytest.raises(RefusedError, match="rules:2: DENY_WRITE: netgroups"):
        apply_rules(site, "\nDENY_WRITE = +students")
    with pytest.raises(RefusedError, match="DENY_WRITE denies"):
        site.submit_idle_jobs(1)


@pytest.mark.parametrize("knob", ["SEC_TOKEN_REVOCATION_EXPR", "SEC_TOKEN_BLACKLIST_EXPR"])
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('sub == "eve"', ""),
        ("0", ""),
        ("iat < 5.5", "revoked"),
        ("subject == 1", "revoked"),
        ("sub", "revoked"),
    ],
)
def test_the_revocation_expression_accepts_only_if_it_is_false(tmp_path, knob, expression, expected):
    keyring = Keyring(from_text(f"LOCAL_DIR = {tmp_path}\n{knob} = {expression}"))
    assert keyring.get_rejection_reason({"iss": keyring.issuer, "sub": "ada", "iat": 5}, 10) == expected


def test_a_restore_keeps_the_revocations_of_the_backup_and_of_the_pool(site, open_cedar_pool, tmp_path):
    keyring = Keyring(site.settings)
    tokens = [keyring.issue_token(USER, (), time.time(), None) for _ in range(3)]
    keyring.revoke_token(tokens[0].claims["jti"])
    site.run_command("pyschedd", "backup", str(tmp_path / "backup"))
    (new_pool := tmp_path / "new").mkdir()
    (new_pool / "tokens.revoked").write_text(tokens[1].claims["jti"] + "\n")
    site.run_command("pyschedd", "restore", "--dir", str(new_pool), str(tmp_path / "backup"))
    shutil.copytree(Path(keyring.key_file).parent, new_pool / "passwords.d")
    with open_cedar_pool("SEC_DEFAULT_AUTHENTICATION_METHODS=IDTOKENS", path=str(new_pool)) as restored:
        for token in tokens[:2]:
            restored.install_token(token.serialize())
            with pytest.raises(RefusedError, match="refuses the token"):
                RemoteClient(restored.address, restored.settings).query()
        restored.install_token(tokens[2].serialize())
        with RemoteClient(restored.address, restored.settings) as client:
            assert client.query()


def test_secure_attributes_are_dropped_or_refused_but_a_transform_sets_them(site):
    transform = "JOB_TRANSFORM_NAMES = q\nJOB_TRANSFORM_q @=end\nDEFAULT Quota 5\n@end\n"
    apply_rules(site, f"SECURE_JOB_ATTRS = Quota\n{transform}")
    with Client(site.directory.path) as client:
        cluster = client.submit(HELD_JOB.format('+quota = $(Process)\n+AUTHTOKENID = "x"') + " 2").cluster
        assert [(job["Quota"], job.get("AuthTokenId")) for job in client.query(cluster)] == [(5, None)] * 2
        for value in (9, None):
            with pytest.raises(RefusedError, match="secure attribute"):
                client.request("edit", jobs={"ids": [str(cluster)]}, set={"Quota": value})
        script = f"try: htcondor.Schedd().edit({cluster}, 'Quota', '9')\nexcept Exception: print('refused')"
        assert site.run_bindings_script(script) == "refused\n"
        apply_rules(site, "IGNORE_ATTEMPTS_TO_SET_SECURE_JOB_ATTRS = false")
        with pytest.raises(RefusedError, match="AuthTokenId is a secure attribute"):
            client.submit(HELD_JOB.format('+AuthTokenId = "x"'))
    assert site.run_bindings_script(SUBMIT_BY_BINDINGS) == "accepted\n"


@pytest.mark.parametrize("name", ["ClaimId", "TransferKey", "_condor_privToken"])
def test_private_attributes_are_returned_to_nobody(site, name):
    with Client(site.directory.path) as client:
        cluster = client.submit(HELD_JOB.format(f'+{name} = "hush1"\n+Copy = {name}')).cluster
        client.request("edit", jobs={"ids": [str(cluster)]}, set={name: "hush2"})
        for command in ("condor_q", "condor_history"):
            expressions = [name, "Copy", f"'#was0:{name.lower()}'"]
            assert (
                site.run_command(command, str(cluster), "-af", *expressions).stdout.split()
                == ["undefined"] * 3
            )
            assert (
                site.run_command(command, "-constraint", f"{name} isnt undefined", "-af", "ProcId").stdout
                == ""
            )
            assert "hush" not in site.run_command(command, "-long").stdout
            assert "hush" not in json.dumps(client.request("why", job=str(cluster), attribute="Copy"))
            with pytest.raises(RefusedError, match="has no attribute"):
                client.request("why", job=str(cluster), attribute=name)
            client.remove(cluster)
            if command == "condor_q":
                client.submit(HELD_JOB.format(f'+{name} = "hush3"'))
    output = site.run_bindings_script(
        "schedd = htcondor.Schedd()\nprint(*schedd.query(), *schedd.history('true', []))"
    )
    assert "ClusterId" in output
    assert "hush" not in output + site.read_log()


def test_jobs_record_the_token_that_submitted_them(site):
    apply_rules(site, "SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS")
    token = Keyring(site.settings).issue_token(f"{USER}@example.org", ("READ", "WRITE"), time.time(), None)
    site.install_token(token.serialize())
    expected = {
        "AuthTokenSubject": f"{USER}@example.org",
        "AuthTokenIssuer": token.claims["iss"],
        "AuthTokenId": token.claims["jti"],
        "AuthTokenScopes": "condor:/READ,condor:/WRITE",
    }
    with Client(site.directory.path) as local, RemoteClient(site.address, site.settings) as remote:
        (ad,) = local.query(remote.submit(HELD_JOB.format('+AuthTokenSubject = "other"')))
        assert {name: value for name, value in ad.items() if name.startswith("AuthToken")} == expected
        assert "AuthTokenSubject" not in local.query(local.submit(HELD_JOB.format("")))[0]
