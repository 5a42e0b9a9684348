"""Writes provenance columns. Each cell is shared by an entire batch or action.

A submission writes three cells. ORIGINS lists the submitted attributes and their origins. The submit files'
paths and lines are separate, in LOCATIONS, so that similar clusters share the rest. INITIAL_VALUES has the
values that the daemon may later change without a record; a comparison shows whether it has. Most of those are
zero in every job, and are stored in ORIGINS instead.

A later change to `name` stores its origin in "#by0:name" and the old value in "#was0:name", after shifting
the earlier ones up a level. If the daemon may change it again, "#set0:name" has the new value.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from sys import intern

from pyschedd.classad.cells import cell_to_text
from pyschedd.queue.provenance.origins import OVERRIDDEN_ATTRIBUTES, Origin, get_daemon_purpose
from pyschedd_storage.block import Block
from pyschedd_storage.columns import Cell, Column

ORIGINS, LOCATIONS, INITIAL_VALUES = "#origins", "#places", "#first"

ClientOrigin = tuple[str, str, str]  # an origin as a client sends it


def get_history_depth(name: str) -> int:
    """Return how many replaced values of `name` are stored.

    Requirements needs more: its clauses outlive changes.
    """
    return 8 if name == "requirements" else 3


def get_history_column_name(part: str, level: int, name: str) -> str:
    return f"#{part}{level}:{name}"


def get_value_column_names(name: str) -> list[str]:
    """Return the hidden columns that may contain values of attribute `name`, and are as private as it is."""
    levels = range(get_history_depth(name) + 1)
    return [
        get_initial_column_name(name),
        *(get_history_column_name(part, level, name) for part in ("was", "set") for level in levels),
    ]


def get_initial_column_name(name: str) -> str:
    """Return the column for the initial values of attribute `name`, if they differ by job."""
    return f"{INITIAL_VALUES}:{name}"


def get_line_column_name(name: str) -> str:
    """Return the column for each job's line number, if a batch's jobs set `name` on different lines."""
    return f"#line:{name}"


def get_addition_key(name: str) -> str:
    """Return the key in ORIGINS for the origin of a term that the site appended to attribute `name`."""
    return f"{name}+"


def build_submission_provenance(
    block: Block,
    origins: Mapping[str, ClientOrigin],
    clauses: Sequence[tuple[str, ClientOrigin]],
    fallback_kind: str,
) -> dict[str, Cell | Column]:
    """Return the provenance columns of the submitted `block`.

    `fallback_kind` applies where there is no origin.
    """
    names = tuple(block.original_names)
    daemon_attributes = _select_daemon_attributes(names)
    initial_cells = tuple(map(block.common.get, daemon_attributes))
    zeros, initial_values = _encode_initial_values(daemon_attributes, *initial_cells)
    encoded_origins, locations = _encode_origins(
        names, tuple(origins.items()), tuple(clauses), zeros, fallback_kind
    )
    return {
        ORIGINS: encoded_origins,
        LOCATIONS: locations,
        INITIAL_VALUES: initial_values,
        **{
            get_initial_column_name(name): block.varying[name]
            for name in daemon_attributes
            if name in block.varying
        },
    }


def add_provenance(
    block: Block, changes: Mapping[str, Cell | Column], origin: Origin
) -> dict[str, Cell | Column]:
    """Return `changes` plus the changes that record their `origin` and the values that they replace."""
    recorded = dict(changes)
    for original_name, new_value in changes.items():
        name = original_name.lower()
        latest: dict[str, Cell | Column] = {
            "by": _encode_origin(origin),
            "was": get_stored_value(block, name),
        }
        if get_daemon_purpose(name):
            latest["set"] = new_value
        for level in range(get_history_depth(name) + 1):
            recorded |= {get_history_column_name(part, level, name): cells for part, cells in latest.items()}
            if not block.has_attribute(get_history_column_name("by", level, name)):
                break
            latest = {
                part: get_stored_value(block, get_history_column_name(part, level, name)) for part in latest
            }
        recorded.pop(get_history_column_name("was", get_history_depth(name), name), None)
    return recorded


def get_stored_value(block: Block, name: str) -> Cell | Column:
    return block.varying.get(name) or block.common.get(name)


@lru_cache(maxsize=256)
def _select_daemon_attributes(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if get_daemon_purpose(name) and name not in OVERRIDDEN_ATTRIBUTES)


@lru_cache(maxsize=64, typed=True)
def _encode_initial_values(names: tuple[str, ...], *cells: Cell) -> tuple[tuple[tuple[str, str], ...], str]:
    """Return the attributes of `names` whose `cells` are zero, and INITIAL_VALUES for the others."""
    present = [(name, cell) for name, cell in zip(names, cells, strict=True) if cell is not None]
    return (
        tuple((name, cell_to_text(cell)) for name, cell in present if not cell),
        _to_interned_json({name: cell_to_text(cell) for name, cell in present if cell}),
    )


@lru_cache(maxsize=64)
def _encode_origins(
    names: Iterable[str],
    origins: Iterable[tuple[str, ClientOrigin]],
    clauses: Iterable[tuple[str, ClientOrigin]],
    zeros: Iterable[tuple[str, str]],
    fallback_kind: str,
) -> tuple[str, str]:
    """Return the cells of ORIGINS and LOCATIONS."""
    files: dict[str, int] = {}
    lines: dict[str, int] = {}

    def pack_origin(kind: str, location: str, name: str) -> tuple[str, str | tuple[int, int], str]:
        file, colon, line = location.rpartition(":")
        if kind != "submit" or not colon:
            return kind, location, name
        return kind, (files.setdefault(file, len(files)), lines.setdefault(line, len(lines))), name

    attributes = {name.lower(): pack_origin(*origin) for name, origin in origins}
    # The user's clauses have the origin of Requirements; storing them would prevent sharing between clusters.
    requirements_origin = attributes.get("requirements")
    clause_origins = [
        (text, origin)
        for text, client_origin in clauses
        if (origin := pack_origin(*client_origin)) != requirements_origin
    ]
    return (
        _to_interned_json([" ".join(names), list(attributes.items()), clause_origins, zeros, fallback_kind]),
        _to_interned_json([list(files), ":".join(lines)]),
    )


@lru_cache(maxsize=1024)
def _encode_origin(origin: Origin) -> str:
    return _to_interned_json(origin if origin.source or origin.is_full_replacement else origin[:4])


def _to_interned_json(value: object) -> str:
    return intern(json.dumps(value, separators=(",", ":")))
