"""Jobs whose expressions exceed the CPU budget are held, and do not stall the daemon."""

import pytest

from pyschedd.testing import Pool

LONG_STRING = f'"{"a " * 100_000}"'


def make_expensive_expression(attribute="TARGET.Arch"):
    return " || ".join(f"size(split(strcat(Text, {attribute}, {n}))) < 0" for n in range(200))


@pytest.fixture(scope="module")
def pool():
    with Pool(simulated=True, manual_clock=True) as pool:
        pool.simulate(duration=100)
        yield pool


@pytest.mark.parametrize(
    ("commands", "expected_name"),
    [
        ({"requirements": make_expensive_expression()}, "requirements"),
        ({"requirements": make_expensive_expression("TARGET.Cpus")}, "requirements"),
        (
            {"requirements": "true", "+RequestMemory": f"({make_expensive_expression('ClusterId')}) ? 1 : 2"},
            "requests",
        ),
        (
            {"requirements": "false", "periodic_remove": make_expensive_expression("ClusterId")},
            "PeriodicRemove",
        ),
        ({"on_exit_remove": make_expensive_expression("ProcId"), "count": 2}, "OnExitRemove"),
    ],
    ids=["steady", "live", "request", "periodic", "at exit"],
)
def test_jobs_over_cpu_budget_are_held_and_others_run(pool, make_description, commands, expected_name):
    count = commands.pop("count", 300)
    expensive = pool.submit(make_description(**{"+Text": LONG_STRING}, **commands), count)
    inexpensive = pool.submit(make_description(periodic_remove="ProcId < 0"), 2)
    pool.advance(300)
    ads = pool.jobs(expensive, attributes=["JobStatus", "HoldReasonCode", "HoldReason", "NumHolds"])
    [(status, code, reason, hold_count)] = {
        (ad["JobStatus"], ad["HoldReasonCode"], ad["HoldReason"], ad["NumHolds"]) for ad in ads
    }
    assert (len(ads), status, code, hold_count) == (count, 5, 5, 1)
    assert expected_name in reason and "more than 2,000,000 operations" in reason
    assert [ad["JobStatus"] for ad in pool.jobs(inexpensive)] == [4, 4]


@pytest.mark.parametrize(
    "commands",
    [
        {"requirements": f"ProcId == 1 ? ({make_expensive_expression()}) : true"},
        {
            "requirements": "true",
            "+RequestMemory": f"ProcId == 1 && ({make_expensive_expression('ProcId')}) ? 1 : 2",
        },
        {"on_exit_hold": f"ProcId == 1 && ({make_expensive_expression('ProcId')})"},
    ],
    ids=["requirements", "request", "at exit"],
)
def test_only_the_costly_job_of_a_cluster_is_held(pool, make_description, commands):
    cluster = pool.submit(make_description(**{"+Text": LONG_STRING}, **commands), 10)
    pool.advance(2000)
    assert [ad["JobStatus"] for ad in pool.jobs(cluster)] == [4, 5] + [4] * 8


def test_costly_leave_in_queue_and_hold_reason_are_error(pool, make_description):
    text = {"+Text": LONG_STRING}
    leaving = pool.submit(
        make_description(leave_in_queue=f"{make_expensive_expression('ClusterId')} || true", **text)
    )
    held = pool.submit(
        make_description(
            on_exit_hold="true",
            on_exit_hold_reason=f"string({make_expensive_expression('ClusterId')})",
            **text,
        )
    )
    pool.advance(300)
    assert len(pool.client.history(leaving)) == 1
    [ad] = pool.jobs(held)
    assert ad["HoldReason"] == "The job attribute OnExitHold expression 'true' evaluated to TRUE"


def test_no_job_is_held_when_every_time_slice_expires(make_description):
    """The shortest slice stands for the slowest machine."""
    config = {
        "PYSCHEDD_MAX_POLICY_TIME": "0.000000001",
        "PERIODIC_EXPR_INTERVAL": 1,
        "PYSCHEDD_MACHINE_node": "[Count = 6; Cpus = 2; Memory = 1000]",
    }
    commands = {
        "requirements": 'TARGET.Name != "absent" && (TARGET.Cpus > 0 || TARGET.Name == "absent")',
        "+RequestMemory": "10 + ProcId",
        "periodic_remove": "time() - QDate > 10000 + $(Process)",
        "on_exit_hold": "ExitCode == 1 + $(Process)",
    }
    with Pool(config, simulated=True) as pool:
        pool.simulate(duration=0)
        ads = pool.wait_for(pool.submit(make_description(**commands), 20))
        assert [(ad["JobStatus"], ad["NumJobStarts"]) for ad in ads] == [(4, 1)] * 20
        unmatched = pool.submit(
            make_description(requirements="false", periodic_remove="ProcId + $(Process) >= 0"), 20
        )
        assert len(pool.wait_for(unmatched, "removed")) == 20
