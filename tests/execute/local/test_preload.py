"""A runner needs none of the package's files after it has started."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import json, sys
import pyschedd.execute.runner
pyschedd.execute.runner.preload_modules()
print(json.dumps({name: getattr(module, "__file__", None) for name, module in list(sys.modules.items())}))
"""


def list_imported_modules(tree):
    """Yield the name of every module that `tree` imports at run time."""
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING:")]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("mode", ["normal", "all"])
def test_runner_has_loaded_every_module_that_its_code_imports(mode):
    command = [sys.executable, "-X", f"lazy_imports={mode}", "-c", PROGRAM]
    loaded = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    paths = [path for name, path in loaded.items() if name.startswith(("pyschedd.", "pyschedd_protocol."))]
    imported = {name for path in paths for name in list_imported_modules(ast.parse(Path(path).read_text()))}
    missing = {name for name in imported - loaded.keys() if name.split(".")[0] not in sys.stdlib_module_names}
    assert "regex" in imported
    assert not missing
    assert "trio" not in loaded
