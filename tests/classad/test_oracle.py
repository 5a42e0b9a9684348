"""Random expressions, compared with HTCondor's own ClassAd library."""

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pyschedd.classad.cells import cell_to_text, to_lowercase_keys
from pyschedd.classad.expression import compile_cell, compile_text, evaluate_attribute
from pyschedd.classad.formats import FORMATS, read_ads
from pyschedd.classad.values import ERROR, UNDEFINED

classad2 = pytest.importorskip("classad2")
pytest.importorskip("htcondor2")  # adds the stringList functions and others

MY_ATTRIBUTES = """N = 5; R = 2.5; S = "Hello, World"; L = {10, 20.5, "x"}; E = N * 2 + Missing;
C = {N + 1, S};
    Rec = [a = 1; b = a + N; c = [d = a; e = parent.b]]; Recs = {[a = 1], [a = 2; N = 0]};
    Wants = T + TARGET.U"""
# Typical values and edge cases for each operand type.
ATOMS = {
    "i": "0 1 2 3 7 -1 -3 64 100 86461 N MY.n Rec.b L[0] true",
    "n": "0 1 -7 12 2.5 -1.25 0.0 1e3 .5 0.1 1e308 1.5e-9 R N false 9007199254740993 9223372036854775807",
    "s": '""~"abc"~"ABC"~"a,b, c"~"12"~" 3.5x"~"x@y@z"~"1.10.2"~"1.09"~'
    '"é"~"a\\"b"~"a\\b"~"1,2.5"~"_"~S~"true"',
    "j": "0 1 2 -1 -3 100 86461 N true 2.5 Missing error",
    "d": '","~" "~"@."~"b"',
    "p": r'"^[a-c]+"~"B"~"(l+)(o)?"~"\\d+$"~"(?i)hello|C"~"[[:alpha:]]{2}"~"("~"."~"\\Q.\\E"~"(a)|(b)"',
    "o": '""~"i"~"g"~"f"~"ix"',
    "c": '"<"~"=="~"is"~">="~"isnt"~"!="~"?"',
    "l": 'L C {} {1,2,3} {-4,N} {"a","B"} {2,0.5,undefined} {true} Recs Recs.a',
    "t": 'relTime("1:30")~relTime("2d 3h")~relTime(90)~relTime(183600)~relTime(-90.5)~'
    'absTime("2003-01-25T09:00:00-06:00")~absTime(9,3600)',
    "x": 'undefined error Missing E Rec Rec.c.e Rec.N Rec.zz Rec["A"] [] [b=1;aa=2].aa Wants TARGET.N',
}
ATOMS = {kind: text.split("~" if "~" in text else None) for kind, text in ATOMS.items()}
# Functions, with the type codes of their arguments; "a" is any type.
CALLS = """isUndefined:a isError:a isString:a isInteger:a isReal:a isBoolean:a isList:a isClassAd:a
    isAbsTime:a isRelTime:a int:a real:a string:a bool:a strcat:saa join:dl join:dsa join:l toUpper:s
    toLower:a substr:sj substr:sjj size:a strcmp:ss stricmp:ss floor:n ceiling:n round:n pow:ni pow:nn
    quantize:nn quantize:nl member:al identicalMember:al sum:l avg:l min:l max:l anyCompare:cla
    allCompare:cla ifThenElse:aaa split:s split:sd splitUserName:s splitSlotName:s stringListSize:s
    stringListSize:sd stringListSum:s stringListAvg:s stringListMin:s stringListMember:ss
    stringListIMember:ssd stringListSubsetMatch:ss stringListISubsetMatch:ss stringListsIntersect:ss
    stringListsIntersect:ssd regexp:ps regexp:pso regexpMember:pl regexps:pss replace:psso replaceAll:pss
    stringList_regexpMember:ps versioncmp:ss versionGE:ss versionLT:ss version_in_range:sss interval:j
    getHours:t getDays:t getYear:t getDayOfWeek:t splitTime:t formatTime:j formatTime:ts noSuch:a
    envV1ToV2:s mergeEnvironment:ss argsToList:s listToArgs:l userHome:ss size:aa"""
OPERATORS = "+ - * / % < <= == != >= > =?= =!= is isnt && || & | ^ << >> >>>"


def generate_expression(rng, depth, kind="a"):
    if kind == "a" or (kind in "nsl" and rng.random() < 0.15):
        kind = rng.choice("iinnnsslxxt")
    if depth == 0 or kind in "djpoc" or rng.random() < 0.3:
        return rng.choice(ATOMS[kind])
    shape = rng.randrange(12)
    if shape < 5:
        name, kinds = rng.choice(CALLS.split()).split(":")
        return f"{name}({', '.join(generate_expression(rng, depth - 1, item) for item in kinds)})"
    first, second, third = (
        generate_expression(rng, depth - 1, item) for item in (kind, rng.choice([kind, "a"]), "a")
    )
    if shape < 9:
        text = f"{first} {rng.choice(OPERATORS.split())} {second}"
        return f"({text})" if shape < 7 else text
    forms = [
        "{2} ? {0} : {1}",
        "({2}) ?: ({0})",
        "-({0})",
        "!{0}",
        "~{0}",
        "+{0}",
        "{{{0}, {1}}}[1]",
        "L[{3}]",
    ]
    return rng.choice(forms).format(first, second, third, rng.choice(ATOMS["j"]))


