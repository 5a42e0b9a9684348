"""After any change to the queue, the index starts the same jobs as a reference model that tries each job in
order.
"""

import random

import pytest

from pyschedd.classad.cells import to_lowercase_keys
from pyschedd.matchmaking.analysis import is_attribute_true
from pyschedd.queue.schema import decode_job_key

REQUIREMENTS = ["", "", "", "false", "Cpus > 1", "Colour > 0", "Memory >= 2 * RequestMemory"]


def compute_expected_starts(harness):
    slot = to_lowercase_keys(harness.matchmaker.build_slot_ads(harness.now)[0])
    jobs = [
        (block.keys[row], block.get_row(row)) for block in harness.jobs.blocks for row in range(block.size)
    ]
    idle = sorted((-job["jobprio"], key, job) for key, job in jobs if job["jobstatus"] == 1)
    started = []
    for _, key, job in idle:
        if is_attribute_true("requirements", job, slot, harness.now) and is_attribute_true(
            "requirements", slot, job, harness.now
        ):
            started.append("{}.{}".format(*decode_job_key(key)))
            slot["cpus"] -= job["requestcpus"]
            slot["memory"] -= job["requestmemory"]
    return started


def apply_random_change(harness, rng):
    ids = ["{}.{}".format(*decode_job_key(key)) for block in harness.jobs.blocks for key in block.keys]
    running = [job for job in ids if harness.get_job_ad(job)["jobstatus"] == 2]
    not_running = [job for job in ids if job not in running]
    choice = rng.random()
    if choice < 0.4 and running:
        rng.choice([harness.finish_jobs, harness.finish_jobs, harness.evict_job])(rng.choice(running))
    elif choice < 0.65 and not_running:
        name, cells = rng.choice(
            [("JobPrio", [0, 2]), ("JobStatus", [1, 5]), ("Colour", [0, 1]), ("RequestMemory", [9, 3000])]
        )
        harness.edit_job(rng.choice(not_running), **{name: rng.choice(cells)})
    elif choice < 0.7 and not_running:
        harness.finish_jobs(rng.choice(not_running))
    elif choice < 0.72:
        harness.matchmaker.reconfigure(harness.build_settings(KNOBS), harness.now)
    elif len(ids) < 80:
        count = rng.choice([1, 1, 1, 1, 3, 25])

        def draw_cell_or_column(draw):
            return [draw() for _ in range(count)] if rng.random() < 0.5 else draw()

        harness.submit_jobs(
            count,
            rng.choice(REQUIREMENTS),
            RequestCpus=draw_cell_or_column(lambda: rng.choice([1, 1, 2, 3, 5])),
            RequestMemory=draw_cell_or_column(lambda: rng.randint(1, 3000)),
            JobPrio=draw_cell_or_column(lambda: rng.randint(-1, 1)),
            Colour=draw_cell_or_column(lambda: rng.randint(0, 2)),
        )


KNOBS = "MODIFY_REQUEST_EXPR_REQUESTMEMORY = RequestMemory\nSTART = TARGET.Colour < 2"


@pytest.mark.parametrize("seed", range(6))
def test_random_changes_match_the_reference_model(make_harness, seed):
    rng, harness, start_count = random.Random(seed), make_harness(KNOBS), 0
    for _ in range(300):
        for _ in range(rng.randint(1, 3)):
            apply_random_change(harness, rng)
        expected_starts = compute_expected_starts(harness)
        assert harness.run_cycle(1) == expected_starts
        start_count += len(expected_starts)
    assert start_count > 50
