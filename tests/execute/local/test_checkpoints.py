"""What the local executor saves for a job's next run, and returns from a failed or stopped run."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from pyschedd.execute.interface import EndReason, TransferReport, UsageReport
from pyschedd.execute.local import processes
from pyschedd.transfer.names import parse_remaps, remap_name

TRANSFER = {"ShouldTransferFiles": "YES", "TransferExecutable": False}
ON_EVICT = TRANSFER | {"WhenToTransferOutput": "ON_EXIT_OR_EVICT"}
SELF_CHECKPOINT = TRANSFER | {"SuccessCheckpointExitCode": 85, "TransferCheckpoint": "state"}


def read_saved_files(harness):
    root = harness.root / f"spool/sandboxes/{os.geteuid()}/1.0"
    paths = [path for path in root.rglob("*") if path.is_file() and not path.name.startswith("_condor_")]
    return {str(path.relative_to(root)): path.read_text().strip() for path in paths}


async def evict_job(harness, script, attributes, signal_name="SIGTERM", grace=99):
    (harness.work_directory / "ready").unlink(missing_ok=True)
    script = f"{script}; sleep 99 & touch {harness.work_directory}/ready; while :; do wait; done"
    run = await harness.start_and_wait(script, until="ready", **attributes)
    harness.executor.stop_run(run, signal_name, grace)
    return await harness.wait_for_end(run)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, {"top"}),
        ({"TransferOutput": "state"}, {"state/step"}),
        ({"TransferOutput": "state/"}, {"step"}),
        ({"TransferOutput": "state/step", "TransferOutputRemaps": "step=other"}, {"step"}),
        ({"TransferOutput": "state/step", "PreserveRelativePaths": True}, {"state/step"}),
    ],
)
async def test_saved_paths(harness, attributes, expected):
    await evict_job(harness, "mkdir state; touch top state/step", ON_EVICT | attributes)
    assert set(read_saved_files(harness)) == expected


@pytest.mark.parametrize(("signal_name", "grace"), [("SIGTERM", 0.2), ("SIGKILL", 0)])
async def test_a_killed_run_saves_nothing(harness, signal_name, grace):
    await evict_job(harness, "echo 1 >state", ON_EVICT)
    end = await evict_job(harness, "trap '' TERM; echo torn >state", ON_EVICT, signal_name, grace)
    assert (end.reason, read_saved_files(harness)) == (EndReason.STOPPED, {"state": "1"})


async def test_a_file_that_the_job_deleted_is_not_restored_again(harness):
    await evict_job(harness, "echo 1 >first; echo 1 >constant", ON_EVICT)
    await evict_job(harness, "mv first second", ON_EVICT)
    assert set(read_saved_files(harness)) == {"second", "constant"}


async def test_a_missing_output_at_eviction_holds_the_job_and_never_mixes_versions(harness):
    attributes = ON_EVICT | {"TransferOutput": "a, b, result"}
    for script in ("echo 1 >a; echo 1 >b", "echo 2 >a; rm b"):
        end = await evict_job(harness, script, attributes)
        assert (end.attributes["HoldReasonCode"], read_saved_files(harness)) == (12, {"a": "1", "b": "1"})


@pytest.mark.parametrize(
    ("attributes", "handler", "expected"),
    [
        ({}, "-", {"state": "1"}),
        ({}, "'exit 0'", {"state": "1"}),
        ({}, "'exit 85'", {"state": "2"}),
        (ON_EVICT, "-", {"state": "1", "log": "2"}),
        (ON_EVICT, "'exit 0'", {"state": "2", "log": "2"}),
        (ON_EVICT, "'exit 85'", {"state": "2", "log": "2"}),
        (ON_EVICT | {"TransferOutput": "log, missing"}, "'exit 0'", {"state": "1", "log": "2"}),
        (ON_EVICT | {"TransferCheckpoint": None}, "-", {"state": "1"}),
    ],
)
async def test_eviction_of_a_self_checkpointing_job(harness, attributes, handler, expected):
    script = f"[ -e state ] || {{ echo 1 >state; exit 85; }}; echo 2 >state; echo 2 >log; trap {handler} TERM"
    end = await evict_job(harness, script, SELF_CHECKPOINT | attributes)
    assert (end.reason, read_saved_files(harness)) == (EndReason.STOPPED, expected)


async def test_checkpoints_are_numbered_and_outlive_a_failed_run(harness):
    script = "echo x >>state; [ $(wc -l <state) -gt 2 ] || exit 85; exit 1"
    end = await harness.run_job(script, CheckpointNumber=4, **SELF_CHECKPOINT)
    assert (end.attributes["CheckpointNumber"], read_saved_files(harness)) == (6, {"state": "x\nx"})
    edges = [
        report.is_finished
        for report in harness.reports
        if type(report) is TransferReport and report.is_output
    ]
    assert edges == [False, True] * 3


async def test_a_new_daemon_receives_the_last_checkpoint(harness):
    script = (
        "echo x >>state; [ $(wc -l <state) -gt 2 ] || exit 85; touch "
        f"{harness.work_directory}/ready; sleep 99"
    )
    run = await harness.start_and_wait(script, until="ready", **SELF_CHECKPOINT)
    await harness.executor.peek_file(run, "stdout", 0, 1)  # answered after the starter's earlier reports
    await harness.disconnect_executor()
    harness.reports.clear()
    await harness.connect_executor()
    start, checkpoint = (harness.report_receiver.receive_nowait() for _ in range(2))
    assert (start.run, type(checkpoint), checkpoint.attributes["CheckpointNumber"]) == (run, UsageReport, 1)


async def test_without_spool_on_evict_outputs_are_returned(harness):
    await evict_job(harness, "echo 1 >state", ON_EVICT | {"SpoolOnEvict": False})
    assert (harness.read_file("state"), read_saved_files(harness)) == ("1\n", {})


async def test_a_fifo_named_as_input_holds_the_job(harness):
    os.mkfifo(harness.work_directory / "pipe")
    end = await harness.run_job("true", TransferInput="pipe", **TRANSFER)
    assert end.attributes["HoldReasonCode"] == 13
    assert end.attributes["HoldReason"].endswith("it is not a regular file")


async def test_other_fifos_are_skipped(harness):
    (harness.work_directory / "inputs").mkdir()
    os.mkfifo(harness.work_directory / "inputs/pipe")
    attributes = {"TransferInput": "inputs", "TransferOutput": "results, pipe"}
    end = await harness.run_job(
        "mkdir results; touch results/file; mkfifo pipe results/pipe", **TRANSFER | attributes
    )
    assert (end.reason, harness.list_files()) == (
        EndReason.EXITED,
        {"inputs/pipe", "results/file", "out", "err"},
    )


async def test_a_missing_checkpoint_file_holds_the_job_and_keeps_the_last_checkpoint(harness):
    script = "if [ -e a ]; then echo 2 >a; rm b; else echo 1 >a; echo 1 >b; fi; exit 85"
    end = await harness.run_job(script, **SELF_CHECKPOINT | {"TransferCheckpoint": "a, b"})
    assert (end.attributes["HoldReasonCode"], read_saved_files(harness)) == (36, {"a": "1", "b": "1"})
    assert end.attributes["HoldReason"].endswith("/b: (errno 2) No such file or directory")


@pytest.fixture
def terminal():
    """The descriptors of a pseudoterminal: an output file whose transfer blocks until the test sends EOF."""
    descriptors = os.openpty()
    yield descriptors
    for descriptor in descriptors:
        os.close(descriptor)


async def start_blocked_transfer(harness, terminal):
    script = f"echo $PPID >{harness.work_directory}/starter; ln -s {os.ttyname(terminal[1])} result"
    run = harness.start_job(script, TransferOutput="result", **TRANSFER)
    await harness.wait_until(lambda: is_writing_output(harness))
    return run


def is_writing_output(harness):
    """Whether the starter has opened an unnamed file in the work directory."""
    with suppress(OSError):
        descriptors = Path(f"/proc/{harness.read_file('starter').strip()}/fd").iterdir()
        return any(os.readlink(path).startswith(f"{harness.work_directory}/#") for path in descriptors)


async def test_a_graceful_stop_lets_an_output_transfer_complete(harness, terminal):
    run = await start_blocked_transfer(harness, terminal)
    harness.executor.stop_run(run, "SIGTERM", 99)
    await harness.run_job("true", Out="/dev/null", Err="/dev/null")  # The runner handles commands in order.
    os.write(terminal[0], b"text\n\x04")
    assert ((await harness.wait_for_end(run)).reason, harness.read_file("result")) == (
        EndReason.EXITED,
        "text\n",
    )


async def test_a_fast_stop_aborts_an_output_transfer(harness, terminal):
    run = await start_blocked_transfer(harness, terminal)
    harness.executor.stop_run(run, "SIGKILL", 0)
    assert ((await harness.wait_for_end(run)).reason, harness.list_files()) == (
        EndReason.STOPPED,
        {"starter"},
    )


async def test_a_killed_transfer_leaves_no_file(harness, terminal):
    run = await start_blocked_transfer(harness, terminal)
    processes.send_signal(*harness.read_processes("starter"), signal.SIGKILL)
    assert (await harness.wait_for_end(run)).reason is EndReason.LOST
    assert harness.list_files() == {"starter"}


async def test_a_failed_run_returns_only_its_failure_files(harness):
    harness.write_file("result", "good")
    attributes = {"JobSuccessExitCode": 0, "FailureFiles": "debug, missing"}
    end = await harness.run_job("echo bad >result; touch debug; exit 3", **TRANSFER | attributes)
    assert (end.reason, harness.read_file("result")) == (EndReason.EXITED, "good")
    assert harness.list_files() == {"result", "debug", "out", "err"}


@pytest.mark.parametrize("attributes", [{}, TRANSFER | {"TransferOutput": ""}])
async def test_a_core_file_is_named_after_its_job(harness, attributes):
    end = await harness.run_job("kill -SEGV $$", CoreSize=-1, **attributes)
    with open("/proc/sys/kernel/core_pattern") as pattern:  # noqa: ASYNC230 (procfs does not block)
        if pattern.read().strip() not in ("core", "core.%p") or not end.attributes["JobCoreDumped"]:
            pytest.skip("the kernel writes no core files to the working directory")
    assert end.attributes["JobCoreFileName"] == f"{harness.work_directory}/core.1.0"
    assert harness.list_files() == {"core.1.0", "out", "err"}


@pytest.mark.parametrize(
    ("rules", "name", "expected"),
    [
        ("a=b; b=c", "a", "c"),
        ("a=d/b; d=e", "a", "e/b"),
        ("d=e; e=f; f/x=g", "d/x", "f/x"),
        ("a=b; b=a", "a", "b"),
        ("a=a/result", "a", "a/result"),
    ],
)
def test_chained_remaps(rules, name, expected):
    assert remap_name(name, parse_remaps(rules)) == expected


async def test_an_out_of_memory_hold_records_memory_usage(harness):
    harness.load_config("PYSCHEDD_ENFORCE_MEMORY = true")
    end = await harness.run_job("x=$(head -c 4000000 /dev/zero | tr '\\0' x); sleep 99", slot={"Memory": 1})
    assert (end.attributes["HoldReasonCode"], end.attributes["ResidentSetSize"] > 1024) == (34, True)
    assert b"ResidentSetSize" in end.attributes["MemoryUsage"]
