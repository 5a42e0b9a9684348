"""The writer on a real store and outbox relay, with a disk or a log that blocks."""

import getpass
import math
import os
import re
import threading
from contextlib import closing, suppress
from functools import partial

import pytest
import trio
import trio.testing

from harness.polling import wait_until
from pyschedd.common import threads
from pyschedd.daemon.core import writer as writer_module
from pyschedd.daemon.core.clock import Clock
from pyschedd.daemon.core.commit import WriteRequest
from pyschedd.daemon.core.outbox.outbox_relay import OutboxRelay
from pyschedd.daemon.core.writer import Writer
from pyschedd.eventlog import logfile
from pyschedd.queue.schema import TABLES, encode_job_key
from pyschedd.settings.loader import from_text
from pyschedd_storage.block import Block
from pyschedd_storage.store import Store


@pytest.fixture
def store(tmp_path):
    with closing(Store(str(tmp_path / "store"), TABLES)) as store:
        yield store


@pytest.fixture(params=[0, 0.3], ids=["never_blocking", "blocking"])
async def writer(request, store, nursery, monkeypatch):
    """A writer that takes the same path however loaded the machine is."""
    monkeypatch.setattr(threads, "_MAX_BLOCKING_SECONDS", request.param)
    monkeypatch.setattr(writer_module, "_SLOW_COMMIT_SECONDS", math.inf)
    monkeypatch.setattr(writer_module, "_LOG_SYNC_INTERVAL_SECONDS", math.inf)  # Each sync adds a commit.
    relay = OutboxRelay(from_text(""))
    writer = Writer(store, relay, Clock())
    await nursery.start(relay.serve)
    await nursery.start(writer.serve)
    return writer


def build_submission(cluster, log):
    attributes = {"ClusterId": cluster, "ProcId": 0, "Owner": getpass.getuser(), "UserLog": str(log)}
    block = Block.from_attributes([encode_job_key(cluster, 0)], attributes)
    return lambda txn: txn.add_jobs(block)


async def submit_job(writer, cluster, log):
    await writer.run_transaction(build_submission(cluster, log))
    assert f"000 ({cluster:03}.000.000)" in log.read_text()


def block_next_call(monkeypatch, module, function_name):
    """Return an event that is set when the function is called, and one that lets that call continue."""
    function, call_event, release_event = getattr(module, function_name), threading.Event(), threading.Event()

    def call_when_released(*arguments):
        if not call_event.is_set():
            call_event.set()
            release_event.wait(30)
        return function(*arguments)

    monkeypatch.setattr(module, function_name, call_when_released)
    return call_event, release_event


async def test_concurrent_requests_share_a_commit(writer, tmp_path):
    async with trio.open_nursery() as requests:
        for cluster in range(1, 6):
            requests.start_soon(submit_job, writer, cluster, tmp_path / "log")
    assert (writer.jobs.count_rows(), writer.commit_stats.commit_count) == (5, 1)


async def test_a_blocked_sync_delays_the_reply_but_no_reader(writer, tmp_path, monkeypatch):
    await submit_job(writer, 1, tmp_path / "log")
    call_event, release_event = block_next_call(monkeypatch, os, "fdatasync")
    async with trio.open_nursery() as requests:
        requests.start_soon(submit_job, writer, 2, tmp_path / "log")
        assert await trio.to_thread.run_sync(partial(call_event.wait, 30))
        assert (writer.jobs.count_rows(), len(requests.child_tasks)) == (1, 1)
        release_event.set()
    assert writer.jobs.count_rows() == 2


async def test_a_blocked_log_delays_only_its_own_reply(writer, tmp_path, monkeypatch):
    call_event, release_event = block_next_call(monkeypatch, logfile, "open_file")
    async with trio.open_nursery() as requests:
        requests.start_soon(submit_job, writer, 1, tmp_path / "blocked.log")
        assert await trio.to_thread.run_sync(partial(call_event.wait, 30))
        await submit_job(writer, 2, tmp_path / "other.log")
        assert not (tmp_path / "blocked.log").exists()
        release_event.set()


async def test_requests_that_follow_a_direct_commit_share_the_next(writer, tmp_path):
    await submit_job(writer, 1, tmp_path / "log")
    async with trio.open_nursery() as requests:
        for cluster in range(2, 8):
            requests.start_soon(submit_job, writer, cluster, tmp_path / "log")
    assert writer.jobs.count_rows() == 7
    assert writer.commit_stats.commit_count <= 3


async def test_a_failing_commit_listener_stops_the_writer(store):
    writer = Writer(store, OutboxRelay(from_text("")), Clock())
    with pytest.RaisesGroup(ZeroDivisionError, flatten_subgroups=True):
        async with trio.open_nursery() as nursery:
            await nursery.start(writer.serve)
            await writer.run_transaction(lambda txn: None)
            writer.commit_listeners.append(lambda txn: 1 / 0)
            with suppress(ZeroDivisionError):
                await writer.run_transaction(lambda txn: None)


