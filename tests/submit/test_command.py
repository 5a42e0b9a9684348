"""condor_submit without a daemon. The recorded cases cover it with one."""

import os
import sys

import pytest

from pyschedd.common.errors import UsageError
from pyschedd.tools.submit import main


@pytest.fixture
def dry_run(work_directory, monkeypatch, capsys):
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")

    def run_dry_run(text, *options, on_terminal=False):
        (work_directory / "job.sub").write_bytes(text.encode())
        monkeypatch.setattr(sys.stderr, "isatty", lambda: on_terminal)
        status = main(["-dry-run", "-", "job.sub", *options])
        return status, *capsys.readouterr()

    return run_dry_run


def test_submit_file_with_bom_and_crlf_is_accepted(dry_run):
    status, out, err = dry_run("\ufeffexecutable = /bin/true\r\narguments = a \\\r\n b\r\nqueue\r\n")
    assert (status, err) == (0, "")
    assert '\nArgs="a b"\n' in out


def test_command_line_definitions_apply_in_order(dry_run):
    text = "executable = /bin/true\npriority = 1\narguments = $(x) $(Item)"
    _, out, _ = dry_run(text, "x=first", "priority=2", "-a", "x = last", "-b", "a\\", "-q", "in", "i")
    assert {"JobPrio=1", 'Args="last i"', 'JobBatchName="a\\"'} <= set(out.splitlines())


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("queue matching *.none", "'*.none' matches nothing"),
        ("arguments = $(nmae)", "job.sub:2: $(nmae) is not defined"),
        ('output = "out"', "job.sub:2: the quotes"),
        ("log = job.log # events", "job.sub:2: the # in log starts no comment"),
        ("error = absent/$(Process)\nqueue 2", "absent does not exist"),
        ("queue a,b from (x)", "job.sub:2: some items have no value for b"),
        ("hold = maybe", "job.sub:2: hold=maybe is invalid"),
        ("no command", "job.sub:2: expected NAME = value"),
    ],
)
def test_hints_go_only_to_a_terminal(dry_run, command, hint):
    text = f"executable = /bin/true\n{command}\n"
    assert hint in dry_run(text, on_terminal=True)[2]
    assert hint not in dry_run(text)[2]


def test_a_refusal_names_file_and_line(dry_run):
    status, _, err = dry_run("executable = /bin/true\nmatch_list_length = 3\nqueue\n")
    assert status == 1
    assert err.startswith("\nERROR: job.sub:2: match_list_length is not supported")


def test_unsupported_options_are_rejected():
    with pytest.raises(UsageError, match="-spool:later is not supported"):
        main(["-spool:later", "job.sub"])


def test_dry_run_never_overwrites_the_submit_file(work_directory):
    (work_directory / "job.sub").write_text("queue")
    with pytest.raises(UsageError, match="name a submit file"):
        main(["-dry-run", "job.sub"])
    assert os.path.getsize("job.sub") == 5
