"""The condor_* commands, and their launcher."""

# These are imported once the import mode is set.
__lazy_modules__ = ["os", "pyschedd.tools.commands", "pyschedd.tools.module_cache", "runpy"]

import gc
import os
import runpy
import sys

from pyschedd.tools.commands import load_entry_point, run_entry_point
from pyschedd.tools.module_cache import ModuleCache

# These run for so long that an upgrade may replace the files, or they measure time. DAGMan loads the
# rest of its modules when it is first idle.
_EAGER_COMMANDS = ("master", "serve", "bench")


def launch(cache_directory: str = "") -> None:
    """Run the command that `sys.argv[0]` names, and exit.

    The scripts in a pool's `bin` call this, with that directory as the `cache_directory` for bytecode.
    """
    name = sys.argv[0].rpartition("/")[2]
    if name == "pyschedd":
        runpy.run_module("pyschedd", run_name="__main__")  # `python -m pyschedd`, which exits
    name = name.removeprefix("condor_")
    set_import_mode(name)
    gc.set_threshold(1_000_000)  # Collecting would only rescan the rows that are being printed.
    module_cache = None
    if cache_directory and name not in _EAGER_COMMANDS:
        module_cache = ModuleCache(f"{cache_directory}/.condor_{name}.cache")
        module_cache.install_finder()
    status = run(name, sys.argv[1:])
    sys.stderr.flush()
    if module_cache:
        module_cache.save_missed_modules()
    os._exit(status)  # Tearing the interpreter down would take a tenth of a short command's time.


def set_import_mode(name: str) -> None:
    """Make this process's imports lazy if the command `name` is short-lived, so that it starts quickly."""
    if name not in _EAGER_COMMANDS:
        sys.set_lazy_imports("all")


def run(name: str, argv: list[str]) -> int:
    """Run condor_`name` with `argv`, and return its exit status."""
    return run_entry_point(f"condor_{name}", load_entry_point(name), argv)
