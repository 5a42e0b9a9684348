"""Interprets the part of a nodes log that HTCondor's own DAGMan wrote, so that its DAG can be continued.

That DAGMan logs no internal events. They follow from the submit, POST script and PRE_SKIP events.
"""

import re
from collections import Counter
from collections.abc import Mapping

from pyschedd.dag import messages
from pyschedd.dag.graph import POST, PRE, DagError, Node
from pyschedd.eventlog.events import Event
from pyschedd.eventlog.reader import LoggedEvent

POST_SCRIPT_EVENT_NUMBER = 16
NOOP_PROC = 2**31 - 1
_PRE_SKIP_EVENT_NUMBER = 34
_JOIN_NODE_NAME = "_condor_join_node"
_NODE_NOTE = re.compile(r'\n\s+(?:DAG Node: (\S+)|\[.*\bDAGNodeName = "(.*?)")')
_TERMINATION = re.compile(r"\n\t\([01]\) \w+ termination \((return value|signal) (\d+)\)")


def find_node_name(log_event: LoggedEvent) -> str:
    """Return the node that the notes of `log_event` name, or ""."""
    match = _NODE_NOTE.search(log_event.text)
    return match[1] or match[2] if match else ""


def parse_exit_code(log_event: LoggedEvent) -> int:
    # Only one line is needed, and the usage table is slow to parse.
    match = _TERMINATION.search(log_event.text)
    if not match:
        raise log_event.make_corruption_error("it has no termination status")
    return -int(match[2]) if match[1] == "signal" else int(match[2])


class InheritedLog:
    """The first events of a log. Pass each to `count_event`, and then each again to `translate_event`."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.clusters: set[int] = set()
        self.untranslated_count = 0
        self._nodes = nodes
        self._job_counts: Counter[int] = Counter()  # by cluster, until its first event is translated
        self._open_factories: set[int] = set()

    def count_event(self, log_event: LoggedEvent) -> None:
        cluster = log_event.job[0]
        self.untranslated_count += 1
        if log_event.number == Event.SUBMIT and find_node_name(log_event):
            self.clusters.add(cluster)
            self._job_counts[cluster] += 1
        elif log_event.number == Event.CLUSTER_SUBMIT:
            self._open_factories.add(cluster)
        elif log_event.number == Event.CLUSTER_REMOVED:
            self._open_factories.discard(cluster)

    def translate_event(self, log_event: LoggedEvent) -> messages.InternalEvent | None:
        """Return the internal event that `log_event` implies. Raises KeyError for an unknown node."""
        self.untranslated_count -= 1
        (cluster, proc, _), name = log_event.job, find_node_name(log_event)
        if not name or _JOIN_NODE_NAME in name:
            return None
        node = self._nodes[name]
        if log_event.number == POST_SCRIPT_EVENT_NUMBER:
            return messages.ScriptEnded(node, POST, parse_exit_code(log_event))
        if log_event.number == _PRE_SKIP_EVENT_NUMBER:
            if node.pre_skip_code is None:
                raise DagError(f"cannot recover: node {name} was skipped, and now has no PRE_SKIP")
            return messages.ScriptEnded(node, PRE, node.pre_skip_code)
        if log_event.number != Event.SUBMIT:
            return None
        if proc == NOOP_PROC:
            return messages.NodeSubmitted(node, 0, 0)
        if job_count := self._job_counts.pop(cluster, 0):
            # A factory has jobs without events, so its node must not succeed with the logged ones alone.
            return messages.NodeSubmitted(node, cluster, job_count + (cluster in self._open_factories))
        return None
