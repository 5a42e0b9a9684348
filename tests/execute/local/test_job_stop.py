import os
import shutil
import signal

import pytest

from pyschedd.execute.interface import Assignment, EndReason, StartReport
from pyschedd.execute.local import processes

# A child, an orphan in a session of its own, and one that has also dropped its environment.
PROCESS_TREE_SCRIPT = """
echo $$ >pids; echo $PPID >starter
sleep 99 & echo $! >>pids
(setsid sleep 99 & echo $! >>pids)
(setsid env -i sleep 99 & echo $! >>pids)
touch up
"""


async def start_process_tree(harness, before="", after="wait"):
    run = await harness.start_and_wait(before + PROCESS_TREE_SCRIPT + after, until="up")
    return run, harness.read_processes("pids")


def get_starter_and_runner(harness):
    (starter,) = harness.read_processes("starter")
    return starter, processes.get_process(starter.parent_pid)


def get_process_states(harness, family):
    return {harness.get_process_state(process) for process in family}


async def test_remaining_processes_are_killed_when_the_main_process_exits(harness):
    run, family = await start_process_tree(harness, after="until [ -e go ]; do sleep 0.01; done")
    harness.write_file("go")
    assert (await harness.wait_for_end(run)).reason is EndReason.EXITED
    assert get_process_states(harness, family) == {"gone"}


@pytest.mark.parametrize("name", ["SIGUSR2", "usr2", str(int(signal.SIGUSR2))])
async def test_soft_signal(harness, name):
    run, family = await start_process_tree(harness, before="trap 'echo caught; exit' USR2")
    harness.executor.stop_run(run, name, 99)
    assert (await harness.wait_for_end(run)).reason is EndReason.STOPPED
    assert (harness.read_file("out"), get_process_states(harness, family)) == ("caught\n", {"gone"})


async def test_a_later_stop_can_only_shorten_the_grace(harness):
    run, family = await start_process_tree(
        harness, before="trap 'echo caught' TERM", after="while :; do wait; done"
    )
    harness.executor.stop_run(run, "SIGTERM", 99)
    await harness.wait_until(lambda: harness.read_file("out"))
    assert "gone" not in get_process_states(harness, family)
    for grace in (0.05, 99):
        harness.executor.stop_run(run, "SIGTERM", grace)
    assert (await harness.wait_for_end(run)).reason is EndReason.STOPPED
    assert (harness.read_file("out"), get_process_states(harness, family)) == ("caught\n", {"gone"})


async def test_suspend_resume_and_stop(harness):
    run, family = await start_process_tree(harness, before="trap 'echo caught; exit' TERM")
    for command, state in [("suspend", "T"), ("resume", "S"), ("suspend", "T")]:
        getattr(harness.executor, f"{command}_run")(run)
        await harness.wait_until(lambda state=state: get_process_states(harness, family) == {state})
    harness.executor.stop_run(run, "SIGTERM", 99)
    await harness.wait_for_end(run)
    assert harness.read_file("out") == "caught\n"


async def test_suspend_catches_racing_forks(harness):
    forker = "setsid sh -c 'for i in $(seq 150); do sleep 99 & touch up; done; wait'"
    run = await harness.start_and_wait(f"echo $PPID >starter; {forker} & wait", until="up")
    harness.executor.suspend_run(run)
    await harness.executor.peek_file(run, "stdout", 0, 1)
    await harness.executor.peek_file(run, "stdout", 0, 1)  # answered only after the suspension
    family = processes.find_descendants([get_starter_and_runner(harness)[0].pid])
    assert len(family) > 2
    assert get_process_states(harness, family) <= {"T", "D", "gone"}


@pytest.mark.parametrize(
    "attributes",
    [
        {"In": "pipe"},
        {"Out": "pipe"},
        {"ShouldTransferFiles": "YES", "Out": "pipe"},
    ],
)
async def test_stop_ends_a_run_that_hangs_on_a_file(harness, attributes):
    await harness.run_job("true")  # A runner's first starter is not reused.
    os.mkfifo(harness.work_directory / "pipe")
    await harness.run_job("echo $PPID >starter")
    starter, _ = get_starter_and_runner(harness)
    run = harness.start_job("true", **attributes)
    if "ShouldTransferFiles" in attributes:
        await harness.wait_for_report(StartReport, run)
    else:
        await harness.wait_until(lambda: list(harness.root.glob("execute/*/scratch/.machine.ad")))
    await harness.wait_until(lambda: harness.get_process_state(starter) == "S")
    harness.executor.stop_run(run, "SIGTERM", 99)
    assert (await harness.wait_for_end(run)).reason is EndReason.STOPPED


async def test_stop_right_after_start(harness):
    runs = [harness.start_job("sleep 99") for _ in range(5)]
    for run in runs:
        harness.executor.suspend_run(run)
        harness.executor.stop_run(run, "SIGTERM", 99)
    assert {(await harness.wait_for_end(run)).reason for run in runs} == {EndReason.STOPPED}


