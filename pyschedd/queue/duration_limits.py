"""The times at which running jobs exceed AllowedJobDuration and AllowedExecuteDuration."""

import math
from collections.abc import Iterable
from contextlib import suppress

from pyschedd.classad.budget import BatchTimeoutError, BudgetExceededError
from pyschedd.classad.expression import compile_text
from pyschedd.queue.cpu_budget import CpuBudget
from pyschedd.queue.evaluation import EvaluatorCache
from pyschedd.queue.schema import ACTIVE, get_status_mask
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import to_column

# The first value of time() at which each limit is exceeded, or undefined
JOB_DEADLINE = "ceiling(ShadowBday + AllowedJobDuration)"
EXECUTE_DEADLINE = (
    "(JobCurrentStartExecutingDate >= ShadowBday && TransferringOutput =!= true"
    # Each checkpoint restarts the timer.
    " ? max({JobCurrentStartExecutingDate, TransferOutFinished ?: 0, JobLastCheckpointTime ?: 0})"
    " + floor(AllowedExecuteDuration) + 1 : undefined)"
)
_DEADLINE_BY_LIMIT = {
    "allowedjobduration": compile_text(JOB_DEADLINE),
    "allowedexecuteduration": compile_text(EXECUTE_DEADLINE),
}


def has_duration_limit(block: Block) -> bool:
    return not block.original_names.keys().isdisjoint(_DEADLINE_BY_LIMIT)


def find_next_deadline(
    blocks: Iterable[Block], min_time: float, evaluators: EvaluatorCache, cpu_budget: CpuBudget
) -> float:
    """Return the first deadline after `min_time` of the running jobs in `blocks`, or infinity."""

    def evaluate_deadlines() -> list[object]:
        return [
            cell
            for limit, deadline in _DEADLINE_BY_LIMIT.items()
            if block.has_attribute(limit)
            for cell in to_column(
                evaluators.get_evaluator(deadline).evaluate_column(block, running), block.size
            ).get_cells_at(masks.to_rows(running))
        ]

    deadlines = []
    for block in filter(has_duration_limit, blocks):
        if 1 in (running := get_status_mask(block, ACTIVE)):
            with suppress(BatchTimeoutError, BudgetExceededError):  # The periodic pass holds such jobs.
                deadlines += cpu_budget.run_batch(evaluate_deadlines)
    return min((time for time in deadlines if type(time) is int and time > min_time), default=math.inf)
