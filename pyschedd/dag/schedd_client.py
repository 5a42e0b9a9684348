"""DAGMan's requests to the daemon, retried for as long as the daemon is unavailable."""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from pyschedd.classad.cells import quote
from pyschedd.client import Client
from pyschedd.common.constants import COMPLETED, REMOVED
from pyschedd.common.errors import NoDaemonError, RefusedError

_INITIAL_RETRY_DELAY, _MAX_RETRY_DELAY = 0.05, 2.0
_TRANSIENT_ERROR_CODES = ("storage", "fault", "too-many-connections")
_SUCCESS_CONSTRAINT = f"JobStatus == {COMPLETED} && ExitCode =?= 0 && ExitBySignal =!= true"


class ScheddClient:
    """A retrying client. `cluster` is the cluster id of the DAGMan job."""

    def __init__(self, client: Client, cluster: int, log: Callable[[str], None]) -> None:
        self.client = client
        self.pool_directory = client.folder
        self.cluster = cluster
        self._log = log

    def call_with_retry[T](self, call: Callable[[], T]) -> T:
        """Retry `call`, which must be idempotent, with exponential backoff until it succeeds."""
        delay = _INITIAL_RETRY_DELAY
        while True:
            try:
                return call()
            except (NoDaemonError, RefusedError) as error:
                if isinstance(error, RefusedError) and error.code not in _TRANSIENT_ERROR_CODES:
                    raise
                if delay == _INITIAL_RETRY_DELAY:
                    self._log(f"Waiting for the schedd: {error}")
            time.sleep(delay)
            delay = min(2 * delay, _MAX_RETRY_DELAY)

    def get_job_ad(self, cluster: int, attributes: Sequence[str]) -> dict[str, Any]:
        """Return the ad of `cluster`, or an empty dictionary if it is not in the queue."""
        ads = self.call_with_retry(lambda: self.client.query(cluster, attributes=attributes, limit=1))
        return ads[0] if ads else {}

    def update_dagman_ad(self, values: Mapping[str, object]) -> None:
        self.call_with_retry(lambda: self.client.edit(self.cluster, values))

    def hold_dagman_job(self, reason: str) -> None:
        self.call_with_retry(lambda: self.client.hold(self.cluster, reason=reason))

    def is_removed(self) -> bool:
        return bool(self.get_job_ad(self.cluster, ["JobStatus"]).get("JobStatus", REMOVED) == REMOVED)

    def find_unknown_clusters(self, clusters: Iterable[int], nodes_log: str) -> set[int]:
        """Return the `clusters` of `nodes_log` that are in neither the queue nor the history."""
        # Writes are applied in order, so after this one none of our submissions is in flight.
        self.update_dagman_ad({"DAG_AdUpdateTime": int(time.time())})
        missing = set(clusters)
        for search in (self.client.query, self.client.history):
            if missing:
                missing -= {cluster for cluster, _ in self._find_node_jobs(search, missing, nodes_log)}
        return missing

    def find_succeeded_jobs(self, clusters: set[int], nodes_log: str) -> list[tuple[int, int]]:
        """Return the ids of the jobs in `clusters` of `nodes_log` that have completed with exit code 0."""
        return [
            job_id
            for search in (self.client.query, self.client.history)
            for job_id in self._find_node_jobs(search, clusters, nodes_log, _SUCCESS_CONSTRAINT)
        ]

    def _find_node_jobs(
        self, search: Callable[..., Iterable[Any]], clusters: set[int], nodes_log: str, *terms: str
    ) -> list[tuple[int, int]]:
        """Return the ids that `search` finds in `clusters` of `nodes_log`, if they satisfy all `terms`."""
        constraint = " && ".join([f"DAGManNodesLog =?= {quote(nodes_log)}", *terms])
        ads = self.call_with_retry(partial(search, clusters, constraint=constraint, attributes=["JobStatus"]))
        return [(job["ClusterId"], job["ProcId"]) for job in ads]

    def reserve_clusters(self, count: int) -> int:
        """Reserve `count` cluster ids without a commit, and return the first.

        After a crash of the daemon another job may get such an id, so lookups also compare the nodes log.
        """
        request = partial(self.client.request, "new_cluster", count=count, tentative=True)
        return int(self.call_with_retry(request)["cluster"])

    def remove_cluster(self, cluster: int, reason: str) -> None:
        self.call_with_retry(lambda: self.client.remove(cluster, reason=reason))

    def remove_node_jobs(self, reason: str, keeps_services: bool) -> None:
        constraint = format_node_constraint(self.cluster, keeps_services)
        self.call_with_retry(lambda: self.client.remove(constraint=constraint, reason=reason))

    def get_provisioner_ad(self, cluster: int) -> dict[str, Any]:
        """Return the ad of the PROVISIONER job `cluster`, from the queue or else the history."""
        search = partial(self.client.history, cluster, attributes=["ProvisionerState"], limit=1)
        return self.get_job_ad(cluster, ["ProvisionerState"]) or next(iter(self.call_with_retry(search)), {})

    def watch_job_ad(
        self, cluster: int, attributes: Sequence[str], on_change: Callable[[dict[str, Any]], None]
    ) -> None:
        """Call `on_change` with the ad of `cluster` each time that it changes. Never returns."""
        while True:
            with contextlib.suppress(NoDaemonError, RefusedError):
                for ad in self.client.watch(cluster, attributes=attributes):
                    on_change(ad)
            time.sleep(_MAX_RETRY_DELAY)


def format_node_constraint(dagman_cluster: int, excludes_services: bool = False) -> str:
    return f"DAGManJobId =?= {dagman_cluster}" + " && DAGLifetimeJob =!= true" * excludes_services
