"""A Requirements expression as the numbered steps of `condor_q -better-analyze`.

Each comparison and each operand of a logical operator is a step, and so is each `&&` and `||`. A step is
omitted from the final table when it is an *alias* of an earlier one, or is *pruned* because it has no effect.
The selection and the labels of steps follow HTCondor's output.
"""

from collections.abc import Collection, Sequence

from pyschedd.classad.expression import Expression, compile_cell
from pyschedd.classad.printer import NEW_SYNTAX, format_expression
from pyschedd.classad.syntax_tree import (
    Call,
    ListNode,
    Literal,
    Node,
    OperatorChain,
    Parentheses,
    RecordNode,
    Reference,
    Unary,
)
from pyschedd.matchmaking.analysis import find_references
from pyschedd_protocol.ad_frame import Ad

_LOGICAL = ("&&", "||")
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=", "=?=", "=!=")


class AnalysisStep:
    """One step. `constant` is its value if it does not depend on the other ad.

    `counts` has the number of matching ads in each set.
    """

    def __init__(
        self, number: int, tree: Node, operands: Sequence[AnalysisStep | None], is_time_dependent: bool
    ) -> None:
        self.number = number
        self.tree = tree
        self.operator = ""
        self.operands = list(operands)
        self.is_time_dependent = is_time_dependent
        self.constant: bool | None = None
        self.counts: list[int] = []
        self.alias_of: AnalysisStep | None = None
        self.is_pruned = False
        self.label = self.format_expression() if type(tree) is Literal or type(tree) is Call else ""

    @property
    def is_shown(self) -> bool:
        return not (self.alias_of or self.is_pruned)

    def format_expression(self) -> str:
        return format_expression(self.tree, NEW_SYNTAX)

    def format_outline(self) -> str:
        """Format the step in terms of earlier steps, if it has operands."""
        first = self.operands[0] if self.operands else None
        if first and self.operator == "!":
            return f" ! [{first.number}]"
        if first and self.operator:
            return f" {self.operator} ".join(f"[{step.number}]" for step in self.operands if step)
        return f"[{first.number}] {self.format_expression()}" if first else self.format_expression()

    def format_condition(self) -> str:
        return self.label or (self.format_outline() if self.operator else self.format_expression())

    def set_alias(self, other: AnalysisStep) -> None:
        while other.alias_of:
            other = other.alias_of
        self.alias_of = other

    def prune_subtree(self) -> None:
        pending = [self]
        while pending:
            step = pending.pop()
            step.is_pruned = True
            pending += filter(None, step.operands)

    def resolve_operand_aliases(self) -> None:
        if any(step and step.alias_of for step in self.operands):
            self.operands = [step and (step.alias_of or step) for step in self.operands]
            self.label = ""


class AnalysisSteps(list[AnalysisStep]):
    """The steps of the Requirements of `ad`.

    Attributes in `expanded_names` are replaced by their expressions.
    """

    def __init__(self, ad: Ad, expanded_names: Collection[str] = ()) -> None:
        self._ad = ad
        if "requirements" in ad:
            self._visit_node(compile_cell(ad["requirements"]).tree, True, expanded_names)

    def _visit_node(
        self, node: Node, is_condition: bool, expanded_names: Collection[str]
    ) -> tuple[AnalysisStep | None, bool]:
        """Return the step of `node`, if it has one, and whether it reads the clock."""
        if type(node) is Parentheses:
            return self._visit_node(node.children[0], True, expanded_names)
        if type(node) is OperatorChain:
            return self._visit_chain(node, is_condition, expanded_names)
        is_negation = type(node) is Unary and node.operator == "!"
        if type(node) is Reference and not node.scope and node.key in expanded_names and node.key in self._ad:
            child_results = [self._visit_node(compile_cell(self._ad[node.key]).tree, False, ())]
        else:
            children = () if type(node) in (Call, ListNode, RecordNode) else node.children
            child_results = [self._visit_node(child, is_negation, expanded_names) for child in children]
        is_time_dependent = _is_time_reference(node) or any(
            is_child_time_dependent for _, is_child_time_dependent in child_results
        )
        step = child_results[0][0] if len(child_results) == 1 else None
        if step and is_negation:
            step.tree, step.operator, step.label = node, "!", step.label and f"! {step.label}"
        elif not step and is_condition:
            step = self._add_step(node, [step for step, _ in child_results], is_time_dependent)
        return step, is_time_dependent

    def _visit_chain(
        self, node: OperatorChain, is_condition: bool, expanded_names: Collection[str]
    ) -> tuple[AnalysisStep | None, bool]:
        is_logical = node.operators[0] in _LOGICAL
        left, is_time_dependent = self._visit_node(node.children[0], is_logical, expanded_names)
        for count, (operator, child) in enumerate(zip(node.operators, node.children[1:], strict=True), 1):
            right, is_right_time_dependent = self._visit_node(child, is_logical, expanded_names)
            is_time_dependent |= is_right_time_dependent
            if is_logical or operator in _COMPARISONS or (is_condition and count == len(node.operators)):
                left = self._add_step(
                    OperatorChain(node.children[: count + 1], node.operators[:count]),
                    [left, right],
                    is_time_dependent,
                )
                left.operator = operator if is_logical else ""
            else:
                left = None
        return left, is_time_dependent

    def _add_step(
        self, tree: Node, operands: Sequence[AnalysisStep | None], is_time_dependent: bool
    ) -> AnalysisStep:
        self.append(AnalysisStep(len(self), tree, operands, is_time_dependent))
        return self[-1]

    def reduce_steps(self, ad_sets: Sequence[Sequence[Ad]], now: float) -> None:
        """Count the ads of each of `ad_sets` that satisfy each step, and mark the redundant steps."""
        for step in self:
            expression = Expression(step.tree)
            my_names, target_names = find_references(expression, self._ad)
            if not target_names and all(name.lower() in self._ad for name in my_names):
                step.constant = expression.evaluate(self._ad, now=now) is True
            _fold_constants(step)
        for step in self:
            step.resolve_operand_aliases()
        for step in self:
            if step.is_shown and step.constant is None:
                evaluate = Expression(step.tree).evaluate
                step.counts = [sum(evaluate(self._ad, ad, now=now) is True for ad in ads) for ads in ad_sets]
                _fold_counts(step, sum(map(len, ad_sets)))


