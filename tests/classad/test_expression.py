"""Evaluation and analysis of expressions."""

from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pyschedd.classad.cells import cell_from_text, cell_from_value, cell_to_text, quote
from pyschedd.classad.expression import Expression, compile_cell, compile_text, evaluate_attribute
from pyschedd.classad.functions.registry import FAMILIES
from pyschedd.classad.printer import cell_to_tree, format_expression
from pyschedd.classad.values import ERROR, UNDEFINED, ExpressionError, is_true

RECORDED_VALUES_PATH = Path(__file__).parents[1] / "conformance/cases/classad-expressions.expected"


def value_to_text(value):
    """Format `value` as `condor_q -af:V` does."""
    return cell_to_text(value) if isinstance(value, str | int | float) else format_expression(value)


def make_ad(**texts):
    return {name.lower(): cell_from_text(text) for name, text in texts.items()}


def evaluate_text(text, my=None, target=None):
    return compile_text(text).evaluate(my or {}, target, now=1000.9)


def test_values_recorded_from_condor_q():
    job = make_ad(
        N="5", R="2.5", S='"Hello, World"', L='{10, 20.5, "x"}', E="N * 2 + Missing", Rec="[a=1; b=a+1]"
    )
    recorded = [line.split("\t") for line in RECORDED_VALUES_PATH.read_text().splitlines()[1:]]
    assert len(recorded) > 300
    assert [[text, value_to_text(evaluate_text(text, job))] for text, _ in recorded] == recorded


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("Memory", "4"),
        ("MY.Memory", "undefined"),
        ("Name", '"job"'),
        ("TARGET.Name", '"slot"'),
        ("other.name", '"slot"'),
        ("Start", "true"),
        ("TARGET.Pair", '"slot/job"'),
        ('TARGET["Na" + 1]', "error"),
        ('TARGET["name"]', '"slot"'),
        ("[a = Name; b = TARGET.Memory].b", "4"),
        ("[a = Memory].a", "undefined"),
        ("countMatches(Wants, TARGET.Gpus)", "1"),
        ("TARGET.Ping", "error"),
    ],
)
def test_name_resolution_with_target(text, expected_text):
    job = make_ad(Name='"job"', Request="2", Wants="Size >= Request", Pong="TARGET.Ping")
    slot = make_ad(Name='"slot"', Memory="4", Start="Request < Memory", Pair='join("/", Name, TARGET.Name)')
    slot |= make_ad(Gpus="{[Size = 1], [Size = 8]}", Ping="TARGET.Pong")
    assert value_to_text(evaluate_text(text, job, slot)) == expected_text


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("time()", "1000"),
        ("CurrentTime + 1", "1001"),
        ("int(absTime())", "1000"),
        ("9223372036854775807 + 1", "-9223372036854775808"),
        ("-7 / 2", "-3"),
        ("-7 % 2", "-1"),
        ("1.0 / 0", "error"),
        ("2 ?: 1 + 1", "3"),
        ('"É" == "é"', "false"),
        ('size("é")', "2"),
        ('strcat(substr("é", 0, 1), substr("é", 1)) =?= "é"', "true"),
        ("{1 + 1, 2.5}", "{ 1 + 1,2.5 }"),
        ("{1, 2}[4294967296]", "error"),
        ('stringListMax("-1, -2")', "-1"),
        ('absTime(strcat("2003-01-25", "Z")) + relTime(60)', 'absTime("2003-01-25T00:01:00-00:00")'),
        ("random(1)", "0"),
        ("random(0)", "error"),
        ("substr()", "error"),
    ],
)
def test_expression_values(text, expected_text):
    assert value_to_text(evaluate_text(text)) == expected_text


def test_list_cell_is_independent_of_source_ad():
    assert cell_from_value(evaluate_text("{N + 1, {N}}", {"n": 1})) == b"{ 2,{ 1 } }"


