"""Item lists as spreadsheets export them."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pyschedd.submit.errors import SubmitError


@pytest.fixture
def read_rows(column, work_directory):
    def read(file_name, text, variables="city,size", options=""):
        (work_directory / file_name).write_text(text)
        shown = "|".join(f"$({name})" for name in variables.split(","))
        return column("Out", f"output = {shown}\nqueue {variables} from {options} {file_name}")

    return read


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("a.csv", "New York,1\nOslo,2\n"),
        ("a.txt", "city,size\nNew York,1\nOslo,2\n"),
        ("a.CSV", "\ufeff City , SIZE\r\nNew York , 1\r\n,\r\nOslo,2\r\n"),
        ("a.csv", '"city","size"\n"New York","1"\n"Oslo","2"\n'),
        ("a.csv", "size,notes,city\n1,x,New York\n2,,Oslo\n"),
        ("a.csv", "sep=,\ncity,size,\nNew York,1,\nOslo,2,\n,,\n"),
        ("a.tsv", "\tcity\tsize\n0\tNew York\t1\n1\tOslo\t2\n"),
        ("a.tsv", "New York\t1\nOslo\t2\n"),
        ("a.txt", "notes\tcity\tsize\n\tNew York\t1\nx\tOslo\t2\n"),
    ],
)
def test_exported_lists_give_the_same_items(read_rows, file_name, text):
    assert read_rows(file_name, text) == ["New York|1", "Oslo|2"]


@pytest.mark.parametrize(
    ("file_name", "text", "expected"),
    [
        ("a.txt", "size city\n1 Oslo\n", ["Oslo|1"]),
        ("a.txt", 'a "b, c"\nd,"e"\n', ['a|"b, c"', 'd|"e"']),
        ("a.txt", "base\nfast,-O2\nsmall,-Os\n", ["base|", "fast|-O2", "small|-Os"]),
        ("a.txt", "a 1\nb,2\nc,3\n", ["a|1", "b|2", "c|3"]),
        ("a.txt", "a cd x; ls\nb cd y; ls\n", ["a|cd x; ls", "b|cd y; ls"]),
        ("a.txt", "x y\ncity size\n", ["x|y", "city|size"]),
        ("a.csv", "a 1\nb 2\n", ["a|1", "b|2"]),
        ("a.csv", "a,\nb,2\nc,3\nd\n", ["a|", "b|2", "c|3", "d|"]),
        ("a.csv", '"a,b",1, "2",\nc,5" disk\n', ['a,b|1, "2",', 'c|5" disk']),
        ("a.csv", "city,size\n", []),
    ],
)
def test_other_lists_keep_their_meaning(read_rows, file_name, text, expected):
    assert read_rows(file_name, text) == expected


@pytest.mark.parametrize(
    ("file_name", "text", "message"),
    [
        ("a.txt", "a;1\nb;2\n", "a.txt:1: the row 'a;1' is separated by semicolons"),
        ("a.csv", "New York;1,5\nSan Jose;2,5\n", "semicolons"),
        ("a.csv", "Report\n\ncity;size\na;1\n", "a.csv:3: .* semicolons"),
        ("a.txt", "a|1\nb|2\n", "vertical bars"),
        ("a.csv", "Report,\n,\ncity,size\na,1\n", "a.csv:1: .* title above the header"),
        ("a.csv", "Report\na,1\nb,2\n", "a.csv:1: .* looks like a title"),
        ("a.txt", "Cities of 2026\na,1\nb,2\n", "looks like a title"),
        ("a.txt", "Cities\n\na 1\nb 2\n", "looks like a title"),
        ("a.csv", 'a,1\n"b\nc",2\n', "a.csv:2: .* unclosed quote"),
        ("a.csv", "city,size\n,km\na,1\nb,2\n", "a.csv:2: .* row of units"),
        ("a.csv", "city,size\na,1\nb,2\nTotal,,3\n", "a.csv:4: .* totals row"),
    ],
)
def test_misread_rows_are_refused(read_rows, file_name, text, message):
    with pytest.raises(SubmitError, match=message):
        read_rows(file_name, text)


def test_a_header_must_name_every_variable(read_rows):
    with pytest.raises(SubmitError, match="no column for size"):
        read_rows("a.csv", "city,year\na,1\n", "city,size,year")


def test_a_single_variable_has_a_header_only_in_a_file(read_rows, column):
    assert read_rows("a.txt", "city\nOslo\ncity\n", "city") == ["Oslo", "city"]
    assert read_rows("a.csv", "size,city\n1,Oslo\n", "city") == ["Oslo"]
    assert read_rows("a.csv", "1,Oslo,\n2,Rome,x\n", "city") == ["1,Oslo,", "2,Rome,x"]
    assert column("Out", "output = $(a)\nqueue a from (\na\nb\n)") == ["a", "b"]


def test_slices_and_tables_count_from_below_the_header(read_rows):
    text = 'city,size\n"a,b",1\nc,2\n'
    assert read_rows("a.csv", text, options="[1:]") == ["c|2"]
    assert read_rows("a.csv", text, options="table") == ["a,b|1", "c|2"]


def test_quotes_stay_where_they_are_submit_syntax(batches, work_directory):
    (work_directory / "a.csv").write_text('"x","-a \'b c\'"\n')
    (batch,) = batches("+Tag = $(tag)\narguments = $(words)\nqueue tag,words from a.csv")
    assert (batch.frame.common["Tag"], batch.frame.common["Arguments"]) == ("x", "-a b' 'c")


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(rows=st.lists(st.tuples(*[st.text('ab ,;"|', min_size=1).filter(str.strip)] * 2), max_size=5))
def test_csv_writer_round_trip(read_rows, rows):
    csv.writer(text := io.StringIO()).writerows([("city", "size"), *rows])
    assert read_rows("a.csv", text.getvalue()) == [f"{city.strip()}|{size.strip()}" for city, size in rows]


@pytest.mark.parametrize(
    ("variables", "text", "expected"),
    [
        ("verbose", "--verbose\n--quiet\n", ["--verbose", "--quiet"]),
        ("a,b", "-a -b\n-c -d\n", ["-a|-b", "-c|-d"]),
    ],
)
def test_options_named_like_the_variables_are_no_header(read_rows, variables, text, expected):
    assert read_rows("a.txt", text, variables) == expected
