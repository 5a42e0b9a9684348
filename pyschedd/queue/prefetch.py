"""The queue's record of prefetched runs, which the executor starts without waiting for a cycle.

A prefetched job stays Idle until its start is reported. The PREFETCHED column keeps it from being matched
again, and the store's record of chains lets a new daemon account for it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from pyschedd.eventlog.events import Entry
from pyschedd.queue import run_updates
from pyschedd.queue.projection import select_frame_rows
from pyschedd.queue.schema import LOGGING_SUPPRESSED, PREFETCHED, RUN, STOP, encode_job_key
from pyschedd.queue.selection import locate_jobs
from pyschedd.queue.transaction import JobChange, RunCommand, Transaction
from pyschedd_storage import masks
from pyschedd_storage.columns import Cell

_CHAINS_RECORD = "prefetch"


class Chain(NamedTuple):
    """The runs that follow the running job `head_key` in its slot. Each gets `attributes` when it starts."""

    head_run: int
    head_key: int
    attributes: Mapping[str, Cell]
    runs: list[int]
    keys: list[int]


class PrefetchedStart(NamedTuple):
    run: int
    attributes: Mapping[str, Cell]


def load_chains(records: Mapping[str, object]) -> dict[int, Chain]:
    """Return the chains in the store's `records`, by head run. They must not be mutated."""
    return {fields[0]: Chain(*fields) for fields in records.get(_CHAINS_RECORD) or ()}  # type: ignore[attr-defined]


def save_chains(txn: Transaction, chains: Iterable[Chain]) -> None:
    txn.draft.records[_CHAINS_RECORD] = [list(chain) for chain in chains if chain.runs] or None


def has_chains(records: Mapping[str, object]) -> bool:
    return bool(records.get(_CHAINS_RECORD))


def has_prefetched_jobs(changes: Iterable[JobChange]) -> bool:
    return any(
        1 in masks.intersect_masks(mask, block.get_column(PREFETCHED).find_present_rows())
        for block, mask, _ in changes
    )


def mark_jobs(txn: Transaction, starts: Mapping[int, PrefetchedStart]) -> list[RunCommand]:
    """Mark the jobs in `starts`, and return start commands with their ads as they will be once started."""
    for jobs in locate_jobs(txn.jobs, starts):
        block, mask = run_updates.split_leading_jobs(txn.jobs, *jobs)
        txn.jobs.replace_block(block, block.with_changes({PREFETCHED: True}, mask), mask)
    return _apply_starts(txn.fork_transaction(), starts)


def unmark_jobs(txn: Transaction, keys: Collection[int]) -> None:
    for block, mask in locate_jobs(txn.jobs, keys):
        txn.jobs.replace_block(block, block.with_changes({PREFETCHED: None}, mask), mask)


def record_starts(
    txn: Transaction, starts: Mapping[int, PrefetchedStart], start_time: float
) -> list[RunCommand]:
    """Record that the executor began `starts` at `start_time`. Return a command for each job that was idle.

    Any other job was held or removed while the executor did not respond, and the caller must kill its run.
    """
    now = txn.now
    txn.advance_time(start_time)
    commands = _apply_starts(txn, starts)
    txn.advance_time(now)
    for key in starts.keys() - {command.job.key for command in commands}:
        for block, mask in locate_jobs(txn.jobs, [key]):
            changes = {PREFETCHED: None, RUN: starts[key].run, STOP: "fast", LOGGING_SUPPRESSED: True}
            txn.update_jobs(block, mask, changes)
    return commands


def _apply_starts(txn: Transaction, starts: Mapping[int, PrefetchedStart]) -> list[RunCommand]:
    """Apply the START trigger, and return its commands instead of sending them."""
    command_count = len(txn.run_commands)
    matched = {key: start.attributes for key, start in starts.items()}
    run_updates.record_starts(txn, matched, [start.run for start in starts.values()])
    commands, txn.run_commands[command_count:] = txn.run_commands[command_count:], []
    return commands


def sort_by_generation(
    txn: Transaction, entry_index: int, change_index: int, generations: Mapping[int, int]
) -> None:
    """Sort the events from `entry_index` on, and the job changes from `change_index` on, by their jobs'
    `generations`, which default to 0.

    A cycle records all starts before all exits. Unsorted, that would show more running jobs than slots.
    """
    entries, changes = txn.entries[entry_index:], txn.job_changes[change_index:]
    del txn.entries[entry_index:], txn.job_changes[change_index:]
    event_parts: list[tuple[int, Entry, list[int]]] = []
    for entry in entries:
        del txn.draft.journal[entry.number]
        keys = map(encode_job_key, entry.jobs.get_column("ClusterId"), entry.jobs.get_column("ProcId"))  # type: ignore[arg-type]
        groups = _group_rows(enumerate(keys), generations)
        event_parts += [(generation, entry, rows) for generation, rows in groups.items()]
    for _, entry, rows in sorted(event_parts, key=lambda part: part[0]):
        txn.add_entry(entry.event, select_frame_rows(entry.jobs, rows))
    change_parts = [
        (generation, JobChange(block, masks.from_rows(rows, block.size), left_queue))
        for block, mask, left_queue in changes
        for generation, rows in _group_rows(
            ((row, block.keys[row]) for row in masks.to_rows(mask)), generations
        ).items()
    ]
    txn.job_changes += [change for _, change in sorted(change_parts, key=lambda part: part[0])]


def _group_rows(
    rows_and_keys: Iterable[tuple[int, int]], generations: Mapping[int, int]
) -> dict[int, list[int]]:
    groups: defaultdict[int, list[int]] = defaultdict(list)
    for row, key in rows_and_keys:
        groups[generations.get(key, 0)].append(row)
    return groups
