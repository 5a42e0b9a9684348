"""Finds the jobs of a block that match every slot identically, although their significant attributes differ.

Jobs from an item list often each have their own literals in Requirements or Rank. Their static terms are
evaluated for all rows at once, and the jobs with equal results then share one autocluster.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import repeat

from pyschedd.classad.compiler import UnboundParameterError
from pyschedd.classad.expression import Expression, compile_cell
from pyschedd.classad.syntax_tree import Parameter, walk_tree
from pyschedd.classad.templates import MIN_TEMPLATE_TEXTS, Template
from pyschedd.classad.values import Value, is_true
from pyschedd.classad.vectorized import group_expression_cells
from pyschedd.matchmaking.attribute_references import AttributeReferences
from pyschedd.matchmaking.autoclusters import (
    MatchTerm,
    get_rank_terms,
    get_slot_terms,
    split_requirement_terms,
    to_rank,
)
from pyschedd.matchmaking.concurrency_limits import LIMITS_EXPRESSION
from pyschedd.matchmaking.slot_set import SlotMask, SlotSet
from pyschedd.matchmaking.slots import SlotView
from pyschedd_protocol.ad_frame import Cell
from pyschedd_storage.block import Block
from pyschedd_storage.columns import make_cell_keys


def compute_match_keys(
    jobs: Block, slot_set: SlotSet, has_dynamic_requests: bool, now: float
) -> list[Hashable]:
    """Return a key for each row of `jobs`. Rows with equal keys can use the same autocluster."""
    keys: list[Hashable] = list(range(jobs.size))
    groups = group_expression_cells(jobs.get_column("requirements").get_cells())
    for group_index, (rows, cell, template) in enumerate(groups):
        if len(rows) >= MIN_TEMPLATE_TEXTS:
            group = _RequirementsGroup(jobs, rows, template, slot_set, now)
            for row, key in zip(rows, group.compute_keys(cell, has_dynamic_requests), strict=True):
                keys[row] = key and (group_index, key)
    return keys


class _RequirementsGroup:
    """The `rows` of `jobs` whose Requirements are equal, or are instances of `template`."""

    def __init__(
        self, jobs: Block, rows: Sequence[int], template: Template | None, slot_set: SlotSet, now: float
    ) -> None:
        self._jobs = jobs
        self._rows = rows
        self._template = template
        self._parameters = template.parse_parameters() if template else []
        self._slot_set = slot_set
        self._now = now
        # The inputs of the terms that are not evaluated here
        self._input_columns: dict[str | int, Sequence[object]] = {}

    def compute_keys(self, requirements: Cell, has_dynamic_requests: bool) -> Sequence[Hashable]:
        """Return a key for each row, or None if it can match no slot. A template overrides `requirements`."""
        slot_set = self._slot_set
        expression = Expression(self._template.tree) if self._template else compile_cell(requirements)
        clauses = split_requirement_terms(expression, () if has_dynamic_requests else slot_set.resources)
        eligible_slots = [(1 << len(slot_set.slots)) - 1] * len(self._rows)
        for term in (*clauses, *get_slot_terms(has_dynamic_requests)):
            for slots, values in self._evaluate_or_record_inputs(term):
                eligible_slots = [
                    eligible
                    if value is True or (value is not False and is_true(value))
                    else eligible & ~slots
                    for eligible, value in zip(eligible_slots, values, strict=True)
                ]
            if not any(eligible_slots):
                return [None] * len(self._rows)
        rank_columns = [
            list(map(to_rank, values))
            for term in get_rank_terms(slot_set)
            for _, values in self._evaluate_or_record_inputs(term)
        ]
        self._record_inputs(self._make_references().add_job_names([LIMITS_EXPRESSION]), [])
        keys = zip(eligible_slots, *rank_columns, *self._input_columns.values(), strict=True)
        return [key if key[0] else None for key in keys]

    def _make_references(self) -> AttributeReferences:
        return AttributeReferences(self._slot_set, self._jobs.common, self._jobs.varying)

    def _evaluate_or_record_inputs(self, term: MatchTerm) -> list[tuple[SlotMask, list[Value]]]:
        """Return the rows' values of `term` for each class of slots, if it is static and differs by row.

        Otherwise make the inputs that differ, if any, part of the key.
        """
        expression, jobs = term.expression, self._jobs
        references = self._make_references().add_expression(
            expression, is_job_expression=term.is_job_expression
        )
        names = [name for name in references.job_names if name in jobs.varying]
        parameter_indexes = [node.index for node in walk_tree(expression.tree) if type(node) is Parameter]
        if (names or parameter_indexes) and term.is_job_expression and references.is_static:
            common = {name: jobs.common[name] for name in references.job_names if name in jobs.common}
            columns = [jobs.varying[name].get_cells_at(self._rows) for name in names]
            rows = list(zip(*columns, strict=True) if names else repeat((), len(self._rows)))
            results = []
            with suppress(UnboundParameterError):
                for slots in self._slot_set.get_equivalence_classes(frozenset(references.slot_names)):
                    slot = SlotView(self._slot_set.get_first_slot(slots), self._now)
                    values = expression.evaluate_rows(
                        common, names, rows, now=self._now, target=slot, parameters=self._parameters
                    )
                    results.append((slots, values))
                return results
        self._record_inputs(references, parameter_indexes)
        return []

    def _record_inputs(self, references: AttributeReferences, parameter_indexes: list[int]) -> None:
        for name in references.job_names.intersection(self._jobs.varying):
            self._input_columns[name] = make_cell_keys(self._jobs.varying[name].get_cells_at(self._rows))
        for index in parameter_indexes:
            assert self._template
            self._input_columns[index] = self._template.token_columns[index]
