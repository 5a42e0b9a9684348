"""Templates: expressions that differ only in their numbers and strings are parsed once.

A text is split into its literal tokens and its *skeleton*, the text between them. Texts with one skeleton
form a group. The group's template has a `Parameter` node for each token that differs between its texts, so
it is printed or evaluated for all of them at once. A group without a template is handled one text at a time.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat

from pyschedd.classad.literals import format_exact_real
from pyschedd.classad.parser import parse_expression
from pyschedd.classad.printer import EXACT_SYNTAX, PARAMETER_MARKER, format_expression
from pyschedd.classad.syntax_tree import (
    Call,
    ListNode,
    Literal,
    Node,
    Parameter,
    RecordNode,
    Reference,
    Selection,
    Unary,
    walk_tree,
)
from pyschedd.classad.values import MAX_SIZE, ExpressionError, RelativeTime, Value, from_bytes, to_bytes

type Skeleton = tuple[bytes, ...]

MIN_TEMPLATE_TEXTS = 8  # with fewer, parsing each text costs little more
_MIN_PATTERN_TEXTS = 128  # from which compiling a pattern for their skeleton pays off
_MAX_CACHED_LENGTH = 4096  # of the texts whose template or pattern is cached

# Only tokens that are valid wherever a value is: no leading zero, no overflow, and no unusual escape.
# After an operand, a minus sign is an operator.
_NUMBER = (
    rb"""(?<![\w.])(?:(?<![)\]}"])-)?(?:0|[1-9][0-9]{0,17})"""
    rb"(?:\.[0-9]{1,30})?(?:[eE][+-]?[0-9]{1,2})?(?![\w.])"
)
_OLD_LITERAL = re.compile(rb'("[^"\0]*+(?<!\\)"|' + _NUMBER + b")")
_CELL_LITERAL = re.compile(rb'("[^"\\\0]*+(?:\\["\\][^"\\\0]*+)*+"|' + _NUMBER + b")")
_ESCAPE = re.compile(rb"\\(.)")
# With one of these in a skeleton, an apparent token may be part of a comment, a name or another string.
_AMBIGUOUS_SKELETON = re.compile(rb"""["']|/[/*]""")
_NOT_CANONICAL_INTEGER = re.compile(rb'["eE.]|-0')


class TemplateGroup:
    """The texts at `indexes` of a sequence, which have one skeleton and so read the same attributes."""

    __slots__ = ("_old_syntax", "_skeleton", "_token_columns", "indexes")

    def __init__(
        self,
        skeleton: Skeleton,
        indexes: Sequence[int],
        token_columns: list[tuple[bytes, ...]],
        old_syntax: bool,
    ) -> None:
        self.indexes = indexes
        self._skeleton = skeleton
        self._token_columns = token_columns
        self._old_syntax = old_syntax

    def build_template(self) -> Template | None:
        """Return None if the texts are few, equal or invalid, or differ where no parameter is allowed."""
        if len(self.indexes) < MIN_TEMPLATE_TEXTS:
            return None
        parts, varying_columns = [self._skeleton[0]], list[tuple[bytes, ...]]()
        for tokens, following_text in zip(self._token_columns, self._skeleton[1:], strict=True):
            if tokens[0] == tokens[-1] and tokens.count(tokens[0]) == len(tokens):
                parts += (tokens[0], following_text)
            else:
                parts += (b"'%d'" % len(varying_columns), following_text)
                varying_columns.append(tokens)
        text = b"".join(parts)
        parse = _parse_template if len(text) > _MAX_CACHED_LENGTH else _parse_template_cached
        tree = parse(text, len(varying_columns), self._old_syntax) if varying_columns else None
        if tree is None:
            return None
        if self._old_syntax:
            varying_columns = list(map(_escape_backslashes, varying_columns))
        return Template(tree, varying_columns)


class Template:
    """A `tree` with parameters, and for each parameter a column of tokens in the syntax of cells."""

    __slots__ = ("token_columns", "tree")

    def __init__(self, tree: Node, token_columns: list[tuple[bytes, ...]]) -> None:
        self.tree = tree
        self.token_columns = token_columns

    def parse_parameters(self) -> list[list[Value]]:
        """Return a column of values for each parameter."""
        return list(map(_parse_tokens, self.token_columns))

    def format_cells(self) -> list[bytes]:
        """Return the cell of each text."""
        text = format_expression(self.tree, EXACT_SYNTAX)
        cell_format = to_bytes(text.replace("%", "%%").replace(PARAMETER_MARKER, "%b"))
        return list(
            map(cell_format.__mod__, zip(*map(_canonicalize_tokens, self.token_columns), strict=True))
        )


def group_by_skeleton(texts: Sequence[bytes], *, old_syntax: bool = False) -> list[TemplateGroup]:
    """Partition `texts`, which are cells or, with `old_syntax`, expressions as users type them."""
    literal = _OLD_LITERAL if old_syntax else _CELL_LITERAL
    if len(texts) >= _MIN_PATTERN_TEXTS and (group := _match_single_group(texts, literal, old_syntax)):
        return [group]
    split_texts = list(map(literal.split, texts))
    indexes_by_skeleton: dict[Skeleton, list[int]] = {}
    for index, parts in enumerate(split_texts):
        indexes_by_skeleton.setdefault(tuple(parts[::2]), []).append(index)
    groups = []
    for skeleton, indexes in indexes_by_skeleton.items():
        if _is_ambiguous(skeleton):
            indexes_by_text: dict[bytes, list[int]] = {}
            for index in indexes:
                indexes_by_text.setdefault(texts[index], []).append(index)
            groups += [TemplateGroup((text,), same, [], old_syntax) for text, same in indexes_by_text.items()]
        else:
            token_columns = list(zip(*[split_texts[index][1::2] for index in indexes], strict=True))
            groups.append(TemplateGroup(skeleton, indexes, token_columns, old_syntax))
    return groups


