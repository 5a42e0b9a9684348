"""cleanup_locally_mounted_checkpoint: the clean-up plug-in for a destination that this machine mounts."""

import contextlib
import os
from urllib.parse import unquote

from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd.common.options import Command, Option

COMMAND = Command(
    "cleanup_locally_mounted_checkpoint -prefix URL -path DIRECTORY -from URL -delete NAME [OPTIONS]",
    "Delete one file of a checkpoint, and the job's directories that become empty.",
    [
        Option("prefix", "URL", "The URL of the mounted directory"),
        Option("path", "DIRECTORY", "The mounted directory"),
        Option("from", "URL", "The checkpoint's URL, which ends with the job's directory and the number"),
        Option("delete", "NAME", "The file's name in the checkpoint"),
        Option("jobad", "FILE", "The job ad, which this plug-in does not need"),
        Option("ignore-missing-files", help="A missing file is no error, as without this option"),
    ],
)


def main(argv: list[str]) -> int:
    values = {option.name: option.values for option in COMMAND.parse_arguments(argv)}
    if "" in values or not values.keys() >= {"prefix", "path", "from", "delete"}:
        raise UsageError(f"expected {COMMAND.usage}")
    prefix, root, url, name = (values[key][0] for key in ("prefix", "path", "from", "delete"))
    if not url.startswith(prefix):
        raise PyscheddError(f"-from {url} does not start with -prefix {prefix}")
    base = unquote(url.removeprefix(prefix).partition("?")[0], errors="surrogateescape")
    base_parts, name_parts = ([*filter(None, text.split("/"))] for text in (base, name))
    if ".." in (parts := base_parts + name_parts):
        raise PyscheddError(f"{'/'.join(parts)} has a '..', which could lead out of -path {root}")
    os.stat(f"{root}/.")  # If the mount is missing, the deletion must be retried.
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(os.path.join(root, *parts))
    # The directories above the job's were not created for this checkpoint.
    for depth in range(len(parts) - 1, max(0, len(base_parts) - 2), -1):
        with contextlib.suppress(OSError):
            os.rmdir(os.path.join(root, *parts[:depth]))
    return 0
