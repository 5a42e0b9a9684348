"""condor_rm, condor_hold, condor_release, condor_suspend, condor_continue and condor_vacate_job.

As in HTCondor, a command makes at most two requests: one for the jobs that it names one by one, which
get a line each, and one for its clusters, users and constraints, which get a line together.
"""

import sys
from collections.abc import Sequence
from typing import Any

from pyschedd.common.errors import RefusedError, UsageError
from pyschedd.common.options import Command, Option, ParsedOption, get_option_values
from pyschedd.tools import version
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd
from pyschedd.tools.hints import format_job_hint, format_selection_hint
from pyschedd.tools.job_selection import build_id_constraint, build_selector, join_constraints, parse_job_id
from pyschedd.tools.stdio import print_hint

# action -> (verb, participle, message for a job in the wrong status, message for a job already in the target
# status)
_ACTION_TEXTS = {
    "remove": ("remove", "marked for removal", "", "already marked for removal"),
    "force-remove": (
        "remove",
        "removed locally (remote state unknown)",
        "not in `X' state to be forcibly removed",
        "already marked for forced removal",
    ),
    "hold": ("hold", "held", "", "already held"),
    "release": ("release", "released", "not held to be released", ""),
    "suspend": ("suspend", "suspended", "not running to be suspended", "already suspended"),
    "continue": ("continue", "continued", "not running to be continued", "already running"),
    "vacate": ("vacate", "vacated", "not running to be vacated", ""),
    "vacate-fast": ("fast-vacate", "fast-vacated", "not running to be fast-vacated", ""),
}
_NO_JOBS_MESSAGE = "You did not specify any jobs"
# option -> the action that replaces the command's default action
_ACTION_VARIANTS = {"forcex": "force-remove", "fast": "vacate-fast"}
# Both are in the order of HTCondor's numbers for them, from 1.
_ACTIONS = ["hold", "release", "remove", "force-remove", "vacate", "vacate-fast", "", "suspend", "continue"]
_OUTCOMES = ["done", "not-found", "wrong-status", "already-done", "denied", "limit-exceeded"]
_RELEASE_LIMIT_MESSAGE = "cannot be released again, has reached SYSTEM_PERIODIC_RELEASES limit"
_MAX_HINTS = 3

_OPTIONS = [
    Option(
        "c|onstraint", "EXPRESSION", "Select the jobs that match; with clusters or users, only among theirs"
    ),
    Option("a|ll", help="Select every job"),
    Option("held hold", help="Skip the jobs that are not held"),
    Option("tot|als", help="Count the jobs by outcome"),
    Option("l|ong", help="Print the outcomes as a ClassAd"),
    *SCHEDD_OPTIONS,
    Option("v|ersion", help="Print the version"),
]
_SHORT_OPTIONS = [Option("pool p", "HOST"), Option("address ad", "ADDRESS"), Option("debug d")]


def remove_jobs(argv: list[str]) -> int:
    options = [
        _make_reason_option("RemoveReason"),
        Option("f|orcex", help="Drop jobs that were removed already and are still in the queue"),
        Option("tr|ansfer", unsupported_reason="a removed job's output is not transferred"),
    ]
    return _run_action(
        "condor_rm", "remove", "Remove jobs from the queue, and end any that run.", options, argv
    )


def hold_jobs(argv: list[str]) -> int:
    options = [_make_reason_option("HoldReason"), Option("s|ubcode", "NUMBER", "Set HoldReasonSubCode")]
    summary = "Keep jobs from running until condor_release. Running jobs are stopped, and restart on release."
    return _run_action("condor_hold", "hold", summary, options, argv)


def release_jobs(argv: list[str]) -> int:
    summary = "Make held jobs idle again, so that they can run."
    return _run_action("condor_release", "release", summary, [_make_reason_option("ReleaseReason")], argv)


def suspend_jobs(argv: list[str]) -> int:
    summary = "Pause running jobs until condor_continue. They keep their slots and their memory."
    return _run_action("condor_suspend", "suspend", summary, [_make_reason_option()], argv)


def resume_jobs(argv: list[str]) -> int:
    return _run_action("condor_continue", "continue", "Resume suspended jobs.", [_make_reason_option()], argv)


def vacate_jobs(argv: list[str]) -> int:
    options = [Option("f|ast", help="Kill at once, with no soft signal first"), _make_reason_option()]
    summary = "End running jobs and make them idle, so that they restart."
    return _run_action("condor_vacate_job", "vacate", summary, options, argv)