def test_is_true_accepts_true_and_nonzero_numbers():
    assert [is_true(item) for item in (True, 2, 0.5)] == [True] * 3
    assert [is_true(item) for item in (False, 0, "true", [1], UNDEFINED, ERROR)] == [False] * 6


def test_expression_dependencies():
    expression = compile_text("(A && (MY.B || TARGET.C)) && f(D) > CurrentTime")
    assert expression.references == {"a", "b", "d", "currenttime"}
    assert expression.unscoped_references == {"a", "d", "currenttime"}
    assert expression.target_references == {"c"}
    assert [item.text for item in expression.get_clauses()] == ["A", "MY.B || TARGET.C", "f(D) > CurrentTime"]
    texts = ["formatTime(X)", "formatTime()", "random()", 'eval("x")', 'MY["x"]']
    flags = [(item.uses_time, item.is_random, item.is_opaque) for item in map(compile_text, texts)]
    assert flags == [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, 1)]
    names = [compile_text(text).attribute for text in ("Ab", "my.Ab", "TARGET.Ab", "Ab + 1")]
    assert names == ["Ab", "Ab", None, None]


@pytest.mark.parametrize("family", FAMILIES)
def test_registry_lists_every_function(family):
    module = import_module(f"pyschedd.classad.functions.{family}")
    assert {*module.FUNCTIONS, *getattr(module, "SCOPED", ())} == set(FAMILIES[family].split())


@pytest.mark.parametrize("name", " ".join(FAMILIES.values()).split())
def test_functions_never_raise_on_edge_case_arguments(name):
    edge_cases = [
        "undefined",
        "-9223372036854775808",
        'real("NaN")',
        "1e999",
        'strcat("%\udcff(")',
        "{{}}",
        "[Year = 99999]",
    ]
    edge_cases += ['relTime(real("INF"))', "absTime(9223372036854775807, 1e5)"]
    for arguments in [
        "",
        *edge_cases,
        *[f"{a}, {b}" for a in edge_cases for b in edge_cases],
        *[f"{a}, {a}, {a}" for a in edge_cases],
    ]:
        cell = cell_from_value(evaluate_text(f"{name}({arguments})"))
        assert compile_cell(cell).text


CELLS = [
    None,
    0,
    1,
    7,
    2**63 - 1,
    2.5,
    True,
    False,
    "s1",
    "S1",
    "é",
    b"undefined",
    b"B + 1",
    b"A",
    b"{ B,C }",
]
CELLS += [b"C * 2", b"[ x = B ]", b"time()", b"no cell"]
TEXTS = [f"A {operator} B" for operator in ("<", "==", "=?=", "=!=", "+", "-", "*", "/", "&&", "||", "?:")]
TEXTS += [
    "A",
    "C + A > 3",
    'A >= "S1"',
    "!A ? B : C",
    "A[0]",
    "A.x",
    "[y = A]",
    "{A, 1}",
    'eval("A")',
    "size(MY)",
]
TEXTS += ["strcat(A, C)", "CurrentTime - A", "TARGET.A", "member(A, {1, C})", "C > 99 && A", "B || C || A"]


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.data())
def test_vectorized_evaluation_matches_scalar_evaluation(data):
    def draw_column():
        choices = data.draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3))
        return [choices[index % len(choices)] for index in range(24)]

    common = {"c": data.draw(st.sampled_from(CELLS)), "a": 99}
    rows = list(zip(draw_column(), draw_column(), strict=True))
    for expression in map(compile_text, TEXTS):
        scalar_results = [expression.evaluate(common | {"a": a, "b": b}, now=5) for a, b in rows]
        assert repr(expression.evaluate_rows(common, ["a", "b"], iter(rows), now=5)) == repr(scalar_results)


def test_random_is_evaluated_per_row():
    assert len(set(compile_text("R").evaluate_rows({"r": b"random()"}, [], [()] * 5000, now=0))) == 5000


