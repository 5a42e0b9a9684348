import pytest


def test_a_job_takes_a_dynamic_slot(make_harness):
    harness = make_harness()
    harness.submit_jobs(RequestCpus=3, RequestMemory=1000)
    assert harness.run_cycle() == ["1.0"]
    assert harness.get_slot_values("Name", "SlotType", "State", "Activity", "Cpus", "Memory", "JobId") == [
        ("slot1@host", "Partitionable", "Unclaimed", "Idle", 1, 3072, None),
        ("slot1_1@host", "Dynamic", "Claimed", "Busy", 3, 1024, "1.0"),
    ]
    match = harness.matches["1.0"]
    assert match.attributes == {
        "RemoteHost": "slot1_1@host",
        "RemoteSlotID": 1,
        "StartdIpAddr": match.slot["StartdIpAddr"],
        "CpusProvisioned": 3,
        "MemoryProvisioned": 1024,
        "DiskProvisioned": 1024,
        "MachineAttrCpus0": 3,
        "MachineAttrSlotWeight0": 3,
    }
    assert match.run_overrides == {"requestdisk": 10}
    harness.finish_jobs("1.0")
    assert harness.get_slot_values("Cpus", "Memory", "Disk") == [(4, 4096, 1_000_000)]


def test_jobs_start_by_priority_and_then_by_id(make_harness):
    harness = make_harness()
    harness.submit_jobs(4, RequestCpus=4, JobPrio=[-5, 0, 10, 0])
    harness.submit_jobs(2, RequestCpus=4, JobPrio=[0, 3])
    harness.submit_jobs(RequestCpus=4, JobPrio=-9, PreJobPrio1=1)
    harness.submit_jobs(RequestCpus=4, PostJobPrio2=1)
    assert harness.run_all_jobs() == ["3.0", "1.2", "2.1", "4.0", "1.1", "1.3", "2.0", "1.0"]


@pytest.mark.parametrize(("universe", "name"), [(7, "Scheduler"), (12, "Local")])
def test_local_and_scheduler_jobs_start_by_priority_across_submitters(make_harness, universe, name):
    harness = make_harness(f"START_{name}_UNIVERSE = Total{name}JobsRunning < 1")
    harness.submit_jobs(2, user="ada", JobUniverse=universe, JobPrio=[0, 5])
    harness.submit_jobs(2, user="bob", JobUniverse=universe, JobPrio=[9, 0])
    assert harness.run_all_jobs() == ["2.0", "1.1", "1.0", "2.1"]


def test_matching_in_time_slices_gives_the_same_result(make_harness):
    def run_all(slice_seconds):
        harness = make_harness(f"NUM_SLOTS = 4\nPYSCHEDD_MAX_POLICY_TIME = {slice_seconds}")
        requirements = "TARGET.SlotID != 2 && (TARGET.SlotID != 3 || time() < 0)"
        harness.submit_jobs(10, requirements, RequestMemory=b"100 + ProcId", Rank=b"TARGET.SlotID")
        harness.run_cycle()
        while harness.matchmaker.get_next_match_time() == harness.now:
            harness.run_cycle()
        return {job: match.attributes["RemoteHost"] for job, match in harness.matches.items()}

    assert run_all("0.000000001") == run_all("1000") == {"1.0": "slot4_1@host", "1.1": "slot1_1@host"}


def test_slot_policy_is_resumed_in_the_next_time_slice(make_harness):
    harness = make_harness("PREEMPT = true\nPYSCHEDD_MAX_POLICY_TIME = 0.000000001")
    harness.submit_jobs(3)
    while len(harness.matches) < 3:
        harness.run_cycle()
    actions = harness.matchmaker.evaluate_slot_policy(harness.jobs, harness.now)
    while harness.matchmaker.policy_interval < 1:
        actions += harness.matchmaker.evaluate_slot_policy(harness.jobs, harness.now)
    assert actions == [(harness.get_job_key(f"1.{proc}"), "preempt") for proc in range(3)]


@pytest.mark.parametrize("universe", [7, 12])
def test_local_and_scheduler_jobs_take_no_slot(make_harness, universe):
    harness = make_harness(
        "START_LOCAL_UNIVERSE = TotalLocalJobsRunning < 6\nMAX_RUNNING_SCHEDULER_JOBS_PER_OWNER = 6"
    )
    harness.submit_jobs(8, JobUniverse=universe)
    assert len(harness.run_cycle()) == 6
    assert harness.matches["1.0"].slot == {}
    assert harness.matchmaker.build_schedd_attributes()["TotalLocalJobsRunning"] == (
        6 if universe == 12 else 0
    )
    assert harness.get_slot_values("Cpus") == [(4,)]
    assert (
        "_UNIVERSE"
        in (
            why := harness.matchmaker.find_blocking_reason(
                harness.get_job_key("1.6"), harness.get_job_ad("1.6")
            )
        )
        or "PER_OWNER" in why
    )
    harness.finish_jobs("1.0")
    assert harness.run_cycle() == ["1.6"]
    assert (harness.rejected, harness.matchmaker.get_next_match_time()) == ([], None)


