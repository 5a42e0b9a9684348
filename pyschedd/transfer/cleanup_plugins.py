"""Clean-up plug-ins: CHECKPOINT_DESTINATION_MAPFILE, and HTCondor's arguments for deleting one file."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import TypedDict

from pyschedd.settings.errors import ConfigError

type CommandsByPrefix = Mapping[str, Sequence[str]]

_FIELD = r'("[^"]+"|[^\s"]+)'
_MAX_OUTPUT_BYTES = 1000


class CleanupRequest(TypedDict):
    """The input of the program in `checkpoint_cleanup`."""

    records: list[tuple[str, bool]]  # a record's path, and whether its job is in the queue
    commands: CommandsByPrefix
    plugin_timeout: int
    timeout: int  # for all records
    timeout_knob: str


class CleanupError(Exception):
    """A checkpoint was not deleted. The message has the cause."""


def read_map_file(path: str, libexec_directory: str) -> CommandsByPrefix:
    """Return each URL prefix's command from the map file at `path`, which need not exist.

    A relative program is in `libexec_directory`. Raises ConfigError and OSError.
    """
    commands: dict[str, list[str]] = {}
    with (
        contextlib.suppress(FileNotFoundError),
        open(path, encoding="utf-8-sig", errors="surrogateescape") as file,
    ):
        for line_number, line in enumerate(map(str.strip, file), 1):
            if not line or line.startswith("#"):
                continue
            rule = re.fullmatch(rf"\*\s+{_FIELD}\s+{_FIELD}(?:\s+#.*)?", line)
            if not rule or not (words := re.findall(r'[^\s,"]+', rule[2])):
                reason = "the line is not of the form * URL_PREFIX PROGRAM[,ARGUMENT...], with 3 columns"
                raise ConfigError(f"CHECKPOINT_DESTINATION_MAPFILE: {reason}", path, line_number)
            prefix = rule[1].strip('"')
            program, *arguments = (word.replace("\\0", prefix) for word in words)
            commands.setdefault(prefix, [os.path.join(libexec_directory, program), *arguments])
    return commands


def find_command(commands: CommandsByPrefix, url: str) -> Sequence[str] | None:
    """Return the command of the longest prefix of `url` in `commands`, or None."""
    prefix = max(filter(url.startswith, commands), key=len, default=None)
    return None if prefix is None else commands[prefix]


def run_plugin(command: Sequence[str], timeout: float) -> None:
    """Run `command` for at most `timeout` seconds, then kill its process group. Raises CleanupError."""
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd="/", process_group=0
            )
        except OSError as error:
            raise CleanupError(f"cannot execute the plug-in {command[0]}: {error.strerror}") from None
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise CleanupError(
                f"the plug-in {command[0]} exceeded CHECKPOINT_CLEANUP_TIMEOUT ({timeout} seconds)"
            ) from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if status:
            output.seek(max(0, output.seek(0, os.SEEK_END) - _MAX_OUTPUT_BYTES))
            last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
            ending = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
            raise CleanupError(f"the plug-in {command[0]} {ending}: {last_line}".removesuffix(": "))