def _make_reason_option(attribute: str = "") -> Option:
    return Option("r|eason", "TEXT", f"Set {attribute}" if attribute else "")


def _run_action(program: str, action: str, summary: str, options: list[Option], argv: list[str]) -> int:
    command = Command(
        f"{program} [OPTIONS] [CLUSTER.PROC | CLUSTER | USER]...",
        summary,
        [*options, *_OPTIONS, *_SHORT_OPTIONS],
        f"{program} 12.3 14\n{program} -constraint 'RequestMemory > 4096'",
    )
    parsed_options = list(command.parse_arguments(argv))
    if any(option.name == "version" for option in parsed_options):
        return version.main([])
    selection = _JobSelection(parsed_options)
    job_action = _JobAction(program, action, parsed_options, has_failed=selection.has_invalid)
    if selection.ids:
        if selection.constraints or selection.is_all:
            print("Warning, -constraint is ignored for fully qualified job ids", file=sys.stderr)
        job_action.apply_to_ids(selection.ids)
    if selection.groups or selection.constraints or selection.is_all or selection.only_held:
        job_action.apply_to_selector(selection.build_selector(), selection.describe_jobs())
    return int(job_action.has_failed)


class _JobSelection:
    """The jobs that a command line selects: single jobs in `ids`, clusters and users in `groups`."""

    def __init__(self, parsed_options: Sequence[ParsedOption]) -> None:
        names = {option.name for option in parsed_options}
        self.is_all = "all" in names
        self.only_held = "held" in names
        self.constraints = get_option_values(parsed_options, "constraint")
        self.ids: list[str] = []
        self.groups: list[str] = []
        self.has_invalid = False
        join_constraints(self.constraints)  # Rejects an empty constraint before any request is sent.
        seen: set[str] = set()
        for option in parsed_options:
            is_all_after_filter = option.name == "all" and (self.groups or "constraint" in seen)
            if is_all_after_filter or (not option.name and "all" in seen):
                raise UsageError("can't mix -all with other constraints")
            if not option.name:
                self._add_argument(option.value)
            seen.add(option.name)
        if not (self.ids or self.groups or self.constraints or self.is_all or self.only_held):
            raise UsageError(_NO_JOBS_MESSAGE, _NO_JOBS_MESSAGE)
        if self.only_held:
            self.groups += self.ids
            self.ids = []

    def _add_argument(self, word: str) -> None:
        # "12.$unset" expands to "12.", which must not select the entire cluster.
        if word.startswith("-") or (word.endswith(".") and parse_job_id(word)):
            raise UsageError(f"'{word}' is not a job, a cluster or a user")
        cluster, proc = parse_job_id(word) or (None, None)
        if not word or (cluster is not None and not 0 < cluster < 1 << 31):
            print(f"Invalid cluster # from {word}.", file=sys.stderr)
            self.has_invalid = True
        elif proc is None:
            self.groups.append(word)
        else:
            self.ids.append(f"{cluster}.{proc}")

    def build_selector(self) -> dict[str, Any]:
        return build_selector(self.groups, [*self.constraints, *["JobStatus == 5"] * self.only_held])

    def describe_jobs(self) -> str:
        jobs = "held jobs" if self.only_held else "jobs"
        terms = [_format_as_constraint(word) for word in self.groups]
        if len(terms) == 1 and not self.constraints and not terms[0].startswith("("):
            attribute, _, value = terms[0].partition(" == ")
            return f"{jobs} {'of user' if attribute == 'Owner' else 'in cluster'} {value}"
        constraint = join_constraints([*self.constraints, " || ".join(terms)] if terms else self.constraints)
        return f"{jobs} matching constraint ({constraint})" if constraint else jobs


def _format_as_constraint(word: str) -> str:
    """Format the argument `word` as a constraint, for messages only: the daemon receives the argument
    itself.
    """
    if job := parse_job_id(word):
        return build_id_constraint(*job) if job[1] is None else f"({build_id_constraint(*job)})"
    return f'Owner == "{word}"'


