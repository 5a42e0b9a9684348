"""The daemon's lifecycle, from opening the store to closing it."""

import logging
import os
from collections.abc import Mapping
from contextlib import closing
from functools import partial

import trio

from pyschedd.common.errors import PyscheddError
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.daemon.assembly import build_schedd
from pyschedd.daemon.frontends import metrics
from pyschedd.daemon.frontends.cedar import address_files
from pyschedd.daemon.frontends.cedar.listener import TcpListener
from pyschedd.daemon.frontends.native import listener, sockets
from pyschedd.daemon.service import machine_control, spool, token_fetch
from pyschedd.daemon.service.schedd import Schedd, read_settings
from pyschedd.daemon.spool_lock import lock_spool
from pyschedd.queue.schema import TABLES
from pyschedd_storage.locking import is_stale
from pyschedd_storage.store import StorageError, Store

logger = logging.getLogger(__name__)

STORE_NAME = "queue.lmdb"
_DELETION_POLL_SECONDS = 1


async def run_schedd(
    pool_directory: PoolDirectory, environ: Mapping[str, str], *, task_status: trio.TaskStatus[Schedd]
) -> None:
    """Run the schedd of `pool_directory` until it stops. The caller holds the directory's lock."""
    environ = {**environ, "CONDOR_CONFIG": pool_directory.config_path}
    settings = read_settings(environ)
    with (
        lock_spool(settings.get_text("SPOOL")),
        closing(_open_store(settings.get_text("SPOOL"))) as store,
        closing(TcpListener(settings)) as tcp_listener,
    ):
        schedd, collector_updater = build_schedd(settings, environ, store, tcp_listener)
        token_fetch.create_signing_key(settings)
        machine_control.restore_drains(schedd)
        address_files.write_address_files(pool_directory, schedd, tcp_listener)
        schedd.reconfigure_callbacks += [
            partial(address_files.update_address_files, pool_directory, schedd, tcp_listener),
            collector_updater.restart_updates,
        ]
        async with trio.open_nursery() as core_nursery:
            await schedd.start_tasks(core_nursery)
            client_scope = trio.CancelScope()
            async with trio.open_nursery() as front_end_nursery:
                await front_end_nursery.start(metrics.serve_metrics, schedd)
                core_nursery.start_soon(
                    _serve_clients,
                    schedd,
                    sockets.open_listener(pool_directory.socket_path, settings),
                    client_scope,
                )
                # The starters of a pool's jobs return files until the jobs have ended.
                (core_nursery if collector_updater.match_sessions else front_end_nursery).start_soon(
                    tcp_listener.serve_connections, schedd, collector_updater.match_sessions
                )
                front_end_nursery.start_soon(collector_updater.run_update_loop)
                front_end_nursery.start_soon(machine_control.reconfigure_after_drains, schedd)
                front_end_nursery.start_soon(spool.prune_spool_periodically, schedd)
                front_end_nursery.start_soon(
                    schedd.checkpoint_cleaner.delete_periodically, partial(spool.has_left_queue, schedd)
                )
                await front_end_nursery.start(_stop_when_deleted, schedd, pool_directory.path)
                job_count = schedd.writer.jobs.count_rows()
                logger.info(
                    "serving %d jobs in %s at %s", job_count, pool_directory.path, tcp_listener.address
                )
                task_status.started(schedd)
                await schedd.stop_requested.wait()
                front_end_nursery.cancel_scope.cancel()
                if schedd.keeps_jobs:
                    client_scope.cancel()
            await collector_updater.invalidate_ads()
            # This may take minutes. Meanwhile local clients can watch the jobs, or request a fast stop.
            if not schedd.keeps_jobs:
                await schedd.end_jobs()
            client_scope.cancel()
            await schedd.shut_down()
            core_nursery.cancel_scope.cancel()
    logger.info("stopped")


async def _serve_clients(schedd: Schedd, socket: trio.SocketListener, scope: trio.CancelScope) -> None:
    with scope:
        await listener.serve_clients(schedd, socket)


async def _stop_when_deleted(schedd: Schedd, directory: str, *, task_status: trio.TaskStatus[None]) -> None:
    """Stop fast once `directory` or the store is deleted or moved: its path may soon be another pool's."""
    descriptor = os.open(directory, os.O_PATH)

    def is_deleted() -> bool:
        return is_stale(directory, descriptor) or schedd.store.is_stale()

    try:
        task_status.started()
        while True:
            await trio.sleep(_DELETION_POLL_SECONDS)
            if await trio.to_thread.run_sync(is_deleted, abandon_on_cancel=True):
                break
    finally:
        os.close(descriptor)
    logger.error("stopping, because %s or %s was deleted, moved or replaced", directory, schedd.store.path)
    schedd.request_stop(fast=True)


def _open_store(spool_directory: str) -> Store:
    try:
        return Store(os.path.join(spool_directory, STORE_NAME), TABLES)
    except (StorageError, OSError) as error:
        raise PyscheddError(str(error)) from None
