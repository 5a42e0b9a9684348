"""Operations on columns: lists with one value for each job, or with one value for all jobs."""

from collections.abc import Callable, Sequence
from typing import Any

from pyschedd.common.errors import PyscheddError

type Segment = str | Sequence[str]  # text that all the jobs share, or one text for each


# A lone surrogate that decoding never yields, so no user's text has it
PLACEHOLDER_MARKER = "\ud800"


def map_column[A, T](function: Callable[[A], T], column: Sequence[A]) -> list[T]:
    """Apply `function` to each value of `column`, once for each distinct value."""
    if len(column) == 1:
        return [function(column[0])]
    results = {value: function(value) for value in dict.fromkeys(column)}
    return list(map(results.__getitem__, column)) if len(results) > 1 else list(results.values())


def zip_columns(*columns: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Zip `columns` into one column of tuples."""
    size = max(map(len, columns))
    return list(
        zip(*[list(column) * size if len(column) == 1 else column for column in columns], strict=True)
    )


def join_segments(segments: Sequence[Segment]) -> list[str]:
    """Concatenate the `segments` of a value into a column of texts."""
    if len(segments) == 1:
        return [segments[0]] if isinstance(segments[0], str) else list(segments[0])
    size = max(1 if isinstance(segment, str) else len(segment) for segment in segments)
    columns = [[segment] * size if isinstance(segment, str) else segment for segment in segments]
    return list(map("".join, zip(*columns, strict=True)))


def apply_template[T](
    rewrite: Callable[[str], T], segments: Sequence[Segment], special_characters: str
) -> list[T]:
    """Apply `rewrite` once to a template with placeholders for the per-job segments, and then substitute
    them.

    Return [] if that could be incorrect: if a substituted text is empty or has one of `special_characters`,
    or if `rewrite` fails or returns no string.
    """
    substitutions = {
        str(index): segment for index, segment in enumerate(segments) if not isinstance(segment, str)
    }
    if not substitutions or not all(
        _is_safe_to_substitute(substitution, special_characters) for substitution in substitutions.values()
    ):
        return []
    template = "".join(
        segment if isinstance(segment, str) else f"{PLACEHOLDER_MARKER}{index}{PLACEHOLDER_MARKER}"
        for index, segment in enumerate(segments)
    )
    try:
        result = rewrite(template)
    except PyscheddError, UnicodeError:
        return []
    if not isinstance(result, str):
        return []
    parts = [
        substitutions[part] if index % 2 else part
        for index, part in enumerate(result.split(PLACEHOLDER_MARKER))
        if part
    ]
    return join_segments(parts or [""])  # type: ignore[return-value]


def _is_safe_to_substitute(substitution: Sequence[str], special_characters: str) -> bool:
    text = "".join(substitution)
    return all(substitution) and not any(character in text for character in special_characters)
