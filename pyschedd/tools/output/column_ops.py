"""Operations on entire columns. A column is a list, or the one item that all rows share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

from pyschedd_protocol.ad_frame import Cell, Frame

type Cells = Cell | list[Cell]
type Texts = str | list[str]
# Takes one column for each input, and returns a column. None is a missing value.
type Renderer = Callable[..., Any]


def get_cells(frame: Frame, name: str) -> Cells:
    return frame.columns[name] if name in frame.columns else frame.common.get(name)


def to_item_list(column: Any) -> list[Any]:
    """Return the items of `column`: the list itself, or a list of its one shared item."""
    return column if type(column) is list else [column]


def vectorize_function(
    function: Callable[..., Any], fast_paths: Mapping[type, Callable[[Any], Any]] = {}
) -> Renderer:
    """Lift `function` from cells to columns. The result calls it once for each distinct row.

    A column of a single type uses that type's entry in `fast_paths`, an equivalent built-in.
    """

    def render_columns(*columns: Any) -> Any:
        if list not in map(type, columns):
            return function(*columns)
        if fast_paths:
            cell_types = set(map(type, columns[0]))
            if len(cell_types) == 1 and (fast_path := fast_paths.get(cell_types.pop())):
                return list(map(fast_path, columns[0]))
        return list(map(lru_cache(None, typed=True)(function), *map(_broadcast_column, columns)))

    return render_columns


def concat_columns(*columns: Texts) -> Texts:
    """Concatenate the texts of `columns` row by row."""
    parts = _merge_constant_columns(columns)
    return (
        parts[0] if len(parts) == 1 else list(map("".join, zip(*map(_broadcast_column, parts), strict=False)))
    )


def join_rows(columns: Iterable[Texts], size: int) -> str:
    """Join the texts of `size` rows of `columns` into one string, in row-major order."""
    parts = _merge_constant_columns(columns)
    flat = [part if isinstance(part, str) else "" for part in parts] * size
    for index, part in enumerate(parts):
        if not isinstance(part, str):
            flat[index :: len(parts)] = part
    return "".join(flat)


def merge_frames(frames: Sequence[Frame]) -> Frame:
    names = dict.fromkeys(chain.from_iterable([*frame.common, *frame.columns] for frame in frames))
    columns = {name: list(chain.from_iterable(frame.get_column(name) for frame in frames)) for name in names}
    return Frame(sum(frame.size for frame in frames), {}, columns)


def take_rows(frame: Frame, rows: Sequence[int]) -> Frame:
    """Return the `rows` of `frame`, in that order."""
    columns = {name: list(map(cells.__getitem__, rows)) for name, cells in frame.columns.items()}
    return Frame(len(rows), frame.common, columns)


def _broadcast_column(column: Any) -> list[Any] | Iterator[Any]:
    return column if type(column) is list else repeat(column)


def _merge_constant_columns(columns: Iterable[Texts]) -> list[Texts]:
    """Return `columns`, with adjacent constant texts merged."""
    parts: list[Texts] = []
    for column in columns:
        if parts and isinstance(column, str) and isinstance(parts[-1], str):
            parts[-1] += column
        elif column:
            parts.append(column)
    return parts or [""]
