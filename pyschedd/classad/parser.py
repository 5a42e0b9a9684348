"""A precedence-climbing parser from tokens to a syntax tree."""

from pyschedd.classad.lexer import tokenize
from pyschedd.classad.syntax_tree import (
    MY_NAMES,
    TARGET_NAMES,
    Call,
    Conditional,
    ListNode,
    Literal,
    Node,
    OperatorChain,
    Parentheses,
    RecordNode,
    Reference,
    Selection,
    Subscript,
    Unary,
)
from pyschedd.classad.times import parse_absolute_time, parse_relative_time
from pyschedd.classad.values import MAX_INTEGER, MIN_INTEGER, ExpressionError

MAX_NESTING = 200

_PRECEDENCE_LEVELS = (
    "?",
    "||",
    "&&",
    "|",
    "^",
    "&",
    "== != =?= =!=",
    "< <= > >=",
    "<< >> >>>",
    "+ -",
    "* / %",
)
_PRECEDENCE = {
    operator: level for level, group in enumerate(_PRECEDENCE_LEVELS) for operator in group.split()
}
# HTCondor binds ?: as tightly as a subscript: `a ?: b + 1` is `(a ?: b) + 1`.
_UNARY_PRECEDENCE = len(_PRECEDENCE_LEVELS)
_PRECEDENCE["?:"] = _UNARY_PRECEDENCE + 1
_TOKEN_DESCRIPTIONS = {"end": "the end", "name": "a name", "number": "a number", "literal": "a value"}


def parse_expression(text: str, *, old_syntax: bool) -> Node:
    parser = Parser(text.rstrip(" \t\r\n"), old_syntax)
    tree = parser.parse_expression()
    if parser.kind != "end":
        raise parser.make_syntax_error("an operator")
    return tree


class Parser:
    """Parses a token stream. `kind`, `value` and `position` describe the lookahead token."""

    __slots__ = ("_depth", "_tokens", "kind", "position", "value")

    def __init__(self, text: str, old_syntax: bool) -> None:
        self._tokens = tokenize(text, old_syntax)
        self._depth = 0
        self.kind, self.value, self.position = next(self._tokens)

    def make_syntax_error(self, expected: str) -> ExpressionError:
        actual = _TOKEN_DESCRIPTIONS.get(self.kind) or repr(self.kind)
        return ExpressionError(f"expected {expected} but found {actual}", self.position)

    def accept_token(self, kind: str) -> bool:
        if self.kind != kind:
            return False
        self.kind, self.value, self.position = next(self._tokens)
        return True

    def _expect_token(self, kind: str) -> str:
        value: str = self.value
        if not self.accept_token(kind):
            raise self.make_syntax_error(_TOKEN_DESCRIPTIONS.get(kind) or repr(kind))
        return value

    def parse_expression(self, min_precedence: int = 0) -> Node:
        """Parse an expression whose operators have at least `min_precedence`."""
        self._depth += 1
        self._check_nesting(self._depth)
        node = self._parse_postfix(self._parse_operand())
        while (level := _PRECEDENCE.get(self.kind, -1)) >= min_precedence:
            node = self._parse_conditional(node) if self.kind == "?" else self._parse_chain(node, level)
        self._check_nesting(node.height)
        self._depth -= 1
        return node

    def _check_nesting(self, nesting: int) -> None:
        if nesting > MAX_NESTING:
            raise ExpressionError(f"nested more than {MAX_NESTING} deep", self.position)

    def _parse_conditional(self, condition: Node) -> Node:
        self._expect_token("?")
        then_branch = self.parse_expression()
        self._expect_token(":")
        return Conditional(condition, then_branch, self.parse_expression())

    def _parse_chain(self, first: Node, level: int) -> Node:
        operands, operators = [first], []
        while _PRECEDENCE.get(self.kind) == level:
            operators.append(self.kind)
            self._expect_token(self.kind)
            operands.append(self.parse_expression(level + 1))
        return OperatorChain(operands, operators)

    def _parse_operand(self) -> Node:
        kind, value = self.kind, self.value
        if kind == "number":
            return self._parse_number("")
        if self.accept_token("name"):
            return (
                _build_call(value, self._parse_items(")"))
                if self.accept_token("(")
                else self._parse_reference(value)
            )
        if self.accept_token("literal"):
            return Literal(value)
        if self.accept_token("("):
            inner = self.parse_expression()
            self._expect_token(")")
            return Parentheses(inner)
        if kind in ("-", "+", "!", "~"):
            self._expect_token(kind)
            if kind == "-" and self.kind == "number":
                return self._parse_number("-")
            return Unary(kind, self.parse_expression(_UNARY_PRECEDENCE))
        if self.accept_token("{"):
            return ListNode(*self._parse_items("}"))
        if kind == "[":
            return RecordNode(self.parse_record_fields())
        if self.accept_token("."):
            return Reference(self._expect_token("name"), "root")
        raise self.make_syntax_error("a value")

    def _parse_reference(self, name: str) -> Node:
        key = name.lower()
        if (key in MY_NAMES or key in TARGET_NAMES) and self.accept_token("."):
            return Reference(self._expect_token("name"), "my" if key in MY_NAMES else "target", name)
        return Reference(name)

    def _parse_number(self, sign: str) -> Node:
        position = self.position
        digits = self._expect_token("number")
        if not digits.isdigit():
            return Literal(float(sign + digits))
        if digits[0] == "0" and len(digits) > 1 and not sign:
            raise ExpressionError("an integer may not start with 0", position)
        if len(digits) > 100 or not MIN_INTEGER <= int(sign + digits) <= MAX_INTEGER:
            raise ExpressionError("an integer does not fit in 64 bits", position)
        return Literal(int(sign + digits))

    def _parse_postfix(self, node: Node) -> Node:
        while self.kind in ("[", "."):
            if self.accept_token("."):
                node = Selection(node, self._expect_token("name"))
            else:
                self._expect_token("[")
                node = Subscript(node, self.parse_expression())
                self._expect_token("]")
            self._check_nesting(node.height)
        return node

    def _parse_items(self, closing_token: str) -> list[Node]:
        items: list[Node] = []
        while not self.accept_token(closing_token):
            if items and not (self.accept_token(",") or (closing_token == ")" and self.accept_token(";"))):
                raise self.make_syntax_error(f"',' or {closing_token!r}")
            items.append(self.parse_expression())
        return items

    def parse_record_fields(self) -> dict[str, Node]:
        """Parse `[name = expression; ...]`.

        A repeated name keeps its first letter case and its last value.
        """
        original_names: dict[str, str] = {}
        fields = {}
        self._expect_token("[")
        while not self.accept_token("]"):
            if self.accept_token(";"):
                continue
            name = self._expect_token("name")
            self._expect_token("=")
            fields[original_names.setdefault(name.lower(), name)] = self.parse_expression()
            if self.kind not in (";", "]"):
                raise self.make_syntax_error("';' or ']'")
        return fields


def _build_call(name: str, arguments: list[Node]) -> Node:
    """Build a call node. absTime("...") and relTime("...") are the notation for times, so they become
    literals.
    """
    call = Call(name, arguments)
    if call.key in ("abstime", "reltime") and len(arguments) == 1:
        argument = arguments[0]
        if type(argument) is Literal and type(argument.value) is str:
            time = (parse_absolute_time if call.key == "abstime" else parse_relative_time)(argument.value)
            if time is None:
                raise ExpressionError(f"{name}() cannot read {argument.value!r} as a time")
            return Literal(time)
    return call
