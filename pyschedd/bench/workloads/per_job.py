"""Workloads that need one call or one process for each job."""

from collections.abc import Callable

from pyschedd.bench.trial import Trial, check_event_count, check_same_items
from pyschedd.bench.workloads.job_generator import ECHO_COMMANDS, JobSet, generate_labels, read_outputs


def run_single_workload(trial: Trial) -> None:
    _remove_jobs_individually(trial, _submit_and_query_individually(JobSet(trial)))
    trial.wait_until_drained()
    check_event_count("009", trial.size)


def run_api_workload(trial: Trial) -> None:
    jobs = JobSet(trial)
    ids = _submit_and_query_individually(jobs)
    with trial.measure_operation("qedit_one", jobs.size) as timer:
        for cluster in jobs.clusters:
            constraint = trial.restrict_constraint(f"ClusterId == {cluster} && ProcId == 0")
            timer(trial.driver.edit_jobs, constraint, "Edited", cluster)
    with trial.measure_operation("hold_one", jobs.size) as timer:
        for job in ids:
            timer(trial.driver.act_on_jobs, "hold", [job])
    trial.check_job_labels("edited and held", "Edited == ClusterId && JobStatus == 5", jobs.labels)
    _remove_jobs_individually(trial, ids)
    trial.wait_until_drained()
    check_event_count("009", trial.size)


def run_removal_workload(trial: Trial) -> None:
    jobs = JobSet(trial)
    jobs.submit_jobs()
    jobs.remove_jobs()
    [cluster] = trial.prepare_submission(jobs.commands, jobs.items)()
    count = min(trial.max_calls, jobs.size)
    _remove_jobs_individually(trial, [f"{cluster}.{proc}" for proc in range(count)])
    trial.check_job_labels("remaining", "JobStatus != 3", jobs.labels[count:])


def run_short_workload(trial: Trial) -> None:
    first, *rest = generate_labels(trial.rng, 1 + trial.size)

    def submit_and_wait(submit: Callable[[], object]) -> None:
        submit()
        trial.wait_until_drained()

    for name, batch_labels in (("first_job", [first]), ("run_all", rest)):
        trial.time_call(
            name,
            len(batch_labels),
            submit_and_wait,
            trial.prepare_submission(ECHO_COMMANDS, {"label": batch_labels}),
        )
    check_event_count("005", 1 + trial.size)
    check_same_items("outputs", read_outputs(), [first, *rest])


def _submit_and_query_individually(jobs: JobSet) -> list[str]:
    """Return the ids of the submitted jobs."""
    jobs.submit_jobs(jobs_per_call=1, name="submit_one")
    ids = [f"{cluster}.0" for cluster in jobs.clusters]
    with jobs.trial.measure_operation("q_one", jobs.size) as timer:
        replies = [timer(jobs.trial.driver.query_jobs, [job], ["Label"]) for job in ids]
    for reply, label in zip(replies, jobs.labels, strict=True):
        check_same_items("q_one", reply, [label])
    return ids


def _remove_jobs_individually(trial: Trial, ids: list[str]) -> None:
    with trial.measure_operation("rm_one", len(ids)) as timer:
        for job in ids:
            timer(trial.driver.act_on_jobs, "remove", [job])
