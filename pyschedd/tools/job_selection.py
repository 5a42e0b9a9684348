"""Converts command-line arguments to the protocol's job selector."""

from collections.abc import Iterable, Sequence
from typing import Any

from pyschedd.classad.expression import compile_text
from pyschedd.classad.values import ExpressionError
from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd.common.options import ParsedOption, get_option_values


def parse_job_id(word: str) -> tuple[int, int | None] | None:
    """Return (12, 3) for "12.3", (12, None) for "12" or "12.", and None for any other `word`."""
    cluster, _, proc = word.partition(".")
    if not (word.isascii() and cluster.isdigit() and (proc.isdigit() or not proc)) or len(word) > 40:
        return None
    return int(cluster), int(proc) if proc else None


def build_id_constraint(cluster: int, proc: int | None) -> str:
    return f"ClusterId == {cluster}" + ("" if proc is None else f" && ProcId == {proc}")


def join_constraints(constraints: Sequence[str]) -> str | None:
    """Return the conjunction of `constraints`, or None if there are none."""
    if not all(map(str.strip, constraints)):
        # An unset shell variable must not select every job.
        raise UsageError("-constraint needs an expression, and this one is empty")
    if len(constraints) > 1:
        return " && ".join(f"({constraint})" for constraint in constraints)
    return constraints[0] if constraints else None


def build_selector(words: Iterable[str], constraints: Sequence[str] = ()) -> dict[str, Any]:
    """Select the jobs that any of `words` names (`12`, `12.3` or a user) and that match all `constraints`.

    Empty "ids", "owners" and "constraint" fields are omitted, so {} means all jobs.
    """
    ids, owners = [], []
    for word in words:
        match parse_job_id(word):
            case None:
                owners.append(word)
            case cluster, None:
                ids.append(str(cluster))
            case cluster, proc:
                ids.append(f"{cluster}.{proc}")
    fields = {"ids": ids, "owners": owners, "constraint": join_constraints(constraints)}
    return {name: value for name, value in fields.items() if value}


def build_selector_from_options(
    parsed_options: Sequence[ParsedOption], constraints: Sequence[str] = ()
) -> dict[str, Any]:
    """Build the selector from the positional arguments, each -constraint, and the extra `constraints`."""
    # A lone dash only ends the list of -autoformat.
    words = [option.value for option in parsed_options if not option.name and option.value != "-"]
    option_constraints = get_option_values(parsed_options, "constraint")
    return build_selector(words, [*option_constraints, *constraints])


def raise_if_invalid_expression(parsed_options: Sequence[ParsedOption]) -> None:
    """After a failure, raise a more precise error if an expression in `parsed_options` does not parse.

    The daemon receives the constraints joined, so its error positions do not match the user's text.
    """
    for option in parsed_options:
        is_constraint = option.name.endswith(("constraint", "since"))
        is_output_expression = option.name in ("autoformat", "format")
        for text in option.values[option.name == "format" :] if is_constraint or is_output_expression else ():
            try:
                compile_text(text)
            except ExpressionError as error:
                kind = "constraint" if is_constraint else "expression"
                raise PyscheddError(f"invalid {kind} '{text}': {error}") from None