def format_templated_cells(texts: Sequence[bytes], *, old_syntax: bool = False) -> list[bytes | None]:
    """Return the canonical cell of each of `texts` that has a template, and None for the others."""
    cells: list[bytes | None] = [None] * len(texts)
    if max(map(len, texts)) <= MAX_SIZE:
        for group in group_by_skeleton(texts, old_syntax=old_syntax):
            if template := group.build_template():
                for index, cell in zip(group.indexes, template.format_cells(), strict=True):
                    cells[index] = cell
    return cells


def _match_single_group(
    texts: Sequence[bytes], literal: re.Pattern[bytes], old_syntax: bool
) -> TemplateGroup | None:
    """Guess from a sample which tokens of `texts` vary, and return their group if every text confirms it.

    Matching a pattern for that guess is several times faster than splitting each text.
    """
    samples = [literal.split(texts[index]) for index in _get_sample_indexes(len(texts))]
    first = samples[0]
    if len(texts[0]) > _MAX_CACHED_LENGTH or _is_ambiguous(first[::2]):
        return None
    if any(sample[::2] != first[::2] for sample in samples):
        return None
    skeleton = [first[0]]
    for index in range(1, len(first), 2):
        if all(sample[index] == first[index] for sample in samples):
            skeleton[-1] += first[index] + first[index + 1]
        else:
            skeleton.append(first[index + 1])
    # Requirements end in long generated clauses, which `endswith` compares faster than a pattern does.
    suffix = skeleton[-1][1:]
    if not all(map(bytes.endswith, texts, repeat(suffix))):
        return None
    pattern = _compile_skeleton_pattern((*skeleton[:-1], skeleton[-1][:1]), literal)
    matches = list(map(pattern.fullmatch, map(bytes.removesuffix, texts, repeat(suffix))))
    if not all(matches):
        return None
    token_columns = list(zip(*map(re.Match.groups, matches), strict=True))  # type: ignore[arg-type]
    return TemplateGroup(tuple(skeleton), range(len(texts)), token_columns, old_syntax)


def _get_sample_indexes(size: int) -> list[int]:
    return [0, 1, 2, size // 3, size // 2, size - 1]


def _is_ambiguous(skeleton: Sequence[bytes]) -> bool:
    return bool(_AMBIGUOUS_SKELETON.search(b" ".join(skeleton)))


@lru_cache(maxsize=128)
def _compile_skeleton_pattern(skeleton: Skeleton, literal: re.Pattern[bytes]) -> re.Pattern[bytes]:
    return re.compile(literal.pattern.join(map(re.escape, skeleton)))


def _parse_template(text: bytes, parameter_count: int, old_syntax: bool) -> Node | None:
    """Parse `text`, whose parameters are the quoted names '0', '1' and so on."""
    try:
        tree = parse_expression(from_bytes(text), old_syntax=old_syntax)
    except ExpressionError:
        return None
    indexes = []
    for node in walk_tree(tree):
        children = list(node.children)
        for position, child in enumerate(children):
            if type(child) is Reference and not child.scope and child.name.isdigit():
                children[position] = Parameter(int(child.name))
                indexes.append(int(child.name))
        node.children = tuple(children)
    is_valid = sorted(indexes) == list(range(parameter_count)) and all(
        map(_allows_parameters, walk_tree(tree))
    )
    return tree if is_valid else None


_parse_template_cached = lru_cache(maxsize=256)(_parse_template)


def _allows_parameters(node: Node) -> bool:
    """Return whether the parameters under `node`, if any, are parsed, printed and evaluated like literals."""
    if type(node) is ListNode and all(map(_is_plain_item, node.children)):
        return True
    if type(node) is ListNode or type(node) is RecordNode:  # their values retain the syntax tree
        return not any(type(descendant) is Parameter for descendant in walk_tree(node))
    treats_literals_specially = (
        type(node) is Selection
        or (type(node) is Unary and node.operator == "-")
        or (type(node) is Call and node.key in ("abstime", "reltime"))
    )
    return not (treats_literals_specially and Parameter in map(type, node.children))


def _is_plain_item(node: Node) -> bool:
    return type(node) is Parameter or (type(node) is Literal and type(node.value) is not RelativeTime)


def _escape_backslashes(tokens: tuple[bytes, ...]) -> tuple[bytes, ...]:
    return tuple(b"\0".join(tokens).replace(b"\\", b"\\\\").split(b"\0"))


def _parse_tokens(tokens: Sequence[bytes]) -> list[Value]:
    text = b"\0".join(tokens)
    if not _NOT_CANONICAL_INTEGER.search(text):
        return list(map(int, tokens))
    if b"\\" not in text and text.count(b'"') == 2 * len(tokens):
        return [*from_bytes(text[1:-1]).split('"\0"')]
    return list(map(_parse_token, tokens))


def _parse_token(token: bytes) -> int | float | str:
    if token.startswith(b'"'):
        return from_bytes(_ESCAPE.sub(rb"\1", token[1:-1]))
    return int(token) if token.removeprefix(b"-").isdigit() else float(token)


def _canonicalize_tokens(tokens: Sequence[bytes]) -> Sequence[bytes]:
    if not _NOT_CANONICAL_INTEGER.search(b"".join(tokens)):
        return tokens
    return [token if token.startswith(b'"') else _format_number(token) for token in tokens]


def _format_number(token: bytes) -> bytes:
    number = _parse_token(token)
    return (format_exact_real(number) if type(number) is float else str(number)).encode()
