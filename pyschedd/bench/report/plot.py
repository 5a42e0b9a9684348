"""Plots of time against queue size, as SVG: a panel for each operation of each workload."""

import io
import math
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pyschedd.bench.errors import BenchError
from pyschedd.bench.report import report_text
from pyschedd.bench.results import BASELINE_SIDE, PYSCHEDD_SIDE, Report, Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANEL_COLUMNS = 3
# The markers differ too, for color-blind readers.
_SERIES_STYLES = {PYSCHEDD_SIDE: ("#0b6bcb", "o"), BASELINE_SIDE: ("#d9730d", "s")}
_MUTED_COLOR, _SLOWER_COLOR = "#6b7280", "#b91c1c"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # Keep text as text,
    "svg.hashsalt": "pyschedd",  # and make the output deterministic.
    "text.parse_math": False,
    "text.color": "#1f2937",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e5e7eb",
    "xtick.color": _MUTED_COLOR,
    "ytick.color": _MUTED_COLOR,
}


def require_matplotlib() -> None:
    if not find_spec("matplotlib"):
        raise BenchError("plots need matplotlib: pip install 'pyschedd[plots]'")


def render_svg(report: Report) -> str:
    return draw_plots(report, report.results, is_standalone=True)


def draw_plots(report: Report, results: list[Result], is_standalone: bool) -> str:
    """Return an SVG plot of `results`.

    If `is_standalone`, include the workload summaries and test conditions.
    """
    import matplotlib
    from matplotlib.figure import Figure

    panels = list(
        dict.fromkeys((result.workload, name) for result in results for name in result.get_operation_names())
    )
    row_count = max(1, math.ceil(len(panels) / _PANEL_COLUMNS))
    summaries = dict.fromkeys(f"{result.workload}: {result.summary}" for result in results)
    notes = [*summaries, *report_text.describe_conditions(report)] if is_standalone else []
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(3.3 * _PANEL_COLUMNS, 2.1 * row_count + 0.4 + 0.15 * len(notes)))
        figure.set_layout_engine("constrained", hspace=0.08, wspace=0.05)
        for panel_index, (workload, operation) in enumerate(panels, 1):
            axes = figure.add_subplot(row_count, _PANEL_COLUMNS, panel_index)
            title = report_text.OPERATION_LABELS[operation]
            axes.set_title(f"{workload}: {title}" if panels[0][0] != panels[-1][0] else title)
            _draw_panel(
                axes, report, [result for result in results if result.workload == workload], operation
            )
        lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
        figure.legend(handles=list(lines.values()), loc="outside upper right", ncols=2, frameon=False)
        figure.text(
            0.005,
            1 - 0.1 / figure.get_figheight(),
            "Time against the number of jobs. Lower is better.",
            va="top",
            size=10,
        )
        if notes:
            figure.supxlabel("\n".join(notes), x=0.005, ha="left", size=8, color=_MUTED_COLOR)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _draw_panel(axes: Axes, report: Report, results: list[Result], operation: str) -> None:
    """Draw a line through the medians, with bars for the range of the repeats.

    A workload's panels share a scale.
    """
    results = sorted(results, key=lambda result: result.size)
    for side, description in report.sides.items():
        timings = {
            result.size: timing for result in results if (timing := result.get_timing(side, operation))
        }
        if timings:
            color, marker = _SERIES_STYLES[side]
            medians, runs = zip(*((timing.seconds, timing.runs) for timing in timings.values()), strict=True)
            axes.plot(list(timings), medians, color=color, marker=marker, ms=4, label=description.name)
            axes.vlines(list(timings), list(map(min, runs)), list(map(max, runs)), color=color, alpha=0.5)
    if ratios := [(result.size, ratio) for result in results if (ratio := result.compute_speedup(operation))]:
        size, ratio = ratios[-1]
        text, color = (
            f"{report_text.format_speedup(ratio)} at {size:,}",
            _SERIES_STYLES[PYSCHEDD_SIDE][0] if ratio >= 1 else _SLOWER_COLOR,
        )
        axes.text(0.03, 0.96, text, transform=axes.transAxes, va="top", color=color)
    axes.set(xscale="log", yscale="log")
    decades = _compute_decade_ticks(results)
    axes.set_yticks(
        decades, [report_text.format_duration(seconds).replace(".0 ", " ") for seconds in decades]
    )
    axes.set_ylim(decades[0], decades[-1])
    axes.set_xticks([result.size for result in results], [f"{result.size:,}" for result in results])
    axes.minorticks_off()


def _compute_decade_ticks(results: list[Result]) -> list[float]:
    timings = [
        timing for result in results for side in result.sides.values() for timing in side.timings.values()
    ]
    powers = [math.floor(math.log10(seconds)) for timing in timings for seconds in timing.runs]
    return [10.0**power for power in range(min(powers), max(powers) + 2)]
