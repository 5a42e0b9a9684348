"""Parses the statements that set options of nodes or of the DAG, and leave the graph's structure alone."""

import os
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from pyschedd.dag.graph import (
    FINAL,
    HOLD,
    JOB,
    JOIN_NAME,
    POST,
    PRE,
    PROVISIONER,
    SERVICE,
    Dag,
    Node,
    Script,
    Tolerance,
)
from pyschedd.dag.statements import Statement
from pyschedd.settings.macro_syntax import is_name

_SPECIAL_KINDS = (FINAL, SERVICE, PROVISIONER)


@dataclass(slots=True)
class NodeScope:
    """Resolves the names in one DAG file or splice. `nodes` are those that ALL_NODES selects."""

    dag: Dag
    prefix: str
    directory: str
    nodes: list[Node]
    splices: Container[str]

    def get_node(self, name: str, statement: Statement, special_kinds: Sequence[str] = ()) -> Node:
        node = self.dag.nodes.get(self.prefix + name)
        if node is None:
            is_splice = name in self.splices
            raise statement.make_error(
                f"{name} is a splice, not a node" if is_splice else f"unknown node {name}"
            )
        if node.kind != JOB and node.kind not in special_kinds:
            raise statement.make_error(f"{statement.keyword} does not apply to the {node.kind} node, {name}")
        return node

    def read_selected_nodes(self, statement: Statement, special_kinds: Sequence[str] = ()) -> list[Node]:
        if statement.accept_keyword("ALL_NODES"):
            return self.nodes
        name = statement.read_word("a node")
        # A rescue file names join nodes, but editing the DAG renumbers them. Rerunning them costs nothing.
        return [] if JOIN_NAME in name else [self.get_node(name, statement, special_kinds)]

    def read_category_name(self, statement: Statement) -> str:
        """Read a category name. It is scoped to its splice unless it starts with a plus."""
        name = statement.read_word("a category")
        return name if name.startswith("+") else self.prefix + name


def _parse_tolerance(scope: NodeScope, statement: Statement) -> None:
    nodes = scope.read_selected_nodes(statement, _SPECIAL_KINDS)
    description = "a number or percentage of jobs"
    word = statement.read_word(description)
    tolerance = Tolerance(
        statement.parse_integer(word.removesuffix("%"), description, 0),
        word.endswith("%") or bool(statement.accept_keyword("%")),
        {"FAIL_FAST": True, "WAIT": False}.get(statement.accept_keyword("FAIL_FAST", "WAIT")),
    )
    for node in nodes:
        node.tolerance = tolerance


def _parse_save_point_file(scope: NodeScope, statement: Statement) -> None:
    name = statement.read_word("a node")
    dag_file = os.path.basename(statement.location.rpartition(":")[0])
    node = scope.get_node(name, statement)
    node.save_file = statement.read_word("a file") if statement else f"{name}-{dag_file}.save"


def _parse_jobstate_log(scope: NodeScope, statement: Statement) -> None:
    file = statement.read_word("a file")
    scope.dag.jobstate_log = scope.dag.jobstate_log or file


def _parse_vars(scope: NodeScope, statement: Statement) -> None:
    nodes = scope.read_selected_nodes(statement, _SPECIAL_KINDS)
    is_appended = {"APPEND": True, "PREPEND": False}.get(statement.accept_keyword("APPEND", "PREPEND"))
    variables: dict[str, tuple[str, str, bool | None]] = {}
    while statement or not variables:
        name, value = statement.read_assignment()
        name = "My." + name[1:] if name.startswith("+") else name
        if name.lower().startswith("queue") or not is_name(name):
            raise statement.make_error(f"{name} cannot be the name of a variable")
        variables[name.lower()] = name, value, is_appended
    for node in nodes:
        node.variables.update(variables)


def _parse_script(scope: NodeScope, statement: Statement) -> None:
    script = Script()
    while (kind := statement.expect_keyword(PRE, POST, HOLD, "DEFER", "DEBUG")) in ("DEFER", "DEBUG"):
        if kind == "DEFER":
            script.defer_code = statement.read_integer("the exit code that defers")
            script.defer_seconds = statement.read_integer("a number of seconds", 0)
        else:
            script.debug_file = statement.read_word("a file after DEBUG")
            script.streams = statement.expect_keyword("STDOUT", "STDERR", "ALL")
    nodes = scope.read_selected_nodes(statement, _SPECIAL_KINDS)
    script.argv = statement.read_remaining("a program").split()
    for node in nodes:
        node.scripts[kind] = script


def _parse_retry(scope: NodeScope, statement: Statement) -> None:
    nodes, count = scope.read_selected_nodes(statement), statement.read_integer("a number of retries", 0)
    code = statement.read_integer("an exit code") if statement.accept_keyword("UNLESS_EXIT") else None
    for node in nodes:
        node.retries, node.unless_exit_code = count, code


