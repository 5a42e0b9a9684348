"""Columns and masks, compared with plain lists."""

from itertools import compress

from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd_storage import columns, masks

deterministic_settings = settings(derandomize=True, deadline=None, database=None, max_examples=150)
CELLS = st.sampled_from([None, 0, 1, 1.0, True, False, 0.0, "", "a", "\udcff", b"a", b"x + 1", -(2**63)])


@st.composite
def draw_cells(draw, size):
    """Draw constant, low-cardinality or high-cardinality cells, to cover the three column encodings."""
    kind, rng = draw(st.integers(0, 2)), draw(st.randoms(use_true_random=True))
    values = draw(st.lists(CELLS, min_size=1, max_size=6)) if kind else []
    values += (
        [f"s{number}" for number in range(draw(st.sampled_from([1, 20, 254, 600])))] if kind != 1 else []
    )
    return [rng.choice(values) for _ in range(size)]


@st.composite
def draw_columns_and_mask(draw):
    size, rng = draw(st.sampled_from([1, 2, 17, 1024])), draw(st.randoms(use_true_random=True))
    density = draw(st.sampled_from([0, 0.02, 0.5, 1]))
    mask = bytes(rng.random() < density for _ in range(size))
    return draw(draw_cells(size)), draw(draw_cells(size)), mask if 1 in mask else masks.from_rows([0], size)


def tag_with_types(cells):
    return [(type(cell), cell) for cell in cells]


@deterministic_settings
@given(draw_columns_and_mask())
def test_column_operations_match_lists(example):
    first_cells, second_cells, mask = example
    first, second, rows = (
        columns.from_cells(first_cells),
        columns.from_cells(second_cells),
        masks.to_rows(mask),
    )
    expected = [
        a if is_selected else b for a, b, is_selected in zip(first_cells, second_cells, mask, strict=True)
    ]
    assert tag_with_types(columns.from_bytes(first.to_bytes()).get_cells()) == tag_with_types(first_cells)
    assert (
        tag_with_types(first.select_rows(mask).get_cells())
        == tag_with_types(first.get_cells_at(rows))
        == tag_with_types(compress(first_cells, mask))
    )
    assert tag_with_types(columns.merge_columns(mask, first, second).get_cells()) == tag_with_types(expected)
    scattered = columns.scatter_cells(rows, first.get_cells_at(rows), len(mask))
    assert tag_with_types(columns.merge_columns(mask, scattered, second).get_cells()) == tag_with_types(
        expected
    )
    assert list(first.find_present_rows()) == [cell is not None for cell in first_cells]
    assert first.replace_values([repr(cell) for cell in first.get_values()]).get_cells() == [
        repr(cell) for cell in first_cells
    ]
    assert set(tag_with_types(columns.merge_columns(mask, first, second).get_values())) == set(
        tag_with_types(expected)
    )


@deterministic_settings
@given(draw_columns_and_mask(), CELLS)
def test_replacing_one_cell_matches_lists(example, cell):
    cells, _, mask = example
    row = mask.index(1)
    column = columns.replace_cell(columns.from_cells(cells), row, cell)
    expected = tag_with_types([*cells[:row], cell, *cells[row + 1 :]])
    assert tag_with_types(columns.from_bytes(column.to_bytes()).get_cells()) == expected
    assert set(tag_with_types(column.get_values())) == set(expected)


def test_equal_int_bool_and_float_remain_distinct():
    assert tag_with_types(columns.from_cells([1, True, 1.0] * 20).get_values()) == tag_with_types(
        [1, True, 1.0]
    )


@deterministic_settings
@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1), st.integers(0, 5))
def test_mask_logic(pairs, count):
    first, second = (bytes(bits) for bits in zip(*pairs, strict=True))
    assert list(masks.intersect_masks(first, second)) == [a and b for a, b in pairs]
    assert list(masks.union_masks(first, second)) == [a or b for a, b in pairs]
    assert list(masks.subtract_mask(first, second)) == [a and not b for a, b in pairs]
    assert (
        masks.to_rows(masks.limit_mask(count, first)) == [row for row, bit in enumerate(first) if bit][:count]
    )


def test_repeatedly_patched_columns_match_lists():
    """The number of patches exceeds the limit on unpacked patched columns."""
    cells = [f"s{number}" for number in range(1024)]
    versions = [(columns.from_cells(cells), cells)]
    for step in range(400):
        column, cells = versions[-1]
        mask = masks.from_rows([step, step + 7], len(cells))
        if step % 3:
            versions.append(
                (column.select_rows(masks.invert_mask(mask)), [*compress(cells, masks.invert_mask(mask))])
            )
        else:
            expected = [step if is_selected else cell for cell, is_selected in zip(cells, mask, strict=True)]
            versions.append((columns.assign_cell(mask, step, column), expected))
    for column, cells in versions:
        assert (column.get_cell(5), column.get_cells_at([0, 300])) == (cells[5], [cells[0], cells[300]])
        assert (
            column.get_cells()
            == columns.from_bytes(column.to_bytes()).get_cells()
            == column.get_values()
            == cells
        )
