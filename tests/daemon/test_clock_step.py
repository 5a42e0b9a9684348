"""A step of the calendar clock changes no interval."""

from contextlib import closing

import pytest

from harness.polling import wait_until as wait_until
from pyschedd import Client
from pyschedd.common import daemon_launcher
from pyschedd.common.pool_directory import PoolDirectory

KNOBS = ["PERIODIC_EXPR_INTERVAL=0.1", "PYSCHEDD_EXECUTOR=simulated", "PYSCHEDD_SIMULATE_all=[Duration=1000]"]
SITE_CUSTOMIZE = """
import os, time
get_real_time = time.time
time.time = lambda: get_real_time() + {step} * os.path.exists({marker!r})
"""


@pytest.mark.parametrize("step", [-3600, 3600])
def test_policy_and_run_times_ignore_a_clock_step(tmp_path, monkeypatch, step):
    marker = tmp_path / "stepped"
    (tmp_path / "sitecustomize.py").write_text(SITE_CUSTOMIZE.format(step=step, marker=str(marker)))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    directory = PoolDirectory(str(tmp_path / "pool"))
    daemon = daemon_launcher.start_daemon(directory, KNOBS, "attached")
    try:
        with closing(Client(directory.path)) as client:
            running = client.submit({"executable": "/bin/true", "allowed_job_duration": 600})
            wait_until(lambda: client.query(constraint="NumJobStarts == 1"))
            marker.touch()
            held = client.submit({"executable": "/bin/true", "hold": "true", "periodic_remove": "true"})
            [removed] = wait_until(lambda: client.history(held))
            assert [ad["JobStatus"] for ad in client.query(running)] == [2]
            client.remove(running)
            [ad] = wait_until(lambda: client.history(running))
    finally:
        daemon_launcher.stop_daemon(daemon)
    assert removed["QDate"] - ad["QDate"] == pytest.approx(step, abs=60)
    assert 0 <= ad["RemoteWallClockTime"] < 60
