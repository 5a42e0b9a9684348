"""What commands and users' programs load, and in which import mode."""

import ast
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from pyschedd.common.command_names import COMMANDS
from pyschedd.tools.commands import load_entry_point

ROOT = Path(__file__).parents[1]


def run_and_list_modules(program):
    """Run `program`, and return its import mode and the modules that it loaded."""
    report = "print(sys.get_lazy_imports(), *sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", f"import sys; {program}; {report}"], text=True)
    mode, *modules = output.splitlines()[-1].split()
    return mode, set(modules)


@pytest.mark.parametrize(
    ("program", "unneeded_modules"),
    [
        ("import pyschedd", "pyschedd.client pyschedd.common msgpack"),
        (
            "from pyschedd import Client; Client('/nonexistent')",
            "pyschedd.classad pyschedd.settings pyschedd.submit trio",
        ),
        ("import pyschedd.testing.plugin", "pyschedd.client pyschedd.testing.pool trio"),
        ("from pyschedd import cli; cli.main(['--version'])", "pyschedd.daemon pyschedd.tools.submit trio"),
    ],
)
def test_library_use_loads_little_and_keeps_the_import_mode(program, unneeded_modules):
    mode, modules = run_and_list_modules(program)
    assert mode == "normal"
    assert all(map(find_spec, unneeded_modules.split()))
    assert not modules.intersection(unneeded_modules.split())


@pytest.mark.parametrize(
    ("command", "expected_mode"), [("q", "all"), ("master", "normal"), ("serve", "normal")]
)
def test_long_running_commands_import_eagerly(command, expected_mode):
    mode, _ = run_and_list_modules(f"import pyschedd.tools; pyschedd.tools.set_import_mode({command!r})")
    assert mode == expected_mode


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_entry_point(name):
    assert callable(load_entry_point(name))


def test_source_has_no_lazy_keyword_which_python_3_14_rejects():
    paths = [path for name in ("pyschedd", "protocol", "storage") for path in (ROOT / name).rglob("*.py")]
    assert paths
    for path in paths:
        if "lazy " in (source := path.read_text()):
            assert not any(getattr(node, "is_lazy", False) for node in ast.walk(ast.parse(source))), path
