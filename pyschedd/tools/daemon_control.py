"""condor_on, condor_off and condor_restart."""

import os
import time
from contextlib import suppress

from pyschedd.client import Client
from pyschedd.client.pool_lookup import find_pool_directory
from pyschedd.common.errors import NoDaemonError, PyscheddError, UsageError
from pyschedd.common.master_control import MasterCommand, send_master_command
from pyschedd.common.options import Command, Option
from pyschedd.tools import version
from pyschedd.tools.daemon_command import TARGET_OPTIONS, connect_to_daemon, get_daemon_name
from pyschedd.tools.status_views.ads import fetch_ads
from pyschedd_protocol.ad_frame import Cell

_RESTART_TIMEOUT_SECONDS = 120
_POLL_INTERVAL_SECONDS = 0.05
_OFF_DRAIN_REASON = "condor_off -startd"
_SUPPORTED_DAEMONS = ("master", "schedd", "startd")
_UNSUPPORTED_DAEMONS = ("collector", "negotiator")
_SINGLE_DAEMON_REASON = "pyschedd is one daemon, which -master and -schedd both name"
_DAEMON_OPTIONS = [
    *TARGET_OPTIONS,
    Option("da|emon su|bsystem", "NAME", "master or schedd, which are one daemon, or startd for its slots"),
    *(Option(f"{daemon[:3]}|{daemon[3:]}") for daemon in _SUPPORTED_DAEMONS),
    *(
        Option(f"{daemon[:3]}|{daemon[3:]}", unsupported_reason=_SINGLE_DAEMON_REASON)
        for daemon in _UNSUPPORTED_DAEMONS
    ),
]
_OPTIONS = [
    *_DAEMON_OPTIONS,
    Option("g|raceful fo|rce-graceful"),
    Option("f|ast", help="Kill running jobs at once; they become idle"),
]

ON_COMMAND = Command(
    "condor_on [OPTIONS] [NAME]", "Have condor_master start the daemon after condor_off.", _DAEMON_OPTIONS
)
OFF_COMMAND = Command(
    "condor_off [OPTIONS] [NAME]",
    "Stop the daemon. Running jobs get their soft signal, and become idle.\n"
    "A condor_master stays for condor_on, unless -master is given.",
    [
        *_OPTIONS,
        Option("pe|aceful", help="Start no more jobs, and stop once the running ones have ended"),
        Option("dr|ain", help="Like -peaceful, but evict each job after its MaxJobRetirementTime"),
    ],
)
RESTART_COMMAND = Command(
    "condor_restart [OPTIONS] [NAME]",
    "Restart the daemon, with the code and the configuration now on disk. Running jobs continue.",
    [*_OPTIONS, Option("pe|aceful"), Option("dr|ain", unsupported_reason="running jobs continue")],
)


class _ControlOptions:
    def __init__(self, command: Command, argv: list[str]) -> None:
        self.parsed_options = list(command.parse_arguments(argv))
        self.flags = {option.name for option in self.parsed_options}
        self.daemon = get_daemon_name(self.parsed_options, _SUPPORTED_DAEMONS)
        if self.daemon not in ("", *_SUPPORTED_DAEMONS):
            raise UsageError(f"-daemon {self.daemon} is not supported: {_SINGLE_DAEMON_REASON}")
        self.is_local = self.flags.isdisjoint(("", "name", "pool", "address"))
        self.mode_suffix = "-Fast" if "fast" in self.flags else "-Peaceful" * ("peaceful" in self.flags)

    def notify_master(self, command: MasterCommand, client: Client | None = None) -> bool:
        """Send `command` to the local master unless `client` is remote. Return whether it was sent."""
        directory = find_pool_directory(os.environ)
        is_local = self.is_local or (client is not None and client.folder == directory)
        return is_local and send_master_command(directory, command)

    def print_confirmation(self, command_name: str, target: str) -> None:
        subject = f' for "{self.daemon}"' if self.daemon else ""
        print(f'Sent "{command_name}" command{subject} to {target}')


