"""The options of condor_config_val that write: -set, -rset, their opposites, and -writeconfig."""

import sys
import textwrap
from pathlib import Path

from pyschedd.client import Client
from pyschedd.common.errors import RefusedError, UsageError
from pyschedd.common.pool_directory import format_knob_definition
from pyschedd.settings.settings import DEFAULT, Settings


def edit_knobs(client: Client, daemon: str, option: str, arguments: list[str]) -> int:
    """Apply `option` (set, unset, rset or runset) to `arguments` in `daemon`. Return the exit status."""
    is_unset = option.endswith("unset")
    for argument in arguments:
        if ("=" in argument) == is_unset:
            raise UsageError(f"-{option} takes {'NAME' if is_unset else 'NAME = VALUE'}, not '{argument}'")
    identity = client.request("identify")
    for argument in arguments:
        name, _, value = argument.partition("=")
        target = f'configuration "{argument}" on {daemon} {identity["name"]} {identity["address"]}'
        try:
            client.request(
                "set_config",
                subsystem=daemon,
                name=name.strip(),
                value=None if is_unset else value,
                persistent=not option.startswith("r"),
            )
        except RefusedError as error:
            print(f"Attempt to {option.removeprefix('r')} {target} failed.\n{error}", file=sys.stderr)
            return 1
        print(f"Successfully {option.removeprefix('r')} {target}.")
    return 0


def write_config(settings: Settings, path: str, modifiers: str) -> None:
    """Write the definitions of `settings`, in the order of reading, to `path`: "-" is standard output.

    A definition that equals the default is commented out. With the `modifiers` "upgrade" it is omitted.
    """
    if modifiers and not (len(modifiers) > 1 and "upgrade".startswith(modifiers)):
        raise UsageError(f"-writeconfig takes only :upgrade, not :{modifiers}")
    statements = []
    for definition in settings.configuration.history:
        if settings.configuration.definitions[definition.name.lower()] is not definition:
            continue
        text = format_knob_definition(f"{definition.name}={definition.raw}")
        default = settings.get_default(definition.name)
        is_default = default is not None and (default.file, default.raw) == (DEFAULT, definition.raw)
        if not (is_default and modifiers):
            statements.append(textwrap.indent(text, "#") if is_default else text)
    if path == "-":
        print(*statements, sep="", end="")
    else:
        Path(path).write_text("".join(statements), "utf-8", "surrogateescape")