def normalize_value(value):
    """Convert a value of either library to a common representation."""
    if value is UNDEFINED or value is classad2.Value.Undefined:
        return "undefined"
    if value is ERROR or value is classad2.Value.Error:
        return "error"
    return repr(value)


def assert_matches_htcondor(text):
    # Lists, records and times are compared as strings.
    ad = f"[{MY_ATTRIBUTES}; X = {text}; Y = isReal(X) || isInteger(X) || isBoolean(X) ? X : string(X)]"
    our_ad = to_lowercase_keys(read_ads(ad)[0])
    assert normalize_value(evaluate_attribute("Y", our_ad, now=0)) == normalize_value(
        classad2.ClassAd(ad).eval("Y")
    ), text
    reference_ad, cell = classad2.ClassAd(f"[X = {text}]"), our_ad["x"]
    assert f"X = {cell_to_text(cell)}\n" == reference_ad.printOld()
    assert FORMATS["new"].format_ad({"X": cell}) == f"{reference_ad!r}\n"
    assert FORMATS["json"].format_ad({"X": cell}) == reference_ad.printJson() + "\n"
    assert compile_cell(cell).cell == cell


INTENTIONAL_DIFFERENCES = re.compile(
    r"""(?=.*Time\().*(?:[*/~]|<<|>>>|pow|e308|\d{15}|Time\(split)  # HTCondor's times overflow at 32 bits
      | (?=.*(?:split|ToList)).*(?:=[?!]=|\bis(?:nt)?\b|identical)  # its lists are of two types
      | .*regexpMember\("\("                                        # it overlooks a broken pattern here""",
    re.VERBOSE,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(st.randoms(use_true_random=False))
def test_random_expressions_match_htcondor(rng):
    text = generate_expression(rng, depth=3)
    assume(not INTENTIONAL_DIFFERENCES.match(text))
    assert_matches_htcondor(text)


HANDWRITTEN_EXPRESSIONS = r"""eval("N + 1")
eval(Missing)
unparse(E)
unparse(MY.E)
unparse(1)
unresolved(Wants)
unresolved(E)
unresolved(Missing)
unresolved(Wants, "^u")
countMatches(a > 1, Recs)
countMatches(a, Missing)
evalInEachContext(a + N, Recs)
evalInEachContext(E, Recs)
[a = [b = .N; c = self.b]].a.c
MY["N"]
MY.Missing
envV1ToV2("b=1 2;a=x; c=")
envV1ToV2("|b=1;2|a=x")
mergeEnvironment("b=1 a='x y'", undefined, "b=it''s c=''''")
argsToList("a 'b c'd '' 'it''s'")
argsToList("a 'b")
argsToList("a 'b c'", 1)
listToArgs({"a  b", "", "it's"})
listToArgs({"a", "b"}, 1)
userHome("root")
userHome("no such user", "/x")
userMap("groups", "ann", "a", "b")
split("a,,b, ,c")
regexps("(\\w+)@(?<host>\\w+)", "ann@here", "\\2:\\1")
replaceAll("é|b", "aébc", "<\\0>")
regexp("^a(?i)b|c\\z", "C")
regexp("^(a(?i)b)c", "aBC")
regexp("(?<x>a)\\k<x>[[:digit:]-]\\x{41}", "aa-A")
regexp("a b", "ab", "x")
regexp("^a{e}$", "b")
regexp("^a{e}$", "a{e}")
regexp("^(a)\\g1\\g{1}\\Q.+\\E\\h\\H\\N\\Z", "aaa.+ bc\n")
regexp("^(?'x'\\((?1)*\\))$", "(()())")
regexps("a\\K(b+)", "abb", "\\0")
regexp("^\\p{Lu}\\d{2,3}$", "A12")
regexp("(a{1000}){70000}", "a")
versioncmp("1.002", "1.01")
versioncmp("a10", "a9")
formatTime(1000000000, "%a %j %H:%M")
formatTime(splitTime(1000000000))
absTime("20030125 0900Z")
absTime("2003-01-25T09:00:00-06:00") - absTime(9, 3600)
relTime(90) * 2.5 / 3
relTime("1+02:03:04.5")
relTime("-1:02:03")
real("0x1p4")
int("1e3x")
"a" "b\101\n" /* joined */
'odd name' ?: 2"""


@pytest.mark.parametrize("text", HANDWRITTEN_EXPRESSIONS.splitlines())
def test_handwritten_expressions_match_htcondor(text):
    assert_matches_htcondor(text)


@pytest.mark.parametrize("text", [r'"a\b"', r'"a\\b"', r'"a\"b"', r'"a\\"b"', r'"a\"', r'"\"\""', r'"\\"'])
def test_old_syntax_strings_match_htcondor(text):
    assert compile_text(text).cell == classad2.parseOne(f"X = {text}\n", classad2.Parser.Old)["X"]
