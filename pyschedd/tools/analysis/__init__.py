"""condor_q -analyze, -better-analyze and -reverse-analyze."""

import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from pyschedd.classad.cells import quote, to_lowercase_keys
from pyschedd.classad.expression import compile_cell, compile_text
from pyschedd.client import Client
from pyschedd.common.errors import UsageError
from pyschedd.common.options import Option, ParsedOption
from pyschedd.tools.analysis import job_analysis, slot_analysis
from pyschedd.tools.analysis.common_format import AnalysisOptions, get_requirements_references
from pyschedd.tools.queue_views.header_footer import get_terminal_width, parse_wide_option
from pyschedd.tools.queue_views.query_options import ANALYSIS_OPTIONS
from pyschedd.tools.queue_views.sources import DaemonSource
from pyschedd_protocol.ad_frame import Ad, Frame

# The flag of AnalysisOptions that each modifier sets. There is no priority preemption, so `priority` has no
# effect.
_MODIFIERS = {
    Option("s|ummary"): "is_summary",
    Option("r|everse"): "is_reverse",
    Option("nop|rune"): "shows_pruned",
    Option("pr|iority"): "",
    Option("slot|-exprs"): "",
}
_SLOT_TYPE_ATTRIBUTES = frozenset(("partitionableslot", "dynamicslot", "slottype", "dslotid"))
_ALWAYS_REFERENCED = ("requirements", "rank", "concurrencylimits", "jobuniverse", "user")
_MAX_CACHED_REPORTS = 10_000


def run_analysis(client: Client, selector: dict[str, Any], parsed_options: Sequence[ParsedOption]) -> int:
    options = {option.name: option for option in parsed_options}
    analysis_options = _parse_analysis_options(parsed_options, options)
    slots = _fetch_ads(client, "slot", _build_slot_constraint(options, analysis_options))
    schedd = next(iter(_fetch_ads(client, "schedd")), {})
    source = DaemonSource(client, selector, options["limit"].parse_integer() if "limit" in options else None)
    frames = list(source.read_frames({}))
    jobs = (ad for frame in frames for ad in _iter_lowercase_ads(frame))
    print(f"\n\n-- {source.get_title()}")
    sys.stdout.writelines(_render_report(jobs, slots, schedd, analysis_options, source.result["time"]))
    return 0


def _parse_analysis_options(
    parsed_options: Sequence[ParsedOption], options: dict[str, ParsedOption]
) -> AnalysisOptions:
    analysis_options = AnalysisOptions()
    analysis_options.is_better = "better-analyze" in options
    analysis_options.is_reverse = "reverse-analyze" in options
    analysis_options.is_verbose = "verbose" in options
    analysis_options.width = (
        ("wide" in options and parse_wide_option(options["wide"]))
        or get_terminal_width()
        or analysis_options.width
    )
    for option in parsed_options:
        for word in option.modifiers.replace(":", ",").split(",") if option.name in ANALYSIS_OPTIONS else ():
            flag = next((flag for modifier, flag in _MODIFIERS.items() if modifier.matches_name(word)), None)
            if word and flag is None:
                raise UsageError(
                    f"-{option.name}:{word} is not supported; there are summary, reverse and noprune"
                )
            if flag:
                setattr(analysis_options, flag, True)
    return analysis_options


def _build_slot_constraint(options: dict[str, ParsedOption], analysis_options: AnalysisOptions) -> str:
    """Build the slot constraint.

    It excludes dynamic slots, unless -machine names one or -mconstraint refers to them.
    """
    name = options["machine"].value if "machine" in options else ""
    constraint = options["mconstraint"].value if "mconstraint" in options else ""
    terms = [f"({constraint})"] if constraint else []
    if name:
        terms.append(f"(Name == {quote(name)} || Machine == {quote(name)})")
        analysis_options.machine = "" if constraint else name
    if "@" not in name and not (constraint and compile_text(constraint).references & _SLOT_TYPE_ATTRIBUTES):
        terms.append("DynamicSlot =!= true")
    return " && ".join(terms)


def _fetch_ads(client: Client, ad_type: str, constraint: str | None = None) -> list[Ad]:
    parts = client.stream("ads", type=ad_type, constraint=constraint)
    return [ad for part in parts for ad in _iter_lowercase_ads(Frame.from_message(part))]


def _iter_lowercase_ads(frame: Frame) -> Iterator[Ad]:
    columns = {name.lower(): cells for name, cells in frame.columns.items()}
    return Frame(frame.size, to_lowercase_keys(frame.common), columns).iter_ads()


def _render_report(
    jobs: Iterable[Ad], slots: list[Ad], schedd: Ad, analysis_options: AnalysisOptions, now: float
) -> Iterator[str]:
    referenced_names = {
        name.lower() for slot in slots for name in get_requirements_references(slot)[1]
    }.union(_ALWAYS_REFERENCED)
    if not (analysis_options.is_reverse or analysis_options.is_summary):
        reports: dict[Hashable, job_analysis.JobReport] = {}
        for job in jobs:
            if (signature := _compute_match_signature(job, referenced_names)) not in reports:
                reports = reports if len(reports) < _MAX_CACHED_REPORTS else {}
                reports[signature] = job_analysis.JobReport(job, slots, schedd, analysis_options, now)
            yield reports[signature].format_text(job)
        return
    autoclusters = _group_by_autocluster(jobs, referenced_names)
    if not analysis_options.is_reverse:
        yield from _render_limit_warning(schedd)
        yield from job_analysis.render_summary(autoclusters, slots, schedd, analysis_options, now)
    elif slots and (
        analysis_options.is_summary
        or not (analysis_options.is_better or analysis_options.shows_pruned or len(slots) == 1)
    ):
        yield from slot_analysis.render_summary(autoclusters, slots, now)
    else:
        for slot in slots:
            yield from slot_analysis.render_details(autoclusters, slot, analysis_options, now)


def _compute_match_signature(job: Ad, referenced_names: set[str]) -> Hashable:
    """Return a key that is equal for jobs that match every slot identically."""
    cells = {}
    pending = list(referenced_names)
    while pending:
        name = pending.pop()
        if name not in cells:
            cell = job.get(name)
            cells[name] = type(cell), cell
            if type(cell) is bytes:
                pending += compile_cell(cell).references
    return frozenset(cells.items())


def _group_by_autocluster(jobs: Iterable[Ad], referenced_names: set[str]) -> list[list[Ad]]:
    """Return the jobs that are in no autocluster, one to a list, followed by the autoclusters."""
    ungrouped: list[list[Ad]] = []
    by_signature: dict[Hashable, list[Ad]] = {}
    for job in jobs:
        if not job_analysis.is_in_autocluster(job):
            ungrouped.append([job])
        elif members := by_signature.setdefault(_compute_match_signature(job, referenced_names), []):
            # only JobStatus is read from the other members
            members.append({"jobstatus": job["jobstatus"]})
        else:
            members.append(job)
    return [*ungrouped, *by_signature.values()]


def _render_limit_warning(schedd: Ad) -> Iterator[str]:
    max_running = schedd.get("maxjobsrunning")
    if type(max_running) is int and max_running == schedd.get("totalrunningjobs"):
        yield f"WARNING -- this schedd has hit the MAX_JOBS_RUNNING limit of {max_running}\n"
        yield "       to run more concurrent jobs, raise this limit in the config file\n"
        yield "       NOTE: the matchmaking analysis does not take the limit into consideration\n"
