"""condor_submit -spool and condor_transfer_data. A recorded conformance case covers the normal path."""

import os
import stat
from pathlib import Path

import pytest

from pyschedd import RefusedError
from pyschedd_protocol.ad_frame import Frame
from pyschedd_protocol.batch import Batch

FILE_MODE = stat.S_IFREG | 0o644


@pytest.fixture
def pool(start_pool):
    return start_pool()


@pytest.mark.parametrize("transfers", ["YES", "IF_NEEDED"])
def test_large_empty_and_nested_files_round_trip(pool, transfers):
    big = os.urandom(3 << 18)
    os.makedirs("in/deep")
    Path("in/deep/big").write_bytes(big)
    Path("in/empty").touch()
    Path("work").write_text(
        "#!/bin/sh\nmkdir -p made/bare; cat in/deep/big in/empty >made/big; echo a; echo b >&2"
    )
    Path("job.sub").write_text(
        f"executable = work\nshould_transfer_files = {transfers}\npreserve_relative_paths = true\n"
        "transfer_input_files = in/deep, in/empty\ntransfer_output_files = made\n"
        "output = logs/a=b;c\nerror = logs/a=b;c\nqueue"
    )
    pool.run_shell("condor_submit -spool job.sub && rm -r in work")
    assert pool.client.wait(1, until="JobStatus >= 4", timeout=30)
    assert os.listdir() == ["job.sub"]
    pool.run_shell("condor_transfer_data 1")
    assert sorted(os.listdir()) == ["job.sub", "logs", "made"]
    assert Path("made/big").read_bytes() == big
    assert os.listdir("made/bare") == []
    assert Path("logs/a=b;c").read_text() == "a\nb\n"


def test_job_leaves_the_queue_after_its_output_is_fetched(pool):
    pool.run_shell(
        "condor_submit -spool executable=/bin/true 'leave_in_queue=StageOutFinish is undefined' -queue 1"
    )
    assert pool.client.wait(1, until="JobStatus == 4", timeout=30)
    assert len(pool.client.query()) == 1
    pool.run_shell("condor_transfer_data -all")
    assert pool.client.query() == []


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("transfer_input_files=absent", "absent: (errno 2)"),
        ("transfer_input_files=absent/", "Failed to expand 'absent/'"),
        ("max_idle=1", "max_idle and -factory are not supported with"),
        ("output_directory=out", "output_directory is not supported with"),
    ],
)
def test_unspoolable_submission_queues_nothing(pool, command, cause):
    process = pool.run_shell(f"condor_submit -spool executable=/bin/true {command} -queue 1", check=False)
    assert (process.returncode, cause in process.stderr) == (1, True), process.stderr
    assert pool.client.query() == pool.client.history() == []


def test_a_file_that_cannot_be_read_removes_the_jobs(pool):
    os.mkfifo("pipe")
    process = pool.run_shell("condor_submit -spool executable=/bin/true input=pipe -queue 1", check=False)
    assert (process.returncode, "it is not a regular file" in process.stderr) == (1, True)
    assert [job["RemoveReason"] for job in pool.client.history()] == ["Staging of job files failed"]


@pytest.mark.parametrize(
    ("piece", "cause"),
    [
        (["1.0", "../escaped", FILE_MODE, 0, b"x", True], "is outside the job's directory"),
        (["2.0", "name", FILE_MODE, 0, b"x", True], "no job 2.0 that waits"),
        (["1.0", "name", FILE_MODE, -1, b"x", True], "a piece must be"),
        (None, None),
    ],
)
def test_invalid_chunk_or_disconnect_removes_the_jobs(pool, piece, cause):
    client, spooling_ad = pool.client, {"JobStatus": 5, "HoldReasonCode": 16, "Iwd": "/"}
    client.submit_batches(client.new_cluster(), [Batch(Frame(1, spooling_ad, {}), {}, [])])
    client.request("spool", jobs={"ids": ["1"]})
    if piece:
        with pytest.raises(RefusedError, match=cause):
            client.request("put", pieces=[piece])
    client.close()
    assert client.wait(1, timeout=30)
    (job,) = client.history(attributes=["JobStatus", "Iwd"])
    assert job["JobStatus"] == 3
    assert os.listdir(os.path.dirname(job["Iwd"])) == ["1.0"]
