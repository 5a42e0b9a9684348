import pytest

from pyschedd.testing import Pool


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def simulated_pool():
    """A pool with simulated jobs and a manual clock."""
    with Pool(simulated=True, manual_clock=True) as pool:
        yield pool


@pytest.fixture
def make_description():
    def build_description(**commands):
        return {"executable": "/bin/sleep", "arguments": "600", "log": "log"} | commands

    return build_description