def start_daemon(argv: list[str]) -> int:
    options = _ControlOptions(ON_COMMAND, argv)
    if "version" in options.flags:
        return version.main([])
    client, target = None, "local master"
    try:
        client, target = connect_to_daemon("master", options.parsed_options)
        is_running = not client.request("identify").get("stopping")
        if is_running and options.daemon in ("", "startd"):
            _enable_slots(client)
    except NoDaemonError:
        if not options.is_local:
            raise
        is_running = False
    if not is_running and not options.notify_master("on", client):
        raise NoDaemonError("no condor_master is running; start the pool with condor_master or systemctl")
    options.print_confirmation("Spawn-Daemon" if options.daemon else "Spawn-All-Daemons", target)
    return 0


def stop_daemon(argv: list[str]) -> int:
    options = _ControlOptions(OFF_COMMAND, argv)
    if "version" in options.flags:
        return version.main([])
    client, target = None, "local master"
    try:
        client, target = connect_to_daemon("master", options.parsed_options)
        if options.daemon == "startd":
            _disable_slots(client, options.flags)
        else:
            with suppress(PyscheddError):  # An administrator other than the owner may still stop the daemon.
                options.notify_master("off", client)
            is_peaceful = not options.flags.isdisjoint(("peaceful", "drain"))
            client.request("stop", fast="fast" in options.flags, peaceful=is_peaceful)
            if "drain" in options.flags:
                with suppress(NoDaemonError):  # It had no job to wait for.
                    client.request("vacate", name="")
    except NoDaemonError:
        if options.daemon == "startd" or not options.notify_master("terminate"):
            raise
    if options.daemon == "master":
        options.notify_master("exit", client)
    command_name = "Kill-Daemon" if options.daemon else "Kill-All-Daemons"
    options.print_confirmation(command_name + options.mode_suffix.replace("ful", "fully"), target)
    return 0


def _disable_slots(client: Client, flags: set[str]) -> None:
    """Drain every slot until `_enable_slots`. There is no startd process to stop."""
    schedule = next((name for name in ("fast", "peaceful") if name in flags), "graceful")
    if not _list_drain_ids(client, "Draining"):
        client.request("drain", machine="", schedule=schedule, reason=_OFF_DRAIN_REASON, start="false")
    elif schedule != "peaceful":
        client.request("vacate", name="", fast=schedule == "fast")


def _enable_slots(client: Client) -> None:
    """End the drains of `_disable_slots`, and leave those of condor_drain."""
    for request_id in _list_drain_ids(client, f'DrainReason == "{_OFF_DRAIN_REASON}"'):
        client.request("cancel_drain", machine="", request_id=request_id)


def _list_drain_ids(client: Client, constraint: str) -> set[Cell]:
    name = "DrainingRequestId"
    return set(fetch_ads(client, "slot", constraint, values=[name]).get_column(name))


def restart_daemon(argv: list[str]) -> int:
    options = _ControlOptions(RESTART_COMMAND, argv)
    if "version" in options.flags:
        return version.main([])
    if options.daemon == "startd":
        raise UsageError(f"-startd is not supported: {_SINGLE_DAEMON_REASON}")
    client, target = connect_to_daemon(options.daemon or "master", options.parsed_options)
    client.request("restart", fast="fast" in options.flags)
    print(f'Sent "Restart{options.mode_suffix}" command to {target}')
    _wait_for_restart(client)
    return 0


def _wait_for_restart(client: Client) -> None:
    deadline = time.monotonic() + _RESTART_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL_SECONDS)
        try:
            client.request("identify")
            return
        except NoDaemonError:
            continue
    raise NoDaemonError(f"the daemon has not restarted after {_RESTART_TIMEOUT_SECONDS} seconds; see its log")
