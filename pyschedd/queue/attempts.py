"""The record of each attempt to run a job, which HTCondor calls an epoch.

An attempt that ends with its job leaving the queue is not stored: its record is derived from the job's row in
the history. After any other attempt, a copy of the job's row is archived with the hidden ATTEMPT_OUTCOME. The
archive therefore holds all attempts in the order in which they ended, and one bound applies to both.
"""

from collections.abc import Collection, Iterator, Mapping
from operator import eq, itemgetter

from pyschedd.classad.expression import Expression, compile_text
from pyschedd.common.errors import RefusedError
from pyschedd.queue.evaluation import EvaluatorCache
from pyschedd.queue.expression_inputs import find_inputs
from pyschedd.queue.run_accounting import BEFORE_COMPLETION
from pyschedd.queue.schema import ATTEMPT_OUTCOME, Status, get_status_mask
from pyschedd.queue.selection import locate_jobs
from pyschedd.queue.transaction import Transaction
from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask

# The values of EpochOutcome
EXITED, EVICTED, HELD, REMOVED, LOST = "exited", "evicted", "held", "removed", "lost"

EPOCH = "EPOCH"
TRANSFER_TYPES = ("INPUT", "CHECKPOINT", "OUTPUT")  # in the order of an attempt

STORED_ATTEMPTS_RECORD = "attempts"  # the store's counter of stored attempts
_STORED_RUN_COUNT = "#stored"  # the job's JobRunCount when its last attempt was stored
_OUTCOME_BY_STATUS: Mapping[Cell, str] = {
    Status.HELD: HELD,
    Status.REMOVED: REMOVED,
    Status.COMPLETED: EXITED,
}

_EPOCH_ATTRIBUTES = {
    "RunInstanceID": compile_text("JobRunCount - 1"),
    "ShadowBday": compile_text("JobCurrentStartDate"),
}
# A job that is forcibly removed leaves the queue before its run has ended.
_END_DATE = compile_text(
    "ShadowBday isnt undefined ? EnteredCurrentStatus : JobCurrentStartDate + int(LastRemoteWallClockTime)"
)
_EXIT_ATTRIBUTES = dict.fromkeys(["ExitCode", "ExitSignal"])
_DERIVED_NAMES = frozenset(  # all that `build_epoch_block` sets
    name.lower()
    for name in (
        *_EPOCH_ATTRIBUTES,
        *_EXIT_ATTRIBUTES,
        *BEFORE_COMPLETION.outputs,
        "RemoteHost",
        "EpochWriteDate",
        "EpochOutcome",
        "EpochAdType",
    )
)

_SHARED_TRANSFER_ATTRIBUTES = (
    *("ClusterId", "ProcId", "Owner", "User", "GlobalJobId", "ProjectName", "JobBatchId", "JobBatchName"),
    *("DAGManJobId", "DAGNodeName", "NumShadowStarts", "RunInstanceID", "RemoteHost"),
)
_HAS_CHECKPOINT = "JobLastCheckpointTime > JobCurrentStartDate"
# type -> (the attempts that have such a transfer, the expressions of its attributes)
_TRANSFERS = {
    "INPUT": (
        "TransferInStarted isnt undefined",
        {
            "TransferStartTime": "TransferInStarted",
            "TransferEndTime": "TransferInFinished",
            "TransferTotalBytes": "int(BytesRecvd)",
            "TransferInputStats": "TransferInputStats",
            "InputPluginResultList": "InputPluginResultList",
            "InputPluginInvocations": "InputPluginInvocations",
            "EpochWriteDate": "TransferInFinished ?: EpochWriteDate",
        },
    ),
    "CHECKPOINT": (
        _HAS_CHECKPOINT,
        {
            "CheckpointNumber": "CheckpointNumber",
            "TransferEndTime": "JobLastCheckpointTime",
            "EpochWriteDate": "JobLastCheckpointTime",
        },
    ),
    "OUTPUT": (
        "TransferOutStarted isnt undefined && "
        f'(EpochOutcome == "{EXITED}" || ({_HAS_CHECKPOINT} && TransferOutStarted <= JobLastCheckpointTime '
        "|| TransferOutStarted <= LastCheckpointFailureTime) isnt true)",
        {
            "TransferStartTime": "TransferOutStarted",
            "TransferEndTime": "TransferOutFinished >= TransferOutStarted ? TransferOutFinished : undefined",
            "TransferTotalBytes": "int(BytesSent)",
            "TransferOutputStats": "TransferOutputStats",
            "OutputPluginResultList": "OutputPluginResultList",
            "OutputPluginInvocations": "OutputPluginInvocations",
            "EpochWriteDate": "EpochWriteDate",
        },
    ),
}


