import errno
import os
import threading

import pytest
import trio

from pyschedd.daemon.core.outbox import write_queue
from pyschedd.daemon.core.outbox.delivery_tracker import DUPLICATE_WINDOW, DeliveryTracker
from pyschedd.eventlog import logfile
from pyschedd.eventlog.events import Event
from pyschedd.eventlog.reader import LogReader


def read_events(path):
    return [(event.number, event.job[1]) for event in LogReader("log").feed(path.read_bytes())]


@pytest.fixture
def unblock_open(monkeypatch):
    """Opening a file whose name starts with "hung" blocks until the event is set."""
    released = threading.Event()
    real_open = logfile.open_file

    def open_file(path, *arguments):
        if os.path.basename(path).startswith("hung"):
            released.wait()
        return real_open(path, *arguments)

    monkeypatch.setattr(logfile, "open_file", open_file)
    yield released
    released.set()


async def test_events_are_logged_in_order_when_the_future_completes(start_relay, make_entry, log):
    relay = start_relay()
    log.write_bytes(b"008 (001.000.000) 2024-03-05 11:00:00 from another program\n...\n")
    batches = [list(range(first, first + 1000)) for first in range(0, 5000, 1000)]
    relay.send_entries(make_entry(Event.SUBMIT, ProcId=procs) for procs in batches)
    await relay.send_entries([make_entry(Event.ABORTED, ProcId=[3, 1])]).wait()
    assert read_events(log) == [(8, 0), *((0, proc) for proc in range(5000)), (9, 3), (9, 1)]
    assert await relay.flush_and_collect() == [1, 2, 3, 4, 5, 6]
    assert await relay.flush_and_collect() == []


async def test_each_job_goes_to_its_own_logs(start_relay, make_entry, tmp_path):
    relay = start_relay()
    jobs = {
        "ProcId": [0, 1, 2, 3, 4],
        "UserLog": ["a.log", "/dev/null", str(tmp_path / "a.log"), None, "b.log"],
        "UserLogUseXML": [None, None, None, None, True],
        "DAGManNodesLog": [None, None, None, "nodes.log", "nodes.log"],
        "DAGManNodesMask": "0,9",
    }
    await relay.send_entries([make_entry(Event.SUBMIT, **jobs), make_entry(Event.HELD, **jobs)]).wait()
    assert read_events(tmp_path / "a.log") == [(0, 0), (0, 2), (12, 0), (12, 2)]
    assert read_events(tmp_path / "b.log") == [(0, 4), (12, 4)]
    assert read_events(tmp_path / "nodes.log") == [(0, 3), (0, 4)]
    assert {path.name: path.read_text()[0] for path in tmp_path.iterdir()} == {
        "a.log": "0",
        "b.log": "<",
        "nodes.log": "0",
    }
    assert await relay.drain_deliveries() == [1, 2]


async def test_the_default_format_is_a_knob(start_relay, make_entry, log):
    await start_relay("DEFAULT_USERLOG_FORMAT_OPTIONS = json").send_entries([make_entry(Event.SUBMIT)]).wait()
    assert log.read_text().startswith('{\n  "Proc": 0,')


async def test_many_logs(start_relay, make_entry, tmp_path):
    relay = start_relay()
    await relay.send_entries(
        [make_entry(Event.SUBMIT, ProcId=list(range(100)), UserLog=list(map(str, range(100))))]
    ).wait()
    assert all(read_events(tmp_path / str(proc)) == [(0, proc)] for proc in range(100))
    assert await relay.flush_and_collect() == [1]


async def test_an_entry_stays_until_its_log_is_flushed(start_relay, make_entry, monkeypatch):
    def raise_io_error(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    relay = start_relay()
    await relay.send_entries([make_entry(Event.SUBMIT)]).wait()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_io_error)
        assert await relay.flush_and_collect() == []
    assert await relay.flush_and_collect() == [1]


async def test_flushing_does_not_recreate_a_deleted_log(start_relay, make_entry, log):
    relay = start_relay()
    await relay.send_entries([make_entry(Event.SUBMIT)]).wait()
    log.unlink()
    assert await relay.flush_and_collect() == [1]
    assert not log.exists()


@pytest.mark.parametrize("name", ["a\0b", "x" * 300], ids=["nul", "long"])
async def test_a_log_with_an_invalid_path_is_dropped_with_a_warning(start_relay, make_entry, caplog, name):
    relay = start_relay()
    await relay.send_entries([make_entry(Event.SUBMIT, UserLog=name)]).wait()
    assert await relay.flush_and_collect() == [1]
    assert "Dropped the events" in caplog.text


