"""The prediction of an action agrees with its result."""

import pytest

from pyschedd.common.constants import SCHEDULER, HoldCode
from pyschedd.queue import actions
from pyschedd.queue.access import Caller
from pyschedd.queue.selection import Selector
from pyschedd.queue.states import Trigger


@pytest.mark.parametrize("caller", [Caller("ada"), Caller("bob")], ids=["owner", "other user"])
@pytest.mark.parametrize("trigger", actions.ACTIONS)
def test_prediction_equals_result(queue, trigger, caller):
    queue.submit_jobs(6, LeaveJobInQueue=True)
    queue.submit_jobs(2, JobStatus=5, HoldReasonCode=[int(HoldCode.SPOOLING_INPUT), 3])
    queue.submit_jobs(2, JobUniverse=SCHEDULER)
    queue.submit_jobs(3, JobMaterializeLimit=1)
    for cluster, proc in (1, 1), (1, 2), (1, 3), (3, 0):
        queue.start_job(cluster, proc)
    queue.exit_job(proc=2)
    for action, job in ("suspend", "1.3"), ("hold", "1.4"), ("remove", "1.5"):
        assert queue.apply_action(action, job) == {"done": 1}
    jobs = Selector([f"{cluster}.{proc}" for cluster in range(1, 6) for proc in range(7)])
    prediction = queue.run_transaction(actions.predict_action, caller, trigger, jobs)
    assert prediction == queue.run_transaction(actions.apply_action, caller, trigger, jobs)


@pytest.mark.parametrize("ids", [None, ["1"], ["1.0", "1.00"]])
def test_only_distinct_single_jobs_are_predicted(queue, ids):
    queue.submit_jobs()
    assert queue.run_transaction(actions.predict_action, Caller("ada"), Trigger.HOLD, Selector(ids)) is None
