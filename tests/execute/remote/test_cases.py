"""The conformance cases in which jobs run or change state, with a real startd to run them."""

import pytest

from tests.conformance.case_runner import CASES, check_case, read_knobs

PREFIXES = (
    "run-",
    "lifecycle-",
    "checkpoint-",
    "safety-checkpoint-",
    "safety-evict-",
    "safety-success-",
    "transfer-failure-",
)
JOB_CASES = [case for case in CASES if case.name.startswith(PREFIXES)]


@pytest.mark.parametrize("case", JOB_CASES, ids=lambda case: case.stem)
def test_case(case, real_pool, tmp_path):
    with real_pool(*read_knobs(case)) as pool:
        check_case(case, tmp_path, pool.access_point_knobs)
