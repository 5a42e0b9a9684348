import pytest

from pyschedd.queue.access import Caller
from pyschedd.queue.schema import JOBS_TABLE
from pyschedd.settings.errors import ConfigError


def test_a_time_dependent_system_rule_fires(open_queue):
    queue = open_queue(
        """
        SYSTEM_PERIODIC_HOLD_NAMES = Old
        SYSTEM_PERIODIC_HOLD_Old = time() - QDate > Timeout
        SYSTEM_PERIODIC_HOLD_Old_REASON = strcat("waited over ", Timeout)
        SYSTEM_PERIODIC_HOLD_Old_SUBCODE = ProcId
        """
    )
    queue.submit_jobs(3, Timeout=[10, 100, 20])
    queue.now += 50
    queue.run_periodic_pass()
    assert queue.query_jobs("JobStatus", "HoldReason", "HoldReasonCode", "HoldReasonSubCode") == [
        (5, "waited over 10", 26, 0),
        (1, None, None, None),
        (5, "waited over 20", 26, 2),
    ]


def test_one_pass_applies_one_transition(queue):
    queue.submit_jobs(PeriodicHold=True, PeriodicRelease=True)
    statuses = []
    for _ in range(3):
        queue.run_periodic_pass()
        statuses += queue.query_jobs("JobStatus")
    assert statuses == [5, 1, 5]


def test_policy_never_releases_a_users_hold(queue):
    queue.submit_jobs(PeriodicRelease=True)
    queue.apply_action("hold", "1")
    queue.run_periodic_pass()
    assert queue.query_jobs("JobStatus") == [5]


@pytest.mark.parametrize(("limit", "code"), [("AllowedJobDuration", 46), ("AllowedExecuteDuration", 47)])
def test_time_limits(queue, limit, code):
    queue.submit_jobs(**{limit: 60})
    queue.start_job()
    queue.now += 59
    queue.run_periodic_pass()
    assert queue.query_jobs("JobStatus") == [2]
    queue.now += 2
    queue.run_periodic_pass()
    assert (queue.query_jobs("JobStatus", "HoldReasonCode"), queue.run_commands) == (
        [(5, code)],
        ["START", "STOP"],
    )


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [(2, "00:02"), (30, "00:30"), (90, "01:30"), (600, "10:00"), (3600, "1:00:00"), (86400, "1+00:00:00")],
)
def test_a_time_limit_is_shown_with_its_minutes(queue, seconds, shown):
    queue.submit_jobs(AllowedJobDuration=seconds)
    queue.start_job()
    queue.now += seconds
    queue.run_periodic_pass()
    assert queue.query_jobs("HoldReason") == [f"The job exceeded allowed job duration of {shown}"]


def test_periodic_vacate(queue):
    queue.submit_jobs(PeriodicVacate=True)
    queue.start_job()
    queue.run_periodic_pass()
    queue.evict_job()
    assert queue.query_jobs("JobStatus", "VacateReasonCode") == [(1, 1000)]


@pytest.mark.parametrize(
    ("attributes", "status", "event"),
    [
        ({"OnExitRemove": b"ExitCode == 0"}, 1, "EVICTED"),
        ({"OnExitRemove": b"Missing"}, 4, "TERMINATED"),
        ({"OnExitHold": b"ExitCode == 7", "OnExitRemove": False}, 5, "HELD"),
        ({"PeriodicRemove": b"ExitCode == 7"}, 3, "ABORTED"),
    ],
)
def test_at_exit(queue, attributes, status, event):
    queue.submit_jobs(LeaveJobInQueue=True, **attributes)
    queue.start_job()
    queue.exit_job(7)
    assert (queue.query_jobs("JobStatus"), queue.get_event_names()[2:]) == ([status], [event])


def test_a_broken_rule_names_its_line(open_queue):
    with pytest.raises(ConfigError, match=":2: SYSTEM_PERIODIC_REMOVE: expected a value"):
        open_queue("\nSYSTEM_PERIODIC_REMOVE = JobStatus ==\n")


def test_a_long_pass_is_resumed_within_a_block_and_holds_no_job(open_queue):
    queue = open_queue("PYSCHEDD_MAX_POLICY_TIME = 0.000000001")
    queue.submit_jobs(20, PeriodicRemove=[f"ProcId % 2 == 1 || JobPrio > {n}".encode() for n in range(20)])
    start = queue.run_transaction(queue.queue_config.policy.run_periodic_pass)
    assert start and queue.query_jobs("JobStatus") == [1] * 20
    while start:
        start = queue.run_transaction(queue.queue_config.policy.run_periodic_pass, start)
    assert queue.query_jobs("ProcId", "JobStatus") == [(proc, 1) for proc in range(0, 20, 2)]


def test_policy_sees_the_current_run_in_remote_wall_clock_time(queue):
    queue.submit_jobs(
        PeriodicHold=b"RemoteWallClockTime > 100",
        PeriodicHoldReason=b'strcat("ran ",int(RemoteWallClockTime))',
        PeriodicHoldSubCode=b"int(RemoteWallClockTime)",
    )
    queue.start_job()
    queue.now += 60
    queue.evict_job()
    queue.start_job()
    queue.now += 40
    queue.run_periodic_pass()
    assert queue.query_jobs("JobStatus", "RemoteWallClockTime") == [(2, 60)]
    queue.now += 1
    queue.run_periodic_pass()
    queue.evict_job()
    assert queue.query_jobs("HoldReason", "HoldReasonSubCode", "RemoteWallClockTime") == [
        ("ran 101", 101, 101)
    ]


@pytest.mark.parametrize("rule", ["PeriodicRelease", "PeriodicRemove"])
def test_policy_skips_a_job_whose_input_is_being_spooled(queue, rule):
    queue.submit_jobs(JobStatus=5, HoldReasonCode=16, **{rule: True})
    queue.run_periodic_pass()
    assert queue.query_jobs("JobStatus", "HoldReasonCode") == [(5, 16)]


def test_only_jobs_with_an_over_budget_policy_are_held(open_queue):
    queue = open_queue("PYSCHEDD_MAX_POLICY_TIME = 1000")
    slow = " || ".join(f"size(split(strcat(Text, {n}))) < 0" for n in range(200)).encode()
    for _ in range(8):
        queue.submit_jobs(Text="a " * 100_000, PeriodicHold=slow)
        queue.submit_jobs(caller=Caller("bob"), PeriodicHold=b"ClusterId == 2")
    assert len(queue.store.snapshot.tables[JOBS_TABLE].blocks) == 1
    queue.run_periodic_pass()
    assert queue.query_jobs("HoldReasonCode") == [5, 3] + [5, None] * 7


@pytest.mark.parametrize(
    ("attributes", "exit_code", "expected"),
    [
        ({"JobUniverse": 7}, 1, (300, 1)),
        ({"JobUniverse": 7}, 0, (None, None)),
        ({"JobUniverse": 7, "DisableCoolDown": True}, 1, (None, None)),
        ({"JobUniverse": 12}, 1, (None, None)),
    ],
)
def test_a_failing_scheduler_job_cools_down(queue, attributes, exit_code, expected):
    queue.submit_jobs(OnExitRemove=False, **attributes)
    queue.start_job()
    queue.exit_job(exit_code)
    assert queue.query_jobs("JobStatus", "JobCoolDownExpiration - time()", "NumJobCoolDowns") == [
        (1, *expected)
    ]
