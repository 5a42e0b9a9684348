"""Streams of short jobs on a real pool, which prefetches their runs."""

import re
from itertools import accumulate
from pathlib import Path

from harness.polling import wait_until

DESCRIPTION = """
executable = /bin/sh
arguments = "-c 'echo $(Process) $TAG >> ran'"
environment = TAG=old
log = jobs.log
queue {count}
"""


def submit_jobs(pool, count):
    Path("job.sub").write_text(DESCRIPTION.format(count=count))
    pool.run_shell(": > ran; condor_submit job.sub")


def read_runs():
    return [(int(proc), tag) for proc, tag in map(str.split, Path("ran").read_text().splitlines())]


def read_events():
    return [
        (int(event), int(proc))
        for event, proc in re.findall(r"^(\d+) \(\d+\.(\d+)", Path("jobs.log").read_text(), re.MULTILINE)
    ]


def test_each_job_runs_once_and_the_log_never_exceeds_the_slots(start_pool):
    pool = start_pool()
    submit_jobs(pool, 150)
    pool.run_shell("condor_wait jobs.log")
    assert sorted(read_runs()) == [(proc, "old") for proc in range(150)]
    events = [(event, proc) for event, proc in read_events() if event != 6]  # Load may add size updates.
    assert max(accumulate({1: 1, 5: -1}.get(event, 0) for event, _ in events)) <= 4
    assert all([event for event, other in events if other == proc] == [0, 1, 5] for proc in range(150))
    history = pool.run_shell("condor_history -af NumJobStarts JobRunCount LastRemoteHost").stdout
    assert {line.partition("@")[0] for line in history.splitlines()} <= {
        f"1 1 slot1_{n}" for n in range(1, 5)
    }


def test_edit_and_hold_reach_every_job_that_they_report_as_idle(start_pool):
    pool = start_pool()
    submit_jobs(pool, 5000)
    wait_until(lambda: len(read_runs()) > 60)
    pool.run_shell("""condor_qedit -constraint 'JobStatus == 1' Environment '"TAG=new"'""")
    run_count = len(read_runs())
    wait_until(lambda: len(read_runs()) > run_count + 60)
    pool.run_shell("condor_hold -constraint 'JobStatus == 1'")
    wait_until(lambda: not pool.run_shell("condor_q -run -af ProcId").stdout)
    held = set(map(int, pool.run_shell("condor_q -hold -af ProcId").stdout.split()))
    history = pool.run_shell("condor_history -af ProcId Environment").stdout.replace("TAG=", "")
    assert sorted(read_runs()) == sorted(
        (int(proc), tag) for proc, tag in map(str.split, history.splitlines())
    )
    assert held == set(range(5000)) - {proc for proc, _ in read_runs()}


def test_no_job_starts_after_the_reply_to_a_drain_reconfig_or_peaceful_stop(start_pool):
    pool = start_pool()
    client = pool.client
    client.wait(client.submit({"executable": "/bin/sleep", "arguments": "600"}), until="JobStatus == 2")
    submit_jobs(pool, 20_000)

    def assert_no_start_after(operation, **fields):
        run_count = len(read_runs())
        wait_until(lambda: len(read_runs()) > run_count + 40)
        client.request(operation, **fields)
        unstarted = client.query(2, constraint="JobRunCount is undefined", attributes=["ProcId"], limit=500)
        wait_until(lambda: not client.query(2, constraint="JobStatus == 2", limit=1))
        assert unstarted
        assert {job["ProcId"] for job in unstarted}.isdisjoint(proc for proc, _ in read_runs())

    assert_no_start_after("drain", machine="", schedule="peaceful")
    client.request("cancel_drain", machine="")
    config_path = Path(pool.environ["CONDOR_CONFIG"])
    config = config_path.read_text()
    config_path.write_text(f"{config}\nNUM_CPUS = 1\n")
    assert_no_start_after("reconfig")
    config_path.write_text(config)
    client.request("reconfig")
    assert_no_start_after("stop", peaceful=True)