class _JobAction:
    """Sends the requests of one command, and prints the results in HTCondor's format."""

    def __init__(
        self, program: str, action: str, parsed_options: Sequence[ParsedOption], has_failed: bool
    ) -> None:
        self.program = program
        self.has_failed = has_failed
        self.options_by_name = {option.name: option for option in parsed_options}
        variant = next((name for name in _ACTION_VARIANTS if name in self.options_by_name), "")
        self.action = _ACTION_VARIANTS.get(variant, action)
        default = f"via {program} -forcex" if variant == "forcex" else f"via {program}"
        self.fields = {
            "action": self.action,
            "reason": self.options_by_name["reason"].value if "reason" in self.options_by_name else default,
            "subcode": self.options_by_name["subcode"].parse_integer()
            if "subcode" in self.options_by_name
            else None,
        }
        self.client = connect_to_schedd(parsed_options)

    def apply_to_ids(self, ids: list[str]) -> None:
        result = self.client.request("act", jobs={"ids": list(dict.fromkeys(ids))}, **self.fields)
        self._print_counts(result)
        self.has_failed |= "done" not in result["totals"]
        if self.has_failed:
            print(file=sys.stderr)
        refused_entries = [entry for entry in result["jobs"] if entry[1] != "done"]
        succeeded_ids = {job for job, outcome, _ in result["jobs"] if outcome == "done"}
        participle = _ACTION_TEXTS[self.action][1]
        sys.stdout.write("".join([f"Job {job} {participle}\n" for job in ids if job in succeeded_ids]))
        if refused_entries:
            lines = {job: self._format_refusal(job, outcome) for job, outcome, _ in refused_entries}
            sys.stderr.write("".join([f"{lines[job]}\n" for job in ids if job in lines]))
            for job, outcome, status in refused_entries[:_MAX_HINTS]:
                print_hint(format_job_hint(self.action, job, outcome, status))

    def apply_to_selector(self, jobs: dict[str, Any], description: str) -> None:
        verb, participle, _, _ = _ACTION_TEXTS[self.action]
        failure = f"Couldn't find/{verb} all {description}"
        try:
            result = self.client.request("act", jobs=jobs, **self.fields)
        except RefusedError as error:
            raise RefusedError(error.code, f"{error}\n{failure}") from None
        totals = result["totals"]
        # HTCondor counts only the jobs whose status is valid for the action.
        counted_outcomes = ("done", "denied", "already-done") if self.action == "hold" else ("done", "denied")
        self._print_counts(
            result | {"jobs": None, "totals": {o: totals[o] for o in counted_outcomes if o in totals}}
        )
        if "done" in totals:
            print(f"All {description} have been {participle}")
        elif result["queued"]:
            self.has_failed = True
            print(f"\n{failure}", file=sys.stderr)
        else:
            print(f"{self.program}:0:There are no jobs in the queue", file=sys.stderr)
        if limited_count := totals.get("limit-exceeded"):
            print_hint(
                f"SYSTEM_MAX_RELEASES keeps {limited_count:,} held; a queue super user may release them."
            )
        elif result["queued"] and ("done" not in totals or "denied" in totals):
            print_hint(format_selection_hint(self.action, totals))

    def _format_refusal(self, job: str, outcome: str) -> str:
        verb, _, wrong_status, already_done = _ACTION_TEXTS[self.action]
        messages = {"not-found": "not found", "wrong-status": wrong_status, "already-done": already_done}
        messages["limit-exceeded"] = _RELEASE_LIMIT_MESSAGE
        if messages.get(outcome):
            return f"Job {job} {messages[outcome]}"
        return (
            f"Permission denied to {'force removal of' if self.action == 'force-remove' else verb} job {job}"
        )

    def _print_counts(self, result: dict[str, Any]) -> None:
        counts = [result["totals"].get(outcome, 0) for outcome in _OUTCOMES if outcome != "limit-exceeded"]
        if "long" in self.options_by_name:
            ad = {
                "ActionResult": int(counts[0] > 0),
                "ActionResultType": 1 if result["jobs"] else 2,
                "JobAction": _ACTIONS.index(self.action) + 1,
                "TotalJobAds": result["queued"],
            }
            if result["jobs"]:
                for job, outcome, _ in result["jobs"]:
                    ad[f"job_{job.replace('.', '_')}"] = _OUTCOMES.index(outcome) + 1
            else:
                ad |= {f"result_total_{number}": count for number, count in enumerate([0, *counts])}
            print("".join(f"{name} = {ad[name]}\n" for name in sorted(ad)))
        elif "totals" in self.options_by_name:
            line = (
                "{} Succeeded, 0 Failed, {} Not Found, {} Bad Status, {} Already Done, {} Permission Denied"
            )
            print(line.format(*counts))
