import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd.settings.errors import ConfigError
from pyschedd.settings.loader import from_text
from pyschedd.settings.macros import Scope
from pyschedd.settings.statements import Definition, Reader


def read_statements(text, **options):
    """Return the table that `text` defines, and the lines that are not definitions."""
    table, other_lines = {}, []
    for statement in Reader(Scope(table.get, os.environ), **options).read_text(text, "f"):
        if isinstance(statement, Definition):
            table[statement.name.lower()] = statement.raw
        else:
            other_lines.append((statement.line, statement.text))
    return table, other_lines


@pytest.mark.parametrize(
    ("text", "raw"),
    [
        ("\ufeff  X\t=  a # b \r\n", "a # b"),
        ("X=a=b:c", "a=b:c"),
        ("X = a \\\n  # left out \\\n  b", "a b"),
        ("# no continuation \\\nX = 1", "1"),
        ("X = a \\", "a "),
        ("X = $(Y)\nX = $(X), $(x:d) $(Z:$(X))", "$(Y), $(Y) $(Z:$(Y))"),
        ("X = $(X:d) e", "d e"),
        ("X = /a/b.c\nX = $Fn(X)", "b"),
        ("X += 1\nX += 2\nX +,= 3\nX +&&= 4", "1 2,3 && 4"),
        ("X = old\nX @=end\n $(X)\n\n # c\n if y\n@end", "old\nif y"),
        ("N = X\n$(N:Y) = 1", "1"),
        ("if false\nX @=end\nelse\n@end\nnonsense\nendif\nX = 1", "1"),
        ("if false\nif broken\nelse\nX = 1\nendif\nelif true\nX = 2\nelif broken\nelse\nX = 3\nendif", "2"),
        (":if true\n:X = 1\n:endif", "1"),
        ("include command : echo X = $(DOLLAR)(Y)", "$(Y)"),
        ("include : \"echo 'X = a   b'\" |", "a   b"),
        ("include ifexist : /no/such\ninclude ifexist command : /no/such\nX = 1", "1"),
    ],
)
def test_definitions(text, raw):
    table, other_lines = read_statements(text)
    assert (table["x"], other_lines) == (raw, [])


TRUE_CONDITIONS = [
    "true",
    "YES",
    "-1.5",
    "!false",
    "! $(Unset)",
    "defined A",
    "defined $(A)",
    "defined use ROLE:Submit",
]
TRUE_CONDITIONS += ["version >= 25.7", "version == 25.7", "version < 25.10.0", "$(A) > 3 && true", "$INT(A)"]
FALSE_CONDITIONS = [
    "f",
    "0",
    "$(Unset)",
    "defined Empty",
    "defined $(Unset)",
    "!defined A",
    "defined use ROLE:None",
]
FALSE_CONDITIONS += ["version > 25.7", "version != 25.7.2", "!true && false"]


@pytest.mark.parametrize("condition", TRUE_CONDITIONS + FALSE_CONDITIONS)
def test_conditions(condition):
    table, _ = read_statements(f"A = 5\nEmpty =\nif {condition}\nX = 1\nendif")
    assert ("x" in table) == (condition in TRUE_CONDITIONS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A-B = 1", "Illegal Identifier: <A-B>"),
        ("+A = 1", "Illegal Identifier"),
        ("X @=end\n@other", "scanning for '@end'"),
        ("if true\nX = 1", "endif"),
        ("else", "else without matching if"),
        ("if maybe", "maybe is not a valid if condition"),
        ("if version >= 9", "version literal"),
        ("error 3 : stop $(Y:now)", "stop now"),
        ("include : /no/such", "can't open file /no/such: No such file"),
        ("include : /", "Is a directory"),
        ("include maybe : x", "unexpected keyword"),
        ("include command : /no/such", "not a valid command"),
        ("include command :", "not a valid command"),
        ("use ROLE : Submit", "does not recognise"),
        ("X\0 = 1", "UTF-16"),
    ],
)
def test_errors_have_a_location(text, cause):
    with pytest.raises(ConfigError, match=f"^f:2: .*{cause}"):
        read_statements("# first\n" + text)


def test_submit_only_lines_are_passed_to_the_caller():
    text = "+A = 1\n+A = $(MY.A) + 1\n-B = x\nerror = e.txt\n"
    text += "queue\nqueue a in (x=1)\nSET A b == c ? 1 : 2\nqueue = 2"
    table, other_lines = read_statements(text, submit=True)
    assert table == {"my.a": "1 + 1", "my.b": "", "error": "e.txt"}
    assert other_lines == list(enumerate(text.split("\n"), 1))[4:]


def test_the_caller_can_read_inline_items():
    reader = Reader(Scope({}.get, {}), submit=True)
    statements = reader.read_text("queue from (\n if = 1\n\n)\nX = 1", "f")
    assert next(statements).text == "queue from ("
    assert [reader.read_line().text, reader.read_line().text] == ["if = 1", ")"]
    assert next(statements).location == "f:5"


def test_statements_in_a_block_have_line_numbers():
    block = from_text("\nT @=end\n# why\nSET A 1\n\nSET B \\\n 2\nSET C 3\n@end").get_definition("T")
    lines = Reader(Scope({}.get, {})).read_definition(block)
    assert (block.line, block.last_line) == (2, 9)
    assert [(line.line, line.text) for line in lines] == [(4, "SET A 1"), (6, "SET B 2"), (8, "SET C 3")]


def test_includes_can_be_forbidden():
    with pytest.raises(ConfigError, match="not allowed"):
        read_statements("include command : true", includes=False)


def test_a_file_that_includes_itself_is_refused(tmp_path):
    path = tmp_path / "loop"
    path.write_text(f"\ninclude : {path}")
    with pytest.raises(ConfigError, match="loop:2: includes nested too deep"):
        read_statements(f"include : {path}")


def test_command_output_can_be_cached(tmp_path):
    cache_path = tmp_path / "kept"
    assert read_statements(f"include command into {cache_path} : echo X = 1")[0] == {"x": "1"}
    assert read_statements(f"include command into {cache_path} : echo X = 2")[0] == {"x": "1"}
    with pytest.raises(ConfigError, match="status 1"):
        read_statements(f"include command into {cache_path}2 : false")
    assert os.listdir(tmp_path) == ["kept"]


def test_a_value_that_doubles_itself_is_refused():
    with pytest.raises(ConfigError, match=r"f:26: .* characters"):
        read_statements("A = x\n" + "A = $(A)$(A)\n" * 90)


WORDS = [
    "A",
    "b",
    " ",
    " ",
    "\n",
    "\n",
    "=",
    ":",
    "@",
    "+",
    "\\",
    "#",
    "$(A)",
    "$(",
    ")",
    "(",
    "[",
    "!",
    "\r",
    "1",
]
WORDS += ["if ", "else", "endif", "defined ", "version ", "use ", "ROLE", "Submit", "warning", "@=e", "@e"]


@settings(derandomize=True, deadline=None, database=None, max_examples=600)
@given(st.lists(st.sampled_from(WORDS), max_size=14).map("".join))
def test_any_text_loads_or_is_refused_with_a_line(text):
    try:
        loaded = from_text(text)
        for name in loaded.get_names():
            assert 1 <= loaded.get_definition(name).line <= text.count("\n") + 1
            loaded.get_text(name)
    except ConfigError as error:
        assert 1 <= error.line <= text.count("\n") + 1
