"""InitialWaitDuration, and the durations of the phases of a run."""

from pyschedd.queue import run_progress, run_updates
from pyschedd.queue.schema import encode_job_key

KEY = encode_job_key(1, 0)
DURATIONS = [f"Activation{phase}Duration" for phase in ("Setup", "Execution", "Teardown", "")]


def transfer_output(queue, seconds):
    queue.run_transaction(run_progress.record_transfers, [KEY], True, False)
    queue.now += seconds
    queue.run_transaction(run_progress.record_transfers, [KEY], True, True)


def test_the_phases_add_up_to_the_run(queue):
    queue.submit_jobs()
    queue.now += 100
    queue.run_transaction(run_updates.record_starts, {KEY: {}})
    started = {KEY: {"JobCurrentStartExecutingDate": int(queue.now) + 3}}
    queue.now += 10  # The report is late.
    queue.run_transaction(run_progress.record_executions, started)
    assert queue.query_jobs("InitialWaitDuration", *DURATIONS) == [(100, 3, None, None, None)]
    queue.now += 13
    transfer_output(queue, 7)
    queue.exit_job()
    assert queue.query_history("InitialWaitDuration", *DURATIONS) == [(100, 3, 20, 7, 30)]


def test_each_checkpoint_ends_an_execution(queue):
    queue.submit_jobs()
    queue.start_job()
    for seconds in (5, 12):
        queue.now += seconds
        transfer_output(queue, 0)
        checkpoint = {KEY: {"JobLastCheckpointTime": int(queue.now)}}
        for _ in range(2):  # Later reports repeat the time.
            queue.run_transaction(run_progress.record_usage, checkpoint)
            assert queue.query_jobs("ActivationExecutionDuration") == [seconds]
    queue.now += 40
    queue.evict_job()
    assert queue.query_jobs(*DURATIONS) == [(0, 40, 0, 57)]


def test_the_initial_wait_is_from_materialization_to_the_first_start(queue):
    queue.submit_jobs(2, JobMaterializeLimit=1)
    queue.now += 50
    queue.apply_action("remove", "1.0")
    for _ in range(2):
        queue.now += 8
        queue.start_job(proc=1)
        queue.evict_job(proc=1)
    assert queue.query_jobs("InitialWaitDuration") == [8]


def test_jobs_that_exit_together_get_their_own_totals_whatever_they_had(queue):
    previous_totals = [None, 5, "text", b"Missing", 2**63 - 1]
    queue.submit_jobs(5, RemoteWallClockTime=previous_totals, CommittedTime=previous_totals)
    for proc in range(5):
        queue.run_transaction(run_updates.record_starts, {KEY + proc: {"CpusProvisioned": 2}})
        if proc:
            queue.run_transaction(run_progress.record_executions, {KEY + proc: {}})
        queue.now += 10
    ended = {KEY + proc: {"ExitBySignal": False, "ExitCode": 0} for proc in range(5)}
    queue.run_transaction(run_updates.record_exits, ended, queue.queue_config.policy)
    names = "ProcId", "ActivationDuration", "RemoteWallClockTime", "CommittedTime", "CommittedSlotTime"
    assert sorted(queue.query_history(*names)) == [
        (0, None, 50, 50, 100),
        (1, 40, 45, 45, 80),
        (2, 30, 30, 30, 60),
        (3, 20, 20, 20, 40),
        (4, 10, 10, 10, 20),
    ]
