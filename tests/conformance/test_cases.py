"""The conformance cases, on pyschedd's own slots."""

import pytest

from tests.conformance.case_runner import CASES, check_case


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_case(case, tmp_path):
    check_case(case, tmp_path)
