"""All the figures of a report. `--json` prints these fields."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pyschedd.client import Client
from pyschedd.common.constants import COMPLETED
from pyschedd.common.errors import PyscheddError
from pyschedd.report import dag_progress, outcomes, reader, resources, timeline
from pyschedd.report.distribution import DURATION_STEPS, Distribution, compute_distribution

_FINISHED_STATES = frozenset({"succeeded", "failed", "removed"})


@dataclass(frozen=True, slots=True)
class Report:
    """Times are Unix times, and durations are in seconds."""

    title: str
    time: int  # of the report
    start: int  # the first submission
    end: int  # when the last job finished, or else `time`
    is_finished: bool
    job_count: int
    missing_count: int  # other jobs of the clusters: unmaterialized, or dropped from the history
    states: dict[str, int]
    failures: list[outcomes.Failure]
    retried_count: int  # jobs with more than one attempt
    waiting: Distribution | None  # from submission to the first start
    running: (
        Distribution | None
    )  # of completed jobs: the last attempt, and earlier ones up to their checkpoints
    attempts: dict[str, outcomes.AttemptTotal]
    evicted_seconds: float  # lost in evicted attempts, after their last checkpoints
    machines: list[outcomes.Machine]
    resources: list[resources.ResourceGroup]
    timeline: timeline.Timeline
    dag: dag_progress.DagProgress | None


def build_report(client: Client, title: str, selector: reader.Selector, constraints: Sequence[str]) -> Report:
    """Return the report of the jobs of `selector` that meet `constraints`."""
    data = reader.read_job_data(client, selector, constraints)
    jobs, now = data.jobs, data.now
    is_one_dag = len(data.dag_clusters) == 1 and all(jobs["DAGNodeName"])
    dag = dag_progress.read_dag_progress(client, data.dag_clusters[0], now) if is_one_dag else None
    if not (jobs["id"] or dag):
        raise PyscheddError("no job in the queue or the history matches")
    states = outcomes.classify_jobs(jobs)
    attempts = outcomes.list_attempts(data, states)
    counts, totals = Counter(states), outcomes.total_attempts(attempts)
    is_finished = _FINISHED_STATES.issuperset(counts) and (not dag or dag.is_finished)
    start = dag.start if dag else min(filter(None, jobs["QDate"]), default=now)
    end = max([start, *filter(None, jobs["EnteredCurrentStatus"])]) if is_finished else max(start, now)
    has_whole_clusters = not constraints and not any("." in job_id for job_id in selector.get("ids", ()))
    evictions = totals.get("evicted", outcomes.AttemptTotal())
    return Report(
        title=_add_name_to_title(title, dag.file if dag else _get_batch_name(jobs)),
        time=now,
        start=start,
        end=end,
        is_finished=is_finished,
        job_count=len(states),
        missing_count=_count_missing_jobs(jobs) if has_whole_clusters else 0,
        states={state: counts[state] for state in outcomes.JOB_STATES if counts[state]},
        failures=outcomes.group_failures(jobs, states),
        retried_count=sum(count > 1 for count in filter(None, jobs["JobRunCount"])),
        waiting=compute_distribution(_count_waiting_times(jobs), DURATION_STEPS),
        running=compute_distribution(_count_running_times(jobs), DURATION_STEPS),
        attempts=totals,
        evicted_seconds=evictions.seconds - evictions.checkpointed_seconds,
        machines=outcomes.count_by_machine(attempts),
        resources=resources.group_resources(data),
        timeline=timeline.build_timeline(data, states, attempts, start, end),
        dag=dag,
    )


def _get_batch_name(jobs: reader.Columns) -> str | None:
    names = set(jobs["JobBatchName"])
    return names.pop() if len(names) == 1 else None


def _add_name_to_title(title: str, name: str | None) -> str:
    return f"{name} ({title})" if name and name not in title.split() and not title.endswith(name) else title


def _count_missing_jobs(jobs: reader.Columns) -> int:
    sizes = dict(zip(jobs["ClusterId"], jobs["TotalSubmitProcs"], strict=True))
    counts = Counter(jobs["ClusterId"])
    return sum(max(0, int(size) - counts[cluster]) for cluster, size in sizes.items() if size)


def _count_waiting_times(jobs: reader.Columns) -> Counter[float]:
    dates = zip(jobs["QDate"], jobs["JobStartDate"], strict=True)
    return Counter(
        [started - queued if started > queued else 0 for queued, started in dates if queued and started]
    )


def _count_running_times(jobs: reader.Columns) -> Counter[float]:
    rows = zip(jobs["JobStatus"], jobs["JobRunCount"], jobs["CommittedTime"], strict=True)
    return Counter([seconds or 0 for status, run_count, seconds in rows if run_count and status == COMPLETED])
