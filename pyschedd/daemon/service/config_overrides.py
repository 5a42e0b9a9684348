"""The knobs that `condor_config_val -set` and `-rset` define, and who may define them.

As in HTCondor, such a definition belongs to one subsystem, and applies from the next reconfiguration.
"""

import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase

from pyschedd.common.errors import RefusedError
from pyschedd.common.pool_directory import format_knob_definition, replace_file
from pyschedd.daemon.service.authorization import Peer, load_policy
from pyschedd.settings.errors import ConfigError, MacroError
from pyschedd.settings.loader import apply_text
from pyschedd.settings.restrictions import LEVELS, SUBSYSTEMS
from pyschedd.settings.settings import Settings
from pyschedd.settings.sources import read_text_file

RUNTIME = "<runtime>"
_FILE_PREFIX = ".config."  # followed by a key
_KEY_PATTERN = rf"(?a)({'|'.join((*SUBSYSTEMS, 'STARTD'))})\.\w+"

# "SUBSYSTEM.NAME" -> the statement "NAME = value", or "" for none
type Statements = Mapping[str, str]


def apply_overrides(settings: Settings, runtime: Statements, persistent_changes: Statements) -> None:
    """Add the persistent definitions, updated by `persistent_changes`, and then `runtime` to `settings`."""
    sources = []
    if settings.get_boolean("ENABLE_PERSISTENT_CONFIG") and settings.get_text("PERSISTENT_CONFIG_DIR"):
        prefix = _get_path_prefix(settings)
        persistent = {**_read_persistent_statements(prefix), **persistent_changes}
        sources += [(key, text, prefix + key) for key, text in sorted(persistent.items())]
    if settings.get_boolean("ENABLE_RUNTIME_CONFIG"):
        sources += [(key, text, RUNTIME) for key, text in runtime.items()]
    for key, text, file in sources:
        if text.strip():
            apply_text(settings, f"{key.partition('.')[0]}.{text.lstrip()}", file)


def build_change(subsystem: str, name: str, value: str | None) -> tuple[str, str]:
    """Return the key and the statement that set `name` to `value` for `subsystem`, or with None unset it."""
    if not re.fullmatch(_KEY_PATTERN, key := f"{subsystem}.{name}".upper()) or not name.isascii():
        raise RefusedError("invalid", f"'{name}' is not a knob name, or '{subsystem}' is not a daemon")
    if value and re.search(r"[\r\n]", value.strip()):  # A further line could define any other knob.
        raise RefusedError("invalid", f"the value of {name} has a line break")
    return key, "" if value is None else format_knob_definition(f"{name}={value}")


def require_settable(settings: Settings, peer: Peer, key: str, is_persistent: bool) -> None:
    """Raise RefusedError unless such changes are enabled, and `peer` has a level that may set `key`."""
    switch = "ENABLE_PERSISTENT_CONFIG" if is_persistent else "ENABLE_RUNTIME_CONFIG"
    if not settings.get_boolean(switch):
        raise RefusedError("denied", f"{switch} is false")
    if is_persistent and not settings.get_text("PERSISTENT_CONFIG_DIR"):
        raise RefusedError("denied", "PERSISTENT_CONFIG_DIR is not set")
    subsystem, _, name = key.partition(".")
    view, policy = settings.as_subsystem(subsystem), load_policy(settings)
    for level in LEVELS:
        knob = f"SETTABLE_ATTRS_{level}"
        patterns = view.get_list(f"{subsystem}_{knob}") or view.get_list(knob)
        if any(fnmatchcase(name, pattern.upper()) for pattern in patterns) and not policy.find_denial(
            peer, subsystem if subsystem in SUBSYSTEMS else "SCHEDD", level
        ):
            return
    raise RefusedError("denied", f"{name} is not in SETTABLE_ATTRS_* for any level of {peer.user_names[0]}")


def save_persistent_statement(settings: Settings, key: str, statement: str) -> None:
    path = _get_path_prefix(settings) + key
    try:
        if statement:
            replace_file(path, statement, 0o600)
        else:
            with suppress(FileNotFoundError):
                os.unlink(path)
    except OSError as error:
        raise RefusedError("config", f"cannot write {path}: {error.strerror}") from None


def _get_path_prefix(settings: Settings) -> str:
    return os.path.join(settings.get_text("PERSISTENT_CONFIG_DIR"), _FILE_PREFIX)


def _read_persistent_statements(path_prefix: str) -> Statements:
    directory = os.path.dirname(path_prefix)
    try:
        status = os.stat(directory)
        if status.st_mode & stat.S_IWOTH or status.st_uid not in (0, os.getuid()):
            raise ConfigError(f"PERSISTENT_CONFIG_DIR: other users may write to {directory}")
        keys = [name[len(_FILE_PREFIX) :] for name in os.listdir(directory) if name.startswith(_FILE_PREFIX)]
        return {key: read_text_file(path_prefix + key) for key in keys if re.fullmatch(_KEY_PATTERN, key)}
    except FileNotFoundError:
        return {}
    except (OSError, MacroError) as error:
        raise ConfigError(f"PERSISTENT_CONFIG_DIR: {error}") from None
