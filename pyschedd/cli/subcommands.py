"""The table of `pyschedd` subcommands."""

__lazy_modules__ = ["pyschedd.cli"]  # A process runs one subcommand, in any import mode.

import sys
from textwrap import wrap

from pyschedd.cli import bench, fault, maintenance, pool_commands, report, service, token, why
from pyschedd.common.command_names import COMMANDS, get_program_name
from pyschedd.common.version import VERSION
from pyschedd.tools.commands import EntryPoint, load_entry_point, run_entry_point

USAGE = """\
Usage: pyschedd COMMAND [OPTIONS]        (each command has --help)

Pools
  run -- COMMAND...    Run a command in a private pool
  start, stop, status  A personal pool in the background
  env                  Print the lines that put its condor_* commands on PATH
  serve                The daemon, in the foreground
  config check         Find errors in the configuration
  service install      Write the systemd units
  token                Create, list and revoke tokens for other hosts
  fault                Inject a fault into a pool that was started for testing
  bench                Measure the queue's throughput

The store
  backup, restore      Copy the queue and history while it runs; restore a copy
  check, compact       Verify the store; reclaim unused space
  import               Import an HTCondor queue and history

Jobs
  why JOB [ATTRIBUTE]  Why a job is in its state; where an attribute came from
  report [JOBS]        Outcomes, times and resource use of a batch or DAG; --html
  top                  Live progress of each batch
  submit, q, rm, ...   The same as condor_submit, condor_q, condor_rm, ...

HTCondor's commands
  {commands}

Try: pyschedd run -- bash"""

# These take precedence over condor_run and condor_status. Each lambda defers the import of its module.
_SUBCOMMANDS: dict[str, EntryPoint] = {
    "run": lambda argv: pool_commands.run_in_private_pool(argv),
    "serve": lambda argv: pool_commands.serve_pool(argv),
    "start": lambda argv: pool_commands.start_pool(argv),
    "stop": lambda argv: pool_commands.stop_pool(argv),
    "status": lambda argv: pool_commands.print_status(argv),
    "env": lambda argv: pool_commands.print_environment(argv),
    "config": lambda argv: pool_commands.check_config(argv),
    "token": lambda argv: token.main(argv),
    "fault": lambda argv: fault.main(argv),
    "bench": lambda argv: bench.main(argv),
    "service": lambda argv: service.main(argv),
    "backup": lambda argv: maintenance.back_up_store(argv),
    "restore": lambda argv: maintenance.restore_store(argv),
    "check": lambda argv: maintenance.check_store(argv),
    "compact": lambda argv: maintenance.compact_store(argv),
    "import": lambda argv: maintenance.import_queue(argv),
    "report": lambda argv: report.main(argv),
    "why": lambda argv: why.main(argv),
}


def run_subcommand(argv: list[str]) -> int:
    """Run the subcommand `argv[0]` with the rest of `argv`, and return its exit status."""
    name, *arguments = argv or ["--help"]
    if name in ("--help", "-help", "-h", "help"):
        print(_format_usage())
        return 0
    if name in ("--version", "-V"):
        print(f"pyschedd {VERSION}")
        return 0
    if name in _SUBCOMMANDS:
        return run_entry_point(f"pyschedd {name}", _SUBCOMMANDS[name], arguments)
    command = "watch_q" if name == "top" else name.removeprefix("condor_")
    if command not in COMMANDS:
        print(f"Error: pyschedd has no command '{name}'\n\n{_format_usage()}", file=sys.stderr)
        return 1
    return run_entry_point(f"pyschedd {name}", load_entry_point(command), arguments)


def _format_usage() -> str:
    return USAGE.format(commands="\n  ".join(wrap(" ".join(map(get_program_name, COMMANDS)), 76)))
