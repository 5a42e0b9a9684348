"""The optional Prometheus endpoint. It exposes no user or job names, because it has no authentication."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import trio

from pyschedd.common.errors import PyscheddError
from pyschedd.daemon.service.reads import get_store_stats
from pyschedd.daemon.service.schedd import Schedd
from pyschedd.queue.history import HistoryCounter, count_departed_jobs
from pyschedd.queue.job_counts import count_jobs
from pyschedd.queue.schema import UNMATERIALIZED_TABLE, Status

if TYPE_CHECKING:
    from prometheus_client import Metric


async def serve_metrics(schedd: Schedd, *, task_status: trio.TaskStatus[None]) -> None:
    port = schedd.settings.get_integer("PYSCHEDD_METRICS_PORT")
    address = schedd.settings.get_text("PYSCHEDD_METRICS_ADDRESS")
    if not port:
        return task_status.started()
    try:
        from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
    except ImportError:
        raise PyscheddError("PYSCHEDD_METRICS_PORT needs: pip install 'pyschedd[prometheus]'") from None
    registry = CollectorRegistry()
    registry.register(_MetricsCollector(schedd))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, address, registry)
    except (OSError, OverflowError) as error:
        raise PyscheddError(f"PYSCHEDD_METRICS_PORT: cannot listen on {address}:{port}: {error}") from None
    with server:
        try:
            task_status.started()
            await trio.sleep_forever()
        finally:
            server.shutdown()


class _MetricsCollector:
    """Runs in the HTTP server's threads, and so reads only snapshots and plain numbers."""

    def __init__(self, schedd: Schedd) -> None:
        self._schedd = schedd
        self._history_counter = HistoryCounter(schedd.store)

    def collect(self) -> Iterator[Metric]:
        from prometheus_client.core import CounterMetricFamily as Counter
        from prometheus_client.core import GaugeMetricFamily as Gauge
        from prometheus_client.core import SummaryMetricFamily as Summary

        snapshot, stats = self._schedd.snapshot, get_store_stats(self._schedd)
        commit_stats, counts = stats.commits, count_jobs(self._schedd.jobs)
        jobs = Gauge("pyschedd_jobs", "Jobs in the queue.", labels=["status"])
        for status in Status:
            jobs.add_metric([status.name.lower()], counts[status])
        yield jobs
        yield Gauge(
            "pyschedd_latent_jobs",
            "Jobs not yet materialized.",
            snapshot.tables[UNMATERIALIZED_TABLE].count_rows(),
        )
        yield Gauge(
            "pyschedd_history_jobs", "Jobs in the history.", self._history_counter.count_jobs(snapshot)
        )
        yield Counter(
            "pyschedd_jobs_left",
            "Jobs that have ever left the queue.",
            count_departed_jobs(snapshot),
        )
        yield Gauge("pyschedd_outbox_entries", "Batches of events not yet safe in logs.", stats.outbox_size)
        yield Gauge("pyschedd_store_bytes", "The store's size.", stats.file_bytes)
        yield Summary(
            "pyschedd_commit_seconds",
            "Time of commits.",
            commit_stats.commit_count,
            commit_stats.total_seconds,
        )
        yield Counter(
            "pyschedd_commit_failures", "Commits that the disk refused.", commit_stats.failure_count
        )
