"""condor_qedit."""

import sys
from typing import Any

from pyschedd.classad.cells import cell_from_text, is_attribute_name, quote
from pyschedd.classad.formats import read_ads
from pyschedd.classad.values import ExpressionError
from pyschedd.client import Client
from pyschedd.common.errors import PyscheddError, RefusedError, UsageError
from pyschedd.common.options import Command, Option, ParsedOption
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd
from pyschedd.tools.job_selection import build_selector, parse_job_id
from pyschedd.tools.output.input_files import read_text
from pyschedd.tools.stdio import print_hint
from pyschedd_protocol.ad_frame import Cell

COMMAND = Command(
    "condor_qedit [OPTIONS] {CLUSTER.PROC... | CLUSTER... | USER} {NAME VALUE | NAME=VALUE}...",
    "Set attributes of queued jobs: all of them in all the jobs, or nothing.\n"
    "A value is a ClassAd expression, so text needs its double quotes.",
    [
        Option("c|onstraint", "EXPRESSION", "Select the jobs that match"),
        Option("o|wner", "USER", "Select that user's jobs"),
        Option("j|obids", "LIST", "Select these jobs and clusters, separated by commas"),
        Option("ed|its", "FILE", "Set the attributes of the ad in this file; - is standard input"),
        Option("dry|-run", help="Only validate the edit"),
        Option("for|ward"),  # There is no shadow with a copy of the ad to update.
        *SCHEDD_OPTIONS,
        Option("pool p", "HOST"),
        Option("debug d"),
    ],
    "condor_qedit 12 RequestMemory 4096\ncondor_qedit -constraint 'JobStatus == 5' 'Project=\"maps\"'",
)

_TRANSACTION_FAILED_MESSAGE = "Transaction failed.  No attributes were set."
_QUEUE_TRANSACTION_FAILED_MESSAGE = "Queue transaction failed.  No attributes were set."


class _EditError(PyscheddError):
    """An edit that changed nothing: HTCondor's message, and a hint for a terminal."""

    def __init__(self, cause: str, summary: str, hint_text: str = "") -> None:
        super().__init__(f"{cause}\n{summary}")
        self.hint_text = hint_text


class _EditOptions:
    """The parsed command line of condor_qedit."""

    def __init__(self, argv: list[str]) -> None:
        self.options: list[ParsedOption] = []
        self.ids: list[str] = []
        self.owner: str | None = None
        self.constraints: list[str] = []
        self.cells: dict[str, Cell] = {}
        self._has_assignments = False
        position = 0
        # One at a time, since the word after an attribute's name is its value even if it has a dash.
        while position < len(argv):
            option = next(COMMAND.parse_arguments(argv[position : position + 2]))
            position += 1
            if option.name:
                self._add_option(option)
                position += len(option.values)
            elif not (self._try_add_jobs(option.value) or self._try_add_assignment(option.value)):
                if position == len(argv):
                    raise UsageError(f"expression required after attribute {option.value}")
                self._add_assignment(option.value, argv[position])
                position += 1

    def _add_option(self, option: ParsedOption) -> None:
        self.options.append(option)
        if option.name == "constraint":
            self.constraints.append(option.value)
        elif option.name == "owner":
            self.owner = option.value
        elif option.name == "jobids":
            self.ids += [_validate_job_id(word) for word in option.value.replace(",", " ").split() or [""]]
        elif option.name == "edits":
            self.cells |= _read_edits(option.value, option.modifiers)

    def _try_add_jobs(self, word: str) -> bool:
        if word[:1].isdigit() and self.owner is None and not (self.constraints or self._has_assignments):
            self.ids.append(_validate_job_id(word))
        elif self.ids or self.constraints or self.owner is not None:
            return False
        else:
            self.owner = word
        return True

    def _try_add_assignment(self, word: str) -> bool:
        name, equals, text = word.partition("=")
        if equals:
            self._add_assignment(name.strip(), text)
        return bool(equals)

    def _add_assignment(self, name: str, text: str) -> None:
        self._has_assignments = True
        if not is_attribute_name(name):
            cause = f'Update aborted, illegal attribute-name specified for attribute "{name}".'
            raise _EditError(
                cause,
                _TRANSACTION_FAILED_MESSAGE,
                "A name has letters, digits and _ only: leave out any + or MY.",
            )
        try:
            self.cells[name] = cell_from_text(text)
        except ExpressionError as error:
            hint_text = f"{error}\nIf the value is text, give it double quotes: {name}='\"{text}\"'"
            raise _EditError(
                f"Update aborted, illegal value for : {name}", _TRANSACTION_FAILED_MESSAGE, hint_text
            ) from None

    @property
    def is_by_id(self) -> bool:
        """Whether only single jobs are named, each of which must then exist."""
        return self.owner is None and not self.constraints and all("." in job for job in self.ids)

    def build_selector(self) -> dict[str, Any]:
        if self.owner is None:
            return build_selector(self.ids, self.constraints) | {"mine": not self.ids}
        return build_selector(self.ids, [*self.constraints, f"Owner == {quote(self.owner)}"])

    def format_constraint(self) -> str:
        """Format the job selection as HTCondor does in its error message."""
        procs: dict[str, list[str]] = {}
        for job in sorted(set(self.ids), key=lambda job: [*map(int, job.split("."))]):
            cluster, _, proc = job.partition(".")
            procs.setdefault(cluster, []).extend([f"ProcId == {proc} "] if proc else [])
        terms = [*self.constraints, *([] if self.owner is None else [f'Owner=="{self.owner}"'])]
        if procs:
            terms.append("|| ".join(_format_cluster_term(*item) for item in procs.items()))
        return f"( {' && '.join(f'({term})' for term in terms)} )"


