"""Applies transforms. Each step runs once for all the jobs of a block that reach it."""

import logging
from collections.abc import Iterator, Sequence

from pyschedd.classad.cells import cell_from_text, is_attribute_name
from pyschedd.classad.expression import Expression
from pyschedd.classad.syntax_tree import Reference
from pyschedd.classad.values import ExpressionError
from pyschedd.common.errors import RefusedError
from pyschedd.queue.evaluation import EvaluatorCache
from pyschedd.queue.provenance.origins import IDENTITY_ATTRIBUTES, Origin
from pyschedd.queue.provenance.recorder import add_provenance, get_stored_value
from pyschedd.queue.schema import HIDDEN_PREFIX
from pyschedd.queue.transforms.backreferences import expand_backreferences
from pyschedd.queue.transforms.macros import DefinedTest, TransformMacros, parse_condition, to_macro_text
from pyschedd.queue.transforms.parser import Conditional, Step, Transform, read_transforms
from pyschedd.settings.errors import MacroError
from pyschedd.settings.macros import Scope
from pyschedd.settings.settings import Settings
from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask

logger = logging.getLogger(__name__)

_UNDEFINED = b"undefined"
_SCRATCH = "#expression"  # a temporary column for each job's expression during evaluation
_SCRATCH_VALUE = Expression(Reference(_SCRATCH))


class Transforms:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._transforms = read_transforms(settings)

    def transform_block(self, jobs: Block, evaluators: EvaluatorCache) -> Block:
        interpreter = TransformInterpreter(jobs, self._settings, evaluators)
        for transform in self._transforms:
            interpreter.run_transform(transform, jobs.make_full_mask())
        return interpreter.jobs


