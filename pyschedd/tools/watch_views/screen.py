"""One screen of condor_watch_q, as lines of styled text."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rich.text import Text

from pyschedd.common import constants
from pyschedd.tools.watch_views.job_counts import BatchCounts, merge_batches


@dataclass(frozen=True)
class _StatusCategory:
    heading: str
    label: str
    statuses: tuple[int, ...]
    bar_character: str
    style: str
    is_always_shown: bool = False


# In the order of the bar and of the summary, so that a bar fills from the left.
_CATEGORIES = (
    _StatusCategory("DONE", "completed", (constants.COMPLETED,), "#", "green", True),
    _StatusCategory("REMOVED", "removed", (constants.REMOVED,), "x", "bright_black"),
    _StatusCategory("RUN", "running", (constants.RUNNING, constants.TRANSFERRING_OUTPUT), "=", "cyan", True),
    _StatusCategory("SUSPENDED", "suspended", (constants.SUSPENDED,), "!", "magenta"),
    _StatusCategory("HELD", "held", (constants.HELD,), "!", "red"),
    _StatusCategory("IDLE", "idle", (constants.IDLE,), "-", "yellow", True),
)
_COLUMN_ORDER = ("REMOVED", "HELD", "SUSPENDED", "IDLE", "RUN", "DONE")
_SUMMARY_ORDER = ("completed", "removed", "idle", "running", "held", "suspended")
_NON_ROW_LINES = 9
_MAX_NAME_WIDTH = 32
_MIN_BAR_WIDTH, _MAX_BAR_WIDTH = 10, 60


@dataclass(frozen=True)
class ScreenLayout:
    heading: str
    hidden_sections: Collection[str]  # sections of the screen, by option name
    as_percentages: bool

    def render_screen(self, batches: Sequence[BatchCounts], width: int, height: int, now: float) -> Text:
        overall = merge_batches("", batches)
        if "display-exited" in self.hidden_sections:
            batches = [batch for batch in batches if batch.is_active]
        label = "Total Progress: "
        parts = {
            "table": self._render_table(
                _limit_rows(batches, max(2, height - _NON_ROW_LINES)), overall, width
            ),
            "progress": Text(label)
            + render_progress_bar(overall, min(width - len(label) - 3, _MAX_BAR_WIDTH)),
            "summary": Text(self._format_summary(overall)),
            "updated-at": Text(f"Updated at {format_timestamp(now)}", "dim"),
        }
        return Text("\n\n").join(text for name, text in parts.items() if name not in self.hidden_sections)

    def _render_table(self, batches: Sequence[BatchCounts], overall: BatchCounts, width: int) -> Text:
        categories = [
            category
            for category in _CATEGORIES
            if category.is_always_shown or overall.count_jobs(category.statuses)
        ]
        categories.sort(key=lambda category: _COLUMN_ORDER.index(category.heading))
        headings = [self.heading, *(category.heading for category in categories), "TOTAL", "CLUSTERS"]
        rows = [
            [Text(heading, "bold") for heading in headings],
            *(_render_cells(batch, categories) for batch in batches),
        ]
        widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
        widths[0] = min(widths[0], _MAX_NAME_WIDTH)
        bar_width = min(width - sum(widths) - 2 * len(widths) - 3, _MAX_BAR_WIDTH)
        for row in rows:
            row[0].truncate(widths[0], overflow="ellipsis")
            for index, (cell, size) in enumerate(zip(row, widths, strict=True)):
                cell.align("right" if 0 < index < len(row) - 1 else "left", size)
        if bar_width >= _MIN_BAR_WIDTH and "row-progress" not in self.hidden_sections:
            for row, batch in zip(rows[1:], batches, strict=True):
                row.append(render_progress_bar(batch, bar_width))
        return Text("\n").join(Text("  ").join(row) for row in rows)

    def _format_summary(self, overall: BatchCounts) -> str:
        counts = {category.label: overall.count_jobs(category.statuses) for category in _CATEGORIES}
        if self.as_percentages:
            phrases = [
                f"{round(100 * counts[label] / (overall.total or 1))}% {label}" for label in _SUMMARY_ORDER
            ]
        else:
            phrases = [f"{counts[label]} {label}" for label in _SUMMARY_ORDER if counts[label]]
        return f"Total: {overall.total} jobs; {', '.join(phrases)}".removesuffix("; ")


def format_timestamp(now: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(now))


def _limit_rows(batches: Sequence[BatchCounts], max_rows: int) -> Sequence[BatchCounts]:
    """Reduce `batches` to `max_rows` rows.

    Running and active batches keep their rows first, and the rest are merged into one.
    """
    if len(batches) <= max_rows:
        return batches
    ranked = sorted(batches, key=lambda batch: (not batch.counts[constants.RUNNING], not batch.is_active))
    visible, overflow = ranked[: max_rows - 1], ranked[max_rows - 1 :]
    return [
        *sorted(visible, key=lambda batch: batch.first_cluster),
        merge_batches(f"({len(overflow)} more)", overflow),
    ]


def _render_cells(batch: BatchCounts, categories: Sequence[_StatusCategory]) -> list[Text]:
    counts = [(batch.count_jobs(category.statuses), category.style) for category in categories]
    clusters = (
        f"{batch.first_cluster or ''}"
        if batch.first_cluster == batch.last_cluster
        else f"{batch.first_cluster}-{batch.last_cluster}"
    )
    # Another user's batch name must not inject terminal control sequences.
    name = "".join(character if character.isprintable() else "?" for character in batch.name)
    numbers = [Text(str(count), style) if count else Text("-", "dim") for count, style in counts]
    return [Text(name), *numbers, Text(str(batch.total)), Text(clusters)]


def render_progress_bar(batch: BatchCounts, width: int) -> Text:
    """Render a progress bar.

    Each non-empty category gets at least one character, so that one held job among thousands is visible.
    """
    counts = [batch.count_jobs(category.statuses) for category in _CATEGORIES]
    counts.append(batch.total - sum(counts))
    lengths = [max(1, width * count // batch.total) if count else 0 for count in counts]
    longest = max(reversed(range(len(counts))), key=counts.__getitem__)
    lengths[longest] += width - sum(lengths)
    segments = [
        (category.bar_character * length, category.style)
        for category, length in zip(_CATEGORIES, lengths, strict=False)
    ]
    return Text.assemble("[", *segments, " " * lengths[-1], "]")
