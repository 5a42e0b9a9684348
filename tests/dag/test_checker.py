"""condor_dag_checker."""

import json

import pytest

from pyschedd.tools import dag_checker


@pytest.fixture
def check_dag(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")

    def run_checker(text, *arguments):
        (tmp_path / "x.dag").write_text(text)
        return dag_checker.main(["-json", *arguments, "x.dag"]), json.loads(capsys.readouterr().out)[0]

    return run_checker


def test_every_error_is_reported_with_its_line(check_dag):
    status, report = check_dag("JOB a s\nJOB a s\nINCLUDE missing\nNONSENSE\nRETRY b 1\nSPLICE x x.dag")
    assert status == 1
    assert sorted((error["SourceLine"], error.get("DagCommand")) for error in report["Errors"]) == [
        (2, "JOB"),
        (3, "INCLUDE"),
        (4, None),
        (5, "RETRY"),
        (6, "SPLICE"),
    ]


@pytest.mark.parametrize(("option", "arcs", "widths"), [("-JoinNodes", 5, [2, 1, 3]), ("-NoJoin", 6, [2, 3])])
def test_statistics(check_dag, option, arcs, widths):
    text = "".join(f"JOB {name} s\n" for name in "abcde") + "PARENT a b CHILD c d e\nSERVICE f s"
    status, report = check_dag(text, option)
    assert (status, report["NumNodes"], report["NumArcs"], report["WidthByDepth"]) == (0, 5, arcs, widths)


def test_cycle(check_dag):
    status, report = check_dag("JOB a s\nPARENT a CHILD a")
    assert (status, report["DetectedCycle"]) == (1, "a -> a")


def test_external_files(check_dag, tmp_path):
    (tmp_path / "bad.sub").write_text("universe = nonsense\nexecutable = x\nqueue\n")
    text = "JOB a bad.sub\nJOB b later.sub\nSCRIPT PRE a missing\nSUBDAG EXTERNAL c x.dag"
    assert check_dag(text)[0] == 0
    assert check_dag(text, "-CheckExternalFiles")[1]["NumErrors"] == 3
    assert check_dag(text, "-CheckExternalFiles", "-Strict")[1]["NumErrors"] == 4
