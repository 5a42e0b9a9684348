"""Submit commands that change how a real job runs on a local slot."""

import os
import sys
from pathlib import Path

import pytest

from pyschedd.testing import Pool


@pytest.fixture(scope="module")
def pool():
    with Pool() as pool:
        yield pool


def run_script(pool, script, **commands):
    Path("job.sh").write_text(f"#!/bin/sh\n{script}\n")
    Path("job.sh").chmod(0o755)
    description = {"executable": "job.sh", "output": "out", "log": "log", "should_transfer_files": "YES"}
    return pool.wait_for(pool.submit(description | commands), "completed")[0]


def test_a_job_over_its_memory_is_retried_with_more(pool):
    script = f"{sys.executable} -c 'import time; data = b\"x\" * (150 << 20); time.sleep(60)' &\n"
    script += "grep -q '^Memory = 128$' $_CONDOR_MACHINE_AD && wait; true"
    ad = run_script(pool, script, request_memory=100, retry_request_memory=400)
    assert (ad["RequestMemory"], ad["NumJobStarts"]) == (400, 2)


def test_stack_size_and_remote_initialdir(pool):
    os.mkdir("elsewhere")
    run_script(pool, "ulimit -s; pwd", stack_size=1 << 20, remote_initialdir=os.path.abspath("elsewhere"))
    assert Path("out").read_text().split() == ["1024", os.path.abspath("elsewhere")]


def test_the_manifest_lists_files_and_environment(pool):
    run_script(pool, "touch result", manifest_dir="record", environment="COLOR=green")
    assert Path("record/environment").stat().st_mode & 0o077 == 0
    assert "result" not in Path("record/in").read_text().split()
    assert "result" in Path("record/out").read_text().split()
    assert "COLOR=green" in Path("record/environment").read_text().split()


def test_the_execute_event_has_the_listed_slot_attributes(pool):
    run_script(pool, "true", ulog_execute_attrs="OpSys, Missing, cpus")
    text = Path("log").read_text()
    assert '\tOpSys = "LINUX"\n' in text
    assert "Missing" not in text
    assert text.lower().count("\tcpus = ") == 1


def test_a_dataflow_job_does_not_run(pool):
    Path("result").touch()
    os.utime("result", (2**32, 2**32))
    ad = run_script(pool, "exit 1", skip_if_dataflow=True, transfer_output_files="result")
    assert (ad["DataflowJobSkipped"], ad["ExitCode"], ad["NumJobStarts"]) == (True, 0, 0)
