"""condor_q -analyze: the match result of every slot for each job."""

import time
from collections.abc import Iterator, Sequence

from pyschedd.classad.expression import evaluate_attribute
from pyschedd.classad.values import is_true
from pyschedd.common.constants import ACTIVE, COMPLETED, HELD, IDLE, LOCAL, REMOVED, SCHEDULER
from pyschedd.matchmaking import analysis
from pyschedd.matchmaking.analysis import IF_DRAINED, OTHER_USER, REFUSING, REJECTED, SAME_USER, WILLING
from pyschedd.matchmaking.analysis_steps import AnalysisSteps
from pyschedd.tools.analysis import common_format
from pyschedd.tools.analysis.common_format import AnalysisOptions, format_job_id
from pyschedd_protocol.ad_frame import Ad, Cell

SCHEDD_UNIVERSES: dict[Cell, str] = {SCHEDULER: "StartSchedulerUniverse", LOCAL: "StartLocalUniverse"}
_STATUSES: dict[Cell, str] = {REMOVED: "removed", COMPLETED: "completed", HELD: "held"}
_STATUSES |= dict.fromkeys(ACTIVE, "running")
_MAX_LISTED_SLOTS = 10
_JOB_REJECTS_ALL_MESSAGE = "   No machines matched the job's constraints\n"
_SLOTS_REJECT_JOB_MESSAGE = """\
   Job did not match any machines' constraints
   To see why, pick a machine that you think should match and add
     -reverse -machine <name>
   to your query.
"""


class JobReport:
    """The analysis of `job`, valid for every job in its autocluster. `schedd` is the schedd's ad."""

    def __init__(
        self, job: Ad, slots: Sequence[Ad], schedd: Ad, analysis_options: AnalysisOptions, now: float
    ) -> None:
        self._options = analysis_options
        self._schedd_note = ""
        self._match_results = []
        if start_attribute := SCHEDD_UNIVERSES.get(job.get("jobuniverse")):
            self._evaluate_schedd_policy(start_attribute, job, schedd, now)
        else:
            self._match_results = analysis.analyze_matches([job], slots, now)[0]
            self._machine_count = len({slot.get("machine") for slot in slots})
            self._outcomes = [
                (match_result.outcome, common_format.get_slot_name(match_result.slot))
                for match_result in self._match_results
            ]
        needs_details = analysis_options.is_better or self.count_slots(REJECTED)
        self._parts = (
            self._explain_requirements(job, slots, now)
            if needs_details and not analysis_options.is_summary
            else []
        )

    def _evaluate_schedd_policy(self, start_attribute: str, job: Ad, schedd: Ad, now: float) -> None:
        value = evaluate_attribute(start_attribute, schedd, job, now=now)
        self._machine_count = 0
        if isinstance(value, int | float):
            self._outcomes = [("" if is_true(value) else REFUSING, "")]
            self._schedd_note = (
                f"This schedd's {start_attribute} evalutes to {str(is_true(value)).lower()} for this job.\n"
            )
        else:
            self._outcomes = [("undecided", "")]
            self._schedd_note = f"This schedd's {start_attribute} policy failed to evalute for this job.\n"

    def count_slots(self, *outcomes: str) -> int:
        return sum(outcome in outcomes for outcome, _ in self._outcomes)

    def _explain_requirements(self, job: Ad, slots: Sequence[Ad], now: float) -> list[str]:
        """Return the explanation as parts, to be joined with the job id."""
        steps = AnalysisSteps(job)
        expression = common_format.wrap_expression(job.get("requirements"), self._options.width)
        listing = common_format.format_numbered_steps(steps)
        drained_slots = [
            match_result.drained_ad for match_result in self._match_results if match_result.drained_ad
        ]
        steps.reduce_steps([slots, drained_slots] if drained_slots else [slots], now)
        attributes = common_format.format_my_attributes(job)
        drained_by_id = {
            id(match_result.slot): match_result.drained_ad for match_result in self._match_results
        }
        for slot in slots if self._options.machine or len(slots) + len(drained_slots) == 1 else ():
            heading = f"{common_format.get_slot_name(slot)} has the following attributes"
            attributes += common_format.format_target_attributes(job, slot, heading, now)
            if drained_slot := drained_by_id.get(id(slot)):
                attributes += common_format.format_target_attributes(
                    job, drained_slot, f"{heading} when drained", now
                )
        table = common_format.format_condition_table(steps, "Slot", bool(drained_slots), self._options)
        if self._schedd_note:
            table += "\nWARNING: Analysis is not complete for Scheduler or Local universe jobs.\n"
        return [
            "The Requirements expression for job ",
            f" is\n\n    {expression}\n\n{listing}\nJob ",
            f" defines the following attributes:\n\n{attributes}\nThe Requirements expression for job ",
            f" reduces to these conditions:\n\n{table}\n",
        ]

    def format_text(self, job: Ad) -> str:
        label = format_job_id(job, "{:03}.{:03}")
        totals = f"\n{label}:  {self._format_totals()}" if self._outcomes else ""
        status = "\n\n".join(filter(None, [_format_status(job), self._schedd_note]))
        status = f"\n{label}:  {status}\n\n" if status else ""
        return (
            f"{format_job_id(job, '{}.{:03}').join(self._parts)}{totals}\n{status}{_format_last_matches(job)}"
        )

    def _format_totals(self) -> str:
        total = len(self._outcomes)
        lines = [
            f"Run analysis summary ignoring user priority.  Of {total} slots "
            f"on {self._machine_count} machines,\n"
        ]
        lines.append(self._format_outcome_line(REJECTED, "are rejected by your job's requirements"))
        lines.append(self._format_outcome_line(REFUSING, "reject your job because of their own requirements"))
        if self.count_slots(SAME_USER):
            lines.append(f"  {self.count_slots(SAME_USER):5} slots match and are already running your jobs\n")
        if self.count_slots(SAME_USER, OTHER_USER):
            lines.append(self._format_outcome_line(OTHER_USER, "match but are serving other users"))
        lines.append(self._format_outcome_line(WILLING, "match and are willing to run your job"))
        if self.count_slots(IF_DRAINED):
            lines.append(self._format_outcome_line(IF_DRAINED, "would match if drained"))
        if self.count_slots(REJECTED, REFUSING, "undecided") == total:
            lines += [
                "\nWARNING:  Be advised:\n",
                _JOB_REJECTS_ALL_MESSAGE
                if self.count_slots(REJECTED) == total
                else _SLOTS_REJECT_JOB_MESSAGE,
            ]
        return "".join(lines)

    def _format_outcome_line(self, selected_outcome: str, description: str) -> str:
        names = [name for outcome, name in self._outcomes if outcome == selected_outcome]
        listed_names = [*names[:_MAX_LISTED_SLOTS], "..."] if len(names) > _MAX_LISTED_SLOTS else names
        listing = f": {', '.join(listed_names)}" if self._options.is_verbose and any(names) else ""
        return f"  {len(names):5} slots {description}{listing}\n"


