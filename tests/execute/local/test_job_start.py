import os
import pwd
import signal

import pytest

from pyschedd.execute.interface import EndReason, EndReport, PeekError, StartReport, UsageReport
from pyschedd.settings.loader import ConfigError, load


async def get_job_environment(harness, **attributes):
    end = await harness.run_job(Cmd="/usr/bin/env", **attributes)
    assert end.reason is EndReason.EXITED
    return dict(line.split("=", 1) for line in harness.read_file("out").splitlines())


def get_hold_details(end):
    assert end.reason is EndReason.FAILED
    return tuple(end.attributes[f"HoldReason{part}"] for part in ("Code", "SubCode", ""))


async def test_no_runner_until_there_is_a_job(harness):
    assert not harness.runner_directory.exists()
    await harness.run_job("true")
    assert harness.list_report_types() == [StartReport, EndReport]
    assert harness.runner_directory.stat().st_mode & 0o777 == 0o700


async def test_exit_code_and_signal(harness):
    for script, expected in [("exit 3", (False, 3, None)), ("kill -9 $$", (True, None, 9))]:
        end = await harness.run_job(script)
        assert end.reason is EndReason.EXITED
        assert tuple(end.attributes[f"Exit{name}"] for name in ("BySignal", "Code", "Signal")) == expected


async def test_streams(harness):
    harness.write_file("in", "hello\n")
    harness.write_file("out", "from an earlier run, and long\n")
    await harness.run_job("cat; pwd >&2", In="in")
    assert (harness.read_file("out"), harness.read_file("err")) == ("hello\n", f"{harness.work_directory}\n")
    await harness.run_job("echo 1; echo 2 >&2; echo 3", Err="./out")
    assert harness.read_file("out") == "1\n2\n3\n"
    await harness.run_job("echo 4", EraseOutputAndErrorOnRestart=False)
    assert harness.read_file("out") == "1\n2\n3\n4\n"


async def test_old_syntax_and_expressions(harness):
    await harness.run_job(Cmd=b'strcat("/bin/", "echo")', Args="a  'b' é")
    assert harness.read_file("out") == "a 'b' é\n"


@pytest.fixture
def polluted_daemon_state(monkeypatch):
    monkeypatch.setenv("SECRET", "1")
    reader, writer = os.pipe2(0)
    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    yield
    signal.signal(signal.SIGHUP, handler)
    os.close(reader)
    os.close(writer)


async def test_nothing_is_inherited(harness, polluted_daemon_state):
    assert not {"SECRET", "PATH", "LC_CTYPE"} & (await get_job_environment(harness)).keys()
    await harness.run_job(Cmd="/bin/ls", Args="/proc/self/fd")
    assert harness.read_file("out").split() == ["0", "1", "2", "3"]  # the last belongs to ls
    await harness.run_job(Cmd="/bin/grep", Args="-E ^Sig(Blk|Ign) /proc/self/status")
    # The C library keeps two signals above these for itself.
    assert [int(mask, 16) & 0x7FFFFFFF for mask in harness.read_file("out").split()[1::2]] == [0, 0]


async def test_environment(harness):
    harness.load_config("STARTER_JOB_ENVIRONMENT = \"SITE='a b' MINE=site\"")
    actual = await get_job_environment(harness, Environment="MINE=own MKL_NUM_THREADS=7 TMP=/x")
    scratch = actual["_CONDOR_SCRATCH_DIR"]
    assert scratch.startswith(f"{harness.root}/execute/dir_")
    assert (await harness.wait_for_report(StartReport, 1)).attributes["CondorScratchDir"] == scratch
    expected = {"SITE": "a b", "MINE": "own", "MKL_NUM_THREADS": "7", "OMP_NUM_THREADS": "2", "TMP": scratch}
    expected |= {
        "BATCH_SYSTEM": "HTCondor",
        "_CONDOR_SLOT": "slot1_1",
        "_CONDOR_JOB_IWD": str(harness.work_directory),
    }
    expected |= {"HOME": pwd.getpwuid(os.geteuid()).pw_dir}
    assert expected.items() <= actual.items()
    assert not os.path.exists(scratch)  # noqa: ASYNC240


async def test_assigned_resources(harness):
    harness.load_config("ENVIRONMENT_FOR_AssignedPorts = PORTS NUMBERS=/p(.)/$1$1/")
    actual = await get_job_environment(
        harness, slot={"AssignedGPUs": "CUDA0, CUDA2", "AssignedPorts": "p1,p2"}
    )
    assert (actual["CUDA_VISIBLE_DEVICES"], actual["_CONDOR_AssignedGPUs"]) == ("0,2", "CUDA0, CUDA2")
    assert (actual["PORTS"], actual["NUMBERS"]) == ("p1,p2", "11,22")
    assert (await get_job_environment(harness, slot={"TotalGPUs": 2}))["CUDA_VISIBLE_DEVICES"] == "10000"


