"""The plots of a report, as SVG. A state's colour is the CSS class with its name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

from pyschedd.report.distribution import COUNT_STEPS, DURATION_STEPS, Distribution, choose_step
from pyschedd.report.formatting import format_count, format_duration
from pyschedd.report.html.markup import (
    Markup,
    build_element,
    build_rectangle,
    build_svg,
    build_text,
    truncate_text,
)
from pyschedd.report.timeline import JobRow, Timeline

PAGE_WIDTH = 1000
_AXIS_HEIGHT = 22
_TIMELINE_LEFT, _TIMELINE_RIGHT = 110, PAGE_WIDTH - 24
_MAX_LABELLED_JOBS = 40


def draw_share_bar(amounts: Mapping[str, float]) -> Markup:
    """Return one bar, divided among the states in proportion to `amounts`."""
    parts = (
        build_element("i", class_=state, style=f"flex-grow:{amount:.0f}", title=state)
        for state, amount in amounts.items()
        if amount > 0
    )
    return build_element("div", parts, class_="bar")


def draw_histogram(
    label: str,
    distribution: Distribution,
    format_value: Callable[[float], str],
    steps: Sequence[float],
    width: float,
    request: float | None = None,
    is_exceeded: bool = False,
) -> Markup:
    """Plot the jobs in each bin, with ticks at multiples of one of `steps` and a line at `request`.

    If `is_exceeded`, the bins above `request` are highlighted.
    """
    top, bottom, right = 18, 112, width - 22
    left = 14 + 7 * len(f"{max(distribution.bins):,}")
    bin_width, max_count = distribution.bin_width, max(distribution.bins)
    limit = bin_width * max(8, len(distribution.bins))
    scale = (right - left) / limit
    shapes = [
        build_element("path", d=f"M{left} {top}H{right}", class_="grid"),
        build_text(f"{max_count:,}", left - 5, top + 4, "end"),
    ]
    for index, count in enumerate(distribution.bins):
        if count:
            low, height = index * bin_width, max(2, (bottom - top) * count / max_count)
            tooltip = f"{format_value(low)} to {format_value(low + bin_width)}: {format_count(count, 'job')}"
            style = "failed" if is_exceeded and request and low >= request else "measured"
            shapes.append(
                build_rectangle(
                    left + low * scale, bottom - height, bin_width * scale - 1, height, style, tooltip
                )
            )
    shapes.append(build_element("path", d=f"M{left} {bottom}H{right}", class_="axis"))
    for tick in _list_ticks(limit, steps, int(width // 85)):
        shapes.append(build_element("path", d=f"M{left + tick * scale:.1f} {bottom}v4", class_="axis"))
        shapes.append(build_text(format_value(tick), left + tick * scale, bottom + 16, "middle"))
    if request:
        x = left + request * scale
        shapes.append(build_element("path", d=f"M{x:.1f} {top - 3}V{bottom}", class_="request"))
        anchor = "end" if x > 0.8 * width else "start" if x < 0.2 * width else "middle"
        shapes.append(build_text("requested", x, top - 7, anchor, "strong"))
    return build_svg(width, bottom + _AXIS_HEIGHT, label, shapes)


def draw_state_areas(timeline: Timeline) -> Markup:
    """Plot the number of jobs in each state over time, stacked."""
    top, bottom = 10, 200
    start, duration = timeline.times[0], max(1, timeline.times[-1] - timeline.times[0])
    max_total = max(1, *map(sum, zip(*timeline.counts.values(), strict=True)))
    xs = [_compute_time_x(time - start, duration) for time in timeline.times]
    shapes = [*_draw_time_axis(duration, top, bottom)]
    for tick in _list_ticks(max_total, COUNT_STEPS, 5):
        y = bottom - (bottom - top) * tick / max_total
        shapes.append(build_element("path", d=f"M{_TIMELINE_LEFT} {y:.1f}H{_TIMELINE_RIGHT}", class_="grid"))
        shapes.append(
            build_text(f"{tick:,.0f} jobs" if tick > 1 else f"{tick:.0f}", _TIMELINE_LEFT - 8, y + 4, "end")
        )
    # A count holds from halfway after the previous time to halfway before the next.
    edges = [xs[0], *((first + second) / 2 for first, second in pairwise(xs)), xs[-1]]
    totals, areas = [0] * len(xs), []
    for state, counts in timeline.counts.items():
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
        outline = "".join(
            f"V{bottom - (bottom - top) * total / max_total:.1f}H{x:.1f}"
            for total, x in zip(totals, edges[1:], strict=True)
        )
        if any(counts):
            path = f"M{edges[0]} {bottom}{outline}V{bottom}Z"
            areas.append(build_element("path", build_element("title", state), d=path, class_=state))
    return build_svg(PAGE_WIDTH, bottom + _AXIS_HEIGHT, "Jobs in each state over time", shapes, areas[::-1])


def draw_job_rows(timeline: Timeline) -> Markup:
    """Plot a row for each sampled job: a line while it was queued, and a bar for each attempt."""
    start, duration = timeline.times[0], max(1, timeline.times[-1] - timeline.times[0])
    row_count = len(timeline.jobs)
    pitch = 16 if row_count <= _MAX_LABELLED_JOBS else max(3, 420 // row_count)
    label_interval = 1 if row_count <= _MAX_LABELLED_JOBS else 45 // pitch
    bottom = pitch * row_count + 8
    shapes = [*_draw_time_axis(duration, 0, bottom)]
    for index, job in enumerate(timeline.jobs):
        y = 6 + index * pitch
        if index % label_interval == 0:
            shapes.append(
                build_text(
                    truncate_text(job.node or job.job, 17), _TIMELINE_LEFT - 8, y + pitch / 2 + 3, "end"
                )
            )
        shapes += _draw_job_row(job, start, duration, y, pitch * 0.8)
    return build_svg(PAGE_WIDTH, bottom + _AXIS_HEIGHT, "The attempts of each job", shapes)


def _draw_job_row(job: JobRow, start: float, duration: float, y: float, height: float) -> Iterator[Markup]:
    left, right = (_compute_time_x(time - start, duration) for time in (job.submitted, job.end))
    yield build_rectangle(left, y + height / 3, max(0, right - left), height / 3, "idle")
    name = f"{job.node} ({job.job})" if job.node else job.job
    for attempt in job.attempts:
        left, right = (_compute_time_x(time - start, duration) for time in (attempt.start, attempt.end))
        tooltip = f"{name}: {attempt.result}, {format_duration(attempt.end - attempt.start)}"
        yield build_rectangle(left, y, max(2, right - left - 1), height, attempt.result, tooltip)


def _compute_time_x(elapsed: float, duration: float) -> float:
    return _TIMELINE_LEFT + (_TIMELINE_RIGHT - _TIMELINE_LEFT) * min(1, max(0, elapsed / duration))


def _draw_time_axis(duration: float, top: float, bottom: float) -> Iterator[Markup]:
    for tick in _list_ticks(duration, DURATION_STEPS, 9):
        x = _compute_time_x(tick, duration)
        yield build_element("path", d=f"M{x:.1f} {top}V{bottom + 4}", class_="grid")
        yield build_text(format_duration(tick), x, bottom + 16, "middle")


def _list_ticks(limit: float, steps: Sequence[float], max_count: int) -> list[float]:
    step = choose_step(limit / max_count, steps)
    return [index * step for index in range(int(limit // step) + 1)]
