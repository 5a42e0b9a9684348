import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd.classad.formats import FORMATS, write_ads
from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd.common.options import Command
from pyschedd.tools.job_selection import build_selector, build_selector_from_options
from pyschedd.tools.output.long_format import AdPrinter
from pyschedd.tools.output.output_options import OUTPUT_OPTIONS, select_printer
from pyschedd.tools.output.printf import PrintfFormat, unescape_text
from pyschedd.tools.output.table import Column, Table
from pyschedd.tools.queue_views.local_ads import project_ads
from pyschedd_protocol.ad_frame import Frame

deterministic_settings = settings(derandomize=True, deadline=None, database=None, max_examples=150)
ADS = [
    {"ClusterId": 7, "ProcId": 0, "Word": "one", "Half": b"ProcId / 2.0"},
    {"ClusterId": 7, "ProcId": 1, "Half": b"ProcId / 2.0"},
]


def parse_options(*arguments):
    return list(Command("", "", OUTPUT_OPTIONS).parse_arguments(arguments))


def render_output(*arguments, ads=ADS):
    output = select_printer(parse_options(*arguments))
    return "".join(output.render([project_ads(ads, output.projection, 0)]))


def test_arguments_are_converted_to_a_selector():
    assert build_selector([]) == {}
    assert build_selector(["12", "012.3", "13.", "ada", "1.2.3", "١"], ["a", "b || c"]) == {
        "ids": ["12", "12.3", "13"],
        "owners": ["ada", "1.2.3", "١"],
        "constraint": "(a) && (b || c)",
    }
    assert build_selector_from_options(parse_options("-af", "Cmd", "-", "4")) == {"ids": ["4"]}


def test_empty_constraint_is_rejected():
    with pytest.raises(UsageError, match="empty"):
        build_selector([], [" "])


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["-af", "Word", "Half"], "one 0.0\nundefined 0.5\n"),
        (["-af:jl,", "Word"], "ID = 7.0, Word = one\nID = 7.1, Word = undefined\n"),
        (["-af:l", "ProcId % 2"], "ProcId % 2 = 0\nProcId % 2 = 1\n"),
        (["-af:h", "Word", "ProcId"], "Word ProcId\none  0     \nundefined 1     \n"),
        (["-af:r", "half", "1+1"], "ProcId / 2.0 1 + 1\n" * 2),
        (["-format", "%s;", "word", "-format", "%s;", "Half"], "one;ProcId / 2.0;ProcId / 2.0;"),
        (["-format", "%d ", "5000000000 + ProcId"], "5000000000 5000000001 "),
        (["-format", "%x %d\\n", "-ProcId"], "0 %d\nffffffff %d\n"),
        (["-format", "%Y", "-1"], "    ???    " * 2),
        (["-format", "<%s>", '""'], "<><>"),
        (["-long", "-attributes", "word"], 'word = "one"\n\n'),
    ],
)
def test_output_options_format_ads(arguments, text):
    assert render_output(*arguments) == text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-json", "-xml"], "both XML and JSON"),
        (["-long:yaml"], "names no form"),
        (["-af", "-long"], "at least one attribute"),
        (["-format", "%99999999999d", "ProcId"], "more than 10,000"),
        (["-print-format", "/no/such/file"], "No such file"),
    ],
)
def test_invalid_options_raise_specific_errors(arguments, message):
    with pytest.raises(PyscheddError, match=message):
        render_output(*arguments)


def test_equal_values_of_different_types_render_differently():
    frame = Frame(4, {}, {"A": [1, True, 1.0, 1]})
    assert "".join(Table([Column("A", "A")]).render([frame])) == "A\n1\ntrue\n1.0\n1\n"


def test_auto_width_column_is_measured_over_all_frames():
    table = Table([Column("A", "A", width=-1, auto_width=True), Column("B", "B", width=2, truncates=True)])
    frames = [Frame(1, {"A": "x", "B": "long"}, {}), Frame(2, {"B": 5}, {"A": ["wide", "y"]})]
    assert "".join(table.render(frames)) == "A    B \nx    lo\nwide  5\ny     5\n"


def test_unescape_text_decodes_c_escapes():
    assert unescape_text(r"\t\x41\101\\n\q\n" + "\\") == "\tAA\\nq\n\\"


@deterministic_settings
@given(st.text("%-+ #0'.159lhdsvVrxcfgTYn*\\|", max_size=7), st.sampled_from([3, -3, 2.5, True, "é", None]))
def test_any_format_prints_the_same_for_shared_and_varying_cells(text, cell):
    try:
        PrintfFormat(text)
    except UsageError:
        return
    frames = Frame(2, {"A": cell, "MY.A": cell}, {}), Frame(2, {}, {"A": [cell] * 2, "MY.A": [cell] * 2})
    shared, varying = (
        "".join(Table([PrintfFormat(text).build_column("A")]).render([frame])) for frame in frames
    )
    assert shared == varying


cells = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-20, 20),
    st.text('0a"\\</é\n', max_size=3),
    st.sampled_from([0.5, b"A + 1", b"{ 1,2 }", b"undefined"]),
)


@st.composite
def generate_frames(draw):
    size = draw(st.integers(1, 3))
    column = st.lists(
        draw(st.sampled_from([cells, st.integers(), st.text("a0")])), min_size=size, max_size=size
    )
    common = draw(st.dictionaries(st.sampled_from(["b", "D"]), cells))
    return Frame(size, common, draw(st.dictionaries(st.sampled_from(["A0", "c", "E"]), column)))


@deterministic_settings
@given(st.lists(generate_frames(), max_size=3), st.sampled_from(list(FORMATS)))
def test_ad_printer_matches_per_ad_serialization(frames, format_name):
    ads = [ad for frame in frames for ad in frame.iter_ads() if ad or format_name not in ("long", "jsonl")]
    text = "".join(AdPrinter(format_name).render(frames))
    assert text == write_ads(ads, format_name)
    if format_name == "json" and ads:
        assert len(json.loads(text)) == len(ads)


def test_ad_printer_renders_a_large_frame():
    frame = Frame(1000, {"Cmd": "x"}, {"ProcId": list(range(1000))})
    assert json.loads("".join(AdPrinter("json").render([frame]))) == list(frame.iter_ads())


def test_print_format_accepts_bom_and_crlf(tmp_path):
    lines = [
        "SELECT",
        "# a comment",
        "",
        "ProcId AS N \\",
        " WIDTH 3",
        "Word PRINTF '<%s>' OR *",
        "GROUP BY ProcId DESCENDING",
    ]
    (tmp_path / "table").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert render_output("-pr", str(tmp_path / "table")) == "N   Word \n  1 *    \n  0 <one>\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Cmd PRINTAS NOTHING", "PRINTAS NOTHING is not supported"),
        ("Cmd WIDTH wide", "WIDTH takes"),
        ("Cmd AS", "AS needs a value"),
        ("Cmd AS Two words", "words is not supported"),
        ("Cmd + AS Sum", "at character 6"),
        ("JOIN Machine", "JOIN"),
    ],
)
def test_print_format_error_includes_the_line_number(tmp_path, line, message):
    (tmp_path / "table").write_text(f"SELECT\n{line}\n")
    with pytest.raises(PyscheddError, match=f"table, line 2: .*{message}"):
        render_output("-pr", str(tmp_path / "table"))
