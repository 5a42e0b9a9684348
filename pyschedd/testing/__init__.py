"""A pool for other projects' tests: see `Pool`, and the `condor_pool` fixture."""

# Every run of pytest imports this package for its plugin.
__lazy_modules__ = ["pyschedd.testing.job_queries", "pyschedd.testing.pool", "pyschedd.testing.wait"]

from pyschedd.testing.job_queries import Event
from pyschedd.testing.pool import Pool
from pyschedd.testing.wait import WaitError

__all__ = ["Event", "Pool", "WaitError"]