async def test_events_wait_for_a_missing_directory(start_relay, make_entry, tmp_path, poll_until):
    relay, log = start_relay(), tmp_path / "project/job.log"
    await relay.send_entries(
        [make_entry(event, UserLog=str(log)) for event in (Event.SUBMIT, Event.ABORTED)]
    ).wait()
    assert await relay.flush_and_collect() == []
    assert relay.retry_logs(None, ["job.log"]) == {str(log): "No such file or directory"}
    assert relay.retry_logs("another-user", ["job.log"]) == {}
    log.parent.mkdir()
    await poll_until(lambda: not relay.retry_logs(None, ["job.log"]))
    assert read_events(log) == [(0, 0), (9, 0)]
    assert await relay.flush_and_collect() == [1, 2]


@pytest.mark.parametrize(
    ("is_deleted", "expected_events"), [(False, [(0, 0), (9, 0), (0, 1)]), (True, [(0, 1)])]
)
async def test_a_new_log_gets_no_events_of_a_deleted_one(
    start_relay, make_entry, tmp_path, mock_clock, is_deleted, expected_events
):
    relay, log = start_relay(), tmp_path / "project/job.log"
    log.parent.mkdir()
    await relay.send_entries([make_entry(Event.SUBMIT, UserLog=str(log))]).wait()
    moved_directory = log.parent.rename(tmp_path / "moved")
    await relay.send_entries([make_entry(Event.ABORTED, UserLog=str(log))]).wait()
    if is_deleted:
        log.parent.mkdir()
    else:
        moved_directory.rename(log.parent)
    await relay.send_entries([make_entry(Event.SUBMIT, ProcId=1, UserLog=str(log))]).wait()
    assert read_events(log) == expected_events
    assert await relay.flush_and_collect() == [1, 2, 3]


