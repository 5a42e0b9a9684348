"""Replays rules for a program that submits similar jobs one at a time.

The cache records what a group of rules reads and sets. While it would read the same, it is not run again.
"""

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import NamedTuple

from pyschedd.settings.statements import Definition
from pyschedd.submit.ad_builder import AdBuilder, Cause, JobSubset, Rule
from pyschedd_protocol.ad_frame import Cell
from pyschedd_protocol.batch import Origin

_get_name_and_location = attrgetter("name", "file", "line")


class _RecordingJob(JobSubset):
    """The only job of `builder`. It records the keys of what rules read and set."""

    def __init__(self, builder: AdBuilder) -> None:
        super().__init__(builder, None)
        self.raw_commands: dict[str, str] = {}
        self.read_keys: set[str] = set()
        self.written_keys: dict[str, None] = {}

    def select_command(self, *keys: str) -> Definition | None:
        self.raw_commands |= {key: self.definitions[key].raw for key in keys if key in self.definitions}
        return super().select_command(*keys)

    def get_attribute_column(self, name: str) -> list[Cell]:
        self.read_keys.add(name.lower())
        return super().get_attribute_column(name)

    def get_attribute(self, name: str) -> Cell:
        self.read_keys.add(name.lower())
        return super().get_attribute(name)

    def has_attribute(self, name: str) -> bool:
        self.read_keys.add(name.lower())
        return super().has_attribute(name)

    def set_attribute_column(self, name: str, cells: Sequence[Cell]) -> None:
        self.written_keys[name.lower()] = None
        super().set_attribute_column(name, cells)


class _Recording(NamedTuple):
    # The inputs
    schema: tuple[object, ...]
    raw_commands: dict[str, str]
    read_keys: set[str]
    read_cells: str  # their repr, since 1, 1.0 and True are equal
    # The outputs
    cells: dict[str, Cell]
    causes: dict[str, Cause]
    original_case: dict[str, str]
    clauses: dict[Hashable, tuple[str, Origin]]
    used_macros: set[str]


class RuleCache:
    """The last recording of each group of rules."""

    def __init__(self) -> None:
        self._recordings: dict[tuple[Rule, ...], _Recording] = {}

    def apply_rules(self, builder: AdBuilder, rules: tuple[Rule, ...]) -> None:
        """Apply `rules`, which read neither files nor the environment, to the one job of `builder`."""
        context, definitions = builder.context, builder.macros.definitions
        schema = (
            context.settings,
            context.directory,
            *map(_get_name_and_location, definitions.values()),
            *builder.original_case.values(),
        )
        if (
            (recording := self._recordings.get(rules))
            and recording.schema == schema
            and all(definitions[key].raw == raw for key, raw in recording.raw_commands.items())
            and _describe_cells(builder.common, recording.read_keys) == recording.read_cells
        ):
            builder.common |= recording.cells
            builder.causes |= recording.causes
            builder.original_case |= recording.original_case
            builder.clauses |= recording.clauses
            context.used_macros |= recording.used_macros
        elif recording := _record_rules(builder, rules, schema):
            self._recordings[rules] = recording


def _record_rules(
    builder: AdBuilder, rules: tuple[Rule, ...], schema: tuple[object, ...]
) -> _Recording | None:
    """Apply `rules`. Return None if they expanded a macro or read the clock, or if there are warnings."""
    context, job, initial_cells = builder.context, _RecordingJob(builder), builder.common.copy()
    clock_read_count, earlier_macros, earlier_clauses = (
        context.clock_read_count,
        context.used_macros.copy(),
        {*builder.clauses},
    )
    context.used_macros.clear()
    try:
        for rule in rules:
            job.apply_rule(rule)
        used_macros = context.used_macros.copy()
    finally:
        context.used_macros |= earlier_macros
    has_macros = "$" in "".join(job.raw_commands.values())
    if has_macros or context.clock_read_count > clock_read_count or context.warnings or context.hints:
        return None
    return _Recording(
        schema,
        job.raw_commands,
        job.read_keys,
        _describe_cells(initial_cells, job.read_keys),
        {key: builder.common[key] for key in job.written_keys},
        {key: builder.causes[key] for key in job.written_keys},
        {key: builder.original_case[key] for key in job.written_keys},
        {key: clause for key, clause in builder.clauses.items() if key not in earlier_clauses},
        used_macros,
    )


def _describe_cells(cells: dict[str, Cell], keys: set[str]) -> str:
    return repr([*map(cells.get, keys)])
