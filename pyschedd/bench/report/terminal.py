"""Prints a report as tables on standard output."""

import sys

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from pyschedd.bench.report import report_text
from pyschedd.bench.results import Report
from pyschedd.tools.terminal import get_unfiltered

_NAME_WIDTH, _NUMBER_WIDTH = 15, 9


def print_report(report: Report) -> None:
    width = None if sys.stdout.isatty() else 120
    console = Console(
        file=get_unfiltered(sys.stdout), markup=False, emoji=False, highlight=False, width=width
    )
    for line in report_text.describe_conditions(report):
        console.print(line, soft_wrap=True)
    for result in report.results:
        section = report_text.build_section(report, result)
        console.print(Text.assemble("\n", (section.title, "bold"), f": {section.summary}"))
        if section.rows:
            console.print(_build_table(section))
        for note in section.notes:
            console.print(note, style="dim", soft_wrap=True)


def _build_table(section: report_text.Section) -> Table:
    columns = [
        Column(heading, justify="right", min_width=_NUMBER_WIDTH)
        if heading
        else Column(min_width=_NAME_WIDTH)
        for heading in section.headings
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in section.rows:
        table.add_row(*row, style="red" if row[0] in section.slower_operations else None)
    return table
