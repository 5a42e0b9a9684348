"""Unmodified third-party tools on a pyschedd pool. `make test-clients` installs them and runs these tests."""

import os

import pytest

collect_ignore_glob = [] if os.environ.get("PYSCHEDD_TEST_CLIENTS") else ["test_*.py"]


@pytest.fixture(autouse=True)
def _temporary_home_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