def store_attempts(txn: Transaction, keys: Collection[int], outcome: str | None) -> None:
    """Archive the attempts that just ended of those jobs in `keys` that are still in the queue.

    If `outcome` is None, the attempts were interrupted, and each job's new status says by what.
    """
    for block, mask in locate_jobs(txn.jobs, keys):
        jobs = block.select_rows(mask)
        txn.draft.archived.append(jobs.with_changes({ATTEMPT_OUTCOME: outcome or _infer_outcomes(jobs)}))
        txn.allocate_ids(STORED_ATTEMPTS_RECORD, jobs.size)
        txn.update_hidden_attributes(block, mask, {_STORED_RUN_COUNT: block.get_column("jobruncount")})


def _infer_outcomes(jobs: Block) -> Column:
    statuses = jobs.get_column("jobstatus")
    return statuses.replace_values(
        [_OUTCOME_BY_STATUS.get(status, EVICTED) for status in statuses.get_values()]
    )


def get_attempt_mask(archived: Block) -> Mask:
    """Return the rows of the history block `archived` that each describe the end of an attempt."""
    run_counts = archived.get_column("jobruncount")
    has_run = run_counts.find_matching_rows(lambda count: type(count) is int and count > 0)
    if archived.has_attribute(_STORED_RUN_COUNT):  # A stored attempt has the count of the attempt before it.
        stored_counts = archived.get_column(_STORED_RUN_COUNT).get_cells()
        is_stored = bytes(map(eq, run_counts.get_cells(), stored_counts))
        return masks.subtract_mask(has_run, is_stored)
    return has_run


def build_epoch_block(archived: Block, evaluators: EvaluatorCache) -> Block:
    """Return `archived` with the attributes of HTCondor's epoch ads in the rows of `get_attempt_mask`."""
    stored_outcomes = archived.get_column(ATTEMPT_OUTCOME)
    outcomes = columns.merge_columns(
        stored_outcomes.find_present_rows(), stored_outcomes, _infer_outcomes(archived)
    )
    changes = _evaluate_attributes(_EPOCH_ATTRIBUTES, archived, archived.make_full_mask(), evaluators)
    hosts, end_dates = archived.get_column("lastremotehost"), archived.get_column("enteredcurrentstatus")
    if 1 in (has_host := (current_hosts := archived.get_column("remotehost")).find_present_rows()):
        hosts = columns.merge_columns(has_host, current_hosts, hosts)
    # These jobs may have got their status before their runs ended.
    if 1 in (stopped := get_status_mask(archived, {Status.HELD, Status.REMOVED})):
        dates = evaluators.get_evaluator(_END_DATE).evaluate_column(archived, stopped)
        end_dates = columns.merge_columns(stopped, columns.to_column(dates, archived.size), end_dates)
    changes |= {"RemoteHost": hosts, "EpochWriteDate": end_dates, "EpochOutcome": outcomes}
    epochs = archived.with_changes({**changes, "EpochAdType": EPOCH, ATTEMPT_OUTCOME: None})
    epochs = _exclude_completion_time(epochs)
    # The job keeps the exit code of an earlier attempt until it exits again.
    interrupted = outcomes.find_matching_rows(lambda outcome: outcome != EXITED)
    return epochs.with_changes(_EXIT_ATTRIBUTES, interrupted) if 1 in interrupted else epochs