async def test_scheduler_universe_and_inherited_variables(harness):
    config = harness.write_file(
        "condor_config", f"LOCAL_DIR={harness.root}\nJOB_INHERITS_STARTER_ENVIRONMENT = A*, !AB\n"
    )
    harness.executor.reconfigure(
        load({"CONDOR_CONFIG": str(config), "AA": "1", "AB": "2", "B": "3"}, "SCHEDD")
    )
    actual = await get_job_environment(harness, JobUniverse=7, slot={}, ShouldTransferFiles="YES")
    assert (actual["CONDOR_ID"], actual["CONDOR_CONFIG"]) == ("1.0", str(config))
    assert "TMPDIR" not in actual
    assert {"AA", "AB", "B", "CONDOR_CONFIG"} & (await get_job_environment(harness)).keys() == {"AA"}


async def test_ads_are_in_files(harness):
    for cell, text in [(1, "1"), (True, "true"), (1.0, "1.0"), ("x", '"x"'), (b"a + 1", "a + 1")]:
        await harness.run_job("grep -h -e ^Mine -e ^Cpus $_CONDOR_JOB_AD $_CONDOR_MACHINE_AD", Mine=cell)
        assert harness.read_file("out") == f"Mine = {text}\nCpus = 2\n"


async def test_wrapper_niceness_and_core_size(harness):
    script = '#!/bin/sh\n[ $3 = no ] && echo why >$_CONDOR_WRAPPER_ERROR_FILE\necho $1\nexec "$@"'
    wrapper = harness.write_file("wrap", script.replace("$3", '"$3"'), 0o755)
    harness.load_config(f"USER_JOB_WRAPPER = {wrapper}\nJOB_RENICE_INCREMENT = 1 + ClusterId")
    await harness.run_job("nice; ulimit -c")
    assert harness.read_file("out").split() == ["/bin/sh", str(min(os.nice(0) + 2, 19)), "0"]
    assert get_hold_details(await harness.run_job("no"))[2].endswith(
        "The job wrapper failed to execute the job: why"
    )


async def test_an_invalid_knob_is_named_in_the_error(harness):
    with pytest.raises(ConfigError, match="JOB_RENICE_INCREMENT"):
        harness.load_config("JOB_RENICE_INCREMENT = 1 +")


async def test_failures_to_start(harness):
    harness.write_file("dos", "#!/bin/sh\r\n", 0o755)
    harness.write_file("bare", "echo\n", 0o755)
    harness.write_file("marked", "\ufeff#!/bin/sh\n", 0o755)
    harness.write_file("odd", "#!/no/such\n", 0o755)
    harness.write_file("plain", "#!/bin/sh\n")
    work = harness.work_directory
    for attributes, code, subcode, expected_text in [
        ({"Cmd": "gone"}, 6, 2, f"Error from slot1_1@here: Failed to execute '{work}/gone': (errno=2: "),
        ({"Cmd": "dos"}, 6, 2, "CRLF"),
        ({"Cmd": "bare"}, 6, 8, "names no interpreter"),
        ({"Cmd": "marked"}, 6, 8, "byte-order mark"),
        ({"Cmd": "odd"}, 6, 2, "invalid interpreter (/no/such) specified on first line of script (errno=2"),
        ({"Cmd": "plain", "Args": "a b"}, 6, 13, "with arguments a b: (errno=13: 'Permission denied')"),
        ({"In": "no"}, 8, 2, f"open '{work}/no' as standard input: No such file or directory (errno 2)"),
        ({"Out": "no/o"}, 7, 2, f"'{work}/no/o' as standard output"),
        ({"Err": "."}, 7, 21, "as standard error"),
        ({"Iwd": "/no"}, 14, 2, "Cannot access initial working directory /no: No such file or directory"),
        ({"Cmd": 5}, 6, 0, "Cmd must be a string without NUL, not 5"),
        ({"Cmd": None}, 6, 0, "no Cmd"),
        ({"Args": "a\0"}, 6, 0, "Args must be a string"),
        ({"Arguments": "'"}, 6, 0, "Unbalanced quote"),
        ({"Environment": "A"}, 6, 0, "NAME=VALUE entries"),
        ({"CoreSize": "big"}, 6, 0, "CoreSize must be a number"),
        ({"Out": b"1 +"}, 6, 0, "Failed to run the job"),
        ({"JobUniverse": 9}, 6, 0, "JobUniverse 9"),
    ]:
        actual = get_hold_details(await harness.run_job(**attributes))
        assert actual[:2] == (code, subcode), actual
        assert expected_text in actual[2]
    assert not any(isinstance(report, StartReport) for report in harness.reports)
    assert (await harness.run_job("true")).reason is EndReason.EXITED


ALLOCATE_MEMORY_SCRIPT = "x=$(head -c 30000000 /dev/zero | tr '\\0' x); touch full; sleep 100"


