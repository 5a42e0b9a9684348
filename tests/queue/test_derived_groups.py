"""Job sets and AutoClusterId, which are both derived from the jobs' attributes."""

import pytest

from pyschedd.classad.expression import compile_text
from pyschedd.common.errors import RefusedError
from pyschedd.queue.access import Caller
from pyschedd.queue.job_sets import JobSetCensus
from pyschedd.queue.schema import Status


def count_job_sets(queue):
    census = JobSetCensus(queue.store.snapshot)
    list(census.count_history(queue.store))
    return {
        (job_set.owner, job_set.name, job_set.set_id): {
            status.name: job_set.counts[status] for status in Status if job_set.counts[status]
        }
        for job_set in census.job_sets.values()
    }


def test_a_set_spans_clusters_of_one_owner_and_counts_the_history(queue):
    queue.submit_jobs(2, JobSetName="sweep")
    queue.submit_jobs(1, Caller("bo"), JobSetName="sweep")
    queue.submit_jobs(1)
    queue.submit_jobs(3, JobSetName="SWEEP")
    assert queue.query_jobs("JobSetId") == [1, 1, 2, None, 1, 1, 1]
    queue.apply_action("remove", "1.0", "4.2")
    queue.apply_action("hold", "4.0")
    queue.reopen_store()
    assert count_job_sets(queue) == {
        ("ada", "sweep", 1): {"IDLE": 2, "REMOVED": 2, "HELD": 1},
        ("bo", "sweep", 2): {"IDLE": 1},
    }


def test_a_set_ends_with_its_last_job(queue):
    queue.submit_jobs(2, JobSetName="sweep")
    queue.apply_action("remove", "1")
    assert count_job_sets(queue) == {}
    queue.submit_jobs(5, JobSetName="sweep", JobMaterializeLimit=2)
    assert count_job_sets(queue) == {("ada", "sweep", 2): {"IDLE": 2}}


def test_a_cluster_cannot_create_two_sets(queue):
    with pytest.raises(RefusedError, match="cannot create the job sets 'a' and 'b'"):
        queue.submit_jobs(3, JobSetName=["a", "A", "b"])
    assert count_job_sets(queue) == {}


def test_a_job_cannot_change_its_set(queue):
    queue.submit_jobs(JobSetName="sweep")
    with pytest.raises(RefusedError, match="JobSetId cannot be changed"):
        queue.edit_jobs("1", JobSetId=7)


def test_autocluster_ids_differ_only_in_what_matchmaking_reads(queue):
    requirements = compile_text("TARGET.Site == MY.Site").cell
    queue.submit_jobs(
        4, Requirements=requirements, Site=list("aaba"), RequestCpus=[1, 1, 1, 2], Args=list("wxyz")
    )
    queue.submit_jobs(1, Requirements=requirements, Site="b", RequestCpus=1)
    queue.submit_jobs(1, Requirements=compile_text('Args == "w"').cell, Args="w")
    ids = queue.query_jobs("AutoClusterId")
    assert [ids.index(number) for number in ids] == [0, 0, 2, 3, 2, 5]
    assert queue.query_jobs("ClusterId", constraint=f"AutoClusterId == {ids[2]}") == [1, 2]


def test_autocluster_id_does_not_depend_on_the_other_jobs_of_the_block(queue):
    by_site, by_args = (compile_text(f'{name} == "a"').cell for name in ("Site", "Args"))
    queue.submit_jobs(4, Requirements=[by_site, by_site, by_args, True], Site="a", Args=list("wxyz"))
    queue.submit_jobs(1, Requirements=by_site, Site="a", Args="v")
    queue.submit_jobs(1, Requirements=True, Site="b")
    ids = queue.query_jobs("AutoClusterId")
    assert [ids.index(number) for number in ids] == [0, 0, 2, 3, 0, 3]
