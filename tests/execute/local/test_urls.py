"""URL transfers on local slots, against servers on loopback."""

import datetime
import ipaddress
import os
import socket
import ssl
import sys

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.real_pool import RELEASE_DIRECTORY
from harness.web_server import run_web_server
from pyschedd.execute.interface import EndReason
from pyschedd.transfer import http_plugin

TRANSFER = {"ShouldTransferFiles": "YES", "TransferExecutable": False}
MULTIFILE_PLUGIN = f"""#!{sys.executable}
import re, sys
if sys.argv[1] == "-classad":
    sys.exit(print('SupportedMethods = "echo"\\nMultipleFileSupport = true'))
with open(sys.argv[4], "w") as results:
    for path, url in re.findall('LocalFileName = "(.*?)"; Url = "(.*?)"', open(sys.argv[2]).read()):
        open(path, "w").write(url)
        is_good = "bad" not in url
        results.write(f'[TransferUrl = "{{url}}"; TransferSuccess = {{is_good}}; TransferError = "no"]')
"""
SINGLE_FILE_PLUGIN = """#!/bin/sh
case $1 in
  -classad) echo 'SupportedMethods = "echo"';;
  *slow) sleep 99;;
  *bad) echo no; exit 1;;
  *) printf %s "$1" >"$2";;
esac
"""


@pytest.fixture
def server():
    with run_web_server() as server:
        server.files["/data"] = b"payload"
        yield server


def build_redirect(url):
    return f"HTTP/1.0 307 Moved\r\nLocation: {url}\r\n\r\n".encode()


def get_hold(end):
    return end.attributes["HoldReasonCode"], end.attributes["HoldReasonSubCode"]


async def test_inputs_are_downloaded_and_counted(harness, server):
    server.files["/in"] = b"stdin "
    end = await harness.run_job(
        "cat - data",
        In=f"{server.url}/in",
        TransferInput=f"{server.url.replace('http', 'dav')}/data?version=1/2",
        TransferInputStats=b"[ HTTPSizeBytesTotal = 100 ]",
        **TRANSFER | {"ShouldTransferFiles": "IF_NEEDED"},
    )
    assert (harness.read_file("out"), harness.list_files()) == ("stdin payload", {"out", "err"})
    for field in (b"DAVFilesCountLastRun = 1", b"HTTPSizeBytesLastRun = 6", b"HTTPSizeBytesTotal = 106"):
        assert field in end.attributes["TransferInputStats"]


async def test_a_failure_names_the_url_without_its_secrets(harness, server):
    url = f"{server.url.replace('//', '//me:secret@')}/absent?token=secret"
    end = await harness.run_job("true", TransferInput=f"{server.url}/data, {url}", **TRANSFER)
    assert get_hold(end) == (13, 256)
    assert end.attributes["HoldReason"].endswith(f"404 Not Found ( URL file = {server.url}/absent?... )")
    assert server.requests == [("/data", None), ("/absent?token=secret", "Basic bWU6c2VjcmV0")]


async def test_server_errors_and_truncated_bodies_are_retried(harness, server):
    truncated = b"HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\nan incomplete body"
    server.scripted_responses["/data"] = [b"HTTP/1.0 503 Busy\r\n\r\n", truncated]
    await harness.run_job("cat data", TransferInput=f"{server.url}/data", **TRANSFER)
    assert harness.read_file("out") == "payload"


async def test_a_token_does_not_follow_a_redirect_to_another_origin(harness, server):
    harness.write_file("site.use", '{"access_token": "abc"}')
    with run_web_server() as front:
        front.scripted_responses["/link"] = [build_redirect(f"{server.url}/data")]
        environment = f"_CONDOR_CREDS={harness.work_directory}"
        await harness.run_job(
            "cat link", TransferInput=f"site+{front.url}/link", Environment=environment, **TRANSFER
        )
    assert harness.read_file("out") == "payload"
    assert front.requests + server.requests == [("/link", "Bearer abc"), ("/data", None)]


async def test_a_redirect_loop_holds_the_job(harness, server):
    server.scripted_responses["/data"] = [build_redirect("/data")] * 20
    end = await harness.run_job("true", TransferInput=f"{server.url}/data", **TRANSFER)
    assert "more than 10 times" in end.attributes["HoldReason"]


def write_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, margin = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - margin, now + margin)
    certificate = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    key_text = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + key_text)


