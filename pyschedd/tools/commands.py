"""Loads the entry points of condor_* commands, and maps their exceptions to exit statuses."""

import os
import sys
from collections.abc import Callable

from pyschedd.common.command_names import COMMANDS
from pyschedd.common.error_messages import format_error_message
from pyschedd.common.errors import PyscheddError, UnknownScheddError, UsageError
from pyschedd.tools import stdio

type EntryPoint = Callable[[list[str]], int]  # takes the arguments and returns the exit status


def load_entry_point(name: str) -> EntryPoint:
    """Import the module of condor_`name`, and return its entry point."""
    module, _, function = COMMANDS[name].partition(":")
    # importlib.import_module would add its own import to each command's start-up.
    entry_point: EntryPoint = getattr(__import__(f"pyschedd.tools.{module}", fromlist=[function]), function)
    return entry_point


def run_entry_point(name: str, main: EntryPoint, argv: list[str]) -> int:
    """Call `main` with `argv`, and return the exit status. Report exceptions as the command `name` does."""
    stdio.initialize_stdio()
    try:
        status = main(argv)
        sys.stdout.flush()
    except PyscheddError as error:
        _print_error(name, error)
        return 1
    except BrokenPipeError:
        stdio.flush_or_drop_output()  # The reader closed the pipe, as `head` does.
        return 141
    except OSError as error:
        stdio.flush_or_drop_output()
        print(f"Error: {_format_os_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        sys.stdout.flush()
        return 130
    return status


def _format_os_error(error: OSError) -> str:
    """Describe an OSError that no command handles, such as a full disk under standard output."""
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    try:
        os.getcwd()
    except FileNotFoundError:
        return "the current directory no longer exists"
    return error.strerror or str(error)


def _print_error(name: str, error: PyscheddError) -> None:
    stdio.flush_or_drop_output()
    if isinstance(error, UsageError):
        print(error.report, file=sys.stderr)
        stdio.print_hint(f"Use {name} -help for the options.")
    else:
        text = (
            format_error_message(name, "unknown schedd", error.name)
            if isinstance(error, UnknownScheddError)
            else ""
        )
        print(text or f"Error: {error}", file=sys.stderr)
