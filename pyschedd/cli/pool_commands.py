"""`pyschedd run`, `serve`, `start`, `stop`, `status`, `env` and `config`."""

import os
import shlex
import signal
import subprocess
import sys
import threading

from pyschedd.cli import config_check, status
from pyschedd.cli.arguments import SubcommandParser
from pyschedd.cli.pool_options import create_pool_parser, get_pool_directory
from pyschedd.client import Client
from pyschedd.common import daemon_launcher, pool_paths
from pyschedd.common.errors import NoDaemonError, PyscheddError, UsageError
from pyschedd.common.master_control import send_master_command
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.daemon import process, systemd
from pyschedd.daemon.assembly import check_settings

_STOP_HINT_DELAY_SECONDS = 3
_KEEP_PATH_HELP = "Do not change PATH, so that HTCondor's own commands reach the pool"


def _add_set_option(parser: SubcommandParser) -> None:
    parser.add_repeatable_option("--set", "KNOB=VALUE", "Set a configuration knob")


def _get_managed_directory(path: str | None) -> PoolDirectory:
    """Return the pool to start or stop. It is the system pool only if `path` or CONDOR_CONFIG names that."""
    if path or os.environ.get("CONDOR_CONFIG"):
        return get_pool_directory(path)
    return PoolDirectory(pool_paths.get_personal_directory(os.environ))


def run_in_private_pool(argv: list[str]) -> int:
    summary = "Start a private pool, run the command in its environment, and stop the pool and its jobs."
    option_arguments, command = _split_at_command(argv)
    parser = SubcommandParser("run [OPTIONS] -- COMMAND...", summary)
    parser.add_argument("--dir", metavar="DIRECTORY", help="Keep the pool there (default: a temporary one)")
    _add_set_option(parser)
    parser.add_flag("--keep-path", _KEEP_PATH_HELP)
    arguments = parser.parse_arguments(option_arguments)
    if not command:
        raise UsageError("name a command, as in: pyschedd run -- bash")
    with daemon_launcher.run_private_pool(arguments.dir, arguments.set) as directory:
        environment = os.environ | directory.build_environment(os.environ, arguments.keep_path)
        return _run_in_foreground(command, environment)


def _split_at_command(argv: list[str]) -> tuple[list[str], list[str]]:
    """The command begins after `--`, or at the first word that is neither an option nor its value."""
    for position, word in enumerate(argv):
        if word == "--":
            return argv[:position], argv[position + 1 :]
        is_value = position and argv[position - 1].lstrip("-") in ("dir", "set")
        if not (word.startswith("-") or is_value):
            return argv[:position], argv[position:]
    return argv, []


def _run_in_foreground(command: list[str], environment: dict[str, str]) -> int:
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        print(f"Error: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda signal_number, _: child.send_signal(signal_number))
    for signal_number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(signal_number, signal.SIG_IGN)  # The terminal sends these to the command too.
    status = child.wait()
    return status if status >= 0 else 128 - status


def serve_pool(argv: list[str]) -> int:
    summary = (
        "Run the daemon in the foreground. SIGTERM stops it, and SIGQUIT does so fast.\n"
        "SIGUSR2 stops it and leaves jobs running, for the next daemon. SIGHUP reconfigures."
    )
    parser = create_pool_parser("serve [OPTIONS]", summary)
    _add_set_option(parser)
    arguments = parser.parse_arguments(argv)
    directory = _get_managed_directory(arguments.dir)
    with open(directory.lock_and_prepare(arguments.set)):
        if process.run_daemon(
            directory, notify_ready=lambda: None, notifier=systemd.SystemdNotifier(os.environ)
        ):
            os.execv(sys.executable, [sys.executable, "-P", "-m", "pyschedd", "serve", *argv])
    return 0


def start_pool(argv: list[str]) -> int:
    parser = create_pool_parser("start [OPTIONS]", "Start a pool in the background.")
    _add_set_option(parser)
    arguments = parser.parse_arguments(argv)
    directory = _get_managed_directory(arguments.dir)
    daemon = daemon_launcher.start_daemon(directory, arguments.set, "detached")
    option = f" --dir {shlex.quote(directory.path)}" if arguments.dir else ""
    print(f"Started a pool in {directory.path} (process {daemon.pid}).")
    print(f'For its condor_* commands: eval "$(pyschedd env{option})"')
    return 0


def stop_pool(argv: list[str]) -> int:
    parser = create_pool_parser("stop [OPTIONS]", "Stop the pool. Jobs that were running will be idle.")
    parser.add_flag("--fast", "Kill running jobs at once")
    arguments = parser.parse_arguments(argv)
    directory = _get_managed_directory(arguments.dir)
    try:
        Client(directory.path).request("stop", fast=arguments.fast)
    except NoDaemonError:
        if os.path.exists(directory.socket_path) and not os.access(directory.socket_path, os.W_OK):
            raise
        if send_master_command(directory.path, "terminate"):
            send_master_command(directory.path, "exit")
        print(f"No daemon is running in {directory.path}.")
        return 0
    send_master_command(directory.path, "exit")
    hint = "Waiting for jobs to save their state. To kill them now: pyschedd stop --fast"
    timer = threading.Timer(_STOP_HINT_DELAY_SECONDS, print, [hint], {"file": sys.stderr})
    if sys.stderr.isatty():
        timer.start()
    try:
        directory.wait_until_unlocked()
    finally:
        timer.cancel()
    print(f"Stopped the pool in {directory.path}.")
    return 0


def print_status(argv: list[str]) -> int:
    summary = "Summarize the pool. Exits with 0 only if the daemon answers. (For slots: condor_status.)"
    parser = create_pool_parser("status [OPTIONS]", summary)
    parser.add_flag("--json", "Print one JSON value")
    arguments = parser.parse_arguments(argv)
    status.print_summary(Client(get_pool_directory(arguments.dir).path), arguments.json)
    return 0


def print_environment(argv: list[str]) -> int:
    summary = 'Print the pool\'s environment, for: eval "$(pyschedd env)"'
    parser = create_pool_parser("env [OPTIONS]", summary)
    parser.add_flag("--keep-path", _KEEP_PATH_HELP)
    arguments = parser.parse_arguments(argv)
    directory = get_pool_directory(arguments.dir)
    entry = "" if arguments.keep_path else directory.get_path_entry()
    if not os.path.isdir(directory.bin_directory):
        os.close(directory.lock_and_prepare())
    print(f"export CONDOR_CONFIG={shlex.quote(directory.config_path)}")
    if entry:
        print(f'export PATH={shlex.quote(entry)}:"$PATH"')
    return 0


def check_config(argv: list[str]) -> int:
    if argv[:1] != ["check"] and not {"--help", "-help", "-h"}.intersection(argv):
        raise PyscheddError("use pyschedd config check, or condor_config_val to see values")
    return config_check.main(argv[argv[0] == "check" :], [check_settings])
