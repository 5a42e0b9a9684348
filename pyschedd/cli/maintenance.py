"""`pyschedd backup`, `restore`, `check`, `compact` and `import`."""

import os
import time
from argparse import SUPPRESS
from collections.abc import Iterator
from contextlib import contextmanager

from pyschedd.cli.arguments import SubcommandParser
from pyschedd.cli.pool_options import create_pool_parser, get_pool_directory
from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd.common.pool_directory import PoolLockedError
from pyschedd.daemon.app import STORE_NAME
from pyschedd.daemon.service.user_access import get_user_name
from pyschedd.daemon.spool_lock import lock_spool
from pyschedd.execute.local import orphan_cleanup
from pyschedd.maintenance import store_admin
from pyschedd.maintenance.importer import QueueImporter
from pyschedd.network.keyring import Keyring
from pyschedd.settings.loader import load
from pyschedd.settings.settings import Settings
from pyschedd_storage.store import StorageError


def _create_parser(usage: str, summary: str) -> SubcommandParser:
    """Return the parser of a subcommand. `usage` ends with FILE or [FILE] if it takes one."""
    parser = create_pool_parser(usage, summary, default_pool="the pool that condor_q would reach")
    if "FILE" in usage:
        parser.add_argument(
            "file", nargs=None if usage.endswith("FILE") else "?", metavar="FILE", help=SUPPRESS
        )
    return parser


class _MaintainedPool:
    """The pool in `path`, or by default the one that the condor_* commands would use."""

    def __init__(self, path: str | None) -> None:
        self._directory = get_pool_directory(path)

    def load_settings(self) -> Settings:
        if not os.path.exists(self._directory.config_path):
            raise PyscheddError(f"there is no pool in {self._directory.path}")
        return load({**os.environ, "CONDOR_CONFIG": self._directory.config_path}, "SCHEDD")

    @contextmanager
    def lock_stopped_pool(self) -> Iterator[Settings]:
        """Lock the pool so that no daemon can start, and yield its settings.

        Create the pool if it does not exist.
        """
        path = self._directory.path
        if os.path.exists(path) and os.stat(path).st_uid != os.geteuid():
            raise PyscheddError(f"run this as the owner of {path}, or the daemon could not open the result")
        # Locking the directory discards the last daemon's --set, which may have set SPOOL.
        settings = self.load_settings() if os.path.exists(self._directory.config_path) else None
        try:
            lock = self._directory.lock_and_prepare()
        except PoolLockedError as error:
            raise PyscheddError(f"{error}; stop it first") from None
        with open(lock), _convert_storage_errors():
            settings = settings or self.load_settings()
            with lock_spool(settings.get_text("SPOOL")):
                yield settings


def back_up_store(argv: list[str]) -> int:
    summary = "Copy the queue and the history, as of one moment, to a new file. The daemon may be running."
    arguments = _create_parser("backup [OPTIONS] FILE", summary).parse_arguments(argv)
    pool = _MaintainedPool(arguments.dir)
    settings = pool.load_settings()
    with _convert_storage_errors():
        print(
            f"Saved to {arguments.file}: "
            f"{store_admin.back_up_store(_get_store_path(settings), arguments.file, Keyring(settings))}."
        )
    return 0


def restore_store(argv: list[str]) -> int:
    summary = "Replace the store with a backup, keeping the old one beside it. The daemon must be stopped."
    arguments = _create_parser("restore [OPTIONS] FILE", summary).parse_arguments(argv)
    pool = _MaintainedPool(arguments.dir)
    with pool.lock_stopped_pool() as settings:
        path, content = _get_store_path(settings), store_admin.check_store(arguments.file)
        replaced_path = f"{path}.replaced-{time.time_ns()}"
        has_cluster_ids = store_admin.restore_store(arguments.file, path, replaced_path, Keyring(settings))
        # Jobs that outlived the last daemon may be idle in the backup, and would run twice.
        orphan_cleanup.clean_up_runners(
            os.path.join(settings.get_text("SPOOL"), "runner"), settings.get_text("EXECUTE")
        )
    print(f"Restored: {content}.")
    if os.path.exists(replaced_path):
        print(f"The store that was there is now {replaced_path}.")
    if not has_cluster_ids:
        print("Cluster ids continue from where the backup was made.")
    return 0


def check_store(argv: list[str]) -> int:
    summary = "Verify the integrity of the entire store, or of a backup. The daemon may be running."
    arguments = _create_parser("check [OPTIONS] [FILE]", summary).parse_arguments(argv)
    pool = _MaintainedPool(arguments.dir)
    path = arguments.file or _get_store_path(pool.load_settings())
    with _convert_storage_errors():
        print(f"{path} is sound: {store_admin.check_store(path)}.")
    return 0


def compact_store(argv: list[str]) -> int:
    summary = "Return the store's free space to the file system. The daemon must be stopped."
    arguments = _create_parser("compact [OPTIONS]", summary).parse_arguments(argv)
    pool = _MaintainedPool(arguments.dir)
    path = _get_store_path(pool.load_settings())
    with pool.lock_stopped_pool():
        original_size = os.path.getsize(path)
        store_admin.compact_store(path)
    print(f"Compacted {path} from {original_size / 1e6:,.1f} MB to {os.path.getsize(path) / 1e6:,.1f} MB.")
    return 0


def import_queue(argv: list[str]) -> int:
    summary = "Fill a new pool from FILE, the job_queue.log of a stopped HTCondor schedd."
    parser = _create_parser("import [OPTIONS] [FILE]", summary)
    parser.add_repeatable_option("--history", "FILE", "A history file of HTCondor's, oldest first")
    parser.add_flag("--materialized-only", "Skip the jobs that are not yet materialized")
    arguments = parser.parse_arguments(argv)
    pool = _MaintainedPool(arguments.dir)
    if not arguments.file and not arguments.history:
        raise UsageError("name a job_queue.log, or a --history file, or both")
    with pool.lock_stopped_pool() as settings:
        importer = QueueImporter(time.time(), settings, get_user_name(os.geteuid()) if os.geteuid() else None)
        importer.create_store(
            _get_store_path(settings),
            arguments.file or "",
            arguments.history,
            arguments.materialized_only,
        )
        print(f"Imported: {store_admin.check_store(_get_store_path(settings))}.")
    for note, count in (+importer.adjustment_counts).items():
        print(f"{count:,} {'job' if count == 1 else 'jobs'} {note}.")
    return 0


def _get_store_path(settings: Settings) -> str:
    return os.path.join(settings.get_text("SPOOL"), STORE_NAME)


@contextmanager
def _convert_storage_errors() -> Iterator[None]:
    try:
        yield
    except (StorageError, OSError) as error:
        raise PyscheddError(str(error)) from None