async def test_an_unread_fifo_delays_only_its_own_entries(
    start_relay, make_entry, log, mock_clock, poll_until
):
    relay = start_relay()
    os.mkfifo(log)
    await relay.send_entries(
        [make_entry(Event.SUBMIT, ProcId=list(range(2000))), make_entry(Event.SUBMIT, UserLog="fine")]
    ).wait()
    assert await relay.flush_and_collect() == [2]

    reader, received = LogReader("fifo"), []
    with open(os.open(log, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as fifo:  # noqa: ASYNC230
        await poll_until(
            lambda: received.extend(reader.feed(fifo.read() or b"")) or len(received) == 2000, mock_clock
        )
    assert [event.job[1] for event in received] == list(range(2000))
    await poll_until(lambda: not relay.retry_logs(None, ["job.log"]))  # The write has returned.
    assert await relay.drain_deliveries() == [1]


@pytest.mark.parametrize("emptied", [False, True])
async def test_a_full_disk_is_retried_and_the_torn_event_finished(
    start_relay, make_entry, log, mock_clock, monkeypatch, emptied, poll_until
):
    relay = start_relay()
    await relay.send_entries([make_entry(Event.HELD), make_entry(Event.RELEASED)]).wait()
    limit, real_write = log.stat().st_size + 20, os.write

    def write_until_full(descriptor, data):
        if (free_bytes := limit - os.fstat(descriptor).st_size) <= 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_write(descriptor, data[:free_bytes])

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write_until_full)
        await relay.send_entries([make_entry(Event.HELD)]).wait()
        await relay.send_entries([make_entry(Event.ABORTED)]).wait()
        assert log.stat().st_size == limit
    if emptied:
        log.write_bytes(b"")
    await poll_until(lambda: log.read_bytes().endswith(b"aborted.\n...\n"), mock_clock)
    assert [number for number, _ in read_events(log)] == ([12, 9] if emptied else [12, 13, 12, 9])
    await poll_until(lambda: not relay.retry_logs(None, ["job.log"]))  # The write has returned.
    assert await relay.drain_deliveries() == [1, 2, 3, 4]


async def test_a_blocked_log_does_not_delay_other_logs(
    start_relay, make_entry, log, tmp_path, unblock_open, mock_clock, poll_until
):
    timeout = 20_000  # more than `poll_until` advances the clock
    relay = start_relay(f"PYSCHEDD_LOG_PATIENCE = {timeout}")
    first = relay.send_entries([make_entry(Event.SUBMIT, UserLog="hung")])
    await poll_until(relay.send_entries([make_entry(Event.SUBMIT)])._done.is_set, mock_clock)
    assert read_events(log) == [(0, 0)]
    assert not first._done.is_set()

    await poll_until(lambda: mock_clock.jump(timeout) or first._done.is_set())
    await relay.send_entries([make_entry(Event.ABORTED, UserLog="hung")]).wait()
    assert await relay.flush_and_collect() == [2]

    unblock_open.set()
    await poll_until(lambda: (tmp_path / "hung").exists() and len(read_events(tmp_path / "hung")) == 2)
    assert read_events(tmp_path / "hung") == [(0, 0), (9, 0)]


async def test_a_blocked_file_system_uses_a_bounded_number_of_threads(
    start_relay, make_entry, tmp_path, unblock_open, mock_clock, poll_until
):
    relay = start_relay()
    threads = threading.active_count()
    names = [f"hung{proc}" for proc in range(50)]
    await poll_until(
        relay.send_entries([make_entry(Event.SUBMIT, ProcId=list(range(50)), UserLog=names)])._done.is_set,
        mock_clock,
    )
    await relay.send_entries([make_entry(Event.SUBMIT, UserLog="hung-later")]).wait()
    assert threading.active_count() <= threads + write_queue.MAX_THREADS + 2
    await relay.send_entries([make_entry(Event.SUBMIT, UserLog="/dev/zero")]).wait()
    unblock_open.set()
    await poll_until(lambda: len(os.listdir(tmp_path)) == 51)


async def test_a_blocked_flush_is_awaited_once(start_relay, make_entry, monkeypatch, mock_clock):
    relay, released = start_relay(), threading.Event()
    await relay.send_entries([make_entry(Event.SUBMIT)]).wait()
    monkeypatch.setattr(os, "fsync", lambda descriptor: released.wait())
    mock_clock.autojump_threshold = 0.01
    try:
        assert await relay.flush_and_collect() == []
        timeout_time = trio.current_time()
        assert await relay.flush_and_collect() == []
        assert trio.current_time() == timeout_time
    finally:
        released.set()


@pytest.mark.parametrize("event", [Event.SUBMIT, Event.HELD])
async def test_entries_past_the_backlog_limit_are_reloaded_from_the_outbox(
    start_relay, make_entry, outbox, tmp_path, monkeypatch, mock_clock, poll_until, event
):
    monkeypatch.setattr(write_queue, "MAX_BACKLOG", 100)
    relay, logs = start_relay(), [tmp_path / name / "job.log" for name in ("first", "second")]
    paths = {"UserLog": str(logs[0]), "DAGManNodesLog": str(logs[1])}
    for proc in range(450):
        await relay.send_entries(
            [make_entry(event, ProcId=proc, **paths), make_entry(Event.SUBMIT, UserLog="fine")]
        ).wait()
    assert sum(write_queue._backlog for write_queue in relay._write_queues.values()) < 200
    assert len(read_events(tmp_path / "fine")) == 450

    for log, expected_numbers in zip(logs, (range(2, 901, 2), range(1, 901, 2)), strict=True):
        log.parent.mkdir()
        await poll_until(lambda log=log: str(log) not in relay.retry_logs(None, ["job.log"]))
        assert read_events(log) == [(event, proc) for proc in range(450)]
        mock_clock.jump(DUPLICATE_WINDOW)
        freed_numbers = await relay.flush_and_collect()
        assert freed_numbers == list(expected_numbers)
        for number in freed_numbers:
            del outbox[number]


async def test_a_log_that_fails_for_a_week_is_dropped(
    start_relay, make_entry, log, mock_clock, caplog, poll_until
):
    relay = start_relay()
    os.mkfifo(log)
    await relay.send_entries([make_entry(Event.SUBMIT)]).wait()
    mock_clock.jump(write_queue.MAX_RETRY_DURATION)
    await poll_until(lambda: "Dropped" in caplog.text)
    assert await relay.flush_and_collect() == [1]


def test_potentially_identical_entries_are_deleted_together(make_entry):
    tracker = DeliveryTracker()
    logs = [["a"], ["a", "b"], ["b"], ["c"]]
    first, second, stuck, unrelated = (
        tracker.register_entry(make_entry(Event.HELD), 1, names, now=0) for names in logs
    )
    for pending_entry in (first, second, unrelated):
        tracker.complete_delivery(pending_entry)
    assert tracker.collect_deletable(now=0.5) == []  # Another entry of this second may still arrive.
    assert tracker.collect_deletable(now=DUPLICATE_WINDOW) == [4]
    tracker.complete_delivery(stuck)
    assert tracker.collect_deletable(now=DUPLICATE_WINDOW) == [1, 2, 3]


@pytest.mark.parametrize(
    ("rotations", "expected"),
    [
        (0, {"pool": [0, 1, 2, 3]}),
        (1, {"pool": [3], "pool.old": [2]}),
        (2, {"pool": [3], "pool.1": [2], "pool.2": [1]}),
    ],
)
async def test_the_global_log_is_rotated(start_relay, make_entry, tmp_path, rotations, expected):
    knobs = f"EVENT_LOG = {tmp_path}/pool\nEVENT_LOG_MAX_SIZE = 10\nEVENT_LOG_MAX_ROTATIONS = {rotations}"
    relay = start_relay(knobs)
    for proc in range(4):
        await relay.send_entries([make_entry(Event.ABORTED, ProcId=proc, UserLog=None)]).wait()
    assert {path.name: [proc for _, proc in read_events(path)] for path in tmp_path.iterdir()} == expected
    assert await relay.flush_and_collect() == [1, 2, 3, 4]