def _format_cluster_term(cluster: str, procs: list[str]) -> str:
    if not procs:
        return f"ClusterId == {cluster} "
    return f"( ClusterId == {cluster} && {procs[0] if len(procs) == 1 else '(' + ' || '.join(procs) + ')'})"


def _validate_job_id(word: str) -> str:
    if not parse_job_id(word) or word.endswith("."):
        raise UsageError(f"'{word}' is not a job or a cluster")
    return str(build_selector([word])["ids"][0])


def _read_edits(path: str, format_name: str) -> dict[str, Cell]:
    ads = read_ads(read_text(path), None if format_name in ("", "auto") else format_name, path)
    if len(ads) != 1:
        raise PyscheddError(f"the file of edits must hold one ad, and {path} has {len(ads)}")
    return ads[0]


def main(argv: list[str]) -> int:
    try:
        edit = _EditOptions(argv)
        if not (edit.ids or edit.constraints or edit.owner is not None):
            raise UsageError("there were no jobs specified.")
        if not edit.cells:
            raise UsageError("no attributes specified.")
        is_dry_run = any(option.name == "dry-run" for option in edit.options)
        count = _send_edit(connect_to_schedd(edit.options), edit, is_dry_run)
    except _EditError as failure:
        print(failure, file=sys.stderr)
        if failure.hint_text:
            print_hint(failure.hint_text)
        return 1
    for name in sorted(edit.cells):
        print(f'{"Can " * is_dry_run}Set attribute "{name}" for {count} matching jobs.')
    return 0


def _send_edit(client: Client, edit: _EditOptions, is_dry_run: bool) -> int:
    """Send `edit` to the daemon, and return the number of matching jobs."""
    try:
        result = client.request(
            "edit", jobs=edit.build_selector(), set=edit.cells, dry_run=is_dry_run, require_all=edit.is_by_id
        )
    except RefusedError as error:
        name = str(error.details.get("attribute", min(edit.cells)))
        if error.code in ("immutable", "secure"):
            raise _EditError(
                f'Update of {error.code} attribute "{name}" is not allowed.', _TRANSACTION_FAILED_MESSAGE
            ) from None
        if error.code in ("protected", "denied"):
            raise _make_set_attribute_error(edit, name, edit.ids, str(error)) from None
        raise
    if not result["count"]:
        raise _make_set_attribute_error(
            edit, min(edit.cells), result["missing"], "There is no such job in the queue."
        )
    return int(result["count"])


def _make_set_attribute_error(edit: _EditOptions, name: str, jobs: list[str], hint_text: str) -> _EditError:
    target = f"for job {jobs[0]}." if edit.is_by_id else f"by constraint: {edit.format_constraint()}"
    return _EditError(
        f'Failed to set attribute "{name}" {target}', _QUEUE_TRANSACTION_FAILED_MESSAGE, hint_text
    )
