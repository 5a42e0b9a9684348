"""A pool's directory: its configuration file, its lock, and its condor_* commands."""

import fcntl
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pyschedd.common import pool_paths
from pyschedd.common.command_names import COMMANDS, get_program_name
from pyschedd.common.errors import PyscheddError, UsageError

_CONFIG_HEADER = """\
# The configuration of this pyschedd pool, in HTCondor's syntax.
# After a change: pyschedd config check, and then condor_reconfig.
"""
_CLIENT_INCLUDE_TEMPLATE = """\
# This points HTCondor's own commands and bindings at the pool.
if ! defined PYSCHEDD_VERSION
  include ifexist : {path}
endif
"""
_LAUNCHER_TEMPLATE = """\
import sys
sys.path[:] = {path!r}
from pyschedd.tools import launch
launch({bin_directory!r})
"""


class PoolDirectory:
    def __init__(self, path: str, config_path: str = "") -> None:
        self.path = os.path.abspath(path)
        self.config_path = config_path or pool_paths.get_config_path(self.path)
        self.socket_path = f"{self.path}/{pool_paths.SOCKET_NAME}"
        self.bin_directory = f"{self.path}/bin"
        self.log_path = f"{self.path}/log/SchedLog"
        self.client_config_path = f"{self.path}/clients.config"
        self._lock_path = f"{self.path}/schedd.lock"

    def build_environment(self, environ: Mapping[str, str], keep_path: bool = False) -> dict[str, str]:
        """Return the variables to add to `environ` so that commands use this pool."""
        path_variable = (
            {} if keep_path else {"PATH": f"{self.get_path_entry()}:{environ.get('PATH', os.defpath)}"}
        )
        return {"CONDOR_CONFIG": self.config_path, **path_variable}

    def get_path_entry(self) -> str:
        if ":" in self.bin_directory:
            raise PyscheddError(
                f"{self.bin_directory} cannot be put on PATH, because its name contains a colon"
            )
        return self.bin_directory

    def lock_and_prepare(self, knobs: Sequence[str] = ()) -> int:
        """Lock the directory, write its files for a daemon with `knobs`, and return the lock's descriptor."""
        lines = [format_knob_definition(knob) for knob in knobs]
        self._validate_path()
        try:
            os.makedirs(self.path, 0o700, exist_ok=True)
            lock = os.open(self._lock_path, os.O_CREAT | os.O_RDWR, 0o600)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.makedirs(os.path.dirname(self.log_path), 0o700, exist_ok=True)
                self._write_config(lines)
                self._write_commands()
            except BaseException:
                os.close(lock)
                raise
        except BlockingIOError:
            raise PoolLockedError(f"a daemon is already running in {self.path}") from None
        except OSError as error:
            raise PyscheddError(f"cannot create a pool in {self.path}: {error}") from None
        return lock

    def _validate_path(self) -> None:
        """Reject a path that cannot be written into the configuration, which has no quoting."""
        if match := re.search(r"[\n\r]|\$\w*\(", self.path):
            raise PyscheddError(
                f"cannot create a pool in {self.path!r}: its path must not contain {match[0]!r}"
            )

    def wait_until_unlocked(self) -> None:
        with open(self._lock_path) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)

    def _write_config(self, lines: list[str]) -> None:
        """Write the --set `lines`, which last for one daemon.

        They are included at the end of the configuration file, so HTCondor's own commands read them too.
        """
        if self.config_path != f"{self.path}/{pool_paths.CONFIG_NAME}":
            if lines:
                raise UsageError(
                    f"--set would have to alter {self.config_path}; edit it, or give another --dir"
                )
            return
        overrides_path = f"{self.path}/command-line.config"
        replace_file(
            overrides_path, "".join(["# From --set. Each start regenerates this file.\n", *lines]), 0o644
        )
        include_line = f"include ifexist : {overrides_path}\n"
        with open(self.config_path, "a+", encoding="utf-8", errors="surrogateescape", newline="") as file:
            file.seek(0)
            text = file.read()
            client_include = _CLIENT_INCLUDE_TEMPLATE.format(path=self.client_config_path)
            if not text:
                file.write(_CONFIG_HEADER + client_include + include_line)
                return
            if self.client_config_path not in text:
                file.write(text := f"\n{client_include}")
            if lines and not text.endswith(include_line):
                file.write(f"\n{include_line}")

    def refresh_commands(self) -> None:
        """Rewrite `bin` after a restart, since an upgrade may have changed the commands or Python's paths."""
        with suppress(OSError):  # The daemon must serve on a full disk too.
            self._write_commands()

    def _write_commands(self) -> None:
        os.makedirs(self.bin_directory, exist_ok=True)
        # Without `site`, Python starts in half the time, so the launcher sets `sys.path` itself.
        shebang = f"#!{sys.executable} -IS\n"
        # A shebang line has no quoting and a length limit.
        if len(shebang) > 127 or shebang.count(" ") > 1:
            shebang = f"#!/bin/sh\n'''exec' {shlex.quote(sys.executable)} -IS \"$0\" \"$@\"\n'''\n"
        path = [entry for entry in sys.path if os.path.isabs(entry) and os.path.exists(entry)]
        script = shebang + _LAUNCHER_TEMPLATE.format(path=path, bin_directory=self.bin_directory)
        replace_file(f"{self.bin_directory}/pyschedd", script, 0o755)
        for name in set(map(get_program_name, COMMANDS)) - set(os.listdir(self.bin_directory)):
            os.symlink("pyschedd", f"{self.bin_directory}/{name}")
        # Jobs look for condor_chirp in $(LIBEXEC), where HTCondor installs it.
        with suppress(FileExistsError):
            os.symlink("bin", f"{os.path.dirname(self.bin_directory)}/libexec")


class PoolLockedError(PyscheddError):
    """Another daemon holds the pool directory's lock."""


def format_knob_definition(knob: str) -> str:
    """Format `knob`, which is KNOB=VALUE, as a definition for a configuration file."""
    name, equals, value = knob.partition("=")
    name, value = name.strip(), value.strip()
    if not equals or not name.replace("_", "a").replace(".", "a").isalnum():
        raise UsageError(f"--set takes KNOB=VALUE, not '{knob}'")
    if "\n" not in value and not value.endswith("\\"):
        return f"{name} = {value}\n"
    tag = "end"
    while f"@{tag}" in value:
        tag += "x"
    return f"{name} @={tag}\n{value}\n@{tag}\n"


def replace_file(path: str, text: str, mode: int) -> None:
    """Atomically write `text` to `path`.

    An identical file is not rewritten, so a daemon can start on a full disk.
    """
    if os.path.isfile(path) and Path(path).read_bytes() == text.encode("utf-8", "surrogateescape"):
        return
    descriptor = os.open(f"{path}.new", os.O_CREAT | os.O_WRONLY | os.O_TRUNC, mode)
    with open(descriptor, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
    os.replace(f"{path}.new", path)
