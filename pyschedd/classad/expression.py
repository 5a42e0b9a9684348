"""Expressions: parsed once, then printed, analyzed or evaluated any number of times."""

from collections.abc import Callable, Iterable, Sequence

from pyschedd.classad.ad import Ad
from pyschedd.classad.compiler import make_evaluator
from pyschedd.classad.parser import MAX_NESTING, parse_expression
from pyschedd.classad.printer import cell_from_tree, cell_to_tree, format_expression
from pyschedd.classad.syntax_tree import (
    AD_NAMES,
    Call,
    Node,
    OperatorChain,
    Parentheses,
    Reference,
    Selection,
    strip_parentheses,
    walk_tree,
)
from pyschedd.classad.values import MAX_SIZE, UNDEFINED, ExpressionError, Value
from pyschedd.classad.vectorized import RowContext, evaluate_rows
from pyschedd_protocol.ad_frame import Cell

_CLOCK_FUNCTIONS = frozenset(("time", "currenttime", "daytime", "timezoneoffset"))
_DEFAULT_CLOCK_FUNCTIONS = frozenset(("abstime", "formattime"))
_OPAQUE_FUNCTIONS = frozenset(("eval", "evalineachcontext", "countmatches"))


class Expression:
    """A parsed expression. Create one with `compile_text` or `compile_cell`, or from a subtree of another's
    `tree`.
    """

    __slots__ = ("_cell", "_clauses", "_dependencies", "_evaluator", "_text", "tree")

    def __init__(self, tree: Node) -> None:
        self.tree = tree
        self._text: str | None = None
        self._cell: Cell = None
        self._dependencies: _Dependencies | None = None
        self._clauses: list[Expression] | None = None
        self._evaluator: Callable[[Ad, Ad | None, float], Value] | None = None

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def evaluate(self, my: Ad, target: Ad | None = None, *, now: float) -> Value:
        if self._evaluator is None:
            self._evaluator = make_evaluator(self.tree, _parse_cell)
        return self._evaluator(my, target, now)

    def evaluate_rows(
        self,
        common: dict[str, Cell],
        names: Sequence[str],
        rows: Iterable[Sequence[Cell]],
        *,
        now: float,
        target: Ad | None = None,
        parameters: Sequence[Sequence[Value]] = (),
    ) -> list[Value]:
        """Return a value for each row, whose ad is `common` with the lower-case `names` bound to its cells.

        A template needs a column of `parameters` for each parameter, and may raise UnboundParameterError.
        """
        return evaluate_rows(self.tree, RowContext(common, names, target, now, _parse_cell), rows, parameters)

    @property
    def text(self) -> str:
        """The expression as HTCondor prints it."""
        if self._text is None:
            self._text = format_expression(self.tree)
        return self._text

    @property
    def cell(self) -> Cell:
        if self._cell is None:
            self._cell = cell_from_tree(self.tree)
        return self._cell

    @property
    def attribute(self) -> str | None:
        """The attribute name in its original case, if the expression is a single bare or MY. reference."""
        tree = self.tree
        return tree.name if type(tree) is Reference and tree.scope in ("", "my") else None

    @property
    def references(self) -> frozenset[str]:
        """The lower-case names that the expression may read from the MY ad."""
        return (self._dependencies or self._find_dependencies()).my_references

    @property
    def target_references(self) -> frozenset[str]:
        return (self._dependencies or self._find_dependencies()).target_references

    @property
    def unscoped_references(self) -> frozenset[str]:
        """The names that are read from the target if the MY ad lacks them."""
        return (self._dependencies or self._find_dependencies()).unscoped_references

    @property
    def uses_time(self) -> bool:
        return (self._dependencies or self._find_dependencies()).uses_time

    @property
    def is_random(self) -> bool:
        return (self._dependencies or self._find_dependencies()).is_random

    @property
    def is_opaque(self) -> bool:
        """Whether the expression may read the clock or attributes that it does not name, as eval() does."""
        return (self._dependencies or self._find_dependencies()).is_opaque

    @property
    def is_pure(self) -> bool:
        """Whether the values of `references` determine the result. It is false if any function is called."""
        return (self._dependencies or self._find_dependencies()).is_pure

    def _find_dependencies(self) -> _Dependencies:
        self._dependencies = _Dependencies(self.tree)
        return self._dependencies

    def get_clauses(self) -> list[Expression]:
        """Return the operands of the top-level &&, flattened and stripped of parentheses."""
        if self._clauses is None:
            self._clauses = self._split_clauses()
        return self._clauses.copy()

    def _split_clauses(self) -> list[Expression]:
        clauses, pending = [], [self.tree]
        while pending:
            node = strip_parentheses(pending.pop())
            if type(node) is OperatorChain and node.operators[0] == "&&":
                pending += node.children[::-1]
            else:
                clauses.append(Expression(node))
        return clauses


