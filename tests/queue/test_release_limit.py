"""SYSTEM_MAX_RELEASES, as it applies to users' releases."""

import pytest

from pyschedd.common.errors import RefusedError
from pyschedd.queue import actions
from pyschedd.queue.access import Caller
from pyschedd.queue.selection import Selector
from pyschedd.queue.states import Outcome, Trigger


def release_jobs(queue, caller, *ids):
    return queue.run_transaction(actions.apply_action, caller, Trigger.RELEASE, Selector(ids), "", 0, 2)


def test_only_a_super_user_releases_a_job_past_the_limit(queue):
    queue.submit_jobs(3, JobStatus=[5, 5, 1], NumHolds=[2, 3, 9])
    ids = ["1.0", "1.1", "1.2"]
    prediction = queue.run_transaction(
        actions.predict_action, Caller("ada"), Trigger.RELEASE, Selector(ids), 2
    )
    result = release_jobs(queue, Caller("ada"), *ids)
    assert [job[1] for job in result.jobs] == [Outcome.DONE, Outcome.LIMIT_EXCEEDED, Outcome.WRONG_STATUS]
    assert result == prediction
    assert release_jobs(queue, Caller("ada"), "1").totals[Outcome.DONE] == 0
    assert release_jobs(queue, Caller("root", is_super=True), "1.1").totals == {Outcome.DONE: 1}


def test_an_edit_of_the_status_does_not_bypass_the_limit(queue):
    queue.submit_jobs(JobStatus=5, NumHolds=3)
    queue.queue_config.max_releases = 2
    with pytest.raises(RefusedError, match="SYSTEM_MAX_RELEASES"):
        queue.edit_jobs("1", JobStatus=1)
