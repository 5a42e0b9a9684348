"""Searching the jobs that have left the queue, and the records of their attempts."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from pyschedd.queue import attempts
from pyschedd.queue.evaluation import Condition, EvaluatorCache
from pyschedd.queue.projection import Projection, reverse_frame
from pyschedd.queue.selection import Selector, exclude_stored_attempts
from pyschedd_protocol.ad_frame import Frame
from pyschedd_storage import masks
from pyschedd_storage.archive import Archive, ArchiveEntry
from pyschedd_storage.block import Block
from pyschedd_storage.masks import Mask
from pyschedd_storage.store import Snapshot, Store


@dataclass(slots=True)
class HistorySearch:
    jobs: Selector
    projection: Projection
    now: float
    limit: int  # maximum matching jobs
    scan_limit: int  # maximum scanned jobs
    since: Condition | None = None  # the search ends before the first job that meets this
    forwards: bool = False
    record_types: Collection[str] | None = None  # the records of attempts to search, instead of jobs

    def iter_frames(self, store: Store, archive: Archive) -> Iterator[Frame | None]:
        """Yield a frame for each block, or None if it has no match, so that the caller can run
        other tasks.
        """
        indexes = range(len(archive.entries))
        # A row has at most one record of each type.
        can_skip = not self.since and self.scan_limit >= archive.count_rows() * len(self.record_types or [1])
        for index in indexes if self.forwards else reversed(indexes):
            if self.limit <= 0 or self.scan_limit <= 0:
                return
            entry = archive.entries[index]
            if can_skip and not self.jobs.overlaps_key_range(entry.min_key, entry.max_key):
                continue
            with store.open_archived_block(archive, index) as block:
                frames = (
                    [self._search_block(*records) for records in self._get_records(block, can_skip)]
                    if block
                    else []
                )
            yield from frames or [None]

    def _get_records(self, block: Block, can_skip: bool) -> list[tuple[Block, Mask]]:
        """Return the rows to search for the archived `block`, in the order of the search.

        With `can_skip`, rows that cannot match may be omitted.
        """
        if self.record_types is None:
            return [(block, exclude_stored_attempts(block, block.make_full_mask()))]
        visible = self.jobs.viewer.redact_block(block)
        constraint, evaluators = self.jobs.constraint, EvaluatorCache(self.now)
        can_skip = can_skip and set(self.record_types) == {attempts.EPOCH}
        if can_skip and constraint and not attempts.may_match_epochs(visible, constraint, evaluators):
            return []
        records = list(attempts.iter_record_blocks(visible, self.record_types, evaluators))
        return records if self.forwards else records[::-1]

    def _search_block(self, block: Block, mask: Mask) -> Frame | None:
        scanned = self._take_first(max(0, self.scan_limit), mask)
        self.scan_limit -= mask.count(1)
        if 1 not in scanned:
            return None
        if self.since and 1 in (
            stop_mask := self.since.filter_mask(self.jobs.viewer.redact_block(block), scanned)
        ):
            row_count = stop_mask.index(1) if self.forwards else block.size - 1 - stop_mask.rindex(1)
            before_stop = self._take_first(row_count, block.make_full_mask())
            scanned, self.scan_limit = masks.intersect_masks(scanned, before_stop), 0
        matches = self._take_first(
            self.limit, self.jobs.filter_mask(block, scanned, self.now) if 1 in scanned else scanned
        )
        if 1 not in matches:
            return None
        self.limit -= matches.count(1)
        frame = self.projection.build_frame(block, matches)
        return frame if self.forwards else reverse_frame(frame)

    def _take_first(self, count: int, mask: Mask) -> Mask:
        return masks.limit_mask(count, mask) if self.forwards else masks.limit_mask(count, mask[::-1])[::-1]


def count_departed_jobs(snapshot: Snapshot) -> int:
    """Return the number of jobs that have ever entered the history."""
    stored_attempt_count: int = snapshot.records.get(attempts.STORED_ATTEMPTS_RECORD, 1) - 1
    return snapshot.archive.count_appended_rows() - stored_attempt_count


class HistoryCounter:
    """Counts the jobs in the history of `store`, without its stored attempts. It reads a block only once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._count_by_entry: dict[ArchiveEntry, int] = {}

    def count_jobs(self, snapshot: Snapshot) -> int:
        archive = snapshot.archive
        if archive.count_rows() == archive.count_appended_rows():
            return count_departed_jobs(snapshot)
        counts = {
            entry: self._count_by_entry[entry]
            if entry in self._count_by_entry
            else self._count_block_jobs(archive, index)
            for index, entry in enumerate(archive.entries)
        }
        self._count_by_entry = counts
        return sum(counts.values())

    def _count_block_jobs(self, archive: Archive, index: int) -> int:
        with self._store.open_archived_block(archive, index) as block:
            return exclude_stored_attempts(block, block.make_full_mask()).count(1) if block else 0
