import pytest

from pyschedd.submit import api
from pyschedd.submit.errors import SubmitError


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("", ["||0|0"]),
        ("queue 0", []),
        ("n = 1\nQUEUE $(n) + 1", ["||0|0", "||0|1"]),
        ("queue 2 a in(x y)", ["x||0|0", "x||0|1", "y||1|0", "y||1|1"]),
        ("queue a in [-2::] x, y z", ["y||1|0", "z||2|0"]),
        ("iterate a in [::2] (x\ny z\n)", ["x||0|0", "z||2|0"]),
        ("queue a,b from (\n p 1, 2\n # note\n\n q\n)", ["p|1, 2|0|0", "q||1|0"]),
        ("queue a b from (\n p , 1\n ,2\n)", ["p|1|0|0", "|2|1|0"]),
        ("queue 1 + 1 ,a,, b from (x,y,z)", ["x|y,z|0|0", "x|y,z|0|1"]),
        ("queue a,b from (x)", ["x||0|0"]),
        ("queue a,b from (p q\x1f1 2)", ["p q|1 2|0|0"]),
        ("queue a from (\n$(Process)x\n$(Cluster)\n)", ["0x||0|0", "7||1|0"]),
        ("queue a from seq 2 |", ["1||0|0", "2||1|0"]),
        ("queue from table (\nb,a\n1 2, 3\n)", ["3|1 2|0|0"]),
        ("queue a,b from table(sep=;,header=none) (1,2;3)", ["1,2|3|0|0"]),
    ],
)
def test_queue_statement_forms(column, statement, expected):
    assert column("Seen", '+Seen = "$(a)|$(b)|$(Row)|$(Step)"\n' + statement) == expected


@pytest.mark.parametrize(
    "saved",
    [
        b"red,1\ngreen,2",
        b"\xef\xbb\xbfred,1\r\ngreen,2\r\n",
        b"\n red\t1 \n\n  \ngreen , 2\n\n",
        b"red \\\n 1\ngreen   2\n",
    ],
)
def test_item_files_accept_bom_crlf_and_whitespace(column, work_directory, saved):
    (work_directory / "items").write_bytes(saved)
    assert column("Args", "arguments = $(a)/$(b)\nqueue a,b from items") == ["red/1", "green/2"]


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ("*.dat", ["a.dat", "b.dat", "d.dat/"]),
        ("files *.dat", ["a.dat", "b.dat"]),
        ("dirs *", ["d.dat/"]),
        ("(b* [ab].dat)", ["b.dat", "a.dat"]),
        ("[^ab].dat", ["d.dat/"]),
        ("*.none", []),
    ],
)
def test_queue_matching_expands_globs(column, work_directory, patterns, expected):
    for name in ("b.dat", "a.dat", ".hidden.dat"):
        (work_directory / name).touch()
    (work_directory / "d.dat").mkdir()
    assert column("Args", f"arguments = $(Item)\nqueue matching {patterns}") == expected


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("queue x", ":2: Invalid Queue count"),
        ("queue -1", ":2: Queue count out of range"),
        ("queue 2000000000", ":2: 2,000,000,000 jobs are too many"),
        ("queue in [::-1] (a)", r":2: Invalid \[::\]"),
        ("queue from absent", ":2: can't open file absent"),
        ("queue from wide", ":2: wide is not UTF-8"),
        ("queue in (\na", ":3: Reached end of file"),
        ("queu", ":2: expected NAME = value"),
        ("use strict : true\nqueue matching *.none", ":3: no matches"),
    ],
)
def test_invalid_statements_are_rejected(batches, work_directory, statement, message):
    (work_directory / "wide").write_text("a\n", encoding="utf-16")
    with pytest.raises(SubmitError, match=message):
        batches(statement)


@pytest.mark.parametrize("separator", [",", " ", " , ", "\x1f"])
def test_items_with_30000_fields(column, separator):
    names = ",".join(f"n{number}" for number in range(30_000))
    line = separator.join(map(str, range(30_000)))
    assert column("Args", f"arguments = $(n7) $(n29999)\nqueue {names} from (\n{line}\n)") == ["7 29999"]


def test_numbering_runs_across_batches_and_statements(column, monkeypatch):
    monkeypatch.setattr(api, "BATCH_SIZE", 4)
    text = "arguments = $(JobId) $(Item) $(Step)\nqueue 3 in a b\nqueue\nexecutable = /bin/false\nqueue"
    expected = ["7.0 a 0", "7.1 a 1", "7.2 a 2", "7.3 b 0", "7.4 b 1", "7.5 b 2", "7.6 0", "8.0 0"]
    assert column("Args", text) == expected


def test_an_emptied_command_is_unset_for_later_jobs(column):
    assert column("Out", "output = $(o)\nqueue n,o from (\n1 x\n2\n)") == ["x", "/dev/null"]


def test_python_values_are_converted_to_commands(batches):
    description = {
        "Executable": "/bin/true",
        "arguments": ["it's", "$(n)"],
        "environment": {"A": 'x "y"'},
        "transfer_input_files": ["a", "b"],
        "hold": True,
        "log": None,
    }
    (batch,) = batches(description, count=2, items=[{"n": 1, "+Tag": '"t"'}, {"n": 2}])
    assert batch.frame.columns == {
        "Arguments": ["it''''s 1", "it''''s 1", "it''''s 2", "it''''s 2"],
        "Tag": ["t", "t", b"undefined", b"undefined"],
    }
    common = batch.frame.common
    assert (common["Environment"], common["TransferInput"]) == ("A=x' '\"y\"", "a,b")
    assert (common["JobStatus"], "UserLog" in common) == (5, False)


def test_python_count_and_items_replace_the_statements(column):
    assert column("Args", "arguments = $(Item)\nqueue 2 in a", items=["x y"]) == ["x y", "x y"]
    assert column("Args", "arguments = $(Item)\nqueue 2 in a", count=1) == ["a"]
    assert column("Args", "arguments = $(Item)", items=[]) == []
    assert column("Args", {"executable": "/bin/true", "arguments": "$(Item)", "queue": "in a"}) == ["a"]
