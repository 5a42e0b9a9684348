"""Reads one job's provenance columns."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pyschedd.classad.cells import cell_from_text, cell_to_text
from pyschedd.classad.expression import Expression, compile_cell, compile_text
from pyschedd.classad.values import ExpressionError
from pyschedd.queue.provenance.origins import OVERRIDDEN_ATTRIBUTES, Origin, get_daemon_purpose
from pyschedd.queue.provenance.recorder import (
    INITIAL_VALUES,
    LOCATIONS,
    ORIGINS,
    get_addition_key,
    get_history_column_name,
    get_history_depth,
    get_initial_column_name,
    get_line_column_name,
)
from pyschedd_storage.columns import Cell

# The daemon may have set these back to their initial values.
_SET_WITH_STATUS = frozenset(["jobstatus", "holdreason", "holdreasoncode", "holdreasonsubcode"])
_MAX_COPY_DEPTH = 20


class Version(NamedTuple):
    cell: Cell  # None where the attribute was deleted
    origin: Origin
    is_submitted: bool = False


class Clause(NamedTuple):
    expression: Expression
    origin: Origin


class Provenance:
    """The provenance of `job`, which has lower-case names and includes the hidden columns."""

    def __init__(self, job: Mapping[str, Cell]) -> None:
        self._job = job
        record = json.loads(str(job.get(ORIGINS, '["",[],[],[],"client"]')))
        names, origins, clauses, zeros, self._fallback_kind = record
        files, lines = json.loads(str(job.get(LOCATIONS, '[[],""]')))
        lines = lines.split(":")

        def unpack_origin(kind: str, location: str | list[int], name: str) -> Origin:
            full_location = (
                location if isinstance(location, str) else f"{files[location[0]]}:{lines[location[1]]}"
            )
            return Origin(kind, full_location, name)

        self._submitted_names = set(names.split()) - OVERRIDDEN_ATTRIBUTES
        self._origins = {name: unpack_origin(*origin) for name, origin in origins}
        for name, origin in self._origins.items():
            if line := job.get(get_line_column_name(name)):
                self._origins[name] = origin._replace(location=f"{origin.location}:{line!r}")
        self._clause_origins = [(text, unpack_origin(*origin)) for text, origin in clauses]
        self._initial_values = dict(zeros) | json.loads(str(job.get(INITIAL_VALUES, "{}")))

    def get_versions(self, name: str) -> list[Version]:
        """Return the values of attribute `name`, newest first, or [] if the job has never had it."""
        name = name.lower()
        versions = list(self._iter_versions(name))
        is_overridden = name in _SET_WITH_STATUS and "lastjobstatus" in self._job
        if is_overridden and versions and versions[0].origin.kind not in ("daemon", "edit"):
            versions.insert(0, Version(versions[0].cell, _make_daemon_origin(name)))
        return versions

    def get_origin(self, name: str) -> Origin | None:
        return next((version.origin for version in self.get_versions(name)), None)

    def get_addition_origin(self, name: str) -> Origin | None:
        """Return the origin of the last term of the submitted value of `name`, if the site appended it."""
        return self._origins.get(get_addition_key(name.lower()))

    def get_clauses(self, name: str, age: int = 0) -> list[Clause]:
        """Return the && terms of version `age` of `name`, each with the origin of the change that
        added it.
        """
        return self._trace_clauses(name.lower(), self.get_versions(name)[age:], _MAX_COPY_DEPTH)

    def _iter_versions(self, name: str) -> Iterator[Version]:
        job, cell = self._job, self._job.get(name)
        for level in range(get_history_depth(name) + 1):
            if not isinstance(origin := job.get(get_history_column_name("by", level, name)), str):
                yield from self._iter_submitted_versions(name, cell)
                return
            if get_daemon_purpose(name) and _are_different(
                cell, recorded_value := job.get(get_history_column_name("set", level, name))
            ):
                yield Version(cell, _make_daemon_origin(name))
                cell = recorded_value
            yield Version(cell, Origin(*json.loads(origin)))
            cell = job.get(get_history_column_name("was", level, name))

    def _iter_submitted_versions(self, name: str, cell: Cell) -> Iterator[Version]:
        initial = cell if name in self._submitted_names else None
        if name in self._submitted_names and get_daemon_purpose(name):
            text = self._initial_values.get(name)
            is_same = cell is not None and text == cell_to_text(cell)
            initial = (
                cell
                if is_same
                else cell_from_text(text)
                if text
                else self._job.get(get_initial_column_name(name))
            )
        if _are_different(cell, initial):
            yield Version(cell, _make_daemon_origin(name))
        if initial is not None:
            yield Version(initial, self._origins.get(name) or Origin(self._fallback_kind), is_submitted=True)

    def _trace_clauses(self, name: str, versions: Sequence[Version], remaining_depth: int) -> list[Clause]:
        if not versions or versions[0].cell is None:
            return []
        (cell, origin, is_submitted), *earlier = versions
        known_clauses: list[Clause] = []
        if is_submitted:
            known_clauses = list(self._iter_submitted_clauses()) if name == "requirements" else []
        elif origin.source and remaining_depth:
            source_versions = self.get_versions(origin.source)
            start = max(
                (index for index, version in enumerate(source_versions) if version.cell == cell),
                default=len(source_versions),
            )
            known_clauses = self._trace_clauses(origin.source, source_versions[start:], remaining_depth - 1)
        elif not earlier and get_history_column_name("by", get_history_depth(name), name) in self._job:
            origin = Origin("forgotten")
        elif not origin.is_full_replacement:
            # A transform may rename the attribute, and then build the new one from the old.
            earlier = [old for old in earlier if old.cell is not None or old.origin.kind != "transform"]
            known_clauses = self._trace_clauses(name, earlier, remaining_depth)
        return _assign_origins(
            compile_cell(cell).get_clauses(), known_clauses, origin, match_from_end=is_submitted
        )

    def _iter_submitted_clauses(self) -> Iterator[Clause]:
        for text, origin in self._clause_origins:
            try:
                yield from (Clause(clause, origin) for clause in compile_text(text).get_clauses())
            except ExpressionError:
                # Client input is untrusted: text that does not parse is not a clause of the job.
                continue


def _assign_origins(
    clauses: list[Expression], known_clauses: list[Clause], fallback_origin: Origin, match_from_end: bool
) -> list[Clause]:
    """Give each of `clauses` an origin.

    Each known clause matches once: a user may duplicate a site's clause.
    """
    step = -1 if match_from_end else 1
    unused: dict[str, list[Origin]] = {}
    for clause in known_clauses[::-step]:
        unused.setdefault(clause.expression.text, []).append(clause.origin)
    return [
        Clause(clause, (unused.get(clause.text) or [fallback_origin]).pop()) for clause in clauses[::step]
    ][::step]


def _make_daemon_origin(name: str) -> Origin:
    return Origin("daemon", name=get_daemon_purpose(name))


def _are_different(left: Cell, right: Cell) -> bool:
    return type(left) is not type(right) or left != right