def test_smaller_jobs_start_before_one_that_does_not_fit(make_harness):
    harness = make_harness()
    harness.submit_jobs(RequestCpus=2)
    harness.run_cycle()
    harness.submit_jobs(RequestCpus=4, JobPrio=10)
    harness.submit_jobs()
    assert harness.run_cycle() == ["3.0"]
    harness.submit_jobs()
    harness.finish_jobs("1.0", "3.0")
    assert harness.run_cycle() == ["2.0"]
    assert harness.rejected == []


def test_requests_are_not_rounded_up_past_what_is_free(make_harness):
    harness = make_harness("MEMORY = 1000")
    harness.submit_jobs(2, RequestMemory=[700, 230])
    harness.run_cycle()
    assert harness.get_slot_values("Memory") == [(2,), (768,), (230,)]


def test_job_and_slot_requirements_both_apply(make_harness):
    harness = make_harness('Building = "east"\nSTARTD_ATTRS = Building\nSTART = Member =?= true')
    harness.submit_jobs()
    harness.submit_jobs(requirements='Building == "west"', Member=True)
    harness.submit_jobs(3, requirements='Building == "east"', Member=[True, 1, b"Other"], Other=True)
    assert harness.run_cycle() == ["3.0", "3.2"]
    assert harness.rejected == ["1.0", "2.0", "3.1"]
    harness.edit_job("1.0", Member=True)
    assert harness.run_cycle() == ["1.0"]


def test_a_rejection_is_reported_once(make_harness):
    harness = make_harness()
    harness.submit_jobs(3, RequestMemory=[5000, 128, b'"much"'])
    harness.submit_jobs(requirements="false")
    assert harness.run_cycle() == ["1.1"]
    harness.edit_job("1.0", JobPrio=3)
    harness.finish_jobs("1.1")
    assert harness.run_cycle() == harness.run_cycle(100) == []
    assert harness.rejected == ["1.0", "1.2", "2.0"]
    assert harness.matchmaker.get_next_match_time() is None


def test_job_is_rematched_after_an_unused_claim_is_released(make_harness):
    harness = make_harness()
    harness.submit_jobs(2, RequestCpus=4)
    key = harness.get_job_key("1.0")
    assert [match.key for match in harness.matchmaker.match_jobs(harness.jobs, harness.now).matches] == [key]
    harness.edit_job("1.1", JobPrio=-1)
    assert harness.run_cycle() == []
    harness.matchmaker.release_claim(key, harness.now)
    assert harness.run_cycle() == ["1.0"]


def test_requirements_that_read_the_clock_are_tried_again(make_harness):
    harness = make_harness()
    harness.submit_jobs(requirements=f"time() >= {harness.now + 10}")
    harness.submit_jobs(requirements=f"time() >= {harness.now + 10} && Cpus > 1 && Absent")
    assert harness.run_cycle() == []
    assert harness.matchmaker.get_next_match_time() == harness.now + 1
    assert harness.run_cycle(9) == []
    assert harness.run_cycle(1) == ["1.0"]
    assert (harness.rejected, harness.matchmaker.get_next_match_time()) == (["1.0", "2.0"], None)


def test_start_may_read_the_time_of_day(make_harness):
    harness = make_harness()
    minute = harness.get_slot_values("ClockMin")[0][0]
    harness = make_harness(f"START = ClockMin == {(minute + 5) % 1440}")
    harness.submit_jobs()
    assert harness.run_cycle() == harness.run_cycle(240) == []
    assert harness.run_cycle(60) == ["1.0"]


def test_requirements_read_current_free_resources(make_harness):
    harness = make_harness()
    harness.submit_jobs(requirements="Cpus == 3")
    assert harness.run_cycle() == []
    assert harness.matchmaker.get_next_match_time() is None
    harness.submit_jobs()
    assert harness.run_cycle() + harness.run_cycle(1) == ["2.0", "1.0"]
    harness.submit_jobs(requirements="Cpus == 4")
    assert harness.run_cycle() == []
    harness.finish_jobs("1.0", "2.0")
    assert harness.run_cycle() == ["3.0"]


def test_a_request_may_depend_on_the_slot(make_harness):
    harness = make_harness()
    harness.submit_jobs(3, RequestMemory=b"TARGET.TotalMemory / 2")
    assert harness.run_cycle() == ["1.0", "1.1"]
    assert harness.matches["1.1"].attributes["MemoryProvisioned"] == 2048


