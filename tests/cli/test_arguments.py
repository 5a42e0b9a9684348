"""The forms in which `pyschedd`'s own subcommands accept their arguments."""

import pytest

from pyschedd import cli
from pyschedd.cli.arguments import SubcommandParser
from pyschedd.common.errors import UsageError

SUBCOMMANDS = (
    "run serve start stop status env config token fault bench service backup restore check compact import why"
)


def parse_arguments(command_line):
    parser = SubcommandParser("test [OPTIONS]", "A summary.")
    parser.add_argument("words", nargs="*")
    parser.add_argument("--reason")
    parser.add_repeatable_option("--set", "KNOB=VALUE", "Set a knob")
    parser.add_flag("--json", "Print JSON")
    return {
        name: value for name, value in vars(parser.parse_arguments(command_line.split())).items() if value
    }


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("-reason x -json", {"reason": "x", "json": True}),
        ("--reason=a=b", {"reason": "a=b"}),
        ("--reason --json", {"reason": "--json"}),
        ("--reason -h", {"reason": "-h"}),
        ("--reason a --reason b", {"reason": "b"}),
        ("--set A=1 -set B=2", {"set": ["A=1", "B=2"]}),
        ("a --json b --reason x c", {"words": ["a", "b", "c"], "json": True, "reason": "x"}),
        ("-5s - -j", {"words": ["-5s", "-"], "json": True}),
    ],
)
def test_accepted_forms(command_line, expected):
    assert parse_arguments(command_line) == expected


@pytest.mark.parametrize("command_line", ["--reason", "--bogus", "-bogus"])
def test_usage_error_names_the_option(command_line):
    with pytest.raises(UsageError, match=command_line.lstrip("-")):
        parse_arguments(command_line)


@pytest.mark.parametrize("subcommand", SUBCOMMANDS.split())
@pytest.mark.parametrize("option", ["-h", "-help", "--help"])
def test_every_subcommand_has_help(subcommand, option, capsys):
    with pytest.raises(SystemExit) as exit_info:
        cli.main([subcommand, option])
    assert exit_info.value.code == 0
    assert capsys.readouterr().out.startswith(f"usage: pyschedd {subcommand}")