def _exclude_completion_time(epochs: Block) -> Block:
    """Return `epochs` without the time that a completion commits, which HTCondor adds after the record."""
    completed = get_status_mask(epochs, {Status.COMPLETED})
    has_checkpoint = epochs.get_column("joblastcheckpointtime").find_present_rows()
    if 1 in (mask := masks.intersect_masks(completed, has_checkpoint)):
        epochs = epochs.with_changes(BEFORE_COMPLETION.compute_changes(epochs, mask), mask)
    if 1 in (mask := masks.subtract_mask(completed, has_checkpoint)):
        epochs = epochs.with_changes(dict.fromkeys(BEFORE_COMPLETION.outputs, 0), mask)
    return epochs


def may_match_epochs(archived: Block, constraint: Expression, evaluators: EvaluatorCache) -> bool:
    """Return False if `constraint` selects no epoch of `archived`. It is much cheaper than building them."""
    mask = archived.make_full_mask()
    for clause in constraint.get_clauses():
        inputs = find_inputs(clause, archived)
        if not (inputs.is_random or clause.is_opaque) and inputs.names.isdisjoint(_DERIVED_NAMES):
            mask = evaluators.filter_mask(clause, archived, mask) if 1 in mask else mask
    return 1 in mask


def parse_record_types(names: Collection[str]) -> frozenset[str]:
    """Return the record types that `names` select, in any case. TRANSFER and ALL select several."""
    known = {name: [name] for name in (EPOCH, *TRANSFER_TYPES)}
    known |= {"TRANSFER": [*TRANSFER_TYPES], "ALL": [EPOCH, *TRANSFER_TYPES], "COMMON": []}
    if unknown := [name for name in names if name.upper() not in known]:
        raise RefusedError(
            "invalid", f"there are no records of type {unknown[0]}; the types are {', '.join(known)}"
        )
    return frozenset(record_type for name in names for record_type in known[name.upper()])


def iter_record_blocks(
    archived: Block, record_types: Collection[str], evaluators: EvaluatorCache
) -> Iterator[tuple[Block, Mask]]:
    """Yield the records with `record_types` of the attempts in the history block `archived`, oldest first."""
    if 1 not in (mask := get_attempt_mask(archived)):
        return
    epochs = build_epoch_block(archived, evaluators)
    transfer_types = [record_type for record_type in TRANSFER_TYPES if record_type in record_types]
    if transfers := _build_transfer_block(epochs, mask, transfer_types, evaluators):
        yield transfers, transfers.make_full_mask()
    if EPOCH in record_types:
        yield epochs, mask


def _build_transfer_block(
    epochs: Block, mask: Mask, transfer_types: Collection[str], evaluators: EvaluatorCache
) -> Block | None:
    records: list[tuple[int, dict[str, Cell]]] = []
    for transfer_type in transfer_types:
        condition, texts = _TRANSFERS[transfer_type]
        if 1 not in (selected := evaluators.filter_mask(compile_text(condition), epochs, mask)):
            continue
        texts = {name: name for name in _SHARED_TRANSFER_ATTRIBUTES} | texts
        values = _evaluate_attributes(
            {name: compile_text(text) for name, text in texts.items()}, epochs, selected, evaluators
        )
        values |= {"EpochAdType": transfer_type, "TransferClass": transfer_type}
        rows = masks.to_rows(selected)
        cells = [columns.to_column(value, epochs.size).get_cells_at(rows) for value in values.values()]
        records += [(row, dict(zip(values, ad, strict=True))) for row, *ad in zip(rows, *cells, strict=True)]
    if not records:
        return None
    records.sort(key=itemgetter(0))
    names = dict.fromkeys(name for _, ad in records for name in ad)
    return Block.from_attributes(
        [epochs.keys[row] for row, _ in records],
        {name: columns.from_cells([ad.get(name) for _, ad in records]) for name in names},
    )


def _evaluate_attributes(
    expressions: Mapping[str, Expression], block: Block, mask: Mask, evaluators: EvaluatorCache
) -> dict[str, Cell | Column]:
    return {
        name: evaluators.get_evaluator(expression).evaluate_column(block, mask)
        for name, expression in expressions.items()
    }
