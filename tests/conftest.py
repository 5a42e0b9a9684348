"""Fixtures for all tests: a real daemon in its own directory."""

import os
import subprocess
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from pyschedd import Client
from pyschedd.common.daemon_launcher import run_private_pool

pytest.register_assert_rewrite("tests.conformance.case_runner")

# Both checks measure wall time, and so fail on a loaded machine.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    """Tear down all fixtures after `item` if `nextitem` precedes it, as `--dist worksteal` may arrange.

    A module's shared pool then never has the jobs of a later test.
    """
    items = item.session.items
    if nextitem and items.index(nextitem) < items.index(item):
        return item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
    return None


class LivePool:
    def __init__(self, pool_directory, work_directory):
        self.directory = pool_directory
        self.work_directory = work_directory
        self.environ = os.environ | pool_directory.build_environment(os.environ)
        self.client = Client(pool_directory.path)

    def run_shell(self, script, check=True):
        """Run `script` with bash in the work directory, with the pool's commands on PATH."""
        result = subprocess.run(
            ["bash", "-c", script],
            cwd=self.work_directory,
            env=self.environ,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert not (check and result.returncode), result.stdout + result.stderr
        return result


@pytest.fixture
def start_pool(tmp_path, monkeypatch):
    """`start_pool("KNOB=VALUE", ...)`. The test then runs in `tmp_path`, and the pool stops after it."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def start_with_knobs(*knobs):
            pool_directory = stack.enter_context(
                run_private_pool(knobs=["NUM_CPUS=4", "MEMORY=4096", *knobs])
            )
            pool = LivePool(pool_directory, tmp_path)
            stack.callback(pool.client.close)
            return pool

        yield start_with_knobs
