"""Builds a store from HTCondor's queue and history. It is renamed into place only when complete."""

import errno
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice

from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.maintenance import store_admin
from pyschedd.maintenance.condor_files import Ad, CondorFileError, Key, read_history, replay_queue_log
from pyschedd.maintenance.job_files import JobFileImporter
from pyschedd.queue import cron_jobs, states, unsupported
from pyschedd.queue.config import get_max_history_bytes
from pyschedd.queue.flocking import uses_remote_pool
from pyschedd.queue.schema import ACTIVE, TABLES, Status, encode_job_key
from pyschedd.queue.secret_attributes import is_secret_attribute
from pyschedd.queue.transaction import Transaction
from pyschedd.settings.settings import Settings
from pyschedd.transfer.file_ops import CopyError
from pyschedd_storage import columns, file_format
from pyschedd_storage.block import MAX_BLOCK_ROWS, Block
from pyschedd_storage.columns import Cell
from pyschedd_storage.store import Store

_MAX_ID = 999_999_999
# HTCondor hides these from all clients.
_RUN_ATTRIBUTES = ("remotehost", "remoteslotid", "remotepool", "shadowbday", "startdipaddr", "publicclaimid")
_TRANSFER_ATTRIBUTES = ("transferringinput", "transferringoutput", "transferqueued")
_MISSING_ATTRIBUTE = ("", None)


class QueueImporter:
    """Imports HTCondor's files.

    `adjustment_counts` counts the jobs that were changed or dropped, by description.
    """

    def __init__(self, now: float, settings: Settings, only_user: str | None) -> None:
        """`only_user` is the account that runs every job when the daemon is not root."""
        self._only_user = only_user
        self.adjustment_counts: Counter[str] = Counter()
        self._now = now
        self._settings = settings
        self._history_bytes = get_max_history_bytes(settings)
        self._has_starters = uses_remote_pool(settings)
        self._next_cluster = 1

    def create_store(
        self, path: str, queue_log_path: str | None, history_paths: Sequence[str], allow_partial: bool
    ) -> None:
        """Create the store at `path`.

        With `allow_partial`, skip the jobs that a factory has not yet materialized.
        """
        _require_unused_store(path)
        ads = replay_queue_log(queue_log_path) if queue_log_path else {}
        self._check_factories(ads, allow_partial)
        temporary_path = f"{path}.importing"
        file_format.remove_store_files(temporary_path)
        job_files = JobFileImporter(os.path.dirname(queue_log_path or ""), self._settings)
        try:
            with closing(Store(temporary_path, TABLES)) as store:
                for history_path in history_paths:
                    self._add_history(store, history_path)
                self._add_queue(store, queue_log_path or "", ads, job_files)
            store_admin.replace_store(path, temporary_path)
            self.adjustment_counts["with a checkpoint or spooled files, which were copied"] = (
                job_files.job_count
            )
        except BaseException:
            job_files.delete_copies()
            raise
        finally:
            file_format.remove_store_files(temporary_path)

    def _check_factories(self, ads: dict[Key, Ad], allow_partial: bool) -> None:
        for (cluster, proc), ad in ads.items():
            materialized_count, total_count = (
                _get_value(ad, "jobmaterializenextprocid"),
                _get_value(ad, "totalsubmitprocs"),
            )
            if (
                proc != -1
                or "jobmaterializedigestfile" not in ad
                or (materialized_count is not None and materialized_count == total_count)
            ):
                continue
            if not allow_partial:
                raise CondorFileError(
                    f"cluster {cluster} has jobs that are not yet materialized, which cannot be imported. "
                    "Let HTCondor materialize them first, or give --materialized-only"
                )
            remaining_count = (
                total_count - materialized_count
                if isinstance(total_count, int) and isinstance(materialized_count, int)
                else 1
            )
            self.adjustment_counts[f"of cluster {cluster} not yet materialized, and left behind"] += (
                remaining_count
            )

    def _add_history(self, store: Store, path: str) -> None:
        jobs = (self._validate_job(ad, f"{path}, line {number}") for number, ad in read_history(path))
        blocks = _build_blocks(jobs)
        while batch := list(islice(blocks, 16)):
            draft = store.create_pending_snapshot()
            draft.archived += batch
            store.commit(draft, self._history_bytes)
        self.adjustment_counts["of the history beyond MAX_HISTORY_LOG, and dropped"] = (
            store.snapshot.archive.count_appended_rows() - store.snapshot.archive.count_rows()
        )

    def _add_queue(self, store: Store, path: str, ads: dict[Key, Ad], job_files: JobFileImporter) -> None:
        txn = Transaction(store.create_pending_snapshot(), self._now)
        for block in _build_blocks(self._iter_queued_jobs(path, ads, job_files)):
            txn.jobs.insert_block(cron_jobs.defer_jobs(block, txn.now))
            states.archive_finished_jobs(txn, block, block.make_full_mask())
        next_cluster = _get_value(ads.get((0, 0), {}), "nextclusternum")
        txn.draft.records["cluster"] = max(
            self._next_cluster, next_cluster if isinstance(next_cluster, int) else 1
        )
        store.commit(txn.draft, self._history_bytes)

    def _iter_queued_jobs(
        self, path: str, ads: dict[Key, Ad], job_files: JobFileImporter
    ) -> Iterator[tuple[int, Ad]]:
        for cluster, proc in sorted(key for key in ads if key[0] > 0 and key[1] >= 0):
            ad = ads.get((cluster, -1), {}) | ads[cluster, proc]
            _set_attributes(ad, ClusterId=cluster, ProcId=proc)
            job = self._validate_job(ad, f"{path}, job {cluster}.{proc}")
            self._adjust_status(ad)
            self._import_files(ad, cluster, proc, job_files)
            yield job

    def _import_files(self, ad: Ad, cluster: int, proc: int, job_files: JobFileImporter) -> None:
        """A job whose files cannot be copied is held, since it would start again without them."""
        try:
            _set_attributes(ad, **job_files.copy_job_files(_get_cells(ad), cluster, proc))
        except (OSError, CopyError, RefusedError) as error:
            source = job_files.get_source_directory(cluster, proc)
            cause = getattr(error, "strerror", None) or str(error)
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise PyscheddError(
                    f"cannot copy the files of job {cluster}.{proc} from {source}: {cause}"
                ) from None
            if _get_value(ad, "jobstatus") in (Status.IDLE, Status.HELD):
                self.adjustment_counts[
                    "held, since their checkpoint or spooled files could not be copied (see HoldReason)"
                ] += 1
                self._hold_job(
                    ad, f"its checkpoint or spooled files could not be copied from {source}: {cause}"
                )
            else:
                self.adjustment_counts[
                    "finished, with spooled files that could not be copied and remain in their Iwd"
                ] += 1

    def _validate_job(self, ad: Ad, location: str) -> tuple[int, Ad]:
        cluster, proc, status = (_get_value(ad, name) for name in ("clusterid", "procid", "jobstatus"))
        if type(cluster) is not int or type(proc) is not int or not min(cluster, proc) >= 0:
            raise CondorFileError(f"{location}: the job has no ClusterId and ProcId")
        if max(cluster, proc) >= _MAX_ID:
            raise CondorFileError(f"{location}: an id must be below {_MAX_ID:,}")
        if type(status) is not int or not min(Status) <= status <= max(Status):
            raise CondorFileError(f"{location}: JobStatus must be from 1 to 7, not {status!r:.40}")
        if type(_get_value(ad, "owner")) is not str:
            raise CondorFileError(f"{location}: the job has no Owner")
        for name in list(filter(is_secret_attribute, ad)):
            del ad[name]
        self._next_cluster = max(self._next_cluster, cluster + 1)
        return encode_job_key(cluster, proc), ad

    def _adjust_status(self, ad: Ad) -> None:
        """Make an active job idle, and hold a job that cannot be run as it specifies."""
        if _get_value(ad, "jobstatus") in ACTIVE:
            self.adjustment_counts["running before, and idle now"] += 1
            self._set_status(ad, Status.IDLE)
            _set_attributes(
                ad,
                CurrentHosts=0,
                LastRemoteHost=_get_value(ad, "remotehost") or _get_value(ad, "lastremotehost"),
            )
            for name in (*_RUN_ATTRIBUTES, *_TRANSFER_ATTRIBUTES):
                ad.pop(name, None)
        if _get_value(ad, "jobstatus") == Status.IDLE and (
            unsupported_reason := self._find_unsupported_reason(ad)
        ):
            self.adjustment_counts[f"held, since {unsupported_reason}"] += 1
            self._hold_job(ad, unsupported_reason)

    def _hold_job(self, ad: Ad, cause: str) -> None:
        if _get_value(ad, "jobstatus") != Status.HELD:
            self._set_status(ad, Status.HELD)
        reason = f"Imported from HTCondor, but {cause}"
        _set_attributes(
            ad, HoldReason=reason, HoldReasonCode=1, HoldReasonSubCode=0
        )  # No policy releases code 1.

    def _find_unsupported_reason(self, ad: Ad) -> str | None:
        if self._only_user not in (None, owner := _get_value(ad, "owner")):
            return f"a pool of {self._only_user} cannot run jobs as {owner!s}"
        command = unsupported.find_unsupported_command(_get_cells(ad), self._has_starters)
        return f"{command} is not supported" if command else None

    def _set_status(self, ad: Ad, status: Status) -> None:
        previous_status = _get_value(ad, "jobstatus")
        _set_attributes(
            ad, JobStatus=status.value, LastJobStatus=previous_status, EnteredCurrentStatus=int(self._now)
        )


