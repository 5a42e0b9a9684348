"""Conversion between Python values and cells: dicts are records, and None is undefined."""

from pyschedd.classad.expression import Expression, compile_cell
from pyschedd.classad.parser import MAX_NESTING
from pyschedd.classad.printer import cell_from_tree
from pyschedd.classad.syntax_tree import ListNode, Literal, Node, RecordNode
from pyschedd.classad.values import (
    ERROR,
    MAX_INTEGER,
    MIN_INTEGER,
    UNDEFINED,
    AbsoluteTime,
    ExpressionError,
    RelativeTime,
)
from pyschedd_protocol.ad_frame import Cell


def cell_from_python(data: object) -> Cell:
    """Convert `data` to a cell, or raise ExpressionError.

    A str is always a string literal, never an `Expression`.
    """
    return cell_from_tree(_build_tree(data, MAX_NESTING))


def _build_tree(data: object, remaining_depth: int) -> Node:
    if not remaining_depth:
        raise ExpressionError(f"nested more than {MAX_NESTING} deep")
    if isinstance(data, Expression):
        if data.tree.height >= remaining_depth:
            raise ExpressionError(f"nested more than {MAX_NESTING} deep")
        return data.tree
    if isinstance(data, list | tuple):
        return ListNode(*[_build_tree(item, remaining_depth - 1) for item in data])
    if isinstance(data, dict):
        return RecordNode(
            {_validate_string(name): _build_tree(item, remaining_depth - 1) for name, item in data.items()}
        )
    return _build_literal(data)


def _build_literal(data: object) -> Literal:
    if data is None or data is UNDEFINED or data is ERROR:
        return Literal(ERROR if data is ERROR else UNDEFINED)
    if isinstance(data, bool | AbsoluteTime | RelativeTime):
        return Literal(data)
    if isinstance(data, int):
        if not MIN_INTEGER <= data <= MAX_INTEGER:
            raise ExpressionError("an integer does not fit in 64 bits")
        return Literal(int(data))
    return Literal(float(data) if isinstance(data, float) else _validate_string(data))


def _validate_string(data: object) -> str:
    if not isinstance(data, str):
        raise ExpressionError(f"a {type(data).__name__} cannot be converted to a ClassAd value")
    try:
        if b"\0" in data.encode("utf-8", "surrogateescape"):
            raise ExpressionError("a string may not hold NUL")
    except UnicodeEncodeError as error:
        raise ExpressionError(f"a string contains a lone surrogate, {data[error.start]!r}") from None
    return "".join(data) if type(data) is not str else data


def cell_to_python(cell: Cell) -> object:
    """Convert `cell` to a Python value.

    Anything else, such as `N + 1` or error, is returned as an `Expression`.
    """
    return _node_to_python(compile_cell(cell).tree) if isinstance(cell, bytes) else cell


def _node_to_python(node: Node) -> object:
    if type(node) is ListNode:
        return [_node_to_python(item) for item in node.children]
    if type(node) is RecordNode:
        return {name: _node_to_python(child) for name, child in zip(node.names, node.children, strict=True)}
    if type(node) is Literal and node.value is UNDEFINED:
        return None
    if type(node) is Literal and isinstance(node.value, int | float | str):
        return node.value
    return Expression(node)
