"""condor_master: starts the pool that CONDOR_CONFIG describes, as HTCondor's tools expect."""

import logging
import math
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pyschedd.common import pool_paths
from pyschedd.common.daemon_launcher import READY_MESSAGE
from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd.common.options import Command, Option
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.network.served_daemons import list_served_daemons
from pyschedd.settings.loader import load
from pyschedd.settings.settings import Settings
from pyschedd.tools import version
from pyschedd.tools.supervisor import Supervisor, lock_master

logger = logging.getLogger(__name__)

COMMAND = Command(
    "condor_master [OPTIONS]",
    "Start the pool's daemon, and restart it if it crashes. condor_off -master stops both.",
    [
        Option("f|oreground", help="Stay in the foreground"),
        Option("b|ackground", help="Return once the daemon is ready (the default)"),
        Option("t|erminal", help="Stay in the foreground, and log to standard error instead of MASTER_LOG"),
        Option("c|onfig", "FILE", "Read that file in place of CONDOR_CONFIG"),
        Option("pi|dfile", "FILE", "Write the master's process id to FILE"),
        Option("r|unfor", "MINUTES", "Stop gracefully after that time"),
        Option("v|ersion", help="Print the version"),
        Option("q|uiet"),
        Option("n|ame", unsupported_reason="set SCHEDD_NAME"),
        Option("p|ort", unsupported_reason="set PYSCHEDD_PORT"),
        Option("k|ill", unsupported_reason="use condor_off -master"),
        *(
            Option(name, unsupported_reason="give each pool its own configuration file and LOCAL_DIR")
            for name in ("d|ynamic", "local-n|ame", "l|og", "a|ppend")
        ),
    ],
)


def main(argv: list[str]) -> int:
    options = {option.name: option for option in COMMAND.parse_arguments(argv)}
    if "" in options:
        raise UsageError(f"unrecognized argument {options[''].value}")
    if "version" in options:
        return version.main([])
    if "config" in options:
        os.environ["CONDOR_CONFIG"] = options["config"].value
    run_seconds = (60 * options["runfor"].parse_integer() if "runfor" in options else 0) or math.inf
    settings = load(os.environ, "MASTER")
    pool_directory = _get_pool_directory(settings)
    os.makedirs(pool_directory.path, 0o700, exist_ok=True)
    _configure_logging(None if "terminal" in options else settings.get_text("MASTER_LOG"))
    _warn_of_other_daemons(settings)

    def supervise_daemon(notify_ready: Callable[[], None]) -> int:
        with lock_master(pool_directory.path) as lock:
            logger.info("condor_master, pid %d, is starting in %s", os.getpid(), pool_directory.path)
            if "pidfile" in options:
                Path(options["pidfile"].value).write_text(f"{os.getpid()}\n")
            try:
                Supervisor(pool_directory, lock).run(notify_ready, run_seconds)
            except PyscheddError as error:
                logger.error("cannot start the daemon: %s", error)
                raise
            logger.info("condor_master, pid %d, is exiting", os.getpid())
        return 0

    if options.keys() & {"foreground", "terminal"}:
        return supervise_daemon(lambda: None)
    return _run_in_background(supervise_daemon)


def _get_pool_directory(settings: Settings) -> PoolDirectory:
    root_file = settings.configuration.root_file
    if not os.environ.get("CONDOR_CONFIG") and not root_file:
        return PoolDirectory(pool_paths.get_personal_directory(os.environ))
    config_path = os.path.abspath(root_file) if os.path.isfile(root_file) else os.environ["CONDOR_CONFIG"]
    return PoolDirectory(settings.get_text("LOCAL_DIR"), config_path)


def _configure_logging(path: str | None) -> None:
    """Log to the file `path`, or without one to standard error."""
    if path:
        os.makedirs(os.path.dirname(os.path.abspath(path)), 0o700, exist_ok=True)
    logging.basicConfig(
        filename=path or None, level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%m/%d/%y %T"
    )


def _warn_of_other_daemons(settings: Settings) -> None:
    listed_daemons = {name.upper() for name in settings.get_list("DAEMON_LIST")}
    if other_daemons := sorted(listed_daemons.difference(list_served_daemons(settings))):
        message = f"DAEMON_LIST names daemons that pyschedd does not start: {', '.join(other_daemons)}"
        logger.warning("%s", message)
        print(f"Warning: {message}", file=sys.stderr)


def _run_in_background(supervise_daemon: Callable[[Callable[[], None]], int]) -> int:
    """Call `supervise_daemon` in a detached child. The parent returns once that is ready, or has failed."""
    read_end, write_end = os.pipe()
    if not os.fork():
        os.close(read_end)
        os.setsid()
        return supervise_daemon(partial(_detach_from_parent, write_end))
    os.close(write_end)
    with open(read_end, "rb") as pipe:
        return 0 if pipe.read() == READY_MESSAGE else 1


def _detach_from_parent(ready_pipe: int) -> None:
    with open(os.devnull, "r+b") as null, open(ready_pipe, "wb") as pipe:
        for descriptor in range(3):
            os.dup2(null.fileno(), descriptor)
        pipe.write(READY_MESSAGE)