def _is_time_reference(node: Node) -> bool:
    if type(node) is Call:
        return node.key == "time"
    return type(node) is Reference and not node.scope and node.key == "currenttime"


def _format_step_reference(step: AnalysisStep) -> str:
    """Format the number of `step`, with T or F if it is constant, in lower case if it depends on the time."""
    suffix = {None: "", True: "T", False: "F"}[step.constant]
    return f"[{step.number}]{suffix.lower() if step.is_time_dependent else suffix}"


def _fold_constants(step: AnalysisStep) -> None:
    first = step.operands[0] if step.operands else None
    if first and step.operator == "!":
        step.label = step.label or f" ! {_format_step_reference(first)}"
    if step.operator not in _LOGICAL:
        return
    left, right = filter(None, step.operands)
    step.label = f"{_format_step_reference(left)} {step.operator} {_format_step_reference(right)}"
    is_or = step.operator == "||"  # which is also the short-circuit value
    are_temporary = [operand.constant is not None and operand.is_time_dependent for operand in (left, right)]
    if is_or in (left.constant, right.constant):
        retained, redundant = (left, right) if left.constant is is_or else (right, left)
        step.constant, step.is_time_dependent = is_or, all(are_temporary) if is_or else any(are_temporary)
        is_temporary = retained.is_time_dependent and not (
            is_or and redundant.constant is False and not redundant.is_time_dependent
        )
    elif left.constant is not None and right.constant is not None:
        step.constant, step.is_time_dependent = not is_or, any(are_temporary)
        return
    elif left.constant is not None or right.constant is not None:
        retained, redundant = (right, left) if left.constant is not None else (left, right)
        is_temporary = redundant.is_time_dependent if is_or else step.is_time_dependent
    else:
        return
    step.set_alias(retained)
    if not is_temporary:
        redundant.prune_subtree()


def _fold_counts(step: AnalysisStep, ad_count: int) -> None:
    if step.operator == "!" and len(step.operands) == 2 and all(step.operands):
        step.resolve_operand_aliases()
    if step.operator not in _LOGICAL:
        return
    left, right = filter(None, step.operands)
    retained = (
        _fold_and(step, left, right) if step.operator == "&&" else _fold_or(step, left, right, ad_count)
    )
    if retained:
        step.set_alias(retained)


def _fold_and(step: AnalysisStep, left: AnalysisStep, right: AnalysisStep) -> AnalysisStep | None:
    """Return the operand that is as strict as the conjunction, if any."""
    unsatisfied = next((operand for operand in (left, right) if not any(operand.counts)), None)
    if not unsatisfied:
        step.resolve_operand_aliases()
    for one, other in ((left, right), (right, left)):
        if sum(one.counts) == sum(step.counts):
            other.is_pruned |= sum(other.counts) > sum(step.counts)
            step.label = ""
            return one
    step.resolve_operand_aliases()
    return unsatisfied


def _fold_or(
    step: AnalysisStep, left: AnalysisStep, right: AnalysisStep, ad_count: int
) -> AnalysisStep | None:
    """Return the operand that all ads satisfy, or the only one that any ad satisfies."""
    retained = next((operand for operand in (left, right) if sum(operand.counts) == ad_count), None)
    if not retained and any(left.counts) != any(right.counts):
        retained = left if any(left.counts) else right
    if retained:
        (right if retained is left else left).prune_subtree()
    step.resolve_operand_aliases()
    return retained
