"""Round trips of ads through text formats and Python values."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd.classad.expression import compile_text
from pyschedd.classad.formats import FORMATS, read_ads, write_ads
from pyschedd.classad.python_values import cell_from_python, cell_to_python
from pyschedd.classad.values import ExpressionError

AD = {"Text": 'é <"\\', "flag": True, "Gone": None, "Items": b"{ N + 1,1.5 }", "Rec": b"[ a = undefined ]"}
EXPECTED_TEXT = {
    "long": r"""flag = true
Items = { N + 1,1.5 }
Rec = [ a = undefined ]
Text = "é <\"\"

""",
    "new": r"""{
[ flag = true; Items = { N + 1,1.500000000000000E+00 }; Rec = [ a = undefined ]; Text = "\303\251 <\"\\" ]
}
""",
    "json": r"""[
{
  "flag": true,
  "Items": [
    "\/Expr(N + 1)\/",
    1.5
  ],
  "Rec": {
    "a": null
  },
  "Text": "é <\"\\"
}
]
""",
    "jsonl": r"""{"flag": true,"Items": ["\/Expr(N + 1)\/",1.5],"Rec": {"a": null},"Text": "é <\"\\"}
""",
    "xml": r"""<?xml version="1.0"?>
<!DOCTYPE classads SYSTEM "classads.dtd">
<classads>
<c>
    <a n="flag"><b v="t"/></a>
    <a n="Items"><l><e>N + 1</e><r>1.500000000000000E+00</r></l></a>
    <a n="Rec"><c>
        <a n="a"><un/></a>
    </c></a>
    <a n="Text"><s>\303\251 &lt;"\\</s></a>
</c>
</classads>
""",
}
AD_WITHOUT_MISSING = {name: cell for name, cell in AD.items() if cell is not None}

deterministic_settings = settings(derandomize=True, deadline=None, database=None, max_examples=60)
attribute_names = st.sampled_from(["a", "Bb", "c_1", "parent"])
python_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.sampled_from([0.5, -1e100])
    | st.text("a\\\"'<&\n\x01é\udcff", max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(attribute_names, inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize("format_name", FORMATS)
def test_output_matches_htcondor(format_name):
    assert write_ads([AD], format_name) == EXPECTED_TEXT[format_name]


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize(
    "transform", [str, lambda text: "\ufeff\n" + text.replace("\n", " \r\n"), str.rstrip]
)
def test_parser_accepts_bom_crlf_and_missing_final_newline(format_name, transform):
    assert read_ads(transform(write_ads([AD, {"X": 1}], format_name))) == [AD_WITHOUT_MISSING, {"X": 1}]
    assert read_ads(transform(write_ads([], format_name))) == []


def test_banners_and_comments_in_long_text():
    text = "-- Schedd: x\n# why\nA=1\na = 2\n*** Offset = 0\nB = a=?=1\n"
    assert read_ads(text) == [{"A": 2}, {"B": b"a =?= 1"}]


@pytest.mark.parametrize("format_name", ["new", "json", "jsonl", "xml"])
@deterministic_settings
@given(st.dictionaries(attribute_names, python_values, min_size=1))
def test_ads_round_trip(format_name, python_value):
    ad = {name: cell_from_python(item) for name, item in python_value.items()}
    assert read_ads(write_ads([ad], format_name)) == [ad]


@deterministic_settings
@given(python_values)
def test_python_values_round_trip_through_cell_and_json(python_value):
    cell = cell_from_python(python_value)
    assert cell_to_python(cell) == python_value
    assert json.loads(write_ads([{"X": cell}], "json").encode()) == [{"X": python_value}]


def test_expressions_within_python_data():
    cell = cell_from_python({"a": compile_text("N+1"), "b": "N+1"})
    assert cell == b'[ a = N + 1; b = "N+1" ]'
    assert cell_to_python(cell)["a"].text == "N + 1"


@pytest.mark.parametrize(
    "python_value", [2**63, {1: 2}, {3}, "a\0", "\ud800", json.loads("[" * 300 + "]" * 300)]
)
def test_unsupported_python_value_is_rejected(python_value):
    with pytest.raises(ExpressionError):
        cell_from_python(python_value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A = 1\nB = (\n", "ads, line 2: B: expected a value but found the end"),
        ("A = 1\n\nwords\n", "ads, line 3: expected NAME = EXPRESSION but found 'words'"),
        ("[ A = 1;\n B 2 ]", "ads, line 2: expected '=' but found a number"),
        ("{ [A = 1]", "ads, line 1: expected '[' or '}' but found the end"),
        ('[{"A": 1},\n{"B" 2}]', "ads, line 2: Expecting ':' delimiter"),
        ('{"A": 1}\n2', "ads, line 2: expected an object or a list of objects"),
        ('{"A": "/Expr(+)/"}', "ads: A: expected a value but found the end at character 2"),
        ('<c><a n="A"><q/></a></c>', "ads: A: unexpected <q>"),
        ("<c>\n<a></c>", "ads: mismatched tag: line 2, column 5"),
    ],
)
def test_syntax_error_reports_reason_and_line(text, message):
    with pytest.raises(ExpressionError) as exc_info:
        read_ads(text, source="ads")
    assert str(exc_info.value) == message
