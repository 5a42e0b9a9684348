"""The report text that the terminal and HTML outputs share."""

from collections.abc import Iterator
from dataclasses import dataclass

from pyschedd.bench.results import BASELINE_SIDE, PERCENTILES, PYSCHEDD_SIDE, Outcome, Report, Result, Timing

OPERATION_LABELS = {
    "submit": "Submit",
    "q": "Show the queue",
    "q_af": "List four attributes",
    "q_long": "List full ads",
    "q_json": "List full ads as JSON",
    "q_constraint": "Find 0.1% of the jobs",
    "q_string": "Find a job by a string",
    "q_regexp": "Find jobs by a regexp",
    "q_edited": "Find the edited jobs",
    "q_ids": "List jobs by id",
    "hold_some": "Hold 30% of the jobs",
    "hold_scattered": "Hold 5%, five times",
    "hold_ids": "Hold jobs by id",
    "release": "Release the held jobs",
    "qedit": "Edit 70% of the jobs",
    "qedit_scattered": "Edit 5%, five times",
    "rm_all": "Remove all",
    "rm_ids": "Remove jobs by id",
    "history": "Find 0.1% of the history",
    "history_string": "Find a past job by a string",
    "history_regexp": "Find past jobs by a regexp",
    "history_all": "List the history",
    "report": "Report",
    "report_html": "Report as HTML",
    "restart": "Restart and answer",
    "why": "pyschedd why",
    "submit_one": "Submit one by one",
    "q_one": "Query one by one",
    "qedit_one": "Edit one by one",
    "hold_one": "Hold one by one",
    "rm_one": "Remove one by one",
    "submit_q_rm": "Submit, query and remove",
    "first_job": "Run a first job",
    "run_all": "Run all",
}


@dataclass
class Section:
    """The table of one workload at one size.

    `slower_operations` names the rows in which pyschedd is slower.
    """

    title: str
    summary: str
    headings: list[str]
    rows: list[list[str]]
    slower_operations: set[str]
    notes: list[str]


def describe_conditions(report: Report) -> Iterator[str]:
    yield report.hardware
    for side in report.sides.values():
        durability = "syncs to disk before it answers" if side.syncs else "does NOT sync to disk"
        disk = "tmpfs, which is memory: choose a disk" if side.file_system == "tmpfs" else side.file_system
        yield f"{side.name} {side.version} through {side.driver}; {durability} ({disk})"
    times = "One run" if report.repeats == 1 else f"Medians of {report.repeats} runs"
    yield f"{times}, seed {report.seed}. Every result is checked."
    if BASELINE_SIDE in report.sides:
        yield (
            f"A ratio is {report.sides[BASELINE_SIDE].name}'s time over "
            "pyschedd's: above 1, pyschedd is faster."
        )


def build_section(report: Report, result: Result) -> Section:
    """Build the table for `result`, omitting empty columns."""
    names = result.get_operation_names()
    pyschedd_cells = [_format_timing_cells(result.get_timing(PYSCHEDD_SIDE, name)) for name in names]
    percentiles = f"ms a call: {'/'.join(f'p{n}' for n in PERCENTILES)}"
    columns = [
        ("", names),
        *zip(("pyschedd", "jobs/s", percentiles), zip(*pyschedd_cells, strict=True), strict=False),
    ]
    if BASELINE_SIDE in result.sides:
        columns.append(
            (
                report.sides[BASELINE_SIDE].name,
                [_format_timing_cells(result.get_timing(BASELINE_SIDE, name))[0] for name in names],
            )
        )
        columns.append(
            (
                "ratio",
                [f"{_format_number(n)}x" if (n := result.compute_speedup(name)) else "" for name in names],
            )
        )
    headings = [heading for heading, cells in columns if any(cells)]
    rows = [list(row) for row in zip(*(cells for _, cells in columns if any(cells)), strict=True)]
    notes = [
        f"{report.sides[side].name}: {_format_outcome_note(outcome)}"
        for side, outcome in result.sides.items()
    ]
    slower_operations = {name for name in names if (result.compute_speedup(name) or 1) < 1}
    return Section(
        f"{result.workload}, {result.size:,} jobs", result.summary, headings, rows, slower_operations, notes
    )


def format_speedup(ratio: float) -> str:
    """Describe `ratio` as how much faster or slower pyschedd is."""
    return f"{_format_number(ratio)}x faster" if ratio >= 1 else f"{_format_number(1 / ratio)}x slower"


def format_duration(seconds: float) -> str:
    return f"{_format_number(seconds)} s" if seconds >= 1 else f"{_format_number(seconds * 1000)} ms"


def _format_timing_cells(timing: Timing | None) -> list[str]:
    if timing is None:
        return ["", "", ""]
    percentiles = " / ".join(_format_number(seconds * 1000) for seconds in timing.compute_percentiles())
    return [
        format_duration(timing.seconds),
        _format_number(timing.job_count / timing.seconds),
        percentiles * timing.has_multiple_calls,
    ]


def _format_outcome_note(outcome: Outcome) -> str:
    if outcome.failure or outcome.skipped:
        return f"FAILED: {outcome.failure}" if outcome.failure else f"skipped, since {outcome.skipped}"
    return (
        f"peak memory {_format_megabytes(outcome.peak_memory)}, disk growth "
        f"{_format_megabytes(outcome.disk_growth)}"
    )


def _format_megabytes(size: int | None) -> str:
    return "unknown" if size is None else f"{_format_number(size / 1e6)} MB"


def _format_number(number: float) -> str:
    """Format `number` with at most three significant digits, the precision of a timing."""
    return f"{float(f'{number:.3g}'):,.0f}" if number >= 10 else f"{number:.{1 if number >= 1 else 2}f}"
