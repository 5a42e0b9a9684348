"""Autoclusters: sets of jobs that match every slot identically.

Most of matchmaking is evaluated once for each autocluster. Clauses such as `TARGET.Memory >= RequestMemory`
are omitted, since amounts are compared numerically anyway; so jobs that differ only in their requests share
an autocluster. Of the other clauses, the *static* ones have a constant result. Only the *dynamic* ones, which
read the clock or a slot's free resources, are evaluated again for each match.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from pyschedd.classad.budget import BudgetExceededError
from pyschedd.classad.expression import Expression, compile_cell, compile_text
from pyschedd.classad.values import Value, is_true
from pyschedd.matchmaking.attribute_references import AttributeReferences
from pyschedd.matchmaking.concurrency_limits import LIMITS_EXPRESSION
from pyschedd.matchmaking.hardware import CPUS, MEMORY
from pyschedd.matchmaking.slot_set import SlotMask, SlotSet
from pyschedd.matchmaking.slots import Amounts, Slot, SlotView, request_fits
from pyschedd.queue.cpu_budget import CpuBudget, PartialResults, TimeSliceExpiredError
from pyschedd_protocol.ad_frame import Cell
from pyschedd_storage.columns import make_cell_keys

Ranks = tuple[float, ...]  # the pre-job rank, the job's Rank, and the post-job rank


class MatchTerm(NamedTuple):
    expression: Expression
    is_job_expression: bool  # whether MY is the job or the slot

    def evaluate(self, job: dict[str, Cell], slot: SlotView) -> Value:
        my, target = (job, slot) if self.is_job_expression else (slot, job)
        return self.expression.evaluate(my, target, now=slot.now)


@lru_cache(maxsize=4096, typed=True)
def get_requirement_terms(requirements: Cell, resources: tuple[str, ...]) -> tuple[MatchTerm, ...]:
    return split_requirement_terms(compile_cell(requirements), resources)


def split_requirement_terms(requirements: Expression, resources: tuple[str, ...]) -> tuple[MatchTerm, ...]:
    """Return the clauses of `requirements`, except those that compare a request for one of `resources`."""
    implied = {f"target.{name} >= request{name}".lower() for name in resources}
    clauses = requirements.get_clauses()
    return tuple(MatchTerm(clause, True) for clause in clauses if clause.text.lower() not in implied)


def get_slot_terms(has_dynamic_requests: bool) -> list[MatchTerm]:
    names = ("Start", "WithinResourceLimits") if has_dynamic_requests else ("Start",)
    return [MatchTerm(compile_text(f"MY.{name}"), False) for name in names]


def get_rank_terms(slot_set: SlotSet) -> list[MatchTerm]:
    if len(slot_set.slots) < 2:
        return []
    pre_rank = slot_set.pre_rank or compile_text("10000000 * MY.Rank")
    post_rank = slot_set.post_rank or compile_text("0")
    return [MatchTerm(pre_rank, False), MatchTerm(compile_text("MY.Rank"), True), MatchTerm(post_rank, False)]


def to_rank(value: Value) -> float:
    return float(value) if isinstance(value, int | float) and value == value else 0.0


class EvaluationPlan:
    """The static and dynamic terms to evaluate, for jobs that have the same expressions.

    `has_dynamic_requests` means that the requests depend on the slot or the clock, and so cannot be
    precomputed as numbers.
    """

    def __init__(self, slot_set: SlotSet, job: dict[str, Cell], has_dynamic_requests: bool) -> None:
        self.has_dynamic_requests = has_dynamic_requests
        self.static_terms: list[MatchTerm] = []
        self.dynamic_terms: list[MatchTerm] = []
        self.rank_terms = get_rank_terms(slot_set)
        static_references, dynamic_references, rank_references = (
            AttributeReferences(slot_set, job) for _ in range(3)
        )
        clauses = get_requirement_terms(
            job.get("requirements"), () if has_dynamic_requests else slot_set.resources
        )
        for term in (*clauses, *get_slot_terms(has_dynamic_requests)):
            is_static = (
                AttributeReferences(slot_set, job)
                .add_expression(term.expression, is_job_expression=term.is_job_expression)
                .is_static
            )
            (self.static_terms if is_static else self.dynamic_terms).append(term)
            (static_references if is_static else dynamic_references).add_expression(
                term.expression, is_job_expression=term.is_job_expression
            )
        for term in self.rank_terms:
            rank_references.add_expression(term.expression, is_job_expression=term.is_job_expression)
        self.is_static = not self.dynamic_terms and rank_references.is_static and LIMITS_EXPRESSION not in job
        self.is_time_dependent = dynamic_references.is_time_dependent
        dynamic_references.add_job_names([LIMITS_EXPRESSION])
        self.static_slot_classes = slot_set.get_equivalence_classes(
            frozenset(
                static_references.slot_names | rank_references.slot_names
                if self.is_static
                else static_references.slot_names
            )
        )
        self.dynamic_slot_classes = (
            []
            if self.is_static
            else slot_set.get_equivalence_classes(
                frozenset(dynamic_references.slot_names | rank_references.slot_names)
            )
        )
        self.dynamic_job_attributes = sorted(dynamic_references.job_names | rank_references.job_names)


class Autocluster:
    """`eligible_slots` has the slots that the static terms allow. Autoclusters with one `key` are equivalent.

    Methods that take `results` may raise TimeSliceExpiredError and BudgetExceededError.
    """

    __slots__ = ("_tiers", "eligible_slots", "job", "key", "plan", "slot_set")

    def __init__(self, slot_set: SlotSet, plan: EvaluationPlan, job: dict[str, Cell]) -> None:
        self.slot_set = slot_set
        self.plan = plan
        self.job = job

    def find_possible_slots(self, now: float, results: PartialResults) -> None:
        """Evaluate the static terms, and set `eligible_slots` and `key`."""
        slot_set, terms, job = self.slot_set, self.plan, self.job
        tiers: dict[Ranks, SlotMask] = {}
        for index, slots in enumerate(terms.static_slot_classes):
            ranks = results.evaluate_cached(self, index, partial(self._test_static_terms, slots, now))
            if ranks is not None:
                tiers[ranks] = tiers.get(ranks, 0) | slots
        results.discard(self)
        self.eligible_slots = sum(tiers.values())
        self._tiers = tuple(sorted(tiers.items(), reverse=True))
        self.key: Hashable = (slot_set, terms.has_dynamic_requests, self._tiers)
        if self.eligible_slots and not terms.is_static:
            texts = [term.expression.cell for term in terms.dynamic_terms]
            cells = make_cell_keys([job.get(name) for name in terms.dynamic_job_attributes])
            self.key = (self.key, *texts, *terms.dynamic_job_attributes, *cells)

    def get_slot_totals(self) -> list[Amounts]:
        """Return the distinct total resources of the eligible slots."""
        return [totals for totals, slots in self.slot_set.by_totals.items() if slots & self.eligible_slots]

    def has_candidates(self, min_request: Amounts) -> bool:
        """Return whether any eligible open slot has `min_request` free."""
        return any(
            slots & self.eligible_slots and request_fits(min_request, free)
            for free, slots in self.slot_set.open_slots.items()
        )

    def find_matching_slots(self, min_request: Amounts, now: float, results: PartialResults) -> list[Slot]:
        """Return the open slots that match and have `min_request` free, best first, with one slot from each
        equivalence class.
        """
        offers: list[tuple[Ranks, SlotMask]] = []
        for free, slots in self.slot_set.open_slots.items():
            if slots & self.eligible_slots and request_fits(min_request, free):
                offers += self._iter_offers(slots & self.eligible_slots, now, results)
        if len(offers) > 1:
            offers.sort(key=self._compute_sort_key)
        return [self.slot_set.get_first_slot(slots) for _, slots in offers]

    def iter_best_slots(self, request: Amounts) -> Iterator[Slot]:
        """Yield the best slot for each of a series of jobs with a static plan. Each slot must be claimed
        before the next is requested.

        The best slot remains the best after a claim, for as long as `request` fits.
        """
        offers = [
            (ranks, slots & tier)
            for free, slots in self.slot_set.open_slots.items()
            for ranks, tier in self._tiers
            if slots & tier and request_fits(request, free)
        ]
        slots_by_preference: defaultdict[Ranks, SlotMask] = defaultdict(int)
        for offer in offers:
            slots_by_preference[self._compute_sort_key(offer)[:-1] if len(offers) > 1 else ()] |= offer[1]
        for _, slots in sorted(slots_by_preference.items()):
            for slot in self.slot_set.iter_slots(slots):
                while slot.is_open and request_fits(request, slot.free):
                    yield slot

    def would_match_if_empty(self, now: float, results: PartialResults) -> bool:
        if not self.plan.dynamic_terms:
            return bool(self.eligible_slots)
        slot_classes = (slots & self.eligible_slots for slots in self.plan.dynamic_slot_classes)
        views = (
            SlotView(self.slot_set.get_first_slot(slots), now, as_if_empty=True)
            for slots in slot_classes
            if slots
        )
        return any(
            results.evaluate_cached(
                self, view.slot, partial(self._passes_terms, self.plan.dynamic_terms, view)
            )
            for view in views
        )

    def _iter_offers(
        self, candidates: SlotMask, now: float, results: PartialResults
    ) -> Iterator[tuple[Ranks, SlotMask]]:
        if self.plan.is_static:
            yield next((ranks, slots & candidates) for ranks, slots in self._tiers if slots & candidates)
            return
        for slots in self.plan.dynamic_slot_classes:
            if slots & candidates:
                slot = self.slot_set.get_first_slot(slots & candidates)
                # A claim that is released between two time slices invalidates the slot's result.
                ranks = results.evaluate_cached(
                    self, (slot, len(slot.claims)), partial(self._test_dynamic_terms, slot, now)
                )
                if ranks is not None:
                    yield ranks, slots & candidates

    def _test_static_terms(self, slots: SlotMask, now: float) -> Ranks | None:
        view = SlotView(self.slot_set.get_first_slot(slots), now)
        if not self._passes_terms(self.plan.static_terms, view):
            return None
        return self._evaluate_ranks(view) if self.plan.is_static else ()

    def _test_dynamic_terms(self, slot: Slot, now: float) -> Ranks | None:
        view = SlotView(slot, now)
        return self._evaluate_ranks(view) if self._passes_terms(self.plan.dynamic_terms, view) else None

    def _compute_sort_key(self, offer: tuple[Ranks, SlotMask]) -> tuple[float, float, float, int]:
        """Return the sort key of `offer`.

        By default the best fit comes first, and the job's Rank only breaks ties.
        """
        (pre_rank, rank, post_rank), slots = offer
        if self.slot_set.pre_rank is None:
            free = self.slot_set.get_first_slot(slots).free
            pre_rank -= 100_000 * free[CPUS] + free[MEMORY]
        return -pre_rank, -rank, -post_rank, slots & -slots

    def _passes_terms(self, tests: Sequence[MatchTerm], slot: SlotView) -> bool:
        return all(is_true(test.evaluate(self.job, slot)) for test in tests)

    def _evaluate_ranks(self, slot: SlotView) -> Ranks:
        return tuple(to_rank(term.evaluate(self.job, slot)) for term in self.plan.rank_terms)


class AutoclusterOverBudgetError(Exception):
    def __init__(self, job: dict[str, Cell]) -> None:
        self.job = job


class AutoclusterCache:
    """A bounded cache of autoclusters and evaluation plans."""

    _MAX_SIZE = 20_000

    def __init__(self, cpu_budget: CpuBudget, results: PartialResults) -> None:
        self.created_count = 0
        self._results = results
        self._unfinished: dict[Hashable, Autocluster] = {}
        self._cpu_budget = cpu_budget
        self.is_time_slice_over = cpu_budget.start_time_slice()
        self._autoclusters: dict[Hashable, Autocluster] = {}
        self._plans: dict[Hashable, EvaluationPlan] = {}

    def begin_cycle(self) -> None:
        self.created_count, self.is_time_slice_over = 0, self._cpu_budget.start_time_slice()

    def get_autocluster(
        self, slot_set: SlotSet, job: dict[str, Cell], has_dynamic_requests: bool, now: float
    ) -> Autocluster:
        """Return the autocluster of `job`, which has only the significant attributes.

        Raises TimeSliceExpiredError and AutoclusterOverBudgetError.
        """
        cells = list(job.values())
        key = (slot_set, has_dynamic_requests, *job, *make_cell_keys(cells))
        if autocluster := self._autoclusters.get(key):
            return autocluster
        if self.created_count and self.is_time_slice_over():
            raise TimeSliceExpiredError
        if len(self._autoclusters) >= self._MAX_SIZE:
            self._autoclusters.clear()
            self._plans.clear()
            self._unfinished.clear()
        expressions = [cell if type(cell) is bytes else None for cell in cells]
        plan_key = (slot_set, has_dynamic_requests, repr(job.get("requirements")), *job, *expressions)
        if plan_key not in self._plans:
            self._plans[plan_key] = EvaluationPlan(slot_set, job, has_dynamic_requests)
        self.created_count += 1
        autocluster = self._unfinished.pop(key, None) or Autocluster(slot_set, self._plans[plan_key], job)
        try:
            autocluster.find_possible_slots(now, self._results)
        except TimeSliceExpiredError:
            self._unfinished[key] = autocluster
            raise
        except BudgetExceededError:
            raise AutoclusterOverBudgetError(job) from None
        self._autoclusters[key] = autocluster
        return autocluster
