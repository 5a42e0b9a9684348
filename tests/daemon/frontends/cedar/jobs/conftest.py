"""One pool for all of these tests. Each test queries only its own clusters."""

import os

import pytest

from pyschedd.common.daemon_launcher import run_private_pool

KNOBS = [
    "NUM_CPUS=4",
    "MEMORY=4096",
    "MAX_JOBS_PER_SUBMISSION=20000",
    "PYSCHEDD_JOB_SPOOL_INTERVAL=0.1",
    "SUBMIT_REQUIREMENT_NAMES=Modest",
    "SUBMIT_REQUIREMENT_Modest=Greedy =!= true",
    'SUBMIT_REQUIREMENT_Modest_REASON="be modest"',
]


@pytest.fixture(scope="package")
def pool():
    with run_private_pool(knobs=KNOBS) as pool_directory:
        pool_directory.environ = os.environ | pool_directory.build_environment(os.environ)
        yield pool_directory
