"""Finds the pool that the environment selects."""

__lazy_modules__ = ["pyschedd.settings.loader"]  # Most programs need not read the configuration.

import os
from collections.abc import Mapping

from pyschedd.common.pool_paths import (
    CONFIG_NAME,
    SOCKET_NAME,
    SYSTEM_CONFIG_DIRECTORY,
    SYSTEM_POOL_DIRECTORY,
    get_config_path,
    get_default_directory,
)
from pyschedd.settings.loader import load


def find_pool_directory(environ: Mapping[str, str]) -> str:
    """Return the directory of the pool that `environ` selects."""
    config_path = environ.get("CONDOR_CONFIG")
    if not config_path:
        if (directory := get_default_directory(environ)) != SYSTEM_CONFIG_DIRECTORY:
            return directory
        config_path = f"{directory}/{CONFIG_NAME}"
    candidate_directory = os.path.dirname(os.path.abspath(config_path))
    candidate_directory = (
        SYSTEM_POOL_DIRECTORY if candidate_directory == SYSTEM_CONFIG_DIRECTORY else candidate_directory
    )
    # With this check, most commands need not read the configuration.
    if os.path.basename(config_path) == CONFIG_NAME and os.path.exists(
        f"{candidate_directory}/{SOCKET_NAME}"
    ):
        return candidate_directory
    return load(environ).get_text("LOCAL_DIR")


def build_pool_environment(directory: str, environ: Mapping[str, str]) -> Mapping[str, str]:
    """Return `environ`, changed to select the configuration of the pool in `directory`."""
    config_path = get_config_path(directory)
    # A configuration that sets LOCAL_DIR can be anywhere, so only `environ` can name it.
    is_configured_elsewhere = not os.path.exists(config_path) and os.path.exists(f"{directory}/{SOCKET_NAME}")
    if is_configured_elsewhere and find_pool_directory(environ) == directory:
        return environ
    return {**environ, "CONDOR_CONFIG": config_path}
