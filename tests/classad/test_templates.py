"""Templates give the same cells and values as parsing each expression alone."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd.classad.cells import cell_from_text
from pyschedd.classad.expression import compile_cell, compile_text
from pyschedd.classad.templates import format_templated_cells, group_by_skeleton
from pyschedd.classad.values import ExpressionError, to_bytes

BINARY_OPERATORS = [
    "+",
    "-",
    "*",
    "/",
    "%",
    "<",
    "<=",
    "==",
    "!=",
    ">=",
    ">",
    "=?=",
    "=!=",
    "is",
    "isnt",
    "&&",
    "||",
    "?:",
    "&",
    "|",
    "^",
    "<<",
    ">>",
    ">>>",
]
FORMS = [
    *(f"{{}} {operator} {{}}" for operator in BINARY_OPERATORS),
    *(
        "{}-{}",
        "{} -{}",
        "{}{}",
        "{} {}",
        "({})",
        "-{}",
        "- {}",
        "!{}",
        "~{}",
        "{} ? {} : {}",
        "{}[{}]",
        "{}.x",
    ),
    *("{{ {}, {} }}", "member({}, {{ {}, 1 }})", "[ x = {} ]", "[ x = {}; x = {} ].x", "string({{ {} }})"),
    *("strcat({}, {})", "eval({})", "unparse({})", "absTime({})", "relTime({})", "ifThenElse({}, {}, {})"),
    *("{} /* {} */", "{} // {}", "'a {}'", "countMatches({}, {{ [ y = 1 ] }})", "size({}) % {}"),
]
HOLE = "\0"
OPERANDS = st.sampled_from(
    [HOLE] * 6 + ["A", "B", "TARGET.T", "T", "Missing", "time()", "true", "3", '"s"', "a1"]
)
SKELETONS = st.recursive(
    OPERANDS,
    lambda operands: st.builds(
        lambda form, *parts: form.format(*parts), st.sampled_from(FORMS), *[operands] * 3
    ),
    max_leaves=12,
)
INTEGERS = ["0", "1", "2", "7", "-1", "-0", "999999999999999999", "-86400"]
REALS = ["0.5", "1.50", "-0.0", "1e3", "2.5E-7", "0.1234567890123456789", "1e99"]
STRINGS = ['""', '"a"', '"A"', '"%b 5"', '"é\udcff"', '"a\\.b"', '"it\'s"', '"A + 1"', '"1:30"', '"*/"']
UNUSUAL = [
    "007",
    ".5",
    "1e999",
    "9223372036854775807",
    "9223372036854775808",
    '"a\\"b"',
    '"a\\"',
    "x",
    "1.",
    "",
]
LITERAL_POOLS = st.sampled_from([INTEGERS, REALS, STRINGS, INTEGERS + REALS + STRINGS, INTEGERS + UNUSUAL])


@st.composite
def draw_texts(draw):
    """Return instances of one or two skeletons."""
    texts, random = [], draw(st.randoms(use_true_random=True))
    for skeleton in draw(st.lists(SKELETONS, min_size=1, max_size=2)):
        first, *parts = skeleton.split(HOLE)
        pools = [draw(LITERAL_POOLS) for _ in parts]
        for _ in range(draw(st.sampled_from([20, 130]))):
            texts.append(
                first + "".join(random.choice(pool) + part for pool, part in zip(pools, parts, strict=True))
            )
    return texts


def parse_or_none(text):
    try:
        return cell_from_text(text)
    except ExpressionError:
        return None


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(draw_texts())
def test_templated_cells_equal_plain_cells(texts):
    encoded_texts = list(map(to_bytes, texts))
    for text, cell in zip(texts, format_templated_cells(encoded_texts, old_syntax=True), strict=True):
        assert cell is None or cell == cell_from_text(text)
    for text, cell in zip(encoded_texts, format_templated_cells(encoded_texts), strict=True):
        assert cell is None or cell == compile_cell(text).cell


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(draw_texts(), st.sampled_from([None, {"t": 2}, {"t": b"TARGET.A + 1", "a": 5}]))
def test_templated_values_equal_plain_values(texts, target):
    names = ["e", "a", "b"]
    rows = [(parse_or_none(text), row % 3 or None, b"A * %d" % row) for row, text in enumerate(texts)]
    for expression in map(compile_text, ["E", "Indirect"]):
        common = {"indirect": b"E ?: B"}
        expected = [
            expression.evaluate(common | dict(zip(names, row, strict=True)), target, now=5) for row in rows
        ]
        assert repr(expression.evaluate_rows(common, names, rows, now=5, target=target)) == repr(expected)


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(draw_texts())
def test_cells_with_one_skeleton_have_the_same_references(texts):
    cells = [cell for cell in map(parse_or_none, texts) if type(cell) is bytes]
    for group in group_by_skeleton(cells):
        expressions = [compile_cell(cells[index]) for index in group.indexes]
        assert len({(each.references, each.target_references, each.uses_time) for each in expressions}) == 1


@pytest.mark.parametrize(
    "form",
    [
        'TARGET.Dataset =?= "set {0}" && TARGET.Scratch > {0}',
        "time() - Start > 86400 + {0} * -{0}.5",
        'regexp("^{0}\\.dat$", Name) && split(Version)[1] == "8"',
        'member(Site, {{ "a", "site{0}" }})',
    ],
)
@pytest.mark.parametrize("count", [20, 200])
def test_common_forms_have_a_template(form, count):
    texts = [form.format(number) for number in range(count)]
    cells = list(map(cell_from_text, texts))
    assert format_templated_cells(list(map(to_bytes, texts)), old_syntax=True) == cells
    assert format_templated_cells(cells) == cells
