"""Finds the clauses that keep each job of a block from matching, without evaluating job by job."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from pyschedd.classad.compiler import UnboundParameterError
from pyschedd.classad.expression import Expression, compile_cell
from pyschedd.classad.syntax_tree import Parameter, walk_tree
from pyschedd.classad.values import ExpressionError, Value, is_true
from pyschedd.classad.vectorized import group_expression_cells
from pyschedd.common.time_slice import collect_in_slices
from pyschedd.daemon.service.diagnostics.idle_reason import MAX_EXPANSION_DEPTH
from pyschedd.matchmaking.attribute_references import AttributeReferences
from pyschedd.matchmaking.idle_queue import ConstantColumn
from pyschedd.matchmaking.job_classifier import compute_per_row
from pyschedd.matchmaking.slot_set import SlotMask
from pyschedd_protocol.ad_frame import Ad, Cell
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask

# The failed clauses without their literals. It is empty for a job that matches.
type Mismatch = tuple[str, ...]

# A URL scheme is not a file name or number, so it distinguishes causes.
_LITERAL_PATTERN = re.compile(r'"(?:[^"\\]|\\.)*"(?!,target\.hasfiletransferplugin)|(?<![\w.])-?\d[\w.+-]*')
_SUFFIX_ATTRIBUTE = "_suffix"
_AND = b" && "


class _ClauseResult(NamedTuple):
    """The `clause`, in lower case, is not true between `slots` and the jobs in `failed_rows`."""

    clause: str
    slots: SlotMask
    failed_rows: Mask


class MismatchFinder:
    """Compares jobs with the drained `slots`. Slots that a clause cannot distinguish are evaluated once."""

    def __init__(self, slots: Sequence[Ad], now: float) -> None:
        # For each mismatch, the other clauses of its jobs' Requirements, or None if those differ between jobs
        self.passed_clauses: dict[Mismatch, list[str] | None] = {}
        self._slots = slots
        self._now = now
        self._all_slots = (1 << len(slots)) - 1
        self._class_cache: dict[frozenset[str], list[SlotMask]] = {}
        # These implement SlotSchema.
        self.names: set[str] = set().union(*slots)
        self.universal_names = self.names.intersection(*slots)
        self.dynamic_names: set[str] = set()
        self.expressions: dict[str, set[bytes]] = {}
        for slot in slots:
            for name, cell in slot.items():
                if type(cell) is bytes:
                    self.expressions.setdefault(name, set()).add(cell)

    async def find_mismatches(self, jobs: Block) -> list[Mismatch]:
        """Return the mismatch of each row of `jobs` with the slot that is closest to matching it."""
        cells, jobs = _extract_common_suffix(jobs)
        slot_results = await _collect_failures(self._evaluate_slot_clauses(jobs))
        mismatches: list[Mismatch] = [()] * jobs.size
        for rows, _, template in group_expression_cells(cells):
            first_clauses = _expand_clauses(compile_cell(cells[rows[0]]), jobs)
            clauses = _expand_clauses(Expression(template.tree), jobs) if template else first_clauses
            clause_pairs = list(zip(clauses, first_clauses, strict=True))
            parameters = template.parse_parameters() if template else []
            results = await _collect_failures(
                result
                for clause_pair in clause_pairs
                for result in self._evaluate_job_clause(*clause_pair, jobs, rows, parameters)
            )
            results += [
                result._replace(failed_rows=bytes(map(result.failed_rows.__getitem__, rows)))
                for result in slot_results
            ]
            signatures = list(zip(*(result.failed_rows for result in results), strict=True))
            distinct = list(set(signatures))
            closest = await collect_in_slices(map(partial(self._find_closest_failures, results), distinct))
            by_signature = {
                signature: self._record_mismatch(failed_clauses, clause_pairs)
                for signature, failed_clauses in zip(distinct, closest, strict=True)
            }
            for row, signature in zip(rows, signatures, strict=False):
                mismatches[row] = by_signature[signature]
        return mismatches

    def _find_closest_failures(self, results: list[_ClauseResult], signature: Sequence[int]) -> set[str]:
        """Return the clauses that fail on the closest slot, of the `results` for which `signature` is 1."""
        failures = [result for result, is_failed in zip(results, signature, strict=True) if is_failed]
        # slots_by_count[n] has the slots for which n of the clauses fail.
        slots_by_count = [self._all_slots]
        for failure in failures:
            slots_by_count = [
                same & ~failure.slots | previous & failure.slots
                for same, previous in zip([*slots_by_count, 0], [0, *slots_by_count], strict=True)
            ]
        closest_slots = next(filter(None, slots_by_count))
        first_slot = closest_slots & -closest_slots
        return {failure.clause for failure in failures if failure.slots & first_slot}

    def _record_mismatch(
        self, failed_clauses: set[str], clause_pairs: list[tuple[Expression, Expression]]
    ) -> Mismatch:
        """Return the mismatch for `failed_clauses`, and update `passed_clauses` from the other clauses.

        `clause_pairs` has each clause of the jobs' template, and the same clause of their first job.
        """
        mismatch = tuple(sorted({_LITERAL_PATTERN.sub("?", text) for text in failed_clauses}))
        passed = [
            clause for clause, first_clause in clause_pairs if first_clause.text.lower() not in failed_clauses
        ]
        texts = None if any(map(_has_parameters, passed)) else [clause.text for clause in passed]
        self.passed_clauses[mismatch] = texts if self.passed_clauses.get(mismatch, texts) == texts else None
        return mismatch

    def _evaluate_job_clause(
        self,
        clause: Expression,
        first_clause: Expression,
        jobs: Block,
        rows: Sequence[int],
        parameters: list[list[Value]],
    ) -> Iterator[_ClauseResult]:
        """Evaluate `clause`, which may have `parameters`, for `rows`. `first_clause` is the first row's."""
        references = self._find_references(first_clause, jobs, is_job_expression=True)
        names = [name for name in references.job_names if name in jobs.varying]
        common = {name: jobs.common[name] for name in references.job_names if name in jobs.common}
        cells = list(zip(*(jobs.varying[name].get_cells_at(rows) for name in names), strict=True))
        is_constant = not names and not _has_parameters(clause)
        for slots, slot in self._iter_slot_classes(references.slot_names, self._all_slots):
            if is_constant:
                is_failed = not is_true(clause.evaluate(common, slot, now=self._now))
                yield _ClauseResult(first_clause.text.lower(), slots, bytes([is_failed]) * len(rows))
                continue
            try:
                values = clause.evaluate_rows(
                    common,
                    names,
                    cells or [()] * len(rows),
                    now=self._now,
                    target=slot,
                    parameters=parameters,
                )
            except UnboundParameterError:
                index = [each.text for each in _get_row_clauses(jobs, rows[0])].index(first_clause.text)
                values = [
                    _get_row_clauses(jobs, row)[index].evaluate(jobs.get_row(row), slot, now=self._now)
                    for row in rows
                ]
            failed_rows = bytes(
                [value is False or (value is not True and not is_true(value)) for value in values]
            )
            yield _ClauseResult(first_clause.text.lower(), slots, failed_rows)

    def _evaluate_slot_clauses(self, jobs: Block) -> Iterator[_ClauseResult]:
        suffix = compile_cell(jobs.common.get(_SUFFIX_ATTRIBUTE))
        shared_clauses = {clause.text.lower() for clause in suffix.get_clauses()}
        for name in ("start", "withinresourcelimits"):
            for owners, owner in self._iter_slot_classes({name}, self._all_slots):
                for clause in compile_cell(owner.get(name)).get_clauses():
                    references = self._find_references(clause, jobs, is_job_expression=False)
                    text = clause.text.lower()
                    if name != "start":
                        # A resource limit is the same cause as the clause that condor_submit generates.
                        requests = [key for key in clause.target_references if key.startswith("request")]
                        text = (
                            f"target.{min(requests).removeprefix('request')} >= {min(requests)}"
                            if requests
                            else text
                        )
                        if text in shared_clauses or not references.job_names:
                            continue
                    for slots, slot in self._iter_slot_classes(references.slot_names, owners):
                        flags = compute_per_row(
                            jobs, references.job_names, partial(self._is_refused, clause, slot)
                        )
                        is_constant = isinstance(flags, ConstantColumn)
                        yield _ClauseResult(
                            text, slots, bytes([flags[0]]) * jobs.size if is_constant else bytes(flags)
                        )

    def _is_refused(self, clause: Expression, slot: Ad, job: Ad) -> bool:
        return not is_true(clause.evaluate(slot, job, now=self._now))

    def _find_references(
        self, clause: Expression, jobs: Block, is_job_expression: bool
    ) -> AttributeReferences:
        references = AttributeReferences(self, jobs.common, jobs.varying)
        return references.add_expression(clause, is_job_expression=is_job_expression)

    def _iter_slot_classes(self, names: set[str], candidates: SlotMask) -> Iterator[tuple[SlotMask, Ad]]:
        """Yield each subset of `candidates` whose attributes `names` are equal, and its first slot."""
        if (key := frozenset(names)) not in self._class_cache:
            classes: dict[tuple[Cell, ...], SlotMask] = {}
            for index, slot in enumerate(self._slots):
                cells = tuple(map(slot.get, key))
                classes[cells] = classes.get(cells, 0) | 1 << index
            self._class_cache[key] = list(classes.values())
        for slot_class in self._class_cache[key]:
            if slots := slot_class & candidates:
                yield slots, self._slots[(slots & -slots).bit_length() - 1]