def _parse_abort_dag_on(scope: NodeScope, statement: Statement) -> None:
    nodes = scope.read_selected_nodes(statement, (SERVICE, PROVISIONER))
    code = statement.read_integer("an exit code")
    status = (
        statement.read_integer("a status from 0 to 255", 0, 255)
        if statement.accept_keyword("RETURN")
        else None
    )
    for node in nodes:
        node.abort_code, node.abort_status = code, status


def _parse_pre_skip(scope: NodeScope, statement: Statement) -> None:
    nodes = scope.read_selected_nodes(statement, _SPECIAL_KINDS)
    code = statement.read_integer("an exit code from 1 to 255", 1, 255)
    for node in nodes:
        node.pre_skip_code = code


def _parse_priority(scope: NodeScope, statement: Statement) -> None:
    nodes, priority = scope.read_selected_nodes(statement), statement.read_integer("a priority")
    for node in nodes:
        node.priority = priority


def _parse_done(scope: NodeScope, statement: Statement) -> None:
    for node in scope.read_selected_nodes(statement):
        node.is_done = True


def _parse_category(scope: NodeScope, statement: Statement) -> None:
    nodes, category = scope.read_selected_nodes(statement), scope.read_category_name(statement)
    for node in nodes:
        node.category = category


def _parse_maxjobs(scope: NodeScope, statement: Statement) -> None:
    category = scope.read_category_name(statement)
    scope.dag.limits[category] = statement.read_integer("a number of nodes", 0)


def _parse_config(scope: NodeScope, statement: Statement) -> None:
    path = os.path.abspath(os.path.join(scope.directory, statement.read_word("a file")))
    if scope.dag.config not in ("", path):
        raise statement.make_error(
            f"Conflicting DAGMan config files specified: {scope.dag.config} and {path}"
        )
    scope.dag.config = path


def _parse_set_job_attr(scope: NodeScope, statement: Statement) -> None:
    scope.dag.attributes.append(statement.read_remaining("NAME = VALUE"))
    if "=" not in scope.dag.attributes[-1]:
        raise statement.make_error("SET_JOB_ATTR needs NAME = VALUE")


def _parse_env(scope: NodeScope, statement: Statement) -> None:
    variables = (
        scope.dag.env_get_variables
        if statement.expect_keyword("GET", "SET") == "GET"
        else scope.dag.env_set_variables
    )
    variables.append(statement.read_remaining("variables"))


def _parse_node_status_file(scope: NodeScope, statement: Statement) -> None:
    scope.dag.status_file = statement.read_word("a file")
    while statement:
        if statement.accept_keyword("ALWAYS_UPDATE"):
            scope.dag.always_updates_status = True
        elif status_format := statement.accept_keyword("JSON", "CLASSAD"):
            scope.dag.is_status_json = status_format == "JSON"
        elif statement.accept_keyword("COMPACT"):
            scope.dag.is_status_compact = True
        elif statement.accept_keyword("GROUP_BY"):
            statement.expect_keyword("CATEGORY")
            scope.dag.groups_status = True
        else:
            scope.dag.status_seconds = statement.read_integer("a number of seconds", 0)


def _parse_dot(scope: NodeScope, statement: Statement) -> None:
    scope.dag.dot_file = statement.read_word("a file")
    while option := statement.accept_keyword(
        "UPDATE", "DONT_UPDATE", "OVERWRITE", "DONT_OVERWRITE", "INCLUDE"
    ):
        if option == "INCLUDE":
            scope.dag.dot_header = statement.read_word("a file after INCLUDE")
        elif option.endswith("UPDATE"):
            scope.dag.updates_dot = option == "UPDATE"
        else:
            scope.dag.overwrites_dot = option == "OVERWRITE"


SETTING_PARSERS: dict[str, Callable[[NodeScope, Statement], None]] = {
    "TOLERANCE": _parse_tolerance,
    "SAVE_POINT_FILE": _parse_save_point_file,
    "JOBSTATE_LOG": _parse_jobstate_log,
    "VARS": _parse_vars,
    "SCRIPT": _parse_script,
    "RETRY": _parse_retry,
    "ABORT_DAG_ON": _parse_abort_dag_on,
    "PRE_SKIP": _parse_pre_skip,
    "PRIORITY": _parse_priority,
    "DONE": _parse_done,
    "CATEGORY": _parse_category,
    "MAXJOBS": _parse_maxjobs,
    "CONFIG": _parse_config,
    "SET_JOB_ATTR": _parse_set_job_attr,
    "ENV": _parse_env,
    "NODE_STATUS_FILE": _parse_node_status_file,
    "DOT": _parse_dot,
}
