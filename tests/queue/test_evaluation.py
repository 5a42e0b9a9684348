"""Evaluation by block, and searches of the history."""

import pytest

from pyschedd.classad.expression import compile_text
from pyschedd.queue.evaluation import Condition


def test_equal_values_of_different_types_are_evaluated_separately(queue):
    queue.submit_jobs(60, Value=[1, True, 1.0] * 20)
    queue.submit_jobs(60, Value=[1.0, 1, True] * 20)
    assert queue.query_jobs("string(Value)")[59:62] == ["1.000000000000000E+00"] * 2 + ["1"]
    assert queue.query_jobs("ProcId", constraint="isBoolean(Value) && ProcId < 3") == [1, 2]


def test_references_are_followed_through_each_jobs_own_expression(queue):
    queue.submit_jobs(3, Pick=[b"A", b"B + ProcId", None], A=[1, 2, 3], B=10)
    queue.submit_jobs(1, Pick=b'eval("A")', A=5)
    assert queue.query_jobs("Pick", "Pick + 0") == [(1, 1), (11, 11), (None, None), (5, 5)]


def test_references_of_similar_expressions_are_all_resolved(queue):
    picks = [b"A1 + 1", b"A2 + 1", b'MY["B"]', b'MY["C"]', b'size("x") + A1', b'size("x\\"") + D + size("")']
    names = ["A1", "A2", "B", "C", "D"]
    queue.submit_jobs(
        6, Pick=picks, **{name: [tens * 10 + row for row in range(6)] for tens, name in enumerate(names)}
    )
    assert queue.query_jobs("Pick + 0") == [1, 12, 22, 33, 5, 47]


def test_cached_results_are_not_reused_with_other_constants(queue):
    for limit in (1, 2):
        queue.submit_jobs(3, Limit=limit)
    assert queue.query_jobs("ClusterId", constraint="ProcId < Limit") == [1, 2, 2]


def test_random_is_drawn_for_each_job(queue):
    queue.submit_jobs(200, Dice=b"random(1000000)")
    assert len(set(queue.query_jobs("Dice"))) > 100
    assert 0 < len(queue.query_jobs("ProcId", constraint="random(2) == 0")) < 200


def test_ten_thousand_alternatives(queue):
    queue.submit_jobs(3)
    constraint = " || ".join(f"ProcId == {number}" for number in range(2, 10_002))
    assert queue.query_jobs("ProcId", constraint=constraint) == [2]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"limit": 2}, [2999, 2998]),
        ({"limit": 2, "forwards": True}, [7, 0]),
        ({"ids": ["1.7", "1.1500"]}, [1500, 7]),
        ({"ids": ["1.7", "1.2998"], "scan_limit": 2999}, [2998]),
        ({"since": "ProcId == 2997"}, [2999, 2998]),
        ({"since": "ProcId == 1", "forwards": True}, [7, 0]),
    ],
)
def test_history(queue, options, expected):
    queue.submit_jobs(3000)
    queue.apply_action("remove", "1.7")
    queue.apply_action("remove", "1")
    queue.reopen_store()
    since = {"since": Condition(compile_text(options["since"]), 0)} if "since" in options else {}
    assert queue.query_history("ProcId", **options | since) == expected
