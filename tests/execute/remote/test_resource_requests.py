"""Which jobs are offered to the negotiator, and which get a claim. These need no HTCondor."""

import pytest

from pyschedd.classad.cells import cell_from_text
from pyschedd.execute.remote.claims import Claim, parse_slot_ad
from pyschedd.execute.remote.matchmaker import RemoteMatchmaker
from pyschedd.execute.remote.overflow import OverflowMatcher
from pyschedd.matchmaking.matchmaker import Matchmaker
from pyschedd.queue.flocking import HOME_POOL
from pyschedd.queue.schema import RUN
from pyschedd.settings.loader import from_text
from pyschedd_protocol.cedar.capabilities import Capability
from pyschedd_storage import columns
from pyschedd_storage.block import Block
from pyschedd_storage.table import Table

MEMORY_REQUIREMENT = cell_from_text("TARGET.Memory >= RequestMemory")


def build_matchmaker(settings):
    remote_matchmaker = RemoteMatchmaker(settings, has_local_slots=False)
    remote_matchmaker.returned = []
    remote_matchmaker.on_claim_unused = remote_matchmaker.returned.append
    return remote_matchmaker


@pytest.fixture
def matchmaker():
    return build_matchmaker(from_text("PYSCHEDD_EXECUTOR = pool\nMAX_JOBS_RUNNING = 3"))


def build_table(**varying):
    defaults = {
        "JobStatus": 1,
        "JobUniverse": 5,
        "User": "ann@site",
        "Requirements": MEMORY_REQUIREMENT,
        "RequestMemory": 1,
        "RequestCpus": 1,
        "RequestDisk": 1,
    }
    size = len(next(iter(varying.values())))
    return Table(
        [
            Block.from_attributes(
                range(1, size + 1), defaults | {k: columns.from_cells(v) for k, v in varying.items()}
            )
        ]
    )


def make_claim(memory=1, **claim_fields):
    slot = {"name": "slot1@node", "memory": memory, "requirements": True}
    return Claim(Capability.create("name", b"secret", "1.2.3"), slot, "ann@site", **claim_fields)


def test_jobs_are_grouped_by_significant_attributes(matchmaker):
    jobs = build_table(Project=["a", "b", "a"], Args=["1", "2", "3"])
    assert [
        (resource_request.key, resource_request.size)
        for resource_request in matchmaker.build_resource_requests(jobs, HOME_POOL, "ann@site", [], 0)
    ] == [(1, 3)]
    assert [
        resource_request.size
        for resource_request in matchmaker.build_resource_requests(
            jobs, HOME_POOL, "ann@site", ["Project"], 0
        )
    ] == [2, 1]
    assert matchmaker.build_resource_requests(jobs, HOME_POOL, "bob@site", [], 0) == []


def test_requests_are_limited_by_max_jobs_running(matchmaker):
    assert [
        resource_request.size
        for resource_request in matchmaker.build_resource_requests(
            build_table(Args=list("abcde")), HOME_POOL, "ann@site", [], 0
        )
    ] == [3]


def test_a_claim_is_assigned_to_the_highest_priority_matching_job(matchmaker):
    matchmaker.offer_claim(make_claim(memory=2))
    (match,) = matchmaker.match_jobs(build_table(JobPrio=[0, 9, 5], RequestMemory=[1, 4, 2]), (), 0).matches
    assert (match.key, match.attributes["RemoteHost"]) == (3, "slot1@node")


@pytest.mark.parametrize("varying", [{"User": ["bob@site"]}, {"ConcurrencyLimits": ["licence"]}])
def test_a_claim_is_released_if_only_other_submitters_or_limits_are_idle(matchmaker, varying):
    matchmaker.offer_claim(unused_claim := make_claim())
    assert matchmaker.match_jobs(build_table(**varying), (), 0).matches == []
    assert matchmaker.match_jobs(build_table(**varying), (), matchmaker.get_next_match_time()).matches == []
    assert matchmaker.returned == [unused_claim]


