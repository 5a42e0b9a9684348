"""Builds the job ads of a node."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from pyschedd.classad.cells import cell_to_text, quote
from pyschedd.classad.python_values import cell_from_python
from pyschedd.common.errors import PyscheddError
from pyschedd.dag.graph import SERVICE, DagError, Node
from pyschedd.dag.node_state import NodeState
from pyschedd.dag.nodes_log import NODE_EVENT_MASK
from pyschedd.dag.options import DagOptions
from pyschedd.dag.parser import SUBMIT_SUFFIX
from pyschedd.dag.rescue import RescueFiles
from pyschedd.dag.state_machine import DagStateMachine
from pyschedd.dag.submit_file import write_submit_file
from pyschedd.settings.literals import split_list
from pyschedd.settings.macro_syntax import escape_macros
from pyschedd.settings.settings import Settings
from pyschedd.settings.sources import read_text_file
from pyschedd.submit.api import Cluster, Submission
from pyschedd.submit.context import SubmitContext
from pyschedd.submit.description import DescriptionParser
from pyschedd_protocol.batch import Batch

_SUBMIT_METHOD_DAGMAN = 1  # JobSubmitMethod
_MAX_PARENT_NAMES_LENGTH = 2000
# Attributes of the DAGMan job, and the submit commands through which its nodes inherit them
_SUBMIT_COMMAND_BY_ATTRIBUTE = {
    "JobBatchName": "batch_name",
    "JobBatchId": "batch_id",
    "AcctGroup": "accounting_group",
    "AcctGroupUser": "accounting_group_user",
}


@dataclass(slots=True)
class NodeAdBuilder:
    """Builds node jobs. `dagman_ad` is the DAGMan job's ad, and `nodes_log_path` is an absolute path.

    `inherited_attributes` has the expressions that DAGMAN_INHERIT_ATTRS copies to each job.
    """

    machine: DagStateMachine
    options: DagOptions
    settings: Settings
    environ: Mapping[str, str]
    dagman_ad: Mapping[str, Any]
    nodes_log_path: str
    log: Callable[[str], None]
    inherited_attributes: Mapping[str, str] = field(default_factory=dict)

    def read_cluster(self, node: Node) -> Cluster:
        """Parse the description of `node`."""
        directory = os.path.abspath(node.directory)
        with contextlib.chdir(directory):
            clusters = Submission(self._read_description(node, directory)).build_clusters()
        if len(clusters) != 1:
            raise DagError(f"{node.file} must queue one cluster of jobs, not {len(clusters)}")
        if clusters[0].size > 1 and self.settings.get_boolean("DAGMAN_PROHIBIT_MULTI_JOBS"):
            raise DagError(f"{node.file} queues several jobs, and DAGMAN_PROHIBIT_MULTI_JOBS is set")
        return clusters[0]

    def build_batches(self, node: Node, jobs: Cluster, cluster_id: int) -> list[Batch]:
        with contextlib.chdir(node.directory or "."):
            return list(jobs.iter_batches(cluster_id))

    def build_similar_nodes(self, clusters: Mapping[Node, Cluster], first_id: int) -> list[Batch]:
        """Build the leading `clusters` that are similar in one pass, and return their batches, if any."""
        (node, first), *rest = clusters.items()
        others = list(takewhile(first.is_similar_to, (jobs for _, jobs in rest)))
        with contextlib.suppress(PyscheddError, OSError), contextlib.chdir(node.directory or "."):
            return first.build_similar_clusters(others, first_id) or []
        return []  # `build_batches` reports the error for its node.

    def _get_priority(self, node: Node) -> int:
        return node.priority + self.options.get_integer(
            "priority", self.settings.get_integer("DAGMAN_DEFAULT_PRIORITY")
        )

    def _read_description(self, node: Node, directory: str) -> DescriptionParser:
        if node.is_subdag and self.settings.get_boolean("DAGMAN_GENERATE_SUBDAG_SUBMITS"):
            is_retry = self.machine.progress[node].retries > 0
            rescue_number = RescueFiles(self.options, self.settings).get_requested_number()
            write_submit_file(
                self.options.build_subdag_options(
                    node.file, self._get_priority(node), is_retry, rescue_number
                ),
                self.environ,
                self.log,
            )
        context = SubmitContext(self.settings, self.environ, directory, time.time())
        context.method = _SUBMIT_METHOD_DAGMAN
        context.file = get_submit_file(node)
        context.opens_files = context.checks_executable = False
        prepended, appended = self.build_commands(node)
        description = DescriptionParser(context)
        description.overrides = {name: value.strip() for name, value in appended.items()}
        for name, value in prepended.items():
            description.define_command(name, value)
        description.parse_text(read_text_file(context.file) if node.text is None else node.text, context.file)
        description.finish_parsing()
        return description

    def build_commands(self, node: Node) -> tuple[dict[str, str], dict[str, str]]:
        """Return the submit commands that precede the description of `node`, and those that override it."""
        # Node names, batch names and paths are text. Only VARS may hold macros.
        prepended = {name: escape_macros(text) for name, text in self._iter_default_commands(node)}
        appended = {name: escape_macros(text) for name, text in self._iter_override_commands(node)}
        appends_by_default = self.settings.get_boolean("DAGMAN_DEFAULT_APPEND_VARS")
        for name, value, is_appended in node.variables.values():
            (appended if (appends_by_default if is_appended is None else is_appended) else prepended)[
                name
            ] = value
        return prepended, appended

    def _iter_default_commands(self, node: Node) -> Iterator[tuple[str, str]]:
        retries = self.machine.progress[node].retries
        yield "JOB", node.name
        yield "NODE_NAME", node.name
        yield "RETRY", str(retries)
        yield "DAG_STATUS", str(int(self.machine.status))
        yield "FAILED_COUNT", str(self.machine.node_counts[NodeState.ERROR])
        yield "DAGManJobId", str(self.dagman_ad["ClusterId"])
        yield "DAG_PARENT_NAMES", (parents := _join_parent_names(node))
        yield "MY.DAGParentNodeNames", quote(parents)
        yield from (
            (key, str(self.dagman_ad[name]))
            for name, key in _SUBMIT_COMMAND_BY_ATTRIBUTE.items()
            if name in self.dagman_ad
        )
        if retries and "retry" in self.settings.get_text("DAGMAN_NODE_RECORD_INFO").lower():
            yield "MY.DAGManNodeRetry", str(retries)
        if priority := self._get_priority(node):
            yield "priority", str(priority)
        if machine_attributes := split_list(self.settings.get_text("DAGMAN_RECORD_MACHINE_ATTRS")):
            yield "job_machine_attrs", ",".join(machine_attributes)
            logged_attributes = (f"MachineAttr{name}0" for name in machine_attributes)
            yield "job_ad_information_attrs", ",".join([*logged_attributes, "DAGNodeName"])
        yield from ((f"MY.{name}", text) for name, text in self.inherited_attributes.items())

    def _iter_override_commands(self, node: Node) -> Iterator[tuple[str, str]]:
        yield "dag_node_name", node.name
        yield "submit_event_notes", f"DAG Node: {node.name}"
        yield "dagman_log", self.nodes_log_path
        yield "MY.DAGManNodesMask", quote(NODE_EVENT_MASK)
        yield "MY.DAGManJobId", str(self.dagman_ad["ClusterId"])
        if node.category:
            yield "MY.DAGManNodeCategory", quote(node.category)
        if node.kind == SERVICE:
            yield "MY.DAGLifetimeJob", "true"
        if self.machine.progress[node].is_submitted_held:
            yield "hold", "true"
        if self.settings.get_boolean("DAGMAN_SUPPRESS_JOB_LOGS"):
            yield "log", ""
        suppresses_notification = self.settings.get_boolean("DAGMAN_SUPPRESS_NOTIFICATION")
        if self.options.get_flag(
            "suppress_notification", "dont_suppress_notification", suppresses_notification
        ):
            yield "notification", "never"


def get_submit_file(node: Node) -> str:
    return node.file + SUBMIT_SUFFIX * node.is_subdag


def select_inherited_attributes(dagman_ad: Mapping[str, Any], settings: Settings) -> dict[str, str]:
    """Return the expressions that DAGMAN_INHERIT_ATTRS names. A sub-DAG's ad has the prefix already."""
    prefix = settings.get_text("DAGMAN_INHERIT_ATTRS_PREFIX")
    source_prefix = prefix if "DAGManJobId" in dagman_ad else ""
    values = {name.lower(): value for name, value in dagman_ad.items()}
    return {
        prefix + name: cell_to_text(cell_from_python(values[key]))
        for name in split_list(settings.get_text("DAGMAN_INHERIT_ATTRS"))
        if (key := (source_prefix + name).lower()) in values
    }


def _join_parent_names(node: Node) -> str:
    """Return the comma-separated parent names, or "" if too long, since a partial list would mislead."""
    names = ""
    for parent in node.iter_named_parents():
        names += f",{parent.name}"
        if len(names) > _MAX_PARENT_NAMES_LENGTH:
            return ""
    return names[1:]