async def _collect_failures(results: Iterable[_ClauseResult]) -> list[_ClauseResult]:
    """Return those of the lazily computed `results` in which a job failed."""
    return [result for result in await collect_in_slices(results) if 1 in result.failed_rows]


def _has_parameters(clause: Expression) -> bool:
    return Parameter in map(type, walk_tree(clause.tree))


def _extract_common_suffix(jobs: Block) -> tuple[list[bytes], Block]:
    """Return each job's Requirements with a reference in place of the last clauses that all jobs share, and
    `jobs` with the attribute that it refers to.

    Those generated clauses are most of the text, so finding the templates is several times faster.
    """
    cells = [
        cell if type(cell) is bytes else compile_cell(cell).text.encode(errors="surrogateescape")
        for cell in jobs.get_column("requirements").get_cells()
    ]
    reversed_cells = [cell[::-1] for cell in set(cells)]
    suffix = _find_common_prefix(min(reversed_cells), max(reversed_cells))[::-1]
    first_clauses = [clause.text for clause in compile_cell(cells[0]).get_clauses()]
    while suffix := suffix.partition(_AND)[2]:
        with suppress(ExpressionError):  # That && was inside parentheses or a string.
            clauses = [clause.text for clause in compile_cell(suffix).get_clauses()]
            if clauses == first_clauses[-len(clauses) :]:
                reference, length = _SUFFIX_ATTRIBUTE.encode(), len(suffix)
                return [cell[:-length] + reference for cell in cells], jobs.with_changes(
                    {_SUFFIX_ATTRIBUTE: suffix}
                )
    return cells, jobs


def _find_common_prefix(first: bytes, second: bytes) -> bytes:
    mismatches = (
        index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other
    )
    return first[: next(mismatches, len(second))]


def _get_row_clauses(jobs: Block, row: int) -> list[Expression]:
    return _expand_clauses(compile_cell(jobs.get_cell("requirements", row)), jobs)


def _expand_clauses(
    expression: Expression, jobs: Block, depth: int = MAX_EXPANSION_DEPTH
) -> list[Expression]:
    """Return the clauses of `expression`, with references to shared expressions expanded `depth` levels."""
    clauses = []
    for clause in expression.get_clauses():
        cell = jobs.common.get((clause.attribute or "").lower())
        is_expandable = depth and type(cell) is bytes and cell != b"undefined"
        clauses += _expand_clauses(compile_cell(cell), jobs, depth - 1) if is_expandable else [clause]
    return clauses
