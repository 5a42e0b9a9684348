"""Job state transitions, including races, as sequences of inputs."""

import pytest

from pyschedd.common.errors import RefusedError
from pyschedd.queue import run_progress, run_updates
from pyschedd.queue.access import Caller
from pyschedd.queue.schema import encode_job_key


@pytest.fixture
def running_queue(queue):
    queue.submit_jobs()
    queue.start_job()
    assert (queue.get_event_names(), queue.run_commands) == (["SUBMIT", "EXECUTE"], ["START"])
    queue.events.clear()
    queue.run_commands.clear()
    return queue


def test_a_run_is_accounted_for(running_queue):
    running_queue.now += 10
    running_queue.apply_action("suspend", "1.0")
    running_queue.now += 5
    running_queue.apply_action("continue", "1.0")
    running_queue.exit_job(3)
    attributes = ("JobStatus", "ExitCode", "RemoteWallClockTime", "CumulativeSuspensionTime", "NumJobStarts")
    assert running_queue.query_history(*attributes) == [(4, 3, 15.0, 5, 1)]
    assert running_queue.get_event_names() == ["SUSPENDED", "UNSUSPENDED", "TERMINATED"]
    assert running_queue.run_commands == ["SUSPEND", "RESUME"]


def test_a_removed_job_is_logged_and_archived_only_after_it_stops(running_queue):
    assert running_queue.apply_action("remove", "1.0") == {"done": 1}
    assert (
        running_queue.query_jobs("JobStatus"),
        running_queue.get_event_names(),
        running_queue.run_commands,
    ) == ([3], [], ["STOP"])
    running_queue.reopen_store()
    running_queue.evict_job()
    assert (running_queue.query_jobs("JobStatus"), running_queue.query_history("JobStatus")) == ([], [3])
    assert running_queue.get_event_names() == ["EVICTED", "ABORTED"]


def test_exits_while_being_held(running_queue):
    running_queue.apply_action("hold", "1.0")
    running_queue.exit_job()
    assert (running_queue.query_jobs("JobStatus"), running_queue.get_event_names()) == (
        [5],
        ["EVICTED", "HELD"],
    )


def test_held_released_and_removed_before_it_has_stopped(running_queue):
    for action in ("hold", "release", "remove"):
        running_queue.apply_action(action, "1.0")
    assert running_queue.query_jobs("JobStatus") == [3]
    running_queue.evict_job()
    assert running_queue.get_event_names() == ["EVICTED", "HELD", "RELEASED", "ABORTED"]


def test_held_and_released_while_starting(queue):
    queue.submit_jobs()
    queue.run_transaction(run_updates.record_starts, {encode_job_key(1, 0): {}})
    queue.apply_action("hold", "1")
    queue.apply_action("release", "1")
    queue.run_transaction(run_progress.record_executions, {encode_job_key(1, 0): {}})
    queue.evict_job()
    queue.start_job()
    assert queue.get_event_names() == ["SUBMIT", "EVICTED", "HELD", "RELEASED", "EXECUTE"]
    assert queue.query_jobs("NumJobStarts") == [1]


def test_removed_while_starting(queue):
    queue.submit_jobs()
    queue.run_transaction(run_updates.record_starts, {encode_job_key(1, 0): {}})
    queue.apply_action("remove", "1")
    queue.run_transaction(run_progress.record_executions, {encode_job_key(1, 0): {}})
    queue.evict_job()
    assert queue.get_event_names() == ["SUBMIT", "EXECUTE", "EVICTED", "ABORTED"]


def test_force_removed_while_stopping(running_queue):
    running_queue.apply_action("remove", "1.0")
    running_queue.apply_action("force-remove", "1.0")
    running_queue.evict_job()
    assert (running_queue.query_jobs("JobStatus"), running_queue.run_commands) == ([], ["STOP", "KILL"])
    assert running_queue.get_event_names() == ["EVICTED", "ABORTED"]


def test_a_start_that_is_reported_twice_counts_once(running_queue):
    running_queue.run_transaction(run_progress.record_executions, {encode_job_key(1, 0): {}})
    assert (running_queue.query_jobs("NumJobStarts"), running_queue.get_event_names()) == ([1], [])


def test_a_job_is_held_after_repeated_lost_runs(queue):
    queue.submit_jobs()
    while queue.query_jobs("JobStatus") == [1]:
        queue.start_job()
        queue.run_transaction(run_updates.record_lost_runs, {encode_job_key(1, 0): {}})
    assert queue.query_jobs("JobStatus", "NumJobStarts") == [(5, 10)]


def test_holds_are_counted_by_reason(queue):
    queue.submit_jobs(PeriodicHold=b"NumHolds == 1")
    queue.apply_action("hold", "1")
    queue.apply_action("release", "1")
    queue.run_periodic_pass()
    assert queue.query_jobs("NumHoldsByReason.UserRequest", "NumHoldsByReason.JobPolicy", "NumHolds") == [
        (1, 1, 2)
    ]


def test_a_job_whose_input_is_being_spooled_stays_held(queue):
    queue.submit_jobs(2, JobStatus=5, HoldReasonCode=[16, 15])
    assert queue.apply_action("release", "1") == {"done": 1, "wrong-status": 1}
    assert queue.query_jobs("JobStatus") == [5, 1]


def test_submission_on_hold_counts_as_a_hold(queue):
    queue.submit_jobs(2, JobStatus=[5, 1], HoldReasonCode=[15, None])
    assert queue.query_jobs("NumHolds", "NumHoldsByReason.SubmittedOnHold") == [(1, 1), (None, None)]


