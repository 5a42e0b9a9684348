"""The limit on one evaluation depends on the expression and its inputs alone."""

import pytest

from pyschedd.classad.budget import BudgetExceededError, PolicyBudget
from pyschedd.classad.expression import compile_text
from pyschedd.classad.values import ERROR

AD = {"text": "x" * 1_000_000, "items": b"{" + b"1," * 5000 + b"1}"}


@pytest.mark.parametrize(
    "term",
    ["size(strcat(Text, 1)) < 0", 'Text == "y"', "size({Text, Text}) < 0", "member(2, Items)"],
    ids=["function", "comparison", "list literal", "list search"],
)
def test_exceeding_the_limit_is_error_or_raises_under_a_policy_budget(term):
    assert compile_text(term).evaluate(AD, now=0) is False
    expression = compile_text(" || ".join([term] * 1000))
    assert expression.evaluate(AD, now=0) is ERROR
    with PolicyBudget(), pytest.raises(BudgetExceededError):
        expression.evaluate(AD, now=0)


def test_each_row_of_a_batch_has_its_own_limit():
    costly = " || ".join(["size(strcat(Text, 1)) < 0"] * 100)
    expression = compile_text(f"ProcId == 3 ? ({costly}) : size(strcat(Text, ProcId)) > 0")
    values = expression.evaluate_rows(AD, ["procid"], [[proc] for proc in range(20)], now=0)
    assert values == [True] * 3 + [ERROR] + [True] * 16
