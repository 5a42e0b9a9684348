"""The header and footer of condor_q's tables, and the terminal width."""

import os
import time
from collections.abc import Sequence

from pyschedd.common.options import ParsedOption
from pyschedd.tools.queue_views.sources import JobSource
from pyschedd_protocol.ad_frame import Cell


def get_terminal_width() -> int | None:
    """Return the terminal's width, or None if standard output is a file or a pipe."""
    try:
        return os.get_terminal_size(1).columns or 80
    except OSError:
        return None


def parse_wide_option(wide: ParsedOption) -> int | None:
    """Return the N of -wide:N, or None for plain -wide."""
    if not wide.modifiers:
        return None
    width = ParsedOption(wide.name, [wide.modifiers]).parse_integer()
    return min(width, 1 << 30) if width > 0 else get_terminal_width() or 80


def format_title(source: JobSource) -> str:
    timestamp = time.strftime("%m/%d/%y %H:%M:%S", time.localtime(source.result["time"]))
    return f"\n\n-- {source.get_title()} @ {timestamp}\n"


def format_summary(source: JobSource, *, is_old_format: bool) -> str:
    if is_old_format:
        return _format_counts(source.result["query"]) + "\n\n"
    labels = {"": "query", "My": source.my_name, "Allusers": "all users"}
    # The blank at the end of a line is HTCondor's.
    lines = [
        f"Total for {labels[scope]}: {_format_counts(counts)}"
        for scope, counts in _get_counts_by_scope(source).items()
    ]
    return " \n".join(lines) + "\n\n"


def build_summary_ad(source: JobSource) -> dict[str, Cell]:
    """Return the totals as an ad, for -totals with -long or -autoformat."""
    ad: dict[str, Cell] = {"MyType": "Summary", "ErrorCode": 0, "ServerTime": int(source.result["time"])}
    for scope, counts in _get_counts_by_scope(source).items():
        ad |= {scope + label: count for label, count in _label_counts(counts).items()}
    return ad | {"MyName": source.my_name or None}


def _get_counts_by_scope(source: JobSource) -> dict[str, list[int]]:
    result = source.result
    scopes = {"": result["query"], "My": source.my_name and result["mine"], "Allusers": result.get("all")}
    return {scope: counts for scope, counts in scopes.items() if counts}


def _label_counts(counts: Sequence[int]) -> dict[str, int]:
    _, idle, running, removed, completed, held, transferring, suspended = counts
    return {
        "Jobs": sum(counts[1:]),
        "Completed": completed,
        "Removed": removed,
        "Idle": idle,
        "Running": running + transferring,
        "Held": held,
        "Suspended": suspended,
    }


def _format_counts(counts: Sequence[int]) -> str:
    jobs, *states = [f"{count} {label.lower()}" for label, count in _label_counts(counts).items()]
    return f"{jobs}; {', '.join(states)}"
