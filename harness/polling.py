"""Polling for a condition in another process."""

import time


def wait_until(predicate, timeout=30):
    """Call `predicate` until its result is true, and return that result. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} seconds"
        time.sleep(0.05)
    return result
