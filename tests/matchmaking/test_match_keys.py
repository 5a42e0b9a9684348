"""Jobs that share an autocluster through their match keys start exactly as they would otherwise."""

import random

import pytest

from pyschedd.classad.cells import cell_from_text
from pyschedd.matchmaking import block_enqueuer

KNOBS = """
PYSCHEDD_CLOCK = manual
SLOT_TYPE_1 = 25%
NUM_SLOTS_TYPE_1 = 4
SLOT_TYPE_1_PARTITIONABLE = true
NEGOTIATOR_PRE_JOB_RANK = 0
Dataset = strcat("set", SlotID)
STARTD_ATTRS = Dataset
"""


@pytest.mark.parametrize("start", ["true", "TARGET.Weight % 3 != SlotID"])
@pytest.mark.parametrize(
    "forms",
    [
        ['TARGET.Dataset =?= "set{small}" && TARGET.TotalMemory > {large}'],
        ["TARGET.Memory > {large} && SlotID != {small}"],
        ["TARGET.TotalMemory > Weight"],
        ["SlotID >= {small} && Limit", 'member(Dataset, {{ "set{small}", "{large}" }})', "true", "false"],
        ['eval("SlotID") == {small} && {large} > 0', 'eval("SlotID > {small}")'],
    ],
)
def test_match_keys_do_not_change_placements(make_harness, monkeypatch, forms, start):
    def compute_placements():
        generator, harness = random.Random(1), make_harness(f"{KNOBS}START = {start}")

        def build_cells(forms):
            numbers = [
                {"small": generator.randrange(6), "large": generator.randrange(5000)} for _ in range(80)
            ]
            return [cell_from_text(generator.choice(forms).format(**each)) for each in numbers]

        harness.submit_jobs(
            80,
            Requirements=build_cells(forms),
            Rank=build_cells(["TARGET.SlotID * {large} % 7"]),
            Weight=build_cells(["{large}"]),
            Limit=build_cells(["Weight > {large}"]),
        )
        started = harness.run_all_jobs()
        return [(job, harness.matches[job].attributes["RemoteSlotID"]) for job in started], harness.rejected

    placements, rejected = compute_placements()
    monkeypatch.setattr(block_enqueuer, "compute_match_keys", lambda *_: ())
    assert placements
    assert compute_placements() == (placements, rejected)


def submit_distinct_jobs(harness):
    """Submit 40 jobs, none of which matches a slot."""
    requirements = [cell_from_text(f'TARGET.Dataset =?= "other{proc}" || Weight < 0') for proc in range(40)]
    harness.submit_jobs(40, Requirements=requirements, Weight=list(range(40)))
    assert harness.run_cycle() == []


def test_match_keys_are_reused_after_hold_release_edit_and_remove(make_harness, monkeypatch):
    submit_distinct_jobs(harness := make_harness(KNOBS))
    monkeypatch.delattr(block_enqueuer, "compute_match_keys")
    for changes in ({"JobStatus": 5}, {"JobStatus": 1}, {"RequestMemory": 20}):
        harness.edit_job("1.0", **changes)
        assert harness.run_cycle() == []
    harness.finish_jobs("1.7")
    assert harness.run_cycle() == []


@pytest.mark.parametrize(
    "changes", [{"Weight": -1}, {"Requirements": cell_from_text('TARGET.Dataset =?= "set1" || Weight < 0')}]
)
def test_an_edit_of_a_significant_attribute_invalidates_match_keys(make_harness, changes):
    submit_distinct_jobs(harness := make_harness(KNOBS))
    harness.edit_job("1.7", **changes)
    assert harness.run_cycle() == ["1.7"]
