import pytest

from pyschedd.dag.parser import read_dag


@pytest.fixture
def parse_dag(tmp_path, monkeypatch):
    """`parse_dag(text, other=text, ...)` parses main.dag, which may refer to other.dag."""
    monkeypatch.chdir(tmp_path)

    def write_and_parse(text, **others):
        for name, content in {"main": text, **others}.items():
            (tmp_path / f"{name}.dag").write_bytes(content.encode())
        return read_dag(["main.dag"])

    return write_and_parse
