"""The pytest plugin: the `condor_pool` and `shared_condor_pool` fixtures, and the marker that sets them up.

Every run of pytest imports this, so the rest is imported only when a fixture is used.
"""

from __future__ import annotations  # pytest would evaluate the annotations of fixtures

__lazy_modules__ = ["pyschedd.common.errors", "pyschedd.testing.pool"]

from collections.abc import Generator, Iterator
from typing import Any

import pytest

from pyschedd.common.errors import PyscheddError
from pyschedd.testing.pool import Pool

_MARKER = "condor_pool"


def pytest_configure(config: pytest.Config) -> None:
    options = "config={}, simulated=False, manual_clock=False, keep_path=False"
    config.addinivalue_line("markers", f"{_MARKER}({options}): how the test's HTCondor pool is set up")


@pytest.fixture
def condor_pool(request: pytest.FixtureRequest) -> Iterator[Pool]:
    """A new HTCondor pool for this test, which commands and `htcondor2` connect to."""
    with Pool(**_get_marker_options(request)) as pool:
        yield pool


@pytest.fixture
def shared_condor_pool(request: pytest.FixtureRequest, _condor_pools: dict[str, Pool]) -> Iterator[Pool]:
    """One pool for all tests with the same marker options. Each test starts with an empty queue."""
    options = _get_marker_options(request)
    if (key := repr(sorted(options.items()))) not in _condor_pools:
        _condor_pools[key] = Pool(**options).start()
    with _condor_pools[key].activated():
        yield _condor_pools[key]
    _condor_pools[key].clear()


@pytest.fixture(scope="session")
def _condor_pools() -> Iterator[dict[str, Pool]]:
    pools: dict[str, Pool] = {}
    yield pools
    for pool in pools.values():
        pool.stop()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any]:
    report = (yield).get_result()
    if report.when == "call" and report.failed:
        for name, pool in getattr(item, "funcargs", {}).items():
            if type(pool).__module__ == "pyschedd.testing.pool":
                try:
                    text = pool.report()
                except (PyscheddError, OSError) as error:
                    text = f"The pool cannot be shown: {error}"
                # Ads may contain bytes that are not UTF-8, which crash pytest-xdist.
                report.sections.append((name, text.encode(errors="backslashreplace").decode()))


def _get_marker_options(request: pytest.FixtureRequest) -> dict[str, Any]:
    """Merge the options of the module's, the class's and the test's markers, in that order."""
    options: dict[str, Any] = {}
    for marker in reversed(list(request.node.iter_markers(_MARKER))):
        knobs = {**options.get("config", {}), **dict(*marker.args), **marker.kwargs.get("config", {})}
        options |= {**marker.kwargs, "config": knobs}
    return options
