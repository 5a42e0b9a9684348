"""Submit commands that change when or how a job runs, on a real startd."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def pool(real_pool):
    policy = ("PREEMPT=TARGET.RequestMemory==100", "WANT_HOLD=$(PREEMPT)", "WANT_HOLD_SUBCODE=102")
    with real_pool(*policy, "WANT_SUSPEND=false", "POLLING_INTERVAL=1") as pool:
        yield pool


def test_a_job_that_the_startd_holds_for_memory_is_retried(pool, join_pool):
    access_point = join_pool(pool)
    script = "grep -q '^RequestMemory = 100$' $_CONDOR_JOB_AD && sleep 60; true"
    access_point.submit_script(script, "request_memory = 100", "retry_request_memory = 200")
    assert access_point.wait_for_history("RequestMemory") == ["200"]


def test_starter_options_and_execute_attributes(pool, join_pool):
    access_point = join_pool(pool)
    commands = ("stack_size = 1048576", "manifest_dir = record", "transfer_output_files = result")
    access_point.submit_script("ulimit -s >result", *commands, "ulog_execute_attrs = OpSys")
    assert access_point.wait_for_history("ExitCode") == ["0"]
    assert Path("result").read_text() == "1024\n"
    assert "result" in Path("record/out").read_text()
    assert '\tOpSys = "LINUX"\n' in Path("log").read_text()


def test_a_dataflow_job_does_not_run(pool, join_pool):
    access_point = join_pool(pool)
    Path("result").touch()
    os.utime("result", (2**32, 2**32))
    access_point.submit_script("exit 1", "skip_if_dataflow = true", "transfer_output_files = result")
    assert access_point.wait_for_history("DataflowJobSkipped") == ["true"]