async def test_https_needs_a_trusted_certificate_and_is_not_downgraded(harness, server):
    write_certificate(certificate_path := harness.root / "server.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path)
    trusting = TRANSFER | {"Environment": f"SSL_CERT_FILE={certificate_path}"}
    with run_web_server(context) as secure:
        secure.files["/data"], url = b"private", f"{secure.url}/data"
        end = await harness.run_job("true", TransferInput=url, **TRANSFER)
        assert "CERTIFICATE_VERIFY_FAILED" in end.attributes["HoldReason"]
        await harness.run_job("cat data", TransferInput=url, **trusting)
        assert harness.read_file("out") == "private"
        secure.scripted_responses["/data"] = [build_redirect(f"{server.url}/data")]
        end = await harness.run_job("true", TransferInput=url, **trusting)
        assert "redirects from https to http" in end.attributes["HoldReason"]


async def test_remaps_and_streams_are_uploaded(harness, server):
    remaps = f"a = {server.url}/new/b?key=1; tree = {server.url}/trees"
    script = "mkdir tree; echo 1 >a; echo 2 >'tree/x #y'; echo 3 >local; echo 4"
    end = await harness.run_job(
        script,
        Out=f"{server.url}/out",
        TransferOutput="a, tree, local",
        TransferOutputRemaps=remaps,
        **TRANSFER,
    )
    assert server.files == {"/data": b"payload", "/new/b": b"1\n", "/trees/x #y": b"2\n", "/out": b"4\n"}
    assert harness.list_files() == {"local", "err"}
    assert b"HTTPFilesCountTotal = 3" in end.attributes["TransferOutputStats"]


async def test_output_destination_takes_all_but_the_streams(harness, server):
    await harness.run_job("echo 1 >a; echo 2", OutputDestination=f"{server.url}/x/y/", **TRANSFER)
    assert server.files == {"/data": b"payload", "/x/y/a": b"1\n"}
    assert harness.list_files() == {"out", "err"}


async def test_a_failed_upload_holds_the_job_after_the_local_outputs(harness, server):
    server.scripted_responses["/a"] = [b"HTTP/1.0 403 Forbidden\r\n\r\n"]
    end = await harness.run_job("touch a b", TransferOutputRemaps=f"a={server.url}/a", **TRANSFER)
    assert (get_hold(end), harness.list_files()) == ((12, 256), {"b", "out", "err"})


async def test_protected_urls_are_transferred_as_inputs(harness, server):
    harness.load_config(f"FILE_TRANSFER_STATS_LOG = {harness.root}/transfers")
    queues = {
        "TransferQueueInputList": b"{ TransferInputFrom_A }",
        "TransferInputFrom_A": f"{server.url}/data?hush",
    }
    end = await harness.run_job("cat data", TransferInput="", **queues, **TRANSFER)
    assert harness.read_file("out") == "payload"
    assert b"/data?..." in end.attributes["InputPluginResultList"]
    assert f'TransferUrl = "{server.url}/data?..."\n' in (harness.root / "transfers").read_text()


def test_a_stalled_download_is_retried_once(monkeypatch, tmp_path):
    monkeypatch.setattr(http_plugin, "_DOWNLOAD_TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/data"
        result = http_plugin._transfer_file(
            http_plugin.HttpClient(), url, f"{tmp_path}/data", is_upload=False
        )
        assert "lack of progress" in result["TransferError"]
        listener.setblocking(False)
        for _ in range(2):
            listener.accept()[0].close()
        with pytest.raises(BlockingIOError):
            listener.accept()


async def test_a_missing_upload_does_not_prevent_the_others(harness, server):
    end = await harness.run_job("touch b", TransferOutput="a,b", OutputDestination=server.url, **TRANSFER)
    assert (get_hold(end), "/b" in server.files) == ((12, 256), True)
    assert "No such file" in end.attributes["HoldReason"]


async def test_common_files_are_transferred_as_inputs(harness, server):
    catalog = {"_x_common_input_catalogs": "Image", "_x_catalog_image": f"{server.url}/data"}
    await harness.run_job("cat data", TransferInput="", **catalog, **TRANSFER)
    assert harness.read_file("out") == "payload"


@pytest.mark.parametrize("scheme", ["http", "file"])
async def test_a_checkpoint_is_restored_from_its_destination(harness, server, scheme):
    destination = server.url if scheme == "http" else f"file://{harness.root}/store"
    attributes = TRANSFER | {
        "SuccessCheckpointExitCode": 85,
        "TransferCheckpoint": "state",
        "GlobalJobId": "h#1.0#7",
    }
    attributes |= {"CheckpointDestination": destination, "TransferOutput": ""}
    await harness.run_job("[ -e state ] || { mkdir state; echo 1 >state/step; exit 85; }", **attributes)
    assert [path.name for path in harness.root.glob("spool/sandboxes/*/1.0/*")] == [
        "_condor_checkpoint_MANIFEST.0000"
    ]
    await harness.run_job("cat state/step", **attributes)
    assert harness.read_file("out") == "1\n"
    server.files["/h_1.0_7/0000/state/step"] = b"corrupt"
    if scheme == "file":
        (harness.root / "store/h_1.0_7/0000/state/step").write_text("corrupt")
    end = await harness.run_job("true", **attributes)
    assert "SHA-256 differs" in end.attributes["HoldReason"]


@pytest.mark.parametrize(
    ("program", "is_from_job"),
    [(MULTIFILE_PLUGIN, True), (MULTIFILE_PLUGIN, False), (SINGLE_FILE_PLUGIN, False)],
    ids=["job", "multifile", "single file"],
)
async def test_plugins(harness, program, is_from_job):
    path = harness.write_file("plugin", program, 0o644 if is_from_job else 0o755)
    harness.load_config("" if is_from_job else f"FILETRANSFER_PLUGINS = /absent, {path}")
    attributes = TRANSFER | ({"TransferPlugins": "other,ECHO = plugin"} if is_from_job else {})
    await harness.run_job("cat a b", TransferInput="echo://a, echo://b", **attributes)
    assert (harness.read_file("out"), harness.list_files()) == ("echo://aecho://b", {"plugin", "out", "err"})
    end = await harness.run_job("true", TransferInput="echo://a, echo://bad", **attributes)
    assert end.attributes["HoldReason"].endswith("no ( URL file = echo://bad )")
    assert b"ExitBySignal = false" in end.attributes["InputPluginInvocations"]
    assert (b'TransferError = "no"' in end.attributes.get("InputPluginResultList", b"")) == (
        program == MULTIFILE_PLUGIN
    )


async def test_a_slow_plugin_is_ended_by_its_timeout_or_a_stop(harness):
    configuration = f"FILETRANSFER_PLUGINS = {harness.write_file('plugin', SINGLE_FILE_PLUGIN, 0o755)}"
    harness.load_config(configuration)
    run = harness.start_job("true", TransferInput="echo://slow", **TRANSFER)
    await harness.wait_until(lambda: list(harness.root.glob("execute/*/scratch/.machine.ad")))
    harness.executor.stop_run(run, "SIGTERM", 99)
    assert (await harness.wait_for_end(run)).reason is EndReason.STOPPED
    harness.load_config(f"{configuration}\nMAX_FILE_TRANSFER_PLUGIN_LIFETIME = 1")
    assert get_hold(await harness.run_job("true", TransferInput="echo://slow", **TRANSFER)) == (13, 62)


@pytest.mark.parametrize(
    "knob", ["ENABLE_URL_TRANSFERS = false", "STARTER_DISABLE_USER_SUPPLIED_TRANSFER_PLUGINS = true"]
)
async def test_knobs_forbid_plugins(harness, knob):
    harness.load_config(knob)
    harness.write_file("plugin", MULTIFILE_PLUGIN)
    end = await harness.run_job("true", TransferInput="echo://a", TransferPlugins="echo=plugin", **TRANSFER)
    assert knob.split()[0] in end.attributes["HoldReason"]


@pytest.mark.real_pool
@pytest.mark.skipif(not RELEASE_DIRECTORY, reason="needs HTCondor: make test-pool")
async def test_htcondors_own_plugins(harness, server):
    plugins = [f"{RELEASE_DIRECTORY}/libexec/condor/{name}_plugin" for name in ("curl", "data")]
    harness.load_config(f"FILETRANSFER_PLUGINS = {', '.join(plugins)}")
    assert all(map(os.path.exists, plugins))
    attributes = {"TransferInput": f"{server.url}/data", "TransferOutputRemaps": f"copy={server.url}/copy"}
    await harness.run_job("cp data copy", **TRANSFER | attributes)
    assert server.files["/copy"] == b"payload"
    end = await harness.run_job("true", TransferInput=f"{server.url}/absent", **TRANSFER)
    assert get_hold(end) == (13, 256)
    assert "The requested URL returned error: 404" in end.attributes["HoldReason"]


@pytest.mark.parametrize("scheme", ["file", "http"])
async def test_a_missing_output_for_a_url_is_reported_as_by_curl_plugin(harness, server, scheme):
    url = f"{server.url}/result" if scheme == "http" else f"file://{harness.work_directory}/result"
    end = await harness.run_job(
        "true", TransferOutput="absent", TransferOutputRemaps=f"absent={url}", **TRANSFER
    )
    assert end.attributes["HoldReasonCode"] == 12
    assert "could not open local file" in end.attributes["HoldReason"]
    assert "/absent, error 2 (No such file or directory)" in end.attributes["HoldReason"]


def test_a_verbose_starter_logs_its_program_and_plugins(start_pool, server, tmp_path):
    pool = start_pool("STARTER_DEBUG = D_PID D_FULLDEBUG", f"STARTER_LOG = {tmp_path}/starter")
    (tmp_path / "x.sub").write_text(
        f"executable = /bin/true\nlog = log\ntransfer_input_files = {server.url}/data\nqueue\n"
    )
    pool.run_shell("condor_submit x.sub && condor_wait -wait 40 log")
    messages = [line.split(" ", 2)[2] for line in (tmp_path / "starter.slot1_1").read_text().splitlines()]
    expected = [
        "FILETRANSFER: invoking:",
        "FILETRANSFER: the plug-in returned 0",
        "Started",
        "The program ended",
    ]
    assert all(text.startswith(f"(1.0) {start}") for text, start in zip(messages, expected, strict=True))
