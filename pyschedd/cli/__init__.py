"""The `pyschedd` command."""

__lazy_modules__ = ["pyschedd.cli.subcommands"]  # imported once the import mode is set

import sys

from pyschedd.cli.subcommands import run_subcommand
from pyschedd.tools import set_import_mode


def main(argv: list[str] | None = None) -> int:
    """Run `pyschedd` with `argv`, and return its exit status.

    Without `argv`, the process is the command: use its arguments, and set its import mode.
    """
    if argv is None:
        argv = sys.argv[1:]
        set_import_mode(argv[0].removeprefix("condor_") if argv else "")
    return run_subcommand(argv)
