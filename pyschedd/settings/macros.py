"""The macro engine, shared by configuration, submit files and transforms.

A `Scope` binds the engine to a table of raw values, which the caller owns:

    scope = Scope({"out": "$(Name).$(Process).txt", "name": "run"}.get, environ)
    scope.expand("$(out)")                                  # "run..txt"
    scope.split("$(out)", {"process"})                      # ["run.", RowVariable("process"), ".txt"]
    scope.expand_rows("$(out)", {"process": ["0", "1"]}, 2) # ["run.0.txt", "run.1.txt"]

Names are case-insensitive, and are looked up in lower case. Binding is late: a value is expanded when it is
used, not when it is defined. The exception is a self-reference, which `resolve_self_references` replaces
immediately. `macro_syntax` parses and caches the macros, and `macro_functions` implements $INT(), $Fn() and
the rest. Errors are `MacroError`, to which the caller adds the location.
"""

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from pyschedd.classad.ad import Ad
from pyschedd.settings.errors import MacroError
from pyschedd.settings.macro_functions import call_function
from pyschedd.settings.macro_syntax import Macro, PerRowMacro, Piece, RowVariable, check_depth, parse_template
from pyschedd.settings.vectorized_int import expand_int_rows

type Lookup = Callable[[str], str | None]

MAX_LENGTH = 16 * 1024 * 1024
MAX_REFERENCES = 100_000


class _RowDependentValue(Exception):
    """An expansion reached a value that differs between rows."""


class Scope:
    """The context in which macros are expanded.

    `lookup(lower_case_name)` returns a raw value or None. `environ` is used by $ENV() and by included
    commands. `ad` and `now` are used by $EVAL() and other expressions. `directory` is the base for $Ff() (""
    for the current directory). `undefined` collects, in original case, each $(name) that had neither a value
    nor a default, for warnings.
    """

    def __init__(
        self,
        lookup: Lookup,
        environ: Mapping[str, str],
        *,
        ad: Ad | None = None,
        now: float = 0.0,
        directory: str = "",
    ) -> None:
        self.lookup = lookup
        self.environ = environ
        self.ad = ad
        self.now = now
        self.directory = directory
        self.undefined: set[str] = set()

    def expand(self, text: str) -> str:
        """Return `text` with every macro replaced, except `$$(Attr)`, which is expanded at match time."""
        return Expansion(self, self.lookup).expand_text(text) if "$" in text else text

    def get_value(self, name: str) -> str:
        """Return the expanded value of `name`, or "" if it has none."""
        return Expansion(self, self.lookup).expand_name(name) or ""

    def split(self, text: str, row_variables: Container[str]) -> list[Piece]:
        """Expand all of `text` that does not depend on `row_variables` (lower case), which shadow the table.

        Literal pieces are merged and never empty: a text that is the same for every row gives at most one
        piece, a `str`. A row's value that contains `$` may itself need expansion, which `expand_rows`
        performs.
        """
        pieces: list[Piece] = []
        literal: list[str] = []
        for piece in _PartialExpansion(self, row_variables).iter_pieces(text):
            if isinstance(piece, str):
                literal.append(piece)
            else:
                pieces += ["".join(literal), piece]
                literal = []
        return [piece for piece in (*pieces, "".join(literal)) if piece]

    def expand_rows(self, text: str, columns: Mapping[str, Sequence[str]], count: int) -> list[str]:
        """Return the result of `expand(text)` for each of `count` rows, with the values in `columns`
        defined.

        `columns` maps lower-case names to `count` raw values each. A column is read only if `text` needs it,
        so the mapping may be lazy.
        """
        piece_columns = [self.expand_piece_rows(piece, columns, count) for piece in self.split(text, columns)]
        if len(piece_columns) > 1:
            return list(map("".join, zip(*piece_columns, strict=True)))
        return list(piece_columns[0]) if piece_columns else [""] * count

    def expand_piece_rows(
        self, piece: Piece, columns: Mapping[str, Sequence[str]], count: int
    ) -> Sequence[str]:
        """Return the value of `piece`, an item of `split`, for each row."""
        if isinstance(piece, str):
            return [piece] * count
        if isinstance(piece, PerRowMacro):
            numbers = expand_int_rows(
                piece.source, lambda text: self._split_argument(text, columns), columns, self.now
            )
            return numbers or self._expand_each_row(piece.source, columns, count)
        values = columns[piece.name]
        if "$" in "".join(values):
            values = self._expand_each_row(f"$({piece.name})", columns, count)
            return [
                new if old else piece.default for old, new in zip(columns[piece.name], values, strict=True)
            ]
        return [value or piece.default for value in values] if piece.default else values

    def _split_argument(self, argument: str, row_variables: Container[str]) -> list[Piece]:
        """Like `split`, for a function's `argument`, which may be the bare name of a macro."""
        key = argument.strip().lower()
        is_name = key in row_variables or self.lookup(key) is not None
        return self.split(f"$({key})" if is_name else argument, row_variables)

    def _expand_each_row(self, text: str, columns: Mapping[str, Sequence[str]], count: int) -> list[str]:
        column_cache: dict[str, Sequence[str]] = {}

        def lookup_in_row(key: str) -> str | None:
            if key not in column_cache:
                if key not in columns:
                    return self.lookup(key)
                column_cache[key] = columns[key]
            return column_cache[key][len(results)]

        results: list[str] = []
        expansion = Expansion(self, lookup_in_row)
        for _ in range(count):
            expansion.length = expansion.reference_count = 0
            results.append(expansion.expand_text(text))
        return results

    def resolve_self_references(self, text: str, keys: Container[str], depth: int = 0) -> str:
        """Replace references in `text` to the name being defined (`keys`, lower case) with its current
        value.
        """
        if "$" not in text:
            return text
        check_depth(depth)
        parts = []
        length = 0
        for part in parse_template(text).parts:
            parts.append(part if isinstance(part, str) else self._resolve_macro(part, keys, depth))
            length += len(parts[-1])
            _check_length(length)
        return "".join(parts)

    def _resolve_macro(self, macro: Macro, keys: Container[str], depth: int) -> str:
        if not macro.function and macro.key in keys:
            return self.lookup(macro.key) or self.resolve_self_references(
                macro.default or "", keys, depth + 1
            )
        if macro.function.startswith("F") and macro.key in keys:
            return self.expand(macro.source)
        return f"${macro.function}({self.resolve_self_references(macro.body, keys, depth + 1)})"


