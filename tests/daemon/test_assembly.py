"""Each type of pool imports only its own components."""

import os
import subprocess
import sys

import pytest

from pyschedd.common.pool_directory import PoolDirectory

SCRIPT = """
import os, sys, trio
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.daemon.app import run_schedd
import pyschedd.daemon.__main__

async def main():
    async with trio.open_nursery() as nursery:
        schedd = await nursery.start(run_schedd, PoolDirectory(sys.argv[1]), os.environ)
        await schedd.reconfigure()
        schedd.request_stop(fast=True)

trio.run(main)
print(*sys.modules)
"""
OPTIONAL_PACKAGES = ("pyschedd.daemon.testbed", "pyschedd.execute.simulated", "pyschedd.execute.remote")


@pytest.mark.parametrize(
    ("knobs", "expected_packages"),
    [([], []), (["PYSCHEDD_TESTING=true"], ["pyschedd.daemon.testbed", "pyschedd.execute.simulated"])],
)
def test_daemon_imports_only_configured_components(tmp_path, knobs, expected_packages):
    os.close(PoolDirectory(str(tmp_path)).lock_and_prepare(knobs))
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path], text=True, timeout=60)
    modules = output.split()
    assert [name for name in (*OPTIONAL_PACKAGES, "pyschedd.testing") if name in modules] == expected_packages
