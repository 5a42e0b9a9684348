"""The pool's lifecycle, its wait methods, and the pytest plugin."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import pytest
import trio

from pyschedd.testing import Pool, WaitError

EXAMPLES = Path(__file__).parents[2] / "examples" / "testing"


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)


def test_pools_nest_and_restore_the_environment(make_description):
    before = dict(os.environ)
    with Pool(simulated=True) as outer:
        outer.submit(make_description(hold=True))
        with Pool() as inner:
            assert subprocess.check_output(["condor_q", "-af", "ProcId"]) == b""
        assert subprocess.check_output(["condor_q", "-af", "ProcId"]) == b"0\n"
    assert dict(os.environ) == before
    assert not os.path.exists(outer.folder) and not os.path.exists(inner.folder)


def test_ads_and_submit_results_identify_jobs():
    htcondor = pytest.importorskip("htcondor2")
    with Pool(simulated=True, manual_clock=True) as pool:
        pool.simulate(duration=timedelta(hours=1))
        result = htcondor.Schedd().submit(htcondor.Submit(executable="/bin/true"), count=3)
        first, second, _ = pool.wait_for(result, htcondor.JobStatus.RUNNING)
        pool.faults.hold(first, code=3)
        pool.faults.kill(htcondor.Schedd().query("ProcId == 1"), "segv")
        pool.advance(timedelta(hours=1))
        assert [pool.status(ad) for ad in pool.jobs(result)] == ["held", "completed", "completed"]
        assert pool.job(second)["ExitSignal"] == signal.SIGSEGV


def test_imported_bindings_are_reconfigured_for_each_pool():
    htcondor = pytest.importorskip("htcondor2")
    for _ in range(2):
        with Pool(simulated=True) as pool:
            assert htcondor.Schedd().submit(htcondor.Submit(executable="/bin/true")).cluster() == 1
            assert pool.wait_for(1, "completed")[0]["Cmd"] == "/bin/true"
    assert pool.folder not in htcondor.param["SPOOL"]


def test_pool_is_cleaned_up_when_test_process_is_killed():
    os.mkfifo("alive")
    Path("job").write_text("#!/bin/sh\nexec sleep 600 > alive\n")
    Path("job").chmod(0o755)
    script = """if True:
        from pyschedd.testing import Pool
        with Pool() as pool:
            pool.submit({"executable": "job", "should_transfer_files": "no"})
            print(pool.folder, pool.client.request("identify")["pid"], flush=True)
            input()
    """
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as process,
        open("alive") as fifo,
    ):
        directory, pid = process.stdout.readline().split()
        process.send_signal(signal.SIGKILL)
        assert fifo.read() == ""
        assert process.stderr.read() == ""  # The fork server has it open too.
        subprocess.run(["tail", f"--pid={pid}", "-s", "0.02", "-f", os.devnull], timeout=30, check=True)
    assert not os.path.exists(directory)


def test_real_jobs_continue_after_daemon_crash(condor_pool, make_description):
    submitted = condor_pool.submit(make_description())
    condor_pool.wait_for(submitted, "running")
    condor_pool.restart()
    condor_pool.faults.kill(submitted)
    names = [event.name for event in condor_pool.events(submitted) if event.name != "image_size"]
    assert names == ["submit", "execute", "job_terminated"]


def test_timeout_error_includes_diagnosis(simulated_pool, make_description):
    submitted = simulated_pool.submit(make_description(request_cpus=99))
    with pytest.raises(
        WaitError, match=r"(?s)1 job failed to be running within 0 s.*RequestCpus.*clock is manual"
    ):
        simulated_pool.wait_for(submitted, "running", timeout=0)


def test_wait_for_unreachable_status_fails_immediately(simulated_pool, make_description):
    submitted = simulated_pool.submit(make_description())
    simulated_pool.client.remove(submitted, reason="not needed")
    with pytest.raises(WaitError, match=r"1\.0 left the queue, removed: not needed"):
        simulated_pool.wait_for(submitted, "completed", timeout=600)
    with pytest.raises(WaitError, match=r"no job 7\.0 was ever submitted"):
        simulated_pool.wait_for("7.0")
    assert len(simulated_pool.wait_for(submitted)) == len(simulated_pool.wait_for(submitted, "removed")) == 1


def test_wait_for_submission_from_another_thread(simulated_pool, make_description):
    with pytest.raises(WaitError, match="0 of 2 jobs were submitted"):
        simulated_pool.wait_for_submission(2, timeout=0.05)
    submitter = threading.Thread(
        target=simulated_pool.client.submit, args=(make_description(batch_name="theirs"), 2)
    )
    submitter.start()
    assert [ad["JobBatchName"] for ad in simulated_pool.wait_for_submission(2)] == ["theirs"] * 2
    submitter.join()


async def test_pool_works_from_trio(shared_condor_pool, make_description):
    submitted = shared_condor_pool.submit(make_description(arguments="0"))
    assert (await trio.to_thread.run_sync(shared_condor_pool.wait_for, submitted))[0]["ExitCode"] == 0


def test_pool_works_from_asyncio(shared_condor_pool, make_description):
    async def main():
        submitted = shared_condor_pool.submit(make_description(arguments="0"))
        return await asyncio.to_thread(shared_condor_pool.wait_for, submitted)

    assert asyncio.run(main())[0]["ExitCode"] == 0


def test_plugin_imports_no_other_modules():
    script = "import sys, pyschedd.testing.plugin; print(*sorted(m for m in sys.modules if 'pyschedd' in m))"
    assert run_python("-c", script).stdout.split() == [
        "pyschedd",
        "pyschedd.testing",
        "pyschedd.testing.plugin",
    ]


def test_examples_and_fixtures_work_under_xdist():
    Path("test_mine.py").write_text("""
import pytest

pytestmark = pytest.mark.condor_pool(simulated=True, manual_clock=True)

@pytest.mark.parametrize("turn", range(3))
def test_shared(shared_condor_pool, turn):
    assert shared_condor_pool.client.query() == []
    shared_condor_pool.submit({"executable": "/bin/true"}, 9)
    shared_condor_pool.faults.down()

@pytest.mark.condor_pool({"START": False})
def test_that_fails(condor_pool):
    condor_pool.submit({"executable": "/bin/true", "log": "log"})
    assert condor_pool.status(1) == "running"
""")
    Path("test_example.py").write_text((EXAMPLES / "test_with_pytest.py").read_text())
    output = run_python(
        "-m", "pytest", "-n", "2", "-p", "no:hypothesispytest", "-p", "no:cacheprovider"
    ).stdout
    assert "1 failed, 7 passed" in output, output
    assert "/bin/true  (idle)" in output and "Job submitted from host" in output


def test_unittest_example_passes():
    process = run_python(EXAMPLES / "with_unittest.py")
    assert process.returncode == 0, process.stderr


def test_shell_example_passes():
    knobs = ["--set", "PYSCHEDD_EXECUTOR=simulated", "--set", "PYSCHEDD_CLOCK=manual"]
    process = run_python("-m", "pyschedd", "run", *knobs, "--", "sh", EXAMPLES / "any_runner.sh")
    assert (process.returncode, process.stdout.splitlines()[-1]) == (0, "ok"), process.stderr


def test_simulated_day_example_runs():
    assert run_python(EXAMPLES / "simulated_day.py", "50", "600").stdout.startswith("50 jobs in")
