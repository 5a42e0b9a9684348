"""Vectorized $INT() over a column of jobs.

`n = $(Process) * 2 + 1` and `$INT(n)` produce a different text to parse for every job. If each placeholder in
that text is an integer and a separate token, one expression with attributes as the placeholders gives the
same results.
"""

from collections.abc import Callable, Mapping, Sequence

from pyschedd.classad.expression import compile_text
from pyschedd.common.errors import PyscheddError
from pyschedd.settings.macro_functions import compile_printf, split_format
from pyschedd.settings.macro_syntax import Piece, RowVariable

_PLACEHOLDER_PREFIX = "_hole"


def expand_int_rows(
    source: str,
    split_argument: Callable[[str], list[Piece]],
    columns: Mapping[str, Sequence[str]],
    now: float,
) -> list[str] | None:
    """Return the value of macro `source` for each row, or None if it is not a vectorizable $INT().

    `split_argument` partially expands the macro's argument. An error returns None: the per-row fallback
    reports it.
    """
    if not source.startswith("$INT("):
        return None
    argument, format = split_format(source.removeprefix("$INT(").removesuffix(")"))
    try:
        pieces = split_argument(argument)
        numbers = None if "$" in (format or "") else _evaluate_pieces(pieces, columns, now)
        return (
            list(map(str if format is None else compile_printf("INT", format), numbers)) if numbers else None
        )
    except PyscheddError:
        return None


def _evaluate_pieces(
    pieces: list[Piece], columns: Mapping[str, Sequence[str]], now: float
) -> list[int] | None:
    operand_columns = [
        _parse_integers(columns[piece.name]) for piece in pieces if isinstance(piece, RowVariable)
    ]
    if not operand_columns or not all(operand_columns) or not _are_placeholders_tokens(pieces):
        return None
    if len(pieces) == 1:
        return operand_columns[0]
    names = {
        index: f"{_PLACEHOLDER_PREFIX}{index}"
        for index, piece in enumerate(pieces)
        if isinstance(piece, RowVariable)
    }
    text = "".join(piece if isinstance(piece, str) else names[index] for index, piece in enumerate(pieces))
    values = compile_text(text).evaluate_rows(
        {}, list(names.values()), zip(*operand_columns, strict=True), now=now
    )
    numbers = [int(value) for value in values if isinstance(value, int | float) and abs(value) < 2**63]
    return numbers if len(numbers) == len(values) else None


def _parse_integers(texts: Sequence[str]) -> list[int]:
    """Return `texts` as integers, or [] if any has a sign or leading zero, which may parse differently."""
    if not (all(map(str.isdecimal, texts)) and max(map(len, texts), default=0) < 19):
        return []
    numbers = list(map(int, texts))
    return numbers if list(map(str, numbers)) == list(texts) else []


def _are_placeholders_tokens(pieces: list[Piece]) -> bool:
    """Return whether each placeholder is a separate token, not part of a number, name or string."""
    template = "".join(
        piece if isinstance(piece, str) else "\0" if isinstance(piece, RowVariable) else '"'
        for piece in pieces
    )
    literal_parts = f" {template} ".split("\0")
    adjacent_characters = "".join(text[-1:] for text in literal_parts[:-1]) + "".join(
        text[:1] for text in literal_parts[1:]
    )
    is_plain = not any(marker in template for marker in ('"', "'", "[", _PLACEHOLDER_PREFIX))
    return is_plain and all(literal_parts) and not adjacent_characters.strip(" +-*/%()<>=!&|?:,")
