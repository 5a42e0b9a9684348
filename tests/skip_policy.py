"""A pytest plugin that selects the real-pool tests, and turns unexpected skips into failures in CI."""

import os

import pytest

# These depend on the kernel, which CI cannot change.
EXPECTED_SKIP_REASONS = (
    "the kernel writes no core files to the working directory",
    "the sample has pages of 4 KB",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_pool" in item.fixturenames:
            item.add_marker(pytest.mark.real_pool)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_unexpected_skip((yield))


def fail_if_unexpected_skip(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("PYSCHEDD_TEST_FORBID_SKIPS"):
        _, _, reason = report.longrepr
        if not reason.endswith(EXPECTED_SKIP_REASONS):
            report.outcome, report.longrepr = "failed", f"Unexpected skip. {reason}"
    return report
