"""Atomic sets of queue changes, and the side effects that follow their commit."""

import enum
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from pyschedd.classad.expression import Expression
from pyschedd.eventlog.events import Entry, Event
from pyschedd.queue import cron_jobs, outbox
from pyschedd.queue.evaluation import EvaluatorCache, Row
from pyschedd.queue.schema import JOBS_TABLE, UNMATERIALIZED_TABLE, Selection
from pyschedd_protocol.ad_frame import Frame
from pyschedd_storage import columns, masks
from pyschedd_storage.block import Block
from pyschedd_storage.block_merge import merge_blocks
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask
from pyschedd_storage.store import PendingSnapshot
from pyschedd_storage.table import Table

# An attribute's new value: a constant, a value for each job, or computed from the job's previous state.
Change = Cell | Column | Expression | Callable[[Block, Mask], Cell | Column]
Changes = Mapping[str, Change]


class RunAction(enum.Enum):
    START = enum.auto()
    SUSPEND = enum.auto()
    RESUME = enum.auto()
    STOP = enum.auto()
    KILL = enum.auto()


class RunCommand(NamedTuple):
    """A command for the executor about one run."""

    action: RunAction
    run: int
    job: Row


class JobChange(NamedTuple):
    """Jobs as they were immediately after a change, for watchers."""

    block: Block
    mask: Mask
    left_queue: bool = False


class Transaction:
    def __init__(
        self, draft: PendingSnapshot, now: float, address: str = "", logs_every_job: bool = False
    ) -> None:
        self.draft = draft
        self.now = now
        self.evaluators = EvaluatorCache(now)
        self.address = address  # the daemon's address, which events include
        self._logs_every_job = logs_every_job  # for EVENT_LOG
        self.entries: list[Entry] = []
        self.run_commands: list[RunCommand] = []
        self.job_changes: list[JobChange] = []
        self._written_attributes: dict[
            str, object
        ] = {}  # keys: the attributes set since `isolate_rows` began

    def fork_transaction(self) -> Transaction:
        """Return a working copy. Discarding it rolls its changes back."""
        other = object.__new__(type(self))  # copy.copy() is several times slower
        vars(other).update(vars(self))
        other.draft = self.draft.copy()
        other.entries, other.run_commands, other.job_changes = (
            [*self.entries],
            [*self.run_commands],
            [*self.job_changes],
        )
        return other

    def advance_time(self, now: float) -> None:
        """Use `now` as the time of subsequent changes."""
        self.now, self.evaluators = now, EvaluatorCache(now)

    @property
    def jobs(self) -> Table:
        return self.draft.tables[JOBS_TABLE]

    @property
    def unmaterialized(self) -> Table:
        return self.draft.tables[UNMATERIALIZED_TABLE]

    def allocate_ids(self, counter: str, count: int = 1) -> int:
        """Allocate `count` consecutive unused ids from `counter`, and return the first."""
        first: int = self.draft.records.get(counter, 1)
        self.draft.records[counter] = first + count
        return first

    def resolve_changes(self, block: Block, mask: Mask, changes: Changes) -> dict[str, Cell | Column]:
        resolved = {}
        for name, change in changes.items():
            if isinstance(change, Expression):
                change = self.evaluators.get_evaluator(change).evaluate_column
            resolved[name] = change(block, mask) if callable(change) else change
        return resolved

    def add_jobs(self, block: Block) -> None:
        block = cron_jobs.defer_jobs(block, self.now)
        self.jobs.insert_block(block)
        self.job_changes.append(JobChange(block, block.make_full_mask()))
        self.log_event(Event.SUBMIT, block, block.make_full_mask())

    def update_jobs(self, block: Block, mask: Mask, changes: Changes) -> Block:
        """Apply `changes` to the jobs in `mask`, and return the block that replaces `block`."""
        new = self.update_hidden_attributes(block, mask, changes)
        self.job_changes.append(JobChange(new, mask))
        return new

    def update_hidden_attributes(self, block: Block, mask: Mask, changes: Changes) -> Block:
        """Like `update_jobs`, but watchers are not notified."""
        new = block.with_changes(self.resolve_changes(block, mask, changes), mask)
        self.jobs.replace_block(block, new, mask)
        self._written_attributes.update(changes)
        return new

    @contextmanager
    def isolate_rows(self, selection: Selection) -> Iterator[None]:
        """Temporarily reduce the queue to `selection`, in separate blocks. No jobs may be added meanwhile.

        A change costs in proportion to the size of its blocks, so this helps when a few jobs get many
        changes.
        """
        full_table, self._written_attributes = self.jobs, {}
        isolated = Table(merge_blocks((block, masks.to_rows(mask)) for block, mask in selection))
        self.draft.tables[JOBS_TABLE] = isolated
        yield
        self.draft.tables[JOBS_TABLE] = full_table
        for block, mask in selection:
            full_table.replace_block(block, self._merge_isolated_rows(block, mask, isolated), mask)

    def _merge_isolated_rows(self, block: Block, mask: Mask, isolated: Table) -> Block | None:
        for part, start, stop in isolated.iter_key_range(block.keys[0], block.keys[-1] + 1):
            if stop - start == part.size == block.size:
                return part
            rows = [bisect_left(block.keys, key) for key in part.keys[start:stop]]
            remaining = masks.from_rows(rows, block.size)
            changes = {
                name: columns.scatter_or_collapse_cells(
                    rows, part.get_column(name.lower()).get_cells_at(range(start, stop)), block.size
                )
                for name in self._written_attributes
            }
            block, mask = block.with_changes(changes, remaining), masks.subtract_mask(mask, remaining)
        return block.drop_rows(mask)

    def move_to_history(self, block: Block, mask: Mask) -> None:
        archived = block.select_rows(mask)
        self.jobs.replace_block(block, block.drop_rows(mask), mask)
        self.draft.archived.append(archived)
        self.job_changes.append(JobChange(archived, archived.make_full_mask(), left_queue=True))

    def log_event(
        self, event: Event, block: Block, mask: Mask, event_attributes: Mapping[str, Cell] = {}
    ) -> None:
        """Add `event` to the outbox for the jobs in `mask` that have a log or request mail."""
        if not self._logs_every_job:
            mask = masks.intersect_masks(mask, outbox.get_destination_mask(block))
        jobs = outbox.build_event_frame(event, block, mask, self.evaluators)
        if jobs:
            jobs.common |= {"#host": self.address, **event_attributes}
            self.add_entry(event, jobs)

    def add_entry(self, event: Event, jobs: Frame) -> None:
        entry = Entry(self.allocate_ids("entry"), event, self.now, jobs)
        self.entries.append(entry)
        self.draft.journal[entry.number] = outbox.to_journal(entry)
