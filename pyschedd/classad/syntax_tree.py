"""The syntax tree. Every node has its operands in `children`, so most traversals are generic."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyschedd.classad.values import Value

MY_NAMES = frozenset(("my", "self"))
TARGET_NAMES = frozenset(("target", "other"))
# Each of these names refers to an entire ad, unless an attribute shadows it.
AD_NAMES = MY_NAMES | TARGET_NAMES | {"parent", "root", "toplevel"}
BUILTIN_NAMES = AD_NAMES | {"currenttime"}


class Node:
    """The compiler sets `run`, the closure that evaluates the node, and the `node_count` of its subtree."""

    __slots__ = ("children", "height", "node_count", "run")
    node_count: int
    run: Callable[[Any], Value]  # takes a `scope.Scope`; that module depends on this one

    def __init__(self, *children: Node) -> None:
        self.children = children
        self.height: int = 1 + max([child.height for child in children]) if children else 0


class Literal(Node):
    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        super().__init__()
        self.value = value


class Parameter(Node):
    """A literal of a template, whose value in each row is in the parameter column `index`."""

    __slots__ = ("index",)

    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index


class Reference(Node):
    """`name`, or `prefix.name`. `scope` is "", "my", "target", or "root" for `.name`."""

    __slots__ = ("key", "name", "prefix", "scope")

    def __init__(self, name: str, scope: str = "", prefix: str = "") -> None:
        super().__init__()
        self.name = name
        self.key = name.lower()
        self.scope = scope
        self.prefix = prefix


class Selection(Node):
    """`record.name`"""

    __slots__ = ("name",)

    def __init__(self, record: Node, name: str) -> None:
        super().__init__(record)
        self.name = name


class Subscript(Node):
    """`container[index]`"""

    __slots__ = ()


class Parentheses(Node):
    """Explicit parentheses, preserved because HTCondor prints them as they were typed."""

    __slots__ = ()

    def __init__(self, inner: Node) -> None:
        self.children = (inner,)
        self.height = inner.height


class Unary(Node):
    __slots__ = ("operator",)

    def __init__(self, operator: str, operand: Node) -> None:
        super().__init__(operand)
        self.operator = operator


class OperatorChain(Node):
    """Operands joined by left-associative binary operators of equal precedence.

    It is flat, so that 10,000 terms need no more stack than two. `is` and `isnt` are stored as =?= and =!=.
    """

    __slots__ = ("operators",)

    def __init__(self, operands: Sequence[Node], operators: Sequence[str]) -> None:
        super().__init__(*operands)
        self.operators = operators


class Conditional(Node):
    """`condition ? then : otherwise`"""

    __slots__ = ()


class Call(Node):
    """A function call. `function`, if set before the tree is compiled, overrides the built-in function."""

    __slots__ = ("function", "key", "name")

    def __init__(self, name: str, arguments: Sequence[Node]) -> None:
        super().__init__(*arguments)
        self.name = name
        self.key = name.lower()
        self.function: Callable[..., Value] | None = None


class ListNode(Node):
    """`{item, ...}`"""

    __slots__ = ()


class RecordNode(Node):
    """`[name = child; ...]`, in HTCondor's order."""

    __slots__ = ("names",)

    def __init__(self, fields: dict[str, Node]) -> None:
        self.names = sorted(fields, key=get_record_sort_key)
        super().__init__(*[fields[name] for name in self.names])


def get_record_sort_key(name: str) -> tuple[int, str]:
    """Return the key by which HTCondor orders a record's attributes: name length, then alphabetical order."""
    return len(name), name.lower()


def walk_tree(tree: Node) -> Iterator[Node]:
    """Yield every node of `tree` in pre-order, from left to right."""
    pending = [tree]
    while pending:
        node = pending.pop()
        yield node
        pending += node.children[::-1]


def strip_parentheses(node: Node) -> Node:
    while type(node) is Parentheses:
        node = node.children[0]
    return node
