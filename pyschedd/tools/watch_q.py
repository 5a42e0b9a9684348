"""condor_watch_q, which is also `pyschedd top`."""

import contextlib
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

from rich.console import Console

from pyschedd.classad.cells import quote
from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command, Option, ParsedOption, get_option_values
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd
from pyschedd.tools.terminal import get_unfiltered
from pyschedd.tools.watch_views.job_counts import BatchCounts
from pyschedd.tools.watch_views.screen import ScreenLayout, format_timestamp
from pyschedd.tools.watch_views.watch_loop import WatchSession

# -groupby -> the heading, and the expression that names a job's row
_GROUPINGS = {
    "batch": ("BATCH", 'JobBatchName ?: strcat("ID: ", DAGManJobId ?: ClusterId)'),
    "log": ("LOG", 'UserLog ?: "(none)"'),
    "cluster": ("CLUSTER", "ClusterId"),
    "user": ("USER", "Owner"),
}
_STATUSES = {"active": (1, 2, 5, 6, 7), "done": (4,), "idle": (1,), "held": (5,)}
_SWITCHES = {
    "table": "Omit the table",
    "progress": "Omit the bar for all jobs",
    "row-progress": "Omit each row's bar",
    "summary": "Omit the line of totals",
    "updated-at": "Omit the time",
    "display-exited": "Omit rows whose jobs have all ended",
    "color": "Use no colours, as when the output is no terminal",
    "refresh": "Print each page below the last, as when the output is no terminal",
    "exit-on-key-press": "Do not stop at a key",
}

COMMAND = Command(
    "condor_watch_q [OPTIONS]",
    "Show the progress of jobs as it happens. With no option that selects jobs, it follows yours.",
    [
        Option("u|sers", "USER...", "Follow these users' jobs"),
        Option("c|lusters", "CLUSTER...", "Follow these clusters"),
        Option("l|arger-than", "CLUSTER", "Follow this cluster and all later ones"),
        Option("b|atches", "NAME...", "Follow the jobs with these batch names"),
        Option("f|iles", "LOG...", "Follow the jobs that write to these event logs"),
        Option("g|roupby", "KEY", f"Give a row to each {', '.join(_GROUPINGS)}; the default is batch"),
        Option("exit", "WHICH,STATUS[,CODE]", "Exit when all, any or none are active, done, idle or held"),
        Option("i|nterval", "SECONDS", "Redraw no more often than this; the default is 0.5"),
        Option("summary-type", "TYPE", "totals or percentages"),
        *(Option(f"no-{name}", help=text) for name, text in _SWITCHES.items()),
        *map(Option, _SWITCHES),
        *SCHEDD_OPTIONS,
        Option("name schedd", "NAME"),
        Option("pool collector", "HOST"),
        Option("no-abbreviate no-decay-start-at-read"),
        Option("abbreviate", unsupported_reason="long names are truncated to fit"),
        Option(
            "exited-row-decay decay-start-at-read", unsupported_reason="-no-display-exited hides rows at once"
        ),
    ],
    "condor_watch_q -clusters 12 -exit all,done,0 -exit any,held,1",
)


class _ExitCondition:
    """An -exit option."""

    def __init__(self, text: str) -> None:
        self.quantifier, self.status, code, extra = [*text.lower().split(","), "", "", ""][:4]
        if self.quantifier not in ("all", "any", "none") or self.status not in _STATUSES or extra:
            raise UsageError(f"-exit needs {{all,any,none}},{{{','.join(_STATUSES)}}}[,CODE], not '{text}'")
        self.code = ParsedOption("exit", [code or "0"]).parse_integer()

    def is_satisfied(self, overall: BatchCounts) -> bool:
        count = overall.count_jobs(_STATUSES[self.status])
        return {"all": count == overall.total, "any": count > 0, "none": count == 0}[self.quantifier]


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    if extra_arguments := get_option_values(parsed_options):
        raise UsageError(f"unrecognized argument {extra_arguments[0]}")
    conditions = [_ExitCondition(option.value) for option in parsed_options if option.name == "exit"]
    try:
        return _watch_jobs(parsed_options, conditions)
    except KeyboardInterrupt:
        # A script that waits for a condition must not interpret an interrupt as success.
        return 130 if conditions else 0


