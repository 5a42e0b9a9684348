"""The commands that every HTCondor daemon has: ping, reconfig, configuration values; and reschedule."""

from typing import Any

import regex

from pyschedd.common.condor_version import CONDOR_VERSION
from pyschedd.daemon.frontends.cedar.command_types import AccessLevel, Command, CommandContext
from pyschedd.settings.config_dump import describe_config, list_all_names
from pyschedd.settings.settings import Settings
from pyschedd_protocol.cedar.constants import PING_COMMANDS, RESCHEDULE

_CONFIG_VALUE, _CONFIG_DETAILS = 457, 60007
_RECONFIG, _RECONFIG_FULL = 60004, 60012
_LEVEL_ALIASES = {"ALLOW": "READ", "OWNER": "ADMINISTRATOR"}
_REGEX_TIMEOUT_SECONDS = 0.01  # for matching a client's pattern against one name


async def handle_ping(context: CommandContext) -> None:
    """Do nothing: a successful handshake is the result."""


async def handle_reschedule(context: CommandContext) -> None:
    context.schedd.dispatcher.request_debounced_cycle()  # The bindings send it after each submission.


async def handle_reconfig(context: CommandContext) -> None:
    """Reload the configuration.

    There is no reply, but the client waits, because the end of the handshake is still buffered.
    """
    await context.schedd.reconfigure()


async def handle_config_value(context: CommandContext) -> None:
    context.caller.require_super_user("read the daemon's configuration")
    entry = _get_config_entry(context.schedd.settings, (await context.channel.receive()).read_string())
    context.channel.send((entry and entry.get("value")) or "Not defined")


async def handle_config_details(context: CommandContext) -> None:
    context.caller.require_super_user("read the daemon's configuration")
    settings, name = context.schedd.settings, (await context.channel.receive()).read_string()
    if name.startswith("?"):
        context.channel.send(*_run_config_query(settings, name) or [""])
    elif entry := _get_config_entry(settings, name):
        location = f"{entry['file']}, line {entry['line']}" if entry["line"] else entry["file"]
        definition = f"{entry['name'].upper()} = {entry['raw']}"
        context.channel.send(entry.get("value", ""), definition, location, entry["default"], "0")
    else:
        context.channel.send(None)


def _get_config_entry(settings: Settings, name: str) -> dict[str, Any] | None:
    entry: dict[str, Any] | None = describe_config(settings, {"names": [name]})["entries"][name]
    return entry


def _run_config_query(settings: Settings, query: str) -> list[str]:
    keyword, _, pattern = query.partition(":")
    if keyword != "?names":
        return [f"!error:unsup:1: '{query}' is not supported"]
    if pattern.startswith(".*|.summary"):
        return _build_config_summary(settings)
    try:
        name_regex = regex.compile(pattern, regex.IGNORECASE)
        return [
            name
            for name in list_all_names(settings)
            if name_regex.search(name, timeout=_REGEX_TIMEOUT_SECONDS)
        ]
    except (regex.error, TimeoutError) as error:
        return [f"!error:regex:0: {error}"]


def _build_config_summary(settings: Settings) -> list[str]:
    """Return the defined knob names, grouped under a header line for each file."""
    by_file: dict[str, list[str]] = {}
    for definition in settings.configuration.definitions.values():
        by_file.setdefault(definition.file, []).append(definition.name)
    lines = [line for file, names in by_file.items() for line in (f"#{file}", *names)]
    return [f"#SCHEDD {CONDOR_VERSION}", *lines]


COMMANDS = {
    **{
        number: Command(handle_ping, AccessLevel(_LEVEL_ALIASES.get(level, level)), needs_account=False)
        for level, number in PING_COMMANDS.items()
    },
    RESCHEDULE: Command(handle_reschedule, AccessLevel.WRITE),
    _RECONFIG: Command(handle_reconfig, AccessLevel.ADMINISTRATOR, "MASTER"),
    _RECONFIG_FULL: Command(handle_reconfig, AccessLevel.ADMINISTRATOR, "MASTER"),
    _CONFIG_VALUE: Command(handle_config_value, AccessLevel.READ),
    _CONFIG_DETAILS: Command(handle_config_details, AccessLevel.READ),
}
