import gzip
from pathlib import Path

import pytest

from pyschedd import cli


@pytest.fixture
def data():
    return Path(__file__).parent / "data"


@pytest.fixture
def old_store(data, tmp_path):
    """A copy of a store of format 1. Never regenerate the original: users have stores like it."""
    path = tmp_path / "queue.lmdb"
    path.write_bytes(gzip.decompress((data / "format-1.lmdb.gz").read_bytes()))
    return path


@pytest.fixture
def crashed_store(data, tmp_path):
    """A copy of a store of format 2 with commits in its WAL, in a pool's spool. Never regenerate it."""
    path = tmp_path / "pool/spool/queue.lmdb"
    path.parent.mkdir(parents=True)
    for suffix in ("", "-wal"):
        Path(f"{path}{suffix}").write_bytes(
            gzip.decompress((data / f"format-2.lmdb{suffix}.gz").read_bytes())
        )
    return path


@pytest.fixture
def run_cli(capsys):
    """Run `pyschedd ...`, assert its exit status, and return its output."""

    def run_command(*arguments, status=0):
        exit_status = cli.main(list(map(str, arguments)))
        output = "".join(capsys.readouterr())
        assert exit_status == status, output
        return output

    return run_command
