from collections import Counter

import msgpack
import pytest

from pyschedd.matchmaking.accountant import AccountError
from pyschedd.matchmaking.matchmaker import Matchmaker

DAY = 86400


def get_accounting_ad(harness, name):
    return next(
        ad for ad in harness.matchmaker.build_accounting_ads(harness.now) if ad["Name"] == f"{name}@domain"
    )


def count_cores_by_user(harness):
    used = Counter()
    for user, cpus in harness.get_slot_values("RemoteUser", "Cpus")[1:]:
        used[user.partition("@")[0]] += cpus
    return used


def test_cores_are_shared_in_inverse_proportion_to_past_usage(make_harness):
    """The manual's example: with priorities of 5, 10 and 20, the shares are as 4 to 2 to 1."""
    harness = make_harness("NUM_CPUS = 70\nMEMORY = 100000")
    for user, count in (("ada", 5), ("bob", 10), ("cyd", 20)):
        harness.submit_jobs(count, user=user)
    started = harness.run_cycle()
    harness.now += 30 * DAY
    harness.finish_jobs(*started)
    users = ("cyd", "bob", "ada")
    assert [round(get_accounting_ad(harness, user)["Priority"]) for user in users] == [20_000, 10_000, 5_000]
    for user in users:
        harness.submit_jobs(100, user=user)
    harness.run_cycle()
    assert count_cores_by_user(harness) == {"ada": 40, "bob": 20, "cyd": 10}


def test_shares_are_of_cores_and_follow_the_factors(make_harness):
    harness = make_harness("NUM_CPUS = 24\nMEMORY = 100000")
    harness.matchmaker.set_user("bob@domain", "factor", 2000, harness.now)
    harness.submit_jobs(100, RequestCpus=4)
    harness.submit_jobs(100, user="bob")
    harness.run_cycle()
    assert count_cores_by_user(harness) == {"ada": 16, "bob": 8}


def test_new_submitter_gets_released_slots_without_preemption(make_harness):
    harness = make_harness()
    harness.submit_jobs(100)
    harness.run_cycle()
    harness.submit_jobs(100, user="bob")
    assert harness.run_cycle(3600) == []
    harness.finish_jobs("1.0", "1.1")
    assert harness.run_cycle() == ["2.0", "2.1"]


def test_usage_halves_in_each_half_life_and_survives_a_restart(make_harness):
    harness = make_harness("PRIORITY_HALFLIFE = 100")
    harness.submit_jobs(RequestCpus=4)
    harness.run_cycle()
    harness.now += 100
    harness.finish_jobs("1.0")
    ad = get_accounting_ad(harness, "ada")
    assert (ad["Priority"], ad["AccumulatedUsage"], ad["WeightedAccumulatedUsage"]) == (2250, 100, 400)
    saved = msgpack.unpackb(msgpack.packb(harness.matchmaker.serialize_usage(harness.now)))
    harness.now += 100
    harness.matchmaker = Matchmaker(harness.build_settings("PRIORITY_HALFLIFE = 100"), harness.now, saved)
    assert get_accounting_ad(harness, "ada")["Priority"] == 1125
    harness.now += DAY
    assert get_accounting_ad(harness, "ada")["Priority"] == 500


def test_nice_jobs_start_last_and_group_factors_apply(make_harness):
    harness = make_harness("GROUP_PRIO_FACTOR_physics = 10")
    harness.submit_jobs(RequestCpus=4, AccountingGroup="nice-user.ada")
    harness.submit_jobs(RequestCpus=4)
    harness.submit_jobs(RequestCpus=4, AccountingGroup="physics.high.ada")
    assert harness.run_all_jobs() == ["3.0", "2.0", "1.0"]
    assert get_accounting_ad(harness, "physics.high.ada")["PriorityFactor"] == 10


def test_ceilings_and_floors_bound_shares(make_harness):
    harness = make_harness("NUM_CPUS = 8")
    harness.matchmaker.set_user("ada@domain", "ceiling", 2, harness.now)
    harness.matchmaker.set_user("bob@domain", "floor", 3, harness.now)
    harness.matchmaker.set_user("bob@domain", "priority", 1000, harness.now)
    for user in ("ada", "bob", "cyd"):
        harness.submit_jobs(10, user=user)
    harness.run_cycle()
    assert count_cores_by_user(harness) == {"ada": 2, "bob": 3, "cyd": 3}
    assert "ceiling of ada@domain" in harness.matchmaker.find_blocking_reason(
        harness.get_job_key("1.5"), harness.get_job_ad("1.5")
    )


def test_reset_and_delete_keep_count_of_running_jobs(make_harness):
    harness = make_harness()
    harness.submit_jobs()
    harness.run_cycle()
    harness.now += 50
    for change in ("reset", "delete"):
        harness.matchmaker.set_user("ada@domain", change, None, harness.now)
        assert (
            get_accounting_ad(harness, "ada")["AccumulatedUsage"],
            get_accounting_ad(harness, "ada")["ResourcesUsed"],
        ) == (0, 1)
    harness.finish_jobs("1.0")
    assert get_accounting_ad(harness, "ada")["ResourcesUsed"] == 0


@pytest.mark.parametrize("change", [("factor", 0), ("factor", "2"), ("priority", float("nan")), ("x", 1)])
def test_invalid_changes_are_rejected(make_harness, change):
    harness = make_harness()
    with pytest.raises(AccountError):
        harness.matchmaker.set_user("ada@domain", *change, harness.now)
    assert harness.matchmaker.serialize_usage(harness.now) == {}