def test_eval_may_read_any_attribute(make_harness):
    harness = make_harness()
    harness.submit_jobs(2, requirements='eval(strcat("Is", "Ready"))', IsReady=[False, True])
    harness.submit_jobs(requirements='eval(strcat("Is", "Ready"))')
    assert harness.run_cycle() == ["1.1"]
    harness.edit_job("2.0", IsReady=True)
    assert harness.run_cycle() == ["2.0"]


def test_deferred_jobs_wait_for_their_time(make_harness):
    harness = make_harness()
    start = int(harness.now)
    harness.submit_jobs(3, DeferralTime=[start + 50, b"time() + 20", None])
    assert harness.run_cycle() == ["1.2"]
    assert harness.run_cycle(19) == []
    assert harness.matchmaker.get_next_match_time() == start + 20
    assert harness.run_cycle(1) == ["1.1"]
    assert harness.matchmaker.get_next_match_time() == start + 50
    assert harness.run_cycle(30) == ["1.0"]
    assert (harness.rejected, harness.matchmaker.get_next_match_time()) == ([], None)


@pytest.mark.parametrize(
    ("knobs", "rank", "slot"),
    [
        ("", 0.0, 2),
        ("", b"SlotID", 3),
        ("NEGOTIATOR_PRE_JOB_RANK =", b"Cpus", 1),
        ("NEGOTIATOR_POST_JOB_RANK = SlotID", 0.0, 3),
        ("SLOT1_RANK = TARGET.RequestCpus", b"SlotID", 1),
    ],
)
def test_ranks_choose_among_slots(make_harness, knobs, rank, slot):
    harness = make_harness(f"NUM_SLOTS_TYPE_1 = 1\nSLOT_TYPE_1 = cpus=2\nNUM_SLOTS_TYPE_2 = 2\n{knobs}")
    harness.submit_jobs(Rank=rank)
    harness.run_cycle()
    assert harness.matches["1.0"].attributes["RemoteHost"] == f"slot{slot}@host"


def test_concurrency_and_running_limits_block_jobs(make_harness):
    harness = make_harness("DATABASE_LIMIT = 3\nCONCURRENCY_LIMIT_DEFAULT_licence = 1\nMAX_JOBS_RUNNING = 3")
    harness.submit_jobs(2, ConcurrencyLimits="Database:2")
    harness.submit_jobs(2, ConcurrencyLimitsExpr=b'strcat("licence.", TARGET.Machine)')
    harness.submit_jobs(2)
    assert harness.run_cycle() == ["1.0", "2.0", "3.0"]

    def get_blocking_reason(job):
        return harness.matchmaker.find_blocking_reason(harness.get_job_key(job), harness.get_job_ad(job))

    assert get_blocking_reason("3.1") == "3 jobs are running, and MAX_JOBS_RUNNING is 3"
    harness.finish_jobs("3.0")
    assert get_blocking_reason("1.1") == "concurrency limit database: 2 of 3 in use, and the job needs 2"
    assert get_blocking_reason("2.1") == "concurrency limit licence.host: 1 of 1 in use, and the job needs 1"
    assert get_blocking_reason("3.1") is None
    harness.finish_jobs("1.0", "2.0")
    assert harness.run_cycle() == ["1.1", "2.1", "3.1"]


def test_the_slot_is_substituted_into_the_job(make_harness):
    harness = make_harness('Odd = "a\\"b"\nSTARTD_ATTRS = Odd')
    arguments = (
        "$$(opsys) $$(Absent:other) $$([TARGET.Memory * 2 + (Extra)]) $$(DOLLARDOLLAR)(Cpus) $$(Odd) $$"
    )
    harness.submit_jobs(Args=arguments, Extra=1, Sum=b'size("$$(Cpus)") + 1')
    harness.submit_jobs(2, Args=["$$(Absent)", "$$([1 +])"])
    harness.run_cycle()
    match = harness.matches["1.0"]
    assert (
        match.run_overrides["args"] == match.attributes["MATCH_EXP_Args"] == 'LINUX other 257 $$(Cpus) a"b $$'
    )
    assert (match.run_overrides["sum"], match.attributes["MATCH_Cpus"], match.failure) == (
        b'size("1") + 1',
        1,
        None,
    )
    assert harness.matches["2.0"].failure == ("Cannot expand $$ expression (Absent).", 0)
    assert harness.matches["2.1"].failure == ("Cannot expand $$ expression ([1 +]).", 0)


def test_machine_attributes_are_kept_for_earlier_runs(make_harness):
    harness = make_harness()
    harness.submit_jobs(JobMachineAttrs="MyCurrentTime", JobMachineAttrsHistoryLength=2)
    for _ in range(3):
        harness.run_cycle(1)
        harness.evict_job("1.0")
    times = {
        name: cell for name, cell in harness.get_job_ad("1.0").items() if name.startswith("machineattrmy")
    }
    assert times == {"machineattrmycurrenttime0": 1_000_003, "machineattrmycurrenttime1": 1_000_002}


