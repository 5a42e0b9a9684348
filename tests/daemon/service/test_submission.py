"""The lifetime of a submission's staged jobs."""

import os
import weakref

from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.daemon.app import run_schedd
from pyschedd.daemon.service.submission import Submission
from pyschedd.queue.access import DAEMON_CALLER


async def test_a_submission_is_freed_without_a_garbage_collection(tmp_path, nursery):
    pool_directory = PoolDirectory(str(tmp_path))
    os.close(pool_directory.lock_and_prepare([]))
    schedd = await nursery.start(run_schedd, pool_directory, os.environ)
    reference = weakref.ref(Submission(schedd, DAEMON_CALLER, range(1, 2)))
    is_freed = reference() is None
    schedd.request_stop(fast=True)
    assert is_freed
