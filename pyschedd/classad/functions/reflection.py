"""Functions that operate on expressions instead of their values."""

from functools import lru_cache

from pyschedd.classad.conversions import to_string
from pyschedd.classad.counted_ops import build_computed_list
from pyschedd.classad.functions.regexp import match_any_item
from pyschedd.classad.operators import get_type_error_value
from pyschedd.classad.parser import parse_expression
from pyschedd.classad.printer import NEW_SYNTAX, cell_to_tree, format_expression
from pyschedd.classad.scope import Scope
from pyschedd.classad.syntax_tree import BUILTIN_NAMES, Node, Reference, Selection, walk_tree
from pyschedd.classad.values import ERROR, UNDEFINED, ExpressionError, Function, Record, Value, is_true

_MAX_CACHED_TEXT_LENGTH = 1000
_parse_short_expression = lru_cache(maxsize=256)(parse_expression)


def evaluate_string(scope: Scope, argument: Node) -> Value:
    text = to_string(argument.run(scope))
    if type(text) is not str:
        return ERROR
    scope.counter.add_steps(len(text))
    parse = _parse_short_expression if len(text) <= _MAX_CACHED_TEXT_LENGTH else parse_expression
    try:
        tree = parse(text, old_syntax=False)
    except ExpressionError:
        return ERROR
    return scope.evaluate_tree(tree)


def unparse_attribute(scope: Scope, attribute: Node) -> Value:
    """Return the text of `attribute`. Only an unscoped name is resolved."""
    if not isinstance(attribute, Reference | Selection):
        return ERROR
    cell = scope.ad.get(attribute.key) if type(attribute) is Reference and not attribute.scope else None
    return "" if cell is None else format_expression(cell_to_tree(cell), NEW_SYNTAX)


def _find_definition(scope: Scope, attribute: Node) -> Node | None:
    """Return the expression that the reference `attribute` refers to, or None."""
    defining_scope = None
    if type(attribute) is Selection:
        record = attribute.children[0].run(scope)
        defining_scope = record.scope if type(record) is Record else None
    elif type(attribute) is Reference:
        defining_scope = scope.get_target_scope() if attribute.scope == "target" else scope
    else:
        return None
    key = attribute.name.lower()
    defining_scope = defining_scope and defining_scope.find_defining_scope(
        key, or_target=type(attribute) is Reference and not attribute.scope
    )
    return None if defining_scope is None else cell_to_tree(defining_scope.ad.get(key))


def _find_unresolved_names(scope: Scope, tree: Node) -> list[str]:
    """Return the names that `tree`, or an attribute that it uses, expects from another ad."""
    missing: dict[str, str] = {}
    visited, pending = set(BUILTIN_NAMES), [tree]
    while pending:
        for node in walk_tree(pending.pop()):
            if type(node) is not Reference or (node.key in visited and node.scope != "target"):
                continue
            defining_scope = (
                None if node.scope == "target" else scope.find_defining_scope(node.key, or_target=False)
            )
            if defining_scope is None:
                missing.setdefault(f"{node.prefix}.{node.key}".lower().lstrip("."), node.name)
            else:
                visited.add(node.key)
                pending.append(cell_to_tree(defining_scope.ad.get(node.key)))
    return [missing[key] for key in sorted(missing)]


def list_unresolved(scope: Scope, attribute: Node, pattern: Node | None = None) -> Value:
    if not isinstance(attribute, Reference | Selection):
        return ERROR
    tree = _find_definition(scope, attribute)
    if tree is None:
        return UNDEFINED
    names = _find_unresolved_names(scope, tree)
    if pattern is None:
        return ",".join(names)
    text = pattern.run(scope)
    return match_any_item(text, [*names], "i") if type(text) is str else ERROR


def evaluate_in_each_context(scope: Scope, expression: Node, contexts: Node) -> Value:
    records = contexts.run(scope)
    if not isinstance(records, list):
        return get_type_error_value(records)
    tree = _find_definition(scope, expression) or expression
    return build_computed_list(
        record.scope.to_context().evaluate_tree(tree)
        if type(record) is Record
        else get_type_error_value(record)
        for record in records
    )


def count_matches(scope: Scope, expression: Node, contexts: Node) -> Value:
    values = evaluate_in_each_context(scope, expression, contexts)
    return sum(map(is_true, values)) if isinstance(values, list) else 0 if values is UNDEFINED else ERROR


FUNCTIONS: dict[str, Function] = {}
SCOPED: dict[str, Function] = {
    "eval": evaluate_string,
    "unparse": unparse_attribute,
    "unresolved": list_unresolved,
    "evalineachcontext": evaluate_in_each_context,
    "countmatches": count_matches,
}
