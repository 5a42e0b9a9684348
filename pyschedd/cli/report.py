"""pyschedd report: what became of a cluster, batch or DAG, and what to request next time."""

__lazy_modules__ = ["pyschedd.report.html.page"]

import gc
import json
from argparse import SUPPRESS, Namespace
from dataclasses import fields
from typing import Any

from pyschedd.cli.arguments import SubcommandParser
from pyschedd.cli.job_set import (
    JobSet,
    add_job_set_options,
    add_schedd_options,
    connect_to_named_schedd,
    parse_job_set,
)
from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd.report.html.page import render_html
from pyschedd.report.summary import Report, build_report
from pyschedd.report.terminal import render_text
from pyschedd.tools.job_selection import parse_job_id

_STANDARD_OUTPUT = "-"


def _parse_arguments(argv: list[str]) -> Namespace:
    parser = SubcommandParser(
        "report [CLUSTER | JOB | BATCH | USER]... [OPTIONS]",
        "Summarize jobs, running or finished: outcomes, times, lost work and use of resources.\n"
        "A DAGMan job stands for its nodes. By default, all of your jobs in the queue and the history.",
        "pyschedd report 12\npyschedd report --batch sweep --json\npyschedd report 12 --html report.html",
    )
    parser.add_argument("words", nargs="*", help=SUPPRESS)
    add_job_set_options(parser)
    parser.add_flag("--json", "Print the figures as JSON")
    parser.add_argument(
        "--html",
        nargs="?",
        const=_STANDARD_OUTPUT,
        metavar="FILE",
        help="Write a page with plots, a timeline and a DAG's graph to FILE, or to standard output",
    )
    add_schedd_options(parser)
    arguments = parser.parse_arguments(argv)
    if arguments.html and parse_job_id(arguments.html):  # as in: report --html 12 >page.html
        arguments.words, arguments.html = [*arguments.words, arguments.html], _STANDARD_OUTPUT
    if arguments.json and arguments.html == _STANDARD_OUTPUT:
        raise UsageError("with --json, --html needs a file")
    return arguments


def main(argv: list[str]) -> int:
    arguments = _parse_arguments(argv)
    gc.set_threshold(1_000_000)  # Collecting would only rescan the jobs' columns.
    try:
        report = _build_report(arguments)
    except PyscheddError as error:
        if not arguments.json:
            raise
        print(json.dumps({"error": str(error)}))
        return 1
    if arguments.html == _STANDARD_OUTPUT:
        print(render_html(report), end="")
        return 0
    if arguments.html is not None:
        page = render_html(report)
        with open(arguments.html, "w", encoding="utf-8") as file:
            file.write(page)
    print(json.dumps(report, default=_get_fields) + "\n" if arguments.json else render_text(report), end="")
    return 0


def _build_report(arguments: Namespace) -> Report:
    job_set = parse_job_set(arguments.words, arguments)
    selector = job_set._replace(constraints=()).build_selector() or {"mine": not job_set.constraints}
    return build_report(
        connect_to_named_schedd(arguments), _describe_job_set(job_set), selector, job_set.constraints
    )


def _describe_job_set(job_set: JobSet) -> str:
    names = [f"{'job' if '.' in job_id else 'cluster'} {job_id}" for job_id in job_set.ids]
    names += [*job_set.batches, *job_set.names]
    if len(names) > 3:
        names[2:] = [f"{len(names) - 2:,} more"]
    return " where ".join([", ".join(names) or "all jobs", *filter(None, [" && ".join(job_set.constraints)])])


def _get_fields(record: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `record`. Unlike `asdict`, it does not copy them."""
    return {field.name: getattr(record, field.name) for field in fields(record)}
