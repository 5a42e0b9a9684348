"""Workloads that fill the queue with jobs that never run, and operate on them in bulk."""

from pyschedd.bench.trial import Trial, check_same_items
from pyschedd.bench.workloads.job_generator import JobSet, generate_labels

_WIDE_ATTRIBUTES = 200
_SCATTERED_ROUNDS = 5
_MAX_IDS = 10_000


def run_sweep_workload(trial: Trial) -> None:
    jobs = JobSet(trial)
    jobs.submit_jobs()
    _run_standard_operations(jobs)


def run_clusters_workload(trial: Trial) -> None:
    jobs = JobSet(trial)
    jobs.submit_jobs(jobs_per_call=200)
    _run_standard_operations(jobs)


def run_workflow_workload(trial: Trial) -> None:
    jobs = JobSet(trial)
    jobs.submit_jobs(jobs_per_call=100, one_cluster_per_job=True)
    _run_standard_operations(jobs)


def run_wide_workload(trial: Trial) -> None:
    jobs = JobSet(trial)
    for number in range(0, _WIDE_ATTRIBUTES, 2):
        jobs.commands |= {f"MY.Text{number}": f'"$(t{number})"', f"MY.Number{number}": f"$(n{number})"}
        jobs.items[f"t{number}"] = generate_labels(trial.rng, jobs.size)
        jobs.items[f"n{number}"] = list(map(str, trial.rng.sample(range(1 << 40), jobs.size)))
    jobs.submit_jobs()
    check_same_items("Text0", trial.driver.query_jobs(trial.tag_constraint, ["Text0"]), jobs.items["t0"])
    jobs.list_in_format("long")
    _run_standard_operations(jobs)


def run_requirements_workload(trial: Trial) -> None:
    jobs = JobSet(trial, requirements='TARGET.Machine == "$(label)" && false')
    jobs.submit_jobs()
    _run_standard_operations(jobs)


def run_distinct_workload(trial: Trial) -> None:
    jobs = JobSet(
        trial,
        environment='"SAMPLE=$(label) WEIGHT=$(weight)"',
        requirements='TARGET.Dataset =?= "$(label)" && TARGET.FreeScratch > $(weight)',
        periodic_remove="JobStatus == 2 && time() - EnteredCurrentStatus > 86400 + $(Process)",
    )
    jobs.submit_jobs()
    _run_standard_operations(jobs)


def run_logs_workload(trial: Trial) -> None:
    jobs = JobSet(trial, log="$(label).log")
    jobs.submit_jobs()
    jobs.hold_and_release()
    jobs.remove_jobs([f"{label}.log" for label in jobs.labels])


def run_scattered_workload(trial: Trial) -> None:
    jobs = JobSet(trial)
    jobs.submit_jobs()
    # Each round selects a different weight modulo 20, and thus jobs throughout the queue.
    remainders = sorted({weight % 20 for weight in jobs.weights})
    hold_remainders, edit_remainders = (
        trial.rng.sample(remainders, min(_SCATTERED_ROUNDS, len(remainders))) for _ in range(2)
    )
    held_jobs = jobs.select_labels_by_weight(lambda weight: weight % 20 in hold_remainders)
    edited_jobs = jobs.select_labels_by_weight(lambda weight: weight % 20 in edit_remainders)
    with trial.measure_operation("hold_scattered", len(held_jobs)) as timer:
        for remainder in hold_remainders:
            timer(trial.driver.act_on_jobs, "hold", trial.restrict_constraint(f"Weight % 20 == {remainder}"))
    with trial.measure_operation("qedit_scattered", len(edited_jobs)) as timer:
        for remainder in edit_remainders:
            timer(
                trial.driver.edit_jobs,
                trial.restrict_constraint(f"Weight % 20 == {remainder}"),
                f"Round{remainder}",
                remainder,
            )
    trial.check_job_labels("held", "JobStatus == 5", held_jobs)
    jobs.search_queue(
        "q_edited",
        " || ".join(f"Round{remainder} is {remainder}" for remainder in edit_remainders),
        edited_jobs,
    )
    jobs.list_in_format("batches")
    jobs.list_attributes()
    jobs.remove_jobs()


def run_search_workload(trial: Trial) -> None:
    jobs = JobSet(trial)
    jobs.submit_jobs()
    target_label = trial.rng.choice(jobs.labels)
    jobs.search_queue("q_string", f'Label == "{target_label}"', [target_label])
    jobs.search_queue("q_regexp", *_make_suffix_query(target_label, jobs))
    jobs.list_in_format("long")
    jobs.list_in_format("json")


def run_ids_workload(trial: Trial) -> None:
    jobs = JobSet(trial)
    jobs.submit_jobs()
    rows = trial.rng.sample(range(jobs.size), min((jobs.size + 1) // 2, _MAX_IDS))
    job_ids, expected = [f"{jobs.clusters[0]}.{row}" for row in rows], [jobs.labels[row] for row in rows]
    check_same_items(
        "q_ids", trial.time_call("q_ids", len(rows), trial.driver.query_jobs, job_ids, ["Label"]), expected
    )
    trial.time_call("hold_ids", len(rows), trial.driver.act_on_jobs, "hold", job_ids)
    trial.check_job_labels("held", "JobStatus == 5", expected)
    trial.time_call("rm_ids", len(rows), trial.driver.act_on_jobs, "remove", job_ids)
    trial.check_job_labels("remaining", "JobStatus != 3", set(jobs.labels).difference(expected))


def run_history_workload(trial: Trial) -> None:
    jobs = JobSet(trial)
    jobs.submit_jobs()
    jobs.remove_jobs()
    target_label = trial.rng.choice(jobs.labels)
    jobs.search_history_rare_weight()
    jobs.search_history("history_string", f'Label == "{target_label}"', [target_label])
    jobs.search_history("history_regexp", *_make_suffix_query(target_label, jobs))
    jobs.search_history("history_all", "true", jobs.labels)


def run_restart_workload(trial: Trial) -> None:
    jobs = JobSet(trial)
    jobs.submit_jobs()

    def restart_and_query() -> list[str]:
        trial.target.restart()
        trial.driver = trial.target.connect()
        return list(trial.driver.query_jobs([f"{jobs.clusters[0]}.0"], ["Label"]))

    trial.driver.close()
    check_same_items("restart", trial.time_call("restart", jobs.size, restart_and_query), jobs.labels[:1])
    jobs.list_attributes()


def _run_standard_operations(jobs: JobSet) -> None:
    jobs.list_in_format("batches")
    jobs.list_attributes()
    jobs.search_rare_weight()
    jobs.hold_and_release()
    jobs.edit_jobs()
    jobs.remove_jobs()
    jobs.search_history_rare_weight()


def _make_suffix_query(target_label: str, jobs: JobSet) -> tuple[str, list[str]]:
    """Return a regexp constraint on the suffix of `target_label`, and the labels that match it."""
    suffix = target_label[-2:]
    return f'regexp("^s.*{suffix}$", Label)', [label for label in jobs.labels if label.endswith(suffix)]