class TransformInterpreter:
    """Temporary macros are stored as a block, since they may differ by job.

    They persist across transforms.
    """

    def __init__(self, jobs: Block, settings: Settings, evaluators: EvaluatorCache) -> None:
        self.jobs = jobs
        self._temporary_macros = Block(jobs.keys, {}, {}, {})
        self._settings = settings
        self._evaluators = evaluators

    def run_transform(self, transform: Transform, mask: Mask) -> None:
        if transform.requirements:
            mask = self._evaluators.filter_mask(transform.requirements, self.jobs, mask)
        self.run_steps(transform.steps, mask)

    def run_steps(self, steps: Sequence[Step | Conditional], mask: Mask) -> None:
        for step in steps if 1 in mask else ():
            if isinstance(step, Step):
                self._run_step(step, mask)
                continue
            remaining = mask
            for condition, branch in step.branches:
                if 1 in remaining:
                    selected = self._evaluate_condition(condition, remaining)
                    remaining = masks.subtract_mask(remaining, selected)
                    self.run_steps(branch, selected)

    def _run_step(self, step: Step, mask: Mask) -> None:
        if step.keyword == "=":
            self._define_macro(step, mask)
        elif step.keyword == "SET":
            self._set_attribute(step, mask)
        elif step.keyword == "DEFAULT":
            self._set_attribute(step, masks.subtract_mask(mask, self._get_presence_mask(step.name.lower())))
        elif step.keyword in ("EVALSET", "EVALMACRO"):
            self._run_eval_step(step, mask)
        else:
            for name, new_name, rows in list(self._iter_target_names(step, mask)):
                self._move_attribute(step, name, new_name, rows)

    def _define_macro(self, step: Step, mask: Mask) -> None:
        def resolve_value(old: Cell) -> str:
            previous_value = self._settings.get_raw(step.name) if old is None else str(old)
            return Scope({step.name: previous_value}.get, {}).resolve_self_references(step.text, (step.name,))

        old = self._temporary_macros.get_column(step.name)
        try:
            new = old.replace_values([resolve_value(raw) for raw in old.get_values()])
        except MacroError as error:
            raise _make_transform_error(step, error) from None
        self._temporary_macros = self._temporary_macros.with_changes({step.name: new}, mask)

    def _set_attribute(self, step: Step, mask: Mask) -> None:
        if step.expression:
            self._apply_changes({step.name: step.expression.cell}, mask, step.origin)
        elif 1 in mask:
            cells, mask = self._parse_step_cells(step, mask)
            self._apply_changes({step.name: cells}, mask, step.origin)

    def _run_eval_step(self, step: Step, mask: Mask) -> None:
        jobs, expression = self.jobs, step.expression
        if not expression:
            cells, mask = self._parse_step_cells(step, mask)
            jobs, expression = jobs.with_changes({_SCRATCH: cells}), _SCRATCH_VALUE
        if 1 not in mask:
            return
        values = self._evaluators.get_evaluator(expression).evaluate_column(jobs, mask)
        column = columns.to_column(values, jobs.size)
        if None in column.get_values():
            column = column.replace_values(
                [_UNDEFINED if cell is None else cell for cell in column.get_values()]
            )
        if step.keyword == "EVALSET":
            self._apply_changes({step.name: column}, mask, step.origin)
        else:
            texts = column.replace_values(list(map(to_macro_text, column.get_values())))
            self._temporary_macros = self._temporary_macros.with_changes({step.name: texts}, mask)

    def _parse_step_cells(self, step: Step, mask: Mask) -> tuple[Cell | Column, Mask]:
        """Return the expression of `step` for each job, and the mask of the jobs for which it parses.

        As in HTCondor, the other jobs are skipped.
        """
        rows, texts = self._expand_step_text(step, mask)
        is_partial = 0 in mask
        cells_by_text = {text: _try_parse_cell(text) for text in set(texts)}
        if None in cells_by_text.values():
            invalid_text = next(text for text, cell in cells_by_text.items() if cell is None)
            logger.warning(
                "%s: %s is skipped: %.200r is no expression", step.origin.location, step.keyword, invalid_text
            )
            mask = self._filter_rows(mask, rows, [cells_by_text[text] is not None for text in texts])
        if len(cells_by_text) == 1:
            return cells_by_text[texts[0]], mask
        cells = list(map(cells_by_text.__getitem__, texts))
        return columns.scatter_cells(rows, cells, self.jobs.size) if is_partial else columns.from_cells(
            cells
        ), mask

    def _iter_target_names(self, step: Step, mask: Mask) -> Iterator[tuple[str, str, Mask]]:
        """Yield each attribute that COPY, RENAME or DELETE applies to, with its new name and its mask."""
        for new_name, rows in self._group_by_text(step, mask):
            if not step.pattern:
                yield step.name.lower(), new_name, rows
                continue
            for name, original_name in sorted(self.jobs.original_names.items()):
                if not name.startswith(HIDDEN_PREFIX) and step.pattern.search(original_name) is True:
                    yield name, expand_backreferences(new_name, step.pattern, original_name), rows

    def _move_attribute(self, step: Step, name: str, new_name: str, mask: Mask) -> None:
        mask, cells = (
            masks.intersect_masks(mask, self._get_presence_mask(name)),
            get_stored_value(self.jobs, name),
        )
        if step.keyword != "DELETE":
            if not is_attribute_name(new_name) or new_name.lower() in (name, *IDENTITY_ATTRIBUTES):
                return
            self._apply_changes({new_name: cells}, mask, step.origin._replace(source=name))
        if step.keyword != "COPY" and name not in IDENTITY_ATTRIBUTES:
            self._apply_changes({name: None}, mask, step.origin)

    def _evaluate_condition(self, condition: Step, mask: Mask) -> Mask:
        rows, texts = self._expand_step_text(condition, mask)
        try:
            tests = {text: parse_condition(text.strip()) for text in set(texts)}
        except MacroError as error:
            raise _make_transform_error(condition, error) from None
        selected = self._filter_rows(mask, rows, [tests[text] is True for text in texts])
        for text, test in tests.items():
            if not isinstance(test, bool):
                text_mask = self._filter_rows(mask, rows, [job_text == text for job_text in texts])
                selected = masks.union_masks(selected, self._apply_job_test(test, condition, text_mask))
        return selected

    def _apply_job_test(self, test: DefinedTest | Expression, condition: Step, mask: Mask) -> Mask:
        if isinstance(test, Expression):
            return self._evaluators.filter_mask(test, self.jobs, mask)
        rows, texts = self._expand_step_text(Step("if", "", f"$({test.key})", condition.origin), mask)
        return self._filter_rows(mask, rows, [bool(text) == test.expected for text in texts])

    def _expand_step_text(self, step: Step, mask: Mask) -> tuple[list[int], Sequence[str]]:
        """Return the rows of `mask`, and the expanded text of `step` for each of them or one for all."""
        macros = TransformMacros(self._settings, self.jobs, self._temporary_macros, mask, self._evaluators)
        try:
            return macros.rows, macros.expand_text(step.text)
        except MacroError as error:
            raise _make_transform_error(step, error) from None

    def _group_by_text(self, step: Step, mask: Mask) -> list[tuple[str, Mask]]:
        if "$" not in step.text:
            return [(step.text, mask)]
        rows, texts = self._expand_step_text(step, mask)
        return [
            (text.strip(), self._filter_rows(mask, rows, [job_text == text for job_text in texts]))
            for text in dict.fromkeys(texts)
        ]

    def _filter_rows(self, mask: Mask, rows: list[int], results: list[bool]) -> Mask:
        """Filter `mask` by `results`, which has one boolean for each of its `rows`, or one for all."""
        if all(results):
            return mask
        return masks.from_rows(
            [row for row, is_selected in zip(rows, results, strict=False) if is_selected], self.jobs.size
        )

    def _get_presence_mask(self, name: str) -> Mask:
        return self.jobs.get_column(name).find_present_rows()

    def _apply_changes(self, changes: dict[str, Cell | Column], mask: Mask, origin: Origin) -> None:
        if 1 in mask:
            self.jobs = self.jobs.with_changes(add_provenance(self.jobs, changes, origin), mask)


def _try_parse_cell(text: str) -> Cell:
    try:
        return cell_from_text(text)
    except ExpressionError:
        return None


def _make_transform_error(step: Step, error: MacroError) -> RefusedError:
    cause = f"{step.origin.location}: {step.origin.name}: {error}"
    return RefusedError("requirement", f"Failed to apply a required job transform.\n{cause}\n")
