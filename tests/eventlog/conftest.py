import getpass
import itertools
import time

import pytest
import trio

from pyschedd.daemon.core.outbox.outbox_relay import OutboxRelay
from pyschedd.eventlog.events import Entry
from pyschedd.settings.loader import from_text
from pyschedd_protocol.ad_frame import Frame

NOON = 1709640000.25  # 2024-03-05 12:00:00 UTC


@pytest.fixture
def log(tmp_path):
    return tmp_path / "job.log"


@pytest.fixture
def outbox():
    """The entries that `make_entry` has created, by number."""
    return {}


@pytest.fixture
def make_entry(tmp_path, outbox):
    """Return a factory of entries for job.log. A list is a column; metadata omits its #: host="<a:1>"."""
    numbers = itertools.count(1)
    defaults = {
        "ClusterId": 7,
        "ProcId": 0,
        "Owner": getpass.getuser(),
        "Iwd": str(tmp_path),
        "UserLog": "job.log",
    }

    def build_entry(event, time=NOON, **attributes):
        cells = defaults | {"#" * name.islower() + name: cell for name, cell in attributes.items()}
        columns = {name: cell for name, cell in cells.items() if isinstance(cell, list)}
        common = {name: cell for name, cell in cells.items() if name not in columns}
        size = max(map(len, columns.values()), default=1)
        number = next(numbers)
        outbox[number] = Entry(number, event, time, Frame(size, common, columns))
        return outbox[number]

    return build_entry


@pytest.fixture
def start_relay(nursery, outbox):
    """Return a function that starts an outbox relay with UTC times and, by default, no mail program."""

    def read_outbox(first_number, max_count):
        return [entry for number, entry in outbox.items() if number >= first_number][:max_count]

    def build_relay(configuration="", mail_progress=None):
        relay = OutboxRelay(
            from_text(f"DEFAULT_USERLOG_FORMAT_OPTIONS = UTC\nSENDMAIL =\nMAIL =\n{configuration}")
        )
        relay.attach_outbox(read_outbox, mail_progress)
        nursery.start_soon(relay.serve)
        return relay

    return build_relay


@pytest.fixture
def poll_until():
    """Return a function that polls a condition, giving threads and processes real time between
    clock jumps.
    """

    async def poll_condition(condition, clock=None):
        for _ in range(10_000):
            if condition():
                return
            await trio.to_thread.run_sync(time.sleep, 0.002)
            if clock:
                clock.jump(1)
        raise AssertionError("the condition never became true")

    return poll_condition
