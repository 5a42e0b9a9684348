"""Builds the ads of a batch by column, by applying rules.

A rule is a function of `JobSubset`, and is written as if for one job: it reads commands and sets attributes.
As long as everything it reads is equal for all jobs, it runs once for the entire batch. When it requests one
value where the jobs have several, it is aborted, the jobs are partitioned by that value, and it runs again
for each partition. So a rule must be idempotent.

The commands that usually vary between jobs are read and set as entire columns instead. A column is a list
with one value for each job, or with a single value for all jobs.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from pyschedd.classad.cells import cell_from_text
from pyschedd.classad.templates import format_templated_cells
from pyschedd.classad.values import ExpressionError, to_bytes
from pyschedd.settings import literals
from pyschedd.settings.errors import MacroError
from pyschedd.settings.statements import Definition
from pyschedd.submit.column_ops import Segment, apply_template, join_segments, map_column
from pyschedd.submit.context import METHOD_DAGMAN, METHOD_PYTHON
from pyschedd.submit.errors import ExpansionError, SubmitError
from pyschedd.submit.macros import BatchMacros
from pyschedd_protocol.ad_frame import Cell, Frame
from pyschedd_protocol.batch import Batch, Origin

type Rule = Callable[[JobSubset], None]
# A command, or the name of a knob. None is a built-in default.
type Cause = Definition | str | None

_MIN_TEXTS_FOR_TEMPLATES = 32  # from which importing `re` pays off


class _NonUniformColumn(Exception):
    def __init__(self, column: Sequence[Hashable]) -> None:
        self.column = column


# JobSubmitMethod -> the kind of origin of a command that is in no file
_ORIGIN_KIND_BY_METHOD = {METHOD_DAGMAN: "dag", METHOD_PYTHON: "python"}


class AdBuilder:
    """The ads of a batch under construction.

    Attributes are keyed by lower-case name, in `common` or in `columns`.
    """

    def __init__(self, macros: BatchMacros, defaults: dict[str, Cell]) -> None:
        self.macros = macros
        self.context = macros.context
        self.size = macros.size
        self.original_case = dict(zip(map(str.lower, defaults), defaults, strict=True))
        self.common = dict(zip(self.original_case, defaults.values(), strict=True))
        self.columns: dict[str, list[Cell]] = {}
        self.causes: dict[str, Cause] = {}
        self.clauses: dict[Hashable, tuple[str, Origin]] = {}

    def apply_rules(self, rules: Iterable[Rule]) -> None:
        jobs = JobSubset(self, None)
        for rule in rules:
            jobs.apply_rule(rule)

    def get_origin(self, cause: Cause) -> Origin:
        if not isinstance(cause, Definition):
            return self.context.settings.get_origin(cause) if cause else ("default", "", "")
        if cause.file.startswith("<"):
            kind = _ORIGIN_KIND_BY_METHOD.get(self.context.method, "command line")
            return ("stdin" if cause.file == "<stdin>" else kind, "", cause.name)
        return ("submit", self.context.resolve_path(cause.location), cause.name)

    def build_batch(self, lines: Mapping[Definition, list[int]] = {}) -> Batch:
        """Build the batch. `lines` has each job's line number for the commands that are defined on several
        lines.
        """
        names = self.original_case
        common: dict[str, Cell] = {names[key]: cell for key, cell in self.common.items() if cell is not None}
        frame = Frame(self.size, common, {names[key]: cells for key, cells in self.columns.items()})
        origins = {names[key]: self.get_origin(cause) for key, cause in self.causes.items() if cause}
        lines_by_attribute = {
            names[key]: lines[cause]
            for key, cause in (self.causes.items() if lines else ())
            if isinstance(cause, Definition) and cause in lines
        }
        return Batch(frame, origins, list(self.clauses.values()), lines_by_attribute)


class JobSubset:
    """The `rows` of `builder`, or all its rows if `rows` is None.

    `cause` is the last command or knob that was read. It is the origin of the attributes that are set next,
    and the location of any error.
    """

    __slots__ = ("_rows", "builder", "cause", "context", "definitions")

    def __init__(self, builder: AdBuilder, rows: list[int] | None) -> None:
        self.builder = builder
        self.context = builder.context
        self.definitions = builder.macros.definitions
        self.cause: Cause = None
        self._rows = rows

    def apply_rule(self, rule: Rule) -> None:
        self.cause = None
        try:
            rule(self)
            return
        except _NonUniformColumn as non_uniform:
            column = non_uniform.column
        except MacroError as error:
            raise ExpansionError(str(error), self.location, *self.builder.macros.start_position) from None
        except SubmitError as error:
            error.location = error.location or self.location
            raise
        partitions: dict[Hashable, list[int]] = {}
        for row, value in zip(self._rows or range(self.builder.size), column, strict=True):
            partitions.setdefault(value, []).append(row)
        for rows in partitions.values():
            JobSubset(self.builder, rows).apply_rule(rule)

    def require_uniform[T](self, column: Sequence[T]) -> T:
        """Return the one value of `column`.

        If it has several, restart the rule on each partition of the jobs.
        """
        if len(column) > 1 and column.count(column[0]) < len(column):
            raise _NonUniformColumn(column)
        return column[0]

    @property
    def location(self) -> str:
        cause = self.cause
        definition = self.context.settings.get_definition(cause) if isinstance(cause, str) else cause
        return definition.location if definition else ""

    # Commands. Of several lower-case `keys`, the first defined one is used. An empty value counts as unset.

    def select_command(self, *keys: str) -> Definition | None:
        """Make the first defined command of `keys` the `cause`, and return its definition."""
        for key in keys:
            if key in self.definitions:
                self.context.used_macros.add(key)
                self.cause = definition = self.definitions[key]
                return definition
        self.cause = None
        return None

    def get_segments(self, *keys: str) -> list[Segment]:
        definition = self.select_command(*keys)
        segments: list[Segment] = self.builder.macros.expand_definition(definition) if definition else [""]
        if self._rows is None:
            return segments
        return [segment if isinstance(segment, str) else self._select_rows(segment) for segment in segments]

    def get_text_column(self, *keys: str) -> list[str]:
        return join_segments(self.get_segments(*keys))

    def get_text(self, *keys: str) -> str:
        if self.definitions.keys().isdisjoint(keys):
            self.cause = None
            return ""
        return self.require_uniform(self.get_text_column(*keys))

    def has_command(self, *keys: str) -> bool:
        if self.definitions.keys().isdisjoint(keys):
            self.cause = None
            return False
        if (segments := self.get_segments(*keys)) == [""]:
            return False
        return any(map(all, segments)) or self.require_uniform(list(map(bool, join_segments(segments))))

    def rewrite_texts[T](self, rewrite: Callable[[str], T], special_characters: str, *keys: str) -> list[T]:
        """Apply `rewrite` to each job's text.

        It must treat all characters alike, except `special_characters`.
        """
        segments = self.get_segments(*keys)
        return apply_template(rewrite, segments, special_characters) or map_column(
            rewrite, join_segments(segments)
        )

    def get_boolean(self, *keys: str) -> bool | None:
        text = self.get_text(*keys)
        return parse_boolean_value(keys[0], text, self.context.now) if text else None

    def get_integer(self, *keys: str) -> int | None:
        text = self.get_text(*keys)
        return parse_integer_value(keys[0], text, self.context.now) if text else None

    def get_knob(self, *names: str) -> str:
        """Return the value of the first non-empty knob of `names`, and make it the `cause`."""
        for name in names:
            if text := self.context.settings.get_text(name):
                self.cause = name
                return text
        return ""

    # Attributes

    def get_attribute_column(self, name: str) -> list[Cell]:
        key = name.lower()
        column = self.builder.columns.get(key)
        return [self.builder.common.get(key)] if column is None else self._select_rows(column)

    def get_attribute(self, name: str) -> Cell:
        key = name.lower()
        return (
            self.require_uniform(self.get_attribute_column(key))
            if key in self.builder.columns
            else self.builder.common.get(key)
        )

    def has_attribute(self, name: str) -> bool:
        if (key := name.lower()) not in self.builder.columns:
            return self.builder.common.get(key) is not None
        cells = self.get_attribute_column(key)
        return None not in cells or self.require_uniform([cell is not None for cell in cells])

    def set_attribute(self, name: str, cell: Cell) -> None:
        self.set_attribute_column(name, [cell])

    def set_default(self, name: str, cell: Cell) -> None:
        """Set attribute `name` unless it is already set, as by SUBMIT_ATTRS."""
        if not self.has_attribute(name):
            self.set_attribute(name, cell)

    def set_expression(self, name: str, text: str) -> None:
        self.set_attribute(name, parse_expression_value(name, text))

    def set_expression_column(self, name: str, texts: Sequence[str]) -> None:
        cells = parse_expression_texts(lambda text: parse_expression_value(name, text), texts)
        self.set_attribute_column(name, cells)

    def set_attribute_column(self, name: str, cells: Sequence[Cell]) -> None:
        builder, key = self.builder, name.lower()
        builder.original_case.setdefault(key, name)
        if self._rows is not None:
            self._scatter_cells(key, self._rows, cells)
            builder.causes[key] = self.cause or builder.causes.get(key)
            return
        builder.causes[key] = self.cause
        if len(cells) == 1:
            builder.common[key] = cells[0]
            builder.columns.pop(key, None)
        else:
            builder.columns[key] = list(cells)
            builder.common.pop(key, None)

    def _scatter_cells(self, key: str, rows: list[int], cells: Sequence[Cell]) -> None:
        if key not in self.builder.columns:
            self.builder.columns[key] = [self.builder.common.pop(key, None)] * self.builder.size
        column = self.builder.columns[key]
        for row, cell in zip(rows, list(cells) * (len(rows) // len(cells)), strict=True):
            column[row] = cell

    def _select_rows[T](self, column: Sequence[T]) -> list[T]:
        return list(column) if self._rows is None else [column[row] for row in self._rows]


def parse_expression_value(name: str, text: str) -> Cell:
    try:
        return cell_from_text(text)
    except ExpressionError as error:
        raise make_parse_error(name, text) from error


def parse_expression_texts(parse: Callable[[str], Cell], texts: Sequence[str]) -> list[Cell]:
    """Apply `parse` to the column `texts`, parsing those that differ only in literals once."""
    if len(set(texts)) < _MIN_TEXTS_FOR_TEMPLATES:
        return map_column(parse, texts)
    distinct_texts = list(dict.fromkeys(texts))
    cells = format_templated_cells(list(map(to_bytes, distinct_texts)), old_syntax=True)
    cells_by_text = {text: cell or parse(text) for text, cell in zip(distinct_texts, cells, strict=True)}
    return list(map(cells_by_text.__getitem__, texts))


def make_parse_error(name: str, text: str) -> SubmitError:
    return SubmitError(f"Parse error in expression: \n\t{name} = {text}\n\t")


def parse_boolean_value(key: str, text: str, now: float) -> bool:
    value = literals.to_boolean(text, now)
    if value is None:
        raise SubmitError(f"{key}={text} is invalid, must eval to a boolean.")
    return value


def parse_integer_value(key: str, text: str, now: float) -> int:
    value = literals.to_integer(text, now)
    if value is None:
        raise SubmitError(f"{key}={text} is invalid, must eval to an integer.")
    return value
