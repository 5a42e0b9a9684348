import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd.settings.errors import MacroError
from pyschedd.settings.macro_syntax import Macro, PerRowMacro, RowVariable, parse_template
from pyschedd.settings.macros import Scope

TABLE = {
    "a": "x",
    "n": "5",
    "half": "2.5",
    "empty": "",
    "pointer": "N",
    "file": "/data/run/input.tar.gz",
    "quoted": '"/a b/c.txt"',
    "colours": "red, green ,blue",
    "joined": 'strcat("a", "b")',
    "out": "$(a).$(Process).txt",
    "twice": "$(Process) * 2 + 1",
}
ENVIRON = {"FLAVOUR": "mint", "INDIRECT": "$(a)", "LOOP": "$ENV(LOOP)"}
hypothesis_settings = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def make_scope(**overrides):
    return Scope((TABLE | overrides).get, ENVIRON, directory="/here", now=100.0, ad={"cpus": 4})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$(A)$(unset)$()", "x"),
        ("$(unset:a b,c) $(empty:spare) $(a:unused)", "a b,c spare x"),
        ("$(unset:$(unset:$(a))) $(a:$(unset:$(n)))", "x x"),
        ("$($(pointer)) $(a$(empty)) $($(colours))", "5 x $(red, green ,blue)"),
        ("$(DOLLAR)(a) $$(a) $$($(a)) $$$(a) $$([1+$(n)])", "$(a) $$(a) $$(x) $$x $$([1+5])"),
        ("$ENV(FLAVOUR) $ENV(NONE) $ENV(NONE:d) $ENV(INDIRECT)", "mint UNDEFINED d x"),
        ("$INT(half) $INT(2*3) $INT($(n)*2) $INT(max({1,n?:7}),%02d) $INT(true)", "2 6 10 07 1"),
        ("$INT(n,%03d) $INT(-1,%x) $INT(-1,%llx) $INT(n,%%%d%%)", "005 ffffffff ffffffffffffffff %5%"),
        (
            "$REAL(n) $REAL(1/3.0) $REAL(n,%.2f) $REAL(n,%g) $REAL(1e20)",
            "5 0.3333333333333333 5.00 5.0 1E+20",
        ),
        ("$STRING(joined) $STRING(joined,[%4s]) $STRING(a) $STRING(quoted)", "ab [  ab] x /a b/c.txt"),
        ("$EVAL(joined) $EVAL(half) $EVAL(Cpus * 2) $EVAL(time())", "ab 2.500000000000000E+00 8 100"),
        ("$SUBSTR(file,-2) $SUBSTR(file,1,-7) $SUBSTR(file,n,n)$SUBSTR(unset,1)", "gz data/run/input /run/"),
        ("$CHOICE(1,colours) $CHOICE(0, a, b) $CHOICE($(n)-4,a,b)", "green a b"),
        ("$RANDOM_CHOICE(only) $RANDOM_INTEGER(3,4,5)", "only 3"),
        ("$Fp(file) $Fpb(file) $Fd(file) $Fdd(file) $Fdb(file)", "/data/run/ /data/run run/ data/run/ run"),
        (
            "$Fn(file) $Fx(file) $Fxb(file) $Fdnx(file) $Fnx($(file))",
            "input.tar .gz gz run/input.tar.gz input.tar.gz",
        ),
        ("$Fq(a) $Fqa(quoted) $Fw(quoted) $Ff(a) [$Fp(a)]", "\"x\" '/a b/c.txt' \\a b\\c.txt /here/x []"),
        (
            "$Fn(.bashrc) $BASENAME(file) $BASENAME(file, .tar.GZ) $DIRNAME(file)",
            ".bashrc input.tar.gz input /data/run/",
        ),
    ],
)
def test_expansion(text, expected):
    assert make_scope().expand(text) == expected


@pytest.mark.parametrize(
    "text", ["$", "$a", "$( a )", "$(a", "$(unset:a-b)", "$FOO(a)", "$env(HOME)", "$Fz(a)"]
)
def test_invalid_macro_syntax_is_literal_text(text):
    assert make_scope().expand(text) == text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("$INT(a)", "x does not evaluate to an integer"),
        ("$INT(1e300)", "does not evaluate to an integer"),
        ("$INT(n,%s)", "'%s' is not a valid format"),
        ("$INT(n,%d%d)", "not a valid format"),
        ("$INT(n,%999999999d)", "not a valid format"),
        ("$REAL(a)", "x does not evaluate"),
        ("$SUBSTR(a)", "no length"),
        ("$CHOICE(2,a,b)", "index 2 is out of range"),
        ("$CHOICE(0,unset)", 'no list named "unset"'),
        ("$RANDOM_INTEGER(5,3)", "min > max"),
        ("$RANDOM_INTEGER()", "invalid min"),
        ("$ENV(LOOP)", "nested more than 100 deep"),
        ("$(" * 5000 + "a" + ")" * 5000, "nested more than 100 deep"),
    ],
    ids=lambda text: text[:30],
)
def test_errors_name_their_cause(text, cause):
    with pytest.raises(MacroError, match=cause):
        make_scope().expand(text)


