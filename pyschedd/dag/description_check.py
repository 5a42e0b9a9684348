"""Finds errors in the submit descriptions of nodes before the DAG runs."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping

from pyschedd.common.errors import PyscheddError
from pyschedd.dag.graph import Dag, Node
from pyschedd.dag.node_submit import NodeAdBuilder
from pyschedd.dag.options import DagOptions
from pyschedd.dag.state_machine import DagPolicy, DagStateMachine
from pyschedd.settings.settings import Settings
from pyschedd.settings.sources import read_text_file

# Statements that run a command, or read files that an earlier node may create
_EXTERNAL_INPUT = re.compile(r"(?im)^[ \t]*(include\b|queue\b.*\b(from|matching)\b)")


def find_description_errors(
    dag: Dag,
    options: DagOptions,
    settings: Settings,
    environ: Mapping[str, str],
    max_count: int | None = None,
) -> Iterator[tuple[Node, Exception]]:
    """Check the first `max_count` distinct descriptions, each with the VARS of its first node.

    A file that does not exist yet is skipped.
    """
    first_nodes: dict[tuple[str, str], Node] = {}
    for node in dag.nodes.values():
        if not (node.is_noop or node.is_done or node.is_subdag):
            first_nodes.setdefault((node.directory, node.file), node)
    machine = DagStateMachine(dag, DagPolicy())
    builder = NodeAdBuilder(machine, options, settings, environ, {"ClusterId": 1}, os.devnull, lambda _: None)
    for node in itertools.islice(first_nodes.values(), max_count):
        path = os.path.join(node.directory, node.file)
        if not (os.path.isfile(path) if node.text is None else os.path.isdir(node.directory or ".")):
            continue
        try:
            if not _EXTERNAL_INPUT.search(read_text_file(path) if node.text is None else node.text):
                builder.build_batches(node, builder.read_cluster(node), 1)
        except (PyscheddError, OSError) as error:
            yield node, error
