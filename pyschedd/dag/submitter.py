"""Submits the nodes that are ready as one batch: one sync of the nodes log, and one commit in the daemon."""

import time
from collections.abc import Callable, Sequence
from itertools import islice

from pyschedd.common.errors import NoDaemonError, PyscheddError, RefusedError
from pyschedd.dag import messages
from pyschedd.dag.event_reporter import format_event_line
from pyschedd.dag.external_submit import submit_externally
from pyschedd.dag.graph import Node
from pyschedd.dag.node_submit import NodeAdBuilder
from pyschedd.dag.nodes_log import LogWriteError, NodesLog
from pyschedd.dag.schedd_client import ScheddClient
from pyschedd.dag.state_machine import MAX_SUBMITS_KEY
from pyschedd.submit.api import Cluster
from pyschedd_protocol.batch import Batch

_MAX_BATCH_NODES = 32
_MAX_BATCH_JOBS = 1000
_MAX_BACKOFF_SECONDS = 60
_SUBMIT_INTERVAL_SECONDS = 5  # for DAGMan_MaxSubmitsPerInterval


class NodeSubmitter:
    """`record_events` logs and applies events. `reconcile` resubmits the clusters that were not queued."""

    def __init__(
        self,
        ad_builder: NodeAdBuilder,
        schedd: ScheddClient,
        nodes_log: NodesLog,
        record_events: Callable[[Sequence[messages.InternalEvent]], None],
        reconcile: Callable[[list[int]], None],
    ) -> None:
        self._ad_builder = ad_builder
        self._machine = ad_builder.machine
        self._log = ad_builder.log
        self._schedd = schedd
        self._nodes_log = nodes_log
        uses_direct_submit = ad_builder.settings.get_boolean("DAGMAN_USE_DIRECT_SUBMIT")
        self._is_direct = bool(ad_builder.options.get_integer("submitmethod", uses_direct_submit))
        self._record_events = record_events
        self._reconcile = reconcile
        self._submit_delay = ad_builder.settings.get_integer("DAGMAN_SUBMIT_DELAY")
        self._max_attempts = ad_builder.settings.get_integer("DAGMAN_MAX_SUBMIT_ATTEMPTS")
        self._batch_size = _MAX_BATCH_NODES
        self._failure_count = 0
        self.next_submit_time = 0.0

    def submit_ready_nodes(self, first_node: Node) -> None:
        """Submit `first_node`, and with it other nodes that the state machine has ready."""
        if first_node.is_noop:
            self._record_events([messages.NodeSubmitted(first_node, 0, 0)])
            return
        rate_limit = self._machine.policy.limits[MAX_SUBMITS_KEY]
        delay = max(self._submit_delay, _SUBMIT_INTERVAL_SECONDS / rate_limit if rate_limit > 0 else 0)
        if self._is_direct:
            clusters = self._read_clusters(first_node, 1 if delay else self._batch_size)
            is_submitted = bool(clusters) and self._submit_clusters(clusters)
        else:
            is_submitted = self._run_submit_program(first_node)
        if is_submitted:
            self._failure_count = 0
            self._batch_size = min(2 * self._batch_size, _MAX_BATCH_NODES)
            self.next_submit_time = time.monotonic() + delay

    def _run_submit_program(self, node: Node) -> bool:
        self._log(f"Submitting HTCondor Node {node.name} job(s)...")
        try:
            submit_externally(node, self._ad_builder, self._nodes_log, lambda: self._reconcile([]))
        except LogWriteError:
            raise
        except (PyscheddError, OSError) as error:
            self._handle_failure(node, error)
            return False
        return True

    def _read_clusters(self, node: Node, max_nodes: int) -> dict[Node, Cluster]:
        clusters: dict[Node, Cluster] = {}
        job_count = 0
        while True:
            if node.is_noop:
                self._record_events([messages.NodeSubmitted(node, 0, 0)])
                return clusters  # Its result may have produced commands that come first.
            self._log(f"Submitting HTCondor Node {node.name} job(s)...")
            try:
                clusters[node] = self._ad_builder.read_cluster(node)
            except (PyscheddError, OSError) as error:
                self._handle_failure(node, error)
                return clusters
            job_count += clusters[node].size
            is_full = len(clusters) >= max_nodes or job_count >= _MAX_BATCH_JOBS
            if is_full or not (command := self._machine.get_next_submission(job_count)):
                return clusters
            node = command.node

    def _submit_clusters(self, clusters: dict[Node, Cluster]) -> bool:
        """Return whether the daemon has queued the jobs of `clusters`."""
        first_id = self._schedd.reserve_clusters(len(clusters))
        events: list[messages.NodeSubmitted] = []
        batches: list[list[Batch]] = []
        prebuilt: list[Batch] = []  # for the next nodes
        for index, (node, jobs) in enumerate(clusters.items()):
            cluster_id = first_id + len(batches)
            remaining = dict(islice(clusters.items(), index, None))
            prebuilt = prebuilt or self._ad_builder.build_similar_nodes(remaining, cluster_id)
            try:
                batches.append(
                    [prebuilt.pop(0)] if prebuilt else self._ad_builder.build_batches(node, jobs, cluster_id)
                )
            except (PyscheddError, OSError) as error:
                self._handle_failure(node, error)
            else:
                events.append(messages.NodeSubmitted(node, cluster_id, jobs.size))
        if not events or self._machine.is_cancelled(events[0].node):
            return False
        self._record_events(events)
        try:
            self._schedd.client.submit_batches(first_id, *batches)
        except NoDaemonError:
            self._reconcile([event.cluster for event in events])
        except PyscheddError as error:
            if len(events) == 1:
                self._handle_failure(events[0].node, error)
            else:  # Submit them one at a time, to find the node that is refused.
                self._batch_size = 1
                self._record_events([messages.SubmitRolledBack(event.node) for event in reversed(events)])
        else:
            return True
        return False

    def _handle_failure(self, node: Node, error: Exception) -> None:
        """Retry a rejection by the daemon, which may be transient. An invalid description is not retried."""
        cause = " ".join(str(error).split("\n"))
        self._log(f"ERROR: submit attempt failed for node {node.name}: {error}")
        self._log(f"{format_event_line('SUBMIT_FAILURE', node, (-1, -1, -1), time.time())} {cause}")
        is_transient = isinstance(error, RefusedError) and error.code not in ("requirement", "denied")
        self._failure_count += 1
        if is_transient and self._failure_count < self._max_attempts:
            delay = min(2 ** (self._failure_count - 1), _MAX_BACKOFF_SECONDS)
            self._log(
                f"Job submit try {self._failure_count}/{self._max_attempts} failed, "
                f"will try again in >= {delay} second{'s' * (delay > 1)}."
            )
            self.next_submit_time = time.monotonic() + delay
            self._batch_size = 1
            self._record_events([messages.SubmitRolledBack(node)])
        else:
            noun = "tries" if self._failure_count > 1 else "try"
            self._log(f"Node submit failed after {self._failure_count} {noun}.")
            self._failure_count = 0
            self._record_events([messages.SubmitFailed(node)])
