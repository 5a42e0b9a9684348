"""Formats syntax trees and values as text, with exactly HTCondor's spacing."""

from collections.abc import Callable, Sequence
from typing import Any

from pyschedd.classad import literals
from pyschedd.classad.parser import parse_expression
from pyschedd.classad.syntax_tree import (
    Call,
    Conditional,
    ListNode,
    Literal,
    Node,
    OperatorChain,
    Parameter,
    Parentheses,
    RecordNode,
    Reference,
    Selection,
    Subscript,
    Unary,
)
from pyschedd.classad.times import format_time_value
from pyschedd.classad.values import (
    AbsoluteTime,
    ComputedList,
    Record,
    RelativeTime,
    Value,
    from_bytes,
    to_bytes,
)
from pyschedd_protocol.ad_frame import Cell

type OutputParts = Sequence[str | Node]

PARAMETER_MARKER = "\0"  # no expression contains NUL


class Syntax:
    __slots__ = ("format_real", "format_string", "operator_aliases")

    def __init__(
        self,
        format_string: Callable[..., str],
        format_real: Callable[[float], str],
        operator_aliases: dict[str, str],
    ):
        self.format_string = format_string
        self.format_real = format_real
        self.operator_aliases = operator_aliases

    def format_name(self, name: str, after_dot: bool = False) -> str:
        is_bare = literals.is_attribute_name(name) and (after_dot or name.lower() != "parent")
        return name if is_bare else self.format_string(name, "'")


OLD_SYNTAX = Syntax(literals.format_old_string, literals.format_old_real, {})
NEW_SYNTAX = Syntax(literals.format_new_string, literals.format_new_real, {"=?=": "is", "=!=": "isnt"})
# The syntax of cells: it resembles old syntax, but is parsed as new syntax and is lossless.
EXACT_SYNTAX = Syntax(literals.format_exact_string, literals.format_exact_real, {})


def format_expression(node_or_value: Node | Value, syntax: Syntax = OLD_SYNTAX) -> str:
    output = []
    pending: list[str | Node] = [node_or_value if isinstance(node_or_value, Node) else Literal(node_or_value)]
    while pending:
        part = pending.pop()
        if isinstance(part, str):
            output.append(part)
        else:
            pending += _NODE_FORMATTERS[type(part)](part, syntax)[::-1]
    return "".join(output)


def cell_from_tree(tree: Node) -> Cell:
    cell = literals.scalar_to_cell(tree.value) if type(tree) is Literal else None
    return to_bytes(format_expression(tree, EXACT_SYNTAX)) if cell is None else cell


def cell_to_tree(cell: Cell) -> Node:
    if not isinstance(cell, bytes | None):
        return Literal(cell)
    return parse_expression("undefined" if cell is None else from_bytes(cell), old_syntax=False)


def container_to_tree(value: list[Value] | Record) -> Node:
    """Return the syntax tree of a list or record, with its items unevaluated."""
    if isinstance(value, Record):
        return RecordNode({name: cell_to_tree(cell) for name, cell in value.cells.items()})
    return (type(value) is ComputedList and value.tree) or ListNode(*map(Literal, value))


def _format_literal(node: Literal, syntax: Syntax) -> OutputParts:
    value = node.value
    if type(value) is str:
        return [syntax.format_string(value)]
    if type(value) is float:
        return [syntax.format_real(value)]
    if (
        isinstance(value, list) and syntax is EXACT_SYNTAX
    ):  # a cell must not depend on the ad that it came from
        return [ListNode(*map(Literal, value))]
    if isinstance(value, list | Record):
        return [container_to_tree(value)]
    if isinstance(value, AbsoluteTime | RelativeTime):
        function = "absTime" if type(value) is AbsoluteTime else "relTime"
        return [f'{function}("{format_time_value(value, exact=syntax is EXACT_SYNTAX)}")']
    return [str(value).lower()]


def _format_reference(node: Reference, syntax: Syntax) -> OutputParts:
    return [
        f"{node.prefix}.{syntax.format_name(node.name, after_dot=True)}"
        if node.scope
        else syntax.format_name(node.name)
    ]


def _format_selection(node: Selection, syntax: Syntax) -> OutputParts:
    record = node.children[0]
    # `1.a` would be an invalid number
    dot = " ." if type(record) is Literal and syntax is EXACT_SYNTAX else "."
    return [record, dot + syntax.format_name(node.name, after_dot=True)]


def _format_chain(node: OperatorChain, syntax: Syntax) -> OutputParts:
    parts: list[str | Node] = [node.children[0]]
    for operator, operand in zip(node.operators, node.children[1:], strict=True):
        parts += (f" {syntax.operator_aliases.get(operator, operator)} ", operand)
    return parts


def _format_record(node: RecordNode, syntax: Syntax) -> OutputParts:
    parts: list[str | Node] = []
    for name, child in zip(node.names, node.children, strict=True):
        parts += ("; ", syntax.format_name(name) + " = ", child)
    return ["[ ", *parts[1:], " ]"]


def _join_children(node: Node) -> OutputParts:
    return [part for child in node.children for part in (",", child)][1:]


_NODE_FORMATTERS: dict[type, Callable[[Any, Syntax], OutputParts]] = {
    Literal: _format_literal,
    Parameter: lambda node, _: [PARAMETER_MARKER],
    Reference: _format_reference,
    Selection: _format_selection,
    OperatorChain: _format_chain,
    RecordNode: _format_record,
    Subscript: lambda node, _: [node.children[0], "[", node.children[1], "]"],
    Parentheses: lambda node, _: ["(", node.children[0], ")"],
    Unary: lambda node, _: [" " + node.operator, node.children[0]],
    Conditional: lambda node, _: [node.children[0], " ? ", node.children[1], " : ", node.children[2]],
    Call: lambda node, syntax: [syntax.format_name(node.name) + "(", *_join_children(node), ")"],
    ListNode: lambda node, _: ["{ ", *_join_children(node), " }"],
}
