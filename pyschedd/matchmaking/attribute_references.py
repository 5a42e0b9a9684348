"""The job and slot attributes that an expression references, transitively."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Protocol

from pyschedd.classad.expression import Expression, compile_cell
from pyschedd.classad.syntax_tree import AD_NAMES, Call, walk_tree
from pyschedd.matchmaking.slots import TIME_DEPENDENT_NAMES
from pyschedd.queue.expression_inputs import find_distinct_expressions
from pyschedd_protocol.ad_frame import Cell
from pyschedd_storage.columns import Column


class SlotSchema(Protocol):
    """The lower-case attribute names of a set of slots, and the expressions that each attribute has."""

    names: set[str]
    universal_names: set[str]
    dynamic_names: set[str]
    expressions: dict[str, set[bytes]]


class AttributeReferences:
    """Collects the attributes that expressions may reference, for the jobs whose attributes are `common` and
    `varying`.
    """

    def __init__(
        self, slot_set: SlotSchema, common: Mapping[str, Cell], varying: Mapping[str, Column] | None = None
    ) -> None:
        self.job_names: set[str] = set()
        self.slot_names: set[str] = set()
        self.is_time_dependent = False
        self.is_opaque = False
        self._slot_set = slot_set
        self._common = common
        self._varying = varying or {}
        self._pending: list[tuple[Expression, bool]] = []

    @property
    def is_static(self) -> bool:
        """Whether the value for one job and one slot is always the same."""
        return not self.is_time_dependent and self.slot_names.isdisjoint(self._slot_set.dynamic_names)

    def add_expression(self, expression: Expression, *, is_job_expression: bool) -> AttributeReferences:
        self._pending.append((expression, is_job_expression))
        return self._resolve_pending()

    def add_job_names(self, names: Iterable[str]) -> AttributeReferences:
        self._add_job_references(names)
        return self._resolve_pending()

    def _resolve_pending(self) -> AttributeReferences:
        slot_set = self._slot_set
        while self._pending:
            expression, is_job_expression = self._pending.pop()
            self.is_time_dependent |= expression.uses_time or expression.is_random
            if expression.is_opaque and _may_reference_any_attribute(expression):
                self.is_opaque = self.is_time_dependent = True
                self.job_names.update(self._common, self._varying)
                self.slot_names |= slot_set.names
            if is_job_expression:
                self._add_job_references(expression.references)
                unresolved_names = [
                    name for name in expression.unscoped_references if name not in self._common
                ]
                self._add_slot_references(
                    [*expression.target_references, *slot_set.names.intersection(unresolved_names)]
                )
            else:
                self._add_slot_references(expression.references)
                self._add_job_references(
                    expression.target_references | expression.unscoped_references - slot_set.universal_names
                )
        return self

    def _add_job_references(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.job_names:
                self.job_names.add(name)
                if column := self._varying.get(name):
                    self._pending += [
                        (compile_cell(cell), True) for cell in find_distinct_expressions(column)
                    ]
                elif type(cell := self._common.get(name)) is bytes:
                    self._pending.append((compile_cell(cell), True))

    def _add_slot_references(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.slot_names:
                self.slot_names.add(name)
                self.is_time_dependent |= name in TIME_DEPENDENT_NAMES
                self._pending += [
                    (compile_cell(cell), False) for cell in self._slot_set.expressions.get(name, ())
                ]


@lru_cache(maxsize=256)
def _may_reference_any_attribute(expression: Expression) -> bool:
    """Return whether `expression` may reference any attribute. countMatches() and similar functions, which
    GPU jobs use, reference only their arguments.
    """
    calls_eval = any(type(node) is Call and node.key == "eval" for node in walk_tree(expression.tree))
    return calls_eval or bool(expression.unscoped_references & AD_NAMES)
