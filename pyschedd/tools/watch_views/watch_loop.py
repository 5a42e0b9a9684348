"""Receives job changes from the daemon and redraws the screen. It is idle while nothing changes."""

import contextlib
import os
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from pyschedd.client import Client
from pyschedd.common.errors import PyscheddError
from pyschedd.tools.watch_views.job_counts import BatchCounts, JobCounter, merge_batches
from pyschedd.tools.watch_views.screen import ScreenLayout
from pyschedd_protocol.ad_frame import Frame

_PIPE_HEIGHT = 60


class WatchSession:
    """One run of condor_watch_q.

    A thread receives the changes, so that a slow terminal never blocks the daemon.
    """

    def __init__(self, client: Client, jobs: dict[str, Any], clusters: Sequence[int], label: str) -> None:
        """Read the current state of `jobs`.

        `clusters` are shown even if all their jobs have left the queue.
        """
        self.counter = JobCounter(label)
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._error: PyscheddError | None = None
        self._is_key_pressed = False
        self._frames = map(Frame.from_message, client.stream("watch", jobs=jobs, values=self.counter.values))
        while (frame := next(self._frames)).size:
            self.counter.update_counts(frame)
        if ids := [str(cluster) for cluster in (*clusters, *self.counter.get_incomplete_clusters())]:
            for part in client.stream("history", jobs={"ids": ids}, values=self.counter.values):
                self.counter.update_counts(Frame.from_message(part), only_new=True)

    def iter_totals(
        self, layout: ScreenLayout, console: Console, interval: float, *, redraws: bool
    ) -> Generator[BatchCounts]:
        """Redraw the screen at each change and yield the totals, until a key is pressed."""
        threading.Thread(target=self._receive_changes, daemon=True).start()
        with _open_screen(console, redraws) as draw:
            while not self._is_key_pressed:
                self._changed.clear()
                height = console.height if redraws else _PIPE_HEIGHT
                with self._lock:
                    batches = sorted(self.counter.batches.values(), key=lambda batch: batch.first_cluster)
                    screen = layout.render_screen(batches, console.width, height, time.time())
                    overall = merge_batches("", batches)
                draw(screen)
                yield overall
                time.sleep(interval)
                if not (self._error or self._is_key_pressed):
                    self._changed.wait()
                if self._error:
                    raise self._error

    def _receive_changes(self) -> None:
        try:
            for frame in self._frames:
                with self._lock:
                    self.counter.update_counts(frame)
                self._changed.set()
        except PyscheddError as error:
            self._error = error
            self._changed.set()

    @contextlib.contextmanager
    def exit_on_key_press(self) -> Iterator[None]:
        saved_attributes = termios.tcgetattr(sys.stdin)
        tty.setcbreak(sys.stdin)
        threading.Thread(target=self._wait_for_key, daemon=True).start()
        try:
            yield
        finally:
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, saved_attributes)

    def _wait_for_key(self) -> None:
        os.read(sys.stdin.fileno(), 1)
        self._is_key_pressed = True
        self._changed.set()


@contextlib.contextmanager
def _open_screen(console: Console, redraws: bool) -> Iterator[Callable[[Text], None]]:
    if redraws:
        with Live(console=console, auto_refresh=False) as live:
            yield lambda screen: live.update(screen, refresh=True)
    else:
        yield lambda screen: console.print(screen, "...", sep="\n", soft_wrap=True)
