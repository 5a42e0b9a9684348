"""The durations and totals that HTCondor records when a run takes a checkpoint or ends.

They differ between jobs, and one Python call for each job is several times faster than a ClassAd expression
for each attribute. An input that is not a number counts as undefined, which is None.
"""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask

type Number = float | None

NEW_CHECKPOINT_TIME = "#checkpoint"  # exists only as an input of CHECKPOINT
_NUMBER_TYPES = frozenset({int, float})
_MAX_INPUT = 2**60  # A sum of a few inputs must fit in 64 bits.


class Formula(NamedTuple):
    """`function` takes a job's lower-case attributes `inputs`, and returns its new `outputs`."""

    function: Callable[..., tuple[Number, ...]]
    inputs: Sequence[str]
    outputs: Sequence[str]

    def compute_changes(self, block: Block, mask: Mask, *constants: Number) -> dict[str, Cell | Column]:
        """Return the outputs for the jobs in `mask`. `constants` are the function's first arguments."""
        rows = masks.to_rows(mask)
        if len(rows) == 1 or block.varying.keys().isdisjoint(self.inputs):
            numbers = _to_numbers([block.get_cell(name, rows[0]) for name in self.inputs])
            return dict(zip(self.outputs, self.function(*constants, *numbers), strict=True))
        shared_numbers = _to_numbers(list(map(block.common.get, self.inputs)))
        inputs = [
            _to_numbers(block.varying[name].get_cells_at(rows)) if name in block.varying else repeat(number)
            for name, number in zip(self.inputs, shared_numbers, strict=True)
        ]
        results = zip(*map(self.function, *map(repeat, constants), *inputs), strict=True)
        return {
            name: columns.scatter_or_collapse_cells(rows, list(cells), block.size)
            for name, cells in zip(self.outputs, results, strict=True)
        }


def _to_numbers(cells: Sequence[Any]) -> Sequence[Number]:
    if set(map(type, cells)) <= _NUMBER_TYPES and max(map(abs, cells)) < _MAX_INPUT:
        return cells
    return [cell if type(cell) in _NUMBER_TYPES and abs(cell) < _MAX_INPUT else None for cell in cells]


def _get_execution_start(executing_date: float, checkpoint_time: Number) -> float:
    return checkpoint_time if checkpoint_time and checkpoint_time > executing_date else executing_date


def _compute_activation(
    now: int,
    start_date: Number,
    executing_date: Number,
    checkpoint_time: Number,
    transfer_start: Number,
    transfer_end: Number,
) -> tuple[Number, Number, Number]:
    """An activation is a run: setup, one execution for each checkpoint and one more, and teardown."""
    if start_date is None or executing_date is None or executing_date < start_date:
        return None, None, None
    execution_start, teardown_seconds = _get_execution_start(executing_date, checkpoint_time), 0
    # The teardown is the output transfer, unless that ended earlier and so was a checkpoint's.
    if (
        transfer_start is not None
        and transfer_start >= execution_start
        and (transfer_end is None or transfer_end < transfer_start or now - transfer_end <= 1)
    ):
        teardown_seconds = now - int(transfer_start)
    return int(max(now - start_date, 0)), now - teardown_seconds - execution_start, teardown_seconds


def _compute_totals(
    now: int,
    start_date: Number,
    cpus: Number,
    user_cpu: Number,
    system_cpu: Number,
    total_seconds: Number,
    total_slot_seconds: Number,
    total_user_cpu: Number,
    total_system_cpu: Number,
) -> tuple[Number, ...]:
    seconds = float(now - start_date) if start_date is not None and start_date < now else 0.0
    return (
        seconds,
        (total_seconds or 0) + seconds,
        (total_slot_seconds or 0) + seconds * (1 if cpus is None else cpus),
        (total_user_cpu or 0.0) + (user_cpu or 0),
        (total_system_cpu or 0.0) + (system_cpu or 0),
    )


def _compute_committed_times(
    run_seconds: Number,
    start_date: Number,
    checkpoint_time: Number,
    cpus: Number,
    total_seconds: Number,
    total_slot_seconds: Number,
) -> tuple[Number, Number]:
    """Commit the first `run_seconds` of a run, less what its checkpoints have committed."""
    seconds = run_seconds or 0
    if start_date is not None and checkpoint_time is not None and checkpoint_time > start_date:
        seconds -= checkpoint_time - start_date
    seconds = max(seconds, 0)
    return (
        (total_seconds or 0) + int(seconds),
        (total_slot_seconds or 0) + float(seconds) * (1 if cpus is None else cpus),
    )


def _compute_times_before_completion(
    run_seconds: Number,
    start_date: Number,
    checkpoint_time: Number,
    cpus: Number,
    total_seconds: Number,
    total_slot_seconds: Number,
) -> tuple[Number, Number]:
    """The inverse of `_compute_committed_times`."""
    seconds, slot_seconds = _compute_committed_times(run_seconds, start_date, checkpoint_time, cpus, 0, 0)
    return (
        max(0, (total_seconds or 0) - (seconds or 0)),
        max(0.0, (total_slot_seconds or 0) - (slot_seconds or 0)),
    )


def _compute_checkpoint(
    new_time: Number,
    executing_date: Number,
    execution_seconds: Number,
    start_date: Number,
    previous_time: Number,
    *commit_inputs: Number,
) -> tuple[Number, ...]:
    if new_time is None:
        new_time = previous_time or 0
    elif new_time != previous_time:
        execution_seconds = executing_date and new_time - _get_execution_start(executing_date, previous_time)
    run_seconds = None if start_date is None else new_time - start_date
    committed_times = _compute_committed_times(run_seconds, start_date, previous_time, *commit_inputs)
    return new_time, execution_seconds, *committed_times


_COMMIT_INPUTS = (
    *("jobcurrentstartdate", "joblastcheckpointtime", "cpusprovisioned"),
    *("committedtime", "committedslottime"),
)
_COMMIT_OUTPUTS = ("CommittedTime", "CommittedSlotTime")
_TOTALS = ("RemoteWallClockTime", "CumulativeSlotTime", "CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu")

# These two take the time at which the runs end.
ACTIVATION = Formula(
    _compute_activation,
    (
        *("jobcurrentstartdate", "jobcurrentstartexecutingdate", "joblastcheckpointtime"),
        *("transferoutstarted", "transferoutfinished"),
    ),
    ("ActivationDuration", "ActivationExecutionDuration", "ActivationTeardownDuration"),
)
TOTALS = Formula(
    _compute_totals,
    ("jobcurrentstartdate", "cpusprovisioned", "remoteusercpu", "remotesyscpu", *map(str.lower, _TOTALS)),
    ("LastRemoteWallClockTime", *_TOTALS),
)
COMPLETION = Formula(_compute_committed_times, ("lastremotewallclocktime", *_COMMIT_INPUTS), _COMMIT_OUTPUTS)
BEFORE_COMPLETION = COMPLETION._replace(function=_compute_times_before_completion)
CHECKPOINT = Formula(
    _compute_checkpoint,
    (NEW_CHECKPOINT_TIME, "jobcurrentstartexecutingdate", "activationexecutionduration", *_COMMIT_INPUTS),
    ("JobLastCheckpointTime", "ActivationExecutionDuration", *_COMMIT_OUTPUTS),
)
