"""The ads of job sets, which HTCondor stores and pyschedd derives from the jobs."""

from pyschedd.common.time_slice import collect_in_slices
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue.job_counts import build_count_attributes
from pyschedd.queue.job_sets import JobSet, JobSetCensus
from pyschedd_protocol.ad_frame import Ad


async def build_job_set_ads(schedd: Schedd) -> list[Ad]:
    census = JobSetCensus(schedd.snapshot)
    await collect_in_slices(census.count_history(schedd.store))
    return [
        _build_job_set_ad(job_set)
        for job_set in sorted(census.job_sets.values(), key=lambda job_set: job_set.set_id)
    ]


def _build_job_set_ad(job_set: JobSet) -> Ad:
    return {
        "MyType": "JobSet",
        "JobSetId": job_set.set_id,
        "JobSetName": job_set.name,
        "Owner": job_set.owner,
        "User": job_set.user,
        **build_count_attributes("Num", job_set.counts),
        **build_count_attributes("NumScheduler", job_set.scheduler_counts),
    }
