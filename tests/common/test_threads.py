"""Thread calls that the event loop may wait for briefly."""

import threading

import pytest

from pyschedd.common.threads import ThreadCall, run_in_thread


async def test_a_blocked_call_does_not_block_the_event_loop():
    release_event = threading.Event()
    call = ThreadCall(release_event.wait)
    assert not call.wait_briefly()
    release_event.set()
    assert await call.wait_for_result() is True
    assert call.wait_briefly()


async def test_an_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        await run_in_thread(lambda: 1 / 0)
