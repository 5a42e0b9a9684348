"""Chirp in jobs on local slots."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import chirp_jobs
from harness.polling import wait_until
from pyschedd_protocol import chirp


def submit_script(pool, script, *commands):
    Path("program").write_text(f"#!/bin/sh\nPATH=$_CONDOR_BIN:/usr/bin:/bin\nexec 2>&1\n{script}\n")
    Path("program").chmod(0o755)
    defaults = ["executable = program", f"log = {os.getcwd()}/log", f"output = {os.getcwd()}/out"]
    pool.client.submit("\n".join([*defaults, "should_transfer_files = yes", *commands, "queue"]))


def wait_for_output(pool):
    pool.run_shell("condor_wait -wait 50 log")
    return Path("out").read_text()


@settings(derandomize=True, max_examples=50)
@given(st.text(min_size=1), st.text("\\ \n\ta", min_size=1))
def test_a_request_survives_encoding(name, text):
    line = chirp.encode_request("set_job_attr", name, text)
    assert chirp.is_line_complete(line)
    assert chirp.decode_request(line) == ("set_job_attr", [name, text])


def test_htchirp(start_pool):
    pytest.importorskip("htcondor2")
    pool = start_pool("PROTECTED_JOB_ATTRS=Quota")
    chirp_jobs.create_htchirp_directory()
    submit_script(pool, chirp_jobs.HTCHIRP_SCRIPT, *chirp_jobs.HTCHIRP_COMMANDS)
    assert wait_for_output(pool) == ""
    assert pool.run_shell("condor_history -af ExitCode Stage ChirpStep").stdout == "0 first half 3\n"
    assert Path("work/large copy").stat().st_size == 5 << 20


def test_condor_chirp(start_pool):
    pool = start_pool()
    Path("input").write_text("abc\n")
    script = """\
        condor_chirp fetch input - | condor_chirp put -mode wac - copy
        $_CONDOR_BIN/../libexec/condor_chirp read -offset 1 copy 2
        condor_chirp stat copy | grep ^size
        condor_chirp set_job_attr Progress '1 + 1' && condor_chirp get_job_attr Progress
        condor_chirp set_job_attr_delayed Progress 3; echo $?"""
    submit_script(pool, script, "want_io_proxy = true")
    assert wait_for_output(pool).splitlines() == [
        *("bc", "size: 4", "1 + 1"),
        *("Error: set_job_attr_delayed Progress 3: Permission denied (errno 13)", "255"),
    ]
    assert not Path(chirp.CONFIG_FILE).exists()


def test_a_file_copied_onto_itself_is_kept(start_pool):
    pool = start_pool()
    script = "echo data >file; condor_chirp put file file; condor_chirp fetch file file; cat file"
    submit_script(pool, script, "want_io_proxy = true", "should_transfer_files = no")
    assert wait_for_output(pool) == "data\n"


def test_a_job_cannot_change_its_paths_indirectly(start_pool):
    pool = start_pool()
    names = ["TransformOnEvict", "transformbody_a", "SUBMIT_Iwd", "ManifestDir", "ContainerImageFullPath"]
    names += ["GlobalJobId"]  # It names the directory of the job's uploaded checkpoints.
    script = f"for name in {' '.join(names)}; do condor_chirp set_job_attr $name 1; done"
    submit_script(pool, script, "want_io_proxy = true")
    assert wait_for_output(pool).count("Permission denied") == len(names)


def test_log_text_cannot_add_events(start_pool):
    htcondor = pytest.importorskip("htcondor2")
    pool = start_pool()
    text = "50% {0}\n...\n005 (001.000.000) 2027-01-01 00:00:00 Job terminated."
    submit_script(pool, f"condor_chirp ulog '{text}'", "+WantRemoteUpdates = true")
    assert wait_for_output(pool) == ""
    events = list(htcondor.JobEventLog("log").events(0))
    assert [event["Info"] for event in events if event.type == 8] == [text.replace("\n", "|")]
    assert [event.type for event in events].count(5) == 1


@pytest.mark.parametrize(
    ("knob", "command", "expected_text"),
    [
        ("ENABLE_CHIRP_IO=false", "want_io_proxy = true", "Permission denied"),
        ("LIMIT_DIRECTORY_ACCESS=out, program", "want_io_proxy = true", "Permission denied"),
        ("ENABLE_CHIRP=true", "+WantRemoteUpdates = true", "Permission denied"),
        ("ENABLE_CHIRP=true", "want_io_proxy = false", "only in a vanilla job with want_io_proxy"),
    ],
)
def test_file_commands_need_permission(start_pool, knob, command, expected_text):
    pool = start_pool(knob)
    submit_script(pool, f"{pool.directory.bin_directory}/condor_chirp stat log", command)
    assert expected_text in wait_for_output(pool)


def test_requests_outlast_a_restart(start_pool):
    pool = start_pool()
    script = f"""\
        count=0
        until [ -e {os.getcwd()}/done ]; do condor_chirp set_job_attr Count $((count += 1)); done"""
    submit_script(pool, script, "want_io_proxy = true")
    wait_until(lambda: pool.run_shell("condor_q -af Count").stdout.strip().isdecimal())
    pool.run_shell("condor_restart")
    first_count = int(wait_until(lambda: pool.run_shell("condor_q -af Count", check=False).stdout))
    wait_until(lambda: int(pool.run_shell("condor_q -af Count", check=False).stdout or 0) > first_count + 2)
    Path("done").touch()
    assert wait_for_output(pool) == ""