async def test_usage(harness):
    harness.load_config("STARTER_INITIAL_UPDATE_INTERVAL = 0\nSTARTER_UPDATE_INTERVAL = 0.05")
    run = await harness.start_and_wait(
        f"head -c 100000 /dev/zero >$TMPDIR/big; {ALLOCATE_MEMORY_SCRIPT}", until="full"
    )
    while (await harness.wait_for_report(UsageReport, run)).attributes["ResidentSetSize"] < 29000:
        harness.reports.clear()
    harness.executor.stop_run(run, "SIGKILL", 0)
    usage = (await harness.wait_for_end(run)).attributes
    assert 29000 < usage["ResidentSetSize"] <= usage["ImageSize"]
    assert 98 <= usage["DiskUsage"] <= 100
    assert (await harness.run_job("true")).attributes["ResidentSetSize"] < 5000


async def test_a_run_that_ends_before_the_first_update_still_reports_its_memory(harness):
    harness.load_config("STARTER_INITIAL_UPDATE_INTERVAL = 600")
    run = harness.start_job("x=$(head -c 30000000 /dev/zero | tr '\\0' x)", DiskUsage=50)
    assert (await harness.wait_for_report(UsageReport, run)).attributes["ResidentSetSize"] > 29000
    assert "DiskUsage" not in (await harness.wait_for_end(run)).attributes


async def test_cpu_time_of_orphans_counts(harness):
    busy_loop = "(ulimit -t 2; while :; do :; done) &"
    usage = (await harness.run_job(f"({busy_loop}) | cat")).attributes
    assert usage["RemoteUserCpu"] + usage["RemoteSysCpu"] in (1.0, 2.0)


async def test_memory_limit(harness):
    harness.load_config("PYSCHEDD_ENFORCE_MEMORY = true\nPYSCHEDD_SAMPLE_INTERVAL = 0.05")
    code, subcode, reason = get_hold_details(
        await harness.run_job(ALLOCATE_MEMORY_SCRIPT, slot={"Memory": 20})
    )
    assert (code, subcode) == (34, 102)
    assert "memory limit of 20 megabytes" in reason


async def test_peek(harness):
    secret = harness.write_file("secret", "hidden")
    script = (
        f"echo 0123456789; echo own >own; ln -s {secret} link; mkfifo pipe; "
        f"touch {harness.work_directory}/up; sleep 99"
    )
    run = await harness.start_and_wait(script, until="up", ShouldTransferFiles="YES", Err="/dev/null")
    peek = harness.executor.peek_file
    assert await peek(run, "stdout", 2, 3) == (2, b"234")
    assert await peek(run, "stdout", -3, 99) == (8, b"89\n")
    assert await peek(run, "stdout", 1 << 70, 99) == (11, b"")
    assert await peek(run, "stderr", 0, 99) == (0, b"")
    assert await peek(run, "own", -99, 99) == (0, b"own\n")
    for name in ("link", str(secret), "../../../work/secret", "pipe", "missing", ".", "\0"):
        with pytest.raises(PeekError, match="cannot read"):
            await peek(run, name, 0, 99)
    harness.executor.stop_run(run, "SIGKILL", 0)
    await harness.wait_for_end(run)
    with pytest.raises(PeekError, match="not running"):
        await peek(run, "stdout", 0, 99)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root changes user")
async def test_jobs_have_their_owners_privileges(shared_harness):
    harness, nobody = shared_harness, pwd.getpwnam("nobody")
    harness.write_file("secret", "root's", 0o600)
    as_nobody = {"Owner": "nobody", "ShouldTransferFiles": "YES"}
    await harness.run_job("id -u; id -G; touch made", **as_nobody)
    assert harness.read_file("out").split() == [str(nobody.pw_uid), str(nobody.pw_gid)]
    assert (harness.work_directory / "made").stat().st_uid == nobody.pw_uid
    assert get_hold_details(await harness.run_job("true", TransferInput="secret", **as_nobody))[:2] == (
        13,
        13,
    )
    assert get_hold_details(await harness.run_job("echo mine >secret", **as_nobody))[:2] == (12, 13)
    assert get_hold_details(await harness.run_job("true", Owner="nobody", Out="secret"))[:2] == (7, 13)
    assert harness.read_file("secret") == "root's"
    assert get_hold_details(await harness.run_job("true", Owner="no such user"))[0] == 23
    await harness.run_job("id -u")
    assert harness.read_file("out") == "0\n"

    (harness.root / "spool").chmod(0o700)
    script = f"[ -e state ] || {{ touch state {harness.work_directory}/up; sleep 99; }}"
    run = await harness.start_and_wait(
        script, until="up", WhenToTransferOutput="ON_EXIT_OR_EVICT", **as_nobody
    )
    harness.executor.stop_run(run, "SIGTERM", 99)
    assert (await harness.wait_for_end(run)).reason is EndReason.STOPPED
    assert (await harness.run_job("test -e state", **as_nobody)).attributes["ExitCode"] == 0
