"""The default directories of a pool, and the address of its socket."""

import _socket
import os
from collections.abc import Mapping

CONFIG_NAME = "condor_config"
SOCKET_NAME = "schedd.sock"
SYSTEM_CONFIG_DIRECTORY = "/etc/pyschedd"
SYSTEM_POOL_DIRECTORY = "/var/lib/pyschedd"
PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))


def get_personal_directory(environ: Mapping[str, str]) -> str:
    home = environ.get("HOME") or os.path.expanduser("~")
    return os.path.join(environ.get("XDG_STATE_HOME") or f"{home}/.local/state", "pyschedd")


def get_default_directory(environ: Mapping[str, str]) -> str:
    """Return the configuration directory without CONDOR_CONFIG: the system's, unless a personal pool is
    running.
    """
    personal_directory = get_personal_directory(environ)
    has_system_config = os.path.exists(f"{SYSTEM_CONFIG_DIRECTORY}/{CONFIG_NAME}")
    return (
        SYSTEM_CONFIG_DIRECTORY
        if has_system_config and not _is_listening(f"{personal_directory}/{SOCKET_NAME}")
        else personal_directory
    )


def get_config_path(pool_directory: str) -> str:
    """Return the configuration file of the pool in `pool_directory`. The system pool's is not inside it."""
    own_path, system_path = f"{pool_directory}/{CONFIG_NAME}", f"{SYSTEM_CONFIG_DIRECTORY}/{CONFIG_NAME}"
    is_system_pool = pool_directory == SYSTEM_POOL_DIRECTORY and os.path.exists(system_path)
    return system_path if is_system_pool and not os.path.exists(own_path) else own_path


def _is_listening(path: str) -> bool:
    probe = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
    try:
        with ShortSocketPath(path) as address:
            probe.connect(address)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        probe.close()
    return True


class ShortSocketPath:
    """Context manager that gives an alias of `path` that fits the 108 bytes of a Unix socket address."""

    def __init__(self, path: str) -> None:
        self._directory, self._name = os.path.split(os.path.abspath(path))

    def __enter__(self) -> str:
        self._descriptor = os.open(self._directory, os.O_PATH | os.O_DIRECTORY)
        return f"/proc/self/fd/{self._descriptor}/{self._name}"

    def __exit__(self, *exception: object) -> None:
        os.close(self._descriptor)
