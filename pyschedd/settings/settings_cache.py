"""Reuses a loaded configuration while its sources are unchanged."""

import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from pyschedd.settings.loader import load
from pyschedd.settings.settings import Settings

# This bounds the delay of changes that are not tracked: the host's name, or a new file of `include ifexist`.
_MAX_AGE_SECONDS = 1
_TIMESTAMP_RESOLUTION_SECONDS = 0.02  # A second change within this time may keep a file's timestamp.
_VOLATILE_TEXTS = ("$random", "time(", "random(", "currenttime")


class _FileVersion(NamedTuple):
    inode: int
    size: int
    change_time: float


class _CacheEntry(NamedTuple):
    settings: Settings
    expiry_time: float
    variables: dict[Any, Any]
    versions: dict[str, _FileVersion | None]


class SettingsCache:
    """The most recently loaded settings of `subsystem`."""

    def __init__(self, subsystem: str) -> None:
        self._subsystem = subsystem
        self._entry: _CacheEntry | None = None

    def load_settings(self, environ: Mapping[str, str]) -> Settings:
        """Return the settings for `environ`, loading them again if it or a configuration file has changed."""
        # Decoding the variables of `os.environ` would take a seventh of a one-job submission's time.
        variables, entry = getattr(environ, "_data", environ), self._entry
        if (
            entry
            and time.monotonic() < entry.expiry_time
            and entry.variables == variables
            and all(_get_file_version(path) == version for path, version in entry.versions.items())
        ):
            return entry.settings
        self._entry, settled_time = None, time.time() - _TIMESTAMP_RESOLUTION_SECONDS
        variables = dict(variables)
        settings = load(dict(environ), self._subsystem)
        versions = {path: _get_file_version(path) for path in _list_source_paths(settings)}
        if not _is_volatile(settings) and all(
            version.change_time < settled_time for version in versions.values() if version
        ):
            self._entry = _CacheEntry(settings, time.monotonic() + _MAX_AGE_SECONDS, variables, versions)
        return settings


def _list_source_paths(settings: Settings) -> list[str]:
    configuration = settings.configuration
    return [
        configuration.root_file,
        *configuration.local_files,
        *settings.get_list("LOCAL_CONFIG_FILE"),
        *settings.get_list("LOCAL_CONFIG_DIR"),
    ]


def _is_volatile(settings: Settings) -> bool:
    """Return whether `settings` depend on a command's output, the time or a random number."""
    configuration = settings.configuration
    texts = "\n".join(definition.raw for definition in configuration.definitions.values()).lower()
    return any(text in texts for text in _VOLATILE_TEXTS) or not all(
        map(os.path.isfile, filter(None, [configuration.root_file, *configuration.local_files]))
    )


def _get_file_version(path: str) -> _FileVersion | None:
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return None
    return _FileVersion(status.st_ino, status.st_size, status.st_ctime)
