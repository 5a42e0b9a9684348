"""Determines how much of an interrupted append is already in a log.

Events are appended in order, so the last of ours in the log shows where to resume. Earlier events are not
written again, even if the user has since deleted them.

After a power cut, a file system may show unsynced bytes as NULs, even before later bytes that it has stored.
"""

import os
import re
from array import array
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from pyschedd.eventlog.format_options import EVENT_TERMINATORS, JSON, TEXT, XML

_ENDING = re.compile(b"|".join(map(re.escape, EVENT_TERMINATORS.values())))
_START_PATTERNS = {TEXT: re.compile(rb"\d{3} \("), XML: re.compile(rb"<c>"), JSON: re.compile(rb"\{")}
_READ_SIZE = 4 << 20


class Progress(NamedTuple):
    written_length: int  # of the expected events that need no writing
    partial_event: bytes  # at the end of the log
    hole_offset: int | None  # The log must first be truncated here, if it has a hole.


def find_progress(descriptor: int, start_offset: int, expected_chunks: Iterable[bytes]) -> Progress:
    """Compare the log with `expected_chunks`. It is read backwards, no further than `start_offset`."""
    hashes, ends = _index_events(expected_chunks)
    last_indexes = {event_hash: position for position, event_hash in enumerate(hashes)}
    repeated = {
        event_hash for position, event_hash in enumerate(hashes) if last_indexes[event_hash] != position
    }

    size = os.fstat(descriptor).st_size
    hole_offset = _find_hole(_read_events_backwards(descriptor, start_offset, size), last_indexes)
    end_offset = size if hole_offset is None else hole_offset
    pieces = (piece.lstrip() for _, piece in _read_events_backwards(descriptor, start_offset, end_offset))
    partial_event = next(pieces)
    logged_hashes = []
    for event_hash in filter(last_indexes.__contains__, map(hash, pieces)):
        logged_hashes.append(event_hash)
        if event_hash not in repeated:
            break

    written_count = 0
    for event_hash in reversed(logged_hashes):
        if last_indexes[event_hash] >= written_count:
            written_count = hashes.index(event_hash, written_count) + 1
    return Progress(ends[written_count], partial_event, hole_offset)


def _find_hole(pieces: Iterable[tuple[int, bytes]], expected_hashes: Container[int]) -> int | None:
    """Return the offset of the first NUL that no unexpected event follows, so that truncation loses none."""
    hole_offset = None
    for index, (offset, piece) in enumerate(pieces):
        before_hole, separator, _ = piece.partition(b"\0")
        event = piece.rpartition(b"\0")[2].lstrip()
        is_fragment = separator and not any(pattern.match(event) for pattern in _START_PATTERNS.values())
        if index and not is_fragment and hash(event) not in expected_hashes:
            break
        if separator:
            hole_offset = offset + len(before_hole)
    return hole_offset


def build_continuation(partial_event: bytes, events: bytes) -> bytes:
    """Return the bytes to append for `events`: complete `partial_event` if it is ours, or else
    terminate it.
    """
    if events.startswith(partial_event):
        return events[len(partial_event) :]
    for log_format, beginning in _START_PATTERNS.items():
        if beginning.match(partial_event):
            return EVENT_TERMINATORS[log_format][partial_event.endswith(b"\n") :] + events
    return events


def _index_events(chunks: Iterable[bytes]) -> tuple[list[int], array[int]]:
    """Return a hash of each event, since a million may need recovery, and the offsets between them."""
    hashes, ends = [], array("q", [0])
    for chunk in chunks:
        base, start = ends[-1], 0
        for ending in _ENDING.finditer(chunk):
            hashes.append(hash(chunk[start : ending.start()]))
            start = ending.end()
            ends.append(base + start)
    return hashes, ends


def _read_events_backwards(descriptor: int, start_offset: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Yield the bytes after the last event, and then each event without its terminator, last first.

    Each comes with its offset.
    """
    partial = b""
    while end > start_offset:
        start = max(start_offset, end - _READ_SIZE)
        data = os.pread(descriptor, end - start, start) + partial[:_READ_SIZE]
        piece_end = len(data)
        for ending in reversed(list(_ENDING.finditer(data))):
            yield start + ending.end(), data[ending.end() : piece_end]
            piece_end = ending.start()
        partial, end = data[:piece_end], start
    yield start_offset, partial
