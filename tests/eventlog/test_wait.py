import subprocess
import sys

import pytest

from pyschedd.common.errors import PyscheddError
from pyschedd.eventlog.following import Follower
from pyschedd.tools import wait
from tests.sealable_file import create_sealable_file

PROGRAM = "import sys; from pyschedd.tools import run; status = run('wait', sys.argv[1:]); "


def format_event(number, proc):
    return f"{number:03d} (007.{proc:03d}.000) 2024-03-05 12:00:00 Something happened\n...\n"


@pytest.fixture
def wait_process(log):
    log.write_text(format_event(0, 0) + format_event(0, 1))
    command = [sys.executable, "-c", PROGRAM + "sys.exit(status)", "-status", "-wait", "60", log]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["7.0.0 submitted\n", "7.1.0 submitted\n"]
        yield process
        process.kill()


def test_condor_wait_follows_a_growing_log(log, wait_process):
    with log.open("a", buffering=1) as file:
        file.write(format_event(5, 0) + format_event(9, 1)[:-3])
        assert wait_process.stdout.readline() == "7.0.0 completed\n"
        assert wait_process.poll() is None
        file.write("..\n")
    assert (wait_process.stdout.read(), wait_process.wait()) == ("7.1.0 aborted\nAll jobs done.\n", 0)


@pytest.mark.parametrize("replaced", [False, True])
def test_a_log_that_is_emptied_or_replaced_is_read_from_its_start(log, replaced):
    log.write_text(format_event(0, 0) + format_event(0, 1))
    follower = Follower(str(log))
    assert len(list(follower.read())) == 2
    if replaced:
        log.unlink()
        assert list(follower.read()) == []
    log.write_text(format_event(5, 0))
    assert [logged_event.number for logged_event in follower.read()] == [5]
    follower.close()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (format_event(0, 0), [], "Time expired.\n"),
        (format_event(0, 0)[:30], [], "This log does not mention any jobs!\n"),
        (format_event(0, 0), ["-num", "1", "8"], "This log does not mention that job!\n"),
    ],
)
def test_condor_wait_fails_unless_the_jobs_terminate(log, capsys, text, options, message):
    log.write_text(text)
    assert wait.main([str(log), "-wait", "-1", *options]) == 1
    assert "".join(capsys.readouterr()) == message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "line 1: 'queue 3' does not begin a job event"),
        (["-num", "0"], "greater than zero"),
        (["-num", "1", "-allevents"], "cannot be used with"),
        (["1", "2"], "Extra argument: 2"),
    ],
)
def test_usage_errors_are_reported(log, options, message):
    log.write_text("queue 3\n")
    with pytest.raises(PyscheddError, match=message):
        wait.main([str(log), *options])


def test_condor_wait_imports_no_slow_modules(log):
    log.write_text(format_event(0, 0) + format_event(5, 0))
    program = f"import sys; before = set(sys.modules); {PROGRAM} print(*set(sys.modules) - before)"
    words = subprocess.check_output(
        [sys.executable, "-X", "lazy_imports=all", "-c", program, log], text=True
    ).split()
    assert words[:3] == ["All", "jobs", "done."]
    assert not {"re", "enum", "ctypes", "trio", "pyschedd.classad"} & set(words)


def test_it_waits_for_a_submit_event_that_cannot_be_written_yet(start_pool, tmp_path):
    pool, log = start_pool(), tmp_path / "job.log"
    job = {"executable": "/bin/true", "log": str(log)}
    with create_sealable_file(log) as seal_log:
        pool.client.submit(job)
        pool.run_shell("condor_wait job.log")
        seal_log()
        pool.client.submit(job | {"hold": "true"})
        assert pool.run_shell("condor_wait -wait 1 job.log; echo $?").stdout == "Time expired.\n1\n"
        pool.client.remove(2)
    log.unlink()
    log.touch()
    assert (
        pool.run_shell("condor_wait -status job.log").stdout
        == "2.0.0 submitted\n2.0.0 aborted\nAll jobs done.\n"
    )
