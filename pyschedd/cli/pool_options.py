"""The options that select the pool on which a subcommand operates."""

import os
from collections.abc import Mapping

from pyschedd.cli.arguments import SubcommandParser
from pyschedd.client.pool_lookup import find_pool_directory
from pyschedd.common import pool_paths
from pyschedd.common.pool_directory import PoolDirectory


def create_pool_parser(
    usage: str,
    summary: str,
    examples: str = "",
    default_pool: str = "that of CONDOR_CONFIG, or your personal pool",
) -> SubcommandParser:
    """Return a parser that has --dir. `default_pool` describes the pool that is used without it."""
    parser = SubcommandParser(usage, summary, examples)
    parser.add_argument("--dir", metavar="DIRECTORY", help=f"The pool's directory (default: {default_pool})")
    return parser


def get_pool_directory(path: str | None) -> PoolDirectory:
    """Return the pool in `path`, or else the one that the condor_* commands would use."""
    default = f"{pool_paths.get_default_directory(os.environ)}/{pool_paths.CONFIG_NAME}"
    config = os.environ.get("CONDOR_CONFIG") or (default if os.path.isfile(default) else "")
    return select_pool_directory(path, {**os.environ, "CONDOR_CONFIG": config})


def select_pool_directory(path: str | None, environ: Mapping[str, str]) -> PoolDirectory:
    """Return the pool in `path`, or else the one that `environ` selects."""
    if path:
        return PoolDirectory(path)
    config_path = environ.get("CONDOR_CONFIG", "")
    return PoolDirectory(
        find_pool_directory(environ),
        os.path.abspath(config_path) if os.path.isfile(config_path) else config_path,
    )