class _Dependencies:
    """The attributes and external state that an expression depends on."""

    __slots__ = (
        "is_opaque",
        "is_pure",
        "is_random",
        "my_references",
        "target_references",
        "unscoped_references",
        "uses_time",
    )

    def __init__(self, tree: Node) -> None:
        keys: dict[str, set[str]] = {"": set(), "my": set(), "root": set(), "target": set()}
        functions = set()
        for node in walk_tree(tree):
            if type(node) is Reference:
                keys[node.scope].add(node.key)
            # a name missing from a record is resolved in the enclosing ad
            elif type(node) is Selection:
                keys["my"].add(node.name.lower())
            elif type(node) is Call:
                functions.add(
                    "time" if node.key in _DEFAULT_CLOCK_FUNCTIONS and not node.children else node.key
                )
        self.unscoped_references = frozenset(keys[""])
        self.my_references = self.unscoped_references | keys["my"] | keys["root"]
        self.target_references = frozenset(keys["target"])
        self.uses_time = (
            bool(functions & _CLOCK_FUNCTIONS) or "currenttime" in self.my_references | self.target_references
        )
        self.is_random = "random" in functions
        self.is_opaque = bool(functions & _OPAQUE_FUNCTIONS or self.unscoped_references & AD_NAMES)
        self.is_pure = not (functions or self.uses_time or self.is_opaque)


class _ExpressionCache(dict[str | bytes, Expression]):
    """Expressions keyed by text (str) or cell (bytes).

    It is cleared when their total size exceeds a limit.
    """

    _MAX_CHARACTERS = 500_000
    _character_count = 0

    def __missing__(self, source: str | bytes) -> Expression:
        if isinstance(source, str):
            expression = Expression(parse_expression(source, old_syntax=True))
        else:
            expression = self._build_from_terms(source) or Expression(cell_to_tree(source))
        if self._character_count > self._MAX_CHARACTERS:
            self.clear()
            self._character_count = 0
        self._character_count += len(source) + 20
        self[source] = expression
        return expression

    def _build_from_terms(self, cell: bytes) -> Expression | None:
        """Build `(a) && (b) && ...` from cached terms, since differing Requirements still share
        most terms.
        """
        texts = _split_candidate_terms(cell)
        try:
            terms = [self[text] for text in texts] if len(texts) > 1 else []
        except ExpressionError:
            return None
        if not terms or [term.cell for term in terms if type(term.tree) is Parentheses] != texts:
            return None
        conjunction = Expression(OperatorChain([term.tree for term in terms], ["&&"] * (len(terms) - 1)))
        conjunction._cell, conjunction._clauses = (
            cell,
            [clause for term in terms for clause in term.get_clauses()],
        )
        return conjunction if conjunction.tree.height + cell.count(b"(") < MAX_NESTING else None


def _split_candidate_terms(cell: bytes) -> list[bytes]:
    """Split `cell` at top-level &&.

    Parentheses in strings can mislead this, so parse the terms to confirm.
    """
    terms, start, end, depth = [], 0, 0, 0
    for segment in cell.split(b" && "):
        end += len(segment)
        depth += segment.count(b"(") - segment.count(b")")
        if depth == 0:
            if not cell.startswith(b"(", start):
                return []
            terms.append(cell[start:end])
            start = end + len(b" && ")
        end += len(b" && ")
    return [] if depth else terms


_text_cache = _ExpressionCache()
_cell_cache = _ExpressionCache()


def _parse_cell(cell: bytes) -> Node:
    return _cell_cache[cell].tree


def compile_text(text: str) -> Expression:
    """Compile an expression in old syntax, as users type it. Raise ExpressionError if it is invalid."""
    if len(text) > MAX_SIZE:
        raise ExpressionError(f"an expression may have at most {MAX_SIZE:,} characters")
    return _text_cache[text]


def compile_cell(cell: Cell) -> Expression:
    """Compile `cell`. Raise ExpressionError for invalid bytes, so this also validates untrusted cells."""
    if cell is None or isinstance(cell, bytes):
        return _cell_cache[b"undefined" if cell is None else cell]
    return Expression(cell_to_tree(cell))


def evaluate_attribute(name: str, my: Ad, target: Ad | None = None, *, now: float) -> Value:
    """Evaluate the attribute `name` of `my`. `name` is case-insensitive."""
    cell = my.get(name.lower())
    if isinstance(cell, bytes):
        return _cell_cache[cell].evaluate(my, target, now=now)
    return UNDEFINED if cell is None else cell
