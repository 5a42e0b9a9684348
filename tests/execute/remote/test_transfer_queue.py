"""The order in which transfers start."""

from types import SimpleNamespace

import pytest
import trio
import trio.testing

from pyschedd.execute.job_ad import JobAd
from pyschedd.execute.local.starter_options import read_options
from pyschedd.execute.remote.transfer_queue import TransferQueue, TransferTicket
from pyschedd.settings.loader import from_text

LARGE_BYTES = 1 << 30


@pytest.fixture
def transfers(nursery):
    """`await transfers.add(NAME)` requests a transfer, whose user is the first letter of NAME."""
    queue, tickets, events = TransferQueue(), {}, []

    async def add(name, is_output=False, sandbox_bytes=LARGE_BYTES):
        async def send_keepalive():
            events.append((name, "keepalive"))

        tickets[name] = TransferTicket(
            queue,
            name[0],
            f"{name[0]}@domain",
            is_output,
            lambda: events.append((name, "queued")),
            lambda seconds: events.append((name, seconds)),
        )
        nursery.start_soon(tickets[name].acquire, sandbox_bytes, send_keepalive)
        await trio.testing.wait_all_tasks_blocked()

    def configure(text):
        queue.reconfigure(from_text(text))

    def list_active():
        return [name for name, ticket in tickets.items() if not ticket.is_waiting]

    def finish(name):
        tickets.pop(name).release()

    configure("")
    return SimpleNamespace(
        add=add, configure=configure, list_active=list_active, finish=finish, events=events, queue=queue
    )


async def test_the_default_limit_is_100_in_each_direction(transfers):
    for index in range(101):
        await transfers.add(f"in{index}")
        await transfers.add(f"out{index}", is_output=True)
    assert len(transfers.list_active()) == 200
    transfers.configure("MAX_CONCURRENT_DOWNLOADS = 0")
    assert transfers.list_active()[200:] == ["out100"]


async def test_the_user_with_the_fewest_active_transfers_is_next(transfers):
    transfers.configure("MAX_CONCURRENT_UPLOADS = 3")
    for name in ("a1", "a2", "a3", "a4", "a5", "b1", "b2"):
        await transfers.add(name)
    transfers.finish("a1")
    assert transfers.list_active() == ["a2", "a3", "b1"]
    transfers.finish("b1")
    assert transfers.list_active() == ["a2", "a3", "b2"]


async def test_users_with_equal_counts_alternate(transfers):
    transfers.configure("MAX_CONCURRENT_UPLOADS = 1")
    for name in ("x", "a1", "a2", "a3", "b1", "b2", "c1"):
        await transfers.add(name)
    transfers.finish("b1")  # It is cancelled while it waits.
    order = []
    while active_names := transfers.list_active():
        order += active_names
        transfers.finish(order[-1])
    assert order == ["x", "a1", "b2", "c1", "a2", "a3"]


async def test_small_sandboxes_wait_only_for_each_other(transfers):
    transfers.configure("MAX_CONCURRENT_UPLOADS = 1")
    for name, size in (("a1", LARGE_BYTES), ("a2", (100 << 20) + 1), ("a3", 100 << 20), ("a4", 0)):
        await transfers.add(name, sandbox_bytes=size)
    assert transfers.list_active() == ["a1", "a3"]


async def test_a_long_wait_is_reported_and_keeps_the_peer_alive(transfers, autojump_clock):
    transfers.configure("MAX_CONCURRENT_UPLOADS = 1")
    await transfers.add("a")
    await transfers.add("b")
    await trio.sleep(150)
    transfers.finish("a")
    await trio.testing.wait_all_tasks_blocked()
    assert transfers.events == [("a", None), ("b", "queued"), *[("b", "keepalive")] * 2, ("b", 150)]


async def test_a_transfer_older_than_the_max_age_no_longer_counts(transfers, autojump_clock):
    transfers.configure("MAX_CONCURRENT_UPLOADS = 1")
    for name in "abc":
        await transfers.add(name)
    await trio.sleep(7100)
    assert transfers.list_active() == ["a"]
    await trio.sleep(200)
    transfers.finish("a")
    assert transfers.list_active() == ["b"]


@pytest.mark.parametrize(
    ("knob", "is_limited"),
    [
        ("MAX_CONCURRENT_UPLOADS_PER_USER = 2", True),
        ("MAX_CONCURRENT_UPLOADS_PER_USER = 3", False),
        ("MAX_CONCURRENT_UPLOADS_PER_USER = 0", False),
        ("MAX_CONCURRENT_UPLOADS = 14", True),
        ("MAX_CONCURRENT_UPLOADS = 15", False),
        ("MAX_CONCURRENT_UPLOADS = 14\nSCHEDD_ENABLE_PER_USER_MATCH_LIMITS = false", False),
    ],
)
async def test_large_uploads_limit_the_matches_of_their_submitter(transfers, knob, is_limited):
    transfers.configure(f"MAX_CONCURRENT_UPLOADS = 1\n{knob}")
    for name in ("a1", "a2", "b1"):
        await transfers.add(name)
    await transfers.add("a3", sandbox_bytes=1)
    await transfers.add("a4", is_output=True)
    assert bool(transfers.queue.find_match_limit("a@domain")) == is_limited
    assert not transfers.queue.find_match_limit("b@domain")


async def test_the_statistics_count_active_and_waiting_transfers(transfers, autojump_clock):
    transfers.configure("MAX_CONCURRENT_UPLOADS = 1\nMAX_CONCURRENT_DOWNLOADS = 0")
    for name, size in (("a1", LARGE_BYTES), ("a2", LARGE_BYTES), ("b1", 1)):
        await transfers.add(name, sandbox_bytes=size)
    await transfers.add("b2", is_output=True)
    await trio.sleep(30)
    assert transfers.queue.build_schedd_attributes() == {
        "TransferQueueMaxUploading": 1,
        "TransferQueueNumUploading": 2,
        "TransferQueueNumWaitingToUpload": 1,
        "TransferQueueUploadWaitTime": 30,
        "TransferQueueMaxDownloading": 0,
        "TransferQueueNumDownloading": 1,
        "TransferQueueNumWaitingToDownload": 0,
        "TransferQueueDownloadWaitTime": 0,
    }


@pytest.mark.parametrize(
    ("config", "expected_user"),
    [
        ("", "Owner_ann"),
        ("TRANSFER_QUEUE_USER_EXPR = AcctGroup ?: Owner", "physics"),
        ("TRANSFER_QUEUE_USER_EXPR = Missing", ""),
    ],
)
def test_the_user_comes_from_an_expression(config, expected_user):
    (queue := TransferQueue()).reconfigure(settings := from_text(config))
    payload = {"job": {"Owner": "ann", "AcctGroup": "physics"}, "slot": {}, "options": read_options(settings)}
    assert queue.get_user(JobAd(payload, 0)) == expected_user
