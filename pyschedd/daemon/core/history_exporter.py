"""Copies the store's history to the text files HISTORY and JOB_EPOCH_HISTORY, in batches, outside the writer.

A record in the store holds a cursor: the offset of the archive's next row, and the file's inode and size.
The cursor is committed after each append, and before one to a file that it does not describe. After a
crash, whatever follows it in the file is therefore the start of the next batch, and is not written again.
"""

import itertools
import logging
import os
from contextlib import closing, suppress
from functools import partial

import trio

from pyschedd.common.errors import RefusedError
from pyschedd.common.threads import run_in_thread
from pyschedd.daemon.core.clock import Clock
from pyschedd.daemon.core.writer import Writer
from pyschedd.eventlog.epoch_files import EpochDirectory, EpochFile
from pyschedd.eventlog.history_file import FilePosition, HistoryFile, HistoryRecord
from pyschedd.eventlog.per_job_history import PerJobDirectory
from pyschedd.queue import attempts
from pyschedd.queue.access import Caller
from pyschedd.queue.evaluation import EvaluatorCache
from pyschedd.queue.history_tail import iter_history_tail
from pyschedd.queue.projection import Projection
from pyschedd.queue.secret_attributes import add_quoting_attributes
from pyschedd.queue.transaction import Transaction
from pyschedd.settings.settings import Settings
from pyschedd_protocol.ad_frame import Frame
from pyschedd_storage import masks
from pyschedd_storage.store import Store

logger = logging.getLogger(__name__)

_NO_FILE = FilePosition(-1, 0)
_MIN_BATCH_ROWS = 4096  # if that many are waiting
_BATCH_INTERVAL_SECONDS = 0.25
_RETRY_INTERVAL_SECONDS = 5
_SHUTDOWN_TIMEOUT_SECONDS = 5
_VIEWER = Caller("", is_super=True)  # It sees everything but secrets.


class HistoryExporter:
    """Exports to each destination independently, so one that cannot be written delays no other."""

    def __init__(self, store: Store, writer: Writer, clock: Clock) -> None:
        self._exporters = [
            _FileExporter(file_type, store, writer, clock)
            for file_type in (HistoryFile, EpochFile, EpochDirectory, PerJobDirectory)
        ]

    def apply_settings(self, settings: Settings) -> None:
        for exporter in self._exporters:
            exporter.apply_settings(settings)

    async def save_state(self) -> None:
        for exporter in self._exporters:
            await exporter.save_state()

    async def serve(self) -> None:
        async with trio.open_nursery() as nursery:
            for exporter in self._exporters:
                nursery.start_soon(exporter.serve)

    async def shut_down(self) -> None:
        async with trio.open_nursery() as nursery:
            for exporter in self._exporters:
                nursery.start_soon(exporter.shut_down)


