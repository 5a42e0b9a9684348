from pyschedd.queue import run_progress
from pyschedd.queue.schema import encode_job_key


def test_a_checkpoint_restarts_the_allowed_execute_duration(queue):
    queue.submit_jobs(AllowedExecuteDuration=60)
    queue.start_job()
    queue.now += 50
    queue.run_transaction(run_progress.record_transfers, [encode_job_key(1, 0)], True, True)
    queue.now += 50
    queue.run_periodic_pass()
    assert queue.query_jobs("JobStatus") == [2]
    queue.now += 11
    queue.run_periodic_pass()
    assert queue.query_jobs("JobStatus", "HoldReasonCode") == [(5, 47)]


def test_removal_shortens_the_grace_period_of_a_held_job(queue):
    queue.submit_jobs(2)
    queue.start_job()
    queue.apply_action("hold", "1")
    queue.apply_action("remove", "1")
    assert queue.run_commands == ["START", "STOP", "STOP"]
