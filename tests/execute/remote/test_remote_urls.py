"""URL transfers by a real starter, against a server on loopback."""

from pathlib import Path

import pytest

from harness.real_pool import RELEASE_DIRECTORY
from harness.web_server import run_web_server


@pytest.fixture(scope="module")
def pool(real_pool):
    plugin_knob = f"FILETRANSFER_PLUGINS={RELEASE_DIRECTORY}/libexec/condor/curl_plugin"
    with real_pool("ENABLE_URL_TRANSFERS=true", plugin_knob) as pool:
        yield pool


@pytest.fixture
def server():
    with run_web_server() as server:
        server.files["/data"] = b"payload"
        server.collections.add("*")
        yield server


def wait_for_hold(access_point):
    query = "condor_q -constraint 'JobStatus == 5' -af HoldReasonCode HoldReason"
    access_point.wait_until(lambda: access_point.run_shell(query))
    return access_point.run_shell(query)


def test_inputs_remaps_and_streams(pool, join_pool, server):
    access_point = join_pool(pool)
    access_point.submit_script(
        "cp data a; cp data b; cp data c; echo text >&2",
        f"transfer_input_files = {server.url}/data?key=1",
        f'transfer_output_remaps = "a={server.url}/a?key=2; b=local; c={server.url}/c"',
        f"error = {server.url}/err",
    )
    counters = "TransferInputStats.HTTPSizeBytesLastRun TransferOutputStats.HTTPFilesCountTotal"
    assert access_point.wait_for_history(counters) == ["7 3"]
    assert server.files == {"/data": b"payload", "/a": b"payload", "/c": b"payload", "/err": b"text\n"}
    assert Path("local").read_text() == "payload"


def test_output_destination(pool, join_pool, server):
    access_point = join_pool(pool)
    access_point.submit_script(
        "echo 1 >a; echo 2; echo 3 >&2",
        f"output_destination = {server.url}/results",
        f"error = {server.url}/err",
    )
    assert access_point.wait_for_history("ExitCode") == ["0"]
    assert (server.files["/results/a"], server.files["/err"]) == (b"1\n", b"3\n")
    assert Path("out").read_text() == "2\n"


@pytest.mark.parametrize(
    ("command", "expected_code"),
    [("transfer_input_files = {}", "13"), ('transfer_output_remaps = "a={}"', "12")],
)
def test_a_failure_names_the_url_without_its_secrets(pool, join_pool, server, command, expected_code):
    server.scripted_responses["/denied"] = [b"HTTP/1.0 403 Forbidden\r\n\r\n"] * 9
    access_point = join_pool(pool)
    access_point.submit_script(
        "echo 1 >a", command.format(f"{server.url.replace('//', '//me:secret@')}/denied?secret")
    )
    hold = wait_for_hold(access_point)
    assert (hold[:2], f"{server.url}/denied" in hold, "secret" in hold) == (expected_code, True, False)


def test_a_checkpoint_is_restored_from_its_destination(pool, join_pool, server):
    access_point = join_pool(pool, "PYSCHEDD_JOB_SPOOL_INTERVAL=0.2")
    access_point.submit_script(
        "[ -e state ] || { mkdir state; echo $$ >state/pid; exit 85; }; cat state/pid; exit 3",
        *("checkpoint_exit_code = 85", "transfer_checkpoint_files = state", "preserve_relative_paths = true"),
        *(f"checkpoint_destination = {server.url}", "on_exit_remove = NumJobStarts > 1"),
        "leave_in_queue = JobStatus == 4",
    )
    query = "condor_wait -wait 80 log >/dev/null; condor_q -af ExitCode NumJobStarts"
    assert access_point.run_shell(query) == "3 2\n"
    (path,) = [path for path in server.files if path.endswith("/state/pid")]
    assert path.endswith("/0000/state/pid")
    assert Path("out").read_bytes().endswith(server.files[path])
    assert [target for target, _ in server.requests].count(path) == 2
    access_point.run_shell("condor_rm 1")
    access_point.wait_until(lambda: list(server.files) == ["/data"])


def test_a_job_goes_on_after_a_failed_checkpoint_upload(pool, join_pool, server):
    access_point = join_pool(pool, "PYSCHEDD_JOB_SPOOL_INTERVAL=0.2")
    access_point.submit_script(
        "printf x >>a; touch b; [ $(wc -c <a) -gt 2 ] || exit 85",
        *("checkpoint_exit_code = 85", "transfer_checkpoint_files = a, b", "hold = true"),
        *(f"checkpoint_destination = {server.url}", "leave_in_queue = JobStatus == 4"),
    )
    base = "/" + access_point.run_shell("condor_q -af GlobalJobId").strip().replace("#", "_")
    server.scripted_responses[f"{base}/0000/b"] = [b"HTTP/1.0 403 Forbidden\r\n\r\n"]
    query = "condor_q -af JobStatus NumJobStarts CheckpointNumber NumCheckpointFailures"
    assert (
        access_point.run_shell(f"condor_release 1 >&2; condor_wait -wait 80 log >&2; {query}") == "4 1 1 1\n"
    )
    assert "403" in access_point.run_shell("condor_q -af LastCheckpointFailureReason")
    access_point.wait_until(lambda: not any("/0000/" in path for path in server.files))
    assert server.files[f"{base}/0001/a"] == b"xx"


def test_a_spooled_executable_and_common_files_are_sent(pool, join_pool, server):
    access_point = join_pool(pool)
    catalog = '+_x_common_input_catalogs = "a"', f'+_x_catalog_a = "{server.url}/data"'
    access_point.submit_script("cat data", "copy_to_spool = true", "hold = true", *catalog)
    access_point.run_shell("rm program; condor_release 1")
    assert access_point.wait_for_history("ExitCode") == ["0"]
    assert Path("out").read_text() == "payload"