class _FileExporter:
    def __init__(self, file_type: type[HistoryFile], store: Store, writer: Writer, clock: Clock) -> None:
        self._file_type = file_type
        self._cursor_record = f"{file_type.knob.lower()}_file"
        self._store = store
        self._writer = writer
        self._clock = clock
        self._file: HistoryFile | None = None
        self._hidden_attributes: dict[str, None] = {}
        self._initial_cursor: list[int] = []
        self._pending_event = trio.Event()
        self._export_lock = trio.Lock()
        self._last_error = ""

    def apply_settings(self, settings: Settings) -> None:
        """Start or stop exporting. Jobs that left the queue while the knob was unset are never exported."""
        if not self._file:
            self._initial_cursor = [self._writer.snapshot.archive.count_appended_rows(), *_NO_FILE]
        is_enabled = settings.get_text(self._file_type.knob) not in ("", os.devnull)
        self._file = self._file_type(settings) if is_enabled else None
        has_environment = settings.get_boolean("HISTORY_CONTAINS_JOB_ENVIRONMENT")
        hidden_names = [] if has_environment else add_quoting_attributes(["environment", "env"])
        self._hidden_attributes = dict.fromkeys(hidden_names)
        if self._file and self._notify_commit not in self._writer.commit_listeners:
            self._writer.commit_listeners.append(self._notify_commit)
        self._pending_event.set()

    async def save_state(self) -> None:
        """Create or delete the cursor, so that a crash does not forget when the knob was set."""
        if bool(self._file) != (self._cursor_record in self._writer.snapshot.records):
            with suppress(RefusedError):  # The first batch commits a cursor too.
                async with self._export_lock:
                    cursor = self._writer.snapshot.records.get(self._cursor_record, self._initial_cursor)
                    await self._commit_record(cursor if self._file else None)

    async def serve(self) -> None:
        while True:
            await self._pending_event.wait()
            self._pending_event = trio.Event()
            if not await self._export_pending():
                self._pending_event.set()
                await trio.sleep(_RETRY_INTERVAL_SECONDS)
            elif self._file:
                await trio.sleep(_BATCH_INTERVAL_SECONDS)

    async def shut_down(self) -> None:
        """Export the remaining jobs, within a timeout. The next daemon exports the others."""
        with trio.move_on_after(_SHUTDOWN_TIMEOUT_SECONDS):
            await self._export_pending()
        self._file = None

    def _notify_commit(self, txn: Transaction) -> None:
        if txn.draft.archived:
            self._pending_event.set()

    async def _export_pending(self) -> bool:
        """Export batches until none remains. Return False after an error."""
        try:
            while self._file:
                async with self._export_lock:
                    if not (self._file and await self._export_batch(self._file)):
                        break
        except (OSError, RefusedError) as error:
            if str(error) != self._last_error:
                logger.error("cannot write %s, and will retry: %s", self._file_type.knob, error)
            self._last_error = str(error)
            return False
        self._last_error = ""
        return True

    async def _export_batch(self, file: HistoryFile) -> bool:
        """Append the next jobs to `file`. Return False if there are none."""
        cursor = self._writer.snapshot.records.get(self._cursor_record, self._initial_cursor)
        frames, row_offsets = self._read_batch(cursor[0])
        if row_offsets == cursor[:1]:
            return False
        records: list[HistoryRecord] = []
        for frame in frames:
            records += await run_in_thread(partial(file.format_records, frame))
        position = FilePosition(*cursor[1:])
        if not records:
            await self._commit_record([row_offsets[0], *position])
        while records:
            saved_position = position
            count, position = await run_in_thread(partial(file.recover_records, saved_position, records))
            if not count:
                position = await run_in_thread(partial(file.rotate_if_due, records[0], self._clock.now()))
                if position != saved_position:
                    await self._commit_record([row_offsets[0], *position])
                count, position = await run_in_thread(partial(file.append_records, records))
            del row_offsets[:count], records[:count]
            await self._commit_record([row_offsets[0], *position])
        return True

    def _read_batch(self, row_offset: int) -> tuple[list[Frame], list[int]]:
        """Return jobs from `row_offset` on, and the offset of each, followed by that of the next batch."""
        frames: list[Frame] = []
        row_offsets: list[int] = []
        end_offset = row_offset
        projection = Projection(None, None, self._clock.now(), _VIEWER)
        with closing(iter_history_tail(self._store, self._writer.snapshot.archive, row_offset)) as tail:
            for block_offset, block, mask in tail:
                if block_offset > end_offset and not self._last_error:
                    logger.error(
                        "%s lacks records, which the store's history dropped first", self._file_type.knob
                    )
                if self._file_type.has_attempts:
                    new_rows = masks.from_range(max(0, row_offset - block_offset), block.size, block.size)
                    mask = masks.intersect_masks(new_rows, attempts.get_attempt_mask(block))
                    block = attempts.build_epoch_block(block, EvaluatorCache(self._clock.now()))
                if 1 in mask:
                    frames.append(projection.build_frame(block.with_changes(self._hidden_attributes), mask))
                    row_offsets += itertools.compress(itertools.count(block_offset), mask)
                if (end_offset := block_offset + block.size) - row_offset >= _MIN_BATCH_ROWS:
                    break
        return frames, [*row_offsets, end_offset]

    async def _commit_record(self, cursor: list[int] | None) -> None:
        await self._writer.run_transaction(
            lambda txn: txn.draft.records.update({self._cursor_record: cursor})
        )
