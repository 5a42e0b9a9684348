"""Renders a report as a self-contained HTML page without scripts."""

from collections.abc import Iterable, Iterator
from html import escape

from pyschedd.bench.report import plot, report_text
from pyschedd.bench.results import Report

_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>pyschedd bench</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2937; background: white; max-width: 62rem;
       margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.5rem 0 .5rem; border-bottom: 1px solid #d1d5db }
h2 small, .note { color: #6b7280; font-weight: normal; font-size: 14px }
nav { margin-top: 1rem }
nav a { margin-right: .8rem; color: #0b6bcb }
summary { font-weight: 600; cursor: pointer; margin-top: .5rem }
details { overflow-x: auto }
svg { width: 100%; height: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .5rem 0 }
th, td { padding: .15rem .9rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #e5e7eb }
td:first-child { text-align: left; padding-left: 0; min-width: 13rem }
.slower { color: #b91c1c }
p { margin: .1rem 0 }
</style>
<h1>pyschedd bench</h1>"""


def render_html(report: Report) -> str:
    return "\n".join(_generate_lines(report)) + "\n"


def _generate_lines(report: Report) -> Iterator[str]:
    workloads = {result.workload: result.summary for result in report.results}
    yield _HEAD
    yield f'<div class="note">{_wrap_in_tags("p", report_text.describe_conditions(report))}</div>'
    yield "<nav>" + " ".join(f'<a href="#{name}">{name}</a>' for name in map(escape, workloads)) + "</nav>"
    for name, summary in workloads.items():
        results = [result for result in report.results if result.workload == name]
        yield f'<h2 id="{escape(name)}">{escape(name)} <small>{escape(summary)}</small></h2>'
        if sum(bool(result.get_operation_names()) for result in results) > 1:
            yield plot.draw_plots(report, results, is_standalone=False)
        for result in results:
            has_failed = any(outcome.failure for outcome in result.sides.values())
            yield "<details open>" if result is results[-1] or has_failed else "<details>"
            yield from _render_table(report_text.build_section(report, result))
            yield "</details>"
    yield "</html>"


def _render_table(section: report_text.Section) -> Iterator[str]:
    yield _wrap_in_tags("summary", [section.title])
    yield f"<table><tr>{_wrap_in_tags('th', section.headings)}</tr>"
    for name, *cells in section.rows:
        yield '<tr class="slower">' if name in section.slower_operations else "<tr>"
        yield _wrap_in_tags("td", [report_text.OPERATION_LABELS[name], *cells]) + "</tr>"
    yield f'</table><div class="note">{_wrap_in_tags("p", section.notes)}</div>'


def _wrap_in_tags(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
