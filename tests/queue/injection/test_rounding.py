"""SCHEDD_ROUND_ATTR_*. The conformance case submit-sizes has HTCondor's values."""

import pytest

from pyschedd.settings.errors import ConfigError


def test_only_numbers_are_rounded_and_after_the_transforms(queue):
    queue.load_config(
        "SCHEDD_ROUND_ATTR_N = 1\nSCHEDD_ROUND_ATTR_DiskUsage = 0\n"
        "JOB_TRANSFORM_NAMES = A\nJOB_TRANSFORM_A = SET ImageSize 1234"
    )
    queue.submit_jobs(N=[11, 2.5, "text", True, b"1 + 1", 2**63 - 1], DiskUsage=43)
    (jobs,) = queue.txn.jobs.blocks
    assert list(jobs.get_column("n").get_cells()) == [20, 10.0, "text", True, b"1 + 1", 2**63 - 1]
    assert list(jobs.get_column("n_raw").get_cells()) == [11, 2.5, None, None, None, None]
    assert [jobs.get_cell(name, 0) for name in ("imagesize", "diskusage", "diskusage_raw")] == [
        1250,
        43,
        None,
    ]


def test_an_invalid_rounding_value_is_refused(queue):
    with pytest.raises(ConfigError, match=r"percentage or a number of digits, not 'up'"):
        queue.load_config("SCHEDD_ROUND_ATTR_N = up")
