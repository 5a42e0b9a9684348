"""Parses DAG files into a graph. Nodes are created first, so that a line may refer to a later node."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pyschedd.dag.graph import (
    JOIN_NAME,
    Dag,
    DagError,
    Node,
    StatementError,
    count_represented_nodes,
)
from pyschedd.dag.setting_statements import SETTING_PARSERS, NodeScope
from pyschedd.dag.statements import Statement, normalize_keyword, parse_statements
from pyschedd.settings.errors import MacroError
from pyschedd.settings.sources import read_text_file

MAX_FILE_NESTING = 100  # files, by INCLUDE and SPLICE
MAX_NODES = 10_000_000
_RESERVED_NAMES = ("PARENT", "CHILD", "ALL_NODES")
SUBMIT_SUFFIX = ".condor.sub"


def _raise_error(error: DagError) -> None:
    raise error


def read_dag(
    files: Sequence[str],
    *,
    use_dag_directories: bool = False,
    prefix_node_names: bool = True,
    allows_plus_in_names: bool = False,
    on_error: Callable[[DagError], None] = _raise_error,
) -> Dag:
    """Parse `files` into one DAG. With several files, nodes are named 0.NAME, 1.NAME and so on.

    If `on_error` returns, parsing continues with the next statement.
    """
    context = _ParseContext(Dag(), on_error, allows_plus_in_names)
    for index, file in enumerate(files):
        directory, name = os.path.split(file) if use_dag_directories else ("", file)
        prefix = f"{index}." if prefix_node_names and len(files) > 1 else ""
        parser = _DagFileParser(context, prefix, directory, [])
        parser.parse_file(name, None)
        parser.resolve_descriptions({})
    try:
        context.dag.check_for_cycle()
    except DagError as error:
        on_error(error)
    return context.dag


def read_rescue_file(dag: Dag, file: str) -> None:
    _DagFileParser(_ParseContext(dag), "", "", []).parse_file(file, None)


@dataclass(slots=True)
class _ParseContext:
    """What the parsers of all files share. `descriptions` has the first description of each name."""

    dag: Dag
    on_error: Callable[[DagError], None] = _raise_error
    allows_plus_in_names: bool = False
    descriptions: dict[str, tuple[str, str]] = field(default_factory=dict)


class _Splice(NamedTuple):
    start: Node
    end: Node
    parser: _DagFileParser


class _DagFileParser:
    """Parses one DAG file or splice, with its includes. `include_stack` has the enclosing files.

    `nodes` are those that ALL_NODES selects, and `pins` is keyed by keyword and pin number.
    """

    def __init__(self, context: _ParseContext, prefix: str, directory: str, include_stack: list[str]) -> None:
        self.context = context
        self.dag = context.dag
        self.prefix = prefix
        self.directory = directory
        self.include_stack = include_stack
        self.is_splice = bool(include_stack)
        self.nodes: list[Node] = []
        self.special_nodes: list[Node] = []
        self.splices: dict[str, _Splice] = {}
        self.scope = NodeScope(self.dag, prefix, directory, self.nodes, self.splices)
        self.descriptions: dict[str, tuple[str, str]] = {}
        self.pins: dict[str, defaultdict[int, list[Node]]] = {
            "PIN_IN": defaultdict(list),
            "PIN_OUT": defaultdict(list),
        }

    def parse_file(self, file: str, including_statement: Statement | None) -> None:
        deferred = []
        for statement in self._iter_statements(file, including_statement):
            if statement.keyword in _FIRST_PASS_PARSERS:
                self._parse_statement(_FIRST_PASS_PARSERS[statement.keyword], statement)
            elif statement.keyword in _SECOND_PASS_PARSERS:
                deferred.append(statement)
            else:
                reason = f"{statement.keyword[:80]} is not a keyword of a DAG file"
                self.context.on_error(StatementError(statement.location, "", reason))
        for statement in deferred:
            self._parse_statement(_SECOND_PASS_PARSERS[statement.keyword], statement)

    def _parse_statement(
        self, parse: Callable[[_DagFileParser, Statement], None], statement: Statement
    ) -> None:
        try:
            parse(self, statement)
            statement.expect_end()
        except DagError as error:
            self.context.on_error(error)

    def resolve_descriptions(self, outer_descriptions: dict[str, tuple[str, str]]) -> None:
        """Replace each description name with its text. An enclosing file overrides a splice."""
        descriptions = self.descriptions | outer_descriptions
        for node in (*self.nodes, *self.special_nodes):
            description = descriptions.get(node.file) or self.context.descriptions.get(node.file)
            if description and not node.is_subdag:
                node.file, node.text = description
        for splice in self.splices.values():
            splice.parser.resolve_descriptions(descriptions)

    def _iter_statements(self, file: str, including_statement: Statement | None) -> Iterator[Statement]:
        make_error = DagError if including_statement is None else including_statement.make_error
        path = os.path.join(self.directory, file)
        try:
            text = read_text_file(path)
        except MacroError as error:
            raise make_error(str(error)) from None
        if (real_path := os.path.realpath(path)) in self.include_stack:
            raise make_error(f"{path} includes itself")
        if len(self.include_stack) >= MAX_FILE_NESTING:
            raise make_error(f"files are nested more than {MAX_FILE_NESTING} deep")
        self.include_stack.append(real_path)
        try:
            for statement in parse_statements(text, path):
                if statement.keyword == "INCLUDE":
                    yield from self._iter_included_statements(statement)
                else:
                    yield statement
        except DagError as error:
            self.context.on_error(error)
        self.include_stack.pop()

    def _iter_included_statements(self, statement: Statement) -> Iterator[Statement]:
        try:
            included = statement.read_word("a file")
            statement.expect_end()
            yield from self._iter_statements(included, statement)
        except DagError as error:
            self.context.on_error(error)

    def _read_new_name(self, statement: Statement) -> str:
        name = statement.read_word("a name")
        if (
            normalize_keyword(name) in _RESERVED_NAMES
            or ("+" in name and not self.context.allows_plus_in_names)
            or JOIN_NAME in name
            or name.split() != [name]
        ):
            raise statement.make_error(
                f"'{name}' cannot be a name: it is reserved, or contains a + or a space"
            )
        if self.prefix + name in self.dag.nodes or name in self.splices:
            raise statement.make_error(f"the name {name} is already in use")
        if len(self.dag.nodes) + len(self.dag.boundary_nodes) >= MAX_NODES:
            raise statement.make_error(f"a DAG may have at most {MAX_NODES:,} nodes")
        return name

    def _create_node(self, statement: Statement) -> Node:
        node = Node(
            self.prefix + self._read_new_name(statement), statement.read_word("a file"), self.directory
        )
        if statement.inline_description is not None:
            node.file, node.text = _get_inline_description(statement)
        while option := statement.accept_keyword("DIR", "NOOP", "DONE"):
            if option == "DIR":
                node.directory = os.path.join(self.directory, statement.read_word("a directory after DIR"))
            node.is_noop |= option == "NOOP"
            node.is_done |= option == "DONE"
        self.dag.nodes[node.name] = node
        return node

    def parse_job(self, statement: Statement) -> None:
        self.nodes.append(self._create_node(statement))

    def parse_subdag(self, statement: Statement) -> None:
        statement.expect_keyword("EXTERNAL")
        self.parse_job(statement)
        self.nodes[-1].is_subdag = True

    def _create_special_node(self, statement: Statement) -> Node:
        node = self._create_node(statement)
        node.kind = statement.keyword
        self.special_nodes.append(node)
        if node.is_done:
            raise statement.make_error(f"a {node.kind} node cannot be DONE")
        return node

    def parse_final(self, statement: Statement) -> None:
        if self.dag.final or self.is_splice:
            raise statement.make_error("a DAG may have one FINAL node, and a splice none")
        node = self.dag.final = self._create_special_node(statement)
        node.is_subdag = node.text is None and node.file.endswith(SUBMIT_SUFFIX)
        node.file = node.file.removesuffix(SUBMIT_SUFFIX)

    def parse_provisioner(self, statement: Statement) -> None:
        if self.dag.provisioner:
            raise statement.make_error("a DAG may have one PROVISIONER node")
        self.dag.provisioner = self._create_special_node(statement)

    def parse_service(self, statement: Statement) -> None:
        self.dag.services.append(self._create_special_node(statement))

    def parse_submit_description(self, statement: Statement) -> None:
        name = statement.read_word("a name")
        statement.read_word("a description between { and }")
        if statement.inline_description is None:
            raise statement.make_error("SUBMIT-DESCRIPTION needs a description between { and }")
        description = self.descriptions.setdefault(name, _get_inline_description(statement))
        self.context.descriptions.setdefault(name, description)

    def parse_splice(self, statement: Statement) -> None:
        name, file, directory = self._read_new_name(statement), statement.read_word("a file"), self.directory
        if statement.accept_keyword("DIR"):
            directory = os.path.join(directory, statement.read_word("a directory after DIR"))
        splice_parser = _DagFileParser(self.context, f"{self.prefix}{name}+", directory, self.include_stack)
        splice_parser.parse_file(file, statement)
        members = [
            *splice_parser.nodes,
            *(node for splice in splice_parser.splices.values() for node in (splice.start, splice.end)),
        ]
        roots = [node for node in members if not node.parents]
        leaves = [node for node in members if not node.children]
        start = self.dag.add_boundary_node(count_represented_nodes(roots))
        end = self.dag.add_boundary_node(count_represented_nodes(leaves))
        self.splices[name] = _Splice(start, end, splice_parser)
        for node in roots or [end]:
            start.add_child(node, "")
        for node in leaves:
            node.add_child(end, "")

    def parse_weak(self, statement: Statement) -> None:
        statement.expect_keyword("PARENT")
        self.parse_parent(statement, is_weak=True)

    def parse_parent(self, statement: Statement, is_weak: bool = False) -> None:
        parents: list[Node] = []
        children: list[Node] = []
        while not statement.accept_keyword("CHILD"):
            name = statement.read_word("CHILD")
            parent = self.splices[name].end if name in self.splices else self.scope.get_node(name, statement)
            # A failure makes the end of a splice futile, so weak edges start at its leaves.
            leaves = list(parent.iter_named_parents()) if is_weak and not parent.name else []
            parents += leaves or [parent]
        while statement:
            name = statement.read_word("a node")
            children.append(
                self.splices[name].start if name in self.splices else self.scope.get_node(name, statement)
            )
        if not parents or not children:
            raise statement.make_error("PARENT needs a node on each side of CHILD")
        self.dag.add_edges(parents, children, statement.location, self.prefix, is_weak)

    def parse_pin(self, statement: Statement) -> None:
        node = self.scope.get_node(statement.read_word("a node"), statement)
        self.pins[statement.keyword][statement.read_integer("a pin number from 1", 1)].append(node)

    def _read_splice(self, statement: Statement) -> _Splice:
        name = statement.read_word("two splices")
        if name not in self.splices:
            raise statement.make_error(f"unknown splice {name}")
        return self.splices[name]

    def parse_connect(self, statement: Statement) -> None:
        source, target = self._read_splice(statement), self._read_splice(statement)
        outputs, inputs = source.parser.pins["PIN_OUT"], target.parser.pins["PIN_IN"]
        if not outputs or not sorted(outputs) == sorted(inputs) == list(range(1, len(outputs) + 1)):
            raise statement.make_error(
                f"the PIN_OUT numbers {sorted(outputs)} and the PIN_IN numbers {sorted(inputs)} "
                "must be equal, and consecutive from 1"
            )
        for number, parents in outputs.items():
            for parent, child in itertools.product(parents, inputs[number]):
                parent.add_child(child, statement.location)
        for node in target.start.children:
            if node.name and len(node.parents) == 1:
                raise statement.make_error(f"node {node.name} needs a PIN_IN or a parent")

    def parse_setting(self, statement: Statement) -> None:
        SETTING_PARSERS[statement.keyword](self.scope, statement)

    def parse_reject(self, statement: Statement) -> None:
        raise statement.make_error("REJECT marks this DAG as one that must not be run")


def _get_inline_description(statement: Statement) -> tuple[str, str]:
    """Return a name for an inline description, used in messages instead of a file name, and its text."""
    return f"the description at {statement.location}", statement.inline_description or ""


_FIRST_PASS_PARSERS: dict[str, Callable[[_DagFileParser, Statement], None]] = {
    "JOB": _DagFileParser.parse_job,
    "NODE": _DagFileParser.parse_job,
    "SUBDAG": _DagFileParser.parse_subdag,
    "FINAL": _DagFileParser.parse_final,
    "SERVICE": _DagFileParser.parse_service,
    "PROVISIONER": _DagFileParser.parse_provisioner,
    "SUBMIT_DESCRIPTION": _DagFileParser.parse_submit_description,
    "SPLICE": _DagFileParser.parse_splice,
    "REJECT": _DagFileParser.parse_reject,
}
_SECOND_PASS_PARSERS: dict[str, Callable[[_DagFileParser, Statement], None]] = {
    "PARENT": _DagFileParser.parse_parent,
    "WEAK": _DagFileParser.parse_weak,
    "PIN_IN": _DagFileParser.parse_pin,
    "PIN_OUT": _DagFileParser.parse_pin,
    "CONNECT": _DagFileParser.parse_connect,
    **dict.fromkeys(SETTING_PARSERS, _DagFileParser.parse_setting),
}
