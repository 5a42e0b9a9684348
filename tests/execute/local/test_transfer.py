import os

import pytest

from pyschedd.execute.interface import EndReason, EndReport, StartReport, TransferReport
from pyschedd.transfer.names import parse_remaps, remap_name

LIST_FILES_SCRIPT = "find . ! -type d ! -name '.*' ! -name '_condor_*' | sort"
TRANSFER = {"ShouldTransferFiles": "YES", "TransferExecutable": False}


async def run_with_transfer(harness, script=None, **attributes):
    end = await harness.run_job(script, **TRANSFER | attributes)
    assert end.reason is EndReason.EXITED, end
    return end


async def run_expecting_hold(harness, script=None, **attributes):
    end = await harness.run_job(script, **TRANSFER | attributes)
    assert end.reason is EndReason.FAILED
    return tuple(end.attributes[f"HoldReason{part}"] for part in ("Code", "SubCode", ""))


async def test_reports_and_bytes(harness):
    harness.write_file("in", "12345")
    end = await run_with_transfer(harness, "cat; printf 67 >new", In="in")
    assert harness.list_report_types() == [
        *[TransferReport] * 2,
        StartReport,
        *[TransferReport] * 2,
        EndReport,
    ]
    steps = [
        (report.is_output, report.is_finished) for report in harness.reports if type(report) is TransferReport
    ]
    assert steps == [(False, False), (False, True), (True, False), (True, True)]
    assert (end.attributes["BytesRecvd"], end.attributes["BytesSent"], harness.read_file("out")) == (
        5,
        7,
        "12345",
    )


async def test_if_needed_depends_on_the_file_system_domain(harness):
    for domain, runs_in_iwd in [("HERE", True), ("there", False)]:
        await run_with_transfer(harness, "pwd", ShouldTransferFiles="IF_NEEDED", FileSystemDomain=domain)
        assert (harness.read_file("out") == f"{harness.work_directory}\n") == runs_in_iwd


async def test_inputs(harness):
    for name in ("a b", "tree/deep/c", "flat/d", "far/e", "unlisted"):
        harness.write_file(name)
    (harness.work_directory / "link").symlink_to("unlisted")
    input_list = "a b, tree ,flat/,far/e,link"
    await run_with_transfer(harness, LIST_FILES_SCRIPT, TransferInput=input_list)
    assert harness.read_file("out").split("\n") == ["./a b", "./d", "./e", "./link", "./tree/deep/c", ""]
    input_list = (
        f"tree/deep, far/e, {harness.work_directory}/flat/d, file://{harness.work_directory}/unlisted"
    )
    await run_with_transfer(harness, LIST_FILES_SCRIPT, TransferInput=input_list, PreserveRelativePaths=True)
    assert harness.read_file("out").split() == ["./d", "./far/e", "./tree/deep/c", "./unlisted"]


async def test_the_executable_is_made_executable_and_not_transferred_back(harness):
    program = harness.write_file("bin/prog", "#!/bin/sh\necho ${0#$PWD/}; touch prog\n")
    await run_with_transfer(harness, Cmd=str(program), TransferExecutable=None)
    assert (harness.read_file("out"), harness.list_files()) == ("prog\n", {"bin/prog", "out", "err"})


async def test_new_and_changed_files_are_transferred_back(harness):
    for name in ("same", "changed"):
        harness.write_file(f"inputs/{name}", "a\n")
    script = "echo b >changed; touch new .hidden; chmod 700 new; mkdir d; touch d/deep; mkfifo p; ln -s no l"
    await run_with_transfer(harness, script, TransferInput="inputs/")
    assert harness.list_files() == {
        "inputs/same",
        "inputs/changed",
        "changed",
        "new",
        ".hidden",
        "out",
        "err",
    }
    assert (harness.work_directory / "new").stat().st_mode & 0o777 == 0o700


CREATE_FILES_SCRIPT = "mkdir -p d/e f; touch a d/b d/e/c f/g"


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"TransferOutput": ""}, ""),
        ({"TransferOutput": "d/b, f"}, "b f/g"),
        ({"TransferOutput": "d/"}, "b e/c"),
        ({"TransferOutput": "d/e/c, f/", "PreserveRelativePaths": True}, "d/e/c f/g"),
        ({"TransferOutput": "a,d", "TransferOutputRemaps": "a = x/y ; d=z; d/b=w"}, "x/y z/e/c w"),
        ({"TransferOutputRemaps": ""}, "a"),
        ({"OutputDirectory": "results"}, "results/a"),
        ({"Out": "logs/o", "TransferOutput": ""}, "logs/o"),
        ({"Out": "_condor_stdout", "TransferOutputRemaps": "_condor_stdout=logs/o"}, "a logs/o"),
    ],
)
async def test_outputs(harness, attributes, expected):
    await run_with_transfer(
        harness, CREATE_FILES_SCRIPT, **{"Out": "/dev/null", "Err": "/dev/null"} | attributes
    )
    assert harness.list_files() == set(expected.split())


async def test_outputs_replace_plain_files_and_write_through_links(harness):
    plain, target = harness.write_file("plain", "old", 0o600), harness.write_file("target", "old")
    (harness.work_directory / "link").symlink_to(target)
    os.link(harness.write_file("twin", "old"), harness.work_directory / "hard")
    with plain.open() as reader:
        await run_with_transfer(
            harness,
            "for f in plain link hard null; do printf new >$f; done",
            TransferOutputRemaps="null=/dev/null",
        )
        assert reader.read() == "old"
    assert [harness.read_file(name) for name in ("plain", "target", "twin")] == ["new"] * 3
    assert plain.stat().st_mode & 0o777 == 0o600


