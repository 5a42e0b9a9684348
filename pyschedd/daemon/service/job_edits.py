"""Edits of queued jobs, committed at once or collected for one later commit."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pyschedd.common.errors import RefusedError
from pyschedd.daemon.core.commit import WriteRequest
from pyschedd.daemon.service.preview import DryRunTransaction
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue import edits
from pyschedd.queue.access import Caller
from pyschedd.queue.selection import Selector
from pyschedd.queue.transaction import Transaction
from pyschedd_storage.columns import Cell
from pyschedd_storage.table import Table

_MAX_EDITS = 1_000_000


class EditResult(NamedTuple):
    job_count: int
    missing_ids: list[str]


async def edit_jobs(schedd: Schedd, caller: Caller, request: edits.EditRequest) -> EditResult:
    return await schedd.writer.run_transaction(prepare_edit(schedd, caller, request).operation)


def prepare_edit(
    schedd: Schedd, caller: Caller, request: edits.EditRequest, *, require_all: bool = False
) -> WriteRequest[EditResult]:
    """With `require_all`, `request` changes nothing if a job that it names is missing."""

    def apply_edit(txn: Transaction) -> EditResult:
        missing_ids = [
            job
            for job in request.jobs.find_missing_ids(txn.jobs)
            if "." in job or Selector([job]).find_missing_ids(txn.unmaterialized)
        ]
        if missing_ids and require_all:
            return EditResult(0, missing_ids)
        return EditResult(edits.edit_jobs(txn, caller, schedd.queue_config, request), missing_ids)

    return WriteRequest(apply_edit)


@dataclass(frozen=True, slots=True)
class EditTarget:
    """The jobs that an edit applies to: those in `ids`, or else those that match `constraint`."""

    ids: tuple[str, ...] | None = None
    constraint: str | None = None
    owner_filter: str | None = None
    logs_updates: bool = False

    def to_selector(self, viewer: Caller) -> Selector:
        return Selector(self.ids, None, self.constraint, self.owner_filter, viewer)


@dataclass(slots=True)
class _PendingEdit:
    target: EditTarget
    cells: dict[str, Cell] = field(default_factory=dict)

    def to_edit(self, caller: Caller) -> edits.EditRequest:
        return edits.EditRequest(
            self.target.to_selector(caller), self.cells, logs_updates=self.target.logs_updates
        )


class PendingEdits:
    """Edits by `caller` that are validated one at a time, and committed together."""

    def __init__(self, schedd: Schedd, caller: Caller) -> None:
        self._schedd = schedd
        self._caller = caller
        self._edits: list[_PendingEdit] = []
        self._previewed_edit_count = 0
        self._dry_run: Transaction | None = None

    def add_edit(self, target: EditTarget, name: str, cell: Cell, is_dry_run: bool = False) -> int:
        """Validate an edit, keep it for the commit unless `is_dry_run`, and return the number of jobs that
        it affects.

        Consecutive edits of one `target` are merged, so the first cannot change which jobs the others select.
        """
        is_same_target = self._previewed_edit_count < len(self._edits) and self._edits[-1].target == target
        txn = self._preview_edits(len(self._edits) - is_same_target)
        dry_run_edit = edits.EditRequest(target.to_selector(self._caller), {name: cell}, dry_run=True)
        count = edits.edit_jobs(txn, self._caller, self._schedd.queue_config, dry_run_edit)
        if count and not is_dry_run:
            if len(self._edits) >= _MAX_EDITS:
                raise RefusedError("invalid", f"a transaction may hold at most {_MAX_EDITS:,} edits")
            if not is_same_target:
                self._edits.append(_PendingEdit(target))
            self._edits[-1].cells[name] = cell
        return count

    def get_jobs(self) -> Table:
        """Return the queue with this transaction's edits applied."""
        return self._preview_edits(len(self._edits)).jobs if self._edits else self._schedd.jobs

    def _preview_edits(self, count: int) -> Transaction:
        if not self._dry_run or not self._edits:
            self._dry_run = DryRunTransaction(self._schedd)
        for change in self._edits[self._previewed_edit_count : count]:
            self._previewed_edit_count += 1
            edits.edit_jobs(
                self._dry_run, self._caller, self._schedd.queue_config, change.to_edit(self._caller)
            )
            self._dry_run.job_changes.clear()
        return self._dry_run

    def apply_edits(self, txn: Transaction) -> None:
        for change in _merge_edits(self._edits):
            edits.edit_jobs(txn, self._caller, self._schedd.queue_config, change.to_edit(self._caller))

    async def commit(self) -> None:
        if self._edits:
            await self._schedd.writer.run_transaction(self.apply_edits)


def _can_merge(first: _PendingEdit, second: _PendingEdit) -> bool:
    return (
        bool(first.target.ids and second.target.ids)
        and first.target.logs_updates == second.target.logs_updates
        and repr(first.cells) == repr(second.cells)
    )


def _merge_edits(changes: list[_PendingEdit]) -> list[_PendingEdit]:
    """Merge consecutive `changes` that set the same values by job id, as condor_prio sends them."""
    runs: list[list[_PendingEdit]] = []
    for change in changes:
        last = runs[-1][-1] if runs else None
        if last and _can_merge(last, change):
            runs[-1].append(change)
        else:
            runs.append([change])
    return [
        _PendingEdit(
            replace(run[0].target, ids=tuple(job for change in run for job in change.target.ids or ())),
            run[0].cells,
        )
        if len(run) > 1
        else run[0]
        for run in runs
    ]