def _require_unused_store(path: str) -> None:
    if os.path.lexists(path):
        with closing(Store(path, TABLES, readonly=True)) as store:
            if "cluster" in store.snapshot.records:
                raise PyscheddError(f"{path} has already allocated job ids; import into a new pool")


def _get_value(ad: Ad, name: str) -> Cell:
    return ad.get(name, _MISSING_ATTRIBUTE)[1]


def _get_cells(ad: Ad) -> dict[str, Cell]:
    return {key: cell for key, (_, cell) in ad.items()}


def _set_attributes(ad: Ad, **cells: Cell) -> None:
    ad |= {name.lower(): (name, cell) for name, cell in cells.items()}


def _build_blocks(jobs: Iterable[tuple[int, Ad]]) -> Iterator[Block]:
    jobs = iter(jobs)
    while batch := list(islice(jobs, MAX_BLOCK_ROWS)):
        yield from _split_by_name_case(batch)


def _split_by_name_case(jobs: list[tuple[int, Ad]]) -> Iterator[Block]:
    """Yield blocks of `jobs`, split where attribute names differ in case: a block stores one form of each
    name.
    """
    keys, ads = zip(*jobs, strict=True)
    attributes = {}
    for name in {name: None for ad in ads for name in ad}:
        original_names, cells = zip(*[ad.get(name, _MISSING_ATTRIBUTE) for ad in ads], strict=True)
        original_name, *other_names = set(original_names) - {""}
        if other_names:
            yield from _split_by_name_case(jobs[: len(jobs) // 2])
            yield from _split_by_name_case(jobs[len(jobs) // 2 :])
            return
        attributes[original_name] = columns.from_cells(list(cells))
    yield Block.from_attributes(keys, attributes)
