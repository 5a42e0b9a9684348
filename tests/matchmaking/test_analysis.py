import pytest

from pyschedd.classad.cells import cell_from_text, to_lowercase_keys
from pyschedd.matchmaking.analysis import analyze_matches, diagnose_match
from pyschedd.matchmaking.analysis_steps import AnalysisSteps
from pyschedd.tools.analysis.common_format import wrap_expression


def get_slot_ads(harness):
    return [to_lowercase_keys(ad) for ad in harness.matchmaker.build_slot_ads(harness.now)]


def get_failed_clauses(harness, job):
    diagnosis = diagnose_match(harness.get_job_ad(job), get_slot_ads(harness), harness.now)
    return diagnosis.result, [
        (f.attribute, f.clause.text, f.job_values, f.slot_values) for f in diagnosis.failures
    ]


def test_busy_slot_is_distinguished_from_a_slot_that_is_too_small(make_harness):
    harness = make_harness()
    harness.submit_jobs(
        5, RequestCpus=[3, 1, 2, 1, 1], RequestMemory=[128, 5000, 128, 4000, 128], JobStatus=[1] * 4 + [5]
    )
    harness.run_cycle()
    memory = ("Requirements", "TARGET.Memory >= RequestMemory")
    assert get_failed_clauses(harness, "1.1") == (
        "never",
        [(*memory, {"RequestMemory": 5000}, {"Memory": 3968})],
    )
    assert get_failed_clauses(harness, "1.3") == (
        "busy",
        [(*memory, {"RequestMemory": 4000}, {"Memory": 3968})],
    )
    cores = ("WithinResourceLimits", "TARGET.RequestCpus <= MY.Cpus", {"RequestCpus": 2}, {"Cpus": 1})
    assert get_failed_clauses(harness, "1.2") == ("busy", [cores])
    assert get_failed_clauses(harness, "1.4") == ("matches", [])
    match_results = analyze_matches(
        [harness.get_job_ad(f"1.{proc}") for proc in (1, 2, 4)], get_slot_ads(harness)[:1], harness.now
    )
    assert [result.outcome for (result,) in match_results] == ["rejected", "if drained", "willing"]


def test_the_failing_clauses_of_both_sides_are_named(make_harness):
    harness = make_harness("START = true && INO_USER == true")
    harness.submit_jobs(requirements="Building == RequestedBuilding", RequestedBuilding=b'"ea" + 1')
    assert get_failed_clauses(harness, "1.0") == (
        "never",
        [
            (
                "Requirements",
                "Building == RequestedBuilding",
                {"RequestedBuilding": b"error"},
                {"Building": b"undefined"},
            ),
            ("Start", "INO_USER == true", {"INO_USER": b"undefined"}, {}),
        ],
    )


def test_the_nearest_slot_is_diagnosed(make_harness):
    harness = make_harness("NUM_SLOTS_TYPE_1 = 2\nSLOT1_START = false")
    harness.submit_jobs(2)
    harness.run_cycle()
    diagnosis = diagnose_match(harness.get_job_ad("1.1"), get_slot_ads(harness), harness.now)
    assert (diagnosis.slot["name"], diagnosis.result, diagnosis.failures) == ("slot2@host", "busy", [])
    assert diagnose_match(harness.get_job_ad("1.1"), [], harness.now) is None


@pytest.mark.parametrize(
    ("requirements", "shown"),
    [
        ("Cpus > 1 && Cpus < 3", [(0, [2]), (1, [2]), (2, [1])]),
        ("Cpus > 0 && Cpus > 5", [(1, [0])]),
        ("Cpus > 0 || Cpus > 5", [(0, [3])]),
        ("IsEnabled && Cpus > 2", [(1, [1])]),
        ("false && Cpus > 2", [(0, [])]),
    ],
)
def test_redundant_steps_are_omitted(requirements, shown):
    steps = AnalysisSteps({"requirements": cell_from_text(requirements), "isenabled": True})
    steps.reduce_steps([[{"cpus": cpus} for cpus in (1, 2, 3)]], 0)
    assert [(step.number, step.counts) for step in steps if step.is_shown] == shown


def test_long_expressions_break_after_operators():
    cell = cell_from_text("(Alpha > 1) && (Beta > 2 || Gamma > 3)")
    assert wrap_expression(cell, 22) == "(Alpha > 1) &&\n    (Beta > 2 ||\n      Gamma > 3)"
