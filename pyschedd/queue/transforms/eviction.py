"""Applies the transforms in a job's TransformOnEvict when the end of its run would hold it.

If one changes a resource request, the job is requeued instead. This implements retry_request_memory.
"""

import logging
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache

from pyschedd.classad.budget import MAX_OPERATIONS, BudgetExceededError, PolicyBudget, limit_operations
from pyschedd.common.constants import TRANSFORM_BODY_PREFIX, TRANSFORM_LINE_SEPARATOR
from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.queue import validation
from pyschedd.queue.access import Caller
from pyschedd.queue.evaluation import EvaluatorCache
from pyschedd.queue.schema import ACTIVE, HIDDEN_PREFIX, Selection, format_job_id, get_status_mask
from pyschedd.queue.selection import get_selection_keys
from pyschedd.queue.transaction import Transaction
from pyschedd.queue.transforms.interpreter import TransformInterpreter
from pyschedd.queue.transforms.parser import Conditional, Step, Transform, parse_job_transform
from pyschedd.settings.literals import split_list
from pyschedd.settings.loader import from_text
from pyschedd.settings.settings import Settings
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask

logger = logging.getLogger(__name__)

TRANSFORM_NAMES = "transformonevict"
_MAX_STATEMENTS = 100
_MAX_TRANSFORMS = 16
_MAX_OPERATIONS_PER_JOB = 100_000  # in all of its transforms together

type Changes = dict[str, Column]


def check_transforms(block: Block) -> None:
    """Raise RefusedError if a job in `block` has an invalid eviction transform."""
    for names in (
        block.get_column(TRANSFORM_NAMES).get_values() if block.has_attribute(TRANSFORM_NAMES) else ()
    ):
        if len(attributes := _get_body_attributes(names)) > _MAX_TRANSFORMS:
            raise RefusedError("invalid", f"TransformOnEvict lists more than {_MAX_TRANSFORMS} transforms")
        for attribute in attributes:
            for body in filter(None, block.get_column(attribute.lower()).get_values()):
                _parse_body(attribute, body)


def filter_transformable(block: Block, mask: Mask) -> Mask:
    """Return the rows of `mask` that are active and have eviction transforms."""
    mask = masks.intersect_masks(mask, block.get_column(TRANSFORM_NAMES).find_present_rows())
    return masks.intersect_masks(mask, get_status_mask(block, ACTIVE))


def transform_jobs(txn: Transaction, jobs: Selection, read_only_names: Container[str]) -> set[int]:
    """Transform `jobs`, except their `read_only_names`. Return the keys of those whose requests changed."""
    retried_keys: set[int] = set()
    for block, block_mask in jobs:
        pending_masks = [block_mask] if 1 in block_mask else []
        while pending_masks:
            mask = pending_masks.pop()
            try:
                changes, retried = _compute_within_limit(txn.evaluators, block, mask, read_only_names)
            except BudgetExceededError:
                if len(rows := masks.to_rows(mask)) > 1:  # One costly job must not fail the others.
                    pending_masks += [masks.from_rows([row], block.size) for row in rows]
                else:
                    message = "the eviction transforms of job %s are skipped: they need over %d operations"
                    logger.warning(message, format_job_id(block.keys[rows[0]]), _MAX_OPERATIONS_PER_JOB)
                continue
            if changes:
                block = txn.update_jobs(block, mask, changes)
            retried_keys.update(get_selection_keys([(block, retried)]))
    return retried_keys


def _compute_within_limit(
    evaluators: EvaluatorCache, block: Block, mask: Mask, read_only_names: Container[str]
) -> tuple[Changes, Mask]:
    """Like `_compute_changes`, but raise BudgetExceededError if the jobs of `mask` exceed their limit."""
    with PolicyBudget():
        return limit_operations(
            MAX_OPERATIONS - _MAX_OPERATIONS_PER_JOB * mask.count(1),
            lambda _: _compute_changes(evaluators, block, mask, read_only_names),
            None,
        )


