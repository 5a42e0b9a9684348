"""SUBMIT_REQUIREMENT_*: conditions that every new job must meet after the transforms."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from pyschedd.classad.expression import Expression
from pyschedd.classad.parser import parse_expression
from pyschedd.classad.syntax_tree import Node, Reference, Selection, walk_tree
from pyschedd.classad.values import ExpressionError
from pyschedd.common.errors import RefusedError
from pyschedd.queue.evaluation import EvaluatorCache
from pyschedd.queue.transforms.user_maps import UserMaps
from pyschedd.settings.settings import Settings
from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask

_SCHEDD_PREFIX = "#schedd:"
_SCOPE_ALIASES = {"schedd": "my", "job": "target"}


class SubmitRequirement(NamedTuple):
    name: str
    condition: Expression
    reason: Expression | None
    is_warning: bool


class _Violation(NamedTuple):
    row: int
    rank: int
    message: str


class SubmitRequirements:
    """MY is the schedd's ad and TARGET the job. Both are stored in one block, under distinct names."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._maps = UserMaps(settings)
        self._requirements = list(_read_requirements(settings, self._maps, ()))
        self._schedd_references: set[str] | None = None  # None until the schedd's ad is available

    def check_jobs(
        self, jobs: Block, get_schedd_ad: Callable[[], Mapping[str, Cell]], evaluators: EvaluatorCache
    ) -> list[str]:
        """Raise RefusedError for the first of `jobs` that fails; otherwise return the warnings, in job
        order.
        """
        if self._requirements and self._schedd_references is None:
            self._requirements = list(_read_requirements(self._settings, self._maps, get_schedd_ad()))
            parts = [part for item in self._requirements for part in (item.condition, item.reason) if part]
            self._schedd_references = {
                name for part in parts for name in part.references if name.startswith(_SCHEDD_PREFIX)
            }
        if self._schedd_references:
            jobs = jobs.with_changes(
                {
                    name: get_schedd_ad().get(name.removeprefix(_SCHEDD_PREFIX))
                    for name in self._schedd_references
                }
            )
        refusals: list[_Violation] = []
        warnings: list[_Violation] = []
        for rank, requirement in enumerate(self._requirements):
            unmet = masks.invert_mask(
                evaluators.filter_mask(requirement.condition, jobs, jobs.make_full_mask())
            )
            if 1 not in unmet:
                continue
            results = _evaluate_column(requirement.condition, jobs, unmet, evaluators)
            non_boolean = masks.intersect_masks(
                unmet, results.find_matching_rows(lambda cell: not isinstance(cell, int | float))
            )
            if 1 in non_boolean:
                message = f"Submit requirement {requirement.name} evaluated to non-boolean.\n"
                refusals.append(_Violation(non_boolean.index(1), rank, message))
            if 1 in (unmet := masks.subtract_mask(unmet, non_boolean)):
                rows = masks.to_rows(unmet)
                first_rows = dict(
                    zip(
                        _evaluate_reasons(requirement, jobs, unmet, evaluators)[::-1], rows[::-1], strict=True
                    )
                )
                violations = [_Violation(row, rank, message) for message, row in first_rows.items()]
                (warnings if requirement.is_warning else refusals).extend(violations)
        if refusals:
            raise RefusedError("requirement", min(refusals).message)
        return [warning.message for warning in sorted(warnings)]


def _evaluate_reasons(
    requirement: SubmitRequirement, jobs: Block, mask: Mask, evaluators: EvaluatorCache
) -> Sequence[str]:
    default_reason = f"Submit requirement {requirement.name} not met.\n"
    if not requirement.reason:
        return [default_reason] * mask.count(1)
    custom_reasons = _evaluate_column(requirement.reason, jobs, mask, evaluators).get_cells_at(
        masks.to_rows(mask)
    )
    return [reason if isinstance(reason, str) else default_reason for reason in custom_reasons]


def _evaluate_column(expression: Expression, jobs: Block, mask: Mask, evaluators: EvaluatorCache) -> Column:
    values = evaluators.get_evaluator(expression).evaluate_column(jobs, mask)
    return columns.to_column(values, jobs.size)


def _read_requirements(
    settings: Settings, maps: UserMaps, schedd_names: Container[str]
) -> Iterator[SubmitRequirement]:
    """Yield the configured requirements.

    An unscoped name in `schedd_names` refers to the schedd, not the job.
    """
    for name in settings.get_list("SUBMIT_REQUIREMENT_NAMES"):
        knob = f"SUBMIT_REQUIREMENT_{name}"
        if name.upper() != "NAMES" and (test := _compile_requirement(settings, maps, knob, schedd_names)):
            reason = _compile_requirement(settings, maps, f"{knob}_REASON", schedd_names)
            yield SubmitRequirement(name, test, reason, settings.get_boolean(f"{knob}_IS_WARNING"))


def _compile_requirement(
    settings: Settings, maps: UserMaps, knob: str, schedd_names: Container[str]
) -> Expression | None:
    if not (text := settings.get_text(knob)):
        return None
    try:
        root = Node(parse_expression(text, old_syntax=True))
    except ExpressionError as error:
        raise settings.make_error(knob, f"{knob}: {error}") from None
    # The tree is not shared and not yet compiled, so it can be modified.
    for node in list(walk_tree(root)):
        node.children = tuple(_rewrite_reference(child, schedd_names) for child in node.children)
    return maps.bind_calls(root.children[0])


def _rewrite_reference(node: Node, schedd_names: Container[str]) -> Node:
    if isinstance(node, Reference):
        scope, name = node.scope or ("my" if node.key in schedd_names else ""), node.name
    elif isinstance(node, Selection) and isinstance(record := node.children[0], Reference):
        scope, name = _SCOPE_ALIASES.get(record.key, ""), node.name
    else:
        return node
    if scope not in ("my", "target"):
        return node
    return Reference(name if scope == "target" else _SCHEDD_PREFIX + name, "my", "MY")