def test_permissions_on_other_users_jobs(queue):
    queue.submit_jobs(2)
    queue.submit_jobs(1, caller=Caller("bo"), Owner="ada")
    assert queue.apply_action("remove", constraint="true", caller=Caller("bo")) == {"done": 1, "denied": 2}
    with pytest.raises(RefusedError, match="other users' jobs"):
        queue.edit_jobs("1.0", caller=Caller("bo"), Colour="red")
    assert queue.apply_action("hold", "1", caller=Caller("root", is_super=True)) == {"done": 2}


def test_removal_cascades_only_to_the_owners_dependents(queue):
    queue.submit_jobs(OtherJobRemoveRequirements="Parent =?= 1")
    queue.submit_jobs(Parent=1, OtherJobRemoveRequirements="Parent =?= 2 || ClusterId == 1")
    queue.submit_jobs(Parent=2)
    queue.submit_jobs(Parent=1, caller=Caller("bo"))
    assert queue.apply_action("remove", "1") == {"done": 1}
    assert queue.query_jobs("ClusterId") == [4]
    assert "fired when job (2.0) was removed" in queue.query_history("RemoveReason")[0]


def test_setting_the_status_is_an_action(queue):
    queue.submit_jobs()
    queue.edit_jobs("1.0", JobStatus=5)
    assert (queue.query_jobs("JobStatus", "NumHolds"), queue.get_event_names()) == (
        [(5, 1)],
        ["SUBMIT", "HELD"],
    )
    with pytest.raises(RefusedError, match="only to 1, 3 or 5"):
        queue.edit_jobs("1.0", JobStatus=2)


def test_clearing_leave_in_queue_archives_the_job(queue):
    queue.submit_jobs(LeaveJobInQueue=True)
    queue.apply_action("remove", "1")
    assert queue.query_jobs("JobStatus") == [3]
    queue.edit_jobs("1", LeaveJobInQueue=False)
    assert queue.query_history("JobStatus") == [3]


def test_jobs_materialize_as_capacity_is_freed(queue):
    queue.submit_jobs(5, JobMaterializeMaxIdle=2)
    assert queue.query_jobs("ProcId") == [0, 1]
    queue.start_job()
    assert queue.query_jobs("ProcId") == [0, 1, 2]
    queue.apply_action("hold", "1")
    queue.apply_action("remove", "1.1")
    queue.reopen_store()
    assert queue.query_jobs("ProcId") == [0, 2]
    queue.apply_action("remove", "1")
    queue.evict_job()
    assert (queue.query_jobs("ProcId"), sorted(queue.query_history("ProcId"))) == ([], [0, 1, 2])


@pytest.mark.parametrize("actions", [["remove"], ["hold", "release", "remove"]])
def test_actions_apply_to_all_unmaterialized_jobs(queue, actions):
    queue.submit_jobs(3000, JobMaterializeMaxIdle=2)
    for action in actions:
        queue.apply_action(action, "1")
    assert (queue.query_jobs("ProcId"), queue.query_history("ProcId")) == ([], [1, 0])


def test_a_status_constraint_skips_unmaterialized_jobs(queue):
    queue.submit_jobs(5, JobMaterializeMaxIdle=2)
    queue.apply_action("remove", constraint="JobStatus == 1")
    assert queue.query_jobs("ProcId") == [2, 3]
    queue.apply_action("hold", "1")
    queue.apply_action("release", constraint="JobStatus == 5")
    queue.apply_action("remove", "1.2")
    assert queue.query_jobs("ProcId") == [3, 4]


def test_removal_cascades_to_unmaterialized_dependents(queue):
    queue.submit_jobs(OtherJobRemoveRequirements="Parent =?= 1")
    queue.submit_jobs(5, Parent=1, JobMaterializeMaxIdle=1)
    queue.apply_action("remove", "1")
    assert queue.query_jobs("ClusterId") == []


def test_a_cluster_with_no_materialized_job_can_be_resumed(queue):
    queue.submit_jobs(3, JobMaterializeLimit=1)
    queue.edit_jobs("1", JobMaterializeLimit=0)
    queue.apply_action("remove", "1.0")
    assert queue.edit_jobs("1", JobMaterializeLimit=5) == 1
    assert queue.query_jobs("ProcId") == [1, 2]


def test_setting_the_status_applies_to_unmaterialized_jobs(queue):
    queue.submit_jobs(5, JobMaterializeMaxIdle=2)
    queue.edit_jobs("1", JobStatus=3)
    assert queue.query_jobs("ProcId") == []


def test_limits_count_the_jobs_that_materialize_immediately(open_queue):
    queue = open_queue("MAX_JOBS_PER_OWNER = 10")
    queue.submit_jobs(100, JobMaterializeLimit=10)
    with pytest.raises(RefusedError, match="MAX_JOBS_PER_OWNER"):
        queue.submit_jobs(100, JobMaterializeLimit=1)


def test_raising_the_limit_materializes_jobs(queue):
    queue.submit_jobs(10, JobMaterializeMaxIdle=2)
    queue.edit_jobs("1", JobMaterializeMaxIdle=4)
    assert queue.query_jobs("ProcId") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"Sum": b"1 +"}, "the value of Sum is refused"),
        ({"Big": 2**63}, "64 bits"),
        ({"Text": "a\0b"}, "NUL"),
        ({"Map": {}}, "must be a number"),
        ({"#run": 1}, "not an attribute's name"),
        ({"JobStatus": 2}, "JobStatus 1 or 5"),
    ],
)
def test_invalid_ads_are_refused_atomically(queue, attributes, cause):
    with pytest.raises(RefusedError, match=cause):
        queue.submit_jobs(**attributes)
    assert (queue.query_jobs("ClusterId"), queue.submit_jobs()) == ([], 2)
