"""A constraint that names a cluster scans only that cluster's blocks."""

import pytest

from pyschedd.queue.schema import JOBS_TABLE
from pyschedd.queue.selection import Selector


@pytest.mark.parametrize(
    ("constraint", "expected_count", "scans_all_blocks"),
    [
        ("ClusterId == 2 && ProcId == 0", 1, False),
        ("ProcId < 5 && (clusterid =?= 3)", 5, False),
        ("(ClusterId == 2)", 1500, False),
        ("ClusterId == 9", 0, False),
        ("ClusterId == 2 || ClusterId == 3", 3000, True),
        ("!(ClusterId == 2)", 3000, True),
        ("ClusterId == 2 + 1", 1500, True),
        ("ClusterId == 2 && false ? false : true", 4500, True),
    ],
)
def test_cluster_constraint(queue, constraint, expected_count, scans_all_blocks):
    for _ in range(3):
        queue.submit_jobs(1500, UserLog=None)
    jobs = queue.store.snapshot.tables[JOBS_TABLE]
    scanned = list(Selector(constraint=constraint).scan_blocks(jobs, queue.now))
    assert sum(mask.count(1) for _, mask in scanned) == expected_count
    assert (len(scanned) == len(jobs.blocks)) == scans_all_blocks