@pytest.mark.parametrize("victims", [[0], [1], [0, 1]], ids=["starter", "runner", "both"])
async def test_killing_the_starter_or_runner_loses_the_run_and_leaves_no_process(harness, victims):
    run, family = await start_process_tree(harness)
    if len(victims) == 2:
        family.pop()  # with both killed, an orphan without the marker cannot be attributed to the job
        processes.send_signal(harness.read_processes("pids")[-1], signal.SIGKILL)
    targets = [get_starter_and_runner(harness)[victim] for victim in victims]
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for process in targets:
            processes.send_signal(process, signal_number)
    assert (await harness.wait_for_end(run)).reason is EndReason.LOST
    assert get_process_states(harness, family) == {"gone"}
    assert not list(harness.root.glob("execute/*"))
    assert (await harness.run_job("true")).reason is EndReason.EXITED


async def test_jobs_die_with_the_runner_while_there_is_no_daemon(harness):
    _, family = await start_process_tree(harness)
    await harness.disconnect_executor()
    processes.send_signal(get_starter_and_runner(harness)[1], signal.SIGKILL)
    await harness.wait_until(lambda: get_process_states(harness, family) == {"gone"})
    assert await harness.connect_executor() == set()


async def test_the_next_daemon_receives_reports_of_known_runs(harness):
    forgotten_run = (await harness.run_job("true")).run
    harness.executor.forget_run(forgotten_run)
    retained_run = (await harness.run_job("exit 4")).run
    exited_run = await harness.start_and_wait("echo $$ >late; until [ -e go ]; do sleep 0.01; done; exit 5")
    running, family = await start_process_tree(harness)
    await harness.disconnect_executor()
    await harness.wait_until(lambda: "late" in harness.list_files() and harness.read_file("late"))
    exited_processes = harness.read_processes("late")
    harness.write_file("go")
    await harness.wait_until(lambda: get_process_states(harness, exited_processes) == {"gone"})
    harness.reports.clear()

    assert await harness.connect_executor() == {retained_run, exited_run, running}
    assert [
        (await harness.wait_for_end(run)).attributes["ExitCode"] for run in (retained_run, exited_run)
    ] == [4, 5]
    await harness.wait_for_report(StartReport, running)
    harness.executor.start_run(Assignment(running, {}, {}))
    assert "gone" not in get_process_states(harness, family)
    harness.executor.stop_run(running, "SIGTERM", 99)
    assert (await harness.wait_for_end(running)).reason is EndReason.STOPPED


async def test_the_runner_exits_without_daemon_and_runs(harness):
    # The starter is found while its job runs, since a runner's first starter may exit with its job.
    run, _ = await start_process_tree(harness, after="until [ -e go ]; do sleep 0.01; done")
    supervisors = get_starter_and_runner(harness)
    harness.write_file("go")
    await harness.wait_for_end(run)
    harness.executor.forget_run(run)
    await harness.wait_until(lambda: not harness.executor._active_session.outbox)
    await harness.disconnect_executor()
    await harness.wait_until(lambda: get_process_states(harness, supervisors) == {"gone"})
    assert os.listdir(harness.runner_directory) == ["runner.log"]


async def test_the_runner_exits_when_its_directory_is_deleted(harness):
    _, family = await start_process_tree(harness)
    family += get_starter_and_runner(harness)
    await harness.disconnect_executor()
    shutil.rmtree(harness.runner_directory)
    await harness.wait_until(lambda: get_process_states(harness, family) == {"gone"})


@pytest.mark.parametrize("serving", [True, False])
async def test_shutdown_leaves_no_process(harness, serving):
    run, family = await start_process_tree(harness, before="trap '' TERM")
    family += get_starter_and_runner(harness)
    if not serving:
        await harness.disconnect_executor()
    await harness.executor.shut_down()
    assert get_process_states(harness, family) == {"gone"}
    assert (await harness.wait_for_end(run)).reason is EndReason.LOST


def test_a_recycled_pid_is_not_signalled():
    received = []
    previous = signal.signal(signal.SIGUSR2, lambda *_: received.append(True))
    try:
        current = processes.get_process(os.getpid())
        processes.send_signal(current._replace(start_time=current.start_time - 1), signal.SIGUSR2)
        assert not received
        processes.send_signal(current, signal.SIGUSR2)
        assert received
    finally:
        signal.signal(signal.SIGUSR2, previous)


async def test_both_child_lookup_methods_agree(harness):
    _, family = await start_process_tree(harness)
    starter = get_starter_and_runner(harness)[0].pid
    scanned = {process.pid for process in processes._build_children_lookup()(starter)}
    assert {family[0].pid, family[2].pid, family[3].pid} == scanned
    assert scanned < {process.pid for process in processes.find_descendants([starter])}
