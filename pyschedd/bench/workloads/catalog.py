"""The table of workloads."""

from collections.abc import Callable
from dataclasses import dataclass

from pyschedd.bench.trial import Trial
from pyschedd.bench.workloads import bulk, concurrency, dag, diagnosis, per_job, report


@dataclass(frozen=True)
class Workload:
    """A workload, named after its `run_NAME_workload` function.

    On an external schedd, one with a `required_permission` runs only with --allow-PERMISSION.
    """

    run: Callable[[Trial], None]
    size: int
    summary: str
    fills_queue: bool = True
    required_permission: str = ""

    @property
    def name(self) -> str:
        return self.run.__name__.removeprefix("run_").removesuffix("_workload")


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload(bulk.run_sweep_workload, 20_000, "one big cluster"),
        Workload(bulk.run_clusters_workload, 2000, "clusters of 200 jobs"),
        Workload(bulk.run_workflow_workload, 1000, "one job per cluster, as workflow tools submit"),
        Workload(bulk.run_wide_workload, 1000, "200 attributes that differ in every job"),
        Workload(bulk.run_requirements_workload, 5000, "requirements that differ in every job"),
        Workload(
            bulk.run_distinct_workload, 5000, "requirements, policy and environment differ in every job"
        ),
        Workload(bulk.run_logs_workload, 500, "an event log for each job"),
        Workload(bulk.run_scattered_workload, 10_000, "holds and edits throughout the queue"),
        Workload(bulk.run_search_workload, 5000, "strings, regular expressions and full ads"),
        Workload(bulk.run_ids_workload, 2000, "half of the jobs, up to 10,000, named by id"),
        Workload(bulk.run_history_workload, 10_000, "searches of jobs that have left the queue"),
        Workload(
            bulk.run_restart_workload,
            20_000,
            "from the restart command to the first response",
            required_permission="restart",
        ),
        Workload(diagnosis.run_why_workload, 100_000, "`pyschedd why` of jobs with five causes"),
        Workload(report.run_report_workload, 100_000, "`pyschedd report` of finished jobs"),
        Workload(per_job.run_removal_workload, 20_000, "all removed at once, and then one by one"),
        Workload(
            per_job.run_single_workload, 10, "submit, query and remove, one job at a time", fills_queue=False
        ),
        Workload(per_job.run_api_workload, 50, "as single, with an edit and a hold", fills_queue=False),
        Workload(
            concurrency.run_concurrent_workload,
            16,
            f"as single, by {concurrency.CLIENT_COUNT} clients at once",
            fills_queue=False,
        ),
        Workload(
            per_job.run_short_workload,
            100,
            "real jobs that exit immediately",
            fills_queue=False,
            required_permission="running",
        ),
        Workload(
            dag.run_dag_workload,
            100,
            f"a DAG of short jobs, in layers of {dag.LAYER_SIZE}",
            fills_queue=False,
            required_permission="running",
        ),
    )
}
DEFAULT_WORKLOADS = ("sweep", "clusters", "workflow", "scattered", "restart", "single", "concurrent", "short")
