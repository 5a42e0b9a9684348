"""A daemon whose store cannot grow."""

import os
import resource
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from pyschedd import Client
from pyschedd.common import daemon_launcher
from pyschedd.common.errors import RefusedError
from pyschedd.common.pool_directory import PoolDirectory

UNMATCHABLE_JOB = {"executable": "/bin/true", "arguments": "$(Process)" + "x" * 100, "requirements": "false"}


def check_full_disk_recovery(directory, fill_disk, free_disk):
    daemon = daemon_launcher.start_daemon(PoolDirectory(directory), [], "attached")
    try:
        with closing(Client(directory)) as client:
            running = client.submit({"executable": "/bin/sleep", "arguments": "300", "request_disk": 1})
            assert client.wait(running, until="NumJobStarts > 0", timeout=30)
            first = client.submit(UNMATCHABLE_JOB, 5000)
            fill_disk(daemon.pid)
            job_count = 5001
            with pytest.raises(
                RefusedError, match=r"jobs can still be listed and removed\. Nothing was changed"
            ):
                for _ in range(100):
                    job_count += client.submit(UNMATCHABLE_JOB, 2000).size
            assert len(client.query(attributes=["JobStatus"])) == job_count
            assert client.remove(first, constraint="ProcId % 2 == 0") == {"done": 2500}
            assert client.remove(constraint="true") == {"done": job_count - 2500}
            assert client.wait(running, timeout=30)
            free_disk(daemon.pid)
            assert client.submit(UNMATCHABLE_JOB, 20_000).size == 20_000
            assert len(client.history(attributes=["JobStatus"])) == job_count
    finally:
        daemon_launcher.stop_daemon(daemon)


def test_the_daemon_recovers_from_a_file_size_limit(tmp_path, run_cli):
    hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)[1]

    def set_file_size_limit(pid, size):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, hard_limit))

    store = tmp_path / "spool/queue.lmdb"
    check_full_disk_recovery(
        str(tmp_path),
        lambda pid: set_file_size_limit(pid, store.stat().st_size),
        lambda pid: set_file_size_limit(pid, hard_limit),
    )
    assert "20,000 jobs in the queue" in run_cli("check", store)


def test_the_daemon_recovers_from_a_full_file_system(tmp_path):
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    mount_command = [*unshare, "sh", "-c", 'mount -t tmpfs -o size=24m none "$0" && exec "$@"', tmp_path]
    if subprocess.run([*mount_command, "true"], capture_output=True).returncode:
        pytest.skip("no mount namespace can be made here")
    result = subprocess.run(
        [*mount_command, sys.executable, __file__, tmp_path], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def run_on_small_disk(directory):
    filler_file = Path(directory, "ballast")

    def fill_disk(pid):
        with pytest.raises(OSError, match="No space left"):
            filler_file.write_bytes(bytes(24 << 20))

    os.chdir(directory)
    check_full_disk_recovery(directory, fill_disk, lambda pid: filler_file.unlink())


if __name__ == "__main__":
    run_on_small_disk(sys.argv[1])