async def test_events_keep_their_order_behind_a_blocked_write(writer, tmp_path, monkeypatch):
    await submit_job(writer, 1, log := tmp_path / "log")
    commit_event = trio.Event()
    call_event, release_event = block_next_call(monkeypatch, logfile, "open_file")
    async with trio.open_nursery() as requests:
        requests.start_soon(submit_job, writer, 2, log)
        assert await trio.to_thread.run_sync(partial(call_event.wait, 30))
        writer.commit_listeners.append(lambda txn: txn.jobs.count_rows() == 3 and commit_event.set())
        requests.start_soon(submit_job, writer, 3, log)
        await commit_event.wait()
        release_event.set()
    assert read_logged_clusters(log) == [1, 2, 3]
    await writer.drain_outbox()
    assert writer.outbox_size == 0


async def test_a_failed_write_is_retried(writer, tmp_path):
    log = tmp_path / "missing" / "log"
    attributes = {"ClusterId": 1, "ProcId": 0, "Owner": getpass.getuser(), "UserLog": str(log)}
    await writer.run_transaction(lambda txn: txn.add_jobs(Block.from_attributes([1 << 32], attributes)))
    log.parent.mkdir()
    await submit_job(writer, 2, tmp_path / "other.log")
    await trio.to_thread.run_sync(wait_until, lambda: log.exists() and log.read_text())
    assert log.read_text().count("000 (001.000.000)") == 1


class SubmittingClient:
    """The source of a burst. It checks at each reply that the job is visible and logged."""

    def __init__(self, writer, clusters, log):
        self.writer, self.clusters, self.log = writer, iter(clusters), log
        self.answered_clusters = []

    def receive_request(self):
        self.cluster = next(self.clusters, None)
        return self.cluster and WriteRequest(build_submission(self.cluster, self.log))

    def send_reply(self, request):
        request.get_result()
        assert self.writer.jobs.find_row(encode_job_key(self.cluster, 0))
        assert f"000 ({self.cluster:03}.000.000)" in self.log.read_text()
        self.answered_clusters.append(self.cluster)

    async def run_bursts(self):
        self.cluster = 0
        while self.cluster is not None:
            await trio.lowlevel.checkpoint()
            if request := await self.writer.run_burst(self):
                self.send_reply(request)


def read_logged_clusters(log):
    return [int(cluster) for cluster in re.findall(r"^000 \((\d+)", log.read_text(), re.MULTILINE)]


async def test_bursts_interleave_with_other_requests(writer, tmp_path):
    log, job_counts = tmp_path / "log", []
    writer.commit_listeners.append(lambda txn: txn.entries and job_counts.append(txn.jobs.count_rows()))
    client = SubmittingClient(writer, range(1, 61), log)
    async with trio.open_nursery() as requests:
        requests.start_soon(client.run_bursts)
        while len(client.answered_clusters) < 60:
            await writer.run_transaction(lambda txn: None)
            await trio.sleep(0.001)
    assert client.answered_clusters == read_logged_clusters(log) == job_counts == list(range(1, 61))
    await writer.drain_outbox()
    assert writer.outbox_size == 0


async def test_a_blocked_sync_in_a_burst_delays_no_reader(writer, tmp_path, monkeypatch):
    await submit_job(writer, 1, log := tmp_path / "log")
    call_event, release_event = block_next_call(monkeypatch, os, "fdatasync")
    client = SubmittingClient(writer, [2, 3], log)
    async with trio.open_nursery() as requests:
        requests.start_soon(client.run_bursts)
        assert await trio.to_thread.run_sync(partial(call_event.wait, 30))
        requests.start_soon(submit_job, writer, 4, log)
        await trio.testing.wait_all_tasks_blocked()
        assert (writer.jobs.count_rows(), client.answered_clusters) == (1, [])
        release_event.set()
    assert read_logged_clusters(log) == [1, 2, 4, 3]


async def test_a_blocked_log_in_a_burst_delays_only_its_own_reply(writer, tmp_path, monkeypatch):
    call_event, release_event = block_next_call(monkeypatch, logfile, "open_file")
    client = SubmittingClient(writer, [1, 2], tmp_path / "blocked.log")
    async with trio.open_nursery() as requests:
        requests.start_soon(client.run_bursts)
        assert await trio.to_thread.run_sync(partial(call_event.wait, 30))
        await submit_job(writer, 3, tmp_path / "other.log")
        assert not client.answered_clusters
        release_event.set()
    assert client.answered_clusters == read_logged_clusters(client.log) == [1, 2]