def test_many_autoclusters_are_evaluated_over_several_cycles(make_harness):
    # Under a manual clock, only the count of new autoclusters ends a cycle, and not the CPU time.
    harness = make_harness("PYSCHEDD_CLOCK = manual\nSTART = TARGET.ProcId == 4999 || TARGET.ClusterId == 2")
    harness.submit_jobs(5000)
    harness.submit_jobs()
    assert harness.run_cycle() == ["2.0"]
    started = []
    while harness.matchmaker.get_next_match_time() == harness.now:
        started += harness.run_cycle()
    assert (started, len(harness.rejected), harness.matchmaker.get_next_match_time()) == (
        ["1.4999"],
        4999,
        None,
    )


@pytest.mark.parametrize("knobs", ["", "NEGOTIATOR_PRE_JOB_RANK = 0", "MAX_JOBS_RUNNING = 9"])
def test_bulk_placement_equals_per_job_placement(make_harness, knobs):
    """A concurrency limit that is never reached forces per-job placement."""

    def compute_placements(**attributes):
        sizes = enumerate((25, 12, 38, 25), 1)
        types = "".join(
            f"SLOT_TYPE_{n} = {share}%\nNUM_SLOTS_TYPE_{n} = 1\nSLOT_TYPE_{n}_PARTITIONABLE = true\n"
            for n, share in sizes
        )
        harness = make_harness(f"NUM_CPUS = 25\n{types}{knobs}")
        harness.submit_jobs(30, JobPrio=[proc % 7 == 0 for proc in range(30)], **attributes)
        harness.submit_jobs(20, RequestCpus=2, Rank=b"TARGET.SlotID % 2", JobPrio=1, **attributes)
        harness.submit_jobs(20, RequestMemory=300, **attributes)
        running = harness.run_cycle()
        while running:
            harness.finish_jobs(*running[::2])
            running = running[1::2] + harness.run_cycle()
        return [(job, match.attributes["RemoteHost"]) for job, match in harness.matches.items()]

    bulk_placements = compute_placements()
    assert len(bulk_placements) == 70 and bulk_placements == compute_placements(ConcurrencyLimits="plenty")


def test_a_job_starts_when_its_cool_down_expires(make_harness):
    harness = make_harness()
    harness.submit_jobs(2, JobUniverse=7, JobCoolDownExpiration=[int(harness.now) + 300, None])
    assert (harness.run_cycle(), harness.matchmaker.get_next_match_time()) == (["1.1"], harness.now + 300)
    assert (harness.run_cycle(299), harness.run_cycle(1)) == ([], ["1.0"])


def test_jobs_blocked_by_different_limits_start_in_order(make_harness):
    harness = make_harness("DB_LIMIT = 2\nCONCURRENCY_LIMIT_DEFAULT = 1")
    limits = ["db,a", "db,a", "db,b", "db,c", "a", None, "db:2", "db,d"]
    harness.submit_jobs(len(limits), ConcurrencyLimits=limits)
    assert harness.run_all_jobs() == [f"1.{proc}" for proc in (0, 2, 5, 1, 3, 4, 7, 6)]


def test_slot_snapshot_is_unaffected_by_later_changes(make_harness):
    harness = make_harness()
    harness.submit_jobs(6)
    harness.run_cycle()
    snapshot = harness.matchmaker.take_slot_snapshot(harness.now)
    expected = [(ad["Name"], ad["Cpus"], ad.get("JobId"), ad.get("ChildName")) for ad in snapshot.iter_ads()]
    harness.matchmaker.release_claim(harness.get_job_key("1.0"), harness.now)
    harness.matchmaker.reconfigure(harness.build_settings("NUM_SLOTS = 2"), harness.now)
    assert len(expected) == 5
    assert [
        (ad["Name"], ad["Cpus"], ad.get("JobId"), ad.get("ChildName")) for ad in snapshot.iter_ads()
    ] == expected


def test_priority_holds_while_autoclusters_are_still_being_evaluated(make_harness):
    harness = make_harness(
        "PYSCHEDD_CLOCK = manual\nNUM_CPUS = 1\nSTART = TARGET.ProcId >= 0\nRANK = TARGET.ProcId"
    )
    harness.submit_jobs(5000, JobPrio=list(range(5000)))
    started = harness.run_cycle()
    assert harness.matchmaker.get_next_match_time() == harness.now
    while harness.matchmaker.get_next_match_time() == harness.now:
        started += harness.run_cycle()
    assert started == ["1.4999"]
