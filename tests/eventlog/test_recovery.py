import random

import pytest

from pyschedd.eventlog import recovery
from pyschedd.eventlog.events import Event
from pyschedd.eventlog.reader import LogReader

FOREIGN_EVENT = b"008 (001.000.000) 2024-03-05 11:00:00 from another program\n...\n"


@pytest.fixture
def make_lifecycle(make_entry):
    """Return a factory of one job's entries, all within one second, so that the two holds have the same
    text.
    """

    def build_entries(**attributes):
        return [
            make_entry(Event.SUBMIT, ProcId=[0, 1], **attributes),
            make_entry(Event.HELD, **attributes),
            make_entry(Event.RELEASED, **attributes),
            make_entry(Event.HELD, **attributes),
            make_entry(Event.ABORTED, **attributes),
        ]

    return build_entries


async def send_and_read(relay, entries, log):
    await relay.send_entries(entries).wait()
    return log.read_bytes()


async def recover_and_read(relay, entries, log, initial_content):
    log.write_bytes(initial_content)
    await relay.recover_entries(entries).wait()
    return log.read_bytes()


@pytest.mark.parametrize("log_format", [0, 1, 2])
async def test_a_log_truncated_at_any_byte_is_completed(start_relay, make_lifecycle, log, log_format):
    relay, entries = start_relay(), make_lifecycle(UserLogUseXML=log_format)
    log.write_bytes(FOREIGN_EVENT)
    full_log = await send_and_read(relay, entries, log)
    for length in range(len(FOREIGN_EVENT), len(full_log) + 1):
        assert await recover_and_read(relay, entries, log, full_log[:length]) == full_log, length


@pytest.mark.parametrize("log_format", [0, 1, 2])
async def test_holes_from_a_power_cut_are_repaired(start_relay, make_lifecycle, log, monkeypatch, log_format):
    monkeypatch.setattr(recovery, "_READ_SIZE", 700)
    relay, entries, rng = start_relay(), make_lifecycle(UserLogUseXML=log_format), random.Random(1)
    log.write_bytes(FOREIGN_EVENT)
    full_log = await send_and_read(relay, entries, log)
    for _ in range(150):
        offsets = sorted(rng.sample(range(len(FOREIGN_EVENT), len(full_log) + 1), 4))
        content = bytearray(full_log[: rng.choice([offsets[-1], len(full_log)])])
        for start, end in (offsets[:2], offsets[2:]):
            content[start:end] = bytes(end - start)
        assert await recover_and_read(relay, entries, log, content) == full_log, offsets


async def test_a_hole_before_a_foreign_event_stays_and_is_skipped_by_readers(
    start_relay, make_lifecycle, log
):
    relay, entries = start_relay(), make_lifecycle()
    our_events, initial_content = await send_and_read(relay, entries, log), bytes(90) + FOREIGN_EVENT
    repaired_log = await recover_and_read(relay, entries, log, initial_content)
    assert repaired_log == initial_content + our_events
    assert [event.number for event in LogReader("log").feed(repaired_log)] == [8, 0, 0, 12, 13, 12, 9]


@pytest.mark.parametrize("block", range(150, 160))
async def test_our_events_are_found_before_foreign_events(
    start_relay, make_lifecycle, log, monkeypatch, block
):
    monkeypatch.setattr(recovery, "_READ_SIZE", block)
    relay, entries = start_relay(), make_lifecycle()
    events = [text + b"...\n" for text in (await send_and_read(relay, entries, log)).split(b"...\n")[:-1]]
    for count in range(len(events) + 1):
        initial_content = b"\n" + b"".join(event + FOREIGN_EVENT * 9 for event in events[:count])
        assert await recover_and_read(relay, entries, log, initial_content) == initial_content + b"".join(
            events[count:]
        )


async def test_events_deleted_from_the_start_are_not_rewritten(start_relay, make_lifecycle, log):
    relay, entries = start_relay(), make_lifecycle()
    full_log = await send_and_read(relay, entries, log)
    release, abort = full_log.index(b"013 ("), full_log.index(b"009 (")
    assert await recover_and_read(relay, entries, log, full_log[release:abort]) == full_log[release:]


async def test_a_partial_foreign_event_is_terminated_before_ours(start_relay, make_lifecycle, log):
    relay, entries = start_relay(), make_lifecycle()
    full_log = await send_and_read(relay, entries, log)
    repaired_log = await recover_and_read(relay, entries, log, FOREIGN_EVENT[:-9])
    assert repaired_log == FOREIGN_EVENT[:-9] + b"\n...\n" + full_log
    assert await recover_and_read(relay, entries, log, repaired_log) == repaired_log


async def test_a_missing_log_is_recovered_before_new_events(start_relay, make_lifecycle, make_entry, log):
    relay, entries = start_relay(), [*make_lifecycle(), make_entry(Event.HELD)]
    full_log = await send_and_read(relay, entries, log)
    log.unlink()
    relay = start_relay()
    relay.recover_entries(entries[:-1])
    assert await send_and_read(relay, entries[-1:], log) == full_log
    assert await relay.drain_deliveries() == [1, 2, 3, 4, 5, 6]