class Expansion:
    """The state of one value's expansion, which raises MacroError on a cycle or if a size limit is
    exceeded.
    """

    __slots__ = ("_depth", "_names", "length", "lookup", "reference_count", "scope")

    def __init__(self, scope: Scope, lookup: Lookup) -> None:
        self.scope = scope
        self.lookup = lookup
        self.length = self.reference_count = self._depth = 0
        self._names: list[str] = []

    def expand_text(self, text: str) -> str:
        if "$" not in text:
            self.length += len(text)
            return text
        parts = self._enter_text(text)
        expanded = [part if isinstance(part, str) else self.expand_macro(part) for part in parts]
        self._depth -= 1
        _check_length(self.length)
        return "".join(expanded)

    def expand_name(self, name: str) -> str | None:
        """Return the expanded value of `name`, or None if it is undefined."""
        raw = self.lookup(name.lower())
        return None if raw is None else self._expand_value(name, raw)

    def expand_macro(self, macro: Macro) -> str:
        if macro.is_indirect:
            return self._expand_indirect(macro)
        if macro.function:
            return call_function(macro, self)
        if macro.key == "dollar":
            return "$"
        raw = self.lookup(macro.key)
        if raw:
            return self._expand_value(macro.name, raw)
        if raw is None and macro.default is None and macro.name:
            self.scope.undefined.add(macro.name)
        return self.expand_text(macro.default or "")

    def get_random_below(self, limit: int) -> int:
        return int.from_bytes(os.urandom(16)) % limit

    def _expand_indirect(self, macro: Macro) -> str:
        source = f"${macro.function}({self.expand_text(macro.body)})"
        inner = parse_template(source).parts[0]
        return self.expand_macro(inner) if isinstance(inner, Macro) and not inner.is_indirect else source

    def _expand_value(self, name: str, raw: str) -> str:
        if "$" not in raw:
            self.length += len(raw)
            return raw
        self._push_name(name)
        expanded = self.expand_text(raw)
        self._names.pop()
        return expanded

    def _push_name(self, name: str) -> None:
        name = name.upper()
        if name in self._names:
            cycle = " -> ".join([*self._names[self._names.index(name) :], name])
            raise MacroError(f"macros refer to each other in a cycle: {cycle}")
        self._names.append(name)

    def _enter_text(self, text: str) -> list[str | Macro]:
        template = parse_template(text)
        self._depth += 1
        self.length += template.size
        self.reference_count += len(template.parts)
        check_depth(self._depth)
        _check_length(self.length)
        if self.reference_count > MAX_REFERENCES:
            raise MacroError(f"the value expands to more than {MAX_REFERENCES:,} pieces")
        return template.parts


class _PartialExpansion(Expansion):
    """An expansion that leaves placeholders for row-dependent values."""

    __slots__ = ("_row_variables",)

    def __init__(self, scope: Scope, row_variables: Container[str]) -> None:
        super().__init__(scope, self._lookup_constant)
        self._row_variables = row_variables

    def _lookup_constant(self, key: str) -> str | None:
        if key in self._row_variables:
            raise _RowDependentValue
        return self.scope.lookup(key)

    def get_random_below(self, limit: int) -> int:
        raise _RowDependentValue

    def iter_pieces(self, text: str) -> Iterable[Piece]:
        for part in self._enter_text(text):
            if isinstance(part, str):
                yield part
            elif part.function or part.is_indirect or part.key == "dollar" or part.key in self._row_variables:
                yield self._expand_piece(part)
            elif raw := self.lookup(part.key):
                self._push_name(part.name)
                yield from self.iter_pieces(raw)
                self._names.pop()
            elif part.default:
                yield from self.iter_pieces(part.default)
            else:
                yield self.expand_macro(part)
        self._depth -= 1

    def _expand_piece(self, macro: Macro) -> Piece:
        depth, name_count = self._depth, len(self._names)
        try:
            if not macro.function and macro.key in self._row_variables:
                return RowVariable(macro.key, self.expand_text(macro.default or ""))
            return self.expand_macro(macro)
        except _RowDependentValue:
            self._depth = depth
            del self._names[name_count:]
            return PerRowMacro(macro.source)


def _check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise MacroError(f"the value expands to more than {MAX_LENGTH:,} characters")
