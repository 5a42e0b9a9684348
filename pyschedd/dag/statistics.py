"""The size and shape of a DAG, as condor_dag_checker reports them."""

import graphlib
from collections import Counter
from collections.abc import Iterator

from pyschedd.dag.graph import JOB, JOIN_NAME, Dag, Node


def compute_statistics(dag: Dag, has_join_nodes: bool, is_cyclic: bool) -> dict[str, object]:
    """Return the statistics by attribute name. A count of 0 is omitted, as is the shape of a cyclic graph."""
    nodes = [node for node in dag.nodes.values() if has_join_nodes or not _is_join(node)]
    parents = {node: set(_iter_parents(node, has_join_nodes)) for node in nodes if node.kind == JOB}
    join_count, subdag_count = sum(map(_is_join, parents)), sum(node.is_subdag for node in parents)
    optional_statistics = {
        "NumNodes": len(parents) - join_count - subdag_count,
        "NumJoinNodes": join_count,
        "NumSubDAGs": subdag_count,
        "NumServiceNodes": len(dag.services),
        "NumSplices": len(dag.boundary_nodes) // 2,
        "NumArcs": sum(map(len, parents.values())),
        "FinalNode": dag.final and dag.final.name,
        "ProvisionerNode": dag.provisioner and dag.provisioner.name,
    }
    statistics: dict[str, object] = {name: value for name, value in optional_statistics.items() if value}
    if parents and not is_cyclic:
        depths: dict[Node, int] = {}
        for node in graphlib.TopologicalSorter(parents).static_order():
            depths[node] = max((depths[parent] + 1 for parent in parents[node]), default=0)
        widths = [width for _, width in sorted(Counter(depths.values()).items())]
        statistics |= {"GraphHeight": len(widths), "GraphWidth": max(widths), "WidthByDepth": widths}
    return {"TotalNodes": len(nodes), **statistics}


def _is_join(node: Node) -> bool:
    return JOIN_NAME in node.name


def _iter_parents(node: Node, has_join_nodes: bool) -> Iterator[Node]:
    for parent in node.iter_named_parents():
        yield from [parent] if has_join_nodes or not _is_join(parent) else parent.iter_named_parents()
