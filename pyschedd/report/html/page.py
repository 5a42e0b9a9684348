"""The sections of the page."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from importlib.resources import files

from pyschedd.report import tables
from pyschedd.report.dag_progress import DagProgress
from pyschedd.report.distribution import CPU_STEPS, DURATION_STEPS, SIZE_STEPS
from pyschedd.report.formatting import format_amount, format_date, format_duration, format_share
from pyschedd.report.html import charts
from pyschedd.report.html.dag_drawing import draw_dag
from pyschedd.report.html.markup import Content, Markup, build_element
from pyschedd.report.outcomes import ATTEMPT_RESULTS
from pyschedd.report.resources import ResourceGroup
from pyschedd.report.summary import Report

_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""
_HALF_WIDTH, _THIRD_WIDTH = 484, 312


def render_html(report: Report) -> str:
    style = Markup(files(__package__).joinpath("style.css").read_text(encoding="utf-8"))
    parts = [
        build_element("title", report.title),
        build_element("style", style),
        build_element("h1", report.title),
        _build_note(tables.describe_period(report) + "."),
        _build_note(tables.describe_missing_jobs(report) if report.missing_count else ""),
        build_element("div", _generate_key_figures(report), class_="figures"),
        *_generate_sections(report),
        build_element("footer", f"pyschedd report, {format_date(report.time)}"),
    ]
    return _HEAD + "\n".join(filter(None, parts)) + "\n</html>\n"


def _generate_key_figures(report: Report) -> Iterator[Markup]:
    counts, noun = (report.dag.states, "nodes") if report.dag else (report.states, "jobs")
    success = "done" if report.dag else "succeeded"
    figures = [(f"{counts.get(success, 0):,}", f"of {sum(counts.values()):,} {noun} {success}", "")]
    figures += [
        (f"{counts[state]:,}", state, f"is-{state}") for state in ("failed", "held") if state in counts
    ]
    total_seconds = sum(total.seconds for total in report.attempts.values())
    figures.append((format_duration(report.end - report.start), "elapsed", ""))
    figures.append((format_duration(total_seconds), "of running time", ""))
    if report.retried_count:
        figures.append((f"{report.retried_count:,}", "ran more than once", ""))
    if report.evicted_seconds:
        figures.append((format_share(report.evicted_seconds, total_seconds), "lost to evictions", ""))
    for value, label, style in figures:
        yield build_element("div", build_element("b", value, class_=style or None), label)


def _generate_sections(report: Report) -> Iterator[Markup]:
    if report.dag and report.dag.nodes:
        yield _build_dag_section(report.dag)
    if not report.job_count:
        return
    outcomes = [
        charts.draw_share_bar(report.states),
        _build_table(tables.build_outcome_table(report), has_swatches=True),
    ]
    attempts = [
        charts.draw_share_bar({result: total.seconds for result, total in report.attempts.items()}),
        _build_table(tables.build_attempt_table(report), has_swatches=True),
        _build_note(tables.describe_lost_work(report)),
    ]
    yield _build_section("Outcomes", _build_columns(outcomes, attempts))
    yield _build_timeline_section(report)
    if report.waiting:
        yield _build_section("Waiting and running times", _build_columns(*_generate_time_figures(report)))
    if groups := [_build_resource_group(report, group) for group in report.resources if group.usage]:
        yield _build_section("Resources used against requested", groups)
    if machines := tables.build_machine_table(report):
        yield _build_section("Machines", _build_columns(_build_table(machines), None))


def _build_dag_section(dag: DagProgress) -> Markup:
    labels = {state: f"{count:,} {state}" for state, count in dag.states.items()}
    if dag.critical_path:
        labels["path"] = "critical path"
    return _build_section(
        "Graph",
        _build_legend(labels),
        draw_dag(dag),
        _build_note("" if dag.has_edges else tables.UNREADABLE_DAG_NOTE),
        _build_columns(
            *filter(None, map(_build_table, [tables.build_path_table(dag), tables.build_problem_table(dag)]))
        ),
    )


def _build_timeline_section(report: Report) -> Markup:
    timeline = report.timeline
    results = {attempt.result for job in timeline.jobs for attempt in job.attempts}
    sample = (
        "each job" if len(timeline.jobs) == report.job_count else f"a sample of {len(timeline.jobs)} jobs"
    )
    return _build_section(
        "Timeline",
        _build_legend({state: state for state, counts in timeline.counts.items() if any(counts)}),
        charts.draw_state_areas(timeline),
        build_element("h3", f"Attempts of {sample}"),
        _build_legend(
            {"idle": "queued"} | {result: result for result in ATTEMPT_RESULTS if result in results}
        ),
        charts.draw_job_rows(timeline),
    )


def _generate_time_figures(report: Report) -> Iterator[Content]:
    for label, times in (
        ("Waiting to start", report.waiting),
        ("Running, of completed jobs", report.running),
    ):
        if times:
            median, p95, longest = map(format_duration, (times.median, times.p95, times.max))
            yield [
                build_element("h3", label),
                charts.draw_histogram(label, times, format_duration, DURATION_STEPS, _HALF_WIDTH),
                _build_note(f"Median {median}, 95% within {p95}, longest {longest}."),
            ]


def _build_resource_group(report: Report, group: ResourceGroup) -> Markup:
    plots = [
        [
            build_element("h4", label := tables.RESOURCE_LABELS[resource]),
            charts.draw_histogram(
                label,
                usage.used,
                partial(format_amount, resource),
                CPU_STEPS if resource == "cpus" else SIZE_STEPS,
                _THIRD_WIDTH,
                usage.max_requested,
                usage.exceeded_count > 0,
            ),
        ]
        for resource, usage in group.usage.items()
    ]
    table = tables.build_resource_table(group)
    heading, table[0][0] = table[0][0], ""
    suggestion = [
        build_element("h4", "Next time"),
        build_element("pre", (build_element("div", line) for line in group.suggested_lines)),
        _build_note(tables.describe_suggestion(report, group)),
    ]
    return build_element(
        "article",
        build_element("h3", heading),
        _build_columns(*plots, style="thirds"),
        _build_columns(_build_table(table), suggestion, style="wide-first"),
    )


def _build_section(heading: str, *content: Content) -> Markup:
    return build_element("section", build_element("h2", heading), content)


def _build_columns(*columns: Content, style: str = "halves") -> Markup:
    return build_element(
        "div", (build_element("div", column) for column in columns), class_=f"columns {style}"
    )


def _build_note(text: str) -> Markup | None:
    return build_element("p", text, class_="note") if text else None


def _build_legend(labels: Mapping[str, str]) -> Markup:
    entries = (
        build_element("span", build_element("i", class_=state), label) for state, label in labels.items()
    )
    return build_element("p", entries, class_="legend")


def _build_table(table: tables.Table, has_swatches: bool = False) -> Markup | None:
    """Return `table`, or None if it has only headings. With `has_swatches`, unindented labels are states."""
    if len(table) < 2:
        return None
    styles = [
        "left",
        *("left" if heading in tables.LEFT_ALIGNED_HEADINGS else None for heading in table[0][1:]),
    ]

    def build_row(tag: str, cells: Iterable[Content], style: str | None = None) -> Markup:
        elements = (build_element(tag, cell, class_=style) for cell, style in zip(cells, styles, strict=True))
        return build_element("tr", elements, class_=style)

    rows = [
        build_row("td", [label, *cells], "detail")
        if label.startswith(" ")
        else build_row("td", [[build_element("i", class_=label) if has_swatches else None, label], *cells])
        for label, *cells in table[1:]
    ]
    return build_element("table", build_row("th", table[0]), rows)
