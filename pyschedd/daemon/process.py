"""The daemon as a process: its signals, its log, and its parent, which may be systemd."""

import ctypes
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable

import trio

from pyschedd.common.errors import PyscheddError, RefusedError
from pyschedd.common.pool_directory import PoolDirectory
from pyschedd.daemon import systemd
from pyschedd.daemon.app import run_schedd
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue.job_counts import count_jobs
from pyschedd.queue.schema import ACTIVE, Status

KEEP_JOBS_SIGNAL = signal.SIGUSR2  # stops the daemon but not its jobs; the units send it to restart
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, KEEP_JOBS_SIGNAL)
_STATUS_SECONDS = 5
_SHUTDOWN_MARGIN_SECONDS = 60  # in addition to the jobs' grace period
_M_ARENA_MAX = -8


def run_daemon(
    pool_directory: PoolDirectory,
    notify_ready: Callable[[], None],
    parent_pipe: int | None = None,
    notifier: systemd.SystemdNotifier | None = None,
) -> bool:
    """Run the daemon of `pool_directory` until a stop is requested or the other end of `parent_pipe` is
    closed.

    Return whether a restart was requested. The caller restarts with `exec`, to run the newest code.
    """
    log_handler = logging.StreamHandler()
    log_handler.setFormatter(systemd.create_log_formatter(os.environ))
    logging.basicConfig(level=logging.INFO, handlers=[log_handler])
    sys.setswitchinterval(0.001)  # While the writer's thread computes, readers get the GIL sooner.
    # Under the GIL, glibc's per-thread arenas would only retain freed memory.
    getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)(_M_ARENA_MAX, 1)
    gc.freeze()
    gc.set_threshold(20_000)  # Columns are many objects and no cycles.
    try:
        return trio.run(
            _DaemonProcess(notifier or systemd.SystemdNotifier({})).run,
            pool_directory,
            notify_ready,
            parent_pipe,
        )
    except* PyscheddError as errors:
        error: BaseException = errors
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None


class _DaemonProcess:
    def __init__(self, notifier: systemd.SystemdNotifier) -> None:
        self._notifier = notifier
        self._is_terminating = False  # This overrides a client's restart request.

    async def run(
        self, pool_directory: PoolDirectory, notify_ready: Callable[[], None], parent_pipe: int | None
    ) -> bool:
        async def serve_until_stopped(*, task_status: trio.TaskStatus[Schedd]) -> None:
            await run_schedd(pool_directory, os.environ, task_status=task_status)
            nursery.cancel_scope.cancel()

        with trio.open_signal_receiver(*_SIGNALS) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._send_watchdog_pings)
                self._notifier.send_notification("STATUS=Reading the queue")
                schedd = await nursery.start(serve_until_stopped)
                assert isinstance(schedd, Schedd)
                notify_ready()
                if self._notifier.is_enabled:
                    nursery.start_soon(self._send_status_updates, schedd)
                if parent_pipe is not None:
                    nursery.start_soon(self._stop_when_pipe_closes, schedd, parent_pipe)
                async for signal_number in signals:
                    if signal_number == signal.SIGHUP:
                        nursery.start_soon(self._handle_sighup, schedd)
                    else:
                        self._request_stop(
                            schedd,
                            fast=signal_number == signal.SIGQUIT,
                            keep_jobs=signal_number == KEEP_JOBS_SIGNAL,
                        )
        return self._should_restart(schedd)

    def _should_restart(self, schedd: Schedd) -> bool:
        return schedd.keeps_jobs and not self._is_terminating

    def _request_stop(self, schedd: Schedd, fast: bool, keep_jobs: bool = False) -> None:
        self._is_terminating = True
        schedd.request_stop(fast=fast, keep_jobs=keep_jobs)

    async def _stop_when_pipe_closes(self, schedd: Schedd, parent_pipe: int) -> None:
        await trio.lowlevel.wait_readable(parent_pipe)
        self._request_stop(schedd, fast=True)

    async def _handle_sighup(self, schedd: Schedd) -> None:
        if schedd.stop_requested.is_set():
            return
        self._notifier.notify_reloading()
        try:
            await schedd.reconfigure()
        except RefusedError:
            pass  # The error is logged, and a signal has no reply.
        self._notifier.send_notification("READY=1")

    async def _send_watchdog_pings(self) -> None:
        """Ping the watchdog from the event loop that serves clients, so that a stalled loop is detected."""
        while self._notifier.watchdog_seconds:
            self._notifier.send_notification("WATCHDOG=1")
            await trio.sleep(self._notifier.watchdog_seconds / 4)

    async def _send_status_updates(self, schedd: Schedd) -> None:
        last_status = _format_status(schedd)
        self._notifier.send_notification("READY=1", last_status)
        while not schedd.stop_requested.is_set():
            if (status := _format_status(schedd)) != last_status:
                self._notifier.send_notification(last_status := status)
            with trio.move_on_after(_STATUS_SECONDS):
                await schedd.stop_requested.wait()
        if self._should_restart(schedd):
            self._notifier.notify_reloading()
        else:
            activity = (
                "Leaving running jobs to the next daemon" if schedd.keeps_jobs else "Ending running jobs"
            )
            timeout_extension = (
                f"EXTEND_TIMEOUT_USEC={int((schedd.grace_seconds + _SHUTDOWN_MARGIN_SECONDS) * 1e6)}"
            )
            self._notifier.send_notification("STOPPING=1", f"STATUS={activity}", timeout_extension)


def _format_status(schedd: Schedd) -> str:
    counts = count_jobs(schedd.writer.jobs)
    running, idle, held = sum(counts[status] for status in ACTIVE), counts[Status.IDLE], counts[Status.HELD]
    return f"STATUS={sum(counts):,} jobs: {running:,} running, {idle:,} idle, {held:,} held"