def build_overflow_matcher(*knobs):
    """Return the matcher of two local slots and the pools a and b, and its remote part. Run 7 is remote."""
    settings = from_text("\n".join(["NUM_CPUS = 2", "FLOCK_TO = a, b", *knobs]))
    remote_matchmaker = build_matchmaker(settings)
    return OverflowMatcher(Matchmaker(settings, 0, None), remote_matchmaker, (7).__eq__), remote_matchmaker


def list_match_pools(matcher, jobs):
    return [(match.key, match.attributes.get("RemotePool")) for match in matcher.match_jobs(jobs, 0).matches]


def test_claims_get_only_the_jobs_that_local_slots_leave():
    matcher, remote_matchmaker = build_overflow_matcher()
    for pool in "abb":
        remote_matchmaker.offer_claim(make_claim(pool=pool))
    assert list_match_pools(matcher, build_table(Args=list("wxyz"))) == [
        (1, None),
        (2, None),
        (3, "a"),
        (4, "b"),
    ]


def test_max_jobs_running_counts_local_and_remote_jobs():
    matcher, remote_matchmaker = build_overflow_matcher("MAX_JOBS_RUNNING = 2")
    matcher.adopt_job(99, {RUN: 7, "jobuniverse": 5}, 0)
    remote_matchmaker.offer_claim(make_claim(pool="a"))
    jobs = build_table(Args=list("xyz"))
    assert list_match_pools(matcher, jobs) == [(1, None)]
    assert (
        matcher.find_blocking_reason(2, {"jobuniverse": 5}) == "2 jobs are running, and MAX_JOBS_RUNNING is 2"
    )
    matcher.release_claim(99, 0)
    assert list_match_pools(matcher, jobs) == [(2, None)]


def test_a_pool_gets_only_the_jobs_that_may_flock_to_it():
    _, matchmaker = build_overflow_matcher("FLOCK_BY_DEFAULT = false")
    jobs = build_table(FlockTo=[None, "a", "B"])
    assert [request.key for request in matchmaker.build_resource_requests(jobs, "b", "ann@site", [], 0)] == [
        3
    ]
    assert matchmaker.reserve_job(jobs, "b", bool, 0).key == 3
    for pool in ("b", "b", "removed"):
        matchmaker.offer_claim(make_claim(pool=pool))
    assert [match.key for match in matchmaker.match_jobs(jobs, (), 0).matches] == [3]


def test_a_startd_that_does_not_answer_keeps_no_job_from_other_pools():
    _, matchmaker = build_overflow_matcher()
    jobs = build_table(Args=["x"])
    assert matchmaker.reserve_job(jobs, "a", bool, 0)
    assert not matchmaker.build_resource_requests(jobs, "b", "ann@site", [], 1)
    assert matchmaker.build_resource_requests(jobs, "b", "ann@site", [], 3)
    assert not matchmaker.build_resource_requests(jobs, "a", "ann@site", [], 3)


@pytest.mark.parametrize(("descriptor_limit", "expected_count"), [(1024, 768), (65536, 10_000)])
def test_running_jobs_are_limited_to_the_descriptors(monkeypatch, caplog, descriptor_limit, expected_count):
    monkeypatch.setattr("resource.getrlimit", lambda _: (descriptor_limit, descriptor_limit))
    assert build_matchmaker(from_text("PYSCHEDD_EXECUTOR = pool")).max_running_jobs == expected_count
    assert ("ulimit -Hn" in caplog.text) == (expected_count < 10_000)


def test_slot_ads_share_their_values_and_have_no_secrets():
    first, second = (parse_slot_ad(["START = Cpus > 0", 'ClaimId = "x"', f"Cpus = {n}"]) for n in (1, 2))
    assert first == {"start": cell_from_text("Cpus > 0"), "cpus": 1}
    assert first["start"] is second["start"]