def _watch_jobs(parsed_options: Sequence[ParsedOption], conditions: Sequence[_ExitCondition]) -> int:
    is_terminal = sys.stdout.isatty()
    is_enabled = dict.fromkeys(_SWITCHES, True) | {"color": is_terminal, "refresh": is_terminal}
    is_enabled["exit-on-key-press"] = is_terminal and not conditions
    is_enabled |= {
        option.name.removeprefix("no-"): not option.name.startswith("no-") for option in parsed_options
    }
    heading, label = _GROUPINGS[_parse_choice(parsed_options, "groupby", list(_GROUPINGS))]
    as_percentages = _parse_choice(parsed_options, "summary-type", ["totals", "percentages"]) == "percentages"
    layout = ScreenLayout(heading, {name for name in is_enabled if not is_enabled[name]}, as_percentages)
    interval = _parse_interval(parsed_options)
    session = WatchSession(
        connect_to_schedd(parsed_options),
        _build_selector(parsed_options),
        _parse_integers(parsed_options, "clusters"),
        label,
    )
    if not session.counter.batches and (conditions or not is_enabled["refresh"]):
        print("WARNING: No jobs found, exiting...", file=sys.stderr)
        return 0
    console = Console(
        file=get_unfiltered(sys.stdout),
        force_terminal=is_enabled["color"] or is_enabled["refresh"],
        color_system="standard" if is_enabled["color"] else None,
    )
    satisfied_condition = None
    with contextlib.ExitStack() as stack:
        if is_enabled["exit-on-key-press"] and sys.stdin.isatty():
            stack.enter_context(session.exit_on_key_press())
        totals = session.iter_totals(layout, console, interval, redraws=is_enabled["refresh"])
        for overall in stack.enter_context(contextlib.closing(totals)):
            if satisfied_condition := next(
                (condition for condition in conditions if condition.is_satisfied(overall)), None
            ):
                break
    if satisfied_condition:
        reason = f'because of condition "{satisfied_condition.quantifier} {satisfied_condition.status}"'
        print(f"Exiting with code {satisfied_condition.code} {reason} at {format_timestamp(time.time())}")
    return satisfied_condition.code if satisfied_condition else 0


def _get_values(parsed_options: Sequence[ParsedOption], name: str) -> list[str]:
    return [value for option in parsed_options if option.name == name for value in option.values]


def _parse_integers(parsed_options: Sequence[ParsedOption], name: str) -> list[int]:
    return [ParsedOption(name, [value]).parse_integer() for value in _get_values(parsed_options, name)]


def _parse_choice(parsed_options: Sequence[ParsedOption], name: str, choices: Sequence[str]) -> str:
    word = [choices[0], *_get_values(parsed_options, name)][-1].lower()
    if word not in choices:
        raise UsageError(f"-{name} takes {', '.join(choices)}, not '{word}'")
    return word


def _parse_interval(parsed_options: Sequence[ParsedOption]) -> float:
    text = ["0.5", *_get_values(parsed_options, "interval")][-1]
    if not text.replace(".", "", 1).isdecimal() or float(text) > 86400:
        raise UsageError(f"-interval needs a number of seconds, up to a day, not '{text}'")
    return float(text)


def _build_selector(parsed_options: Sequence[ParsedOption]) -> dict[str, Any]:
    """Build a selector for the union of the jobs that each option selects."""
    terms = [f"Owner == {quote(user)}" for user in _get_values(parsed_options, "users")]
    terms += [f"JobBatchName == {quote(name)}" for name in _get_values(parsed_options, "batches")]
    terms += [f"UserLog =?= {quote(os.path.abspath(path))}" for path in _get_values(parsed_options, "files")]
    terms += [f"ClusterId >= {cluster}" for cluster in _parse_integers(parsed_options, "larger-than")]
    for cluster in _parse_integers(parsed_options, "clusters"):
        terms += [f"ClusterId == {cluster}", f"DAGManJobId =?= {cluster}"]
    return {"constraint": " || ".join(f"({term})" for term in terms)} if terms else {"mine": True}
