"""Conversion between text and cells."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd.classad.cells import cell_from_text, cell_from_value, cell_to_text, is_attribute_name, quote
from pyschedd.classad.expression import compile_cell, compile_text
from pyschedd.classad.values import ExpressionError

deterministic_settings = settings(derandomize=True, deadline=None, database=None, max_examples=200)
special_character_text = st.text("a\\\"'\n\r é\udcff", max_size=8)


@pytest.mark.parametrize(
    ("source", "cell", "expected_text"),
    [
        (" 42\r\n", 42, "42"),
        ("- 5", -5, "-5"),
        ("-9223372036854775808", -(2**63), "-9223372036854775808"),
        ("2.50", 2.5, "2.5"),
        ("1e3", 1000.0, "1000.0"),
        ("1e100", 1e100, "1E+100"),
        ("-0.0", b"-0.0", "-0.0"),
        ("1e999", b'real("INF")', 'real("INF")'),
        ("TRUE", True, "true"),
        ("UNDEFINED", b"undefined", "undefined"),
        ('""', "", '""'),
        (r'"say \"hi\""', 'say "hi"', r'"say \"hi\""'),
        (r'"C:\dir\"', "C:\\dir\\", r'"C:\dir\"'),
        (r'regexp("\d",X)', rb'regexp("\\d",X)', r'regexp("\d",X)'),
        ("x+0.30000000000000004", b"x + 3.0000000000000004e-01", "x + 0.3"),
        ("(1)", b"(1)", "(1)"),
        ("a is b&&!c", b"a =?= b &&  !c", "a =?= b &&  !c"),
        ('{1,"two",3.0}', b'{ 1,"two",3.0 }', '{ 1,"two",3.0 }'),
        ("[bb=1;a={};BB=2]", b"[ a = {  }; bb = 2 ]", "[ a = {  }; bb = 2 ]"),
        ("f(1;2) // why", b"f(1,2)", "f(1,2)"),
    ],
)
def test_text_is_parsed_to_cell_and_formatted(source, cell, expected_text):
    assert repr(cell_from_text(source)) == repr(compile_text(source).cell) == repr(cell)
    assert cell_to_text(cell) == compile_cell(cell).text == expected_text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "expected a value but found the end at character 1"),
        ("a +", "expected a value but found the end at character 4"),
        ("(a", "expected ')' but found the end at character 3"),
        ("{1,}", "expected a value but found '}' at character 4"),
        ("5K", "expected an operator but found a name at character 2"),
        ("a = 1", "expected an operator but found '=' at character 3"),
        ('"a" "b"', "expected an operator but found a value at character 5"),
        ('x + "a', "a string is never closed at character 5"),
        ("1.", "expected a digit at character 3"),
        ("007", "an integer may not start with 0 at character 1"),
        ("9223372036854775808", "an integer does not fit in 64 bits at character 1"),
        ("“a”", "unexpected '“' at character 1"),
        ('"a\0"', "unexpected NUL at character 3"),
        ("1 /* no end", "a comment is never closed at character 3"),
        ('absTime("soon")', "absTime() cannot read 'soon' as a time"),
    ],
)
def test_syntax_error_reports_reason_and_position(source, message):
    with pytest.raises(ExpressionError) as exc_info:
        cell_from_text(source)
    assert str(exc_info.value) == message


@deterministic_settings
@given(special_character_text, special_character_text)
def test_quoted_string_round_trips(first, second):
    assert cell_from_text(quote(first)) == first
    cell = cell_from_text(f"{{{quote(first)}, {quote(second)}}}")
    assert compile_cell(cell).evaluate({}, now=0) == [first, second]


@deterministic_settings
@given(
    st.recursive(
        st.integers(-(2**63), 2**63 - 1) | st.floats() | st.booleans() | special_character_text, st.lists
    )
)
def test_values_round_trip_through_cells(value):
    assert repr(compile_cell(cell_from_value(value)).evaluate({}, now=0)) == repr(value)


TOKENS = [*"()[]{},;.?:+-!<=&|\\\"' 0159ae_", "&&", "=?=", "MY.", "is", "true", "f(", "1.5", "/*", "é", "\n"]


@settings(deterministic_settings, max_examples=500)
@given(st.lists(st.sampled_from(TOKENS), max_size=6).map("".join))
def test_any_text_is_rejected_or_stored_losslessly(text):
    try:
        expression = compile_text(text)
    except ExpressionError:
        with pytest.raises(ExpressionError):
            cell_from_text(text)
    else:
        assert repr(cell_from_text(text)) == repr(expression.cell) == repr(compile_cell(expression.cell).cell)
        assert cell_to_text(expression.cell) == expression.text


def test_attribute_names():
    names = ["Owner", "_x1", "", "1x", "a.b", "a b", "é", "True", "isnt"]
    assert [name for name in names if is_attribute_name(name)] == ["Owner", "_x1"]


@pytest.mark.parametrize(
    ("statement", "forbidden_module"),
    [
        (
            "[cell_to_text(cell_from_text(text)) for text in ('1', '2.5', 'true', quote('a'))]",
            "pyschedd.classad.parser",
        ),
        ("cell_from_text('TARGET.Memory > 1 && regexp(a, b)')", "pyschedd.classad.compiler"),
        (
            "from pyschedd.classad import expression as e; e.compile_text('int(a)').evaluate({}, now=0)",
            "re",
        ),
    ],
)
def test_commands_import_only_required_modules(statement, forbidden_module):
    program = f"""import sys
before = set(sys.modules)
from pyschedd.classad.cells import *
{statement}
print(*set(sys.modules) - before)"""
    loaded = subprocess.run(
        [sys.executable, "-X", "lazy_imports=all", "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {forbidden_module, "re", "typing", "collections"} & set(loaded.split())
