"""The sentences and tables that the terminal and HTML reports share. A table's first row has its headings."""

from pyschedd.report.dag_progress import DagProgress
from pyschedd.report.formatting import format_amount, format_count, format_date, format_duration, format_share
from pyschedd.report.resources import ResourceGroup, ResourceUsage
from pyschedd.report.summary import Report

type Table = list[list[str]]

RESOURCE_LABELS = {"memory": "Memory", "disk": "Disk", "cpus": "CPUs"}
UNREADABLE_DAG_NOTE = (
    "The run's graph is not in a readable .dagman.out file, so only started nodes are shown."
)
LEFT_ALIGNED_HEADINGS = ("", "State", "Cause")
_MAX_ROWS = 10


def describe_period(report: Report) -> str:
    elapsed = format_duration(report.end - report.start)
    progress = f"finished after {elapsed}" if report.is_finished else f"not finished after {elapsed}"
    return f"{format_count(report.job_count, 'job')}, submitted {format_date(report.start)}, {progress}"


def describe_missing_jobs(report: Report) -> str:
    count = format_count(report.missing_count, "job")
    return f"Not counted: {count} not yet materialized, or dropped from the history."


def describe_lost_work(report: Report) -> str:
    """Return a sentence about the evicted attempts, or "" if there are none."""
    if not (evictions := report.attempts.get("evicted")):
        return ""
    total_seconds = sum(total.seconds for total in report.attempts.values())
    saved_seconds = evictions.checkpointed_seconds
    return (
        f"{format_count(evictions.count, 'eviction')} lost {format_duration(report.evicted_seconds)} "
        f"of work, {format_share(report.evicted_seconds, total_seconds)} of all running time."
        + (f" Checkpoints saved {format_duration(saved_seconds)}." if saved_seconds else "")
    )


def describe_suggestion(report: Report, group: ResourceGroup) -> str:
    """Return a caveat about the suggested lines of `group`, or ""."""
    if group.stopped_count:
        return f"{format_count(group.stopped_count, 'job')} stopped at the memory limit, and may need more."
    return "" if report.is_finished else "Unfinished jobs may need more."


def format_request(resource: str, usage: ResourceUsage) -> str:
    amounts = filter(None, (usage.min_requested, usage.max_requested))
    return " to ".join(dict.fromkeys(format_amount(resource, amount) for amount in amounts))


def build_outcome_table(report: Report) -> Table:
    table = [["Outcome", "Jobs", "Share", ""]]
    for state, count in report.states.items():
        hint = "see pyschedd why" if state == "held" else ""
        table.append([state, f"{count:,}", format_share(count, report.job_count), hint])
        if state == "failed":
            table += _truncate_rows(
                [
                    [f"  {failure.cause}", f"{failure.count:,}", "", f"such as {failure.example}"]
                    for failure in report.failures
                ]
            )
    return table


def build_time_table(report: Report) -> Table:
    return [["Time of a job", "Min", "Median", "95%", "Max"]] + [
        [label, *map(format_duration, (times.min, times.median, times.p95, times.max))]
        for label, times in (("waiting to start", report.waiting), ("running", report.running))
        if times
    ]


def build_attempt_table(report: Report) -> Table:
    total_seconds = sum(total.seconds for total in report.attempts.values())
    return [["Attempts", "Count", "Time", "Share"]] + [
        [
            result,
            f"{total.count:,}",
            format_duration(total.seconds),
            format_share(total.seconds, total_seconds),
        ]
        for result, total in report.attempts.items()
    ]


def build_machine_table(report: Report) -> Table:
    """Return the machines, if there are several and an attempt failed or was evicted."""
    if len(report.machines) < 2 or report.attempts.keys().isdisjoint(["failed", "evicted"]):
        return []
    rows = [
        [
            machine.name,
            f"{sum(machine.results.values()):,}",
            *(f"{machine.results.get(result, 0):,}" for result in ("failed", "evicted")),
        ]
        for machine in report.machines
    ]
    return [["Machine", "Attempts", "Failed", "Evicted"], *_truncate_rows(rows, 5)]


def build_resource_table(group: ResourceGroup) -> Table:
    heading = f"{group.executable} ({format_count(group.job_count, 'job')})"
    return [[heading, "Requested", "Median", "95%", "Max", "Jobs over"]] + [
        [
            RESOURCE_LABELS[resource],
            format_request(resource, usage),
            *(
                format_amount(resource, amount)
                for amount in (usage.used.median, usage.used.p95, usage.used.max)
            ),
            f"{usage.exceeded_count:,}",
        ]
        for resource, usage in group.usage.items()
    ]


def build_problem_table(dag: DagProgress) -> Table:
    rows = [
        [node.name, node.state, str(node.attempt_count), node.error]
        for node in dag.nodes
        if node.state in ("failed", "held")
    ]
    return [["Node", "State", "Attempts", "Cause"], *_truncate_rows(rows)]


def build_path_table(dag: DagProgress) -> Table:
    """Return the critical path in order. Of a long one, only the longest steps are listed."""
    steps = dag.critical_path
    durations = [step.waiting_seconds + step.running_seconds for step in steps]
    indexes = sorted(sorted(range(len(steps)), key=lambda index: -durations[index])[:_MAX_ROWS])
    heading = "Critical path"
    if len(indexes) < len(steps):
        heading += f" (longest {len(indexes)} of {len(steps):,})"
    return [[heading, "Waited", "Ran", "Share"]] + [
        [
            steps[index].node,
            *map(format_duration, (steps[index].waiting_seconds, steps[index].running_seconds)),
            format_share(durations[index], sum(durations)),
        ]
        for index in indexes
    ]


def _truncate_rows(rows: Table, max_count: int = _MAX_ROWS) -> Table:
    if len(rows) <= max_count + 1:
        return rows
    return [*rows[:max_count], [f"  and {len(rows) - max_count:,} more", *[""] * (len(rows[0]) - 1)]]