def _format_status(job: Ad) -> str:
    status = _STATUSES.get(job.get("jobstatus"))
    reason = job.get("holdreason") if job.get("jobstatus") == HELD else None
    return f"Job is {status}." + (f"\n\nHold reason: {reason!s}" if reason else "") if status else ""


def _format_last_matches(job: Ad) -> str:
    match_time, rejection_time = (
        cell if type(cell) is int else 0 for cell in map(job.get, ("lastmatchtime", "lastrejmatchtime"))
    )
    lines = []
    if match_time:
        lines.append(f"Last successful match: {time.ctime(match_time)}\n")
    elif rejection_time:
        lines.append("No successful match recorded.\n")
    if rejection_time > match_time:
        lines.append(f"Last failed match: {time.ctime(rejection_time)}\n")
        if reason := job.get("lastrejmatchreason"):
            lines.append(f"Reason for last match failure: {reason!s}\n")
    return "".join(lines)


def render_summary(
    autoclusters: Sequence[list[Ad]],
    slots: Sequence[Ad],
    schedd: Ad,
    analysis_options: AnalysisOptions,
    now: float,
) -> Iterator[str]:
    """Yield a heading, and a line for each autocluster."""
    prefix = analysis_options.machine and f"{analysis_options.machine}: "
    yield f"{prefix}Analyzing matches for {len(slots)} slots\n"
    heading = "{:13} {:>12} {:>12} {:>11} {:>11} {:>10} {:>9} {}\n"
    yield heading.format(
        "", " Autocluster", "   Matches  ", "  Machine  ", "  Running  ", "  Serving ", "", ""
    )
    yield heading.format(
        " JobId",
        "Members/Idle",
        "Requirements",
        "Rejects Job",
        " Users Job ",
        "Other User",
        "Available",
        "Owner",
    )
    yield heading.format(*("-" * width for width in (13, 12, 12, 11, 11, 10, 9, 5)))
    for jobs in autoclusters:
        report = JobReport(jobs[0], slots, schedd, analysis_options, now)
        statuses = [job.get("jobstatus") for job in jobs]
        running = sum(status in ACTIVE for status in statuses)
        members = f"{len(jobs)}/{statuses.count(IDLE)}" if is_in_autocluster(jobs[0]) else ""
        same_user_text = (
            f"{running}/{report.count_slots(SAME_USER)}" if running else str(report.count_slots(SAME_USER))
        )
        counts = (len(slots) - report.count_slots(REJECTED), report.count_slots(REFUSING), same_user_text)
        counts_after = (report.count_slots(OTHER_USER), report.count_slots(WILLING))
        yield heading.format(
            format_job_id(jobs[0]), members.ljust(12), *counts, *counts_after, jobs[0].get("owner", "")
        )


def is_in_autocluster(job: Ad) -> bool:
    """Return whether `job` is in an autocluster. HTCondor groups only the jobs that it matches to slots."""
    return job.get("jobstatus") in (IDLE, *ACTIVE) and job.get("jobuniverse") not in SCHEDD_UNIVERSES
