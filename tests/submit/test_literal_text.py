"""Text from items, file names and edits reaches the job unchanged."""

import os
import subprocess

import pytest

from pyschedd import Client, Expr
from pyschedd.classad.expression import compile_cell
from pyschedd.classad.job_arguments import get_job_arguments, get_job_environment
from pyschedd.common.daemon_launcher import run_private_pool
from pyschedd.submit.errors import SubmitError

TEXTS = ["$ENV(TOKEN)", "$(Process)", "$$(date)", "$$([1 + 1])", 'it\'s "a" b', "x PATH=/tmp", "$", ""]


@pytest.fixture(scope="module")
def pool_directory():
    with run_private_pool(knobs=["NUM_CPUS=2"]) as directory:
        yield directory


@pytest.fixture
def client(pool_directory, work_directory):
    with Client(pool_directory.path) as client:
        yield client


def run_jobs(client, jobs):
    assert client.wait(jobs, until="JobStatus == 5", timeout=60)
    assert client.query(jobs, attributes=["HoldReason"]) == []


@pytest.mark.parametrize("texts", [TEXTS, *([text] for text in TEXTS)])
def test_an_item_is_one_unexpanded_word(column, texts):
    description = {
        "executable": "/bin/true",
        "arguments": ["-x", "$(Item)"],
        "environment": {"A": "<$(Item)>"},
    }
    options = {"items": texts, "environ": {"TOKEN": "secret"}}
    for text, cell in zip(texts, column("Arguments", description, **options), strict=True):
        assert get_job_arguments({"arguments": cell}) == ["-x", text]
    for text, cell in zip(texts, column("Environment", description, **options), strict=True):
        assert get_job_environment({"environment": cell}) == {"A": f"<{text}>"}


QUOTED_TEXTS = [*TEXTS, 'a" + Secret + "', "a' 'b", "C:\\dir\\", '\\"', "'", "`id` $HOME", 'a"\nb']


@pytest.mark.parametrize("texts", [QUOTED_TEXTS, *([text] for text in QUOTED_TEXTS)])
def test_an_item_between_the_descriptions_quotes_is_text(column, texts):
    description = {
        "executable": "/bin/true",
        "arguments": "\"-x '$(Item)'\"",
        "environment": "\"A='it''s $(Item)'\"",
        "indirect": "$(Item)",
        "+Tag": '"$(Item)"',
        "rank": 'strcat("\\"$(indirect)", "!")',
    }
    names = ("Arguments", "Environment", "Tag", "Rank")
    columns = [column(name, description, items=texts) for name in names]
    for text, arguments, environment, tag, rank in zip(texts, *columns, strict=True):
        assert get_job_arguments({"arguments": arguments}) == ["-x", text]
        assert get_job_environment({"environment": environment}) == {"A": f"it's {text}"}
        assert tag == text
        assert compile_cell(rank).evaluate({}, now=0) == f'"{text}!'


@pytest.mark.parametrize("quoted_macro", ["'$(Item)'", '"$(Item)"'])
def test_an_item_between_a_shell_commands_quotes_is_text(column, quoted_macro):
    cells = column("Arguments", {"shell": f"printf %s {quoted_macro}"}, items=QUOTED_TEXTS)
    commands = [["sh", *get_job_arguments({"arguments": cell})] for cell in cells]
    assert [subprocess.check_output(command, text=True) for command in commands] == QUOTED_TEXTS


def test_an_item_outside_quotes_is_syntax(column):
    description = {"executable": "/bin/true", "arguments": '"$(words)"', "+Tag": "$(tag)"}
    items = [{"words": "a 'b c'", "tag": '"text"'}]
    assert column("Tag", description, items=items) == ["text"]
    assert get_job_arguments({"arguments": column("Arguments", description, items=items)[0]}) == ["a", "b c"]


def test_matched_file_names_are_text(column, work_directory):
    (work_directory / "$ENV(TOKEN).dat").touch()
    description = "input = $(Item)\nqueue matching *.dat"
    assert column("In", description, environ={"TOKEN": "secret"}) == ["$ENV(TOKEN).dat"]


def test_an_item_cannot_repeat_a_macro_of_the_description(batches):
    with pytest.raises(SubmitError, match="is text, but the description uses"):
        batches("arguments = $$(Name) $(Item)", items=["$$(Name)"])


def test_job_list_id_is_the_cluster(column):
    assert column("Out", "output = $(JobListId).$(Process).$(TaskId)\nqueue 2") == ["7.0.0", "7.1.0"]


def test_only_the_descriptions_macros_are_filled_in(client, work_directory):
    description = {
        "executable": "/bin/echo",
        "arguments": ["$$(Cpus)", "$$([$(n)+1])", "$(a)$(b)"],
        "output": "$(Process).out",
    }
    pairs = [("$$(date)", ""), ("$", "$(Memory)"), ("$$([2 * 3])", ""), ("plain", "")]
    run_jobs(client, client.submit(description, items=[{"n": 4, "a": a, "b": b} for a, b in pairs]))
    for index, pair in enumerate(pairs):
        assert (work_directory / f"{index}.out").read_text() == f"1 5 {''.join(pair)}\n"


def test_edited_text_and_reasons_stay_text(client, work_directory):
    job = client.submit({"executable": "/bin/echo", "output": "out", "requirements": "false"})
    client.hold(job, reason="see $$(date)")
    client.edit(job, {"Arguments": "$$(Cpus)", "Tags": ["$$(date)"], "Width": Expr('"$$(Cpus)"')})
    client.edit(job, {"Requirements": True})
    client.release(job, reason="see $$(date)")
    run_jobs(client, job)
    assert (work_directory / "out").read_text() == "$$(Cpus)\n"
    assert client.history(job, attributes=["MATCH_EXP_Width"])[0]["MATCH_EXP_Width"] == "1"


@pytest.mark.parametrize("initial_directory", [".", "/tmp"])
def test_directory_names_stay_text(client, work_directory, initial_directory):
    (directory := work_directory / "$$(date)").mkdir()
    os.chdir(directory)
    (directory / "program").write_text(f"#!/bin/sh\necho $1 >'{directory}/out'\n")
    (directory / "program").chmod(0o755)
    description = {"executable": "program", "arguments": "$$(Cpus)", "initialdir": initial_directory}
    run_jobs(client, client.submit(description))
    assert (directory / "out").read_text() == "1\n"
