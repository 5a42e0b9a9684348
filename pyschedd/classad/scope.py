"""Name resolution during one evaluation.

An attribute that is an expression is evaluated once and memoized, so `A2 = A1 + A1; A1 = A0 + A0` takes
linear time. A reference cycle makes the entire evaluation an error.
"""

from collections.abc import Callable

from pyschedd.classad import budget
from pyschedd.classad.ad import Ad
from pyschedd.classad.syntax_tree import AD_NAMES, MY_NAMES, TARGET_NAMES, Node
from pyschedd.classad.values import ERROR, UNDEFINED, ExpressionError, Record, Value
from pyschedd_protocol.ad_frame import Cell

MAX_DEPTH = 200  # length of a chain of attribute references
MAX_STEPS = 200_000  # attributes evaluated, plus characters passed to eval(), per evaluation


class EvaluationLimitError(Exception):
    """Aborts the evaluation, whose value becomes ERROR."""


# These make an evaluation ERROR. ExpressionError means that a cell is not a valid expression. Deep nesting in
# long reference chains can overflow the stack within the limits.
ABORTING_ERRORS = (EvaluationLimitError, ExpressionError, RecursionError)


class TreeLoader:
    """How a scope gets runnable trees: `parse_cell` returns a cell's, and `compile_tree` its closure."""

    __slots__ = ("compile_tree", "parse_cell")

    def __init__(
        self, parse_cell: Callable[[bytes], Node], compile_tree: Callable[[Node], Callable[[Scope], Value]]
    ) -> None:
        self.parse_cell = parse_cell
        self.compile_tree = compile_tree


class EvaluationCounter:
    """The depth, step count and side effects of one evaluation, shared by all its scopes."""

    depth = 0
    steps = 0
    used_random = False
    created_record = False

    def add_steps(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS or self.depth >= MAX_DEPTH:
            raise EvaluationLimitError
        if not self.steps % 16:
            budget.check_budget()


class Scope:
    """An ad, with its match target or, for a record, its enclosing scope."""

    # Most evaluations need none of these, so they are created on first use.
    parent: Scope | None = None
    _falls_back_to_target = False
    _target_scope: Scope | None = None
    _counter: EvaluationCounter | None = None
    _value_cache: dict[str, Value | None] | None = None  # None marks an evaluation in progress

    def __init__(self, ad: Ad, target: Ad | None, now: float, loader: TreeLoader) -> None:
        self._loader = loader
        self.ad = ad
        self.target = target
        self.now = now

    def evaluate_top_level(self, run: Callable[[Scope], Value]) -> Value:
        """Call `run` as a complete evaluation. Return ERROR if it exceeds a limit."""
        try:
            return run(self)
        except ABORTING_ERRORS:
            return ERROR

    @property
    def counter(self) -> EvaluationCounter:
        if self._counter is None:
            self._counter = EvaluationCounter()
        return self._counter

    def evaluate_tree(self, tree: Node) -> Value:
        """Evaluate the nested expression `tree` in this scope, within the limits."""
        counter = self.counter
        counter.add_steps(1)
        run = self._loader.compile_tree(tree)
        budget.count_operations(tree.node_count)
        counter.depth += 1
        try:
            return run(self)
        finally:
            counter.depth -= 1

    def get_local_attribute(self, key: str) -> Value:
        """Evaluate the attribute `key` of this scope's ad, without searching other scopes."""
        cell = self.ad.get(key)
        return UNDEFINED if cell is None else self.evaluate_cell(key, cell)

    def evaluate_cell(self, key: str, cell: int | float | str | bytes) -> Value:
        if not isinstance(cell, bytes):
            return cell
        if self._value_cache is None:
            self._value_cache = {}
        elif key in self._value_cache:
            if (cached := self._value_cache[key]) is None:
                raise EvaluationLimitError
            return cached
        self._value_cache[key] = None
        value = self._value_cache[key] = self.evaluate_tree(self._loader.parse_cell(cell))
        return value

    def find_defining_scope(self, key: str, or_target: bool) -> Scope | None:
        """Return the nearest scope that defines `key`.

        As in HTCondor, records do not fall back to the target.
        """
        if self.ad.get(key) is not None:
            return self
        if self.parent is not None:
            return self.parent.find_defining_scope(key, or_target and self._falls_back_to_target)
        if or_target and self.target is not None and self.target.get(key) is not None:
            return self.get_target_scope()
        return None

    def resolve_attribute(self, key: str, or_target: bool = False) -> Value:
        defining_scope = self.find_defining_scope(key, or_target and key != "currenttime")
        if defining_scope is not None:
            return defining_scope.get_local_attribute(key)
        if key == "currenttime":
            return int(self.now)
        named_scope = self._get_named_scope(key) if key in AD_NAMES else None
        if named_scope is None:
            return UNDEFINED
        self.counter.created_record = True
        cells = (
            named_scope.ad if isinstance(named_scope.ad, dict) else {}
        )  # other ads cannot list their attributes
        return Record({name: cell for name, cell in cells.items() if cell is not None}, named_scope)

    def _get_named_scope(self, key: str) -> Scope | None:
        if key in MY_NAMES:
            return self
        if key in TARGET_NAMES:
            return self.get_target_scope()
        return self.parent if key == "parent" else self.get_root()

    def get_root(self) -> Scope:
        return self if self.parent is None else self.parent.get_root()

    def get_target_scope(self) -> Scope | None:
        """Return the target's scope, in which MY and TARGET are swapped."""
        if self.parent is not None:
            return self.parent.get_target_scope()
        if self._target_scope is None and self.target is not None:
            self._target_scope = Scope(self.target, self.ad, self.now, self._loader)
            self._target_scope._target_scope = self
            self._target_scope._counter = self.counter
        return self._target_scope

    def create_child(self, ad: Ad) -> Scope:
        child = Scope(ad, self.target, self.now, self._loader)
        child.parent = self
        child._counter = self.counter
        return child

    def to_context(self) -> Scope:
        """Return this record's scope for evalInEachContext(), in which names do fall back to the target."""
        context = (self.parent or self).create_child(self.ad)
        context._falls_back_to_target = True
        return context

    def create_record(self, cells: dict[str, Cell]) -> Record:
        self.counter.created_record = True
        return Record(cells, self.create_child({name.lower(): cell for name, cell in cells.items()}))
