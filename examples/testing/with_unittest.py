"""Run with: python examples/testing/with_unittest.py"""

import unittest

from pyschedd.testing import Pool


class Submitting(unittest.TestCase):
    def setUp(self):
        self.pool = self.enterContext(Pool(simulated=True))

    def test_a_failure_is_retried(self):
        self.pool.simulate(exit_code="NumJobStarts == 0 ? 1 : 0")
        job = self.pool.submit({"executable": "/bin/true", "max_retries": 3})
        [ad] = self.pool.wait_for(job, "completed")
        self.assertEqual((ad["NumJobStarts"], ad["ExitCode"]), (2, 0))


if __name__ == "__main__":
    unittest.main()