def test_a_cycle_error_lists_its_macros():
    with pytest.raises(MacroError, match="P -> Q -> P"):
        make_scope(p="$(q)", q="$INT(p)").get_value("p")


@pytest.mark.parametrize(
    ("last", "cause"), [("", "pieces"), ("x" * 100_000, "characters")], ids=["empty", "long"]
)
def test_doubling_macros_are_refused(last, cause):
    doubling_scope = make_scope(**{f"m{i}": f"$(m{i + 1})$(m{i + 1})" for i in range(60)}, m60=last)
    with pytest.raises(MacroError, match=cause):
        doubling_scope.get_value("m0")
    with pytest.raises(MacroError, match=cause):
        doubling_scope.split("$(m0)", {"process"})


def test_undefined_names_are_collected():
    macro_scope = make_scope()
    macro_scope.expand("$(Typo) $(other:d) $(empty) $(a)")
    assert macro_scope.undefined == {"Typo"}


def test_split_leaves_placeholders_for_row_variables():
    before, process, between, item, int_piece = make_scope().split(
        "$INT(n)$(out) $(Item:$(a))$INT(twice)", {"process", "item"}
    )
    assert (before, between) == ("5x.", ".txt ")
    assert isinstance(process, RowVariable)
    assert (process.name, item.name, item.default) == ("process", "item", "x")
    assert isinstance(int_piece, PerRowMacro)
    assert make_scope().split("$(a) $Fn(file)", {"process"}) == ["x input.tar"]


def test_random_values_are_independent_per_row():
    assert set(make_scope().expand_rows("$RANDOM_INTEGER(0,4,2)$RANDOM_CHOICE(a,b)", {}, 500)) == {
        number + letter for number in "024" for letter in "ab"
    }


def test_arithmetic_on_a_column():
    columns = {"process": ["0", "7", "12"]}
    assert make_scope().expand_rows("$INT(twice,%03d) $INT(Process)", columns, 3) == [
        "001 0",
        "015 7",
        "025 12",
    ]
    assert make_scope(tens="1$(Process)+1").expand_rows("$INT(tens)", columns, 3) == ["11", "18", "113"]


PIECES = [
    "$(",
    "$$(",
    "$INT(",
    "$Fn(",
    "$CHOICE(",
    "$SUBSTR(",
    "$STRING(",
    "$ENV(",
    ")",
    ")",
    "(",
    ":",
    ",",
    "%d",
]
PIECES += [
    "a",
    "item",
    "twice",
    "out",
    "Process",
    "$(Process)",
    "$(item)",
    "$(item:$(out))",
    "$",
    " ",
    "1",
    "+",
]
texts = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)
sums = st.lists(st.sampled_from(["$(Process)", "$(item)", *"+-*/%()1.0e ", "<", "?", ":"]), max_size=6).map(
    "".join
)
cells = st.sampled_from(["", "0", "3", "010", "-2", "a.b", "$(a)", "$(Process)", "$(empty)"])


def call_catching_macro_error(function):
    try:
        return function()
    except MacroError:
        return "refused"


@hypothesis_settings
@given(st.one_of(texts, st.just("$INT(sum)")), sums, st.lists(cells, min_size=1, max_size=3))
def test_columns_expand_as_rows_do(text, total, items):
    columns = {"process": [str(row) for row in range(len(items))], "item": items}
    row_scopes = [make_scope(sum=total, process=str(row), item=item) for row, item in enumerate(items)]
    expected = call_catching_macro_error(lambda: [row_scope.expand(text) for row_scope in row_scopes])
    assert (
        call_catching_macro_error(lambda: make_scope(sum=total).expand_rows(text, columns, len(items)))
        == expected
    )


@hypothesis_settings
@given(texts)
def test_parsing_round_trips(text):
    assert (
        "".join(part.source if isinstance(part, Macro) else part for part in parse_template(text).parts)
        == text
    )