class TestLimits:
    @pytest.mark.parametrize(("operator", "expected"), [("||", True), ("&&", False), ("+", 1), ("?:", False)])
    def test_long_operator_chain_is_supported(self, operator, expected):
        text = f" {operator} ".join(f"(N == {number})" for number in range(10_000))
        expression = compile_text(text)
        assert expression.text == text
        assert expression.evaluate({"n": 9_999}, now=0) is expected

    @pytest.mark.parametrize(
        "layer", ["({})", " -{}", "{{ {} }}", "[ a = {} ]", "int({})", "N ? N : {}", "{}[0]"]
    )
    def test_nesting_has_a_limit(self, layer):
        def build_nested_text(depth):
            before, after = layer.format("@").split("@")
            return before * depth + "N" + after * depth

        expression = compile_text(build_nested_text(199))
        assert expression.text == build_nested_text(199)
        single = value_to_text(expression.evaluate({"n": 1}, now=0))
        assert value_to_text(expression.evaluate_rows({}, ["n"], [[1]] * 9, now=0)[0]) == single
        assert single != "error" or layer == "{}[0]"
        with pytest.raises(ExpressionError, match="nested more than 200 deep"):
            compile_text(build_nested_text(5000))

    @staticmethod
    def evaluate_reference_chain(first, step, length):
        """Evaluate the last of A0, A1, ..., where @ in `step` stands for the previous attribute."""
        job = make_ad(A0=first, **{f"A{n + 1}": step.replace("@", f"A{n}") for n in range(length)})
        result = evaluate_attribute(f"A{length}", job, now=0)
        assert compile_text(f"A{length}").evaluate_rows(job, ["a0"], [[job["a0"]]] * 8, now=0) == [result] * 8
        return result

    def test_attributes_are_evaluated_once(self):
        assert self.evaluate_reference_chain("1", "@ + @", 60) == 2**60

    def test_reference_depth_is_limited(self):
        assert self.evaluate_reference_chain("0", "@ + 1", 190) == 190
        assert self.evaluate_reference_chain("0", "@ + 1", 2000) is ERROR

    @pytest.mark.parametrize("step", ["strcat(@, @)", 'join("", @, @)', "{@, @}", "{[x = @], [x = @]}.x"])
    def test_exponential_growth_evaluates_to_error(self, step):
        job = make_ad(A0=quote("'" * 100_000), **{f"A{n + 1}": step.replace("@", f"A{n}") for n in range(6)})
        assert evaluate_attribute("A4", job, now=0) is not ERROR
        assert evaluate_attribute("A6", job, now=0) is ERROR

    @pytest.mark.parametrize(
        "job",
        [
            make_ad(A="A"),
            make_ad(A="isError(A)"),
            make_ad(A="B + 1", B="A + 1"),
            make_ad(A="[x = A.x].x"),
            make_ad(A="eval(S)", S='"eval(S) + eval(S)"'),
            make_ad(A="eval(S)", S='"[x = eval(S)].x"'),
            make_ad(
                A="eval(S40)", S0='"1"', **{f"S{n + 1}": f'"eval(S{n}) + eval(S{n})"' for n in range(40)}
            ),
            make_ad(A='regexp("(a|aa)+$", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!")'),
        ],
    )
    def test_nonterminating_evaluation_is_error(self, job):
        assert evaluate_attribute("A", job, now=0) is ERROR


TERM_PARTS = ["(", ")", " && ", " || ", "(a)", "(b == 1)", '("', '")', "(c  > 2)", " // ", "((d) && (e))"]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from([*TERM_PARTS, " && (f)", " && (g)"]), min_size=1, max_size=8))
@example(['("', ")", " && (f)", " && ", "(", '")'])
@example(["(a)", " && ", "(" * 199 + "b" + ")" * 199])
def test_term_cache_matches_full_parse(parts):
    def get_outcome(compile_function):
        try:
            expression = compile_function("".join(["(z) && ", *parts]).encode())
        except ExpressionError as error:
            return str(error)
        return expression.cell, expression.text, [clause.text for clause in expression.get_clauses()]

    assert get_outcome(compile_cell) == get_outcome(lambda cell: Expression(cell_to_tree(cell)))
