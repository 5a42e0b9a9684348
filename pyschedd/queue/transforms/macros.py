"""Macros in transforms: the job's attributes, then temporary ones, then the configuration."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from pyschedd.classad.cells import cell_to_text
from pyschedd.classad.expression import Expression, compile_text
from pyschedd.classad.values import ExpressionError
from pyschedd.queue.evaluation import EvaluatorCache
from pyschedd.queue.provenance.recorder import get_stored_value
from pyschedd.settings.conditionals import ConditionalStack
from pyschedd.settings.macros import Scope
from pyschedd.settings.settings import Settings
from pyschedd_storage import masks
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column
from pyschedd_storage.masks import Mask

# Three ways to read an attribute. `rewrite_job_references` replaces the first with the other two.
_RAW_PREFIX, _QUOTED_PREFIX, _EVALUATED_PREFIX = "my.", "my/quoted.", "my/value."
_STRING = re.compile(r'"(?:\\"|[^"])*"')
_ATTRIBUTE = re.compile(r"\$\(my\.", re.IGNORECASE)
_CONVERSION_CALL = re.compile(r"(\$(?:INT|REAL|STRING)\()(?i:my)\.(?=\w+[,)])")
_DEFINED = re.compile(r"(!?)\s*defined\s+([\w.]+)", re.IGNORECASE)
_CONFIG_CONDITION = re.compile(r"!?\s*(yes|no|t|f|defined(\s.*)?|version\b.*)", re.IGNORECASE)


def is_job_macro(key: str) -> bool:
    return key.startswith((_RAW_PREFIX, _QUOTED_PREFIX, _EVALUATED_PREFIX))


def rewrite_job_references(text: str) -> str:
    """Rewrite `text` so that a user's quotes cannot end the string in "$(MY.x)", and $INT(MY.x)
    evaluates x.
    """
    text = _STRING.sub(lambda string: _ATTRIBUTE.sub(f"$({_QUOTED_PREFIX}", string[0]), text)
    return _CONVERSION_CALL.sub(rf"\1{_EVALUATED_PREFIX}", text)


def to_macro_text(cell: Cell) -> str | None:
    """Return `cell` as raw macro text, with `$` escaped so that a user's $(...) is not expanded."""
    if cell is None:
        return None
    return (cell if type(cell) is str else cell_to_text(cell)).replace("$", "$(DOLLAR)")


class DefinedTest(NamedTuple):
    key: str
    expected: bool


@lru_cache(maxsize=4096)
def parse_condition(condition: str) -> bool | DefinedTest | Expression:
    """Return the value of the expanded `condition`, or the test to apply to each job. Raises MacroError."""
    match = _DEFINED.fullmatch(condition)
    if match and not match[2][0].isdigit() and match[2].lower() not in ("true", "false"):
        return DefinedTest(match[2].lower(), expected=not match[1])
    if condition in ("", "!"):
        return bool(condition)
    try:
        expression = compile_text(condition)
        if (expression.references or expression.uses_time) and not _CONFIG_CONDITION.fullmatch(condition):
            return expression
    except ExpressionError:
        pass  # It may be one of the configuration language's own forms.
    conditionals = ConditionalStack(Scope(lambda key: None, {}))
    conditionals.handle_keyword("if", condition, 0)
    return conditionals.is_active


class _JobDependentValue(Exception):
    """$EVAL() has read an attribute that the jobs do not share."""


class TransformMacros(Mapping[str, Sequence[str]]):
    """The macros of the jobs in `mask` at one step.

    As a mapping, it has those that differ between the jobs.
    """

    def __init__(
        self, settings: Settings, jobs: Block, temporary_macros: Block, mask: Mask, evaluators: EvaluatorCache
    ) -> None:
        self.rows = masks.to_rows(mask)
        self._settings = settings
        self._jobs = jobs
        self._temporary_macros = temporary_macros
        self._mask = mask
        self._evaluators = evaluators
        self._raw_cache: dict[str, str | list[str] | None] = {}

    def expand_text(self, text: str) -> Sequence[str]:
        """Return `text` expanded for each of `rows`, or one text for all. Raises MacroError."""
        if "$" not in text:
            return [text]
        scope = self._make_scope(_SharedAttributes(self._jobs))
        try:
            pieces = scope.split(text, self)
            if all(isinstance(piece, str) for piece in pieces):
                return ["".join(map(str, pieces))]
            return scope.expand_rows(text, self, len(self.rows))
        except _JobDependentValue:
            return [self._expand_for_row(text, index, row) for index, row in enumerate(self.rows)]

    def _expand_for_row(self, text: str, index: int, row: int) -> str:
        scope = self._make_scope(self._jobs.get_row(row))
        scope.lookup = lambda key: self[key][index] if key in self else self._lookup_shared(key)
        return scope.expand(text)

    def _make_scope(self, ad: Mapping[str, Cell] | _SharedAttributes) -> Scope:
        return Scope(self._lookup_shared, self._settings.scope.environ, ad=ad, now=self._evaluators.now)

    def _lookup_shared(self, key: str) -> str | None:
        raw = self._lookup_raw(key)
        assert not isinstance(raw, list)
        return raw

    def _lookup_raw(self, key: str) -> str | list[str] | None:
        if key not in self._raw_cache:
            self._raw_cache[key] = (
                self._lookup_job_attribute(key) if is_job_macro(key) else self._lookup_macro(key)
            )
        return self._raw_cache[key]

    def _lookup_macro(self, key: str) -> str | list[str] | None:
        job_values = get_stored_value(self._temporary_macros, key)
        if isinstance(job_values, Column):
            fallback = self._settings.lookup_macro(key) or ""
            return [fallback if raw is None else str(raw) for raw in job_values.get_cells_at(self.rows)]
        return self._settings.lookup_macro(key) if job_values is None else str(job_values)

    def _lookup_job_attribute(self, key: str) -> str | list[str] | None:
        name = key.partition(".")[2]
        cells = get_stored_value(self._jobs, name)
        if key.startswith(_EVALUATED_PREFIX) and cells is not None:
            cells = self._evaluators.get_evaluator(compile_text(f"MY.{name}")).evaluate_column(
                self._jobs, self._mask
            )
        quote = '\\"' if key.startswith(_QUOTED_PREFIX) else '"'
        if not isinstance(cells, Column):
            return (raw := to_macro_text(cells)) and raw.replace('"', quote)
        job_values = cells.get_cells_at(self.rows)
        if {int}.issuperset(map(type, job_values)):
            return list(map(str, job_values))
        return [(to_macro_text(cell) or "").replace('"', quote) for cell in job_values]

    def __getitem__(self, key: str) -> Sequence[str]:
        if isinstance(raw := self._lookup_raw(key), list):
            return raw
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return (key for key, raw in self._raw_cache.items() if isinstance(raw, list))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _SharedAttributes:
    def __init__(self, jobs: Block) -> None:
        self._jobs = jobs

    def get(self, name: str, /) -> Cell:
        if name in self._jobs.varying:
            raise _JobDependentValue
        return self._jobs.common.get(name)
