"""X.509 proxies and tokens, from submission to a job on a local slot."""

import os
import sys
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.polling import wait_until
from harness.proxy_files import write_proxy
from pyschedd.common.x509_proxy import X509Proxy

QUERY = "-af x509userproxysubject x509UserProxyExpiration"


def write_description(*commands):
    Path("job.sub").write_text("\n".join(["log = log", "output = out", *commands, "queue\n"]))


@pytest.mark.parametrize("transfer_mode", ["yes", "no"])
def test_a_job_gets_a_private_copy_that_is_renewed(start_pool, transfer_mode):
    pool = start_pool("STARTER_INITIAL_UPDATE_INTERVAL=0.1", "STARTER_UPDATE_INTERVAL=0.1")
    Path("secrets").mkdir()
    expiration_time = write_proxy("secrets/proxy")
    script = "stat -c %a $X509_USER_PROXY; until grep -x renewed $X509_USER_PROXY; do sleep 0.1; done"
    write_description(
        f"shell = {script}",
        "x509userproxy = secrets/proxy",
        '+x509userproxysubject = "/CN=forged"',
        f"should_transfer_files = {transfer_mode}",
    )
    pool.run_shell("condor_submit job.sub")
    wait_until(lambda: "Job executing" in Path("log").read_text())
    pool.run_shell("echo renewed >>secrets/proxy; condor_wait -wait 50 log")
    assert Path("out").read_text() == "600\nrenewed\n"
    assert pool.run_shell(f"condor_history {QUERY}").stdout == f"/DC=org/CN=Ada L {expiration_time}\n"
    assert not Path("proxy").exists()


def test_transforms_see_the_default_proxy_of_a_spooled_job(start_pool):
    pool = start_pool("JOB_TRANSFORM_NAMES=Who", "JOB_TRANSFORM_Who=COPY x509userproxysubject Who")
    expiration_time = write_proxy("proxy")
    write_description("executable = /bin/true", "use_x509userproxy = true", "requirements = false")
    pool.run_shell("X509_USER_PROXY=$PWD/proxy condor_submit -spool job.sub")
    expected = f"/DC=org/CN=Ada L {expiration_time} /DC=org/CN=Ada L\n"
    assert pool.run_shell(f"condor_q {QUERY} Who").stdout == expected


def test_an_invalid_proxy_is_refused_with_or_without_dry_run(start_pool):
    pool = start_pool()
    write_proxy("expired", -10)
    write_proxy("short", 60)
    Path("text").write_text("secret")
    messages = {"expired": "has expired", "short": "too short", "text": "PEM", "missing": "No such file"}
    for name, expected_text in messages.items():
        write_description("executable = /bin/true", f"x509userproxy = {name}")
        for option in ("", "-dry-run ads"):
            result = pool.run_shell(f"condor_submit {option} job.sub", check=False)
            assert result.returncode == 1 and expected_text in result.stderr


def test_the_token_file_is_named_in_the_ad(start_pool):
    pool = start_pool()
    for commands in (
        "scitokens_file = a",
        "use_scitokens = auto",
        "use_scitokens = false\nscitokens_file = a",
    ):
        write_description("executable = /bin/true", "hold = true", commands)
        pool.run_shell("BEARER_TOKEN_FILE=/b condor_submit job.sub")
    assert pool.run_shell("condor_q -af ScitokensFile").stdout == f"{os.getcwd()}/a\n/b\nundefined\n"


@pytest.mark.parametrize("version", [b"\0", b"\2"])
def test_a_delegated_proxy_is_issued_by_the_original(tmp_path, version):
    expiration_time = write_proxy(path := tmp_path / "proxy")
    key = ec.generate_private_key(ec.SECP256R1())
    request = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(key, hashes.SHA256())
    data = request.public_bytes(serialization.Encoding.DER).replace(b"\2\1\0", b"\2\1" + version, 1)
    chain = X509Proxy(path).sign_request(data, expiration_time - 5)
    issuer = x509.load_pem_x509_certificate(path.read_bytes())
    proxy = x509.load_der_x509_certificate(
        chain.removesuffix(issuer.public_bytes(serialization.Encoding.DER))
    )
    proxy.verify_directly_issued_by(issuer)
    assert proxy.public_key() == key.public_key()
    assert proxy.not_valid_after_utc.timestamp() == expiration_time - 5


def test_a_job_is_held_until_its_token_is_stored(start_pool):
    pool = start_pool()
    script = "cd $_CONDOR_CREDS; stat -c '%a %n' *; cat *"
    write_description(f"shell = {script}", "use_oauth_services = box", "box_oauth_permissions_read =")
    pool.run_shell("echo unused | condor_store_cred add-oauth -s other -i -; condor_submit job.sub")
    reason = wait_until(lambda: pool.run_shell("condor_q -hold -af HoldReasonCode HoldReason").stdout)
    assert reason.startswith("4 ") and "add-oauth -s box -H read" in reason
    pool.run_shell("echo secret | condor_store_cred add-oauth -s box -H read -i -")
    pool.run_shell("condor_release 1; condor_wait -wait 50 log")
    assert Path("out").read_text() == "600 box_read.use\nsecret\n"
    assert "box_read.use" in pool.run_shell("condor_store_cred query-oauth").stdout
    script = "condor_store_cred delete-oauth; condor_store_cred query-oauth"
    assert pool.run_shell(script, check=False).stdout.endswith("No credential is stored.\n")
    assert "not the name" in pool.run_shell("condor_store_cred add-oauth -s ../a -i out", check=False).stderr


def test_the_bindings_store_a_token(start_pool):
    pytest.importorskip("htcondor2")
    pool = start_pool()
    Path("store.py").write_text(
        "import htcondor2\n"
        "htcondor2.Credd().add_user_service_cred(htcondor2.CredType.OAuth, b'secret', 'box')\n"
    )
    write_description("shell = cat $_CONDOR_CREDS/box.use", "use_oauth_services = box")
    pool.run_shell(f"{sys.executable} store.py && condor_submit job.sub && condor_wait -wait 50 log")
    assert Path("out").read_text() == "secret"


def test_a_simulated_job_needs_no_token(start_pool):
    pool = start_pool("PYSCHEDD_EXECUTOR=simulated")
    write_proxy("proxy")
    commands = ("use_oauth_services = box", "x509userproxy = proxy", "want_io_proxy = true")
    write_description("executable = /bin/false", *commands)
    pool.run_shell("condor_submit job.sub && condor_wait -wait 50 log")
    assert pool.run_shell("condor_history -af ExitCode OAuthServicesNeeded").stdout == "0 box\n"
