"""Merges many small consecutive queue statements, as scripts generate them, into one with an item for each.

A batch costs about as much for one job as for thousands, here and in the daemon.
"""

from collections.abc import Iterable, Iterator

from pyschedd.settings.statements import Definition
from pyschedd.submit.definition_table import count_shared_macros
from pyschedd.submit.items import ColumnItems
from pyschedd.submit.statement import QueueStatement

# A larger statement amortizes the cost of its own batch.
_MAX_JOBS_PER_STATEMENT = 32


def group_statements(statements: Iterable[QueueStatement], max_jobs: int) -> Iterator[list[QueueStatement]]:
    """Group consecutive `statements` that differ only in their commands' values, with up to `max_jobs` jobs
    in a group.
    """
    group: list[QueueStatement] = []
    for statement in statements:
        if group and not (can_merge(group[-1], statement) and (len(group) + 1) * statement.size <= max_jobs):
            yield group
            group = []
        group.append(statement)
    yield group


def can_merge(previous: QueueStatement, statement: QueueStatement) -> bool:
    # Commands are only ever added, so equal counts imply the same commands in the same order.
    if (
        len(previous.definitions) != len(statement.definitions)
        or count_shared_macros(previous.definitions) != count_shared_macros(statement.definitions)
        or previous.items.names
        or statement.items.names
    ):
        return False
    pairs = zip(previous.definitions.values(), statement.definitions.values(), strict=True)
    return previous.count == statement.count <= _MAX_JOBS_PER_STATEMENT and all(
        old is new or _are_definitions_compatible(old, new) for old, new in pairs
    )


def _are_definitions_compatible(old: Definition, new: Definition) -> bool:
    """Return whether the origins differ only in the line, and both or neither are empty: an empty command
    selects a default.
    """
    return old.name == new.name and old.file == new.file and bool(old.raw) == bool(new.raw)


def merge_statements(
    group: list[QueueStatement], first_cluster: int | None = None
) -> tuple[QueueStatement, dict[Definition, list[int]]]:
    """Return one statement for the jobs of `group`, and each job's line number for the commands that were
    redefined. With `first_cluster`, each statement has one job, in a cluster of its own.
    """
    first = group[0]
    definitions, values, lines = first.definitions | {}, {}, {}
    for key, original in first.definitions.items():
        if group[-1].definitions[key] is original:
            continue
        versions = [statement.definitions[key] for statement in group]
        raw_values = [version.raw for version in versions]
        if varies := raw_values.count(original.raw) < len(raw_values):
            values[key] = raw_values
        elif all(version.line == original.line for version in versions):
            continue
        definitions[key] = Definition(original.name, f"$({key})" if varies else original.raw, original.file)
        if original.line:
            lines[definitions[key]] = [version.line for version in versions for _ in range(first.count)]
    counters = {"row": "0", "itemindex": "0"}  # Each job belongs to item 0 of its original statement.
    if first_cluster is not None:
        counters |= {"process": "0", "procid": "0"}
        for key in [key for key in ("cluster", "clusterid") if key not in definitions]:
            counters[key], values[key] = (
                f"$({key})",
                [str(first_cluster + index) for index in range(len(group))],
            )
    statement = QueueStatement({}, first.line, first.count, ColumnItems(values, len(group)))
    statement.definitions = definitions | {
        key: Definition(key, raw, "") for key, raw in counters.items() if key not in definitions
    }
    return statement, lines
