"""The graph that DAG files describe.

The number of edges is linear in the input size. As in HTCondor, a *join node* connects the parents and
children of a many-to-many line: it is a NOOP node, and is counted. A *boundary node*, which is unnamed and
hidden, marks each end of a splice.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pyschedd.common.errors import PyscheddError

PRE, POST, HOLD = "PRE", "POST", "HOLD"
JOB, FINAL, SERVICE, PROVISIONER = "JOB", "FINAL", "SERVICE", "PROVISIONER"
JOIN_NAME = "_condor_join_node"
_MAX_CYCLE_NODES_SHOWN = 20


class DagError(PyscheddError):
    """The DAG is invalid or cannot be run."""


class StatementError(DagError):
    """An error in the statement at `location`, which is `file:line`."""

    def __init__(self, location: str, keyword: str, reason: str) -> None:
        super().__init__(f"{location}: {reason}")
        self.location = location
        self.keyword = keyword
        self.reason = reason


class CycleError(StatementError):
    def __init__(self, location: str, cycle: str) -> None:
        super().__init__(location, "PARENT", f"a cycle exists in the DAG: {cycle}")
        self.cycle = cycle


class Tolerance(NamedTuple):
    """How many jobs of a node may fail. If `removes_siblings` is None, the settings decide."""

    limit: int
    is_percentage: bool = False
    removes_siblings: bool | None = None


class Script:
    """A node script. If it exits with `defer_code`, it reruns after `defer_seconds`.

    `streams` go to `debug_file`.
    """

    __slots__ = ("argv", "debug_file", "defer_code", "defer_seconds", "streams")

    def __init__(self) -> None:
        self.argv: list[str] = []
        self.defer_code: int | None = None
        self.defer_seconds = 0
        self.debug_file = self.streams = ""


class Node:
    """A DAG node. `file` is a submit file or a sub-DAG's file. An inline description has its `text` instead.

    `children` maps each child to the `file:line` of the edge. `variables` maps a lower-case name to the
    original name, the value, and whether it is appended to the description (None defers to the settings).
    `weak_children` start even if this node fails.
    """

    __slots__ = (
        *("abort_code", "abort_status", "category", "children", "file", "directory", "is_done", "is_noop"),
        *("is_subdag", "name", "parents", "priority", "retries", "scripts", "pre_skip_code", "text"),
        *("unless_exit_code", "variables", "represented_count", "kind", "weak_children"),
        *("save_file", "tolerance"),
    )

    def __init__(self, name: str = "", file: str = "", directory: str = "") -> None:
        self.name = name
        self.file = file
        self.directory = directory
        self.kind = JOB
        self.save_file = ""
        self.tolerance: Tolerance | None = None
        self.weak_children: set[Node] | None = None
        self.text: str | None = None
        self.is_subdag = self.is_noop = self.is_done = False
        self.parents: list[Node] = []
        self.children: dict[Node, str] = {}
        self.variables: dict[str, tuple[str, str, bool | None]] = {}
        self.scripts: dict[str, Script] = {}
        self.represented_count = 1  # more than 1 only for a boundary node
        self.category = ""
        self.priority = self.retries = 0
        self.unless_exit_code: int | None = None
        self.pre_skip_code: int | None = None
        self.abort_code: int | None = None
        self.abort_status: int | None = None

    @property
    def is_counted(self) -> bool:
        """Whether the node is in the DAG's node counts."""
        return bool(self.name) and self.kind != SERVICE

    def add_child(self, child: Node, location: str, is_weak: bool = False) -> None:
        """Add an edge. A repeated edge is weak only if every occurrence is."""
        if child not in self.children:
            self.children[child] = location
            child.parents.append(self)
            if is_weak:
                self.weak_children = self.weak_children or set()
                self.weak_children.add(child)
        elif self.weak_children and not is_weak:
            self.weak_children.discard(child)

    def iter_named_parents(self) -> Iterator[Node]:
        """Yield the parents, replacing each boundary node with its own parents."""
        visited = set()
        stack = [iter(self.parents)]
        while stack:
            parent = next(stack[-1], None)
            if parent is None:
                stack.pop()
            elif parent not in visited:
                visited.add(parent)
                if parent.name:
                    yield parent
                else:
                    stack.append(iter(parent.parents))


class Dag:
    """A parsed DAG. `limits` has MAXJOBS by category. The last few attributes configure the DAGMan job."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.boundary_nodes: list[Node] = []
        self._join_count = 0
        self.final: Node | None = None
        self.provisioner: Node | None = None
        self.services: list[Node] = []
        self.jobstate_log = ""
        self.is_status_json = self.is_status_compact = self.groups_status = False
        self.limits: dict[str, int] = {}
        self.status_file = self.dot_file = self.dot_header = ""
        self.status_seconds = 60
        self.always_updates_status = self.updates_dot = False
        self.overwrites_dot = True
        self.config = ""
        self.attributes: list[str] = []
        self.env_get_variables: list[str] = []
        self.env_set_variables: list[str] = []

    @property
    def node_count(self) -> int:
        return len(self.nodes) - len(self.services)

    def iter_counted_nodes(self) -> Iterator[Node]:
        return (node for node in self.nodes.values() if node.is_counted)

    def add_boundary_node(self, represented_count: int) -> Node:
        self.boundary_nodes.append(Node())
        self.boundary_nodes[-1].represented_count = represented_count
        return self.boundary_nodes[-1]

    def add_edges(
        self,
        parents: list[Node],
        children: list[Node],
        location: str,
        prefix: str = "",
        is_weak: bool = False,
    ) -> None:
        if all(len(side) > 1 or count_represented_nodes(side) > 1 for side in (parents, children)):
            join = Node(f"{prefix}{JOIN_NAME}{self._join_count}")
            join.is_noop = True
            self.nodes[join.name] = join
            self._join_count += 1
            for parent in parents:
                parent.add_child(join, location, is_weak)
            parents, is_weak = [join], False
        for parent in parents:
            for child in children:
                parent.add_child(child, location, is_weak)

    def check_for_cycle(self) -> None:
        in_degrees = {node: len(node.parents) for node in (*self.nodes.values(), *self.boundary_nodes)}
        roots = [node for node, count in in_degrees.items() if not count]
        while roots:
            del in_degrees[node := roots.pop()]
            for child in node.children:
                in_degrees[child] -= 1
                if not in_degrees[child]:
                    roots.append(child)
        if in_degrees:
            raise _build_cycle_error(in_degrees)


def count_represented_nodes(nodes: list[Node]) -> int:
    return sum(node.represented_count for node in nodes)


def _build_cycle_error(blocked: dict[Node, int]) -> DagError:
    """Describe a cycle in `blocked`.

    Each such node has a blocked parent, so following parents finds a cycle.
    """
    visit_order: dict[Node, int] = {}
    node = next(iter(blocked))
    while node not in visit_order:
        visit_order[node] = len(visit_order)
        node = next(parent for parent in node.parents if parent in blocked)
    cycle = [node, *reversed(list(visit_order)[visit_order[node] :])]
    locations = [parent.children[child] for parent, child in zip(cycle, cycle[1:], strict=False)]  # noqa: RUF007
    names = [node.name for node in cycle[:-1] if node.name and JOIN_NAME not in node.name] or [
        "an empty splice"
    ]
    displayed_names = (
        names if len(names) <= _MAX_CYCLE_NODES_SHOWN else [*names[:_MAX_CYCLE_NODES_SHOWN], "..."]
    )
    last_location = next(filter(None, reversed(locations)))
    return CycleError(last_location, " -> ".join([*displayed_names, names[0]]))
