"""The parsed options of condor_q."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyschedd.classad.cells import quote
from pyschedd.common.errors import UsageError
from pyschedd.common.options import ParsedOption
from pyschedd.settings.loader import load
from pyschedd.settings.settings import Settings
from pyschedd.tools.job_selection import (
    build_id_constraint,
    build_selector_from_options,
    join_constraints,
    parse_job_id,
)
from pyschedd.tools.output.appended_columns import append_columns
from pyschedd.tools.output.output_options import select_printer
from pyschedd.tools.output.print_format import PrintFormat
from pyschedd.tools.output.table import Table
from pyschedd.tools.queue_views.header_footer import get_terminal_width, parse_wide_option

_STATUS_CONSTRAINTS = {
    "hold-codes": "JobStatus == 5",
    "hold": "JobStatus == 5",
    "run": "JobStatus == 2 || JobStatus == 6 || JobStatus == 7",
    "idle": "JobStatus == 1",
}
ANALYSIS_OPTIONS = ("analyze", "better-analyze", "reverse-analyze")
AGGREGATE_VIEWS = ("autocluster", "factory", "jobset")
_TIME_OPTIONS = ("cputime", "cumulative-time", "currentrun")
_CONFLICTS = [
    ("run", "idle"),
    *[(held, other) for held in ("hold", "hold-codes") for other in ("run", "idle")],
    ("currentrun", "cumulative-time"),
    ("autocluster", "batch"),
    *[("jobset", other) for other in ("autocluster", "jobads", "userlog", "submitter", *_STATUS_CONSTRAINTS)],
    ("autoformat", "batch"),
    ("format", "batch"),
    ("name", "submitter"),
]
_IS_TRANSFERRING = "TransferQueued =?= true || TransferringOutput =?= true || TransferringInput =?= true"


class QueryOptions:
    """The parsed command line of condor_q.

    `view` names a built-in view, or is "analyze", or is "" when `output` alone determines the format.
    """

    def __init__(self, parsed_options: Sequence[ParsedOption], environ: Mapping[str, str]) -> None:
        self.parsed_options = parsed_options
        self.options = {option.name: option for option in parsed_options}
        self._environ = environ
        self._settings: Settings | None = None
        for one, other in _CONFLICTS:
            if one in self.options and other in self.options:
                raise UsageError(f"-{one} and -{other} are incompatible")
        self.time_option = next((name for name in _TIME_OPTIONS if name in self.options), "currentrun")
        self.is_global = "global" in self.options or "schedd-constraint" in self.options
        self.file = self.options.get("jobads") or self.options.get("userlog")
        self.is_wide = "wide" in self.options and not self.options["wide"].modifiers
        self.output = select_printer(parsed_options)
        if self._find_last_option("totals", "autoformat", "format") == "totals" and isinstance(
            self.output, Table
        ):
            self.output = None
        self.print_format: PrintFormat | None = self.output if hasattr(self.output, "where") else None  # type: ignore[assignment]
        self.view = self._select_view()
        if "aaf" in self.options:
            self._append_columns()
        self.limit = self._parse_limit()
        self.selector = build_selector_from_options(parsed_options, self._build_constraints())
        ids = self.selector.get("ids", ())
        self.is_partial = "." in "".join(ids) or not self.options.keys().isdisjoint(
            ["constraint", "limit", *_STATUS_CONSTRAINTS]
        )
        self._adjust_selector()

    def get_settings(self) -> Settings:
        """Load the configuration on first use. A call that names its jobs and its format never needs it."""
        if self._settings is None:
            self._settings = load(self._environ)
        return self._settings

    def get_boolean_knob(self, name: str) -> bool:
        return self.get_settings().get_boolean(name)

    def get_screen_width(self) -> int | None:
        """Return the width that a view must fit, or None."""
        return parse_wide_option(self.options["wide"]) if "wide" in self.options else get_terminal_width()

    def _find_last_option(self, *names: str) -> str | None:
        return next((option.name for option in reversed(self.parsed_options) if option.name in names), None)

    def _select_view(self) -> str:
        if self._find_last_option(*ANALYSIS_OPTIONS):
            return "analyze"
        if view := self._find_last_option("totals") or self._find_last_option(*AGGREGATE_VIEWS):
            return view
        if self.output:
            return ""
        batching = self._find_last_option("batch", "nobatch")
        if batching == "batch":
            return "batch"
        if view := self._find_last_option("io") or self._find_last_option(
            "hold", "hold-codes", "run", "idle"
        ):
            return view
        if not batching and self.get_boolean_knob("CONDOR_Q_DASH_BATCH_IS_DEFAULT"):
            return "batch"
        return "dag" if "dag" in self.options else "nobatch"

    def _append_columns(self) -> None:
        """Apply -aaf to `output`. The table of a job view gets the columns when it is built."""
        if self.view == "batch":
            raise UsageError("-aaf cannot be used with -batch mode output (the default); add -nobatch")
        if self.view in ("analyze", "totals", *AGGREGATE_VIEWS):
            raise UsageError("output formatting options conflict with -aaf options")
        if self.output:
            append_columns(self.output, self.parsed_options)

    def _parse_limit(self) -> int | None:
        limit = self.options["limit"].parse_integer() if "limit" in self.options else None
        if limit is not None and not 0 < limit < 1 << 63:
            raise UsageError(f"{limit} is not a valid for -limit.")
        return limit

    def _build_constraints(self) -> list[str]:
        constraints = [text for name, text in _STATUS_CONSTRAINTS.items() if name in self.options]
        for option in self.parsed_options:
            if option.name in ("hold", "hold-codes") and option.modifiers:
                constraints.append(" || ".join(map(_build_hold_code_constraint, option.modifiers.split(","))))
        if "submitter" in self.options:
            constraints.append(build_submitter_constraint(self.options["submitter"].value))
        if self.view == "io":
            constraints.append(_IS_TRANSFERRING)
        if self.view == "factory":
            constraints.append("(JobMaterializeLimit ?: JobMaterializeMaxIdle) isnt undefined")
        return constraints + (self.print_format.where if self.print_format else [])

    def _adjust_selector(self) -> None:
        """Restrict the selector to the caller's jobs if it names none, and extend it to the nodes of any DAG
        that it names.
        """
        selector = self.selector
        if selector.keys().isdisjoint(["ids", "owners"]):
            is_all_users = self.file or "allusers" in self.options or "submitter" in self.options
            if not is_all_users and self.get_boolean_knob("CONDOR_Q_ONLY_MY_JOBS"):
                selector["mine"] = True
        elif "ids" in selector and (self.view == "batch" or "dag" in self.options):
            constraints = [selector["constraint"]] if "constraint" in selector else []
            self.selector = {"constraint": join_constraints([*constraints, _build_dag_constraint(selector)])}


def build_submitter_constraint(name: str) -> str:
    return f"(AccountingGroup ?: Owner) == {quote(name.partition('@')[0])}"


def _build_hold_code_constraint(word: str) -> str:
    """Build the constraint for `word`, the modifier of -hold:CODE or -hold:CODE/SUBCODE."""
    codes = parse_job_id(word.replace("/", "."))
    if not codes:
        raise UsageError(f'"{word}" is not a hold code and/or subcode')
    code, subcode = codes
    return f"HoldReasonCode == {code}" + ("" if subcode is None else f" && HoldReasonSubCode == {subcode}")


def _build_dag_constraint(selector: dict[str, Any]) -> str:
    """Build a constraint for the jobs that `selector` names, and for the nodes of any DAG among them."""
    ids = list(filter(None, map(parse_job_id, selector["ids"])))
    terms = [f"Owner == {quote(owner)}" for owner in selector.get("owners", ())]
    terms += [build_id_constraint(*job) for job in ids]
    if dags := [str(cluster) for cluster, proc in ids if not proc]:
        # The nodes of a DAG within a DAG have the outermost one's batch id.
        for dag in ("DAGManJobId", 'int(split(JobBatchId, ".")[0])'):
            terms.append(f"member({dag}, {{{','.join(dags)}}}) =?= true")
    return " || ".join(terms)