async def test_streams_shared_and_streamed(harness):
    await run_with_transfer(harness, "echo 1; echo 2 >&2", Err="out")
    assert (harness.list_files(), harness.read_file("out")) == ({"out"}, "1\n2\n")
    await run_with_transfer(harness, f"echo early; cat {harness.work_directory}/out >&2", StreamOut=True)
    assert harness.read_file("err") == "early\n"


async def test_a_missing_output_holds_the_job_and_the_rest_is_transferred(harness):
    code, subcode, reason = await run_expecting_hold(
        harness, "echo said; touch made", TransferOutput="never, made"
    )
    assert (code, subcode, harness.read_file("out"), harness.list_files()) == (
        12,
        2,
        "said\n",
        {"made", "out", "err"},
    )
    assert reason.startswith("Transfer output files failure at execution point slot1_1@here while sending")
    assert reason.endswith("/never: (errno 2) No such file or directory")


async def test_other_failures(harness):
    harness.write_file("big", "x" * 1_100_000)
    (harness.work_directory / "loop").symlink_to(".")
    for attributes, code, subcode, expected_text in [
        (
            {"TransferInput": "no"},
            13,
            2,
            f"Details: reading from file {harness.work_directory}/no: (errno 2) No such",
        ),
        ({"In": "no"}, 13, 2, "Transfer input files failure at access point here while sending files"),
        ({"Cmd": "no", "TransferExecutable": True}, 13, 2, f"{harness.work_directory}/no"),
        ({"TransferInput": "loop"}, 13, 21, "symlinks to directories"),
        ({"TransferInput": "osdf:///x"}, 13, 93, "no plug-in for osdf://"),
        ({"TransferInput": "../work/big", "PreserveRelativePaths": True}, 13, 1, "'..'"),
        ({"TransferInput": "big", "MaxTransferInputMB": 1}, 32, 0, "big: max total upload bytes exceeded"),
        ({"TransferInput": "big", "TransferOutput": "big", "MaxTransferOutputMB": 1}, 33, 0, "max=1 MB"),
        (
            {"TransferOutputRemaps": "a=big/a"},
            12,
            20,
            f"writing to file {harness.work_directory}/big/a: (errno 20)",
        ),
    ]:
        actual = await run_expecting_hold(harness, "touch a", **attributes)
        assert actual[:2] == (code, subcode), actual
        assert expected_text in actual[2]


async def test_on_success(harness):
    rules = {"WhenToTransferOutput": "ON_SUCCESS", "JobSuccessExitCode": 3}
    await run_with_transfer(harness, "touch a", TransferOutput="a,never", **rules)
    assert harness.list_files() == {"out", "err"}
    await run_with_transfer(harness, "touch a; exit 3", **rules)
    assert harness.list_files() == {"a", "out", "err"}


async def evict_job(harness, when):
    script = f"trap 'echo 1 >state; exit' TERM; sleep 99 & touch {harness.work_directory}/up; wait"
    run_id = await harness.start_and_wait(script, until="up", WhenToTransferOutput=when, **TRANSFER)
    harness.executor.stop_run(run_id, "SIGTERM", 99)
    assert (await harness.wait_for_end(run_id)).reason is EndReason.STOPPED
    assert harness.list_files() == {"up"}


@pytest.mark.parametrize(("when", "expected_files"), [("ON_EXIT", set()), ("ON_EXIT_OR_EVICT", {"state"})])
async def test_eviction(harness, when, expected_files):
    await evict_job(harness, when)
    await harness.executor.prune_spool(lambda cluster, proc: (cluster, proc) == (1, 0))
    await run_with_transfer(harness, "true", WhenToTransferOutput=when)
    assert harness.list_files() == {"up", "out", "err"} | expected_files


async def test_checkpoint_files_of_a_removed_job_are_pruned(harness):
    await evict_job(harness, "ON_EXIT_OR_EVICT")
    assert list(harness.root.glob("spool/sandboxes/*/1.0/state"))
    await harness.executor.prune_spool(lambda cluster, proc: False)
    assert not list(harness.root.glob("spool/sandboxes/*/*"))


async def test_a_checkpoint_exit_restarts_the_program(harness):
    end = await run_with_transfer(
        harness, "echo ran; [ -e state ] || { touch state; exit 85; }", SuccessCheckpointExitCode=85
    )
    assert (end.attributes["ExitCode"], harness.read_file("out")) == (0, "ran\nran\n")


async def test_a_scratch_directory_without_permissions_is_removed(harness):
    harness.write_file("precious/file")
    await run_with_transfer(
        harness, f"mkdir -p a/b; touch a/b/c; ln -s {harness.work_directory}/precious a/l; chmod 0 a/b a"
    )
    assert not list(harness.root.glob("execute/*/*"))
    assert "precious/file" in harness.list_files()


def test_remap_syntax():
    remaps = parse_remaps(r" a\;b = c\=d ;; ./e=f=g; h\\=i; e=late")
    assert remaps == {"a;b": "c=d", "e": "f=g", "h\\": "i"}
    assert [remap_name(name, remaps) for name in ("e/x/y", "ee", "/e", "")] == ["f=g/x/y", "", "", ""]
