"""Renders a report as plain text."""

from collections.abc import Iterator

from pyschedd.report import tables
from pyschedd.report.summary import Report
from pyschedd.tools.terminal import sanitize_cell


def render_text(report: Report) -> str:
    paragraphs = (
        "\n".join(map(sanitize_cell, filter(None, lines))) for lines in _generate_paragraphs(report)
    )
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _generate_paragraphs(report: Report) -> Iterator[list[str]]:
    yield [
        f"{report.title}: {tables.describe_period(report)}",
        tables.describe_missing_jobs(report) if report.missing_count else "",
    ]
    if dag := report.dag:
        counts = ", ".join(f"{count:,} {state}" for state, count in dag.states.items())
        yield [f"Nodes: {counts or 'none has started'}", "" if dag.has_edges else tables.UNREADABLE_DAG_NOTE]
        yield _format_table(tables.build_problem_table(dag))
        yield _format_table(tables.build_path_table(dag))
    yield _format_table(tables.build_outcome_table(report))
    yield _format_table(tables.build_time_table(report))
    yield [*_format_table(tables.build_attempt_table(report)), tables.describe_lost_work(report)]
    yield _format_table(tables.build_machine_table(report))
    for group in report.resources:
        if group.suggested_lines:
            caveat = tables.describe_suggestion(report, group)
            yield [
                *_format_table(tables.build_resource_table(group)),
                "Next time:",
                *(f"    {line}" for line in group.suggested_lines),
                caveat,
            ]


def _format_table(table: tables.Table) -> list[str]:
    """Return the aligned lines of `table`, or none if it has only headings."""
    if len(table) < 2:
        return []
    table = [table[0], *([f"  {label}", *cells] for label, *cells in table[1:])]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    alignments = ["<", *("<" if heading in tables.LEFT_ALIGNED_HEADINGS else ">" for heading in table[0][1:])]
    return [
        "   ".join(
            f"{cell:{alignment}{width}}"
            for cell, alignment, width in zip(row, alignments, widths, strict=True)
        ).rstrip()
        for row in table
    ]
