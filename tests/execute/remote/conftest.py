import tempfile
from contextlib import ExitStack

import pytest

from harness.real_pool import RELEASE_DIRECTORY, AccessPoint, run_real_pool


@pytest.fixture(scope="session")
def real_pool():
    """`with real_pool("KNOB=VALUE", ...) as pool`"""
    if not RELEASE_DIRECTORY:
        pytest.skip("needs HTCondor: make test-pool")
    return run_real_pool


@pytest.fixture
def join_pool(tmp_path, monkeypatch):
    """`join_pool(pool, "KNOB=VALUE", ...)` starts a pyschedd as that pool's access point."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def start_access_point(pool, *knobs):
            path = stack.enter_context(tempfile.TemporaryDirectory(prefix="pyschedd-"))
            access_point = AccessPoint(path, [*pool.access_point_knobs, *knobs])
            stack.callback(access_point.stop)
            return access_point

        yield start_access_point