def _compute_changes(
    evaluators: EvaluatorCache, block: Block, mask: Mask, read_only_names: Container[str]
) -> tuple[Changes, Mask]:
    """Return the changes that their transforms make to the jobs of `mask`, and the rows to retry."""
    changed_names: set[str] = set()
    remaining = mask
    for attribute, body, body_rows in list(_iter_bodies(block, mask)):
        rows = masks.intersect_masks(body_rows, remaining)
        try:
            transform = _parse_body(attribute, body)
            changes, retried = _run_transform(evaluators, block, rows, transform, read_only_names)
        except BudgetExceededError:
            raise
        except RefusedError as error:
            logger.warning("an eviction transform is skipped: %s", error)
            continue
        block = block.with_changes(changes, rows)
        changed_names.update(changes)
        # The first transform that changes a job's request is its last.
        remaining = masks.subtract_mask(remaining, retried)
    changes = {name: block.get_column(name.lower()) for name in sorted(changed_names)}
    return changes, masks.subtract_mask(mask, remaining)


def _get_body_attributes(names: Cell) -> list[str]:
    return [TRANSFORM_BODY_PREFIX + name for name in split_list(names)] if isinstance(names, str) else []


def _iter_bodies(block: Block, mask: Mask) -> Iterator[tuple[str, Cell, Mask]]:
    """Yield the attribute, the body and the rows of each transform, in each job's order."""
    names_column = block.get_column(TRANSFORM_NAMES)
    for names in dict.fromkeys(names_column.select_rows(mask).get_values()):
        rows = masks.intersect_masks(mask, names_column.find_matching_rows({names}.__contains__))
        for attribute in _get_body_attributes(names)[:_MAX_TRANSFORMS] if 1 in rows else ():
            bodies = block.get_column(attribute.lower())
            for body in filter(None, dict.fromkeys(bodies.select_rows(rows).get_values())):
                yield (
                    attribute,
                    body,
                    masks.intersect_masks(rows, bodies.find_matching_rows({body}.__contains__)),
                )


@lru_cache(maxsize=1)
def _get_empty_settings() -> Settings:
    return from_text("")


@lru_cache(maxsize=256)
def _parse_body(attribute: str, body: Cell) -> Transform:
    # A macro would let a job read the daemon's configuration and environment.
    if not isinstance(body, str) or "$" in body:
        raise RefusedError(
            "invalid", f"{attribute} must be a string without macros: use EVALSET instead of $()"
        )
    text = body.replace(TRANSFORM_LINE_SEPARATOR, "\n")
    if text.count("\n") >= _MAX_STATEMENTS:
        raise RefusedError("invalid", f"{attribute} has more than {_MAX_STATEMENTS} statements")
    try:
        transform = parse_job_transform(_get_empty_settings(), attribute, text)
    except PyscheddError as error:
        raise RefusedError("invalid", str(error)) from None
    # Each `COPY /pattern/` can double the number of attributes, which would exhaust the daemon's memory.
    if _has_pattern(transform.steps):
        raise RefusedError("invalid", f"{attribute} must name each attribute instead of using a /pattern/")
    return transform


def _has_pattern(steps: Sequence[Step | Conditional]) -> bool:
    return any(
        step.pattern if isinstance(step, Step) else any(_has_pattern(branch) for _, branch in step.branches)
        for step in steps
    )


def _run_transform(
    evaluators: EvaluatorCache,
    block: Block,
    mask: Mask,
    transform: Transform,
    read_only_names: Container[str],
) -> tuple[Changes, Mask]:
    """Return the changes that `transform` makes, and the rows of `mask` in which it changes a request."""
    # The owner wrote the transform, so it must not read secret attributes such as ClaimId.
    visible = Caller("").redact_block(block)
    interpreter = TransformInterpreter(visible, _get_empty_settings(), evaluators)
    interpreter.run_transform(transform, mask)
    result, rows = interpreter.jobs, masks.to_rows(mask)
    changes = {}
    retried_rows: set[int] = set()
    for key, name in (
        {**visible.original_names, **result.original_names}.items() if result is not visible else ()
    ):
        if key in read_only_names or key == "jobstatus":
            continue
        old_cells, new_cells = (version.get_column(key).get_cells_at(rows) for version in (visible, result))
        if old_cells == new_cells:
            continue
        if not key.startswith(HIDDEN_PREFIX):
            validation.validate_cells(name, list(new_cells))
        changes[name] = result.get_column(key)
        if key.startswith("request"):
            retried_rows.update(
                row for row, old, new in zip(rows, old_cells, new_cells, strict=True) if old != new
            )
    return changes, masks.from_rows(sorted(retried_rows), block.size)
